"""Turns the tensors of an audit's passes into tables with a row per image."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from nbsupport.measure.bias.conditions import Composites, Condition
from nbsupport.measure.bias.passes import Results, Subject
from nbsupport.models.matching import match_outputs
from nbsupport.photos.background_benchmarks import imagenet9_groups

_PREDICTIONS = ["model", "condition", "key", "class", "draw", "prediction", "confidence", "correct"]
_FOCUS = ["model", "method", "key", "class", "area", "focus", "empty_map"]


def examples(photos: int) -> list[int]:
    """The photos whose maps are kept, to be shown."""
    return sorted({int((i + 0.5) * photos / 6) for i in range(6)})


def _items(condition: Condition) -> tuple[pd.DataFrame, np.ndarray, list[str]]:
    """Each item's key, class and draw; its label; and the classes that labels index."""
    if isinstance(condition, Composites):
        scenes, classes = condition.scenes.repeat(condition.draws), condition.store.classes
        keys, labels = condition.store.column("key").take(scenes).to_pylist(), condition.store.geometry.label[scenes]
        draws = np.arange(len(scenes)) % condition.draws
    else:
        keys, labels, classes = condition.photos.keys, np.array(condition.photos.labels), condition.photos.classes
        draws = np.zeros(len(keys), int)
    return pd.DataFrame({"key": keys, "class": np.array(classes)[labels], "draw": draws}), labels, classes


def predictions(condition: Condition, subject: Subject, results: Results) -> pd.DataFrame:
    items, labels, classes = _items(condition)
    predicted, outputs = results["prediction"].numpy(), subject.model.classes
    if condition.name.startswith("imagenet9"):
        groups = imagenet9_groups()
        group_of = np.full(len(outputs), -1)  # an answer outside the nine classes is wrong
        group_of[match_outputs(list(groups), outputs, subject.name)] = [classes.index(g) for g in groups.values()]
        correct = group_of[predicted] == labels
    else:
        correct = predicted == np.array(match_outputs(classes, outputs, subject.name))[labels]
    rows = items.assign(
        model=subject.name,
        condition=condition.name,
        prediction=np.array(outputs)[predicted],
        confidence=results["confidence"].numpy(),
        correct=correct,
    )
    return rows.loc[results["readable"].numpy(), _PREDICTIONS]


def joined(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=_PREDICTIONS)


def focus(condition: Composites | None, methods: Sequence[str], explained: Mapping[str, Results]) -> pd.DataFrame:
    if condition is None:
        return pd.DataFrame(columns=_FOCUS)
    items = _items(condition)[0]
    tables = [
        items.assign(
            model=model,
            method=method,
            area=results["area"].numpy(),
            focus=results[f"focus_{method}"].numpy(),
            empty_map=results[f"empty_{method}"].numpy(),
        )
        for model, results in explained.items()
        for method in methods
    ]
    return pd.concat(tables, ignore_index=True)[_FOCUS]
