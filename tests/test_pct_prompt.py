import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

from penet_pct.backbones.transformer import PatchEmbedding
from penet_pct.core.errors import UserError
from penet_pct.geometry.pyramid import pyramid
from penet_pct.geometry.sampling import canonical_fps
from penet_pct.kernels.maxima import neighbor_max
from penet_pct.pct_prompt.model import Inputs, PCTPrompt
from penet_pct.reference.pct_prompt import direct_pct_prompt
from penet_pct.training.dense_losses import cross_entropy, lovasz
from penet_pct.training.loop import Trainer
from penet_pct.training.recipes import build_network, network_config, recipe_for

ROWS = {
    "transformer only": {"ffe": False},
    "ffe only": {"transformer": False},
    "addition": {"generator": False, "refiner": False},
    "generator": {"refiner": False, "drop": False},
    "refiner": {"generator": False},
    "both": {"drop": False},
    "full": {},
    **{f"N={n}": {"interactions": n} for n in (0, 1, 6, 8)},
}


def small(**changes):
    torch.manual_seed(0)
    return PCTPrompt(network_config("smoke", "outdoors", channels=3, outputs=4, **changes))


def clouds(count, points=512, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (count, points, 3)).astype(np.float32)


def batch_of(model, xyz):
    config = model.config
    return default_collate([Inputs(each, pyramid(each, config.pyramid, not config.plain)) for each in xyz])


@pytest.mark.parametrize("row", ["full", "transformer only", "ffe only"])
def test_a_cloud_does_not_depend_on_its_batch_mates(row):
    model, xyz = small(**ROWS[row]).eval(), clouds(3)
    xyz[0] *= 5
    torch.testing.assert_close(model(batch_of(model, xyz))[2], model(batch_of(model, xyz[2:]))[0])


def test_shuffling_the_points_only_permutes_the_output():
    model, xyz, order = small().eval(), clouds(1), np.random.default_rng(1).permutation(512)
    torch.testing.assert_close(model(batch_of(model, xyz[:, order])), model(batch_of(model, xyz))[:, order])


def test_no_interaction_is_the_plain_transformer():
    none, plain = small(interactions=0).eval(), small(ffe=False).eval()
    inputs = batch_of(none, clouds(2))
    assert none.state_dict().keys() == plain.state_dict().keys()
    assert not any(word in name for name in none.state_dict() for word in ("ffe", "generator", "refiner"))
    assert none(inputs).equal(plain(inputs))

    patches, backbone = inputs.geometry.patches, none.backbone
    taps, _ = none.interactions(backbone, *backbone.embed(patches.points, patches.centres), [])
    assert taps[-1].equal(backbone(patches.points, patches.centres))


@pytest.mark.parametrize("blocks", [1, 3, 8])
@pytest.mark.parametrize("drop", [True, False])
def test_prompts_outlive_their_block_only_without_drop(blocks, drop):
    model, seen, made = small(interactions=blocks, drop=drop, patch_features=False).eval(), [], []
    for layer in model.backbone.layers:
        layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][:, model.config.pyramid.patches :]))
    for generator in model.interactions.generators:
        generator.register_forward_hook(lambda _, __, prompts: made.append((len(seen), prompts)))
    model(batch_of(model, clouds(1)))

    assert len(made) == blocks and len(seen) == 8
    for block, (layer, prompts) in enumerate(made):
        assert seen[layer].shape[1] == (4 if drop else 4 * (block + 1))
        assert seen[layer][:, -4:].equal(prompts)


@pytest.mark.parametrize("row", ROWS)
def test_every_parameter_gets_a_gradient(row):
    model = small(**ROWS[row])
    for layer in model.modules():
        layer.drop_path = 0
    model(batch_of(model, clouds(2))).square().mean().backward()
    for name, parameter in model.named_parameters():
        assert parameter.grad is not None and parameter.grad.isfinite().all(), name
        assert parameter.ndim == 1 or parameter.grad.any(), name  # BatchNorm cancels a bias ahead of it


@pytest.mark.parametrize("changes", [{"transformer": False, "ffe": False}, {"interactions": 9}, {"widths": (8,)}])
def test_impossible_networks_are_refused(changes):
    with pytest.raises(UserError):
        small(**changes)


