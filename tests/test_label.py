"""`label`, as a command and as a function."""

import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from penet_pct import label, predict, read_cloud, write_cloud
from penet_pct.data.cloud import Cloud
from penet_pct.data.synthetic.airborne import tile
from penet_pct.data.synthetic.rooms import room
from penet_pct.data.synthetic.streets import street
from penet_pct.geometry import tiles
from penet_pct.penet_plus.model import FitSettings
from penet_pct.reference.forest import dab
from penet_pct.tools import pieces
from penet_pct.tools.label_trials import LabelDabs
from penet_pct.tools.networks import NetworkLabeller
from penet_pct.training.learner import PretrainLearner

GROUND, TREE, BUILDING, WIRE, POLE = 2, 5, 6, 14, 15


def relabelled(cloud, labels):
    return replace(cloud, fields=cloud.fields | {"label": np.asarray(labels, np.int32)})


def dabbed(cloud, codes=None, dabs=3, points=40):
    truth = cloud.labels.astype(int)
    truth = truth if codes is None else np.where(np.isin(truth, codes), truth, -1)
    return relabelled(cloud, dab(cloud.xyz, truth, dabs, seed=0, points=points).clip(0))


def written(path, cloud):
    write_cloud(path, cloud)
    return path


def labels_of(folder, cloud, suffix=".ply", **options):
    label(written(folder / f"in{suffix}", cloud), folder / f"out{suffix}", **options)
    return read_cloud(folder / f"out{suffix}").labels


def iou(predicted, truth, code):
    return ((predicted == code) & (truth == code)).sum() / ((predicted == code) | (truth == code)).sum()


@pytest.fixture(scope="module")
def truth():
    return tile(1, density=0.3)


@pytest.fixture(scope="module")
def marked(truth):
    return dabbed(truth)


@pytest.fixture(scope="module")
def plain(marked, tmp_path_factory):
    return labels_of(tmp_path_factory.mktemp("plain"), marked)


def test_the_command_labels_every_point_and_keeps_the_rest(cli, tmp_path, truth, marked):
    scan = written(tmp_path / "scan.laz", relabelled(marked, marked.labels.clip(1)))
    before = scan.read_bytes()
    result = cli("label", scan, "--out", tmp_path / "out.laz")
    source, out, given = read_cloud(scan), read_cloud(tmp_path / "out.laz"), marked.labels > 0
    assert result.code == 0 and scan.read_bytes() == before
    assert np.array_equal(out.xyz, source.xyz) and np.array_equal(out.fields["intensity"], source.fields["intensity"])
    assert np.array_equal(out.labels[given], marked.labels[given]) and (out.fields["confidence"][given] == 1).all()
    assert set(out.labels) == set(truth.labels) and (out.labels == truth.labels).mean() > 0.93

    right, confidence = out.labels == truth.labels, out.fields["confidence"]
    assert confidence[right].mean() > confidence[~right].mean() + 0.15
    places = np.array(re.findall(r"x (\S+)  y (\S+)  z (\S+)", result.out), float)
    near = np.linalg.norm(out.xyz[:, None] - places, axis=2).min(1) < 2
    assert len(places) == 5 and (~right)[near].mean() > 2 * (~right).mean()


@pytest.mark.parametrize("make", [room, street])
def test_it_finds_the_scale_of_other_kinds_of_scan(tmp_path, make):
    cloud = make(1, density=0.3)
    assert (labels_of(tmp_path, dabbed(cloud, dabs=5)) == cloud.labels).mean() > 0.75


@pytest.mark.parametrize("recipe", [FitSettings(), FitSettings(learner=0)], ids=["shipped learner", "no learner"])
def test_thin_classes_are_found(tmp_path, truth, marked, recipe):
    assert iou(labels_of(tmp_path, marked, recipe=recipe), truth.labels, WIRE) > 0.7


