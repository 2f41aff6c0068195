"""A recipe's augmentation after the crop: colour per sample, then erasing and mixing per batch."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from timm.data import Mixup
from timm.data.random_erasing import RandomErasing
from torch import Tensor
from torch.nn import functional as F

from nbsupport.models.classifier import Classifier
from nbsupport.train.recipes import Recipe


def colour_transform(recipe: Recipe) -> Callable[[Tensor], Tensor] | None:
    """Returns the recipe's colour augmentation of a uint8 image [3, H, W], or None if it has none."""
    if recipe.photometric == "none" and not recipe.jitter:
        return None
    from nbsupport.train.colour import colour_steps  # which imports Numba

    return partial(_in_turn, colour_steps(recipe))


def _in_turn(steps: Sequence[Callable[[np.ndarray], np.ndarray]], image: Tensor) -> Tensor:
    pixels = image.contiguous().numpy()
    for step in steps:
        pixels = step(pixels)
    return torch.from_numpy(pixels)


def augment_batch(images: Tensor, labels: Tensor, recipe: Recipe, model: Classifier) -> tuple[Tensor, Tensor]:
    """Returns the uint8 images as floats in [0, 1], erased and mixed, and their class weights [B, C], unsmoothed."""
    images = images / 255
    targets = labels if labels.ndim == 2 else F.one_hot(labels, len(model.classes)).float()
    if recipe.erasing:
        erase = RandomErasing(recipe.erasing, mode="pixel", device=images.device)
        images = erase(model.normalise(images)) * model.std + model.mean  # the noise is N(0, 1) after normalisation
    if recipe.mixup or recipe.cutmix:
        # timm mixes only hard labels. Labelling each sample with its position returns the mixing matrix instead.
        mix = Mixup(recipe.mixup, recipe.cutmix, label_smoothing=0, num_classes=len(images))
        images, shares = mix(images, torch.arange(len(images), device=images.device))
        targets = shares @ targets
    return images, targets
