"""The route that matrix products take on AMD's processors. It is forced here, so that any machine checks it."""

import pytest
import torch
import torch.nn.functional as F

from penet_pct.kernels import products
from penet_pct.kernels.products import attention, quick_products

precision = torch.get_float32_matmul_precision


@pytest.fixture(autouse=True)
def forced(monkeypatch):
    monkeypatch.setattr(products, "_pays", lambda: True)
    yield
    torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("batch, heads, n, m", [(1, 1, 1, 1), (4, 2, 68, 68), (2, 3, 700, 180), (1, 2, 2100, 1000)])
def test_attention_and_its_gradients_are_pytorchs(batch, heads, n, m):
    torch.manual_seed(0)
    inputs = [torch.randn(batch, size, heads, 16).transpose(1, 2).requires_grad_() for size in (n, m, m)]
    expected, weights = F.scaled_dot_product_attention(*inputs), torch.randn(batch, heads, n, 16)
    with quick_products():
        found = attention(*inputs)
        gradients = torch.autograd.grad(found, inputs, weights)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, inputs, weights), atol=1e-4, rtol=1e-4)


def test_products_keep_all_of_float32():
    a, b = torch.randn(2, 500, 500, generator=torch.Generator().manual_seed(0))
    with quick_products():
        assert (a @ b - a.double() @ b.double()).abs().max() < 1e-3  # bfloat16 would be 0.2 off


def test_a_processor_that_would_round_is_left_alone(monkeypatch):
    monkeypatch.setattr(products, "_stays_exact", lambda: False)
    with quick_products():
        assert precision() == "highest"


def test_the_last_of_overlapping_blocks_restores_the_precision(monkeypatch):
    monkeypatch.setattr(products, "_stays_exact", lambda: True)
    first, second = quick_products(), quick_products()
    first.__enter__()
    with pytest.raises(ZeroDivisionError), second:
        first.__exit__(None, None, None)
        assert precision() == "medium"
        raise ZeroDivisionError
    assert precision() == "highest"


def test_a_gpu_and_a_users_own_precision_are_left_alone():
    with quick_products(on_cpu=False):
        assert precision() == "highest"
    torch.set_float32_matmul_precision("high")
    with quick_products():
        assert precision() == "high"
    assert precision() == "high"
