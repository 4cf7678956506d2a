import errno
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from toy_stages import Toy, batch_at, loss_of, losses, network

from penet_pct.core.errors import UserError
from penet_pct.core.files import read_json
from penet_pct.training import loop
from penet_pct.training.loop import Schedule, fit
from penet_pct.training.stages import Compute, load_frozen

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    Toy().execute(folder)
    return folder


def same_results(first, second):
    return all((first / name).read_bytes() == (second / name).read_bytes() for name in ("toy.safetensors", "toy.json"))


def test_a_killed_run_ends_as_one_left_alone_and_repeats_no_step(alone, tmp_path, monkeypatch):
    code = "import sys, toy_stages; toy_stages.run_until_killed(sys.argv[1], 23)"
    assert subprocess.run([sys.executable, "-c", code, tmp_path], cwd=HERE).returncode != 0
    assert not (tmp_path / "toy.json").exists()
    steps, real_step = [], loop.Trainer.step
    monkeypatch.setattr(
        loop.Trainer, "step", lambda self, step, batch: steps.append(step) or real_step(self, step, batch)
    )
    Toy().execute(tmp_path)
    assert steps == list(range(23, 40)) and same_results(alone, tmp_path)


def test_a_checkpoint_of_another_schedule_is_refused(alone):
    with pytest.raises(UserError, match="another schedule"):
        Toy(steps=41).execute(alone)


def test_a_full_disk_leaves_the_earlier_weights(tmp_path, monkeypatch):
    Toy(steps=3).execute(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def write_half(path, content):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(OSError):
        Toy(steps=3).execute(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_two_processes_count_each_item_once_and_score_as_one_does(alone, tmp_path, monkeypatch):
    monkeypatch.chdir(HERE)
    Toy().execute(tmp_path, Compute(processes=2, device="cpu"))
    one, two = read_json(alone / "toy.json"), read_json(tmp_path / "toy.json")
    assert two["processes"] == 2 and two["given"] == one["given"] and len(two["given"]) == 7
    model = network()
    load_frozen(model, tmp_path / "toy.safetensors")
    assert losses(model) == two["trained"]
    assert sum(two["trained"]) < sum(two["given"]) / 2


@pytest.mark.slow
def test_a_users_mistake_in_a_worker_comes_back_as_one_line(tmp_path, monkeypatch):
    monkeypatch.chdir(HERE)
    with pytest.raises(UserError, match="^No such class: mend it.$"):
        Toy(refuse=True).execute(tmp_path, Compute(processes=2, device="cpu"))


def test_a_launcher_that_starts_too_few_processes_is_caught(tmp_path, monkeypatch):
    monkeypatch.chdir(HERE)
    with pytest.raises(UserError, match="started 1 processes"):
        Toy().execute(tmp_path, Compute(processes=2, launcher=f'"{Path(sys.executable).as_posix()}"'))


def test_spawned_loader_workers_change_nothing(alone, tmp_path):
    Toy(workers=1).execute(tmp_path)
    assert same_results(alone, tmp_path)


def test_curves_go_to_tensorboard_on_request(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    Toy().execute(tmp_path, Compute(tensorboard=str(tmp_path / "curves")))
    events = EventAccumulator(str(tmp_path / "curves" / "Toy")).Reload()
    assert [event.step for event in events.Scalars("loss")] == [20, 40] and len(events.Scalars("validation")) == 4


def test_the_best_validated_weights_are_kept(tmp_path):
    model, scores, seen = network(), iter([1.0, 3.0, 2.0, 0.0]), []

    def validate(model):
        seen.append(model[0].weight.clone())
        return next(scores)

    fit(model, batch_at, loss_of, Schedule(steps=8), tmp_path, seed=0, title="", validate=validate)
    assert torch.equal(model[0].weight, seen[1]) and not torch.equal(seen[1], seen[3])


def test_a_run_that_diverges_says_so(tmp_path):
    with pytest.raises(UserError, match="diverged"):
        fit(network(), batch_at, lambda *pair: loss_of(*pair) / 0, Schedule(steps=2), tmp_path, seed=0, title="")


DAMAGE = {
    "empty": lambda content: b"",
    "cut short": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: content[: len(content) // 2] + bytes(600) + content[len(content) // 2 + 600 :],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_costs_only_time(alone, tmp_path, capsys, damage):
    (tmp_path / loop.CHECKPOINT).write_bytes(DAMAGE[damage]((alone / loop.CHECKPOINT).read_bytes()))
    Toy().execute(tmp_path)
    assert same_results(alone, tmp_path) and capsys.readouterr().err.count("is damaged") == 1


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_weights_in_the_cache_are_trained_again(alone, capsys, damage):
    weights = Toy().ensure() / "toy.safetensors"
    weights.write_bytes(DAMAGE[damage](weights.read_bytes()))
    assert same_results(alone, Toy().ensure()) and capsys.readouterr().err.count("is damaged") == 1
