"""Which scenes may give their background to a cut-out."""

import math
import warnings

import numpy as np

from nbsupport.plumbing.errors import InputError, some
from nbsupport.recombine.settings import Recombination
from nbsupport.store.scenes import SceneStore


class BackgroundPool:
    """The scenes that have a background, without those that are pruned, doubted, unclean or ``left_out``."""

    def __init__(self, store: SceneStore, settings: Recombination, left_out: np.ndarray) -> None:
        self.rule, self.labels = settings.background, store.geometry.label
        allowed = np.flatnonzero(allowed_backgrounds(store, settings, left_out)).astype(np.int32)
        self.by_class = allowed[np.argsort(self.labels[allowed], kind="stable")]
        self.class_starts = np.searchsorted(self.labels[self.by_class], np.arange(len(store.classes) + 1))

    def choose(self, scene: int, random_number: float) -> int:
        """Returns the scene whose background the cut-out of ``scene`` gets."""
        if self.rule == "original":
            return scene
        start, stop = 0, len(self.by_class)
        if self.rule == "same":
            label = self.labels.item(scene)
            start, stop = self.class_starts.item(label), self.class_starts.item(label + 1)
        return self.by_class.item(start + int(random_number * (stop - start)))


def allowed_backgrounds(store: SceneStore, settings: Recombination, left_out: np.ndarray) -> np.ndarray:
    """Returns a bool for each scene."""
    ratios, labels = store.geometry.ratio, store.geometry.label
    usable = store.has_cutout(settings.max_doubt) | store.is_empty
    usable[left_out] = False
    if not usable.any():
        raise InputError(f"{store.path} has no cut-out to recombine: every photo is a miss. See its table() for why.")

    allowed = usable & (ratios < (settings.pruning or math.inf))
    if settings.background == "all" and not allowed.any():
        raise InputError(f"pruning={settings.pruning} leaves {store.path} no background. Raise it, or use None.")

    labels_without_any = np.setdiff1d(labels[usable], labels[allowed]).tolist()
    if settings.background == "same" and labels_without_any:
        allowed[_lowest_of_each(store, labels_without_any, ratios, among=usable)] = True
        names = [store.classes[label] for label in labels_without_any]
        warnings.warn(
            f"pruning={settings.pruning} leaves no background for {some(names)}. Each uses its least infilled one.",
            stacklevel=5,
        )
    if settings.max_class_left is None or not settings.infilled:
        return allowed
    return _clean_ones(store, settings, allowed)


def _clean_ones(store: SceneStore, settings: Recombination, allowed: np.ndarray) -> np.ndarray:
    """Returns ``allowed`` without the backgrounds that still show their class. One that was not checked stays."""
    labels = store.geometry.label
    class_left = store.column("class_left").fill_null(0).to_numpy()
    clean = allowed & (class_left <= settings.max_class_left)
    labels_without_any = np.setdiff1d(labels[allowed], labels[clean]).tolist()
    needs_more = bool(labels_without_any) if settings.background == "same" else not clean.any()
    if needs_more and settings.background != "original":
        clean[_lowest_of_each(store, labels_without_any, class_left, among=allowed)] = True
        names = [store.classes[label] for label in labels_without_any]
        warnings.warn(
            f"Every background of {some(names)} shows more of its class than "
            f"max_class_left={settings.max_class_left}. Each class uses its cleanest one.",
            stacklevel=6,
        )
    return clean


def _lowest_of_each(store: SceneStore, labels: list[int], values: np.ndarray, among: np.ndarray) -> list[int]:
    """Returns for each of these classes the scene with the lowest value, of those that ``among`` marks."""
    return [int(np.where(among & (store.geometry.label == label), values, np.inf).argmin()) for label in labels]
