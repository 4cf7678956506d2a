"""`load_few_shot(run).segment(support, query)`.

`stored/few_shot_weights*` was written by 0.2.0, and `stored/few_shot_described*` by 0.3.0: never regenerate them.
"""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from penet_pct import Cloud, FewShot, UserError, load_few_shot, write_cloud
from penet_pct.core.files import read_json, write_json
from penet_pct.penet.task import Task
from penet_pct.training.features import stack_features
from penet_pct.training.few_shot_model import save_description
from penet_pct.training.heads import logits_of
from penet_pct.training.runs import keep
from penet_pct.training.showcase import trained_files

OLD = Path(__file__).parent / "stored/few_shot_weights"


def yard(seed):
    """Dull ground, labelled 40, and a bright wall, labelled 50, over two blocks."""
    rng, wall = np.random.default_rng(seed), np.arange(1500) < 600
    xyz = rng.random((1500, 3)) * np.where(wall[:, None], [11, 0.05, 3], [11, 5.5, 0.05]) + np.outer(wall, [0, 3, 0.5])
    return Cloud(
        xyz.round(3), {"label": np.where(wall, 50, 40), "intensity": wall + rng.random(1500) / 4}, upright=True
    )


def finished(folder, **settings):
    config = FewShot(out=str(folder), preset="smoke", **settings)
    keep(config, *trained_files(config)[1])
    save_description(config)
    return config, load_few_shot(folder)


def raw_logits(model, support, mask, query):
    shown, asked = (stack_features([model.learners.of_points(x) for x in blocks]) for blocks in (support, query))
    return logits_of(model.head, Task(shown, torch.from_numpy(mask), asked)).cpu()


@pytest.mark.parametrize("method", ["penet", "qgpa"])
def test_a_loaded_run_answers_as_it_did_in_its_test(tmp_path, method):
    config, model = finished(tmp_path, method=method)
    points, (task, _) = config.scoring.episodes.points(0), config.training.frozen().task(config.scoring.listed[0])
    expected = logits_of(config.training.trained(), task).cpu()
    torch.testing.assert_close(raw_logits(model, points.support[:, 0], points.mask, points.query), expected)


def test_every_point_gets_the_supports_code_wherever_and_however_it_is_stored(tmp_path):
    model, query = finished(tmp_path, method="protonet")[1], yard(1)
    found = model.segment(yard(0), query, classes=[50])
    assert np.mean(found == np.where(query.labels == 50, 50, 0)) > 0.9
    order = np.random.default_rng(0).permutation(len(query))
    moved = replace(query, xyz=query.xyz + [652_000, 5_443_500, 300])[np.r_[order, 0]]
    moved.xyz[-1] = np.nan
    write_cloud(tmp_path / "support.ply", yard(0))
    again = model.segment([tmp_path / "support.ply"], moved, classes=[50], units="m", up="z")
    assert again.tolist() == [*found[order], 0]


def test_mistakes_get_one_line(tmp_path):
    model, bare = load_few_shot(OLD), Cloud(yard(0).xyz, upright=True)
    unlabelled = replace(bare, fields={"intensity": yard(0).fields["intensity"]})
    for call, words in [
        (lambda: load_few_shot(tmp_path), "no head.safetensors"),
        (lambda: model.segment(unlabelled, yard(1)), "has no labels"),
        (lambda: model.segment(yard(0), bare), "has no intensity"),
        (lambda: model.segment(yard(0), yard(1), classes=[7]), "label 7"),
    ]:
        with pytest.raises(UserError, match=words):
            call()


def test_a_run_of_0_2_0_gives_the_logits_that_it_gave_even_without_its_data(tmp_path):
    folder = shutil.copytree(OLD, tmp_path / "run")
    write_json(folder / "config.json", read_json(OLD / "config.json") | {"data": str(tmp_path / "gone")})
    with pytest.raises(UserError, match="Pass attributes"):
        load_few_shot(folder)
    with np.load(OLD.with_suffix(".npz")) as stored:
        points, logits = stored["points"], stored["logits"]
    for model in (load_few_shot(OLD), load_few_shot(folder, attributes=["intensity"], block_size=6)):
        now = raw_logits(model, points[:2], points[:2, None, :, 2] < 2, points[2:])
        np.testing.assert_allclose(now, logits, atol=0.02)
        assert set(model.segment(yard(0), yard(1))) <= {0, 40, 50}


def test_a_run_with_a_head_json_of_format_1_gives_the_logits_that_it_gave():
    folder = OLD.with_name("few_shot_described")
    with np.load(OLD.with_suffix(".npz")) as stored:
        points = stored["points"]
    now = raw_logits(load_few_shot(folder), points[:2], points[:2, None, :, 2] < 2, points[2:])
    np.testing.assert_allclose(now, np.load(folder.with_suffix(".npy")), atol=0.02)


def test_a_variant_of_penet_from_0_2_0_keeps_its_fusion_too(tmp_path, monkeypatch):
    (tmp_path / "old_variant.py").write_text("from penet_pct.penet.model import PENet\nclass Mine(PENet): ...\n")
    monkeypatch.chdir(tmp_path)
    folder = shutil.copytree(OLD, tmp_path / "run")
    write_json(folder / "config.json", read_json(OLD / "config.json") | {"method": "old_variant:Mine"})
    with np.load(OLD.with_suffix(".npz")) as stored:
        points, logits = stored["points"], stored["logits"]
    now = raw_logits(load_few_shot(folder), points[:2], points[:2, None, :, 2] < 2, points[2:])
    np.testing.assert_allclose(now, logits, atol=0.02)
