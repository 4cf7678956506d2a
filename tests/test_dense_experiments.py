import json
import shutil

import numpy as np
import pytest
from safetensors.torch import load_file

from penet_pct.core.errors import UserError
from penet_pct.data.catalog import open_dataset
from penet_pct.data.crops import WELL_INSIDE, Cropping, cover, nearest_rows, partition
from penet_pct.data.io import write_cloud
from penet_pct.data.synthetic.airborne import tile
from penet_pct.geometry import tiles
from penet_pct.training.part_segmentation import PartSegmentation, shape_iou
from penet_pct.training.recipes import network_config
from penet_pct.training.scene_batches import SceneBatches, held_out, prepare_draws, validation_shares
from penet_pct.training.scene_segmentation import SceneSegmentation
from penet_pct.training.scene_training import plan_scenes


def scenes(tmp_path, **given):
    return SceneSegmentation.resolve({"out": str(tmp_path / "run"), "preset": "smoke", **given})


@pytest.mark.parametrize("block", [None, 3.0])
@pytest.mark.parametrize("scale", [(10, 1, 1), (0, 0, 5), (4, 4, 0)], ids=["strip", "pole", "plane"])
@pytest.mark.parametrize("count", [1, 100, 5000])
def test_crops_of_one_size_cover_every_wanted_point(block, scale, count):
    rng = np.random.default_rng(count)
    xyz, wanted = np.round(rng.normal(size=(count, 3)) * scale, 1).astype(np.float32), rng.random(count) < 0.7
    crops = list(cover(xyz, Cropping(voxel=0.1, points=512, radius=1, block=block), wanted))
    weight = np.zeros(count)
    for crop in crops:
        assert len(crop.rows) == len(crops[0].rows) >= 256 and crop.weights.min() > 0
        np.maximum.at(weight, crop.rows, crop.weights)
    assert (weight[wanted] >= WELL_INSIDE).all()


@pytest.mark.parametrize("seed", range(5))
def test_the_search_by_cells_finds_the_nearest_points(seed):
    rng = np.random.default_rng(seed)
    xyz = rng.standard_cauchy((3000, 3))
    order, cells = partition(xyz, 100)
    spot, count = rng.normal(size=2), rng.integers(1, 4000)
    _, distance = nearest_rows(xyz[order], cells, np.tile(spot, 2), count)
    np.testing.assert_array_equal(np.sort(distance), np.sort(np.abs(xyz[:, :2] - spot).max(axis=1))[:count])


def test_a_scene_stored_in_tiles_counts_each_voxel_once(monkeypatch, tmp_path):
    dataset, cropping = open_dataset("airborne", "", "smoke"), Cropping(voxel=0.2, points=512, radius=4)
    found = []
    for limit in (10**9, 20_000):
        monkeypatch.setattr(tiles, "TILE_POINTS", limit)
        monkeypatch.setenv("PENET_PCT_CACHE", str(tmp_path / str(limit)))
        stems = prepare_draws(dataset, cropping, 1)
        found.append((len(stems), sum(np.load(stem.with_suffix(".npz"))["counts"].sum(axis=0) for stem in stems)))
    (whole, counts), (tiled, tiled_counts) = found
    assert tiled > 2 * whole and counts.all()
    np.testing.assert_allclose(tiled_counts, counts, rtol=0.01, atol=5)  # a voxel draws one of its points at random


