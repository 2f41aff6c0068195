"""Turns a ViT of transformers or torchvision into a timm ViT, whose blocks a branch can tap."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models import VisionTransformer as TorchvisionViT

from nbsupport.models.classifier import Classifier
from nbsupport.models.timm_models import from_timm
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.seeds import seeded

Parts = dict[str, Any]  # layers and tensors, by timm's names for them


def as_timm_vit(model: Classifier) -> Classifier:
    """Returns a timm ViT as it is, and any other as a copy that is checked to give the same logits."""
    network: Any = model.network
    if all(hasattr(network, name) for name in ("blocks", "num_prefix_tokens", "patch_embed", "forward_intermediates")):
        return model
    if isinstance(network, TorchvisionViT):
        return _converted(model, _torchvision_parts(network), network.encoder.layers[0].num_heads)
    if type(network).__name__ == "ViTForImageClassification":
        return _converted(model, _transformers_parts(network), network.config.num_attention_heads)
    raise InputError(
        f"LLB needs a ViT as its backbone, and {model.source['name']} is not one. Use a timm ViT, a Hugging Face "
        "or torchvision ViT, or mae:<file>."
    )


def _converted(model: Classifier, parts: Parts, heads: int) -> Classifier:
    weights: dict[str, Tensor] = {}
    for name, part in parts.items():
        if isinstance(part, nn.Module):
            weights.update(part.state_dict(prefix=f"{name}."))
        else:
            weights[name] = part
    width, _, patch, _ = weights["patch_embed.proj.weight"].shape
    arguments = {
        "patch_size": patch,
        "embed_dim": width,
        "depth": sum(name.endswith("norm1") for name in parts),
        "num_heads": heads,
        "mlp_ratio": (parts["blocks.0.mlp.fc1"].out_features + 0.5) / width,  # timm rounds down
        "norm_eps": parts["norm"].eps,
    }

    size = model.preprocessing.size
    with seeded("conversion"), torch.no_grad():
        built = from_timm("vit_base_patch16_224", False, model.classes, size, arguments)
        copy = Classifier(built.network, model.preprocessing, model.classes, built.source).to(model.device).eval()
        missing = copy.network.load_state_dict(weights, strict=False).missing_keys
        image = torch.rand(1, 3, size, size).to(model.device)
        if missing or not torch.allclose(copy(image), model.eval()(image), atol=0.02):
            raise InputError(f"{model.source['name']} is no plain ViT: as a timm ViT, it gives other logits.")
    copy.trained_on = model.trained_on
    copy.inherit_reference(model)
    return copy


def _torchvision_parts(network: Any) -> Parts:
    parts = {
        "cls_token": network.class_token,
        "pos_embed": network.encoder.pos_embedding,
        "patch_embed.proj": network.conv_proj,
        "norm": network.encoder.ln,
        "head": network.heads.head,
    }
    for index, block in enumerate(network.encoder.layers):
        qkv = block.self_attention.in_proj_weight, block.self_attention.in_proj_bias
        parts.update(_block_parts(index, _layers_of_kind(block, nn.LayerNorm), _layers_of_kind(block, nn.Linear), qkv))
    return parts


def _transformers_parts(network: Any) -> Parts:
    """Goes by the order of the layers, which has stayed the same while transformers renamed them."""
    embeddings = network.vit.embeddings
    parts = {
        "cls_token": embeddings.cls_token,
        "pos_embed": embeddings.position_embeddings,
        "patch_embed.proj": embeddings.patch_embeddings.projection,
        "norm": network.vit.layernorm,
        "head": network.classifier,
    }
    for index, block in enumerate(_layers_of_kind(network, nn.ModuleList)[0]):
        query, key, value, *other_linears = _layers_of_kind(block, nn.Linear)
        weights = [layer.weight for layer in (query, key, value)]
        biases = [_bias_or_zeros(layer) for layer in (query, key, value)]
        qkv = torch.cat(weights), torch.cat(biases)
        parts.update(_block_parts(index, _layers_of_kind(block, nn.LayerNorm), other_linears, qkv))
    return parts


def _block_parts(index: int, norms: Sequence[nn.Module], linears: Sequence[nn.Module], qkv: Sequence[Tensor]) -> Parts:
    names = ["norm1", "norm2", "attn.proj", "mlp.fc1", "mlp.fc2", "attn.qkv.weight", "attn.qkv.bias"]
    return {f"blocks.{index}.{name}": part for name, part in zip(names, [*norms, *linears, *qkv], strict=True)}


def _layers_of_kind(module: nn.Module, kind: type) -> list[Any]:
    return [layer for layer in module.modules() if isinstance(layer, kind)]


def _bias_or_zeros(layer: nn.Linear) -> Tensor:
    return torch.zeros_like(layer.weight[:, 0]) if layer.bias is None else layer.bias
