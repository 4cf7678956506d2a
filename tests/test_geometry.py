"""Sampling, search, voxels and descriptors, against their plain versions and their invariants."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from penet_pct.context.descriptors import DESCRIPTORS, describe
from penet_pct.context.shape import local_shape
from penet_pct.core.errors import UserError
from penet_pct.geometry import fps, knn
from penet_pct.geometry.neighbors import plain_knn
from penet_pct.geometry.sampling import canonical_fps, plain_fps
from penet_pct.geometry.voxels import voxel_means, voxelize
from penet_pct.reference.forest import dab, forest_labels, plain_descriptors

MAP = np.array([770_500.0, 6_277_500.0, 100.0])
CLOUDS = {
    "uniform": lambda rng, n: rng.random((n, 3), np.float32),
    "uneven": lambda rng, n: (rng.normal(size=(n, 3)) ** 3).astype(np.float32),
    "grid with copies": lambda rng, n: rng.integers(0, 7, (n, 3)).astype(np.float32),
    "half at one spot": lambda rng, n: rng.random((n, 3), np.float32) * (rng.random((n, 1)) < 0.5),
    "one spot": lambda rng, n: np.ones((n, 3), np.float32),
    "line": lambda rng, n: rng.permutation(n).astype(np.float32)[:, None] * np.float32([0, 1, 0]),
    "far outliers": lambda rng, n: (rng.random((n, 3)) * 1e6 ** (rng.random((n, 1)) < 0.01)).astype(np.float32),
    "sizes that double": lambda rng, n: (2.0 ** rng.integers(-50, 50, (n, 3))).astype(np.float32),
    "map coordinates": lambda rng, n: rng.integers(0, [60, 60, 3], (n, 3)) / 100 + MAP,
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_nearest(xyz, queries, found):
    """The same points as the plain search finds, though maybe other copies of them."""
    place = np.unique(xyz, axis=0, return_inverse=True)[1]
    assert np.array_equal(np.sort(place[found]), np.sort(place[plain_knn(xyz, queries, found.shape[1])]))
    assert (np.diff(np.sort(found)) > 0).all()


@pytest.mark.parametrize("kind", CLOUDS)
def test_fps_picks_what_the_plain_form_picks(kind, rng):
    for n, count in (1, 1), (2, 2), (17, 17), (300, 300), (1500, 200):
        xyz, start = CLOUDS[kind](rng, n), int(rng.integers(n))
        assert np.array_equal(fps(xyz, count, start), plain_fps(xyz, count, start))


@pytest.mark.parametrize("side", [25, 10**6])
def test_fps_across_many_groups_of_buckets(side, rng):
    xyz = rng.integers(0, side, (30_000, 3)).astype(np.float32)
    assert np.array_equal(fps(xyz, 250), plain_fps(xyz, 250))


@pytest.mark.parametrize("kind", CLOUDS)
def test_canonical_fps_ignores_the_order(kind, rng):
    xyz = CLOUDS[kind](rng, 900)
    ordered = xyz[np.lexsort(xyz.T[::-1])]
    assert np.array_equal(xyz[canonical_fps(xyz, 100)], ordered[plain_fps(ordered, 100)])


@pytest.mark.parametrize("kind", CLOUDS)
def test_knn_finds_what_the_plain_form_finds(kind, rng):
    for n, k in (1, 1), (5, 5), (33, 32), (400, 1), (400, 3), (400, 64), (400, 400), (2500, 20):
        xyz, others = CLOUDS[kind](rng, n), CLOUDS[kind](rng, 60)
        assert_nearest(xyz, xyz[:150], knn(xyz, xyz, k)[:150])
        for queries in others, others + 3:
            assert_nearest(xyz, queries, knn(xyz, queries, k))


def test_real_points_at_map_coordinates(real_data, rng):
    from penet_pct import read_cloud

    xyz = read_cloud(real_data / "lidar-hd/train/crop_3.laz").xyz
    rows = np.r_[rng.integers(len(xyz), size=40), xyz.argmin(0), xyz.argmax(0)]
    assert_nearest(xyz, xyz[rows], knn(xyz, xyz, 16)[rows])
    assert np.array_equal(fps(xyz, 100), plain_fps(xyz, 100))


def test_batches_tensors_and_threads_change_nothing(rng, monkeypatch):
    xyz = rng.random((3, 9000, 3), np.float32)
    picks, near = [fps(cloud, 50) for cloud in xyz], [np.sort(knn(cloud, cloud, 8)) for cloud in xyz]
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    tensor = torch.from_numpy(xyz).requires_grad_()
    assert torch.equal(fps(tensor, 50), torch.from_numpy(np.stack(picks)))
    assert torch.equal(knn(tensor, tensor, 8).sort().values, torch.from_numpy(np.stack(near)))
    assert np.array_equal(np.sort(knn(xyz[0], xyz[0], 8)), near[0])


def test_any_kind_of_array_is_taken_and_left_alone(rng):
    whole = rng.integers(0, 50, (200, 6))
    frozen = whole[:, ::2].astype(np.float32)
    frozen.flags.writeable = False
    expected = plain_fps(frozen, 20)
    for xyz in whole[:, ::2], frozen, np.asfortranarray(frozen), frozen.tolist(), torch.tensor(frozen).bfloat16():
        assert np.array_equal(fps(xyz, 20), expected)
    assert_nearest(frozen, whole[:9, :3], knn(frozen, whole[:9, :3], 4))
    assert np.array_equal(frozen, whole[:, ::2])


def test_too_few_points_repeat_and_no_work_gives_nothing(rng):
    xyz = rng.random((3, 3), np.float32)
    assert np.array_equal(fps(xyz, 7), np.resize(fps(xyz, 3), 7))
    assert np.array_equal(np.sort(knn(xyz, xyz[:1], 6)), [[0, 0, 1, 1, 2, 2]])
    assert fps(xyz, 0).shape == (0,) and knn(xyz, xyz[:0], 2).shape == (0, 2)
    assert describe(xyz[:0], xyz[:0], 1.0).shape == (0, 58) and not len(voxelize(xyz[:0], 1.0).first)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1e30])
def test_coordinates_that_are_not_finite_are_refused(bad, rng):
    good = rng.random((40, 3), np.float32)
    xyz = good.copy()
    xyz[17, 1] = bad
    calls = (fps, xyz, 3), (knn, xyz, good, 3), (knn, good, xyz, 3), (voxelize, xyz, 1), (describe, xyz, good, 1)
    for function, *arguments in calls:
        with pytest.raises(UserError, match="NaN, infinite"):
            function(*arguments)


def test_other_mistakes_are_named(rng):
    xyz = rng.random((10, 3), np.float32)
    for message, (function, *arguments) in {
        "shape": (fps, xyz[:, :2], 2),
        "start": (fps, xyz, 2, 10),
        "of 0 points": (fps, xyz[:0], 1),
        "0 neighbours": (knn, xyz, xyz, 0),
        "batch size": (knn, xyz[None], xyz, 1),
        "positive": (voxelize, xyz, 0),
        "row of attributes": (describe, xyz, xyz[:5], 1),
        "indices below 10": (local_shape, xyz, np.array([[0, -1]])),
    }.items():
        with pytest.raises(UserError, match=message):
            function(*arguments)


@pytest.mark.parametrize("kind", CLOUDS)
def test_voxels_are_the_cells_whatever_the_order(kind, rng):
    xyz = CLOUDS[kind](rng, 1000)
    shuffled = rng.permutation(xyz)
    for size in 0.001, 0.3, 2.0:  # with the outliers, these reach each of the three sorts
        voxels = voxelize(xyz, size)
        assert np.array_equal(
            voxels.inverse, np.unique(np.floor(xyz.astype(float) / size), axis=0, return_inverse=True)[1]
        )
        assert np.array_equal(voxels.inverse[voxels.first], np.arange(len(voxels.first)))
        assert np.array_equal(xyz[voxels.first], shuffled[voxelize(shuffled, size).first])


def test_voxel_means(rng):
    xyz = rng.random((500, 3)) + MAP
    voxels = voxelize(xyz, 0.5)
    expected = np.array([xyz[voxels.inverse == voxel].mean(0) for voxel in range(8)])
    np.testing.assert_allclose(voxel_means(xyz, voxels), expected, rtol=0, atol=1e-6)
    np.testing.assert_allclose(voxel_means(xyz[:, 2], voxels), expected[:, 2])
    assert voxel_means(xyz[:, :0], voxels).shape == (8, 0)


def test_local_shape_is_the_eigen_decomposition(rng):
    clouds = rng.normal(size=(200, 12, 3)) @ rng.normal(size=(200, 3, 3))
    shape = local_shape(clouds.reshape(-1, 3) + MAP, np.arange(2400).reshape(200, 12))
    values, vectors = np.linalg.eigh([np.cov(cloud.T, bias=True) for cloud in clouds])
    np.testing.assert_allclose(shape.centre - MAP, clouds.mean(1), atol=1e-6)
    np.testing.assert_allclose(shape.variances, values[:, ::-1], atol=1e-6)
    for ours, theirs in (shape.axis, vectors[..., 2]), (shape.normal, vectors[..., 0]):
        np.testing.assert_allclose(abs((ours * theirs).sum(1)), 1, atol=1e-6)


def test_descriptors_equal_the_plain_ones_where_both_keep_the_same_points(rng):
    xyz = rng.random((3000, 3)) * [20, 15, 2]
    xyz[0] = 0  # the plain grid starts at the cloud's corner
    xyz = np.r_[xyz[:1], xyz[voxelize(xyz, 0.5).first[1:]]]
    attributes = rng.random((len(xyz), 2), np.float32)
    np.testing.assert_allclose(describe(xyz, attributes, 0.5, 1), plain_descriptors(xyz, attributes, 0.5, 1), atol=1e-4)
    heights = [2 + len(DESCRIPTORS) * scale + column for scale in range(5) for column in (9, 10)]
    ours, plain = describe(xyz, attributes, 0.125), plain_descriptors(xyz, attributes, 0.125)
    np.testing.assert_allclose(ours[:, heights], plain[:, heights], atol=1e-4)


@pytest.mark.parametrize("kind", CLOUDS)
def test_descriptors_are_finite_and_ignore_order_and_copies(kind, rng):
    xyz = CLOUDS[kind](rng, 600)
    rows = np.r_[rng.permutation(600), :50]
    features = describe(xyz, xyz[:, :1], 0.05)
    assert np.isfinite(features).all()
    np.testing.assert_allclose(describe(xyz[rows], xyz[rows, :1], 0.05), features[rows], rtol=1e-5, atol=1e-6)


def test_a_far_outlier_changes_no_other_descriptor(rng):
    xyz = rng.random((2000, 3)) * [20, 20, 2] + MAP
    with_outlier = describe(np.r_[xyz, [[0, 0, 0]]], np.zeros((2001, 0)), 0.1)
    np.testing.assert_allclose(with_outlier[:-1], describe(xyz, np.zeros((2000, 0)), 0.1), atol=1e-5)


def test_the_forest_learns_from_dabs(rng):
    truth = np.repeat([0, 3, 7, -1], [800, 400, 5, 10])
    xyz = rng.random((len(truth), 3)) * [10, 10, 0.05] + np.outer(truth, [0, 0, 2])
    given = dab(xyz, truth, dabs=2, seed=0, points=20)
    assert ((given == truth) | (given == -1)).all() and 20 <= (given == 0).sum() <= 40 and (given == 7).sum() == 5
    assert (forest_labels(xyz, xyz[:, :0], given, 0.25) == truth).mean() > 0.9


def test_geometry_does_not_import_torch():
    code = "import sys, penet_pct.context.descriptors; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
