"""Check a download of ShapeNetPart, prepare it ahead of time and print its classes.

    python data_scripts/shapenetpart.py FOLDER

Without FOLDER, it says where to obtain the data.
"""

from penet_pct.data.benchmarks.benchmark import main
from penet_pct.data.benchmarks.shapenet import SHAPENETPART

if __name__ == "__main__":
    main(SHAPENETPART, "shapenetpart")
