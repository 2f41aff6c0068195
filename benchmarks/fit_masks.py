"""Fits the weights of ``segment/weighing.py`` and ``store/doubt.py``, on the half of the labelled photos that chooses.

    python benchmarks/fit_masks.py DATA

DATA is the folder that ``labelled_objects.py`` reads. ``masks.py`` reports on the other half.
"""

import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from labelled_objects import OBJECT, SETS, UNKNOWN, Labelled, as_photos, ious, labelled_half
from PIL import Image
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression

from nbsupport import build_store
from nbsupport.photos.reader import capped
from nbsupport.segment import get_segmentation
from nbsupport.segment.careful import GRID, MOST_OVERLAP, Masks, chances_to_be_main, with_other_instances
from nbsupport.segment.prompts import class_prompts
from nbsupport.segment.separator import Finder
from nbsupport.store.rows import signs_of_doubt

Weights = dict[str, float]


@dataclass(frozen=True)
class Example:
    """A labelled photo, with the masks that were proposed for it."""

    photo: Labelled
    masks: Masks


@torch.inference_mode()
def examples_of(photos: Sequence[Labelled]) -> list[Example]:
    settings = get_segmentation("careful", threshold=0)
    finder = Finder(settings, [], torch.device("cpu"))
    examples = []
    for photo in photos:
        pixels = np.asarray(capped(Image.open(photo.path).convert("RGB"), settings.max_side))
        prompts = class_prompts([photo.class_name], settings.prompt, 1, tidy=True)
        ((proposals,),) = finder.propose([pixels], finder.detector([pixels], prompts))
        examples.append(Example(photo, Masks(proposals)))
    return examples


def logistic_weights(signs: pd.DataFrame, truth: Any, importance: Any = None) -> Weights:
    """Returns the weights of a logistic regression, which is shrunk as if every sign had the same spread."""
    signs = signs.drop(columns="constant")
    model = LogisticRegression(C=0.3).fit((signs - signs.mean()) / signs.std(), truth, importance)
    weights = model.coef_[0] / signs.std()
    return {"constant": model.intercept_[0] - weights @ signs.mean(), **weights}


def fit_object(examples: Sequence[Example]) -> Weights:
    """Returns the weights under which a softmax over each photo's masks favours those with the highest IoU."""
    signs = [pd.DataFrame(example.masks.of_the_object()) for example in examples]
    spread = pd.concat(signs).std()
    scaled = [(of_photo / spread).to_numpy() for of_photo in signs]
    overlaps = [np.array([example.photo.iou(grid) for grid in example.masks.grids]) for example in examples]

    def loss(weights: np.ndarray) -> float:
        pairs = zip(scaled, overlaps, strict=True)
        return weights @ weights - sum(iou.max() * softmax(10 * iou) @ log_softmax(x @ weights) for x, iou in pairs)

    return dict(minimize(loss, np.zeros(len(spread))).x / spread)


def fit_instance(examples: Sequence[Example], of_object: Weights) -> Weights:
    """Returns the weights that tell whether a mask beside the main one lies on the class. Boxes cannot say."""
    tables = []
    for example in examples:
        if example.photo.labels is None:
            continue
        masks, truth = example.masks, example.photo.truth((GRID, GRID)).ravel()
        main = int(chances_to_be_main(masks, of_object).argmax())
        added = masks.cells * (1 - masks.cells[main])
        table = pd.DataFrame(masks.of_another_instance(main))
        table["is_right"] = added @ (truth == OBJECT) > 0.6 * (added @ (truth != UNKNOWN))
        table["importance"] = np.sqrt((masks.areas / masks.areas[main]).clip(max=1))
        tables.append(table[added.sum(axis=1) > (1 - MOST_OVERLAP) * masks.areas])
    table = pd.concat(tables)
    is_right, importance = table.pop("is_right"), table.pop("importance")
    return logistic_weights(table, is_right, importance)


def outcomes(examples: Sequence[Example], of_object: Weights, of_instance: Weights) -> pd.DataFrame:
    """Returns a row per photo: the signs of a mistake, and the ``iou`` of the chosen masks."""
    rows = []
    for example in examples:
        chances = chances_to_be_main(example.masks, of_object)
        chosen = with_other_instances(example.masks, int(chances.argmax()), of_instance)
        iou = example.photo.iou(example.masks.grids[chosen].max(axis=0))
        rows.append(example.masks.of_a_mistake(chosen, chances) | {"iou": iou})
    return pd.DataFrame(rows)


def fit_weighing(examples: Sequence[Example]) -> dict[str, Weights]:
    of_object = fit_object(examples)
    of_instance = fit_instance(examples, of_object)
    table = outcomes(examples, of_object, of_instance)
    is_wrong = table.pop("iou") < 0.5
    return {"object": of_object, "instance": of_instance, "mistake": logistic_weights(table, is_wrong)}


def fit_doubt(sets: Sequence[Sequence[Labelled]]) -> Weights:
    """Returns the weights that find the wrong masks of ``fast`` from what its rows hold."""
    tables = []
    for labelled in sets:
        with tempfile.TemporaryDirectory() as scratch:
            store = build_store(as_photos(labelled, Path(scratch, "photos")), Path(scratch, "store"))
            columns = ["width", "height", "left", "top", "right", "bottom", "ratio", "detection_score"]
            table = pd.DataFrame(signs_of_doubt(pa.table({name: store.column(name) for name in columns})))
            table["is_wrong"] = ious(labelled, store) < 0.5
            tables.append(table[store.has_cutout()])
    table = pd.concat(tables)
    is_wrong = table.pop("is_wrong")
    return logistic_weights(table, is_wrong)


def show(name: str, weights: Mapping[str, float]) -> None:
    print(name, {sign: round(float(weight), 2) for sign, weight in weights.items()}, flush=True)


if __name__ == "__main__":
    halves = [labelled_half(Path(sys.argv[1]), name, "choose") for name in SETS]
    for step, fitted in fit_weighing(examples_of([photo for half in halves for photo in half])).items():
        show(step, fitted)
    show("doubt of other presets", fit_doubt(halves))
