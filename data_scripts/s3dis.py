"""Check a download of S3DIS, prepare it ahead of time and print its classes.

    python data_scripts/s3dis.py FOLDER

Without FOLDER, it says where to obtain the data.
"""

from penet_pct.data.benchmarks.benchmark import main
from penet_pct.data.benchmarks.s3dis import S3DIS

if __name__ == "__main__":
    main(S3DIS, "s3dis")
