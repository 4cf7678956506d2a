"""`predict --jobs` and `--slurm`: a folder that is shared among processes gets the labels that one gives."""

import sys

import numpy as np
import pytest
from test_raw_scans import MAP, las, marks, village

from penet_pct import UserError, label, predict, read_cloud
from penet_pct.tools import pieces
from penet_pct.tools.shares import shares


@pytest.fixture
def survey(tmp_path, monkeypatch):
    """Four tiles in a row, of unlike densities, which make one site of several batches."""
    monkeypatch.setattr(pieces, "batches", lambda site: [[each] for each in site])  # as if they were large
    for number, scale in enumerate([4, 2, 0.5, 1]):
        las(tmp_path / f"in/{number}.las", village(number, scale)[0] + MAP + [40 * number, 0, 0])
    return tmp_path / "in"


def results(folder):
    clouds = [read_cloud(path) for path in sorted(folder.glob("*.las"))]
    return np.hstack([cloud.labels for cloud in clouds]), np.hstack([cloud.fields["confidence"] for cloud in clouds])


def assert_same(one, other):
    (labels, confidence), (expected, expected_confidence) = results(one), results(other)
    assert len(set(expected)) > 2 and np.array_equal(labels, expected)
    np.testing.assert_allclose(confidence, expected_confidence, atol=1e-4)


def test_processes_give_the_labels_of_one_and_so_does_a_resumed_run(survey, tmp_path):
    alone = predict("airborne", survey, tmp_path / "alone")
    shared = predict("airborne", survey, tmp_path / "shared", jobs=2)
    assert_same(tmp_path / "shared", tmp_path / "alone")
    assert shared.counts == alone.counts and len(shared.written) == len(shared.read) == 4
    assert not list((tmp_path / "shared/.penet-pct").glob("*.job"))
    (tmp_path / "shared/3.las").unlink()
    assert len(predict("airborne", survey, tmp_path / "shared").skipped) == 3
    assert_same(tmp_path / "shared", tmp_path / "alone")


@pytest.mark.skipif(sys.platform == "win32", reason="submitit needs signals")
def test_a_cluster_gives_them_too(cli, survey, tmp_path, local_cluster):
    xyz, truth = village(0)
    model = label(las(tmp_path / "marked.las", xyz, marks(truth)), tmp_path / "a.las", save=tmp_path / "model").saved
    predict(model, survey, tmp_path / "alone")
    outcome = cli("predict", model, survey, "--out", tmp_path / "shared", "--slurm", "cpu", "--jobs", 2, "--cpus", 1)
    [(asked, jobs)] = local_cluster
    assert outcome.code == 0 and len(jobs) == 2 and asked["slurm_partition"] == "cpu"
    assert_same(tmp_path / "shared", tmp_path / "alone")


@pytest.mark.parametrize(
    "options, cause",
    [({"jobs": 0}, "jobs"), ({"memory": "8G"}, "needs --slurm"), ({"slurm": "cpu"}, "give a folder")],
)
def test_mistakes_are_refused_before_any_work(survey, tmp_path, options, cause):
    with pytest.raises(UserError, match=cause):
        predict("airborne", survey / "0.las", tmp_path / "out.las", **options)
    assert not (tmp_path / "out.las").exists()


@pytest.mark.parametrize("seed", range(20))
def test_every_batch_is_in_one_share(seed):
    rng = np.random.default_rng(seed)
    sizes, jobs = rng.integers(10 ** rng.integers(9), size=rng.integers(1, 30)), rng.integers(1, 9)
    assert [number for run in shares(sizes, jobs) for number in run] == list(range(len(sizes)))