def test_held_out_labels_never_reach_training():
    dataset, cropping = open_dataset("airborne", "", "smoke"), Cropping(voxel=0.05, points=512, radius=5)
    for (index, share), stem in zip(validation_shares(dataset).items(), prepare_draws(dataset, cropping, 1)):
        points, table = dataset.split("train")[index].load(), np.load(stem.with_suffix(".npy"))
        held = held_out(points, share, cropping.radius)
        assert 0 < held.mean() < 0.2
        squares = [{tuple(square) for square in xyz[:, :2] // 5} for xyz in (points.xyz[held], table["xyz"])]
        trained = table["xyz"][table["label"] == 0]
        inside = (np.abs(trained[:, :2] % 5 - 2.5) < 2.4).all(axis=1)
        assert squares[0] <= squares[1] and not squares[0] & {tuple(square) for square in trained[inside, :2] // 5}


@pytest.mark.parametrize(("name", "task", "points"), [("airborne", "outdoors", 20_000), ("rooms", "indoors", 12_000)])
def test_the_paper_preset_has_none_of_our_additions(name, task, points):
    dataset = open_dataset(name, "", "smoke")
    plan = plan_scenes(dataset, "paper", task, network_config("paper", task), steps=1, method="pct_prompt", seed=0)
    recipe, cropping = plan.recipe, plan.cropping
    assert not any(
        [cropping.descriptors, cropping.slopes, recipe.lovasz, recipe.balance, recipe.network.patch_features]
    )
    sample = SceneBatches(prepare_draws(dataset, cropping, plan.draws), cropping, recipe).sample(0, 0)
    assert sample.inputs.features.shape == (points, len(dataset.attributes) + 1) and recipe.weight_power == 1


def test_scene_segmentation_scores_every_test_point(cli, tmp_path):
    result = cli("run", "scene_segmentation", "--out", tmp_path, "-p", "preset", "smoke", "-p", "baseline", "true")
    assert result.code == 0, result.err
    metrics, dataset = json.loads((tmp_path / "metrics.json").read_text()), open_dataset("airborne", "", "smoke")
    truth = np.sum([scene.counts for scene in dataset.split("test")], axis=0)
    counts, units = np.array(metrics["confusion"]), metrics["units"]
    assert (counts.sum(axis=1) == truth).all() and not counts[:, -1].any()
    assert metrics["miou"] == pytest.approx(100 * np.mean(np.sum(units["intersection"], 0) / np.sum(units["union"], 0)))
    assert metrics["baseline"]["miou"] != metrics["miou"]

    write_cloud(tmp_path / "scan.laz", tile(seed=1, density=0.05))
    assert cli("predict", tmp_path / "model", tmp_path / "scan.laz", "--out", tmp_path / "labelled.laz").code == 0


def test_part_segmentation_reports_both_means(cli, tmp_path):
    result = cli("run", "part_segmentation", "--out", tmp_path, "-p", "preset", "smoke")
    assert result.code == 0, result.err
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["miou"] == pytest.approx(100 * np.mean(metrics["units"]["intersection"]))
    assert metrics["class_miou"] == pytest.approx(np.mean(list(metrics["iou"].values())))


def test_parts_are_chosen_among_the_categorys_own(tmp_path):
    config = PartSegmentation.resolve({"out": str(tmp_path), "preset": "smoke"})
    shapes = config.open()
    for index, labels in config.run()["PCT-Prompt"].examples.items():
        assert len(labels) == len(shapes.load(index).xyz)
        assert set(labels) <= set(shapes.parts[shapes.categories[shapes.category[index]]])
    assert shape_iou(np.array([0, 0]), np.array([0, 0]), [0, 1]) == 1
    assert shape_iou(np.array([0, 0]), np.array([0, 1]), [0, 1]) == 0.25


def test_a_network_of_ones_own_trains_and_learns(tmp_path, monkeypatch):
    (tmp_path / "own_dense_network.py").write_text(
        "from torch import nn\n"
        "class PointWise(nn.Linear):\n"
        "    def __init__(self, config): super().__init__(config.channels, config.outputs)\n"
        "    def forward(self, inputs): return super().forward(inputs.features)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    (result,) = scenes(tmp_path, method="own_dense_network:PointWise", steps=80).run().values()
    assert load_file(result.weights).keys() == {"weight", "bias"} and result.scores.oa > 60


def test_our_diffusion_pre_training_initialises_the_backbone(tmp_path):
    config = scenes(tmp_path, weights="diffusion", steps=0)
    trained, (stage,) = load_file(config.run()["PCT-Prompt"].weights), config.shared_stages()
    for name, value in load_file(stage.ensure() / "encoder.safetensors").items():
        assert trained[f"backbone.{name}"].equal(value)


@pytest.mark.parametrize(
    "given",
    [
        {"method": "pctprompt"},
        {"method": "json:loads"},
        {"interactions": 13},
        {"transformer": False, "ffe": False},
        {"transformer": False, "weights": "diffusion"},
        {"weights": "nowhere.pth"},
    ],
)
def test_bad_settings_stop_the_run_at_once(given, tmp_path):
    with pytest.raises(UserError):
        scenes(tmp_path, **given).check()


def test_data_without_test_scenes_is_refused(tmp_path):
    write_cloud(tmp_path / "data/train/a.laz", tile(seed=0, density=0.02))
    with pytest.raises(UserError, match="no labelled test scene"):
        scenes(tmp_path, data=str(tmp_path / "data")).check()
    shutil.copytree(tmp_path / "data/train", tmp_path / "data/test")
    scenes(tmp_path, data=str(tmp_path / "data")).check()