def test_the_fast_model_is_the_direct_transcription():
    model = small(patch_features=False, interactions=3, categories=2)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.rand_like(parameter)  # so that α, β and the norms are not the identity
    inputs = batch_of(model, [xyz[canonical_fps(xyz, 512)] for xyz in clouds(2)])
    for _ in range(20):
        model(inputs)
    fast = model.eval()(inputs)
    direct = direct_pct_prompt(model, inputs.geometry.xyz, inputs.features, inputs.category)
    torch.testing.assert_close(fast, direct, atol=1e-4, rtol=1e-4)
    with torch.no_grad():
        torch.testing.assert_close(model(inputs), fast)
    gradients = [torch.autograd.grad(y.square().mean(), list(model.parameters())) for y in (fast, direct)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-2)


def test_the_maximum_over_neighbours_is_exact_across_tiles():
    torch.manual_seed(0)
    shapes = [(2, 300, 64), (2, 200, 32, 4), (64, 4)]
    inputs = a, edges, weight = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    neighbors = torch.randint(300, (2, 200, 32))
    fast = neighbor_max(a, neighbors, edges, weight)
    plain = (a[torch.arange(2)[:, None, None], neighbors] + edges @ weight.T).amax(dim=2)
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), inputs) for y in (fast, plain)))
    with torch.no_grad():
        torch.testing.assert_close(neighbor_max(a, neighbors, edges, weight), plain)


def test_many_patches_are_embedded_as_each_is_alone():
    torch.manual_seed(0)
    layer, points = PatchEmbedding(hidden=64, width=8).eval(), torch.randn(3, 50, 32, 3)
    torch.testing.assert_close(layer(points), torch.cat([layer(cloud[None]) for cloud in points]))


@pytest.mark.parametrize("scale", [(0, 0, 0), (1, 1, 0), (1, 0, 0)], ids=["duplicates", "plane", "line"])
def test_degenerate_clouds_give_finite_scores_and_gradients(scale):
    model = small()
    scores = model(batch_of(model, clouds(1) * np.float32(scale)))
    scores.square().mean().backward()
    assert scores.isfinite().all() and all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_mixed_precision_stays_close():
    model = small().eval()
    inputs = batch_of(model, clouds(2))
    with torch.autocast("cpu", torch.bfloat16):
        halved = model(inputs)
    halved.float().square().mean().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    torch.testing.assert_close(halved.float(), model(inputs), atol=0.05, rtol=0)


def test_it_overfits_one_batch():
    model, xyz = small(), clouds(1)
    inputs, labels = batch_of(model, xyz), torch.from_numpy((xyz[0, :, :2] > 0) @ [1, 2])
    optimizer, ones = torch.optim.Adam(model.parameters(), 2e-2), torch.ones(512)
    for _ in range(40):
        scores = model(inputs)[0]
        optimizer.zero_grad()
        (cross_entropy(scores, labels, ones) + lovasz(scores, labels, ones)).backward()
        optimizer.step()
    assert (scores.argmax(dim=1) == labels).float().mean() > 0.95


@pytest.mark.parametrize("loss", [cross_entropy, lovasz])
def test_a_weight_counts_as_that_many_points(loss):
    torch.manual_seed(0)
    scores, labels, weights = torch.randn(50, 4), torch.randint(-1, 3, (50,)), torch.randint(1, 4, (50,))
    rows = torch.arange(50).repeat_interleave(weights * (labels >= 0))
    weighted = loss(scores, labels, weights.float() * (labels >= 0))
    torch.testing.assert_close(weighted, loss(scores[rows], labels[rows], torch.ones(len(rows))))
    assert loss(scores, torch.full((50,), -1), torch.zeros(50)) == 0


@pytest.mark.parametrize(
    ("task", "published"),
    [
        ("parts", (2048, 128, 32, (8, 16, 32), 6)),
        ("indoors", (12_000, 256, 64, (4, 16, 64, 256), 6)),
        ("outdoors", (20_000, 384, 64, (4, 16, 64, 256), 1)),
    ],
)
def test_each_paper_preset_takes_a_training_step(task, published):
    network = network_config("paper", task, channels=3, outputs=4)
    recipe, sizes = recipe_for("paper", task, network, steps=1, method="pct_prompt", seed=0), network.pyramid
    assert (sizes.points, sizes.patches, sizes.neighbors, sizes.ratios, recipe.batch) == published
    assert (network.backbone.depth, network.interactions, recipe.schedule.learning_rate) == (12, 6, 5e-4)

    model = build_network(recipe)
    before = model.stem[0].weight.detach().clone()
    trainer = Trainer(model, lambda model, inputs: model(inputs).square().mean(), recipe.schedule, seed=0)
    assert trainer.step(0, batch_of(model, clouds(1, sizes.points))).isfinite()
    assert not model.stem[0].weight.cpu().equal(before)
