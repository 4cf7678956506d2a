from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils.data import default_collate

from penet_pct import PENet
from penet_pct.backbones.transformer import TransformerConfig
from penet_pct.data.synthetic.shapes import shape
from penet_pct.geometry.patches import unit_ball
from penet_pct.kernels.block_cache import BlockCache
from penet_pct.penet.baselines import ProtoNet
from penet_pct.penet.diffusion import DiffusionConfig, GatedLayer, PointDiffusion, mask
from penet_pct.penet.learners import IntrinsicLearner
from penet_pct.penet.pam import plain_channel_attention, profiles
from penet_pct.penet.prototypes import patch_shares, protogen
from penet_pct.penet.task import Features, HeadConfig, segmentation_loss
from penet_pct.reference.penet import plain_protogen, toy_task
from penet_pct.training.loop import Schedule, fit

SWITCHES = [dict(zip(("dl", "pam", "pcm"), values)) for values in product([True, False], repeat=3)]
SWITCHES += [{"push": False}, {"pull": False}, {"iterations": 3}, {"channel_specific": 0.0}]


def test_remembered_quantiles_are_those_of_the_block_at_hand():
    torch.manual_seed(0)
    blocks = torch.randint(3, (40, 8, 2)).float()  # so few values that plain sums would often agree
    for count, cache in product((4, 2, 4), (None, BlockCache())):
        found = profiles(blocks, blocks[:2], 2, HeadConfig(width=2, quantiles=count), cache).query
        torch.testing.assert_close(found, blocks.mT.sort().values.unflatten(2, (count, -1)).mean(3))
        found.zero_()  # what a caller does with them must not reach the next


def scrambled(**settings):
    """A PENet in which no layer is still at its harmless start."""
    torch.manual_seed(0)
    model = PENet(HeadConfig(width=24, quantiles=8, seeds=10, **settings))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3 if parameter.ndim == 2 else 0.05)
    return model.eval()


def heads():
    return [ProtoNet(HeadConfig(width=24)), *(scrambled(**switches) for switches in SWITCHES)]


def blocks(features, order):
    return Features(*(part[order] if len(part) else part for part in features))


def shuffled(features, order):
    members = order.argsort()[features.members]
    return features._replace(xyz=features.xyz[:, order], intrinsic=features.intrinsic[:, order], members=members)


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("seed", range(2))
def test_shuffling_points_or_swapping_queries_or_classes_only_permutes_the_output(seed):
    task, _ = toy_task(n_way=3, k_shot=2, seed=seed)
    points, swap = torch.randperm(256, generator=torch.Generator().manual_seed(seed)), torch.tensor([2, 0, 1])
    mixed = task._replace(
        support=shuffled(task.support, points), mask=task.mask[..., points], query=shuffled(task.query, points)
    )
    renamed = task._replace(
        support=blocks(task.support, torch.arange(6).view(3, 2)[swap].flatten()), mask=task.mask[swap]
    )
    for head in heads():
        logits = head(task)
        close(head(mixed), logits[:, points])
        close(head(task._replace(query=blocks(task.query, swap))), logits[swap])
        close(head(renamed), logits[..., [0, *(swap + 1)]])


def test_the_literal_pam_does_depend_on_point_order():
    task, _ = toy_task()
    head, points = scrambled(literal=(256, 16)), torch.arange(256).flip(0)
    assert (head(task._replace(query=shuffled(task.query, points))) - head(task)[:, points]).abs().max() > 0.01


@torch.no_grad()
def test_the_whole_model_agrees_with_the_equations_in_plain_loops():
    (task, labels), model = toy_task(n_way=2, k_shot=2), scrambled(calibration_weight=0.7)
    support, query = task.support, task.query

    def prototypes(features, xyz, shares):  # Eq. 4 and 5
        features, xyz, shares = features.view(2, -1, 24), xyz.view(2, -1, 3), shares.view(2, -1)
        background = plain_protogen(features.flatten(0, 1), xyz.flatten(0, 1), 1 - shares.flatten(), 10)
        return [background, *(plain_protogen(features[c], xyz[c], shares[c], 10) for c in range(2))]

    def profile(block):
        return torch.stack([torch.stack([run.mean() for run in channel.sort().values.chunk(8)]) for channel in block.T])

    def assimilate(layer, prototype, query_block, support_blocks):  # Eq. 6 to 10, and 11 to 15
        key = layer.w_k(torch.stack([profile(block) for block in support_blocks]).mean(0))
        _, update = plain_channel_attention(layer.w_q(profile(query_block)), key, layer.w_v(prototype))
        return prototype + layer.mlp(update)

    starts = zip(
        prototypes(support.intrinsic, support.xyz, task.mask.float()),
        prototypes(support.diffusion, support.centres, patch_shares(task)),
    )
    fused = torch.zeros(2, 3, 24)
    for (c, (start_i, start_d)), q in product(enumerate(starts), range(2)):
        own = slice(2 * c - 2, 2 * c) if c else slice(None)
        p_i, p_d = model.project_intrinsic(start_i), model.project_diffusion(start_d)
        for pull, push in zip(model.pam.pull, model.pam.push):
            p_i = assimilate(pull, p_i, query.diffusion[q], support.diffusion[own])
            p_d = assimilate(push, p_d, query.intrinsic[q], support.intrinsic[own])
        fused[q, c] = p_i / p_i.norm() + 0.7 * p_d / p_d.norm()  # Eq. 16

    def fused_features(blocks, b):
        squares = torch.cdist(blocks.xyz[b].double(), blocks.centres[b].double()).square().float()
        weights = (squares <= squares.sort().values[:, 2:3]) / (squares + 1e-4)
        f_i, f_d = model.project_intrinsic(blocks.intrinsic[b]), weights @ model.project_diffusion(blocks.diffusion[b])
        return f_i / f_i.norm(dim=1, keepdim=True) + 0.7 * f_d / f_d.norm(dim=1, keepdim=True)

    def match(features, q):
        return 10 * F.cosine_similarity(features[:, None], fused[q], dim=-1)

    logits = torch.stack([match(fused_features(query, q), q) for q in range(2)])
    shown = torch.cat([fused_features(support, b) for b in range(len(support.xyz))])
    close(model(task), logits)
    marked = task.support_labels().flatten()
    sharpness = (10 * model.log_sharpness).exp()
    calibration = sum(F.cross_entropy(sharpness * match(shown, q), marked) for q in range(2)) / 2
    close(
        model.loss(task, labels),
        F.cross_entropy(sharpness * logits.flatten(0, 1), labels.flatten()) + 0.7 * calibration,
    )


