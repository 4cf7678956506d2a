"""Noise and ground, on scenes whose truth is known."""

import numpy as np
import pytest
from terrains import HARD, forest, hall, storeys

from penet_pct.context.scale import find_voxel
from penet_pct.context.survey import HIGH, LOW, survey
from penet_pct.data.synthetic.airborne import tile
from penet_pct.data.synthetic.rooms import room
from penet_pct.data.synthetic.streets import street


def surveyed(xyz, ground=None):
    return survey(xyz, find_voxel(xyz), ground)


@pytest.mark.parametrize("name", HARD)
def test_the_ground_is_found(name):
    xyz, height = HARD[name]()
    clear = (height == 0) | (height > 1)
    true, found = height[clear] == 0, np.abs(surveyed(xyz).height[clear]) < 0.3
    assert (true & found).sum() / (true | found).sum() > {
        "wide bridge": 0.8,
        "terraces": 0.9,
        "narrow terraces": 0.9,
    }.get(name, 0.95)


def test_each_storey_has_its_own_floor():
    xyz, height = storeys()
    assert (np.abs(surveyed(xyz).height - height) < 0.1).mean() > 0.99


@pytest.mark.parametrize("make", [tile, street, room])
def test_a_clean_scan_has_next_to_no_noise(make):
    assert (surveyed(make(1, 0.5).xyz).noise != 0).mean() < 2e-4


@pytest.mark.parametrize("clump", [1, 6])
@pytest.mark.parametrize(("low", "high", "kind"), [(-15, -2.5, LOW), (40, 100, HIGH)])
def test_added_noise_is_found_and_moves_no_height(low, high, kind, clump):
    cloud, rng = tile(2), np.random.default_rng(0)
    places = cloud.xyz[rng.choice(np.flatnonzero(cloud.labels == 2), 72 // clump)]
    places[:, 2] += rng.uniform(low, high, len(places))
    noise, height = surveyed(np.r_[cloud.xyz, places.repeat(clump, 0) + rng.normal(0, 0.2, (72, 3))])
    assert (noise[-72:] == kind).mean() > 0.95 and not noise[:-72].any()
    assert (np.abs(height[:-72] - surveyed(cloud.xyz).height) < 0.1).mean() > 0.995


def test_a_sparse_wire_and_sparse_ground_are_not_noise():
    xyz, _ = forest(20, 0.97)
    along = np.arange(0, 100, 2.5)
    wire = np.c_[along, np.full(40, 50), 90 + 0.2 * along + (along - 50) ** 2 / 1500]
    noise = surveyed(np.r_[xyz, wire]).noise
    assert not noise[-40:].any() and (noise != 0).sum() < 10


def test_the_users_ground_wins():
    """What looks like a hall is a plateau, once a few of its points are marked as ground."""
    xyz, height = hall(80, 5, density=2)
    marks = (height > 0) & (np.arange(len(xyz)) % 2000 == 0)
    assert np.median(surveyed(xyz).height[height > 0]) > 4.5
    assert np.median(surveyed(xyz, marks).height[height > 0]) < 0.1


@pytest.mark.parametrize("count", [0, 1, 2, 5, 40])
def test_a_handful_of_points(count):
    noise, height = survey(np.random.default_rng(count).uniform(0, 30, (count, 3)), 0.5)
    assert len(noise) == count and np.isfinite(height).all() and (count == 0 or not noise.all())
