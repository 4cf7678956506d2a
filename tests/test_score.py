"""`score`'s figures against scikit-learn's, and on sites whose codes mean different things."""

import json

import numpy as np
import pytest
from sklearn import metrics

from penet_pct import score, write_cloud
from penet_pct.data.cloud import Cloud
from penet_pct.training.scene_training import partial_overlap

FRENCH = {"other": [1], "ground": [2], "vegetation": [5, 4, 3]}
DUTCH = {"other": [1], "ground": [2], "vegetation": [1]}


def write(folder, name, true, predicted, classes=None):
    xyz = np.random.default_rng(0).random((len(true), 3))
    for side, codes in (("truth", true), ("predicted", predicted)):
        write_cloud(folder / side / name, Cloud(xyz, {"label": np.array(codes)}))
    if classes:
        (folder / "truth" / name).with_name("classes.json").write_text(json.dumps(classes), encoding="utf-8")


def test_the_figures_are_scikit_learn_s_and_json_has_them_all(cli, tmp_path):
    true, predicted = np.random.default_rng(0).choice([2, 5, 6], (2, 2, 300), p=[0.6, 0.3, 0.1])
    for name, *codes in zip(("a.laz", "b.laz"), true, predicted):
        write(tmp_path, name, *codes)
    folders, both = (tmp_path / "predicted", tmp_path / "truth"), (true.ravel(), predicted.ravel())
    found = json.loads(cli("score", *folders, "--json").out)
    for key, plain in [
        ("precision", metrics.precision_score),
        ("recall", metrics.recall_score),
        ("iou", metrics.jaccard_score),
    ]:
        assert list(found[key].values()) == pytest.approx(100 * plain(*both, average=None))
    assert np.array_equal(np.array(found["confusion"])[:, :3], metrics.confusion_matrix(*both))
    assert [each["oa"] for each in found["files"].values()] == pytest.approx(100 * (true == predicted).mean(1))
    text = cli("score", *folders).out
    assert all(word in text for word in ("precision", "true \\ predicted", f"{found['recall']['6']:.1f}", "b.laz"))


def test_each_site_is_read_by_its_own_classes(tmp_path):
    write(tmp_path, "france/a.laz", [1, 1, 2, 2, 3, 5, 9], [1, 5, 2, 2, 5, 5, 2], FRENCH)
    write(tmp_path, "holland/a.laz", [1, 1, 1, 2, 2], [5, 1, 2, 2, 5], DUTCH)
    report = score(tmp_path / "predicted", tmp_path / "truth")
    meanings = np.r_[np.eye(3, dtype=bool), [[True, False, True]]]
    true, predicted = np.array([[0, 0, 1, 1, 2, 2, 3, 3, 3, 1, 1], [0, 2, 1, 1, 2, 2, 2, 0, 1, 1, 2]])
    intersection, union, _ = partial_overlap(true, predicted, meanings)
    assert list(report.iou.values()) == pytest.approx(100 * intersection / union) == [50, 60, 50]
    assert [each["points"] for each in report.files.values()] == [6, 5]
    assert score(tmp_path / "predicted", tmp_path / "truth", classes=FRENCH).iou == report.iou


def test_a_site_without_classes_among_sites_with_them_is_refused(cli, tmp_path):
    write(tmp_path, "france/a.laz", [1, 2], [1, 2], FRENCH)
    write(tmp_path, "spain/a.laz", [1, 2], [1, 2])
    done = cli("score", tmp_path / "predicted", tmp_path / "truth")
    assert done.code == 2 and "spain has no classes.json" in done.err
