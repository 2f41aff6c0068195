"""Colour augmentation for a whole batch on the device, with the random values that the CPU would draw."""

import random
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision import transforms

from nbsupport.gpu_renderer.enhancing import away_from, grey, mean_grey
from nbsupport.gpu_renderer.rand_augment import VALUES, apply_operations, draw_operations
from nbsupport.plumbing.seeds import reseed, seeded
from nbsupport.recombine import RecombinedDataset

Request = tuple[int, int, int]  # index, draw, epoch
_GREY, _SOLARISE, _BLUR, _NOTHING = range(4)
_BRIGHTNESS, _CONTRAST, _SATURATION, _HUE = range(4)  # as torchvision numbers them
_REACH = 6  # three times the widest blur


@dataclass(frozen=True)
class Colour:
    """A recipe's colour augmentation. The workers draw its values, and the device applies them."""

    three_augment: bool
    jitter: float
    rand_augment: bool = False

    def draw(self, data: RecombinedDataset, requests: list[Request]) -> Tensor:
        """Returns a row of values for each of these samples."""
        rows = []
        with seeded("batch"):  # once, since putting the generators back costs more than a sample's draws
            for index, draw, epoch in requests:
                reseed("transform", data.seed, epoch, data.scenes.item(index), draw)
                rows.append((draw_operations() if self.rand_augment else []) + self._draw_others())
        return torch.tensor(rows, dtype=torch.float32)

    def _draw_others(self) -> list[float]:
        """Returns 3-Augment's choice and blur, then the kind and factor of each jitter."""
        choice = random.randrange(3) if self.three_augment else _NOTHING
        sigma = random.uniform(0.2, 2) if choice == _BLUR else 0
        values = [choice, sigma]
        if self.jitter:
            span = [1 - self.jitter, 1 + self.jitter]
            order, *factors = transforms.ColorJitter.get_params(span, span, span, None)
            for kind in order.tolist():
                if kind != _HUE:
                    values += [kind, factors[kind]]
        return values

    def apply(self, images: Tensor, values: Tensor) -> Tensor:
        """Returns the uint8 images [B, 3, H, W], each changed by its row of ``values``, which are on the CPU."""
        if self.rand_augment:
            images = apply_operations(images, values[:, :VALUES])
            values = values[:, VALUES:]
        if not self.three_augment and not self.jitter:
            return images
        pixels = images.float()
        choice, sigma, *jitters = values.to(images.device, non_blocking=images.is_cuda).T[..., None, None, None]
        if self.three_augment:
            pixels = torch.where(choice == _GREY, grey(pixels), _blur(pixels, sigma.flatten()))
            pixels = torch.where((choice == _SOLARISE) & (images >= 128), 255 - pixels, pixels).round_()
        for kind, factor in zip(jitters[::2], jitters[1::2], strict=True):
            # Brightness moves away from black, contrast from the mean grey, and saturation from each pixel's grey.
            greys = grey(pixels)
            level = torch.where(kind == _CONTRAST, mean_grey(greys), 0)
            pixels = away_from(torch.where(kind == _SATURATION, greys, level), pixels, factor)
        return pixels.to(torch.uint8)


def _blur(pixels: Tensor, sigma: Tensor) -> Tensor:
    """Returns each image blurred by its own ``sigma``. 0 leaves it alone."""
    # exp(-t) I_n(t), the Gaussian of a grid. Like Pillow's boxes, it has the variance t however small that is.
    angles = (torch.arange(32, device=pixels.device) + 0.5) * torch.pi / 32
    waves = torch.cos(angles[:, None] * torch.arange(-_REACH, _REACH + 1, device=pixels.device))
    kernel = (torch.exp(sigma[:, None] ** 2 * (angles.cos() - 1))[..., None] * waves).sum(1)
    kernel = (kernel / kernel.sum(1, keepdim=True)).repeat_interleave(3, 0)[:, None]
    planes = F.pad(pixels, [_REACH] * 4, mode="replicate").flatten(0, 1)[None]
    for shaped in (kernel[:, :, None], kernel[..., None]):
        planes = F.conv2d(planes, shaped, groups=len(kernel))
    return planes.view_as(pixels)
