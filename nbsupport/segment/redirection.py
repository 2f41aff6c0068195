"""Attentive Eraser's guidance: a diffusion U-Net is steered by what it predicts when it cannot look into the hole."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor
from torch.nn import functional as F

SUPPRESSION = 0.3  # scales the hole's attention logits, so that it does not copy a similar object
LAST_SUPPRESSED_STEP = 9


class Redirected:
    """A diffusers attention processor for self-attention without the keys in ``hole``, a bool square."""

    def __init__(self, hole: Tensor, suppression: float) -> None:
        self.hole = hole
        self.suppression = suppression

    def __call__(self, attention: Any, hidden_states: Tensor, **unused: Any) -> Tensor:
        side = math.isqrt(hidden_states.shape[1])
        inside = F.adaptive_max_pool2d(self.hole[None].float(), side).flatten().bool()
        # An object that fills the frame leaves nothing else to look at.
        visible = hidden_states if inside.all() else hidden_states[:, ~inside]
        query = attention.to_q(hidden_states)
        query[:, inside] *= self.suppression
        parts = query, attention.to_k(visible), attention.to_v(visible)
        heads = (part.unflatten(-1, (attention.heads, -1)).transpose(1, 2) for part in parts)
        attended = F.scaled_dot_product_attention(*heads)
        return attention.to_out[0](attended.transpose(1, 2).flatten(2))


def redirected_layers(unet: Any) -> list[Any]:
    """Returns the decoder's self-attention: in SDXL, layers 34 to 69."""
    return [module for name, module in unet.up_blocks.named_modules() if name.endswith("attn1")]


@contextmanager
def removal_guidance(unet: Any, hole: Tensor, guidance: float) -> Iterator[None]:
    """Inside, each call of ``unet`` is one step, and moves its prediction ``guidance`` times towards the redirected."""
    layers = redirected_layers(unet)
    step = 0
    usual = [layer.processor for layer in layers]

    def guide(module: Any, arguments: Any, keywords: Any, output: tuple[Tensor]) -> tuple[Tensor]:
        nonlocal step
        try:
            for layer in layers:
                layer.set_processor(Redirected(hole, SUPPRESSION if step <= LAST_SUPPRESSED_STEP else 1))
            (redirected,) = module.forward(*arguments, **keywords)
        finally:
            for layer, processor in zip(layers, usual, strict=True):
                layer.set_processor(processor)
        step += 1
        return (output[0] + guidance * (redirected - output[0]),)

    with unet.register_forward_hook(guide, with_kwargs=True):
        yield
