"""Tables, intervals and verdicts, from run folders made up to have a known answer."""

import csv
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count, product
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from penet_pct.core.files import write_json
from penet_pct.core.locks import exclusive
from penet_pct.core.ownership import RECORDS
from penet_pct.jobs.definitions import read_sweep
from penet_pct.jobs.intervals import Scored, paired_interval
from penet_pct.jobs.report import report, results_markdown
from penet_pct.jobs.results import read_results
from penet_pct.jobs.sweep import cells, sweep
from penet_pct.jobs.tables import paper_table

NUMBER = count()


def metrics(iou, key="units"):
    iou = np.asarray(iou)
    units = {"intersection": iou.tolist(), "union": np.ones_like(iou).tolist(), "key": key}
    return {"format": 1, "miou": 100 * iou.mean(), "fingerprint": "f00d", "units": units}


def add_runs(folder, miou, seeds=(0, 1, 2), folds=("S0", "S1"), luck=0.0, key="", extra=None, **settings):
    """Runs that hold only their two JSON files, under names that say nothing. Seed s scores `miou + luck * (s - 1)`."""
    for seed, fold in product(seeds, folds):
        run = folder / f"run{next(NUMBER)}"
        shared = {"format": 1, "experiment": "FewShot", "preset": "paper", "data": "scans/kitti", "dataset": "folder"}
        write_json(run / "config.json", shared | {"protocol": "clean", "seed": seed, "fold": fold} | settings)
        hardness = np.linspace(-0.1, 0.1, 40).reshape(20, 2)
        write_json(
            run / "metrics.json", metrics(hardness + (miou + luck * (seed - 1)) / 100, fold + key) | (extra or {})
        )


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def markdown(folder, sweep):
    """Without the spaces that line up the columns."""
    return re.sub(" +", " ", results_markdown(folder, sweep))


@pytest.fixture
def tables(cli):
    def make(folder, name=None):
        assert cli("report", folder).code == 0
        paths = [folder / "tables" / f"{name or folder.name}{end}.csv" for end in ("", "_verdicts", "_gaps")]
        return [list(csv.DictReader(path.read_text(encoding="utf-8").splitlines())) for path in paths]

    return make


def test_rows_have_our_figures_their_conditions_and_the_published_ones(tmp_path, tables):
    folder = tmp_path / "penet_iterations"
    add_runs(folder, 30, luck=2, iterations=1)
    add_runs(folder, 40, iterations=2, folds=["S0"])
    add_runs(folder, 50, iterations=2, folds=["S1"], seeds=[0])
    one, two, three = tables(folder)[0]
    assert [one[name] for name in ("protocol", "data set", "preset", "seeds")] == ["clean", "kitti", "paper", "3"]
    assert (float(one["our mIoU"]), float(one["our mIoU sd"])) == (30, 2)
    assert (float(two["our mIoU"]), two["our mIoU sd"], two["seeds"]) == (45, "", "1")  # one seed has both folds
    published = "published mIoU, S3DIS (legacy, 2-way 1-shot)"
    assert {name: cell for name, cell in three.items() if cell} == {"iterations": "3", published: "68.07‡"}
    assert r"30.0 $\pm$ 2.0 & 67.22$^\ddagger$ \\" in (folder / "tables/penet_iterations.tex").read_text(
        encoding="utf-8"
    )
    text = markdown(tmp_path, "penet_iterations")
    assert text.startswith("*protocol: clean; data set: kitti; preset: paper*")
    assert "| 3 | | not run | not run | not run | 68.07‡ |" in text


@pytest.mark.parametrize(
    "first, third, verdict",
    [
        ({"miou": 30}, {"miou": 31}, "supported"),
        ({"miou": 30}, {"miou": 45}, "contradicted"),
        ({"miou": 45}, None, "contradicted"),
        ({"miou": 30}, None, "not run"),
        ({"miou": 30}, {"miou": 31, "folds": ["S0"]}, "not run"),
        ({"miou": 30}, {"miou": 31, "protocol": "legacy"}, "not run"),
        ({"miou": 30}, {"miou": 31, "extra": {"fingerprint": "other data"}}, "not run"),
        ({"miou": 30}, {"miou": 40}, "within noise"),
        ({"miou": 30}, {"miou": 38, "luck": 3}, "within noise"),
        ({"miou": 30}, {"miou": 10, "seeds": [0]}, "inconclusive"),
        ({"miou": 30}, {"miou": 10, "seeds": [5, 6, 7]}, "inconclusive"),
        ({"miou": 30}, {"miou": 10, "key": "other episodes"}, "inconclusive"),
    ],
)
def test_a_verdict_needs_paired_units_and_seeds(tmp_path, first, third, verdict):
    add_runs(tmp_path, 40, iterations=2)
    add_runs(tmp_path, iterations=1, **first)
    if third:
        add_runs(tmp_path, iterations=3, **third)
    [line] = [line for line in markdown(tmp_path, "penet_iterations").splitlines() if "M = 2 is best" in line]
    assert f"| {verdict} |" in line