@pytest.mark.parametrize("seed", range(5))
def test_protogen_agrees_with_the_plain_version(seed):
    torch.manual_seed(seed)
    count = int(torch.randint(1, 200, ()))
    features, xyz, weights = torch.randn(count, 6), torch.rand(count, 3), torch.rand(count).round(decimals=1)
    weights[0] = 1
    close(protogen(features, xyz, weights, 20), plain_protogen(features, xyz, weights, 20))


@pytest.mark.parametrize("marked", [True, False])
def test_a_support_with_no_background_or_no_foreground_gives_finite_logits(marked):
    task, _ = toy_task()
    assert all(head(task._replace(mask=torch.full_like(task.mask, marked))).isfinite().all() for head in heads())


@pytest.mark.parametrize("switches", SWITCHES, ids=str)
def test_every_weight_of_every_variant_is_used(switches):
    model = scrambled(**switches)
    model.loss(*toy_task()).backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_the_denoisers_layer_and_loss_agree_with_their_equations():
    torch.manual_seed(0)
    layer, x, e = GatedLayer(3, 5, 4), torch.randn(1, 2, 3), torch.randn(1, 1, 4)
    gate, shift = torch.sigmoid(layer.gate.weight @ e[0, 0] + layer.gate.bias), layer.shift.weight @ e[0, 0]
    close(
        layer(x, e)[0],
        torch.stack([(layer.linear.weight @ point + layer.linear.bias) * gate + shift for point in x[0]]),
    )

    (model, batch), calls = small_diffusion(), []
    model.denoiser.register_forward_hook(lambda module, inputs, output: calls.append((*inputs, output)))
    loss = model.loss(batch)
    ((z, beta, _, guess),) = calls
    t = torch.searchsorted(model.schedule.beta, beta)
    assert (t // 500).tolist() == [0, 1, 2, 3] * 2
    alpha_bar = torch.stack([(1 - model.schedule.beta[: step + 1].double()).prod() for step in t]).float()[
        :, None, None
    ]
    noise = (z - alpha_bar.sqrt() * batch.xyz.repeat_interleave(4, 0)) / (1 - alpha_bar).sqrt()
    close(loss, (noise - guess).square().mean())


def small_diffusion():
    torch.manual_seed(0)
    config = DiffusionConfig(
        transformer=TransformerConfig(width=24, depth=1, heads=2), patches=10, patch_size=8, hidden=128
    )
    shapes = [mask(unit_ball(shape(seed, 64)[0]), config, np.random.default_rng(0)) for seed in range(2)]
    return PointDiffusion(config), default_collate(shapes)


def overfit(model, batch, loss_of, folder, rate=0.02, steps=100):
    """The last loss as a share of the first."""
    history = fit(
        model, lambda index: batch, loss_of, Schedule(steps=steps, learning_rate=rate), folder, seed=0, title=""
    )
    return history["loss"][-1][1] / history["loss"][0][1]


def test_penet_can_overfit_one_episode(tmp_path):
    torch.manual_seed(0)
    model, (task, labels) = PENet(HeadConfig(width=24, pcm=False)), toy_task(points=64)
    labels = (labels + 1) % 3  # answers that the prototypes alone would get wrong
    assert overfit(model, (model.prepare(task), labels), lambda model, batch: model.loss(*batch), tmp_path) < 0.05


def test_the_intrinsic_learner_can_overfit_one_batch(tmp_path):
    torch.manual_seed(0)
    points = torch.rand(2, 64, 7)
    batch = points, (points[..., 0] > points[..., 1]).long() + (points[..., 2] > 0.5)
    model = IntrinsicLearner(7, 3, neighbors=8, width=96)
    assert (
        overfit(model, batch, lambda model, batch: segmentation_loss(model.classify(batch[0]), batch[1]), tmp_path)
        < 0.05
    )


def test_the_diffusion_model_can_overfit_one_batch(tmp_path):
    def with_the_same_noise(model, batch):
        torch.manual_seed(1)
        return model.loss(batch._replace(xyz=batch.xyz[:, :2]))

    assert overfit(*small_diffusion(), with_the_same_noise, tmp_path, rate=0.005, steps=300) < 0.05
