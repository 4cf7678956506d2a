import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import NamedTuple

import pytest


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    """One fresh cache for the whole test run, shared by its workers and never the user's own."""
    base = tmp_path_factory.getbasetemp()
    os.environ["PENET_PCT_CACHE"] = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real sample scans that PENET_PCT_TEST_DATA names."""
    folder = os.environ.get("PENET_PCT_TEST_DATA")
    if not folder:
        pytest.skip("PENET_PCT_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def cli():
    """Run `penet-pct` with the given arguments, in this process."""
    from penet_pct.cli import main

    def run(*arguments):
        out, err = StringIO(), StringIO()
        with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
            patch.setattr(sys, "argv", ["penet-pct", *map(str, arguments)])
            with pytest.raises(SystemExit) as stop:
                main()
        return Outcome(stop.value.code or 0, out.getvalue(), err.getvalue())

    return run


@pytest.fixture
def local_cluster(monkeypatch):
    """submitit's local executor in place of Slurm; the list fills with each array's options and jobs."""
    import submitit

    arrays = []

    class Local(submitit.AutoExecutor):
        asked = {}

        def __init__(self, folder, cluster, **options):
            super().__init__(folder, cluster="local", local_max_num_timeout=options["slurm_max_num_timeout"])

        def update_parameters(self, **options):
            self.asked = self.asked | options
            super().update_parameters(**options)

        def submit_array(self, functions):
            arrays.append((self.asked, super().submit_array(functions)))
            return arrays[-1][1]

    monkeypatch.setattr(submitit, "AutoExecutor", Local)
    return arrays
