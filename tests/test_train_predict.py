import json
import shutil

import laspy
import numpy as np
import pytest

from penet_pct import predict, read_cloud, score, train, write_cloud
from penet_pct.data.cloud import Cloud
from penet_pct.data.synthetic.airborne import CLASSES, tile
from penet_pct.geometry import tiles
from penet_pct.tools.models import read_model
from penet_pct.training import loop
from penet_pct.training.scene_training import SceneTraining


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiles")
    for seed in range(3):
        write_cloud(folder / f"train/{seed}.laz", tile(seed, density=0.06))
    (folder / "test").mkdir()
    (folder / "test/never_read.laz").write_text("not a scan")
    (folder / "classes.json").write_text(
        json.dumps({name: CLASSES[name] for name in ("ground", "vegetation", "building")})
    )
    return folder


@pytest.fixture(scope="module")
def model(folder, tmp_path_factory):
    return train(folder, tmp_path_factory.mktemp("model"), steps=50).folder


@pytest.fixture(scope="module")
def scan():
    cloud = tile(7, density=0.06)
    return Cloud(np.round(cloud.xyz - cloud.xyz.min(axis=0), 2), cloud.fields)


@pytest.fixture
def labels_of(model, tmp_path):
    def run(cloud, suffix=".ply", **options):
        name = len(list(tmp_path.iterdir()))
        write_cloud(tmp_path / f"{name}{suffix}", cloud)
        predict(model, tmp_path / f"{name}{suffix}", tmp_path / f"{name}-out{suffix}", **options)
        return read_cloud(tmp_path / f"{name}-out{suffix}").labels

    return run


def same_weights(one, other):
    one, other = read_model(one).arrays, read_model(other).arrays
    return all(np.array_equal(one[name], other[name]) for name in one)


def test_a_trained_model_labels_a_new_tile(cli, folder, model, scan, tmp_path):
    write_cloud(tmp_path / "scan.laz", scan)
    before = (tmp_path / "scan.laz").read_bytes()
    assert cli("predict", model, tmp_path / "scan.laz", "--out", tmp_path / "out.laz").code == 0
    assert score(tmp_path / "out.laz", tmp_path / "scan.laz", classes=folder / "classes.json").miou > 70

    given, written = laspy.read(tmp_path / "scan.laz"), laspy.read(tmp_path / "out.laz")
    for name in set(given.point_format.dimension_names) - {"classification"}:
        np.testing.assert_array_equal(written[name], given[name])
    assert set(np.unique(written.classification)) == {2, 5, 6}
    assert 1 / 3 <= written.confidence.min() < written.confidence.max() <= 1
    assert cli("predict", model, tmp_path / "scan.laz", "--out", tmp_path / "scan.laz").code == 2
    assert (tmp_path / "scan.laz").read_bytes() == before


def test_a_saved_model_predicts_as_it_did_in_memory(folder, scan, tmp_path, monkeypatch):
    from penet_pct.data.attributes import attributes
    from penet_pct.tools.networks import NetworkLabeller
    from penet_pct.training.segmenting import Segmenter

    live = []
    monkeypatch.setattr(
        SceneTraining,
        "validate",
        lambda self, net: live.append(Segmenter(net, self.recipe.network, self.cropping)) or 0,
    )
    loaded = NetworkLabeller(read_model(train(folder, tmp_path, steps=2)))
    inputs = scan.xyz, attributes(scan, loaded.fields), np.ones(len(scan), bool)
    np.testing.assert_array_equal(loaded.classify(*inputs), live[0].classify(*inputs))


def test_labels_ignore_order_offset_scale_outliers_and_given_labels(labels_of, scan):
    plain, order = labels_of(scan), np.random.default_rng(0).permutation(len(scan))
    assert (labels_of(scan[order]) == plain[order]).all()
    assert (labels_of(Cloud(scan.xyz + [612_345.67, 5_443_500.89, 300], scan.fields)) == plain).all()
    changed = {"intensity": scan.fields["intensity"] / 7, "label": np.full(len(scan), 6, np.uint8)}
    assert (labels_of(Cloud(scan.xyz, scan.fields | changed)) == plain).mean() > 0.999

    messy = scan[np.r_[: len(scan), :4]]
    messy.xyz[-4:] = [[-3000, 10, 5], [20, 20, -900], [30, 30, 2000], [np.nan] * 3]
    labels = labels_of(messy)
    assert (labels[:-4] == plain).mean() > 0.998 and not labels[-4:].any()


