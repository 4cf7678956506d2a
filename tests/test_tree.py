"""The notebooks are the source: the library must be exactly what they export."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
NOTEBOOKS = [path for path in sorted((ROOT / "nbs").rglob("*.ipynb")) if ".ipynb_checkpoints" not in path.parts]


def modules(root):
    package = root / "penet_pct"
    return {path.relative_to(package): path.read_text(encoding="utf-8") for path in package.rglob("*.py")}


def test_the_library_is_what_the_notebooks_export(tmp_path):
    """Exported into an empty folder, since exporting in place never deletes a stale module."""
    shutil.copytree(ROOT / "nbs", tmp_path / "nbs", ignore=shutil.ignore_patterns(".*"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    subprocess.run([shutil.which("nbdev-export", path=Path(sys.executable).parent)], cwd=tmp_path, check=True)
    exported, committed = modules(tmp_path), modules(ROOT)
    stale = sorted(str(name) for name in exported | committed if exported.get(name) != committed.get(name))
    assert not stale, "Run `make export`, and delete modules that have no notebook"


def test_no_two_notebooks_export_one_module():
    names = [name for path in NOTEBOOKS for name in re.findall(r'"#\| default_exp ([\w.]+)', path.read_text("utf-8"))]
    assert len(names) == len(set(names)) > 50


def test_notebooks_stay_small_and_store_no_error():
    for path in NOTEBOOKS:
        outputs = [output for cell in json.loads(path.read_bytes())["cells"] for output in cell.get("outputs", [])]
        assert path.stat().st_size < 400_000, path
        assert all(output["output_type"] != "error" for output in outputs), path
