import subprocess
import sys

import pytest

from penet_pct.core.files import read_json


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lable"], "lable"),
        (["run", "few_shot"], "--out"),
        (["run", "fewshot", "--out", "x"], "few_shot"),
        (["run", "few_shot", "--out", "x", "-p", "fold"], "-p NAME VALUE"),
        (["run", "few_shot", "--out", "x", "--fold", "S1"], "-p NAME VALUE"),
        (["run", "few_shot", "--out", "x", "-p", "seed", "1", "-p", "seed", "2"], "twice"),
        (["run", "few_shot", "--out", "x", "-p", "kshot", "5"], "k_shot"),
        (["run", "few_shot", "--out", "x", "-p", "k_shot", "five"], "five"),
        (["predict", "model", "a.las", "--out", "x", "--keep", "ground"], "whole numbers"),
        (["view", "absent.las", "--out", "x.html"], "absent.las"),
        (["demo", "--out", "x", "--preset", "quick"], "quick"),
    ],
)
def test_a_mistake_is_one_line_with_status_2(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    result = cli(*arguments)
    assert result.code == 2 and message in result.err and result.err.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_help_imports_nothing_heavy():
    code = "import sys, penet_pct.cli; print(*{'torch', 'numpy', 'numba', 'pydantic'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"


def test_the_demo_reports_what_its_runs_measured(cli, tmp_path):
    assert cli("demo", "--out", tmp_path, "--preset", "smoke").code == 0
    page, runs = (tmp_path / "report.html").read_text(encoding="utf-8"), list(tmp_path.glob("*/metrics.json"))
    assert len(runs) == 5 and all(f"{read_json(run)['miou']:.1f}" in page for run in runs)
    assert "synthetic" in page and "scatter3d" in page and "Shipped airborne model" in page
