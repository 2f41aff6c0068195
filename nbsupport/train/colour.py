"""A recipe's colour augmentation of one sample, on the CPU. Pictures are uint8 arrays [3, H, W].

The random values and the pixels are those of timm and torchvision on Pillow images. Pillow's slowest operations are
compiled by Numba, rounding and all.
"""

import math
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
from numba import njit
from PIL import Image
from torch import Tensor
from torchvision import transforms

from nbsupport.plumbing.devices import compiled
from nbsupport.recombine.gpu_colour import MEAN_COLOUR, timms_rand_augment
from nbsupport.train.recipes import Recipe

Step = Callable[[np.ndarray], np.ndarray]
_ONE = 1 << 24  # a weight of 1 in the blur


def colour_steps(recipe: Recipe) -> list[Step]:
    steps: list[Step] = []
    if recipe.photometric == "three_augment":
        steps.append(_three_augment)
    if recipe.photometric == "randaugment":
        steps.append(_rand_augment())
    if recipe.photometric == "torchvision_randaugment":
        steps.append(partial(_through_pillow, transforms.RandAugment(num_ops=3, magnitude=9)))
    if recipe.jitter:
        steps.append(partial(_jitter, recipe.jitter))
    return steps


def apply_steps(steps: list[Step], image: Tensor) -> Tensor:
    pixels = image.contiguous().numpy()
    for step in steps:
        pixels = step(pixels)
    return torch.from_numpy(pixels)


def _three_augment(image: np.ndarray) -> np.ndarray:
    choice = random.randrange(3)
    if choice == 0:
        return np.repeat(grey(image)[None], 3, axis=0)
    if choice == 1:
        return np.minimum(image, ~image)  # solarised from 128 up
    return blur(image, random.uniform(0.2, 2))


def _jitter(strength: float, image: np.ndarray) -> np.ndarray:
    span = [1 - strength, 1 + strength]
    order, *factors = transforms.ColorJitter.get_params(span, span, span, None)
    changes = [brightness, contrast, saturation]
    for kind in order.tolist():
        if kind < len(changes):  # the fourth is the hue
            image = changes[kind](image, factors[kind])
    return image


def _rand_augment() -> Step:
    """timm chooses the operations and their strengths. Those that have a faster form here take it."""
    augment = timms_rand_augment()
    for operation in augment.ops:
        if operation.name in _FASTER:
            operation.aug_fn = _FASTER[operation.name]
        else:
            wrapper = _through_table if operation.name in _BY_LEVEL else _through_pillow
            operation.aug_fn = partial(wrapper, partial(operation.aug_fn, **operation.kwargs))
        operation.kwargs = {}
    return augment


def _through_pillow(operation: Callable[..., Image.Image], image: np.ndarray, *arguments: Any) -> np.ndarray:
    changed = operation(Image.merge("RGB", [Image.fromarray(plane) for plane in image]), *arguments)
    return np.stack([np.asarray(plane) for plane in changed.split()])


def _through_table(operation: Callable[..., Image.Image], image: np.ndarray, *arguments: Any) -> np.ndarray:
    table = operation(Image.fromarray(np.arange(256, dtype=np.uint8)[None]), *arguments)
    return cv2.LUT(image.reshape(3, -1), np.asarray(table)).reshape(image.shape)


def _shear_x(image: np.ndarray, slope: float) -> np.ndarray:
    return slide_rows(image, 0.0, slope, MEAN_COLOUR)


def _translate_x(image: np.ndarray, share: float) -> np.ndarray:
    return slide_rows(image, share * image.shape[2], 0.0, MEAN_COLOUR)


def _downward(operation: Callable[[np.ndarray, float], np.ndarray], image: np.ndarray, amount: float) -> np.ndarray:
    return transposed(operation(transposed(image), amount))


@compiled("uint8[:, :, ::1]")
def grey(image: np.ndarray) -> np.ndarray:
    """Returns each pixel's luma, [H, W]."""
    red, green, blue = image[0].ravel(), image[1].ravel(), image[2].ravel()
    luma = np.empty(len(red), np.uint8)
    for pixel in range(len(luma)):
        luma[pixel] = np.uint32(19595 * red[pixel] + 38470 * green[pixel] + 7471 * blue[pixel] + 32768) >> 16
    return luma.reshape(image.shape[1:])


def brightness(image: np.ndarray, factor: float) -> np.ndarray:
    return _away_from(np.zeros_like(image[0]), image, np.float32(factor))


def contrast(image: np.ndarray, factor: float) -> np.ndarray:
    mean = int(cv2.mean(grey(image))[0] + 0.5)
    return _away_from(np.full_like(image[0], mean), image, np.float32(factor))


def saturation(image: np.ndarray, factor: float) -> np.ndarray:
    return _away_from(grey(image), image, np.float32(factor))


