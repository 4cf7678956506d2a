"""Files in the layouts of the published families, written here name by name, and what each family computes."""

import os
import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from penet_pct.backbones.checkpoints import read_backbone
from penet_pct.backbones.transformer import PointTransformer, TransformerConfig
from penet_pct.core.errors import UserError
from penet_pct.data.units import TURNS
from penet_pct.training.scene_segmentation import SceneSegmentation
from penet_pct.training.stages import save_weights

CONFIG = TransformerConfig(width=12, depth=2, heads=2)
FAMILIES = {  # top key, prefix, the patches' width, tokens, and weights to be skipped
    "Point-BERT": ("base_model", "module.transformer_q.", 8, ["cls"], ["lm_head.weight", "cls_head.0.weight"]),
    "MaskPoint": ("base_model", "transformer_q.", 8, ["cls"], ["bin_cls_head.0.weight", "decoder.norm.weight"]),
    "Point-MAE": ("base_model", "module.MAE_encoder.", None, [], []),
    "ReCon": ("base_model", "MAE_encoder.", None, ["cls", "img", "text"], ["blocks.blocks_contrast.0.norm1.weight"]),
    "ACT": ("base_model", "ACT_encoder.", None, ["cls"], ["mask_token", "lm_head.weight"]),
    "PointDif": ("pointdif", "mask_encoder.", None, [], ["mask_token"]),
}


def their_weights(family, config=CONFIG):
    _, _, narrow, tokens, skipped = FAMILIES[family]
    width, hidden, weights = config.width, config.patch_hidden or config.width // 3, {}
    torch.manual_seed(0)

    def layer(name, *shape, statistics=False):
        weights[f"{name}.weight"], weights[f"{name}.bias"] = 0.4 * torch.randn(shape), torch.randn(shape[0])
        if statistics:
            weights[f"{name}.running_mean"], weights[f"{name}.running_var"] = torch.randn(shape), 1 + torch.rand(shape)
            weights[f"{name}.num_batches_tracked"] = torch.tensor(7)

    for name, sizes in [("first", (3, hidden, 2 * hidden)), ("second", (4 * hidden, 4 * hidden, narrow or width))]:
        layer(f"encoder.{name}_conv.0", sizes[1], sizes[0], 1)
        layer(f"encoder.{name}_conv.1", sizes[1], statistics=True)
        layer(f"encoder.{name}_conv.3", sizes[2], sizes[1], 1)
    if narrow:
        layer("reduce_dim", width, narrow)
    layer("pos_embed.0", hidden, 3)
    layer("pos_embed.2", width, hidden)
    layer("norm", width)
    for block in (f"blocks.blocks.{i}" for i in range(config.depth)):
        layer(f"{block}.norm1", width)
        layer(f"{block}.norm2", width)
        layer(f"{block}.attn.proj", width, width)
        layer(f"{block}.mlp.fc1", config.mlp_ratio * width, width)
        layer(f"{block}.mlp.fc2", width, config.mlp_ratio * width)
        weights[f"{block}.attn.qkv.weight"] = 0.4 * torch.randn(3 * width, width)
    extras = [*skipped, *(f"{token}_{part}" for token in tokens for part in ("token", "pos"))]
    return weights | {name: torch.randn(1, 1, width) for name in extras}


def save(path, family, weights, **options):
    top, prefix, *_ = FAMILIES[family]
    state = {prefix + name: value for name, value in weights.items()} | {"MAE_decoder.norm.weight": torch.ones(3)}
    torch.save({top: state, "epoch": 300, "best_metrics": {"acc": np.float64(0.9)}}, path, **options)
    return path


def their_forward(family, w, points, centres):
    def linear(x, name):
        return F.linear(x, w[f"{name}.weight"], w.get(f"{name}.bias"))

    def norm(x, name):
        return F.layer_norm(x, (12,), w[f"{name}.weight"], w[f"{name}.bias"])

    def convolutions(x, name):
        x = F.conv1d(x, w[f"{name}.0.weight"], w[f"{name}.0.bias"])
        x = F.batch_norm(x, *(w[f"{name}.1.{part}"] for part in ("running_mean", "running_var", "weight", "bias")))
        return F.conv1d(x.relu(), w[f"{name}.3.weight"], w[f"{name}.3.bias"])

    u = convolutions(points.mT, "encoder.first_conv")
    x = convolutions(torch.cat([u.amax(2, keepdim=True).expand_as(u), u], 1), "encoder.second_conv").amax(2)
    x = linear(x, "reduce_dim") if "reduce_dim.weight" in w else x
    position = linear(F.gelu(linear(centres, "pos_embed.0")), "pos_embed.2")
    if FAMILIES[family][3] == ["cls"]:
        x, position = torch.cat([w["cls_token"][0], x]), torch.cat([w["cls_pos"][0], position])
    for block in ("blocks.blocks.0", "blocks.blocks.1"):
        x = x + position
        y = norm(x, f"{block}.norm1")
        q, k, v = linear(y, f"{block}.attn.qkv").view(len(x), 3, 2, 6).permute(1, 2, 0, 3)
        attended = ((q @ k.mT / 6**0.5).softmax(-1) @ v).transpose(0, 1).flatten(1)
        x = (y if family == "ReCon" else x) + linear(attended, f"{block}.attn.proj")
        y = norm(x, f"{block}.norm2")
        x = (y if family == "ReCon" else x) + linear(F.gelu(linear(y, f"{block}.mlp.fc1")), f"{block}.mlp.fc2")
    return norm(x, "norm")[-len(centres) :]


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_computes_its_own_function(family, tmp_path):
    weights = their_weights(family)
    loaded = read_backbone(save(tmp_path / "model.pth", family, weights), CONFIG)
    model = PointTransformer(loaded.config).eval()
    model.load_state_dict(loaded.weights)
    points, centres = torch.randn(5, 8, 3), torch.randn(5, 3)
    assert family in loaded.family
    expected = their_forward(family, weights, points, centres)
    upright = torch.tensor(TURNS["y"]).float()  # as our readers turn a shape that has y up
    torch.testing.assert_close(
        model(points[None] @ upright, centres[None] @ upright)[0], expected, atol=1e-4, rtol=1e-4
    )