def test_feet_give_the_labels_of_metres(labels_of, scan):
    assert (labels_of(Cloud(scan.xyz / 0.3048, scan.fields), units="ft") == labels_of(scan)).mean() > 0.995


def test_another_tiling_leaves_no_seam(labels_of, model, scan, monkeypatch):
    from penet_pct.tools.networks import NetworkLabeller

    wide = scan[np.tile(np.arange(len(scan)), 12)]
    wide.xyz[:, :2] += 60 * np.repeat(np.indices((6, 2)).reshape(2, -1).T, len(scan), axis=0)
    wide.xyz[:] += np.random.default_rng(0).normal(0, 0.01, wide.xyz.shape)
    whole = labels_of(wide)
    monkeypatch.setattr(tiles, "TILE_POINTS", len(wide) - 1)
    assert len(list(tiles.tiles(wide.xyz, NetworkLabeller(read_model(model)).margin))) == 2
    changed = labels_of(wide) != whole
    assert changed.mean() < 0.002 and changed[np.abs(wide.xyz[:, 0] - 180) < 3].mean() < 0.005


@pytest.mark.parametrize("xyz", [np.zeros((0, 3)), np.ones((1, 3)), np.eye(3), np.ones((3000, 3)), "plane"], ids=len)
def test_degenerate_scans_get_a_label_at_every_point(labels_of, scan, xyz):
    xyz = scan.xyz * [1, 1, 0] if isinstance(xyz, str) else xyz
    labels = labels_of(Cloud(xyz, scan[: len(xyz)].fields), ".laz")
    assert len(labels) == len(xyz) and set(labels) <= {2, 5, 6}


def test_kept_codes_stay(labels_of, scan):
    labels = labels_of(scan, keep=[64, 2])
    kept = np.isin(scan.labels, [64, 2])
    assert (scan.labels == 64).any() and (labels[kept] == scan.labels[kept]).all() and 64 not in labels[~kept]


def test_finished_tiles_are_skipped(folder, model, tmp_path):
    first = predict(model, folder / "train", tmp_path)
    first.written[1].unlink()
    again = predict(model, folder / "train", tmp_path)
    assert again.written == [first.written[1]] and len(again.skipped) == 2


def test_a_missing_field_is_named(cli, model, scan, tmp_path):
    write_cloud(tmp_path / "bare.ply", Cloud(scan.xyz))
    result = cli("predict", model, tmp_path / "bare.ply", "--out", tmp_path / "out.ply")
    assert result.code == 2 and "intensity" in result.err and not (tmp_path / "out.ply").exists()


def test_a_killed_run_resumes_to_the_same_weights(folder, tmp_path, monkeypatch):
    done, step = [], loop.Trainer.step

    def dying(self, number, batch):
        done.append(number)
        if done == [0, 1, 2]:
            raise KeyboardInterrupt
        return step(self, number, batch)

    with monkeypatch.context() as patch:
        patch.setattr(loop.Trainer, "step", dying)
        patch.setattr(loop._Record, "due", property(lambda _: 0, lambda *_: None), raising=False)
        with pytest.raises(KeyboardInterrupt):
            train(folder, tmp_path / "killed", steps=4)
        train(folder, tmp_path / "killed", steps=4)
        train(folder, tmp_path / "killed", steps=4)
    assert done == [0, 1, 2, 2, 3] and len(list((tmp_path / "killed").iterdir())) == 2
    assert same_weights(tmp_path / "killed", train(folder, tmp_path / "whole", steps=4))


