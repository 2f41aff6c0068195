"""The checkpoint files of MAE and MoCo v2, named ``mae:<file>`` and ``moco:<file>``."""

import math
from pathlib import Path
from typing import Any

from torch import Tensor

from nbsupport.models.classifier import Classifier
from nbsupport.models.timm_models import from_timm
from nbsupport.models.torch_files import read_torch_file
from nbsupport.plumbing.errors import InputError, some


def from_mae(path: Path) -> Classifier:
    """Returns a fine-tuned MAE, which classifies the mean of its patch tokens, or a pre-trained one without classes."""
    weights = {k: v for k, v in _read(path, "model").items() if not k.startswith(("decoder_", "mask_token"))}
    if not {"patch_embed.proj.weight", "pos_embed"} <= weights.keys():
        raise InputError(f"{path} is not an MAE checkpoint. Its tensors are {some(list(weights))}.")
    width, _, patch, _ = weights["patch_embed.proj.weight"].shape
    if "head.weight" not in weights:  # MAE's fine-tuning moves the final norm behind the pooling
        weights = {f"fc_{k}" if k.startswith("norm.") else k: v for k, v in weights.items()}
    arguments = {
        "patch_size": patch,
        "embed_dim": width,
        "depth": sum(name.endswith("attn.qkv.weight") for name in weights),
        "num_heads": 16 if width == 1280 else max(width // 64, 1),
        "global_pool": "avg" if "fc_norm.weight" in weights else "token",
        "num_classes": len(weights.get("head.weight", ())),
    }
    size = patch * math.isqrt(weights["pos_embed"].shape[1])
    return _fill(from_timm("vit_base_patch16_224.mae", False, None, size, arguments), weights, path, "bicubic")


def from_moco(path: Path) -> Classifier:
    """Returns the query encoder, a ResNet-50. It has classes only if a linear head was trained on it."""
    weights = {name.removeprefix("module."): tensor for name, tensor in _read(path, "state_dict").items()}
    if query := [name for name in weights if name.startswith("encoder_q.") and ".fc." not in name]:
        weights = {name.removeprefix("encoder_q."): weights[name] for name in query}
    model = from_timm("resnet50.tv_in1k", False, None, None, {"num_classes": len(weights.get("fc.weight", ()))})
    return _fill(model, weights, path, "bilinear")


def _read(path: Path, entry: str) -> dict[str, Tensor]:
    remedy = "Download the file from the method's own repository, and give its path after the colon."
    content = read_torch_file(path, remedy)
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no dictionary of weights. {remedy}")
    return content.get(entry, content)


def _fill(model: Classifier, weights: dict[str, Tensor], path: Path, interpolation: Any) -> Classifier:
    try:
        model.network.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"The weights in {path} do not fit {model.source['name']}: {str(error)[:400]}") from error
    return model.changed(crop_fraction=0.875, interpolation=interpolation)