def test_a_file_saved_from_a_gpu_in_the_old_format_loads(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
        save(tmp_path / "model.pth", "ACT", their_weights("ACT"), _use_new_zipfile_serialization=False)
    assert b"cuda:3" in (tmp_path / "model.pth").read_bytes()
    torch.save(torch.zeros(1), tmp_path / "plain.pth", _use_new_zipfile_serialization=False)
    try:
        torch.load(tmp_path / "plain.pth", weights_only=True)
    except pickle.UnpicklingError:  # newer releases of PyTorch refuse the format itself
        with pytest.raises(UserError, match=r"before PyTorch 1\.6"):
            read_backbone(tmp_path / "model.pth", CONFIG)
    else:
        assert read_backbone(tmp_path / "model.pth", CONFIG).family == "ACT"


def test_any_backbone_weight_that_is_missing_is_an_error(tmp_path):
    weights = their_weights("Point-BERT")
    for name in weights.keys() - set(FAMILIES["Point-BERT"][4]):
        path = save(tmp_path / "model.pth", "Point-BERT", {key: weights[key] for key in weights if key != name})
        with pytest.raises(UserError, match="lacks|second_conv.3"):
            read_backbone(path, CONFIG)


@pytest.mark.parametrize("changes", [{"depth": 1}, {"depth": 3}, {"width": 24}])
def test_a_file_of_another_size_is_refused(changes, tmp_path):
    with pytest.raises(UserError, match="Point-MAE"):
        read_backbone(
            save(tmp_path / "m.pth", "Point-MAE", their_weights("Point-MAE")), CONFIG.model_copy(update=changes)
        )


def test_a_pickle_that_would_run_code_is_refused(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"base_model": MakesAFolder()}, tmp_path / "model.pth")
    with pytest.raises(UserError, match="unsafe"):
        read_backbone(tmp_path / "model.pth", CONFIG)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("suffix", [".pth", ".safetensors"])
def test_broken_and_foreign_files_are_refused(suffix, tmp_path):
    whole = save(tmp_path / "whole.pth", "ACT", their_weights("ACT")).read_bytes()
    torch.save({"fc.weight": torch.ones(2)}, tmp_path / "other.pth")
    for content in (b"", b"just some text", whole[: len(whole) // 2], (tmp_path / "other.pth").read_bytes()):
        (tmp_path / f"bad{suffix}").write_bytes(content)
        with pytest.raises(UserError):
            read_backbone(tmp_path / f"bad{suffix}", CONFIG)


def test_our_own_weights_load(tmp_path):
    model = PointTransformer(CONFIG)
    save_weights(model, tmp_path / "encoder.safetensors")
    torch.testing.assert_close(read_backbone(tmp_path / "encoder.safetensors", CONFIG).weights, model.state_dict())


def test_an_experiment_starts_from_the_file(tmp_path):
    from safetensors.torch import load_file

    given = {"out": str(tmp_path / "run"), "preset": "smoke", "steps": 0}
    weights = their_weights("Point-BERT", SceneSegmentation.resolve(given).network(plain=False).backbone)
    path = save(tmp_path / "model.pth", "Point-BERT", weights)
    stored = load_file(SceneSegmentation.resolve(given | {"weights": str(path)}).run()["PCT-Prompt"].weights)
    assert stored["backbone.class_token"].equal(weights["cls_token"])
    assert stored["backbone.layers.7.qkv.weight"].equal(weights["blocks.blocks.7.attn.qkv.weight"])


@pytest.mark.parametrize("suffix", [".pth", ".safetensors"])
@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_a_file_of_weights_that_was_cut_short_gets_one_line(tmp_path, suffix, share):
    path, model = tmp_path / f"weights{suffix}", torch.nn.Linear(100, 100)
    if suffix == ".pth":
        torch.save(model.state_dict(), path)
    else:
        save_weights(model, path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(UserError, match="^[^\n]* is damaged[^\n]*$"):
        SceneSegmentation(preset="smoke", weights=str(path)).check()
