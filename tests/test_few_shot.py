import json
import shutil
import subprocess
import sys
import threading
from importlib.resources import files

import numpy as np
import papermill
import pytest
import torch

from penet_pct import create_model, load_episode, write_cloud
from penet_pct.backbones.transformer import PointTransformer, TransformerConfig
from penet_pct.core.errors import UserError
from penet_pct.core.files import read_json
from penet_pct.data.blocks import Blocks
from penet_pct.data.synthetic import streets
from penet_pct.jobs.audit import CONDITIONS, HEADS
from penet_pct.jobs.probe import as_model, probe
from penet_pct.penet.baselines import ProtoNet
from penet_pct.penet.learners import ball_patches
from penet_pct.training.devices import to_device
from penet_pct.training.diffusion_checks import losses_beside_controls
from penet_pct.training.few_shot import FewShot
from penet_pct.training.heads import METHODS
from penet_pct.training.loop import Trainer
from penet_pct.training.meta import MetaTraining, count_episodes
from penet_pct.training.pretraining import PretrainDiffusion, diffusion_stage
from penet_pct.training.stages import save_weights
from penet_pct.training.unlabelled import BlockSource

NOTEBOOK = str(files("penet_pct.experiments") / "few_shot.ipynb")


def smoke(**settings):
    return FewShot.resolve({"preset": "smoke", **settings})


def scores(config):
    return read_json(config.scoring.ensure() / "scores.json")


def weights(config):
    training = config.scoring.training
    return [
        (training.intrinsic.ensure() / "intrinsic.safetensors").read_bytes(),
        (training.ensure() / "head.safetensors").read_bytes(),
    ]


@pytest.mark.parametrize("method", METHODS)
def test_episodes_score_the_same_on_threads(method, monkeypatch):
    training, counts = smoke(method=method).scoring.training, []
    for threads in "13":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        episodes, classes = training.test_episodes(0), training.intrinsic.data.scored
        count = 4 if "baselines." in METHODS[method] else 12  # those are slower
        counts.append(count_episodes(training.trained(), training.frozen(), episodes, count, classes))
    assert counts[0].any() and np.array_equal(*counts)


def test_someone_elses_head_takes_one_episode_at_a_time(monkeypatch):
    class Stateful(ProtoNet):
        def forward(self, task):
            threads.add(threading.current_thread())
            return super().forward(task)

    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    training, threads = smoke(method="protonet").scoring.training, set()
    count_episodes(
        Stateful(training.head), training.frozen(), training.test_episodes(0), 6, training.intrinsic.data.scored
    )
    assert threads == {threading.current_thread()}


def test_the_command_writes_a_run_that_describes_itself(cli, tmp_path):
    arguments = ("run", "few_shot", "--out", tmp_path, "-p", "preset", "smoke")
    assert cli(*arguments).code == 0
    metrics, report = read_json(tmp_path / "metrics.json"), (tmp_path / "report.html").read_text(encoding="utf-8")
    intersection, union = (np.sum(metrics["units"][name], axis=0) for name in ("intersection", "union"))
    assert metrics["miou"] == pytest.approx(np.mean(100 * intersection / union))
    assert set(metrics["iou"]) == set(streets.FOLDS["S0"]) and metrics["fingerprint"] and metrics["versions"]["torch"]
    assert metrics["device"] and metrics["source"] and "seconds" in metrics
    assert len(read_json(tmp_path / "episodes.json")["episodes"]) == len(metrics["units"]["union"])
    assert {path.stem for path in tmp_path.glob("*.safetensors")} == {"intrinsic", "encoder", "tokens", "head"}
    assert read_json(tmp_path / "head.json")["attributes"] == ["intensity"]
    assert all(text in report for text in ("built-in shapes", "clean protocol", "scatter3d", "<img"))
    other = cli(*arguments, "-p", "k_shot", "5")
    assert other.code == 2 and "k_shot is 1, not 5" in other.err and read_json(tmp_path / "metrics.json") == metrics


@pytest.mark.parametrize(
    ("mistake", "message"), [({"kshot": 5}, "did you mean 'k_shot'"), ({"pam": "flase"}, "'flase' for pam")]
)
def test_plain_papermill_stops_at_a_mistake(tmp_path, mistake, message):
    with pytest.raises(papermill.PapermillExecutionError, match=message):
        papermill.execute_notebook(NOTEBOOK, None, {"out": str(tmp_path / "run"), **mistake}, progress_bar=False)
    assert not (tmp_path / "run").exists()


