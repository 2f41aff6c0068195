"""Colour augmentation for a whole batch on the device, with the random values that the CPU would draw.

The hybrid renderer is the CPU's with this in place of its transform, which is half of what a sample costs a worker.
"""

import random
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from PIL import Image
from timm.data import rand_augment_transform
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, default_collate
from torchvision import transforms
from torchvision.transforms.v2 import functional as pictures

from nbsupport.plumbing.seeds import reseed, seeded
from nbsupport.recombine.dataset import RecombinedDataset, Request

MEAN_COLOUR = (124, 116, 104)  # ImageNet's, which fills the corners that rotations leave
_LAYERS = 2
VALUES = 2 * _LAYERS  # of a sample
_SKIPPED = -1  # in place of an operation's number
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


class Uncoloured(Dataset):
    """For a list of requests: the images without their transform, their labels, and their colour values."""

    def __init__(self, data: RecombinedDataset, colour: Colour) -> None:
        self.data = copy(data)
        self.data.transform = None
        self.colour = colour

    def __getitem__(self, requests: list[Request]) -> tuple[Tensor, Tensor, Tensor]:
        images, labels = default_collate([self.data.image_and_label(*request) for request in requests])
        return images, labels, self.colour.draw(self.data, requests)


def coloured_batches(
    data: RecombinedDataset, requests: Iterable[list[Request]], colour: Colour, device: torch.device, workers: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields what ``data`` gives for each list of requests, on the device."""
    pinned = device.type == "cuda"
    loader = DataLoader(Uncoloured(data, colour), None, sampler=requests, num_workers=workers, pin_memory=pinned)
    for images, labels, values in loader:
        yield colour.apply(images.to(device, non_blocking=pinned), values), labels.to(device, non_blocking=pinned)


def grey(pixels: Tensor) -> Tensor:
    return (0.299 * pixels[:, :1] + 0.587 * pixels[:, 1:2] + 0.114 * pixels[:, 2:]).round_()


def mean_grey(greys: Tensor) -> Tensor:
    return greys.mean((1, 2, 3), keepdim=True).round()


def away_from(plain: Tensor, pixels: Tensor, factor: Tensor) -> Tensor:
    """Returns the pixels with their distance from ``plain`` multiplied by ``factor``, as floats."""
    return torch.lerp(plain.float(), pixels.float(), factor).clamp_(0, 255).floor_()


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


# timm's RandAugment. timm itself chooses each sample's operations.


def timms_rand_augment() -> Any:
    """Returns DeiT's RandAugment, for a Pillow image."""
    details = {"img_mean": MEAN_COLOUR, "interpolation": Image.Resampling.BICUBIC}
    return rand_augment_transform(f"rand-m9-n{_LAYERS}-mstd0.5-inc1", details)


def draw_operations() -> list[float]:
    """Returns one sample's values: the number and the amount of each operation."""
    chosen = _recorder()([])
    return chosen + [_SKIPPED] * (VALUES - len(chosen))


@cache
def _recorder() -> Any:
    """Returns a RandAugment that takes a list for the image, and adds to it what it would have done."""

    def record(number: int, chosen: list[float], amount: float = 0, **unused: Any) -> list[float]:
        return [*chosen, number, amount]

    augment = timms_rand_augment()
    for operation in augment.ops:
        operation.aug_fn = partial(record, list(_OPERATIONS).index(operation.name))
    return augment


def apply_operations(images: Tensor, values: Tensor) -> Tensor:
    """Returns the square uint8 images [B, 3, H, H], each changed by its row of ``values``, which are on the CPU."""
    images = images.clone()
    for numbers, amounts in values.T.unflatten(0, (_LAYERS, 2)):
        for number, operation in enumerate(_OPERATIONS.values()):
            chosen = numbers == number
            if chosen.any():
                samples = chosen.nonzero()[:, 0].to(images.device, non_blocking=images.is_cuda)
                amount = amounts[chosen].view(-1, 1, 1, 1).to(images.device, non_blocking=images.is_cuda)
                images[samples] = operation(images[samples], amount).to(torch.uint8)
    return images


def _posterise(images: Tensor, bits: Tensor) -> Tensor:
    gap = (2 ** (8 - bits)).round()
    return images // gap * gap


def _sharpen(images: Tensor, factor: Tensor) -> Tensor:
    return away_from(pictures.adjust_sharpness(images, 0), images, factor)


def _moved(
    sources: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]], images: Tensor, amount: Tensor
) -> Tensor:
    """``sources(x, y, amount)`` says where each pixel comes from. The cubic is a little softer than Pillow's."""
    centres = (torch.arange(images.shape[-1], device=images.device) + 0.5) / images.shape[-1]  # as shares of the side
    places = torch.stack(torch.broadcast_tensors(*sources(centres, centres[:, None], amount)), -1)  # [B, 1, H, H, 2]
    moved = F.grid_sample(images.float(), 2 * places[:, 0] - 1, "bicubic", "border", align_corners=False)
    is_covered = ((places >= 0) & (places < 1)).all(-1)
    fill = torch.tensor(MEAN_COLOUR).view(3, 1, 1).to(images.device, non_blocking=images.is_cuda)
    return torch.where(is_covered, (moved + 0.01).clamp_(0, 255), fill)  # a flat area must not round down


def _turned(x: Tensor, y: Tensor, degrees: Tensor) -> tuple[Tensor, Tensor]:
    cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
    return 0.5 + cos * (x - 0.5) - sin * (y - 0.5), 0.5 + sin * (x - 0.5) + cos * (y - 0.5)


# By timm's names. Each takes uint8 [B, 3, H, H] and amounts [B, 1, 1, 1].
_OPERATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "AutoContrast": lambda images, _: pictures.autocontrast(images),
    "Equalize": lambda images, _: pictures.equalize(images),
    "Invert": lambda images, _: 255 - images,
    "PosterizeIncreasing": _posterise,
    "SolarizeIncreasing": lambda images, threshold: torch.where(images < threshold, images, 255 - images),
    "SolarizeAdd": lambda images, added: torch.where(images < 128, images + added, images),
    "ColorIncreasing": lambda images, factor: away_from(grey(images), images, factor),
    "ContrastIncreasing": lambda images, factor: away_from(mean_grey(grey(images)), images, factor),
    "BrightnessIncreasing": lambda images, factor: (images * factor).clamp_(0, 255),
    "SharpnessIncreasing": _sharpen,
    "Rotate": partial(_moved, _turned),
    "ShearX": partial(_moved, lambda x, y, slope: (x + slope * y, y)),
    "ShearY": partial(_moved, lambda x, y, slope: (x, y + slope * x)),
    "TranslateXRel": partial(_moved, lambda x, y, share: (x + share, y)),
    "TranslateYRel": partial(_moved, lambda x, y, share: (x, y + share)),
}
