"""What training needs of a GPU, as far as it can be checked without one."""

import os
import pickle
import subprocess
import sys
import threading
import weakref
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from nbformat.v4 import new_code_cell, new_notebook
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from penet_pct import predict, read_cloud, train, write_cloud
from penet_pct.backbones.dgcnn import DGCNN
from penet_pct.core.errors import UserError
from penet_pct.data.synthetic.airborne import tile
from penet_pct.jobs.execution import in_kernel
from penet_pct.timing.steps import SETUPS
from penet_pct.training import devices, loading
from penet_pct.training.devices import on_threads


class PeakMemory(TorchDispatchMode):
    """The most bytes that the tensors made inside the block hold at once."""

    def __init__(self):
        super().__init__()
        self.live, self.peak = {}, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        for storage in (each.untyped_storage() for each in tree_leaves(result) if isinstance(each, torch.Tensor)):
            if id(storage) not in self.live:
                self.live[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.live.pop, id(storage))
        self.peak = max(self.peak, sum(self.live.values()))
        return result


def same(one, other):
    pairs = zip(tree_leaves(one), tree_leaves(other), strict=True)
    return all(torch.equal(a, b) if isinstance(a, torch.Tensor) else a == b for a, b in pairs)


def test_the_count_of_memory_follows_tensors_as_they_come_and_go():
    with PeakMemory() as memory:
        for _ in range(3):
            (torch.empty(1000, device="meta") + 1).view(10, 100)
    assert memory.peak == 8000


@pytest.mark.parametrize("name", SETUPS)
def test_a_paper_step_reads_no_value_and_fits_24_gb(name, tmp_path):
    """The meta device takes the GPU's code paths, in float32. It holds no values, so whatever would wait for one raises."""
    setup = SETUPS[name]("paper", "smoke", tmp_path)
    batch = setup.batch_at(0)
    with PeakMemory() as memory:
        model = setup.model.to("meta").train()
        optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
        for _ in range(2):  # the second step has the optimiser's state to carry
            optimizer.zero_grad()
            setup.loss_of(model, tree_map_only(torch.Tensor, lambda x: x.to("meta"), batch)).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 10)
            optimizer.step()
    print(f"{name}: {memory.peak / 1e9:.1f} GB")
    assert 12 * sum(parameter.numel() for parameter in model.parameters()) < memory.peak < 16e9  # a third to spare


@pytest.mark.parametrize("name", SETUPS)
def test_bfloat16_gives_nearly_the_loss_and_gradient_of_float32(name, tmp_path, monkeypatch):
    setup, found = SETUPS[name]("smoke", "smoke", tmp_path), []
    monkeypatch.setattr(DGCNN, "forward", DGCNN._features)  # as on a GPU: on a CPU it turns autocast off
    batch = setup.batch_at(0)
    for mixed in (False, True):
        torch.manual_seed(0)
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            loss = setup.loss_of(setup.model.eval(), batch)
        gradients = torch.autograd.grad(loss, list(setup.model.parameters()), materialize_grads=True)
        found.append((loss.item(), torch.cat([each.flatten() for each in gradients])))
    (exact, direction), (rough, rough_direction) = found
    assert not torch.equal(direction, rough_direction)
    assert rough == pytest.approx(exact, rel=0.02) and torch.cosine_similarity(direction, rough_direction, dim=0) > 0.95


@pytest.mark.parametrize("name", SETUPS)
def test_a_gpus_workers_make_the_batches_that_a_cpu_makes_in_line(name, tmp_path, monkeypatch):
    setup = SETUPS[name]("smoke", "smoke", tmp_path)
    if setup.workers == "threads":
        monkeypatch.setenv("OMP_NUM_THREADS", "3")
        monkeypatch.setattr(loading, "device", lambda: SimpleNamespace(type="another"))
        made = list(loading.batches(setup.batch_at, range(8), setup.workers))
    else:  # a spawned process gets a pickled copy
        made = list(map(pickle.loads(pickle.dumps(setup.batch_at)), range(2)))
    assert all(same(batch, setup.batch_at(index)) for index, batch in enumerate(made))


