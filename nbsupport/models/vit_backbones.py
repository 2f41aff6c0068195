"""Runs a timm ViT as a branch's backbone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class BackboneOutput:
    tokens: dict[int, Tensor]  # block, from 1 -> its output, [B, prefix + P, D]
    logits: Tensor  # [B, C]
    features: Tensor  # [B, D], what enters the head
    last: Tensor  # [B, prefix + P, D], the last layer's tokens


def tap(network: Any, pixels: Tensor, taps: Sequence[int]) -> dict[int, Tensor]:
    """Returns the tokens after some blocks, from normalised pixels. Later blocks and the head are not run."""
    blocks = sorted(set(taps))
    tapped = network.forward_intermediates(
        pixels,
        indices=[block - 1 for block in blocks],
        return_prefix_tokens=True,
        output_fmt="NLC",
        stop_early=True,
        intermediates_only=True,
    )
    return _by_block(blocks, tapped)


def run_whole(network: Any, pixels: Tensor, taps: Sequence[int]) -> BackboneOutput:
    """Returns the same tokens, and all that the rest of the network makes of them."""
    blocks = sorted(set(taps))
    last, tapped = network.forward_intermediates(
        pixels, indices=[block - 1 for block in blocks], return_prefix_tokens=True, output_fmt="NLC"
    )
    features = network.forward_head(last, pre_logits=True)
    return BackboneOutput(_by_block(blocks, tapped), network.forward_head(last), features, last)


def _by_block(blocks: list[int], tapped: list[Any]) -> dict[int, Tensor]:
    tokens = {}
    for block, output in zip(blocks, tapped, strict=True):
        if isinstance(output, Tensor):  # a ViT without a class token
            tokens[block] = output
        else:
            patches, prefix = output
            tokens[block] = torch.cat([prefix, patches], dim=1)
    return tokens