def test_plain_papermill_gives_the_librarys_result(tmp_path):
    values = ["-p", "out", tmp_path, "-p", "preset", "smoke", "-p", "pam", "false"]
    subprocess.run(
        [sys.executable, "-m", "papermill", NOTEBOOK, tmp_path / "done.ipynb", *values], check=True, capture_output=True
    )
    assert read_json(tmp_path / "metrics.json")["miou"] == scores(smoke(pam=False))["miou"]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"method": "protonett"}, "did you mean 'protonet'"),
        ({"method": "pathlib:Path"}, "subclass"),
        ({"fold": "S2"}, "Unknown fold 'S2'"),
        ({"protocol": "old"}, "protocol"),
        ({"n_way": 9}, "only 5 classes"),
        ({"k_shot": 0}, "k_shot"),
        ({"held_out": "road"}, "Unknown base class 'road'"),
        ({"diffusion_weights": "nowhere.pth"}, "not a file"),
    ],
)
def test_a_bad_value_is_refused_before_any_training(mistake, message):
    with pytest.raises(UserError, match=message):
        smoke(**mistake).check()


def test_one_seed_gives_one_result_with_or_without_room_in_the_cache(tmp_path, monkeypatch):
    first, trained = scores(smoke()), weights(smoke())
    assert scores(smoke(seed=1))["units"] != first["units"]
    monkeypatch.setenv("PENET_PCT_CACHE", str(tmp_path))
    monkeypatch.setenv("PENET_PCT_CACHE_GB", "0")
    assert scores(smoke()) == first and weights(smoke()) == trained


def test_all_methods_meet_the_same_episodes():
    assert len({scores(smoke(method=method))["units"]["key"] for method in ("penet", "protonet", "penet_plus")}) == 1


def street_folder(folder, relabel):
    """Five streets as a user's folder, with `relabel(labels, split)` applied."""
    for seed, split in enumerate(["train"] * 3 + ["test"] * 2):
        cloud = streets.street(seed, density=0.4)
        cloud.fields["label"] = relabel(cloud.labels, split)
        write_cloud(folder / split / f"{seed}.las", cloud)
    (folder / "classes.json").write_text(json.dumps(streets.CLASSES))
    (folder / "folds.json").write_text(json.dumps({"S0": ["road", "building"], "S1": ["car", "sidewalk"]}))
    return str(folder)


def test_novel_and_test_labels_never_reach_training(tmp_path):
    rng, novel = np.random.default_rng(0), [streets.CLASSES[name][0] for name in ("road", "building")]

    def scramble(labels, split):
        if split == "test":
            return rng.permutation(labels)
        return np.where(np.isin(labels, novel), rng.choice([0, *novel], len(labels)), labels).astype(labels.dtype)

    true, scrambled = (
        smoke(data=street_folder(tmp_path / name, f)) for name, f in (("a", lambda x, _: x), ("b", scramble))
    )
    assert true.source.key() != scrambled.source.key() and weights(true) == weights(scrambled)


def test_a_researchers_own_head_is_a_value(tmp_path, monkeypatch):
    source = "from penet_pct.penet.baselines import ProtoNet\nclass Mine(ProtoNet):\n    def forward(self, task):\n"
    (tmp_path / "my_head.py").write_text(source + "        return 0 * super().forward(task)\n")
    monkeypatch.chdir(tmp_path)
    assert scores(smoke(method="my_head:Mine"))["miou"] == 0 < scores(smoke(method="protonet"))["miou"]


def test_the_pretraining_experiments_feed_few_shot(cli, tmp_path):
    for name in ("pretrain_intrinsic", "pretrain_diffusion"):
        assert cli("run", name, "--out", tmp_path / name, "-p", "preset", "smoke").code == 0
    assert (tmp_path / "pretrain_intrinsic/intrinsic.safetensors").read_bytes() == weights(smoke())[0]
    encoder = shutil.copy(tmp_path / "pretrain_diffusion/encoder.safetensors", tmp_path / "mine.safetensors")
    assert scores(smoke(diffusion_weights=str(encoder)))["miou"] == scores(smoke(on_blocks=False))["miou"]


def test_the_shipped_diffusion_learner_beats_its_controls_and_restores_hidden_patches():
    scenes = [BlockSource(dataset="streets", preset="smoke", min_points=300)]
    stage = diffusion_stage("laptop", 0, {}, 0, scenes=scenes, shipped=True).model_copy(update={"preset": "smoke"})
    model, rng = stage.trained(), np.random.default_rng(0)
    losses = losses_beside_controls(stage, model)
    assert losses.pop("trained") < 0.92 * min(losses.values())
    whole = stage.shape(int(stage.test_shapes[0]), rng)
    torch.manual_seed(0)
    path = model.generate(to_device(stage.masked([whole], rng)), steps=30)
    off = {step: torch.cdist(cloud[0].cpu(), torch.from_numpy(whole)).amin(1).mean() for step, cloud in path.items()}
    assert off[0] < off[max(off)] / 3


def test_the_diffusion_learner_is_shared_by_the_folds_and_reads_no_test_scene(monkeypatch):
    assert smoke(fold="S0").diffusion.key() == smoke(fold="S1").diffusion.key()
    stage, drawn, sample = smoke().encoder, [], Blocks.sample
    monkeypatch.setattr(Blocks, "sample", lambda blocks, draw: drawn.append(draw.block) or sample(blocks, draw))
    for index in range(30):
        stage.batch_at(index)
    assert len(set(drawn)) > 20 and not stage.scenes[0].blocks.is_test[drawn].any()


