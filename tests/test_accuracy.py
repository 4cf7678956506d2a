"""On the real samples, each tool and method stays within three points of what the manual reports for the same run."""

from pathlib import Path

import numpy as np
import pytest

from penet_pct import predict, score, train
from penet_pct.core.files import read_json
from penet_pct.jobs.run import run
from penet_pct.tools.label_trials import LabelDabs

pytestmark = [pytest.mark.slow, pytest.mark.ci]
RESULTS = Path(__file__).parents[1] / "nbs/manual/results"
SLACK = 3


def test_few_shot(real_data, tmp_path):
    """The methods share their learners, so they are one test, in one process.

    The diffusion learner gets a fifth of the reported steps, to save time.
    """
    found, settings = {}, {"data": str(real_data / "kitti"), "fold": "S0", "diffusion_steps": 400}
    for method, name in {"protonet": "protonet", "penet": "full", "penet_plus": "penet_plus"}.items():
        run("few_shot", tmp_path / method, settings | {"method": method})
        folders = tmp_path / method, RESULTS / f"kitti/{name}-S0-seed0"
        found[method] = [read_json(folder / "metrics.json")["miou"] for folder in folders]
    assert all(now > reported - SLACK for now, reported in found.values()), found
    assert found["penet"][0] > found["protonet"][0] + 1, found


@pytest.mark.parametrize("method", ["protonet_finetuned", "attmpti", "qgpa", "seg_nn"])
def test_a_few_shot_baseline(real_data, method, tmp_path):
    """After the brief training, and on the first fifth of the reported episodes, to save time."""
    folder = RESULTS / ("kitti/seg_nn-clean-S0-seed0" if method == "seg_nn" else f"brief/{method}-brief-S0-seed0")
    settings = {name: read_json(folder / "config.json")[name] for name in ("method", "meta_steps", "learning_rate")}
    run("few_shot", tmp_path, settings | {"data": str(real_data / "kitti"), "fold": "S0", "test_episodes": 8})
    now, units = read_json(tmp_path / "metrics.json"), read_json(folder / "metrics.json")["units"]
    intersection, union = (np.sum(units[name][: len(now["units"]["union"])], 0) for name in ("intersection", "union"))
    assert now["miou"] > 100 * (intersection / union).mean() - SLACK


@pytest.mark.parametrize("data", ["lidar-hd", "kitti"])
def test_train(real_data, data, tmp_path):
    runs = [
        run for run in read_json(RESULTS / "train.json")["runs"] if (run["data"], run["method"]) == (data, "pct_prompt")
    ]
    reported = min(runs, key=lambda run: run["steps"])
    model = train(real_data / data, tmp_path / "model", steps=reported["steps"])
    predict(model, real_data / data / "test", tmp_path / "predicted")
    assert score(tmp_path / "predicted", real_data / data / "test").miou > reported["miou"] - SLACK


@pytest.mark.parametrize("name", ["lidar-hd_test", "kitti_test"])
def test_label(real_data, name):
    [reported] = [each for each in read_json(RESULTS / "label.json")["label_dabs"] if each["name"] == name]
    parameters = reported["parameters"] | {"data": str(real_data / reported["parameters"]["data"]), "forest": False}
    found = LabelDabs.resolve(parameters).run().groupby("dabs")["mIoU"].mean()
    means = {each["dabs"]: each["mIoU"] for each in reported["means"] if each["method"] == "label"}
    assert len(means) == 2 and all(found[dabs] > miou - SLACK for dabs, miou in means.items()), found


def test_airborne(real_data, tmp_path):
    reported, sites = read_json(RESULTS / "airborne.json")["test"], real_data / "airborne/test"
    for site in ("australia-town", "ign-st-barth"):
        predict("airborne", sites / site, tmp_path / site)
        found = score(tmp_path / site, sites / site).iou
        assert all(found[name] > reported[site][name] - 1 for name in ("ground", "vegetation", "building")), found
