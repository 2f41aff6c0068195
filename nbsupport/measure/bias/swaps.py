"""The experiment behind a verdict: each object, at its own place and size, on a friendly and on a hostile background.

The model sorts the backgrounds itself, by what it says of each one alone. A background is *friendly* to a class if it
speaks for that class, and *hostile* if it speaks for the classes that the model confuses with it. So the audited
photos need not share the shortcut, and need no labels for their backgrounds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from torch import Tensor

from nbsupport.measure.bias.answers import Subject, answers_to, score
from nbsupport.measure.bias.pictures import Swapped, swapped_picture
from nbsupport.measure.bias.settings import AuditSettings
from nbsupport.models.classifier import Preprocessing
from nbsupport.store import SceneStore
from nbsupport.train.photo_cache import Cache

_FEWEST_KINDS = 4  # the friendly backgrounds are a quarter of all, or with more classes one class's share
ELSE = "something else"  # the answer of a model that knows more classes than the photos have


@dataclass(frozen=True)
class Swaps:
    """One model's answers on one store. Scenes are given by their index.

    ``pairs`` has a row per object and draw: its ``scene`` and ``class``, the scenes that gave the ``friendly`` and the
    ``hostile`` background, and ``on_friendly`` and ``on_hostile``, the answers. ``lead_friendly`` and ``lead_hostile``
    say by how much the true class's logit is ahead. ``alone`` has the ``answer`` to each background without an object.
    """

    store: SceneStore
    preprocessing: Preprocessing
    pairs: pd.DataFrame
    alone: pd.DataFrame

    def picture(self, background: int, scene: int | None = None) -> Tensor:
        """Returns what the model saw: a background alone, or with the object of ``scene``."""
        return swapped_picture(self.store, self.preprocessing, int(background), None if scene is None else int(scene))


def swap_backgrounds(
    subjects: Sequence[Subject],
    store: SceneStore,
    scenes: np.ndarray,
    draws: int,
    settings: AuditSettings,
    cache: Cache,
) -> dict[str, Swaps]:
    """Returns each model's answers when these scenes swap their backgrounds, ``draws`` times over."""

    def ask(asked: Sequence[Subject], name: str, backgrounds: Any, objects: Any = None) -> dict[str, np.ndarray]:
        pictures = Swapped(name, store, backgrounds.tolist(), None if objects is None else objects.tolist())
        (answers,) = answers_to([score(pictures, settings.restrict)], asked, cache, asked[0].model.device)
        return {model: answers[model]["logits"].astype(float) for model in answers}

    names = np.array([*store.classes, ELSE])
    alone = ask(subjects, "backgrounds alone", scenes)
    at_home = ask(subjects, "objects at home", scenes, scenes) if len(store.classes) > 2 else alone  # or one rival

    swaps = {}
    for subject in subjects:
        of_classes = alone[subject.name][:, :-1]
        odds = np.exp((of_classes - of_classes.max(axis=1, keepdims=True)).clip(min=-300))
        pairs = _pairs(store, scenes, odds, at_home[subject.name][:, :-1], draws, settings.seed)
        truth = store.geometry.label[pairs.scene]
        pairs["class"] = names[truth]
        is_true = np.arange(len(names)) == truth[:, None]
        for kind in ("friendly", "hostile"):
            logits = ask([subject], f"{kind} backgrounds", pairs[kind], pairs.scene)[subject.name]
            pairs[f"on_{kind}"] = names[logits.argmax(axis=1)]
            pairs[f"lead_{kind}"] = logits[is_true] - np.where(is_true, -np.inf, logits).max(axis=1)
        table = pd.DataFrame({"scene": scenes, "class": names[store.geometry.label[scenes]]})
        table = table.assign(answer=names[odds.argmax(axis=1)], confidence=1 / odds.sum(axis=1))
        swaps[subject.name] = Swaps(store, subject.model.preprocessing, pairs, table)
    return swaps


def _pairs(
    store: SceneStore, scenes: np.ndarray, alone_odds: np.ndarray, at_home: np.ndarray, draws: int, seed: int
) -> pd.DataFrame:
    """Returns a ``friendly`` and a ``hostile`` background for each ``scene`` and draw, by one model's answers."""
    labels = store.geometry.label[scenes]
    rng = np.random.default_rng(seed)
    weights = 1 / np.bincount(labels)[labels]  # so that a rare class's backgrounds are not lost among the others
    tables = []
    for label in np.unique(labels):
        is_member = labels == label
        rivals = softmax(np.delete(at_home[is_member], label, axis=1), axis=1).mean(axis=0)
        odds = alone_odds[:, label] / (alone_odds @ np.insert(rivals, label, 0))
        friendliest_first = np.lexsort([rng.random(len(scenes)), ~is_member, -np.log(odds).round(6)])
        share = 1 / max(len(store.classes), _FEWEST_KINDS)
        objects = scenes[is_member].repeat(draws)
        friendly = scenes[_first(friendliest_first, weights, share)]
        hostile = scenes[_first(friendliest_first[::-1], weights, share)]
        if store.is_empty[objects[0]]:  # with no object to move, any other class's background should be taken for it
            friendly, hostile = objects, scenes[~is_member] if not is_member.all() else objects
        table = {
            "scene": objects,
            "friendly": np.resize(rng.permutation(friendly), len(objects)),
            "hostile": np.resize(rng.permutation(hostile), len(objects)),
        }
        tables.append(pd.DataFrame(table))
    return pd.concat(tables, ignore_index=True)


def _first(order: np.ndarray, weights: np.ndarray, share: float) -> np.ndarray:
    """Returns the first items of ``order`` that together have this share of the weight."""
    weight_before = np.cumsum(weights[order]) - weights[order]
    return order[weight_before < share * weights.sum() - 1e-9]
