"""Check a download of attMPTI's blocks of ScanNet, prepare it ahead of time and print its classes.

    python data_scripts/scannet_blocks.py FOLDER

Without FOLDER, it says where to obtain the data.
"""

from penet_pct.data.benchmarks.attmpti import SCANNET_BLOCKS
from penet_pct.data.benchmarks.benchmark import main

if __name__ == "__main__":
    main(SCANNET_BLOCKS, "scannet_blocks")
