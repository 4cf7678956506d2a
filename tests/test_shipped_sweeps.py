"""The papers' sweeps, on the real experiments at the smoke preset."""

import csv
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest

from penet_pct.core.files import read_json
from penet_pct.jobs.definitions import read_sweep
from penet_pct.jobs.execution import in_kernel, in_kernels
from penet_pct.jobs.notebooks import shipped
from penet_pct.jobs.sweep import cells as sweep_cells

NAMES = list(shipped("sweep", ".yaml"))


def cells(name, out, **given):
    return sweep_cells(read_sweep(name)[1], Path(out), given)


def table(folder, name):
    return list(csv.DictReader(Path(folder, "tables", f"{name}.csv").read_text(encoding="utf-8").splitlines()))


@pytest.mark.parametrize("name", NAMES)
def test_every_cell_is_valid_and_distinct_at_every_preset(name):
    for preset in ("smoke", "laptop", "paper"):
        settings = [cell.config.model_dump_json(exclude={"out"}) for cell in cells(name, "out", preset=preset)]
        assert len(set(settings)) == len(settings) > 0


def test_the_first_cell_and_the_table_of_each_sweep(cli, tmp_path):
    firsts = {name: cells(name, tmp_path / name, preset="smoke")[0] for name in NAMES}
    distinct = {}
    twins = {
        name: distinct.setdefault(cell.config.model_dump_json(exclude={"out"}), cell) for name, cell in firsts.items()
    }
    errors = []
    in_kernels(list(distinct.values()), lambda cell, error: errors.append(error))
    assert errors == [None] * len(distinct)

    for name, cell in firsts.items():
        if twins[name] is not cell:
            shutil.copytree(twins[name].folder, cell.folder)
        sweep = read_sweep(name)[1]
        first = [word for axis in sweep.axes for word in ("-p", axis, next(iter(sweep.choices(axis))))]
        outcome = cli("sweep", name, "--out", tmp_path / name, "-p", "preset", "smoke", *first)
        assert outcome.code == 0 and "0 cells run, 1 finished before" in outcome.out
        [row] = [row for row in table(tmp_path / name, name) if row["seeds"]]
        for metric, heading in sweep.metrics.items():
            assert float(row[f"our {heading}"]) == pytest.approx(
                read_json(cell.folder / "metrics.json")[metric], abs=1e-3
            )
        assert {row["verdict"] for row in table(tmp_path / name, f"{name}_verdicts")} <= {"not run"}
    assert "<img" in (tmp_path / "penet_prototypes/report.html").read_text(encoding="utf-8")
    assert '"type":"scatter3d"' in (tmp_path / "pct_scenes/report.html").read_text(encoding="utf-8")

    def results_notebook(kernel):
        folder = tmp_path / "pct_scenes"
        executed = kernel.execute(nbformat.read(folder / "results.ipynb", 4), {"folder": str(folder)})
        assert "72.0†" in nbformat.writes(executed) and "scatter3d" in nbformat.writes(executed)

    in_kernel(results_notebook)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_every_cell_of_a_seed(cli, tmp_path, name):
    outcome = cli("sweep", name, "--out", tmp_path, "-p", "preset", "smoke", "-p", "seed", "0")
    assert outcome.code == 0, outcome.out
    rows = table(tmp_path, name)
    assert sum(row["seeds"] == "1" for row in rows) == (4 if name == "pct_weights" else len(rows))
    verdicts = table(tmp_path, f"{name}_verdicts")
    assert {row["verdict"] for row in verdicts} <= {"inconclusive", "not testable at this preset", "not run"}
    assert not any("unpaired" in row["gap in mIoU [95% interval]"] for row in verdicts)


@pytest.mark.slow
@pytest.mark.ci
def test_a_sweep_killed_again_and_again_ends_as_one_left_alone(tmp_path):
    def start(name):
        command = [sys.executable, "-c", "from penet_pct.cli import main; main()", "sweep", "penet_iterations"]
        command += ["--out", str(tmp_path / name), "-p", "preset", "smoke", "-p", "seed", "0", "-p", "meta_steps", "30"]
        return subprocess.Popen(command, env=os.environ | {"PENET_PCT_CACHE": str(tmp_path / f"{name} cache")})

    def figures(name):
        return {path.parent.name: read_json(path) | {"seconds": 0} for path in tmp_path.glob(f"{name}/*/metrics.json")}

    def begun():
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("killed/*/config.json")}

    assert start("alone").wait() == 0
    rng, finished = random.Random(0), {}
    for cells_begun in (1, 2, 2):
        before, process = begun(), start("killed")
        while len(begun().items() - before.items()) < cells_begun and process.poll() is None:
            time.sleep(0.05)
        time.sleep(rng.uniform(0, 1))
        process.kill()
        assert process.wait() != 0
        finished = {path: path.stat().st_mtime_ns for path in tmp_path.glob("killed/*/report.html")} | finished
    assert start("killed").wait() == 0
    assert figures("killed") == figures("alone") and len(figures("alone")) == 6
    assert finished and all(path.stat().st_mtime_ns == written for path, written in finished.items())
