"""The speed experiment's bookkeeping. No test asserts how long anything takes."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from penet_pct import label
from penet_pct.core.errors import UserError
from penet_pct.timing.measure import Timing, Workload, measure
from penet_pct.timing.peers import OURS, Bench, marked_scan, time_fps, time_knn
from penet_pct.timing.speed import ROWS, Speed, speed_table
from penet_pct.timing.steps import time_episodes

MANUAL = Path(__file__).parents[1] / "nbs" / "manual"


@pytest.fixture
def bench(tmp_path):
    return Bench(data="", dataset="folder", seed=0, voxel=0.25, folder=str(tmp_path))


def test_every_row_runs(tmp_path):
    records = Speed(out=str(tmp_path), preset="smoke").measure()
    assert [record["row"] for record in records] == list(ROWS)
    for record in records:
        for timing in record["timings"].values():
            assert timing["seconds"] or "is not installed" in timing["not_run"]
        assert record["timings"][OURS]["seconds"]
    assert not list(tmp_path.iterdir())


def test_a_missing_peer_is_reported(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "napf", None)
    table = speed_table(Speed(out=str(tmp_path), preset="smoke", rows="knn").measure())
    assert table["Ours"][0] and "napf is not installed" in table["Not run"][0]


def test_an_unknown_row_is_refused(tmp_path):
    with pytest.raises(UserError, match="fsp"):
        Speed(out=str(tmp_path), rows="knn, fsp").check()
    with pytest.raises(UserError, match="preset paper"):
        Speed(out=str(tmp_path), rows="steps").check()


def test_the_table_compares_with_the_fastest_peer():
    def line(**timings):
        timings = {who: timing._asdict() for who, timing in timings.items()}
        return list(speed_table([{"work": "", "case": "", "timings": timings}]).iloc[0])[2:]

    ours, slow, quick = Timing(0.5, 10), Timing(9, 50), Timing(1.5, 20, share=0.1)
    assert line(ours=ours, slow=slow, quick=quick) == ["500 ms", "quick 1.5 s*", "3.0×", "10 / 20*", ""]
    assert line(ours=ours, slow=slow, quick=Timing(not_run="absent"))[1:] == [
        "slow 9 s",
        "18.0×",
        "10 / 50",
        "quick: absent",
    ]


def test_the_peers_do_the_same_work(bench):
    for peer in "napf", "pykdtree", "torch_quickfps":
        pytest.importorskip(peer)
    ours = np.sort(time_knn(bench, OURS, 1, 600, 40, 8).calls[0]()[0])
    for peer in "napf", "pykdtree":
        assert np.array_equal(np.sort(time_knn(bench, peer, 1, 600, 40, 8).calls[0]()[0][1]), ours)
    assert np.array_equal(*(time_fps(bench, who, 1, 600, 40).calls[0]() for who in (OURS, "torch-quickfps")))


def test_the_baseline_scores_the_same_episodes(bench):
    ours, plain = (time_episodes(bench, who, "penet", "smoke", 2).calls[0]() for who in (OURS, "textbook, afresh"))
    assert ours.any()
    np.testing.assert_allclose(ours, plain, atol=3)  # points; rounding may tip a few


def test_every_class_of_the_timed_scan_is_marked_under_its_own_code(bench, tmp_path):
    labelled = label(marked_scan(bench, 20_000), tmp_path / "out.laz", weights="none")
    assert {2, 5, 6} <= set(labelled.labeller.codes) and not labelled.passed_over


def test_memory_is_that_of_a_fresh_process(bench):
    tiny, large = (partial(time_knn, bench, OURS, 1, n, n, 256) for n in (100, 50_000))
    timing = measure(large, warm_up=tiny)
    assert 50 < timing.megabytes < 250  # the answer alone is 102 MB


def test_memory_includes_a_program_that_the_work_starts():
    program = [sys.executable, "-c", "import time; held = b'1' * 300_000_000; time.sleep(1)"]
    timing = measure(partial(Workload, [partial(subprocess.run, program, check=True)], repeatable=False), warm_up=None)
    assert 290 < timing.megabytes < 400


def test_the_manual_shows_the_committed_results():
    cells = json.loads((MANUAL / "speed.ipynb").read_text(encoding="utf-8"))["cells"]
    page = "".join("".join(cell["source"]) for cell in cells).replace("\\*", "*").replace("`", "")
    runs = json.loads((MANUAL / "results" / "speed.json").read_text(encoding="utf-8"))["runs"]
    for line in speed_table([record for run in runs for record in run["records"]]).itertuples(index=False):
        assert " | ".join(filter(None, line[1:])) in page
    for run in runs:
        assert [record["case"] for record in run["records"]] == list(ROWS[run["rows"]].cases("paper"))