def test_classes_that_only_colour_tells_apart(tmp_path):
    rng = np.random.default_rng(0)
    xyz = rng.uniform(0, [10, 10, 0.01], (8000, 3))
    painted = xyz[:, 0] % 3 < 1
    colours = {name: rng.normal(np.where(painted, 200, 80), 10).astype(np.uint8) for name in ("red", "green", "blue")}
    cloud = Cloud(xyz, colours | {"label": np.where(painted, 1000, 70_000)})
    assert (labels_of(tmp_path, dabbed(cloud)) == cloud.labels).mean() > 0.93


def test_counts_may_be_very_unequal(tmp_path, truth):
    few = dabbed(truth, [WIRE], dabs=1, points=8).labels
    others = np.isin(truth.labels, [GROUND, TREE, BUILDING]) & (truth.xyz[:, 0] < 0)
    labels = labels_of(tmp_path, relabelled(truth, np.where(others, truth.labels, few)))
    assert (labels[truth.labels == WIRE] == WIRE).mean() > 0.5 and (labels[truth.labels == TREE] == TREE).mean() > 0.85


def shuffled(cloud):
    order = np.random.default_rng(0).permutation(len(cloud))
    return cloud[order], np.argsort(order)


def with_rows(cloud, xyz):
    grown = cloud[np.r_[: len(cloud), [np.argmin(cloud.labels)] * len(xyz)]]
    return replace(grown, xyz=np.r_[cloud.xyz, xyz]), slice(len(cloud))


