"""The package as a user gets it: built, installed somewhere else, and run from outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest

from penet_pct import read_cloud, write_cloud
from penet_pct.data.synthetic.airborne import tile
from penet_pct.reference.forest import dab

ROOT = Path(__file__).parent.parent
HOW_COMPILED = """
import numpy as np
from penet_pct.kernels import kdtree as tree
tree.coordinates(np.eye(3))
print(tree.__file__, len(tree._is_finite.stats.cache_hits), len(tree._is_finite.stats.cache_misses))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only there does a variable move the user's cache folder")
def test_a_read_only_install_compiles_once(tmp_path):
    """A file in the place of a folder blocks writing there, even for root."""

    def call(home):
        environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
        environment["XDG_CACHE_HOME"] = str(tmp_path / home)
        command = [sys.executable, "-c", HOW_COMPILED]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    package = shutil.copytree(ROOT / "penet_pct", tmp_path / "penet_pct", ignore=shutil.ignore_patterns("__pycache__"))
    for path in (package / "kernels/__pycache__", tmp_path / "no home"):
        path.touch()
    module = package / "kernels/kdtree.py"
    assert [call("home").stdout for _ in range(2)] == [f"{module} 0 1\n", f"{module} 1 0\n"]
    assert "set NUMBA_CACHE_DIR" in call("no home").stderr.splitlines()[-1]


@pytest.mark.slow
@pytest.mark.parametrize("source", [pytest.param("wheel", marks=pytest.mark.ci), "git"])
def test_an_installed_package_runs_demo_run_and_label(tmp_path, source):
    def call(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        call("git", "clone", "-q", ROOT, "clone")
        call(sys.executable, "-m", "build", "--outdir", "dist", "clone")
        (target,) = (tmp_path / "dist").glob("*.whl")
    venv.create(tmp_path / "env", with_pip=True)
    scripts = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin")
    python = shutil.which("python", path=scripts)
    call(python, "-m", "pip", "install", "-q", "--no-deps", target)
    # The dependencies, gigabytes of them, are borrowed from this environment; its link to the checkout is not.
    site = call(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip()
    Path(site, "borrowed.pth").write_text(sysconfig.get_path("purelib"), encoding="utf-8")
    assert call(python, "-c", "import penet_pct; print(penet_pct.__file__)").startswith(site)

    command = shutil.which("penet-pct", path=scripts)
    call(command, "demo", "--out", "demo", "--preset", "smoke")
    call(command, "run", "few_shot", "--out", "run", "-p", "preset", "smoke")
    call(command, "tutorials", "--out", "tutorials")
    assert (tmp_path / "demo/report.html").exists() and (tmp_path / "run/report.html").exists()
    assert len(list((tmp_path / "tutorials").glob("*.ipynb"))) == 6

    cloud = tile(0, density=0.3)
    truth = cloud.labels.astype(int)
    cloud.fields["label"] = dab(cloud.xyz, truth, 3, 0).clip(0).astype(np.uint8)
    write_cloud(tmp_path / "marked.laz", cloud)
    call(command, "predict", "airborne", "marked.laz", "--out", "classified.laz")
    assert (read_cloud(tmp_path / "classified.laz").labels == truth)[truth == 2].mean() > 0.9
    call(command, "label", "marked.laz", "--out", "labelled.laz")
    assert np.mean(read_cloud(tmp_path / "labelled.laz").labels == truth) > 0.7
