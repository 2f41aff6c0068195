"""Attentive Eraser's guidance: a diffusion U-Net is steered by what it predicts when it cannot look into the hole."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

SUPPRESSION = 0.3  # scales the hole's attention logits, so that it does not copy a similar object
LAST_SUPPRESSED_STEP = 9


class Redirected:
    """A diffusers attention processor for self-attention without the keys in ``hole``, a bool square on the CPU."""

    def __init__(self, hole: Tensor, suppression: float) -> None:
        self.hole = hole
        self.suppression = suppression
        self._tokens: dict[int, tuple[Tensor, Tensor]] = {}  # by the side of a layer's grid

    def __call__(self, attention: Any, hidden_states: Tensor, **unused: Any) -> Tensor:
        side = math.isqrt(hidden_states.shape[1])
        if side not in self._tokens:
            self._tokens[side] = self._find_tokens(side, hidden_states.device)
        inside, outside = self._tokens[side]
        visible = hidden_states[:, outside]
        query = attention.to_q(hidden_states)
        query = torch.where(inside[:, None], query * self.suppression, query)
        parts = query, attention.to_k(visible), attention.to_v(visible)
        heads = (part.unflatten(-1, (attention.heads, -1)).transpose(1, 2) for part in parts)
        attended = F.scaled_dot_product_attention(*heads)
        return attention.to_out[0](attended.transpose(1, 2).flatten(2))

    def _find_tokens(self, side: int, device: torch.device) -> tuple[Tensor, Tensor]:
        """Returns whether each token is in the hole, and the indices of those that may be looked at.

        Indexing by a mask instead would make the host wait for the GPU in every layer.
        """
        inside = F.adaptive_max_pool2d(self.hole[None].float(), side).flatten().bool()
        visible = inside if inside.all() else ~inside  # an object that fills the frame leaves nothing else to look at
        return inside.to(device), visible.nonzero()[:, 0].to(device)


def redirected_layers(unet: Any) -> list[Any]:
    """Returns the decoder's self-attention: in SDXL, layers 34 to 69."""
    return [module for name, module in unet.up_blocks.named_modules() if name.endswith("attn1")]


@contextmanager
def removal_guidance(unet: Any, hole: Tensor, guidance: float) -> Iterator[None]:
    """Inside, each call of ``unet`` is one step, and moves its prediction ``guidance`` times towards the redirected."""
    layers = redirected_layers(unet)
    step = 0
    usual = [layer.processor for layer in layers]
    early = Redirected(hole, SUPPRESSION)
    late = Redirected(hole, 1)

    def guide(module: Any, arguments: Any, keywords: Any, output: tuple[Tensor]) -> tuple[Tensor]:
        nonlocal step
        try:
            for layer in layers:
                layer.set_processor(early if step <= LAST_SUPPRESSED_STEP else late)
            (redirected,) = module.forward(*arguments, **keywords)
        finally:
            for layer, processor in zip(layers, usual, strict=True):
                layer.set_processor(processor)
        step += 1
        return (output[0] + guidance * (redirected - output[0]),)

    with unet.register_forward_hook(guide, with_kwargs=True):
        yield