CHANGES = {
    "shuffled": shuffled,
    "map coordinates": lambda c: (replace(c, xyz=c.xyz + [651_234.567, 5_443_500.1, 412.3]), slice(None)),
    "intensity": lambda c: (
        replace(c, fields=c.fields | {"intensity": c.fields["intensity"] * 0.037 - 5}),
        slice(None),
    ),
    "duplicates": lambda c: (c[np.r_[: len(c), : len(c) // 3, [7] * 3000]], slice(len(c))),
    "outliers": lambda c: with_rows(c, [[-5000, -7000, 3], [0, 0, -1000], [3, 3, 2000], [1e30, 0, 0]]),
    "rows of NaN": lambda c: with_rows(c, [[np.nan, 0, 0], [0, np.inf, 0]]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_untidy_copies_get_the_same_labels(tmp_path, marked, plain, change):
    cloud, rows = CHANGES[change](marked)
    labels = labels_of(tmp_path, cloud)
    assert len(labels) == len(cloud) and (labels[rows] == plain).mean() > 0.998
    assert (labels[~np.isfinite(cloud.xyz).all(1)] == 0).all()


def test_feet_give_the_labels_of_metres(tmp_path, marked, plain):
    assert (labels_of(tmp_path, replace(marked, xyz=marked.xyz / 0.3048), units="ft") == plain).mean() > 0.998


def test_tiles_leave_no_seam(tmp_path, marked, monkeypatch):
    strip = marked[np.tile(np.arange(len(marked)), 5)]
    copy = np.repeat(np.arange(5), len(marked))
    xyz = strip.xyz * np.c_[(-1) ** copy, np.ones((len(copy), 2))] + np.outer(copy, [60, 0, 0])
    scan = written(tmp_path / "strip.ply", relabelled(replace(strip, xyz=xyz), strip.labels * (copy == 0)))
    margin = label(scan, tmp_path / "whole.ply", save=tmp_path / "model").labeller.margin
    monkeypatch.setattr(tiles, "TILE_POINTS", 50_000)
    assert len(list(tiles.tiles(xyz, margin))) > 2
    predict(tmp_path / "model", scan, tmp_path / "tiled.ply")
    whole, tiled = (read_cloud(tmp_path / name).labels[copy > 0] for name in ("whole.ply", "tiled.ply"))
    assert (whole == tiled).mean() > 0.998


def test_a_large_scan_is_shown_to_the_network_once(tmp_path, marked, monkeypatch):
    far = replace(marked, xyz=marked.xyz + [900, 0, 0], fields=marked.fields | {"label": 0 * marked.labels})
    both = {name: np.r_[values, far.fields[name]] for name, values in marked.fields.items()}
    scan = written(tmp_path / "two.ply", Cloud(np.r_[marked.xyz, far.xyz], both))
    label(scan, tmp_path / "small.ply", weights="airborne", units="m")
    seen, original = [], NetworkLabeller.label
    monkeypatch.setattr(NetworkLabeller, "label", lambda *args: seen.append(len(args[1].xyz)) or original(*args))
    for module in ("pieces", "opinions"):
        monkeypatch.setattr(f"penet_pct.tools.{module}.SMALL", 1000)
    label(scan, tmp_path / "large.ply", weights="airborne", units="m")
    assert len(seen) == 2
    assert np.array_equal(*(read_cloud(tmp_path / name).labels for name in ("small.ply", "large.ply")))


def test_skipping_a_tiles_margin_and_reusing_a_marked_tile_change_no_label(tmp_path, marked, monkeypatch):
    copy = np.repeat(np.arange(4), len(marked))
    strip = marked[np.tile(np.arange(len(marked)), 4)]
    strip = relabelled(replace(strip, xyz=strip.xyz + np.outer(copy, [60, 0, 0])), strip.labels * (copy == 3))
    scan = written(tmp_path / "strip.ply", strip)
    monkeypatch.setattr(tiles, "TILE_POINTS", len(strip) - 1)
    with monkeypatch.context() as patch:
        patch.setattr("penet_pct.tools.marked.within_reach", lambda wanted, *_: np.ones_like(wanted))
        label(scan, tmp_path / "plain.ply", weights="airborne", units="m")
    described, original = [], pieces.describe_tile
    monkeypatch.setattr(pieces, "describe_tile", lambda *args: described.append(args[0]) or original(*args))
    monkeypatch.setattr(pieces, "SMALL", 1000)
    label(scan, tmp_path / "quick.ply", weights="airborne", units="m")
    assert len(described) == 2 and described[0][:, 0].min() > described[1][:, 0].min()
    plain, quick = (read_cloud(tmp_path / name) for name in ("plain.ply", "quick.ply"))
    assert np.array_equal(plain.labels, quick.labels)
    np.testing.assert_allclose(plain.fields["confidence"], quick.fields["confidence"], atol=1e-3)


def test_a_cut_out_is_seen_in_the_scan_that_it_came_from(cli, tmp_path, marked, plain):
    wires = marked.labels == WIRE
    scan = written(tmp_path / "scan.ply", relabelled(marked, marked.labels * ~wires))
    cut = written(tmp_path / "wires=cut.las", Cloud(marked.xyz[wires][::-1]))
    assert cli("label", scan, "--examples", f"{cut}={WIRE}", "--out", tmp_path / "out.ply").code == 0
    assert np.array_equal(read_cloud(tmp_path / "out.ply").labels, plain)


def test_marks_may_be_in_a_file_of_their_own(tmp_path, marked, plain):
    marks = written(tmp_path / "marks.ply", marked[marked.labels > 0])
    assert np.array_equal(labels_of(tmp_path, relabelled(marked, 0 * marked.labels), examples=[marks]), plain)


def test_examples_from_another_scan(tmp_path, marked):
    other, wires = tile(2, density=0.3), marked.labels == WIRE
    scan = written(tmp_path / "examples.ply", relabelled(marked, marked.labels * ~wires))
    examples = [scan, f"{written(tmp_path / 'wires.ply', marked[wires])}={WIRE}"]
    labels = labels_of(tmp_path, relabelled(other, 0 * other.labels), examples=examples)
    assert (labels == other.labels).mean() > 0.88 and iou(labels, other.labels, WIRE) > 0.5


def test_a_folder_of_tiles_with_classified_ground(cli, tmp_path, truth, marked):
    clouds = {"a.laz": truth, "deeper/b.laz": tile(2, density=0.3)}
    for name, cloud in clouds.items():
        marks = marked.labels.clip(1) if cloud is truth else 1
        written(tmp_path / "tiles" / name, relabelled(cloud, np.where(cloud.labels == GROUND, GROUND, marks)))
    out = tmp_path / "tiles" / "labelled"
    command = ("label", tmp_path / "tiles", "--keep", GROUND, "--out", out)
    assert cli(*command).code == 0
    for name, cloud in clouds.items():
        labels = read_cloud(out / name).labels
        assert np.array_equal(labels == GROUND, cloud.labels == GROUND) and (labels == cloud.labels).mean() > 0.92

    (out / "a.laz").unlink()
    again = cli(*command).out
    assert f"Wrote {out / 'a.laz'}" in again and again.count("Wrote") == again.count("Skipped") == 1
    assert cli(*command, "--min-confidence", 0.5).out.count("Wrote") == 2

    corrected = written(out / "a.laz", truth).read_bytes()
    result = cli(*command)
    assert result.code == 2 and "move it away" in result.err and (out / "a.laz").read_bytes() == corrected


def test_new_marks_make_finished_tiles_stale(tmp_path, truth, marked):
    scan = written(tmp_path / "scan.ply", relabelled(truth, 0 * truth.labels))
    for marks in (dabbed(truth, [GROUND, TREE]), marked):
        assert label(scan, tmp_path / "out", examples=written(tmp_path / "marks.ply", marks)).written
        assert set(read_cloud(tmp_path / "out" / "scan.ply").labels) == set(marks.labels) - {0}


def test_a_saved_model_predicts_what_label_wrote(cli, tmp_path, marked, plain):
    scan = written(tmp_path / "scan.ply", marked)
    assert cli("label", scan, "--save", tmp_path / "model", "--out", tmp_path / "out.ply").code == 0
    assert cli("predict", tmp_path / "model", scan, "--out", tmp_path / "again.ply").code == 0
    free = marked.labels == 0
    assert np.array_equal(read_cloud(tmp_path / "again.ply").labels[free], plain[free])


def test_doubtful_points_are_left_unlabelled(tmp_path, truth, marked, plain):
    labels = labels_of(tmp_path, marked, min_confidence=0.9)
    sure = read_cloud(tmp_path / "out.ply").fields["confidence"] >= 0.9
    assert np.array_equal(labels, plain * sure) and sure[marked.labels > 0].all() and 0.5 < sure.mean() < 1
    assert (labels == truth.labels)[sure].mean() > (plain == truth.labels).mean()


def test_zero_can_be_a_class(tmp_path, marked, plain):
    codes = np.select([marked.labels == 0, marked.labels == GROUND], [99, 0], marked.labels)
    labels = labels_of(tmp_path, relabelled(marked, codes), unlabelled=[99])
    assert np.array_equal(labels, np.where(plain == GROUND, 0, plain))


@pytest.mark.parametrize("count", [2, 3, 11, 40])
@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (1, 1, 0), (0, 0, 1), (0, 0, 0)], ids=["cloud", "plane", "line", "one place"]
)
def test_tiny_and_degenerate_scans(tmp_path, count, shape):
    xyz = np.random.default_rng(0).random((count, 3)) * shape
    labels = labels_of(tmp_path, Cloud(xyz, {"label": np.r_[3, 4, np.zeros(count - 2, int)]}))
    assert labels[:2].tolist() == [3, 4] and set(labels) == {3, 4}
    assert np.isfinite(read_cloud(tmp_path / "out.ply").fields["confidence"]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("bare.ply", "no examples.*CloudCompare"),
        ("one.ply", "Only the code 2.*CloudCompare"),
        ("scan.ply --examples far.ply=14", "cut from"),
        ("scan.ply --examples bare.ply", "no labelled point"),
        ("scan.ply --examples bare.ply=wire", "whole number"),
        ("scan.ply --examples bare.ply=0", "means unlabelled"),
        ("scan.ply --examples missing.ply=3", "does not exist"),
        ("scan.ply --learner bare.ply", "not a learner"),
        ("scan.ply --save bare.ply", "is a file"),
        ("scan.ply one.ply", "give a folder"),
        ("scan.ply --out scan.ply", "overwrite"),
        ("scan.ply --out .", "overwrite"),
        ("scan.ply --examples one.ply --out one.ply", "overwrite"),
        ("scan.ply --out typo.lsa", "extension"),
        ("large_code.ply --out out.las", "300"),
    ],
)
def test_mistakes_get_one_line_and_write_nothing(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    xyz, rest = np.random.default_rng(0).random((50, 3)), np.zeros(48, int)
    for name, codes in {"scan": [2, 5], "one": [2, 2], "large_code": [2, 300]}.items():
        write_cloud(f"{name}.ply", Cloud(xyz, {"label": np.r_[codes, rest]}))
    write_cloud("bare.ply", Cloud(xyz))
    write_cloud("far.ply", Cloud(xyz + 100))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = cli("label", *arguments.split(), *([] if "--out" in arguments else ["--out", "out.ply"]))
    assert result.code == 2 and re.search(message, result.err) and result.err.count("\n") == 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("code", [7, 8, 12, 18])
def test_marks_with_a_code_that_las_reserves_are_named_as_the_cause(cli, tmp_path, code):
    cloud = Cloud(np.random.default_rng(0).random((50, 3)), {"label": np.r_[2, code, np.zeros(48, int)]})
    command = "label", written(tmp_path / "in.las", cloud), "--out", tmp_path / "out.las"
    assert f"code {code} is no mark unless you give --unlabelled 0,1" in cli(*command).err
    assert cli(*command, "--unlabelled", "0,1").code == 0
    assert set(read_cloud(tmp_path / "out.las").labels) == {2, code}


def test_a_learner_of_ones_own(tmp_path, truth, marked, plain):
    learner = PretrainLearner.resolve({"out": "unused", "preset": "smoke"}).stage.ensure()
    labels = labels_of(tmp_path, marked, learner=learner)
    assert (labels == truth.labels).mean() > 0.9 and not np.array_equal(labels, plain)


def test_label_does_not_import_torch_unless_it_asks_the_airborne_model(tmp_path, marked):
    code = "import sys; from penet_pct import label; label(*sys.argv[1:], weights='none'); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, written(tmp_path / "in.laz", marked), tmp_path / "out.laz"], check=True)


def test_the_airborne_model_advises_on_airborne_scans_only_and_the_classes_stay_the_users(cli, tmp_path, truth, marked):
    swapped = np.select([marked.labels == TREE, marked.labels == BUILDING], [BUILDING, TREE], marked.labels)
    result = label(written(tmp_path / "air.ply", relabelled(marked, swapped)), tmp_path / "air_out.ply")
    assert "the airborne model" in str(result)
    assert iou(read_cloud(tmp_path / "air_out.ply").labels == TREE, truth.labels == BUILDING, True) > 0.8
    indoors = written(tmp_path / "room.ply", dabbed(room(1, density=0.2)))
    assert "airborne" not in str(label(indoors, tmp_path / "room_out.ply")).replace(str(tmp_path), "")
    refused = cli("label", indoors, "--weights", "aerial", "--out", tmp_path / "other.ply")
    assert refused.code == 2 and not (tmp_path / "other.ply").exists()


@pytest.mark.slow
@pytest.mark.parametrize("experiment", ["pretrain_learner", "label_dabs"])
def test_the_experiments_run(cli, tmp_path, experiment):
    assert cli("run", experiment, "--out", tmp_path / "run", "-p", "preset", "smoke").code == 0
    assert (tmp_path / "run" / "metrics.json").exists()


def test_accuracy_on_real_airborne_tiles(real_data):
    settings = {
        "data": str(real_data / "lidar-hd"),
        "split": "test",
        "classes": "ground,vegetation,building",
        "forest": False,
    }
    miou = LabelDabs.resolve({"out": "unused", **settings}).run().groupby("dabs")["mIoU"].mean()
    assert miou[1] >= 73 and miou[5] >= 88
