"""Check a download of ScanNet v2, prepare it ahead of time and print its classes.

    python data_scripts/scannet.py FOLDER

Without FOLDER, it says where to obtain the data.
"""

from penet_pct.data.benchmarks.benchmark import main
from penet_pct.data.benchmarks.scannet import SCANNET

if __name__ == "__main__":
    main(SCANNET, "scannet")
