"""Which samples each step sees. The order is a function of the seed and the step, so a run can resume anywhere."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torch import nn
from torch.utils.data import Dataset

from nbsupport.plumbing.errors import InputError
from nbsupport.train.recipes import Recipe

Request = tuple[int, int, int]  # index, draw, epoch


class Requests(Dataset):
    """The epoch travels with each request, so workers can read ahead across the end of an epoch."""

    def __init__(self, load: Callable[[int, int, int], Any]) -> None:
        self.load = load

    def __getitem__(self, request: Request) -> Any:
        return self.load(*request)


def steps_per_epoch(samples: int, recipe: Recipe) -> int:
    if samples < recipe.batch_size:
        raise InputError(f"batch_size is {recipe.batch_size}, but there are only {samples} training photos. Lower it.")
    return samples // recipe.batch_size


def device_batch(recipe: Recipe, most: int, group: int = 1, world: int = 1) -> int:
    """Returns the largest part that has at most ``most`` samples, and gives ``world`` processes as many parts each."""
    unit = math.lcm(2 if recipe.mixup or recipe.cutmix else 1, group)
    sizes = range(unit, max(min(most, recipe.batch_size), unit) + 1, unit)
    if recipe.batch_size % (unit * world):
        raise InputError(
            f"batch_size is {recipe.batch_size}, but {world} processes need a multiple of {unit * world}. "
            "Change the number of processes."
        )
    return max(size for size in sizes if recipe.batch_size % (size * world) == 0)


def split_changes_result(network: nn.Module, recipe: Recipe) -> bool:
    """Whether a step depends on how its batch is cut into parts, beyond rounding.

    Batch norm and mixing act within a part, and erasing, dropout and drop path draw their random numbers for one.
    """
    if recipe.mixup or recipe.cutmix or recipe.erasing:
        return True
    for layer in network.modules():
        rates = [rate for name, rate in vars(layer).items() if name == "p" or "drop" in name]
        if isinstance(layer, nn.modules.batchnorm._BatchNorm) or any(type(rate) is float and rate for rate in rates):
            return True
    return False


def batches(samples: int, recipe: Recipe, seed: int, first_step: int, part: int) -> Iterator[list[Request]]:
    """Yields every batch from ``first_step`` on, in parts of ``part`` samples, without an epoch's partial last one.

    With repeated augmentation an epoch keeps its length, and so sees only a part of the photos.
    """
    steps = steps_per_epoch(samples, recipe)
    for epoch in range(first_step // steps, recipe.epochs):
        order = np.random.RandomState([seed % 2**32, epoch]).permutation(samples)  # its stream is frozen for good
        steps_done = max(first_step - epoch * steps, 0)
        for start in range(steps_done * recipe.batch_size, steps * recipe.batch_size, part):
            places = (divmod(place, recipe.repeats) for place in range(start, start + part))
            yield [(order.item(place), draw, epoch) for place, draw in places]
