"""Other people's few-shot methods. Their notebooks check the fast forms against the plain ones."""

import pytest
import torch

from penet_pct import create_model
from penet_pct.penet.baselines import ProtoNet
from penet_pct.reference.penet import toy_task

TRAINED = ["protonet_finetuned", "attmpti", "qgpa"]
PUBLISHED = {"keep_features": False}


def shuffled(features, order):
    return features._replace(xyz=features.xyz[:, order], intrinsic=features.intrinsic[:, order])


@pytest.mark.parametrize("own", [{}, PUBLISHED])
@pytest.mark.parametrize("name", TRAINED)
def test_the_loss_reaches_support_and_query_even_with_no_background(name, own):
    torch.manual_seed(0)
    head, (task, labels) = create_model(name, "smoke", **own), toy_task(k_shot=2, points=128, width=48)
    for mask in (task.mask, torch.ones_like(task.mask)):
        inputs = [side.intrinsic.requires_grad_() for side in (task.support, task.query)]
        gradients = torch.autograd.grad(head.loss(task._replace(mask=mask), labels), inputs)
        assert all(gradient.isfinite().all() and gradient.any() for gradient in gradients)


@pytest.mark.parametrize("name", ["protonet_finetuned", "qgpa"])
def test_at_the_small_presets_a_baseline_starts_as_protonet(name):
    head, (task, _) = create_model(name, "smoke").eval(), toy_task(points=128, width=48)
    torch.testing.assert_close(head(task), ProtoNet(head.config)(task))


@pytest.mark.parametrize("name", ["protonet_finetuned", "attmpti", "seg_nn"])
def test_the_order_of_the_points_does_not_matter(name):
    torch.manual_seed(0)
    head, (task, _), order = create_model(name, "smoke").eval(), toy_task(points=128, width=48), torch.randperm(128)
    support, query = shuffled(task.support, order), shuffled(task.query, order)
    other = task._replace(support=support, mask=task.mask[..., order], query=query)
    torch.testing.assert_close(head(other), head(task)[:, order], atol=1e-3, rtol=1e-3)
