"""A recipe's augmentation after the crop: colour per sample, then erasing and mixing per batch."""

import random
from collections.abc import Callable

import torch
from PIL import Image, ImageFilter, ImageOps
from timm.data import Mixup, rand_augment_transform
from timm.data.random_erasing import RandomErasing
from torch import Tensor
from torch.nn import functional as F
from torchvision import transforms

from nbsupport.models.classifier import Classifier
from nbsupport.train.recipes import Recipe

_MEAN_COLOUR = (124, 116, 104)  # ImageNet's, which fills the corners that RandAugment's rotations leave


def three_augment(image: Image.Image) -> Image.Image:
    choice = random.randrange(3)
    if choice == 0:
        return image.convert("L").convert("RGB")
    if choice == 1:
        return ImageOps.solarize(image, 128)
    return image.filter(ImageFilter.GaussianBlur(random.uniform(0.2, 2)))


def colour_transform(recipe: Recipe) -> Callable[[Tensor], Tensor] | None:
    """Returns the recipe's colour augmentation of a uint8 image [3, H, W], or None if it has none."""
    steps: list[Callable[[Image.Image], Image.Image]] = []
    if recipe.photometric == "three_augment":
        steps.append(three_augment)
    if recipe.photometric == "randaugment":
        details = {"img_mean": _MEAN_COLOUR, "interpolation": Image.Resampling.BICUBIC}
        steps.append(rand_augment_transform("rand-m9-mstd0.5-inc1", details))
    if recipe.photometric == "torchvision_randaugment":
        steps.append(transforms.RandAugment(num_ops=3, magnitude=9))
    if recipe.jitter:
        steps.append(transforms.ColorJitter(recipe.jitter, recipe.jitter, recipe.jitter))
    return transforms.Compose([transforms.ToPILImage(), *steps, transforms.PILToTensor()]) if steps else None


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
