"""The built-in scenes and shapes: repeatable, varied, fit for episodes, and not solved by one cue."""

from functools import cache

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from penet_pct.data.synthetic import airborne, rooms, shapes, streets
from penet_pct.data.synthetic.world import Pen, scan

MAKERS = {rooms: rooms.room, streets: streets.street, airborne: airborne.tile}
every_kind = pytest.mark.parametrize("kind", MAKERS, ids=["rooms", "streets", "airborne"])


@cache
def scenes(kind):
    return [MAKERS[kind](seed) for seed in range(6)]


@every_kind
def test_a_seed_gives_one_scene(kind):
    first, second = scenes(kind)[:2]
    again = MAKERS[kind](0)
    assert np.array_equal(again.xyz, first.xyz) and np.isfinite(first.xyz).all()
    assert all(np.array_equal(again.fields[name], values) for name, values in first.fields.items())
    assert not np.array_equal(first.xyz[:100], second.xyz[:100])


@every_kind
def test_density_scales_the_count(kind):
    assert len(MAKERS[kind](0, density=0.1).xyz) == pytest.approx(0.1 * len(scenes(kind)[0].xyz), rel=0.1)


@every_kind
def test_file_order_does_not_follow_the_label(kind):
    labels = scenes(kind)[0].labels
    assert set(labels) <= {codes[0] for codes in kind.CLASSES.values()}
    assert (np.diff(labels) != 0).sum() > len(labels) / 50


@every_kind
def test_every_fold_class_fills_a_block_in_most_scenes(kind):
    assert not set(kind.FOLDS["S0"]) & set(kind.FOLDS["S1"])
    found = dict.fromkeys(kind.FOLDS["S0"] + kind.FOLDS["S1"], 0)
    for cloud in scenes(kind):
        column, row = ((cloud.xyz[:, :2] - cloud.xyz[:, :2].min(axis=0)) // kind.BLOCK_SIZE).astype(int).T
        block = 100 * column + row
        for name in found:
            own = np.bincount(block, cloud.labels == kind.CLASSES[name][0])
            found[name] += (own > np.maximum(100, 0.05 * np.bincount(block))).any()
    assert min(found.values()) >= 5, found


@every_kind
@pytest.mark.parametrize("cue", ["height", "appearance"])
def test_one_cue_alone_does_not_solve_a_scene(kind, cue):
    def table(clouds):
        names = [name for name in ("red", "green", "blue", "intensity") if name in clouds[0].fields]
        columns = [
            c.xyz[:, 2:] - c.xyz[:, 2].min() if cue == "height" else np.c_[*(c.fields[name] for name in names)]
            for c in clouds
        ]
        return np.concatenate(columns)[::10], np.concatenate([cloud.labels for cloud in clouds])[::10]

    tree = DecisionTreeClassifier(max_depth=8, random_state=0).fit(*table(scenes(kind)[:4]))
    inputs, truth = table(scenes(kind)[4:])
    guess = tree.predict(inputs)
    iou = [((truth == c) & (guess == c)).sum() / ((truth == c) | (guess == c)).sum() for c in np.unique(truth)]
    assert np.mean(iou) < 0.3


def test_a_solid_casts_a_shadow_and_foliage_a_partial_one():
    world = Pen(np.random.default_rng(0))
    world.box((0, 0, -1), (20, 20, 1))
    world.at(-3, turn=0.3).box((0, 0, 2), (4, 4, 1))
    world.at(3, free_path=1.0).box((0, 0, 2), (4, 4, 1))
    origins = np.repeat([[-3.0, 0, 9], [3, 0, 9]], 5000, axis=0)
    hits = scan(world, origins, np.tile([0.0, 0, -1], (10_000, 1)))
    np.testing.assert_allclose(hits.xyz[:5000, 2], 3)
    assert (hits.solid[5000:] == 0).mean() == pytest.approx(np.exp(-1), abs=0.02)


def test_a_rod_joins_its_ends():
    world = Pen(np.random.default_rng(0))
    world.rod((1, 2, 3), (-2, 4, 1), 0.1)
    np.testing.assert_allclose(world.solids[0].frame @ [[0, 0], [0, 0], [-1, 1], [1, 1]], [[1, -2], [2, 4], [3, 1]])


def test_returns_of_a_pulse_come_together_and_go_down():
    cloud = scenes(airborne)[0]
    number, total = cloud.fields["return_number"], cloud.fields["number_of_returns"]
    assert (number <= total).all() and total.max() >= 3
    follows = (number[1:] == number[:-1] + 1) & (total[1:] == total[:-1])
    assert (np.diff(cloud.xyz[:, 2])[follows] < 0).mean() > 0.99


def test_shapes_have_their_own_parts_and_vary():
    seen, extents = set(), {name: [] for name in shapes.PARTS}
    for seed in range(80):
        xyz, parts, category = shapes.shape(seed, points=512)
        name = list(shapes.PARTS)[category]
        assert xyz.shape == (512, 3) and np.linalg.norm(xyz, axis=1).max() == pytest.approx(1)
        assert set(parts) <= set(shapes.PARTS[name]) and len(set(parts)) >= 2
        seen |= set(parts)
        extents[name].append(np.ptp(xyz, axis=0))
    assert seen == {part for parts in shapes.PARTS.values() for part in parts}
    assert all(np.std(extent, axis=0).max() > 0.05 for extent in extents.values())
    assert np.array_equal(shapes.shape(79, points=512)[0], xyz)