@pytest.mark.parametrize("shared, verdict", [(False, "supported"), (True, "inconclusive")])
def test_seeds_that_share_the_learner_under_test_count_once(tmp_path, tables, shared, verdict):
    folder = tmp_path / "penet_mask_ratio"
    for seed, (ratio, miou) in product(range(3), [(0.0, 30), (0.8, 40)]):
        add_runs(folder, miou, seeds=[seed], mask_ratio=ratio, learner_seed=0 if shared else seed)
    scores, verdicts, _ = tables(folder)
    assert scores[0]["seeds"] == "3" and verdicts[0]["verdict"] == verdict


def test_too_little_evidence_shows_no_interval_and_a_small_preset_no_verdict(tmp_path, tables):
    cases = {
        "seed": ({"seeds": [0]}, "inconclusive"),
        "units": ({"extra": {"units": metrics(np.full((2, 2), 0.3))["units"]}, "folds": ["S0"]}, "inconclusive"),
        "preset": ({"preset": "laptop"}, "not testable at this preset"),
    }
    for name, (settings, verdict) in cases.items():
        for iterations, miou in {1: 50, 2: 30, 3: 50}.items():
            add_runs(tmp_path / name / "penet_iterations", miou, iterations=iterations, **settings)
        _, [line], gaps = tables(tmp_path / name / "penet_iterations")
        assert line["verdict"] == verdict and "-20.0" in line["gap in mIoU [95% interval]"]
        assert ("[" in line["gap in mIoU [95% interval]"]) == bool(gaps[0]["95% margin"]) == (name == "preset")


def test_the_papers_layout_has_a_line_for_each_method(tmp_path):
    for (method, base), k_shot, (fold, extra) in product(
        {"protonet": 30, "penet": 40}.items(), (1, 5), {"S0": 0, "S1": 2}.items()
    ):
        add_runs(tmp_path, base + k_shot + extra, folds=[fold], method=method, n_way=2, k_shot=k_shot)
    table = paper_table(read_results(tmp_path, "penet_methods")[0]).set_index("method")
    assert table.loc["penet"].filter(like="2-way 5-shot").tolist() == ["45.00", "47.00", "46.00"] and len(table) == 2


def test_claims_are_judged_in_each_setting_and_only_where_they_speak(tmp_path, tables):
    folder = tmp_path / "penet_main"
    for protocol, miou in {"clean": 25, "legacy": 60}.items():
        settings = {"protocol": protocol, "n_way": 2, "k_shot": 1, "dataset": "s3dis", "key": protocol}
        add_runs(folder, 30, method="protonet", **settings)
        add_runs(folder, 32, method="protonet_finetuned", **settings)
        add_runs(folder, miou, method="penet", **settings)
    scores, verdicts, _ = tables(folder)
    assert [(row["setting"].partition(",")[0], row["verdict"]) for row in verdicts] == [
        ("clean", "contradicted"),
        ("legacy", "supported"),
    ]
    assert [name for name in scores[0] if "published" in name] == ["published mIoU, S3DIS (legacy)"]
    published = [row["published mIoU, S3DIS (legacy)"] for row in scores if row["seeds"]]
    assert published == ["", "", "", "", "49.19†", "70.04"]

    for dataset, verdict in {"s3dis": "supported", "folder": "not run"}.items():
        add_runs(tmp_path / dataset, 55, folds=["S1"], n_way=6, k_shot=1, protocol="legacy", dataset=dataset)
        assert f"| {verdict} |" in markdown(tmp_path / dataset, "penet_ways").splitlines()[-1]


def test_a_claim_about_one_fold_reads_that_fold(tmp_path, tables):
    folder = tmp_path / "penet_push_pull"
    for (push, fold), miou in zip(product([True, False], ["S0", "S1"]), [30, 30, 35, 35]):
        add_runs(folder, miou, folds=[fold], push=push, pull=not push, dataset="s3dis")
    assert [row["verdict"] for row in tables(folder)[1]] == ["not run", "supported", "contradicted"]