def test_minutes_become_a_recorded_step_count(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(SceneTraining, "seconds_per_step", lambda *_: 500.0)
    trained = train(folder, tmp_path, minutes=100, method="transformer")
    assert json.loads((tmp_path / "model.json").read_text())["settings"]["plan"]["recipe"]["schedule"]["steps"] == 12
    assert "12 steps" in str(trained)


def test_training_ignores_order_and_offset_and_finds_its_classes(scan, tmp_path):
    bare = Cloud(scan.xyz, {"label": np.where(scan.labels > 6, 0, scan.labels * 11)})
    moved = Cloud(bare.xyz + [600_000, 5_443_500, 100], bare.fields)[np.random.default_rng(0).permutation(len(scan))]
    for name, cloud in [("bare", bare), ("moved", moved)]:
        write_cloud(tmp_path / name / "scan.ply", cloud)
        settings = train(tmp_path / name, tmp_path / f"{name}-model", steps=2, unlabelled=[0]).settings
        assert settings.classes == {"22": [22], "55": [55], "66": [66]} and settings.fields == settings.ignored
    assert same_weights(tmp_path / "bare-model", tmp_path / "moved-model")


def test_a_model_is_never_replaced_by_another(cli, folder, model):
    before = (model / "model.json").read_bytes()
    result = cli("train", folder, "--out", model, "--steps", 3)
    assert result.code == 2 and "steps" in result.err and (model / "model.json").read_bytes() == before


@pytest.mark.parametrize(
    "options",
    [("--minutes", 0), ("--minutes", "nan"), ("--voxel", -1), ("--method", "forest"), ("--weights", "no.pth")],
)
def test_bad_options_leave_nothing_behind(cli, folder, options, tmp_path):
    result = cli("train", folder, "--out", tmp_path / "model", *options)
    assert result.code == 2 and len(result.err.strip().splitlines()) == 1 and not (tmp_path / "model").exists()


def test_one_class_is_refused(cli, scan, tmp_path):
    write_cloud(tmp_path / "scans/ground.laz", scan[scan.labels == 2])
    result = cli("train", tmp_path / "scans", "--out", tmp_path / "model")
    assert result.code == 2 and "two or more" in result.err


@pytest.mark.parametrize("harm", ["no folder", "weights", "format", "class", "size", "method"])
def test_a_damaged_or_foreign_model_is_refused(cli, folder, model, harm, tmp_path):
    copy = shutil.copytree(model, tmp_path / "model")
    stored = json.loads((copy / "model.json").read_text())
    settings = stored["settings"]
    {
        "no folder": lambda: None,
        "weights": lambda: (copy / stored["weights"]).write_bytes(
            (copy / stored["weights"]).read_bytes()[:-4] + b"harm"
        ),
        "format": lambda: stored.update(format=99),
        "class": lambda: settings["classes"].pop("ground"),
        "size": lambda: settings["plan"]["recipe"]["network"].update(stem=7),
        "method": lambda: settings["plan"]["recipe"].update(method="never_imported:Network"),
    }[harm]()
    (copy / "model.json").write_text(json.dumps(stored))
    result = cli(
        "predict", tmp_path / "none" if harm == "no folder" else copy, folder / "train", "--out", tmp_path / "out"
    )
    assert result.code == 2 and len(result.err.strip().splitlines()) == 1 and not (tmp_path / "out").exists()


def labelled(path, codes, shift=0.0):
    write_cloud(path, Cloud(np.arange(3.0 * len(codes)).reshape(-1, 3) + shift, {"label": np.array(codes, np.uint8)}))
    return path


def test_score_pools_the_points_of_matching_files(tmp_path):
    for place, truth, guess in [("a", [2, 2, 3, 0], [2, 5, 5, 2]), ("b", [4, 5, 9], [5, 0, 2])]:
        labelled(tmp_path / f"data/test/{place}/scan.las", truth)
        labelled(tmp_path / f"predicted/{place}/scan.ply", guess)
    assert score(tmp_path / "predicted", tmp_path / "data/test").iou == pytest.approx(
        {"2": 100 / 3, "3": 0, "4": 0, "5": 0, "9": 0}
    )
    (tmp_path / "data/classes.json").write_text('{"ground": [2], "vegetation": [5, 4, 3], "absent": [6]}')
    scores = score(tmp_path / "predicted", tmp_path / "data/test")
    assert scores.iou == {"ground": 50, "vegetation": 50} and scores.oa == 60 and "classes.json" in str(scores)


def test_score_refuses_what_it_cannot_pair(cli, tmp_path):
    truth = labelled(tmp_path / "truth/one.las", [2, 2, 6])
    labelled(tmp_path / "truth/two.las", [2, 6])
    labelled(tmp_path / "predicted/one.las", [2, 2, 6])
    cases = {
        "no prediction": (tmp_path / "predicted", tmp_path / "truth"),
        "2 points": (tmp_path / "truth/two.las", truth),
        "their order": (labelled(tmp_path / "moved.las", [2, 2, 6], shift=3), truth),
        "No point": (truth, labelled(tmp_path / "blank.las", [0, 0, 0])),
    }
    for cause, paths in cases.items():
        result = cli("score", *paths)
        assert result.code == 2 and cause in result.err