@njit
def _level(value: float) -> np.int32:
    return min(max(np.int32(value), np.int32(0)), np.int32(255))


@compiled("uint8[:, ::1], uint8[:, :, ::1], float32")
def _away_from(plain: np.ndarray, image: np.ndarray, factor: np.float32) -> np.ndarray:
    """Returns the image with each plane's distance from ``plain``, [H, W], multiplied by ``factor``."""
    changed = np.empty_like(image)
    origins = plain.ravel()
    for channel in range(3):
        before, after = image[channel].ravel(), changed[channel].ravel()
        for pixel in range(len(origins)):
            origin = np.float32(origins[pixel])
            after[pixel] = _level(origin + factor * (np.float32(before[pixel]) - origin))
    return changed


def blur(image: np.ndarray, sigma: float) -> np.ndarray:
    """Returns nearly a Gaussian blur: three box blurs across and three down, of a radius that need not be whole."""
    variance = sigma**2 / 3
    whole = math.floor((math.sqrt(12 * variance + 1) - 1) / 2)
    part = (2 * whole + 1) * (whole * (whole + 1) - 3 * variance) / (6 * (variance - (whole + 1) ** 2))
    inner = int(_ONE / (2 * (whole + part) + 1))
    outer = (_ONE - (2 * whole + 1) * inner) // 2
    for _ in ("across", "down"):
        image = transposed(image)
        for _ in range(3):
            image = _box_blur_down(image, whole, np.uint32(inner), np.uint32(outer))
    return image


@compiled("uint8[:, :, ::1], int64, uint32, uint32")
def _box_blur_down(image: np.ndarray, radius: int, inner: np.uint32, outer: np.uint32) -> np.ndarray:
    """The rows within ``radius`` have the weight ``inner``, and the next on each side ``outer``."""
    _, height, width = image.shape
    blurred = np.empty_like(image)
    for channel in range(3):
        plane = image[channel]
        sums = np.zeros(width, np.uint16)
        for row in range(-radius, radius + 1):
            for column in range(width):
                sums[column] += plane[min(max(row, 0), height - 1), column]
        for row in range(height):
            above, below = plane[max(row - radius - 1, 0)], plane[min(row + radius + 1, height - 1)]
            leaving, result = plane[max(row - radius, 0)], blurred[channel, row]
            for column in range(width):
                total = inner * sums[column] + outer * (above[column] + below[column])
                result[column] = np.uint32(total + _ONE // 2) // _ONE
                sums[column] += below[column] - leaving[column]
    return blurred


def transposed(image: np.ndarray) -> np.ndarray:
    turned = np.empty((3, image.shape[2], image.shape[1]), np.uint8)
    for plane, into in zip(image, turned, strict=True):
        cv2.transpose(plane, into)
    return turned


@njit
def _cubic(a: float, b: float, c: float, d: float, t: float) -> float:
    """Returns the value at ``t`` of the way from ``b`` to ``c``: Keys' cubic with the parameter -1."""
    return b + t * (c - a + t * (2 * (a - b) + c - d + t * (b - a - c + d)))


@compiled("uint8[:, :, ::1], float64, float64, UniTuple(int64, 3)")
def slide_rows(image: np.ndarray, shift: float, slope: float, fill: tuple[int, int, int]) -> np.ndarray:
    """Returns a translation or a shear: the row at height y is read from ``shift + slope * y`` on, bicubically."""
    _, height, width = image.shape
    slid = np.empty_like(image)
    line = np.empty(width + 4)
    for row in range(height):
        distance = shift + slope * (row + 0.5)
        whole = math.floor(distance)
        first = min(max(math.ceil(-distance - 0.5), 0), width)  # the columns that the image still covers
        stop = min(max(math.ceil(width - distance - 0.5), first), width)
        for channel in range(3):
            source, result = image[channel, row], slid[channel, row]
            for column in range(width):
                line[column + 2] = source[column]
                result[column] = fill[channel]
            line[0] = line[1] = source[0]
            line[-1] = line[-2] = source[-1]
            taps, covered = line[first + whole + 1 :], result[first:stop]
            for at in range(len(covered)):
                covered[at] = _level(_cubic(taps[at], taps[at + 1], taps[at + 2], taps[at + 3], distance - whole))
    return slid


# These do the same to a level wherever it is, so Pillow need only see each level once.
_BY_LEVEL = {"Invert", "PosterizeIncreasing", "SolarizeIncreasing", "SolarizeAdd"}
_FASTER: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "BrightnessIncreasing": brightness,
    "ContrastIncreasing": contrast,
    "ColorIncreasing": saturation,
    "ShearX": _shear_x,
    "ShearY": partial(_downward, _shear_x),
    "TranslateXRel": _translate_x,
    "TranslateYRel": partial(_downward, _translate_x),
}
