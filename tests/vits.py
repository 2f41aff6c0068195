"""Tiny ViTs, and plain PyTorch versions of a block, the branch and MAE that share no code with the package."""

import torch
from torch.nn import functional as F

from nbsupport import LLB, load_classifier

BRANCH = {"objects": 12, "blocks": 3}


def shaken(module, seed=0):
    """Fresh weights have zero biases and unit norms, which would hide a mix-up among them."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.1 * torch.randn(parameter.shape, generator=generator)
    return module


def tiny_vit(classes="abcde", name="vit_tiny_patch16_224", **arguments):
    torch.manual_seed(0)
    shape = {"embed_dim": 24, "depth": 3, "num_heads": 2, "patch_size": 8} | arguments
    return shaken(load_classifier(name, pretrained=False, classes=list(classes), size=32, **shape))


def explorable(classes, **settings):
    """An LLB model with 4 x 4 patches, whose branch has enough say to fix some answers and break others."""
    model = LLB(tiny_vit(classes), alpha=0.4, **BRANCH | {"objects": 40} | settings)
    for seed in (21, 22, 23):
        shaken(model.branch, seed)
    return model


def linear(x, weights, name):
    return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def norm(x, weights, name):
    return F.layer_norm(x, x.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"], 1e-6)


def block(x, weights, name, heads):
    qkv = linear(norm(x, weights, f"{name}.norm1"), weights, f"{name}.attn.qkv")
    query, key, value = qkv.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    attention = (query @ key.mT / query.shape[-1] ** 0.5).softmax(-1)
    x = x + linear((attention @ value).transpose(1, 2).flatten(2), weights, f"{name}.attn.proj")
    hidden = F.gelu(linear(norm(x, weights, f"{name}.norm2"), weights, f"{name}.mlp.fc1"))
    return x + linear(hidden, weights, f"{name}.mlp.fc2")


def branch(tokens, weights, heads, blocks):
    """The logits and the assignment."""
    patches = block(tokens, weights, "entry.0", heads)[:, 1:]
    assignment = (linear(patches, weights, "scorer") / 0.1).softmax(-1)
    x = torch.cat([weights["cls_token"].expand(len(tokens), -1, -1), assignment @ weights["table"]], 1)
    for index in range(blocks - 1):
        x = block(x, weights, f"blocks.{index}", heads)
    return linear(norm(x, weights, "norm")[:, 0], weights, "head"), assignment


def mae(pixels, weights, depth):
    """Fine-tuned MAE: the mean of the patch tokens, a norm, and the head."""
    kernel = weights["patch_embed.proj.weight"]
    x = F.conv2d(pixels, kernel, weights["patch_embed.proj.bias"], stride=kernel.shape[-1]).flatten(2).mT
    x = torch.cat([weights["cls_token"].expand(len(x), -1, -1), x], 1) + weights["pos_embed"]
    for index in range(depth):
        x = block(x, weights, f"blocks.{index}", x.shape[-1] // 64)
    return linear(norm(x[:, 1:].mean(1), weights, "fc_norm"), weights, "head")
