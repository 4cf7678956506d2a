"""Check a download of DALES, prepare it ahead of time and print its classes.

    python data_scripts/dales.py FOLDER

Without FOLDER, it says where to obtain the data.
"""

from penet_pct.data.benchmarks.benchmark import main
from penet_pct.data.benchmarks.outdoors import DALES

if __name__ == "__main__":
    main(DALES, "dales")
