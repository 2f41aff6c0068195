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
    """timm's copy. Entry ``i`` belongs to validation photo ``i + 1``."""
    return json.loads(files("timm.data").joinpath("_info", "imagenet_real_labels.json").read_bytes())


def real_accuracy(keys: Sequence[str], predictions: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """For each column of ``predictions`` [photos, K]. NaN unless all are ImageNet's validation photos and classes."""
    numbers = [int(found[1]) for key in keys if (found := re.search(r"ILSVRC2012_val_(\d{8})", key))]
    index_of = {wnid: index for index, wnid in enumerate(imagenet_lineages())}
    right = []
    if len(numbers) == len(keys) and set(classes) <= index_of.keys() and 0 < min(numbers) <= max(numbers) <= 50_000:
        predicted = np.array([index_of[name] for name in classes])[predictions]
        sets = (real_labels()[number - 1] for number in numbers)
        right = [np.isin(row, labels) for row, labels in zip(predicted, sets, strict=True) if labels]
    return np.mean(right, axis=0) if right else np.full(predictions.shape[1], np.nan)
