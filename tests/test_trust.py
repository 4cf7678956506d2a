"""What `label` says of how far to trust it."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import jaccard_score

from penet_pct import label, mark, read_cloud, write_cloud
from penet_pct.data.synthetic.airborne import tile
from penet_pct.reference.forest import dab

TILE = tile(1, density=0.3)
GROUND, TREE, BUILDING, WIRE = 2, 5, 6, 14


def spots(codes, dabs=4):
    return dab(TILE.xyz, np.where(np.isin(TILE.labels, codes), TILE.labels.astype(int), -1), dabs, 0, points=15).clip(0)


def written(folder, marks):
    write_cloud(folder / "scan.laz", replace(TILE, fields=TILE.fields | {"label": marks}))
    return folder / "scan.laz"


def test_spots_are_held_out_and_a_wrong_one_is_named(cli, tmp_path):
    marks = spots([GROUND, TREE, BUILDING, WIRE])
    trust = label(written(tmp_path, marks), tmp_path / "out.laz").trust
    assert not trust.suspects and min(trust.tried.values()) >= 2 and trust.right[GROUND] == trust.tried[GROUND]

    wrong = dab(TILE.xyz, np.where(TILE.labels == GROUND, WIRE, -1), 1, seed=5, points=15) > 0
    scan, table = written(tmp_path, np.where(wrong, WIRE, marks)), tmp_path / "doubts.csv"
    done = cli("label", scan, "--out", tmp_path / "out.laz", "--doubts", table)
    assert "marked 14, but looks like 2" in done.out
    first, *rest = csv.DictReader(table.read_text(encoding="utf-8").splitlines())
    assert wrong[np.abs(TILE.xyz - [float(first[axis]) for axis in "xyz"]).sum(1).argmin()]
    assert first["why"] == "marked but looks like 2" and sum(row["why"] == "uncertain" for row in rest) > 5


def test_a_class_with_one_spot_gets_no_figure(tmp_path):
    result = label(written(tmp_path, spots([GROUND, TREE], dabs=1)), tmp_path / "out.laz")
    assert result.trust.tried == {GROUND: 0, TREE: 0} and "mark another spot" in str(result)


@pytest.mark.parametrize("whole", [False, True], ids=["spots", "a part-classified tile"])
def test_trees_that_nobody_marked_get_little_confidence(tmp_path, whole):
    known = np.isin(TILE.labels, [GROUND, BUILDING])
    marks = TILE.labels * (known & (TILE.xyz[:, 1] < 15)) if whole else spots([GROUND, BUILDING])
    result = label(written(tmp_path, marks), tmp_path / "out.laz")
    confidence = read_cloud(tmp_path / "out.laz").fields["confidence"]
    assert np.median(confidence[TILE.labels == TREE]) < 0.3 and np.median(confidence[known & (marks == 0)]) > 0.9
    assert not known[result.doubts[0].row]


@pytest.mark.parametrize(("name", "message"), [("mine.csv", "no record"), ("doubts.txt", ".csv")])
def test_the_table_replaces_nothing(cli, tmp_path, name, message):
    (tmp_path / name).write_text("mine", encoding="utf-8")
    done = cli(
        "label", written(tmp_path, spots([GROUND, TREE])), "--out", tmp_path / "out.laz", "--doubts", tmp_path / name
    )
    assert done.code == 2 and message in done.err and not (tmp_path / "out.laz").exists()


def gains(scan, folder):
    """The mIoU that fifteen clicks add to three a class: at random, and where they are suggested."""
    marking = mark(scan, marks=folder / f"{scan.stem}.json", out=folder / "out.laz", save=folder / "model").marking
    truth, rng = read_cloud(scan).labels[marking.shown.rows], np.random.default_rng(0)
    codes = [code for code in np.unique(truth[truth > 1]).tolist() if (truth == code).sum() >= 200]
    known = np.isin(truth, codes)
    for code in codes:
        marking.add_class(f"code {code}", code)
        for point in rng.choice(np.flatnonzero(truth == code), 3):
            marking.click(point, code)

    def miou():
        return jaccard_score(truth[known], marking.labels[known], average="macro")

    def at_random():
        return rng.choice(np.flatnonzero(known))

    def suggested():
        return next((doubt.row for doubt in marking.doubts() if known[doubt.row]), at_random())

    first, before = marking.marks, miou()
    for choose in (at_random, suggested):
        while marking.marks != first:
            marking.undo()
        for point in (choose() for _ in range(15)):
            marking.click(point, truth[point])
        yield miou() - before


@pytest.mark.slow
def test_suggested_clicks_gain_more_than_random_ones(real_data, tmp_path):
    """On average: on a single scan, luck outweighs the rule."""
    scans = sorted(real_data.glob("oakland/train/*.laz"))
    at_random, suggested = np.mean([list(gains(scan, tmp_path)) for scan in scans], axis=0)
    assert suggested > max(at_random, 0.01)


def test_roofs_that_nobody_marked_do_not_become_wires(tmp_path):
    label(written(tmp_path, spots([GROUND, WIRE])), tmp_path / "out.laz", weights="none")
    wires = read_cloud(tmp_path / "out.laz").labels == WIRE
    assert wires[TILE.labels == WIRE].mean() > 0.9 and wires[TILE.labels == BUILDING].mean() < 0.05
