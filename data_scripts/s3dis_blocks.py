"""Check a download of attMPTI's blocks of S3DIS, prepare it ahead of time and print its classes.

    python data_scripts/s3dis_blocks.py FOLDER

Without FOLDER, it says where to obtain the data.
"""

from penet_pct.data.benchmarks.attmpti import S3DIS_BLOCKS
from penet_pct.data.benchmarks.benchmark import main

if __name__ == "__main__":
    main(S3DIS_BLOCKS, "s3dis_blocks")
