"""DGCNN's kernels and its plain layers, each against the textbook form."""

import copy

import pytest
import torch
from torch.testing import assert_close

from penet_pct.backbones import edgeconv
from penet_pct.backbones.dgcnn import DGCNN
from penet_pct.backbones.edgeconv import feature_graph
from penet_pct.core.errors import UserError
from penet_pct.reference.dgcnn import textbook_dgcnn


@pytest.fixture(params=["kernels", "layers"])
def model(request, monkeypatch):
    """A small DGCNN with scales of either sign, run as on a CPU or as on any other device."""
    if request.param == "layers":
        monkeypatch.setattr(edgeconv, "has_kernels", lambda x: False)
    torch.manual_seed(0)
    model = DGCNN(5, k=7, width=32)
    for name, parameter in model.named_parameters():
        if "norm" in name:
            torch.nn.init.normal_(parameter)
    return model


@pytest.mark.parametrize("training", [True, False])
def test_outputs_gradients_and_statistics_are_the_textbooks(model, training):
    points, target = torch.randn(3, 67, 5, requires_grad=True), torch.randn(3, 67, 192)
    model(points)  # moves the running statistics from their start
    twin = copy.deepcopy(model.train(training)).double()
    ours, theirs = model(points), textbook_dgcnn(twin, points.double()).float()
    assert_close(ours, theirs, atol=2e-4, rtol=1e-4)
    gradients = [
        torch.autograd.grad((features * target).mean(), [points, *network.parameters()])
        for features, network in ((ours, model), (theirs, twin))
    ]
    assert_close(*gradients, atol=1e-5, rtol=1e-3, check_dtype=False)
    for (name, buffer), expected in zip(model.named_buffers(), twin.buffers()):
        if "running" in name:
            assert_close(buffer, expected.float(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("n, channels, k", [(1, 3, 1), (40, 2, 40), (64, 9, 20), (700, 64, 20), (300, 16, 40)])
def test_the_feature_graph_is_exact_up_to_rounding(n, channels, k):
    torch.manual_seed(0)
    for x in torch.randn(2, n, channels) + 100, torch.randint(3, (2, n, channels)).float(), torch.ones(2, n, channels):
        graph, distances = feature_graph(x, k), torch.cdist(x.double(), x.double()).square()
        assert (graph.sort().values.diff() > 0).all()
        assert_close(
            distances.gather(2, graph).sort().values, distances.topk(k, largest=False).values, atol=1e-3, rtol=0
        )


def test_shuffling_only_permutes_even_with_ties(model):
    points, order = torch.randint(4, (2, 150, 5)).float(), torch.randperm(150)
    assert_close(model(points[:, order]), model(points)[:, order], atol=1e-4, rtol=1e-4)


def test_batch_mates_and_threads_do_not_matter(model, monkeypatch):
    points = torch.randn(2, 1100, 5)
    alone = model.eval()(points[1:])
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert_close(model(points)[1:], alone)


def test_fewer_points_than_neighbours_and_any_width(model):
    assert model.eval()(torch.randn(1, 1, 5)).isfinite().all()
    odd, points = DGCNN(3, k=4, width=10), torch.randn(2, 30, 3)
    assert_close(odd(points), textbook_dgcnn(odd, points), atol=1e-4, rtol=1e-4)


def test_autocast(model):
    points = torch.randn(2, 60, 5)
    exact, exact_block = model(points), model.blocks[0](points)
    with torch.autocast("cpu", torch.bfloat16):
        whole, block = model(points), model.blocks[0](points)
    assert_close(whole, exact)
    assert block.dtype == torch.bfloat16
    assert_close(block.float(), exact_block, atol=0.2, rtol=0.05)
    block.sum().backward()
    assert model.blocks[0].first.weight.grad.isfinite().all()


def test_it_runs_on_a_device_whose_values_cannot_be_read():
    model = DGCNN(5).to("meta")
    features = model(torch.empty(2, 64, 5, device="meta"))
    features.sum().backward()
    assert features.shape == (2, 64, 384) and all(parameter.grad is not None for parameter in model.parameters())


def test_bad_points_are_refused():
    with pytest.raises(UserError, match="NaN"):
        DGCNN(3)(torch.full((1, 30, 3), torch.nan))
    with pytest.raises(UserError, match=r"\(batch, n, 3\)"):
        DGCNN(3)(torch.zeros(1, 3, 30))


def test_weights_that_diverged_give_nan_and_no_crash(model):
    model.blocks[0].second.weight.data[0] = torch.nan
    assert model(torch.randn(2, 200, 5)).isnan().any()


def test_it_overfits_one_batch():
    torch.manual_seed(0)
    model, points, labels = DGCNN(3, k=5, width=16), torch.randn(2, 32, 3), torch.randint(3, (64,))
    head = torch.nn.Linear(96, 3)
    optimizer = torch.optim.Adam([*model.parameters(), *head.parameters()], 0.02)
    for _ in range(60):
        logits = head(model(points)).flatten(0, 1)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits, labels).backward()
        optimizer.step()
    assert (logits.argmax(1) == labels).float().mean() > 0.9
