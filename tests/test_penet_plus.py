"""The parts of penet_plus: tiles, scale, ground, and the few-shot head."""

import numpy as np
import pytest
import torch

from penet_pct.context.features import column_groups
from penet_pct.context.ground import find_ground
from penet_pct.context.scale import find_voxel
from penet_pct.data.attributes import ATTRIBUTES
from penet_pct.geometry.tiles import tiles
from penet_pct.penet.task import Features, HeadConfig
from penet_pct.penet_plus.head import COLUMNS, PENetPlus
from penet_pct.penet_plus.learner import GEOMETRY_COLUMNS
from penet_pct.reference.penet import toy_task


@pytest.mark.parametrize("seed", range(5))
def test_tiles_own_each_point_once_and_see_its_whole_margin(seed, monkeypatch):
    monkeypatch.setattr("penet_pct.geometry.tiles.TILE_POINTS", 300)
    rng = np.random.default_rng(seed)
    xyz = (rng.standard_t(2, (1500, 3)) * 10).round()  # far outliers, and many points exactly on cuts
    xyz[0, rng.integers(3)] = np.nan
    found = list(tiles(xyz, margin=2))
    assert sorted(np.concatenate([rows[core] for rows, core in found])) == list(range(1, 1500))
    for rows, core in found:
        near = np.abs(xyz[1:, None, :2] - xyz[rows[core], :2]).max(2).min(1) <= 2
        assert set(1 + np.flatnonzero(near)) <= set(rows)


def test_a_large_scan_has_the_voxel_of_its_parts():
    xyz = np.random.default_rng(0).uniform(0, [300, 300, 0.1], (1_500_000, 3))
    assert find_voxel(xyz) == find_voxel(xyz[xyz[:, 0] < 20]) == 0.25


@pytest.mark.parametrize(("slope", "width", "eaves"), [(0, 50, 6), (0, 100, 10), (0.3, 60, 8)])
def test_a_wide_roof_is_not_ground_and_a_slope_is(slope, width, eaves):
    x, y = np.random.default_rng(0).uniform(0, 140, (2, 150_000))
    roof = (abs(x - 70) < width / 2) & (abs(y - 70) < width / 2)
    z = np.where(roof, 100 * slope + eaves, slope * x)
    height = find_ground(np.c_[x, y, z], 0.35).height
    assert np.quantile(abs(height[~roof]), 0.95) < 0.25 and height[roof].min() > 5


def test_the_context_fits_what_reads_it():
    assert len(column_groups([])) == GEOMETRY_COLUMNS and len(column_groups(ATTRIBUTES)) <= COLUMNS


@pytest.fixture
def episode():
    torch.manual_seed(0)
    return toy_task(n_way=2, k_shot=1, context=len(column_groups([])))


def test_swapping_classes_or_queries_only_permutes_the_answer(episode):
    task, _ = episode
    head = PENetPlus(HeadConfig()).eval()
    classes = task._replace(support=Features(*(part.flip(0) for part in task.support)), mask=task.mask.flip(0))
    queries = task._replace(query=Features(*(part.flip(0) for part in task.query)))
    torch.testing.assert_close(head(classes), head(task)[..., [0, 2, 1]], atol=1e-3, rtol=0)
    torch.testing.assert_close(head(queries), head(task).flip(0), atol=1e-3, rtol=0)


def test_points_of_a_base_class_are_pushed_to_the_background(episode):
    task, labels = episode
    head = PENetPlus(HeadConfig())
    optimizer = torch.optim.Adam(head.parameters(), 0.02)
    for _ in range(60):
        optimizer.zero_grad()
        head.loss(task, torch.cat([task.support_labels(), labels]) == 1).backward()
        optimizer.step()
    head.eval().rounds = head.smoothing = 0
    with_detector = head(task)
    head.base_weight = 0
    push = (with_detector - head(task))[..., 0]
    assert push[labels == 1].mean() > 3 and push[labels == 2].mean() < 0.3