def test_an_encoder_that_0_2_0_pre_trained_at_laptop_still_serves(tmp_path):
    sizes = TransformerConfig(depth=2, mlp_ratio=2, patch_hidden=32)
    save_weights(PointTransformer(sizes), tmp_path / "encoder.safetensors")
    model = FewShot(diffusion_weights=str(tmp_path / "encoder.safetensors")).diffusion.model
    assert model.transformer == sizes and not model.standing


def test_the_shipped_start_is_left_as_it_is_on_built_in_data_and_refused_where_it_cannot_fit():
    assert (
        FewShot().diffusion_steps
        == 0
        < FewShot(data="scans").diffusion_steps
        == FewShot(shipped_start=False).diffusion_steps
    )
    assert not FewShot(condition="shape").shipped_start and FewShot(preset="paper").condition == "shape"
    with pytest.raises(UserError, match="shipped_start"):
        smoke(shipped_start=True)
    assert 0 < scores(smoke(condition="shape"))["miou"] != scores(smoke(diffusion_weights="untrained"))["miou"]


def test_from_raw_points_to_labels_penet_ignores_order():
    config = smoke()
    found = probe(as_model(config.scoring.training), config.source, episodes=10)
    assert found.repeat == found.query_order == 0 and found.point_order < 0.1


def test_the_audit_opens_each_leak_for_each_head(cli, tmp_path):
    assert cli("run", "benchmark_audit", "--out", tmp_path, "-p", "preset", "smoke").code == 0
    rows = {(row["head"], row["leak"]): row for row in read_json(tmp_path / "metrics.json")["audit"]}
    assert set(rows) == {(head, leak) for head, (_, leaks) in HEADS.items() for leak in leaks}
    assert all((f"{leak} reader", leak) in rows for leak in list(CONDITIONS)[1:-1])
    assert rows["selection reader", "none"]["miou"] == rows["protonet", "none"]["miou"]
    assert rows["protonet", "query order"]["gain"] == rows["protonet", "selection"]["gain"] == 0
    assert rows["protonet", "density"]["gain"] > 0 and rows["penet", "none"]["miou"] == scores(smoke())["miou"]


def takes_a_step(model, loss_of, schedule, batch):
    before = [parameter.clone() for parameter in model.parameters()]
    loss = Trainer(model, loss_of, schedule, seed=0).step(0, batch)
    return loss.isfinite() and any(not torch.equal(old, new.cpu()) for old, new in zip(before, model.parameters()))


def test_the_paper_preset_takes_a_step_of_each_stage():
    """The published model sizes, on the small built-in scenes and with batches of two."""
    from penet_pct.penet.diffusion import PointDiffusion
    from penet_pct.penet.task import Features, Task, segmentation_loss

    config = FewShot(preset="paper")
    config.__dict__["source"] = config.source.model_copy(update={"preset": "smoke"})
    training: MetaTraining = config.scoring.training
    assert (training.schedule.steps, training.schedule.rate(5000), training.head.width) == (40_000, 5e-4, 384)

    episode = training.training_episodes()[0]
    learner, (points, labels) = training.intrinsic.model(), training.intrinsic.tensors(list(episode.query))
    assert points.shape == (2, 2048, 7)
    assert takes_a_step(
        learner, lambda m, b: segmentation_loss(m.classify(b[0]), b[1]), training.intrinsic.schedule, (points, labels)
    )

    shapes = PretrainDiffusion(preset="paper").stage.model_copy(update={"preset": "smoke", "batch": 2})
    diffusion = PointDiffusion(shapes.model)
    assert takes_a_step(diffusion, PointDiffusion.loss, training.schedule, shapes.batch_at(0))

    centres, patches, members = (
        torch.from_numpy(np.stack(x)) for x in zip(*(ball_patches(p[:, :3].numpy(), 128, 32) for p in points))
    )
    with torch.no_grad():
        intrinsic, tokens = learner.cpu().eval()(points), diffusion.cpu().encoder.eval()(patches, centres)
    features, head = Features(points[..., :3], intrinsic, tokens, members, centres, points[..., :0]), training.model()
    task = head.prepare(Task(features, (labels > 0)[:, None], features))
    assert takes_a_step(head, lambda m, b: m.loss(*b), training.schedule, (task, (labels > 0).long()))


def test_an_episode_and_a_head_are_one_call_away():
    episode, config = load_episode(3, preset="smoke", k_shot=5), smoke(k_shot=5)
    task, labels = config.training.frozen().task(config.training.test_episodes(config.seed)[3])
    assert np.array_equal(episode.labels, labels) and np.array_equal(episode.mask, task.mask)
    assert np.array_equal(episode.query[..., :3], task.query.xyz)
    head = create_model("penet", "smoke")
    assert head(head.prepare(task)).shape == (*labels.shape, 3)
    for name, changes, words in [("pennet", {}, "'penet'"), ("penet", {"iteration": 3}, "'iterations'")]:
        with pytest.raises(UserError, match=words):
            create_model(name, **changes)
