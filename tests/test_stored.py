"""What a release stored must open in every later one.

`stored/` was written by 0.1.0, with every format at version 1, from built-in scenes. Never regenerate it: a new format
gets new files beside these. `by_network.laz` and `by_marks.laz` are one synthetic tile, model-labelled by the two models.
0.3.0 added `marks_with_network` and `corrected`, which hold the small network in place of the shipped one, and their labels.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from penet_pct import predict, read_cloud, score

STORED = Path(__file__).parent / "stored"


def test_a_model_from_marks_gives_the_labels_that_it_gave(tmp_path):
    """All but a few doubtful ones, which depend on just where the ground is found."""
    predict(STORED / "marks", STORED / "by_marks.laz", tmp_path / "now.laz")
    then, now = read_cloud(STORED / "by_marks.laz"), read_cloud(tmp_path / "now.laz")
    same = now.labels == then.labels
    assert same.mean() > 0.995 and same[then.fields["confidence"] > 0.7].all()
    assert np.abs(now.fields["confidence"] - then.fields["confidence"]).mean() < 0.01


def test_a_network_gives_the_labels_that_it_gave(tmp_path):
    """All but the doubtful ones, which depend on where the crops fall."""
    predict(STORED / "scene_run/model", STORED / "by_network.laz", tmp_path / "now.laz")
    then, now = read_cloud(STORED / "by_network.laz"), read_cloud(tmp_path / "now.laz")
    sure = then.fields["confidence"] > 0.7
    assert sure.mean() > 0.5 and (now.labels == then.labels)[sure].mean() > 0.99
    assert score(tmp_path / "now.laz", STORED / "by_network.laz").oa > 93


@pytest.mark.parametrize("name", ["marks_with_network", "corrected"])
def test_a_model_from_marks_that_holds_a_network_gives_the_labels_that_it_gave(name, tmp_path):
    predict(STORED / name, STORED / "by_marks.laz", tmp_path / "now.laz")
    with np.load(STORED / "with_a_network.npz") as then:
        assert (read_cloud(tmp_path / "now.laz").labels == then[name]).mean() > 0.99


@pytest.mark.parametrize("name", ["scene_run", "few_shot_run"])
def test_a_run_folder_is_reported(cli, name, tmp_path):
    shutil.copytree(STORED / name, tmp_path / name)
    assert cli("report", tmp_path).code == 0
    miou = json.loads((STORED / name / "metrics.json").read_text(encoding="utf-8"))["miou"]
    assert f"{miou:.1f}" in (tmp_path / "report.html").read_text(encoding="utf-8")
