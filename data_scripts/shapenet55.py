"""Check a download of ShapeNet55, prepare it ahead of time and print its classes.

    python data_scripts/shapenet55.py FOLDER

Without FOLDER, it says where to obtain the data.
"""

from penet_pct.data.benchmarks.benchmark import main
from penet_pct.data.benchmarks.shapenet import SHAPENET55

if __name__ == "__main__":
    main(SHAPENET55, "shapenet55")
