"""The experiment behind a verdict: each object, at its own place and size, on a friendly and on a hostile background.

The model sorts the backgrounds itself, by what it says of each one alone. A background is *friendly* to a class if it
speaks for that class, and *hostile* if it speaks for the classes that the model confuses with it. So the audited
photos need not share the shortcut, and need no labels for their backgrounds.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from nbsupport.measure.bias.answers import Subject, fast_logits
from nbsupport.measure.bias.settings import AuditSettings
from nbsupport.models.classifier import Preprocessing
from nbsupport.plumbing.devices import pick_workers
from nbsupport.plumbing.files import digest
from nbsupport.recombine.plan import Framing, Paste, Plan
from nbsupport.recombine.render import render
from nbsupport.store import SceneStore
from nbsupport.train.photo_cache import Cache, Tensors

_PAIRS = 300  # with fewer objects, each is shown several times
_MOST_DRAWS = 4
_FEWEST_KINDS = 4  # the friendly backgrounds are a quarter of all, or with more classes one class's share
_FADE = 1 / 112  # of the picture's side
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
        return _Pictures(self.store, self.preprocessing, [(background, scene)])[0]


def swap_backgrounds(
    subject: Subject, store: SceneStore, scenes: np.ndarray, settings: AuditSettings, cache: Cache
) -> Swaps:
    """Returns the model's answers when these scenes swap their backgrounds."""
    names = np.array([*store.classes, ELSE])
    labels = store.geometry.label[scenes]
    rng = np.random.default_rng(settings.seed)

    def ask(backgrounds: np.ndarray, objects: Sequence[int | None] | np.ndarray) -> np.ndarray:
        pictures = _Pictures(store, subject.model.preprocessing, list(zip(backgrounds.tolist(), objects, strict=True)))
        return _logits(subject, pictures, settings.restrict, cache)

    alone = ask(scenes, [None] * len(scenes))[:, :-1].astype(float)
    alone_odds = np.exp((alone - alone.max(axis=1, keepdims=True)).clip(min=-300))
    at_home = ask(scenes, scenes)[:, :-1] if len(store.classes) > 2 else alone  # of two, the rival is known
    weights = 1 / np.bincount(labels)[labels]  # so that a rare class's backgrounds are not lost among the others
    draws = max(min(math.ceil(_PAIRS / len(scenes)), _MOST_DRAWS), settings.draws)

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
    pairs = pd.concat(tables, ignore_index=True)

    truth = store.geometry.label[pairs.scene]
    pairs["class"] = names[truth]
    for kind in ("friendly", "hostile"):
        logits = ask(pairs[kind].to_numpy(), pairs.scene.to_numpy())
        is_true = np.arange(len(names)) == truth[:, None]
        pairs[f"on_{kind}"] = names[logits.argmax(axis=1)]
        pairs[f"lead_{kind}"] = logits[is_true].astype(float) - np.where(is_true, -np.inf, logits).max(axis=1)

    answers = {"answer": names[alone.argmax(axis=1)], "confidence": 1 / alone_odds.sum(axis=1)}
    return Swaps(
        store, subject.model.preprocessing, pairs, pd.DataFrame({"scene": scenes, "class": names[labels], **answers})
    )


def _first(order: np.ndarray, weights: np.ndarray, share: float) -> np.ndarray:
    """Returns the first items of ``order`` that together have this share of the weight."""
    weight_before = np.cumsum(weights[order]) - weights[order]
    return order[weight_before < share * weights.sum() - 1e-9]


class _Pictures(Dataset):
    """For each (background, scene), that background with the scene's object where it is in its own photo."""

    def __init__(self, store: SceneStore, preprocessing: Preprocessing, items: list[tuple[int, int | None]]) -> None:
        self.store = store
        self.framing = Framing.of_model(preprocessing)
        self.items = [(int(background), None if scene is None else int(scene)) for background, scene in items]

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Tensor:
        background, scene = self.items[index]
        window = self.framing.window(*self.store.geometry.size(background), key=())
        infilled = not self.store.is_empty[background]
        plan = Plan(background, background, infilled, paste=None, window=window, size=self.framing.size, flip=False)
        if scene is not None and not self.store.is_empty[scene]:
            plan = replace(plan, scene=scene, paste=self._in_place(scene))
        pixels, _ = render(self.store, plan, compiled=False)
        return torch.from_numpy(pixels)

    def _in_place(self, scene: int) -> Paste:
        window_left, window_top, window_right, window_bottom = self.framing.window(*self.store.geometry.size(scene), ())
        across = self.framing.size / (window_right - window_left)
        down = self.framing.size / (window_bottom - window_top)
        left, top, right, bottom = self.store.geometry.box(scene)
        return Paste(
            left=round((left - window_left) * across),
            top=round((top - window_top) * down),
            width=max(round((right - left) * across), 1),
            height=max(round((bottom - top) * down), 1),
            sigma=_FADE * self.framing.size,
            after_crop=True,
        )

    def identity_parts(self) -> dict[str, object]:
        return {"store": self.store, "items": digest(self.items)}


def _logits(subject: Subject, pictures: _Pictures, restrict: bool, cache: Cache) -> np.ndarray:
    """Returns the logits of the store's classes, and in a last column the highest of the model's other classes."""
    model = subject.model

    def batches(indices: range) -> Iterator[Tensors]:
        loader = DataLoader(
            pictures, cache.batch_size, sampler=indices, num_workers=pick_workers(model.device, cache.workers)
        )
        for images, numbers in zip(loader, torch.tensor(indices).split(cache.batch_size), strict=True):
            logits = fast_logits(subject, images.to(model.device) / 255, restrict).float().nan_to_num()
            others = logits.clone()
            others[:, slice(None) if restrict else subject.outputs] = -torch.inf
            yield {"index": numbers, "logits": torch.cat([logits[:, subject.outputs], others.amax(1, keepdim=True)], 1)}

    identity = cache.identify("swapped_answers", [subject.identity.digest, subject.outputs, restrict], pictures)
    return cache.fill(identity, pictures, batches, device=None)["logits"]
