"""A recipe's augmentation of one sample after its crop. Pictures are uint8 arrays [3, H, W].

The random values and the pixels are those of timm and torchvision on Pillow images, at a fraction of the cost.
"""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import numpy as np
from PIL import Image
from torchvision import transforms

from nbsupport.gpu_renderer.rand_augment import MEAN_COLOUR, timms_rand_augment
from nbsupport.train import pixel_kernels as kernels
from nbsupport.train.recipes import Recipe

Step = Callable[[np.ndarray], np.ndarray]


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


def _three_augment(image: np.ndarray) -> np.ndarray:
    choice = random.randrange(3)
    if choice == 0:
        return np.repeat(kernels.grey(image)[None], 3, axis=0)
    if choice == 1:
        return np.minimum(image, ~image)  # solarised from 128 up
    return kernels.blur(image, random.uniform(0.2, 2))


def _jitter(strength: float, image: np.ndarray) -> np.ndarray:
    span = [1 - strength, 1 + strength]
    order, *factors = transforms.ColorJitter.get_params(span, span, span, None)
    changes = [kernels.brightness, kernels.contrast, kernels.saturation]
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
    return kernels.slide_rows(image, 0.0, slope, MEAN_COLOUR)


def _translate_x(image: np.ndarray, share: float) -> np.ndarray:
    return kernels.slide_rows(image, share * image.shape[2], 0.0, MEAN_COLOUR)


def _downward(operation: Callable[[np.ndarray, float], np.ndarray], image: np.ndarray, amount: float) -> np.ndarray:
    return kernels.transposed(operation(kernels.transposed(image), amount))


# These do the same to a level wherever it is, so Pillow need only see each level once.
_BY_LEVEL = {"Invert", "PosterizeIncreasing", "SolarizeIncreasing", "SolarizeAdd"}
_FASTER: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "BrightnessIncreasing": kernels.brightness,
    "ContrastIncreasing": kernels.contrast,
    "ColorIncreasing": kernels.saturation,
    "ShearX": _shear_x,
    "ShearY": partial(_downward, _shear_x),
    "TranslateXRel": _translate_x,
    "TranslateYRel": partial(_downward, _translate_x),
}
