"""Any ViT as a timm ViT, whose blocks a branch can tap, and with a head for the user's classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models import VisionTransformer as TorchvisionViT

from nbsupport.models.classifier import Classifier
from nbsupport.models.references import hand_on, valid_reference
from nbsupport.models.refitting import with_classes
from nbsupport.models.timm_models import from_timm
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.seeds import seeded


@dataclass(frozen=True)
class BackboneOutput:
    tokens: dict[int, Tensor]  # block, from 1 -> its output, [B, prefix + P, D]
    logits: Tensor  # [B, C]
    features: Tensor  # [B, D], what enters the head
    last: Tensor  # [B, prefix + P, D], the last layer's tokens


def tap(network: Any, pixels: Tensor, taps: Sequence[int]) -> dict[int, Tensor]:
    """The tokens after some blocks, from normalised pixels. Later blocks and the head are not run."""
    return _joined(
        taps, network.forward_intermediates(pixels, **_asking(taps), stop_early=True, intermediates_only=True)
    )


def run_whole(network: Any, pixels: Tensor, taps: Sequence[int]) -> BackboneOutput:
    last, tapped = network.forward_intermediates(pixels, **_asking(taps))
    features = network.forward_head(last, pre_logits=True)
    return BackboneOutput(_joined(taps, tapped), network.forward_head(last), features, last)


def _asking(taps: Sequence[int]) -> dict[str, Any]:
    return {"indices": [block - 1 for block in sorted(set(taps))], "return_prefix_tokens": True, "output_fmt": "NLC"}


def _joined(taps: Sequence[int], tapped: list[Any]) -> dict[int, Tensor]:
    """timm gives (patches, prefix tokens), or for a ViT without a class token just the patches."""
    whole = [part if isinstance(part, Tensor) else torch.cat(part[::-1], dim=1) for part in tapped]
    return dict(zip(sorted(set(taps)), whole, strict=True))


def as_timm_vit(model: Classifier) -> Classifier:
    """A timm ViT as it is; one from transformers or torchvision as a copy, checked to give the same logits."""
    network: Any = model.network
    if all(hasattr(network, name) for name in ("blocks", "num_prefix_tokens", "patch_embed", "forward_intermediates")):
        return model
    if isinstance(network, TorchvisionViT):
        parts, heads = _torchvision_parts(network), network.encoder.layers[0].num_heads
    elif type(network).__name__ == "ViTForImageClassification":
        parts, heads = _transformers_parts(network), network.config.num_attention_heads
    else:
        raise InputError(
            f"LLB needs a ViT as its backbone, and {model.source['name']} is not one. Use a timm ViT, a Hugging Face "
            "or torchvision ViT, or mae:<file>."
        )
    weights: dict[str, Tensor] = {}
    for name, part in parts.items():
        is_module = isinstance(part, nn.Module)
        weights |= {f"{name}.{k}": v for k, v in part.state_dict().items()} if is_module else {name: part}
    width, _, patch, _ = weights["patch_embed.proj.weight"].shape
    arguments = {
        "patch_size": patch,
        "embed_dim": width,
        "depth": sum(name.endswith("norm1") for name in parts),
        "num_heads": heads,
        "mlp_ratio": (parts["blocks.0.mlp.fc1"].out_features + 0.5) / width,  # timm rounds down
        "norm_eps": parts["norm"].eps,
    }
    with seeded("conversion"), torch.no_grad():
        copy = from_timm("vit_base_patch16_224", False, model.classes, model.preprocessing.size, arguments)
        copy = Classifier(copy.network, model.preprocessing, model.classes, copy.source).to(model.device).eval()
        missing = copy.network.load_state_dict(weights, strict=False).missing_keys
        image = torch.rand(1, 3, *[model.preprocessing.size] * 2).to(model.device)
        if missing or not torch.allclose(copy(image), model.eval()(image), atol=0.02):
            raise InputError(f"{model.source['name']} is no plain ViT: as a timm ViT, it gives other logits.")
    copy.trained_on = model.trained_on
    return hand_on(valid_reference(model), copy)


def _block_parts(index: int, norms: Sequence[nn.Module], linears: Sequence[nn.Module], qkv: Sequence[Tensor]) -> dict:
    names = ["norm1", "norm2", "attn.proj", "mlp.fc1", "mlp.fc2", "attn.qkv.weight", "attn.qkv.bias"]
    return {f"blocks.{index}.{name}": part for name, part in zip(names, [*norms, *linears, *qkv], strict=True)}


def _of_kind(module: nn.Module, kind: type) -> list[Any]:
    return [part for part in module.modules() if isinstance(part, kind)]


def _torchvision_parts(network: Any) -> dict[str, Any]:
    parts = {"cls_token": network.class_token, "pos_embed": network.encoder.pos_embedding}
    parts |= {"patch_embed.proj": network.conv_proj, "norm": network.encoder.ln, "head": network.heads.head}
    for index, layer in enumerate(network.encoder.layers):
        qkv = layer.self_attention.in_proj_weight, layer.self_attention.in_proj_bias
        parts |= _block_parts(index, _of_kind(layer, nn.LayerNorm), _of_kind(layer, nn.Linear), qkv)
    return parts


def _transformers_parts(network: Any) -> dict[str, Any]:
    """By the order of the layers, which has stayed the same while transformers renamed them."""
    embeddings = network.vit.embeddings
    parts = {"cls_token": embeddings.cls_token, "pos_embed": embeddings.position_embeddings}
    parts |= {"patch_embed.proj": embeddings.patch_embeddings.projection, "norm": network.vit.layernorm}
    for index, layer in enumerate(_of_kind(network, nn.ModuleList)[0]):
        linears = _of_kind(layer, nn.Linear)
        biases = [torch.zeros_like(one.weight[:, 0]) if one.bias is None else one.bias for one in linears[:3]]
        qkv = torch.cat([one.weight for one in linears[:3]]), torch.cat(biases)
        parts |= _block_parts(index, _of_kind(layer, nn.LayerNorm), linears[3:], qkv)
    return parts | {"head": network.classifier}


def heads_of(network: Any) -> list[nn.Linear]:
    """A distilled DeiT has two, and averages them."""
    heads = network.get_classifier()
    return [head for head in (heads if isinstance(heads, tuple) else [heads]) if isinstance(head, nn.Linear)]


def with_head(backbone: Classifier, classes: list[str], weights: Sequence[dict[str, Tensor]]) -> Classifier:
    """A copy for other classes. ``weights`` has the state of each head, or one state for all."""
    with seeded("head"):
        copy = with_classes(backbone, classes).to(backbone.device).eval()
    for index, head in enumerate(heads_of(copy.network)):
        head.load_state_dict(weights[index % len(weights)])
    return hand_on(valid_reference(backbone), copy, own_head=True)
