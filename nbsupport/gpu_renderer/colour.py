"""3-Augment and colour jitter for a whole batch on the device, with the random values that the CPU would draw."""

import random

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision import transforms

from nbsupport.train.recipes import Recipe

_GREY, _SOLARISE, _BLUR, _NOTHING = range(4)
_REACH = 6  # three times the widest blur


def draw_colour(recipe: Recipe) -> list[float]:
    """As ``colour_transform`` draws them: the choice, the blur, and for each turn of the jitter its kind and factor."""
    choice = random.randrange(3) if recipe.photometric == "three_augment" else _NOTHING
    draws = [choice, random.uniform(0.2, 2) if choice == _BLUR else 0]
    if recipe.jitter:
        span = [1 - recipe.jitter, 1 + recipe.jitter]
        order, *factors = transforms.ColorJitter.get_params(span, span, span, None)
        draws += [value for kind in order.tolist() if kind < 3 for value in (kind, factors[kind])]
    return draws


def apply_colour(images: Tensor, draws: Tensor, recipe: Recipe) -> Tensor:
    """uint8 [B, 3, H, W] to the same."""
    if recipe.photometric == "none" and not recipe.jitter:
        return images
    pixels, (choice, sigma, *turns) = images.float(), draws.T[..., None, None, None]
    if recipe.photometric == "three_augment":
        pixels = torch.where(choice == _GREY, _grey(pixels), _blur(pixels, sigma.flatten()))
        pixels = torch.where((choice == _SOLARISE) & (images >= 128), 255 - pixels, pixels).round_()
    for kind, factor in zip(turns[::2], turns[1::2], strict=True):
        # Brightness moves away from black, contrast from the mean grey, and saturation from each pixel's grey.
        grey = _grey(pixels)
        away_from = torch.where(kind == 2, grey, grey.mean((1, 2, 3), keepdim=True).round() * (kind == 1))
        pixels = torch.lerp(away_from, pixels, factor).clamp_(0, 255).floor_()
    return pixels.to(torch.uint8)


def _grey(pixels: Tensor) -> Tensor:
    return (0.299 * pixels[:, :1] + 0.587 * pixels[:, 1:2] + 0.114 * pixels[:, 2:]).round_()


def _blur(pixels: Tensor, sigma: Tensor) -> Tensor:
    """Each image by its own ``sigma``; 0 leaves it alone."""
    # exp(-t) I_n(t), the Gaussian of a grid. Like Pillow's boxes, it has the variance t however small that is.
    angles = (torch.arange(32, device=pixels.device) + 0.5) * torch.pi / 32
    waves = torch.cos(angles[:, None] * torch.arange(-_REACH, _REACH + 1, device=pixels.device))
    kernel = (torch.exp(sigma[:, None] ** 2 * (angles.cos() - 1))[..., None] * waves).sum(1)
    kernel = (kernel / kernel.sum(1, keepdim=True)).repeat_interleave(3, 0)[:, None]
    planes = F.pad(pixels, [_REACH] * 4, mode="replicate").flatten(0, 1)[None]
    for shaped in (kernel[:, :, None], kernel[..., None]):
        planes = F.conv2d(planes, shaped, groups=len(kernel))
    return planes.view_as(pixels)