def test_runs_that_differ_in_something_else_are_never_averaged(tmp_path, tables):
    folder = tmp_path / "penet_iterations"
    add_runs(folder, 30, seeds=[0], iterations=2, meta_steps=10)
    add_runs(folder, 50, seeds=[1], iterations=2, meta_steps=9000)
    assert [(row["meta_steps"], row["our mIoU"]) for row in tables(folder)[0] if row["seeds"]] == [
        ("10", "30.0"),
        ("9000", "50.0"),
    ]


def test_sweeps_can_share_one_folder_of_runs(tmp_path):
    usual = {"iterations": 2, "push": True, "pull": True, "k_shot": 5}
    for miou, changed in {40: {}, 31: {"iterations": 1}, 33: {"iterations": 3}, 21: {"push": False}}.items():
        add_runs(tmp_path, miou, **usual | changed)
    for name, wanted in {"penet_iterations": ["31.0", "40.0", "33.0"], "penet_push_pull": ["21.0", "40.0"]}.items():
        text = markdown(tmp_path, name)
        assert re.findall(r"(?m)^\| [^|]+ \| ([\d.]+) ±", text) == wanted and "Run with k_shot 5." in text


def test_any_two_methods_get_a_paired_interval_and_their_names_stay_text(tmp_path, tables):
    name = "=mine:<img src=x>|50%_$a$"
    add_runs(tmp_path, 30, method="protonet")
    add_runs(tmp_path, 36, luck=1, method=name)
    scores, _, [gap] = tables(tmp_path, "FewShot")
    assert {row["method"] for row in scores} == {"protonet", f"'{name}"}
    assert abs(float(gap["gap in mIoU"])) == 6
    assert float(gap["95% margin"]) == pytest.approx(stats.t.ppf(0.975, 2) / np.sqrt(3), abs=0.01)
    assert "<img src=x>" not in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert r"$<$img src=x$>$$|$50\%\_\$a\$" in (tmp_path / "tables/FewShot.tex").read_text(encoding="utf-8")


def test_a_file_given_to_a_sweep_fills_its_own_row(tmp_path, tables):
    given = {"point_bert": "bert.pth", "seed": 0, "preset": "smoke"}
    runs = cells(read_sweep("pct_weights")[1], tmp_path, given)
    assert [run.config.weights for run in runs[::2]] == ["", "diffusion", "bert.pth"]
    assert runs[-1].folder.name == "pretraining=Point-BERT,method=pct_prompt,seed=0"

    content = read_sweep("pct_weights")[1].model_dump()
    write_json(
        tmp_path / "sweep.json", {"format": 1, "name": "own", "sweep": content, "inputs": {"point_bert": "bert.pth"}}
    )
    add_runs(tmp_path, 30, folds=[""], weights="bert.pth", method="transformer")
    assert [row["pretraining"] for row in tables(tmp_path, "own")[0] if row["seeds"]] == ["Point-BERT"]


@pytest.mark.parametrize("name", ["report.html", "tables/FewShot.csv", "tables/FewShot_gaps.tex"])
@pytest.mark.parametrize("reported", [False, True])
def test_a_file_of_the_users_is_not_replaced(tmp_path, cli, name, reported):
    add_runs(tmp_path, 30)
    if reported:
        report(tmp_path)
        add_runs(tmp_path, 30, seeds=[3])
        report(tmp_path)
    (own := tmp_path / name).parent.mkdir(exist_ok=True)
    own.write_text("mine", encoding="utf-8")
    add_runs(tmp_path, 30, seeds=[4])
    before, outcome = contents(tmp_path), cli("report", tmp_path)
    assert outcome.code == 2 and own.name in outcome.err and outcome.err.count("\n") == 1
    assert contents(tmp_path) == before
    report(tmp_path, overwrite=True)
    assert own.read_text(encoding="utf-8") != "mine"


@pytest.mark.parametrize("edited", ["report.html", "tables/FewShot.tex"])
def test_a_report_with_no_record_as_in_0_2_0_is_renewed_and_no_edit_is_lost(tmp_path, cli, edited):
    add_runs(tmp_path, 30)
    report(tmp_path)
    for records in list(tmp_path.rglob(RECORDS)):
        shutil.rmtree(records)
    mine = (tmp_path / edited).read_bytes() + b"my note"
    (tmp_path / edited).write_bytes(mine)
    code, kept = (0, "report-0.2.0.html") if edited == "report.html" else (2, edited)
    assert cli("report", tmp_path).code == cli("report", tmp_path).code == code
    assert (tmp_path / kept).read_bytes() == mine


def test_a_folder_that_another_command_is_writing_is_refused(tmp_path):
    add_runs(tmp_path, 30)
    with exclusive(tmp_path), ThreadPoolExecutor() as other:
        for command in partial(report, tmp_path), partial(sweep, "penet_iterations", tmp_path, {"preset": "smoke"}):
            assert "Another command" in str(other.submit(command).exception())
    assert not list(tmp_path.glob("*.*"))


