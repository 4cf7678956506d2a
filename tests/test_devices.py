"""What training needs of a GPU, as far as it can be checked without one."""

import pickle
import threading
import weakref
from types import SimpleNamespace

import pytest
import torch
from nbformat.v4 import new_code_cell, new_notebook
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from penet_pct.jobs.execution import in_kernel
from penet_pct.timing.steps import SETUPS
from penet_pct.training import loading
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
def test_bfloat16_gives_nearly_the_loss_and_gradient_of_float32(name, tmp_path):
    setup, found = SETUPS[name]("smoke", "smoke", tmp_path), []
    batch = setup.batch_at(0)
    for mixed in (False, True):
        torch.manual_seed(0)
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            loss = setup.loss_of(setup.model.eval(), batch)
        gradients = torch.autograd.grad(loss, list(setup.model.parameters()), materialize_grads=True)
        found.append((loss.item(), torch.cat([each.flatten() for each in gradients])))
    (exact, direction), (rough, rough_direction) = found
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
