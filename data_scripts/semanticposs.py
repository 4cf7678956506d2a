"""Check a download of SemanticPOSS, prepare it ahead of time and print its classes.

    python data_scripts/semanticposs.py FOLDER

Without FOLDER, it says where to obtain the data.
"""

from penet_pct.data.benchmarks.benchmark import main
from penet_pct.data.benchmarks.outdoors import SEMANTICPOSS

if __name__ == "__main__":
    main(SEMANTICPOSS, "semanticposs")