def test_a_sweep_refuses_a_users_page_before_it_runs(tmp_path, cli):
    (tmp_path / "report.html").write_text("mine", encoding="utf-8")
    outcome = cli("sweep", "penet_iterations", "--out", tmp_path, "-p", "preset", "smoke")
    assert outcome.code == 2 and "--overwrite" in outcome.err and list(contents(tmp_path).values()) == [b"mine"]


@pytest.mark.parametrize(
    "text, words",
    [
        ("axes: {k_shot: [1]}\naxes: {n_way: [2]}", "Line 3 repeats the key axes of line 2"),
        ("axes:\n  size:\n    1: {k_shot: 1}\n    '1': {k_shot: 5}", "Line 5 repeats the key 1 of line 4"),
        ("claims: [{text: a, better: {dl: on, dl: off}, than: 1}]", "Line 2 repeats the key dl"),
        ("parameters: {<<: {k_shot: 1, k_shot: 5}}", "repeats the key k_shot"),
    ],
)
def test_a_repeated_key_is_refused(tmp_path, cli, text, words):
    (file := tmp_path / "own.yaml").write_text(f"experiment: few_shot\n{text}", encoding="utf-8")
    outcome = cli("sweep", file, "--out", tmp_path / "out")
    assert outcome.code == 2 and words in outcome.err and outcome.err.count("\n") == 1


def test_a_merged_key_may_be_overridden(tmp_path):
    text = "experiment: few_shot\naxes: {size: {a: &a {k_shot: 1, n_way: 2}, b: {<<: *a, k_shot: 5}}}"
    (file := tmp_path / "own.yaml").write_text(text, encoding="utf-8")
    assert read_sweep(file)[1].axes["size"]["b"] == {"k_shot": 5, "n_way": 2}


def test_mistakes_are_one_line(tmp_path, cli):
    assert "no folder" in cli("report", tmp_path / "absent").err
    assert "no finished run" in cli("report", tmp_path).err
    add_runs(tmp_path, 30, seeds=[0], folds=["S0"])
    [run] = tmp_path.iterdir()
    assert "single run" in cli("report", run).err
    for text, words in {'{"format": 2}': "unknown format", '{"miou": 3': "not valid JSON"}.items():
        Path(run, "metrics.json").write_text(text, encoding="utf-8")
        outcome = cli("report", tmp_path)
        assert outcome.code == 2 and words in outcome.err and not (tmp_path / "report.html").exists()


def test_the_jackknife_agrees_with_leaving_units_out_by_hand():
    rng = np.random.default_rng(0)
    union = rng.integers(0, 3, (12, 4)) * rng.integers(1, 90, (12, 4))
    union[:, 3] = [40] + [0] * 11  # a class that one unit alone has
    intersection = rng.integers(0, union + 1)
    scored = Scored.of({"miou": 0, "units": {"intersection": intersection, "union": union, "key": ""}})
    for unit in range(12):
        tops, bottoms = (np.delete(counts, unit, axis=0).sum(0) for counts in (intersection, union))
        assert scored.without[unit] == pytest.approx(100 * np.mean([i / u for i, u in zip(tops, bottoms) if u]))


def test_with_one_seed_the_interval_is_the_paired_t_interval():
    a, b = np.random.default_rng(1).uniform(size=(2, 25, 1))
    interval = paired_interval([[(Scored.of(metrics(a)), Scored.of(metrics(b)))]])
    low, high = stats.ttest_rel(100 * a[:, 0], 100 * b[:, 0]).confidence_interval()
    assert (interval.gap - interval.margin, interval.gap + interval.margin) == pytest.approx((low, high))
    assert str(paired_interval([[(Scored.of(metrics([[0.5]])), Scored.of(metrics([[0.25]])))]] * 3)) == "+25.0"


@pytest.mark.parametrize("seed_luck, unit_luck", [(0.02, 0.0), (0.0, 0.1), (0.02, 0.1)])
def test_intervals_cover_the_true_gap(seed_luck, unit_luck):
    rng, covered = np.random.default_rng(2), []
    for _ in range(400):
        base, suits = rng.uniform(0.3, 0.5, (15, 2)), rng.normal(0, unit_luck, (15, 2))
        gains = 0.03 + rng.normal(0, seed_luck, 3)
        interval = paired_interval(
            [[(Scored.of(metrics(base + suits + gain)), Scored.of(metrics(base)))] for gain in gains]
        )
        covered.append(abs(interval.gap - 3) <= interval.margin)
    assert 0.92 <= np.mean(covered) < 1
