"""What a researcher's head can see, train and be given, and the test that it sits."""

import shutil
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from penet_pct import FewShot, UserError, export_episodes, load_episode
from penet_pct.core.files import read_json, write_json
from penet_pct.jobs.definitions import read_sweep
from penet_pct.jobs.results import read_results
from penet_pct.jobs.sweep import cells, sweep
from penet_pct.training.pretraining import PretrainDiffusion
from penet_pct.training.runs import refuse_other_run, start_run

HEADS = """
import torch
from penet_pct.penet.baselines import ProtoNet

class Shy(ProtoNet):
    shyness = 0

    def forward(self, task):
        logits = super().forward(task)
        return logits + logits.new_tensor([self.shyness, 0, 0])

class Undefined(ProtoNet):
    def forward(self, task):
        return super().forward(task) * torch.nan

class Transposed(ProtoNet):
    def __init__(self, config):
        super().__init__(config)
        self.gain = torch.nn.Parameter(torch.ones(()))

    def forward(self, task):
        return self.gain * super().forward(task).mT
"""


def smoke(**settings):
    return FewShot.resolve({"preset": "smoke", **settings})


@pytest.fixture
def own_heads(tmp_path, monkeypatch):
    (tmp_path / "own_heads.py").write_text(HEADS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("own_heads", None)


def test_a_head_sees_the_raw_points():
    config = smoke(method="protonet")
    task, _ = config.training.frozen().task(config.scoring.listed[2])
    np.testing.assert_allclose(task.query.points, load_episode(2, preset="smoke").query, atol=1e-6)


def test_a_head_that_trains_the_learner_is_tested_with_what_it_trained():
    frozen, tuned = smoke().training, smoke(head={"trains_learner": True}, protocol="clean").training
    before, after = frozen.intrinsic.trained().state_dict(), tuned.trained().learner.state_dict()
    moved = (after["dgcnn.mlp.0.weight"] - before["dgcnn.mlp.0.weight"]).abs().max()
    assert 0 < moved < 0.2 * sum(map(tuned.schedule.rate, range(tuned.schedule.steps)))
    episode = frozen.test_episodes(0)[0]
    assert not torch.equal(*(each.frozen().task(episode)[0].query.intrinsic for each in (frozen, tuned)))


def test_a_heads_own_parameter_is_an_axis_and_reaches_the_head(own_heads, tmp_path):
    (tmp_path / "shy.yaml").write_text("experiment: few_shot\naxes: {head.shyness: [0, 99.5], seed: [0]}")
    given = {"preset": "smoke", "method": "own_heads:Shy"}
    assert not sweep("shy.yaml", "runs", given).failed
    scores = {row.labels["head.shyness"]: row.scores("miou") for row in read_results("runs")[0].rows}
    assert scores == {"0": [smoke(method="protonet").scoring.scores()["miou"]], "99.5": [0]}
    with pytest.raises(UserError, match="did you mean 'head.shyness'"):
        cells(read_sweep("shy.yaml")[1], tmp_path, given | {"head.shynes": 1})
    with pytest.raises(UserError, match="'very' for head.shyness"):
        smoke(**given, **{"head.shyness": "very"})


def test_a_sweep_finds_a_users_file_in_a_cells_way_before_any_work(tmp_path):
    given = {"preset": "smoke", "seed": 0, "fold": "S0"}
    last = cells(read_sweep("penet_iterations")[1], tmp_path, given)[-1].folder
    write_json(last / "episodes.json", "mine")
    with pytest.raises(UserError, match="episodes.json"):
        sweep("penet_iterations", tmp_path, given)
    assert not list(tmp_path.glob("*/config.json")) and read_json(last / "episodes.json") == "mine"


@pytest.mark.parametrize("name, fault", [("Undefined", "NaN"), ("Transposed", r"the shape \(2, 3, 128\)")])
def test_a_wrong_answer_names_the_head(own_heads, name, fault):
    with pytest.raises(UserError, match=f"head {name} returned {fault}"):
        smoke(method=f"own_heads:{name}").scoring.scores()


def test_a_batch_or_more_processes_take_the_same_episodes_in_fewer_steps():
    schedule = FewShot(preset="paper", batch=2, processes=4, learning_rate=0.01).schedule()
    assert (schedule.steps, schedule.rate(624), schedule.rate(625)) == (5000, 0.01, 0.005)
    single, double = (smoke(batch=batch, precision="float32").training for batch in (1, 2))
    single, double = (each.setup(each.model(), each.frozen()) for each in (single, double))
    losses = [single.loss_of(single.model, single.batch_at(index)) for index in (2, 3)]
    torch.testing.assert_close(double.loss_of(double.model, double.batch_at(1)), sum(losses) / 2)


def test_intrinsic_weights_replace_pretraining_unless_they_know_the_test(tmp_path):
    source = smoke(method="protonet")
    path = shutil.copy(source.training.intrinsic.ensure() / "intrinsic.safetensors", tmp_path)
    write_json(tmp_path / "config.json", source.model_dump())
    config = smoke(method="protonet", intrinsic_weights=path, learner_seed=5)
    config.check()
    assert config.scoring.scores() == source.scoring.scores()
    assert load_file(path).keys() == config.training.intrinsic.trained().state_dict().keys()
    for changes, words in [({"fold": "S1"}, "fold 'S0'"), ({"dataset": "rooms"}, "1 attributes")]:
        with pytest.raises(UserError, match=words):
            smoke(intrinsic_weights=path, **changes).check()


def test_seeds_share_the_test_and_an_exported_one_can_be_sat_again(tmp_path):
    assert smoke(seed=1).scoring.listed == smoke().scoring.listed != smoke(episode_seed=1).scoring.listed
    export_episodes(tmp_path / "test", preset="smoke", episode_seed=1)
    path = str(tmp_path / "test/episodes.json")
    drawn, loaded = smoke(method="protonet", episode_seed=1), smoke(method="protonet", episodes=path)
    assert loaded.scoring.scores() == drawn.scoring.scores()
    with np.load(tmp_path / "test/00003.npz") as points:
        assert np.array_equal(points["query"], load_episode(3, preset="smoke", episode_seed=1).query)
    for changes in ({"k_shot": 2}, {"fold": "S1"}, {"protocol": "legacy"}, {"points": 256}):
        with pytest.raises(UserError, match=f"made for .*{next(iter(changes))}"):
            smoke(episodes=path, **changes).check()


def test_a_run_of_0_2_0_is_kept_by_a_sweep_but_not_replaced_by_one_on_other_episodes(tmp_path):
    write_json(tmp_path / "config.json", {"format": 1, "experiment": "FewShot", "preset": "smoke", "seed": 1})
    write_json(tmp_path / "metrics.json", {"format": 1})
    with pytest.raises(UserError, match="condition is 'shape'"):  # today's defaults are another model
        refuse_other_run(smoke(out=str(tmp_path), seed=1))
    as_then = {"out": str(tmp_path), "seed": 1, "condition": "shape", "on_blocks": False}
    refuse_other_run(smoke(**as_then))
    with pytest.raises(UserError, match="episode_seed is 1, not 0"):
        start_run(FewShot, {"preset": "smoke", **as_then})


def test_a_subclass_of_penet_is_trained_as_penet_is(tmp_path, monkeypatch):
    (tmp_path / "my_variant.py").write_text("from penet_pct.penet.model import PENet\nclass Mine(PENet): ...\n")
    monkeypatch.chdir(tmp_path)
    assert (
        FewShot(method="my_variant:Mine").schedule() == FewShot().schedule() != FewShot(method="penet_plus").schedule()
    )
    with pytest.raises(UserError, match="did you mean 'penet'"):
        FewShot.resolve({"method": "pnet"})


def test_the_paper_preset_asks_for_real_shapes_and_a_file_has_its_own_mask_ratio():
    config = FewShot(preset="paper")
    config.__dict__["source"] = config.source.model_copy(update={"preset": "smoke"})
    for experiment in (config, PretrainDiffusion(preset="paper")):
        with pytest.raises(UserError, match="real shapes"):
            experiment.check()
    with pytest.raises(UserError, match="mask_ratio"):
        smoke(diffusion_weights="encoder.safetensors", mask_ratio=0.5)
