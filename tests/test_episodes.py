import dataclasses

import numpy as np
import pytest

from penet_pct.core.errors import UserError
from penet_pct.data.blocks import Blocks, Draw, block_input, choose
from penet_pct.data.catalog import open_dataset
from penet_pct.data.episodes import Episodes, Leaks
from penet_pct.training.folds import Fold


@pytest.fixture(scope="module")
def fold():
    return Fold(preset="smoke", min_points=300, points=256)


def episodes(fold, protocol="clean", n_way=2, k_shot=2, count=60):
    listed = Episodes(fold.blocks, fold.scored, "test", n_way, k_shot, Leaks.under(protocol), seed=0)
    return [listed[index] for index in range(count)]


@pytest.mark.parametrize("seed", range(8))
def test_clean_sampling_is_the_same_when_labels_are_scrambled(seed):
    rng = np.random.default_rng(seed)
    size, count = rng.integers(1, 3000), rng.integers(1, 2048)
    first, second = (choose(rng.integers(-1, 5, size), count, Draw(0), np.random.default_rng(seed)) for _ in range(2))
    assert np.array_equal(first, second) and len(first) == count and len(set(first)) == min(size, count)


def test_clean_episodes_close_every_leak(fold):
    blocks, in_order = fold.blocks, []
    for episode in episodes(fold):
        support, query = ([draw.block for draw in draws] for draws in episode[1:])
        assert all(draw.dense == draw.first == -1 for draw in episode.support + episode.query)
        assert not set(blocks.place[support]) & set(blocks.place[query]) and blocks.is_test[support + query].all()
        assert blocks.holds[support, np.repeat(episode.classes, 2)].all()
        assert blocks.holds[np.ix_(query, episode.classes)].any(0).all()
        in_order.append(blocks.holds[query, episode.classes].all())
    assert 0.3 < np.mean(in_order) < 0.9


def test_legacy_episodes_have_the_published_leaks(fold):
    blocks, listed = fold.blocks, episodes(fold, "legacy")
    shares, expected = [], []
    for episode in listed:
        for label, draw in zip(episode.classes, episode.query):
            marked = blocks.sample(draw).labels == label
            assert marked[: marked.sum()].all() and marked.any()
            share = blocks.counts[draw.block, label] / blocks.length[draw.block]
            shares.append(marked.mean())
            expected.append(share + (1 - share) * share)
    assert np.mean(shares) == pytest.approx(np.mean(expected), abs=0.01)
    assert not all(blocks.is_test[draw.block] for episode in listed for draw in episode.query)


def test_every_combination_is_tested_equally_often(fold):
    _, counts = np.unique([sorted(episode.classes) for episode in episodes(fold)], axis=0, return_counts=True)
    assert counts.tolist() == [6] * 10


def test_a_class_with_few_blocks_repeats_them_as_fresh_draws(fold):
    for episode in episodes(fold, k_shot=60, count=5):
        assert len(set(episode.support)) == 120 > len({draw.block for draw in episode.support})


def test_six_way_episodes_run_on_the_built_in_rooms():
    rooms = Fold(dataset="rooms", preset="smoke", min_points=300, points=128)
    assert all(len(episode.query) == 6 for episode in episodes(rooms, n_way=6, k_shot=1, count=5))


def test_a_class_in_one_scene_only_is_named():
    dataset = open_dataset("streets", "", "smoke")
    one_place = dataclasses.replace(dataset, scenes=[dataclasses.replace(s, place="here") for s in dataset.scenes])
    with pytest.raises(UserError, match=f"'{dataset.classes[0]}' is found in only one"):
        Episodes(Blocks(one_place, 6.0, 300, 128), [0, 1], "test", 2, 1, Leaks(), seed=0)


def test_a_class_with_no_block_says_what_was_looked_for():
    blocks = Blocks(open_dataset("streets", "", "smoke"), 1000.0, 300, 128)
    with pytest.raises(UserError, match="No 1000 m block in the test scenes .* holds 'pole'"):
        blocks.holding(blocks.dataset.classes.index("pole"), "test")


def test_a_flat_block_gives_finite_input():
    points = block_input(np.c_[np.random.default_rng(0).random((50, 2)), np.full(50, 7.0)], np.zeros((50, 0)))
    assert np.isfinite(points).all() and not points[:, [2, 5]].any() and points[:, 3].max() == 1


def test_attmptis_blocks_keep_their_grid_when_a_rooms_corner_was_dropped(tmp_path):
    from penet_pct.training.folds import Fold

    rng, sizes = np.random.default_rng(0), [700, 1100]
    for number, (low, high) in enumerate([(0.4, 0.99), (1.01, 1.99)]):
        rows = rng.uniform([low, 0.3, 0, 0, 0, 0, 1], [high, 0.99, 0.01, 255, 255, 255, 1], (sizes[number], 7))
        np.save(tmp_path / f"Area_1_office_1_block_{number}.npy", rows)
    assert Fold(dataset="s3dis_blocks", data=str(tmp_path), min_points=1).blocks.length.tolist() == sizes
