"""timm's RandAugment for a whole batch on the device. timm itself chooses each sample's operations."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from PIL import Image
from timm.data import rand_augment_transform
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.v2 import functional as pictures

from nbsupport.gpu_renderer.enhancing import away_from, grey, mean_grey

MEAN_COLOUR = (124, 116, 104)  # ImageNet's, which fills the corners that rotations leave
_LAYERS = 2
VALUES = 2 * _LAYERS  # of a sample
_NOTHING = -1


def timms_rand_augment() -> Any:
    """Returns DeiT's RandAugment, for a Pillow image."""
    details = {"img_mean": MEAN_COLOUR, "interpolation": Image.Resampling.BICUBIC}
    return rand_augment_transform(f"rand-m9-n{_LAYERS}-mstd0.5-inc1", details)


def draw_operations() -> list[float]:
    """Returns one sample's values: the number and the amount of each operation."""
    chosen = _recorder()([])
    return chosen + [_NOTHING] * (VALUES - len(chosen))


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


def _grid(images: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the x and y of the pixels' centres, as shares of the side."""
    centres = (torch.arange(images.shape[-1], device=images.device) + 0.5) / images.shape[-1]
    return centres, centres[:, None]


def _moved(
    sources: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]], images: Tensor, amount: Tensor
) -> Tensor:
    """``sources(x, y, amount)`` says where each pixel comes from. The cubic is a little softer than Pillow's."""
    places = torch.stack(torch.broadcast_tensors(*sources(*_grid(images), amount)), -1)  # [B, 1, H, H, 2]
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