def test_a_notebook_that_the_command_runs_can_start_loader_workers():
    cell = new_code_cell(
        "from penet_pct.training.loading import batches\nprint(list(batches(abs, [-2, -1], workers=1)))"
    )
    executed = []
    in_kernel(lambda kernel: executed.append(kernel.execute(new_notebook(cells=[cell]), {})))
    assert "[2, 1]\n" in [output.get("text") for output in executed[0].cells[-1].outputs]


def test_a_script_with_no_main_guard_can_start_loader_workers_and_they_use_no_shared_memory(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import torch\nfrom penet_pct.training.loading import batches\nprint('started')\n"
        "print([(len(batch), batch.is_shared()) for batch in batches(torch.ones, range(1, 4), workers=1)])"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert done.stdout == "started\n[(1, False), (2, False), (3, False)]\n"


def test_a_launchers_one_thread_does_not_leave_a_gpu_without_workers(monkeypatch):
    monkeypatch.setattr("numba.config.NUMBA_DEFAULT_NUM_THREADS", 32)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert loading.spare_cores() == 0
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert loading.spare_cores() == 7


def test_the_cpu_can_be_chosen_beside_a_gpu_and_an_absent_device_is_refused(tmp_path, monkeypatch):
    devices.processes()
    monkeypatch.setattr(devices, "_available", lambda: ["mps", "cpu"])
    with devices.using("cpu"):
        assert list(on_threads(lambda _: devices.device().type, range(3))) == ["cpu"] * 3
    assert devices.device().type == "mps"
    with pytest.raises(UserError, match="cannot use a cuda device here: choose from auto, mps, cpu"):
        train(tmp_path, tmp_path / "model", device="cuda")
    with pytest.raises(UserError, match="gpu"):
        predict("airborne", tmp_path, tmp_path / "out", device="gpu")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("native", [False, True])
def test_a_cpu_uses_bfloat16_only_for_a_large_network_and_only_with_the_instructions(native, monkeypatch):
    monkeypatch.setattr(devices, "_cpu_has_bfloat16", lambda: native)
    for width, expected in ((100, False), (4000, native)):
        with devices.using("cpu"), devices.mixed_precision(torch.nn.Linear(width, width, device="meta")):
            assert ((torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.bfloat16) == expected


@devices.using("cpu")
def test_threads_leave_pytorch_as_they_found_it(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    before = torch.get_num_threads()

    def state(item):
        return item, torch.is_grad_enabled(), torch.get_num_threads(), threading.current_thread().name.split("_")[0]

    assert list(on_threads(state, range(20))) == [(item, False, 1, "penet") for item in range(20)]
    with pytest.raises(ZeroDivisionError):
        list(on_threads(lambda item: 1 / item, range(-20, 20)))
    assert torch.get_num_threads() == before and torch.is_grad_enabled()
    assert torch.cat(list(on_threads(torch.ones, [1, 2]))).tolist() == [1, 1, 1]


SIMULATED = """
import pytest, torch
from penet_pct import FewShot, predict, train
from penet_pct.training.devices import device

with pytest.raises(RuntimeError, match="both the device and the CPU"):
    torch.ones(2, device=device()) + torch.ones(2)
train("tiles", "model", steps=2, weights="airborne")
for name in ("auto", "cpu"):
    predict("model", "tiles/train/0.laz", f"{name}.laz", device=name)
assert FewShot(preset="smoke").scoring.scores()["miou"] > 0
"""


def test_training_and_scoring_keep_a_gpus_rules_and_give_the_cpus_labels(tmp_path):
    (tmp_path / "tiles" / "train").mkdir(parents=True)
    write_cloud(tmp_path / "tiles" / "train" / "0.laz", tile(0, density=0.1))
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).with_name("simulated_gpu"))}
    environment["PENET_PCT_CACHE"] = str(tmp_path / "cache")
    subprocess.run([sys.executable, "-c", SIMULATED], cwd=tmp_path, env=environment, check=True)
    there, here = (read_cloud(tmp_path / f"{name}.laz").labels for name in ("auto", "cpu"))
    assert len(set(here)) > 1 and (there == here).mean() > 0.999
