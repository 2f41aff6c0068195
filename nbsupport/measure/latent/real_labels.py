"""ImageNet-ReaL (Beyer et al., 2020): a validation photo has a set of right labels, or none."""

import json
import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import numpy as np

from nbsupport.photos.names import imagenet_lineages


@cache
def real_labels() -> list[list[int]]:
    """Returns timm's copy of the labels. Entry ``i`` belongs to validation photo ``i + 1``."""
    return json.loads(files("timm.data").joinpath("_info", "imagenet_real_labels.json").read_bytes())


def real_accuracy(keys: Sequence[str], predictions: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """Returns the ReaL accuracy of each column of ``predictions`` [photos, K], over the photos that have a label.

    It is NaN unless all are ImageNet's validation photos and classes.
    """
    undefined = np.full(predictions.shape[1], np.nan)
    numbers = [_validation_number(key) for key in keys]
    imagenet_index = {wnid: index for index, wnid in enumerate(imagenet_lineages())}
    if None in numbers or any(name not in imagenet_index for name in classes):
        return undefined
    predicted = np.array([imagenet_index[name] for name in classes])[predictions]
    right = []
    for answers, number in zip(predicted, numbers, strict=True):
        assert number is not None
        labels = real_labels()[number - 1]
        if labels:
            right.append(np.isin(answers, labels))
    return np.mean(right, axis=0) if right else undefined


def _validation_number(key: str) -> int | None:
    """Returns which of ImageNet's validation photos this is, from 1, or None if it is none of them."""
    match = re.search(r"ILSVRC2012_val_(\d{8})", key)
    if match and 1 <= int(match[1]) <= 50_000:
        return int(match[1])
    return None
