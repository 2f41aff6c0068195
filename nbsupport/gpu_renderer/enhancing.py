"""What Pillow's brightness, contrast and saturation are made of, for a batch [B, 3, H, W] of levels from 0 to 255."""

import torch
from torch import Tensor


def grey(pixels: Tensor) -> Tensor:
    return (0.299 * pixels[:, :1] + 0.587 * pixels[:, 1:2] + 0.114 * pixels[:, 2:]).round_()


def mean_grey(greys: Tensor) -> Tensor:
    return greys.mean((1, 2, 3), keepdim=True).round()


def away_from(plain: Tensor, pixels: Tensor, factor: Tensor) -> Tensor:
    """Returns the pixels with their distance from ``plain`` multiplied by ``factor``, as floats."""
    return torch.lerp(plain.float(), pixels.float(), factor).clamp_(0, 255).floor_()
