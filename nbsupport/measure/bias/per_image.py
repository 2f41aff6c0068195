"""Turns the tensors of an audit's passes into tables with a row per image."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from nbsupport.measure.bias.conditions import Composites, Condition, RealPhotos
from nbsupport.measure.bias.passes import Question, Results, Subject
from nbsupport.models.matching import match_outputs
from nbsupport.photos.background_benchmarks import imagenet9_groups

_PREDICTIONS = ["model", "condition", "key", "class", "draw", "prediction", "confidence", "correct"]
_FOCUS = ["model", "method", "key", "class", "area", "focus", "empty_map"]
_EXAMPLES = 6


def examples(photos: int) -> list[int]:
    """Returns the numbers of a few evenly spread photos, whose maps are kept to be shown."""
    return sorted({int((example + 0.5) * photos / _EXAMPLES) for example in range(_EXAMPLES)})


def prediction_table(
    questions: Sequence[Question], subjects: Sequence[Subject], answers: Sequence[Mapping[str, Results]]
) -> pd.DataFrame:
    """Returns a row per model and readable picture. ``answers`` has each subject's results for each question."""
    tables = []
    for question, results in zip(questions, answers, strict=True):
        for subject in subjects:
            tables.append(_predictions(question.condition, subject, results[subject.name]))
    if not tables:
        return pd.DataFrame(columns=_PREDICTIONS)
    return pd.concat(tables, ignore_index=True)


def focus_table(
    condition: Composites | None, methods: Sequence[str], attributions: Mapping[str, Results]
) -> pd.DataFrame:
    """Returns a row per model, method and photo, or no rows if no condition was explained."""
    if condition is None:
        return pd.DataFrame(columns=_FOCUS)
    items = _items(condition)
    tables = []
    for model, results in attributions.items():
        for method in methods:
            table = items.assign(
                model=model,
                method=method,
                area=results["area"].numpy(),
                focus=results[f"focus_{method}"].numpy(),
                empty_map=results[f"empty_{method}"].numpy(),
            )
            tables.append(table)
    return pd.concat(tables, ignore_index=True)[_FOCUS]


def _classes(condition: Condition) -> list[str]:
    return condition.store.classes if isinstance(condition, Composites) else condition.photos.classes


def _items(condition: Condition) -> pd.DataFrame:
    """Returns a row per picture of the condition, with its ``key``, ``label``, ``class`` and ``draw``."""
    if isinstance(condition, Composites):
        scenes = condition.scenes.repeat(condition.draws)
        keys = condition.store.column("key").take(scenes).to_pylist()
        labels = condition.store.geometry.label[scenes]
        draws = np.arange(len(scenes)) % condition.draws
    else:
        keys = condition.photos.keys
        labels = np.array(condition.photos.labels)
        draws = np.zeros(len(keys), int)
    return pd.DataFrame({"key": keys, "label": labels, "class": np.array(_classes(condition))[labels], "draw": draws})


def _predictions(condition: Condition, subject: Subject, results: Results) -> pd.DataFrame:
    items = _items(condition)
    classes = _classes(condition)
    labels = items.label.to_numpy()
    predicted = results["prediction"].numpy()
    if isinstance(condition, RealPhotos) and condition.is_imagenet9:
        correct = _imagenet9_labels(subject, classes)[predicted] == labels
    else:
        output_of_label = np.array(match_outputs(classes, subject.model.classes, subject.name))
        correct = predicted == output_of_label[labels]
    rows = items.assign(
        model=subject.name,
        condition=condition.name,
        prediction=np.array(subject.model.classes)[predicted],
        confidence=results["confidence"].numpy(),
        correct=correct,
    )
    rows = rows[_PREDICTIONS]
    if "log_probability" in results:
        rows = rows.assign(log_probability=results["log_probability"].numpy())
    return rows[results["readable"].numpy()]


def _imagenet9_labels(subject: Subject, classes: list[str]) -> np.ndarray:
    """Returns the label among the nine ``classes`` of each of the model's outputs. One outside them gets -1."""
    groups = imagenet9_groups()
    outputs = match_outputs(list(groups), subject.model.classes, subject.name)
    labels = np.full(len(subject.model.classes), -1)
    labels[outputs] = [classes.index(group) for group in groups.values()]
    return labels
