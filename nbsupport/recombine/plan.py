"""A sample as a few numbers: a pure function of the settings, seed, epoch, index, draw and the store's metadata."""

import math
import warnings
from dataclasses import dataclass

import numpy as np

from nbsupport.plumbing.errors import InputError, some
from nbsupport.plumbing.seeds import uniforms
from nbsupport.recombine.crops import Framing, Window
from nbsupport.recombine.settings import Recombination
from nbsupport.store.scenes import SceneStore

Key = tuple[int, int, int, int]  # seed, epoch, scene, draw


@dataclass(frozen=True)
class Paste:
    """Where the cut-out's box goes, in the background's pixels; in the output's, if the crop comes first."""

    left: int
    top: int
    width: int
    height: int
    sigma: float
    after_crop: bool


@dataclass(frozen=True)
class Plan:
    """``scene``'s cut-out on ``background``'s picture. An untouched photo is its own background, with no paste."""

    scene: int
    background: int
    infilled: bool
    paste: Paste | None
    window: Window
    size: int
    flip: bool


class Planner:
    """Each decision has its own random numbers, so plans that differ in one setting agree in everything else."""

    def __init__(
        self,
        store: SceneStore,
        settings: Recombination,
        framing: Framing,
        epochs: int,
        seed: int,
        left_out: np.ndarray | None = None,
    ) -> None:
        """The scenes ``left_out`` give no background."""
        self.geometry, self.settings, self.framing = store.geometry, settings, framing
        self.epochs, self.seed = epochs, seed
        if settings.originals != 1:
            self._pool, self._starts = _backgrounds(store, settings, left_out)

    def plan(self, epoch: int, scene: int, draw: int) -> Plan:
        key = self.seed, epoch, scene, draw
        original, which, flip = uniforms(3, "sample", *key)
        share = self.settings.share_of_originals(epoch, self.epochs)
        untouched = original < share or self.geometry.ratio.item(scene) == 0
        background = scene if untouched else self._background(scene, which)
        return Plan(
            scene=scene,
            background=background,
            infilled=self.settings.infilled and not untouched,
            paste=None if untouched else self._paste(scene, background, key),
            window=self.framing.window(*self.geometry.size(background), key),
            size=self.framing.size,
            flip=self.framing.flips and flip < 0.5,
        )

    def _background(self, scene: int, draw: float) -> int:
        if self.settings.background == "original":
            return scene
        start, stop = 0, len(self._pool)
        if self.settings.background == "same":
            label = self.geometry.label.item(scene)
            start, stop = self._starts.item(label), self._starts.item(label + 1)
        return self._pool.item(start + int(draw * (stop - start)))

    def _paste(self, scene: int, background: int, key: Key) -> Paste:
        settings = self.settings
        size_draw, sigma_draw = uniforms(2, "paste", *key)
        after_crop = settings.order == "crop_paste"
        canvas = (self.framing.size,) * 2 if after_crop else self.geometry.size(background)
        scale = math.sqrt(self._area_scale(scene, background, canvas[0] * canvas[1], size_draw))
        left, top, right, bottom = self.geometry.box(scene)
        width, height = max(1, round((right - left) * scale)), max(1, round((bottom - top) * scale))
        row, column = (None, None) if settings.cell is None else divmod(settings.cell, 3)
        return Paste(
            left=self._offset(canvas[0], width, column, uniforms(abs(settings.eta) + 1, "x", *key)),
            top=self._offset(canvas[1], height, row, uniforms(abs(settings.eta) + 1, "y", *key)),
            width=width,
            height=height,
            sigma=settings.sigma_max * (0.1 + 0.9 * sigma_draw),
            after_crop=after_crop,
        )

    def _area_scale(self, scene: int, background: int, canvas_area: int, draw: float) -> float:
        settings = self.settings
        factor = settings.size_factor / (1 if settings.cell is None else 9)
        if settings.size == "own":
            return factor
        ratio = self.geometry.ratio.item(scene)
        low, high = sorted((ratio, self.geometry.ratio.item(background)))
        if settings.size != "range":
            low = high = {"mean": (low + high) / 2, "min": low, "max": high}[settings.size]
        low, high = low * (1 - settings.size_jitter), high * (1 + settings.size_jitter)
        mask_area = ratio * math.prod(self.geometry.size(scene))
        return factor * (low + (high - low) * draw) * canvas_area / mask_area

    def _offset(self, canvas: int, length: int, third: int | None, draws: list[float]) -> int:
        """One axis. A cut-out that is too long gets a negative offset, which crops it."""
        eta = self.settings.eta
        z = sum(draws[1:]) / abs(eta) if eta else 0.5
        z = (z + 0.5) % 1 if eta < 0 else z
        if third is not None:
            room = canvas / 3 - length
            return round(third * canvas / 3 + room * (z if room >= 0 else 0.5))
        cropped = max(length - canvas, 0)
        jut = self.settings.jut_out * (length - cropped)
        room = canvas - (length - cropped) + 2 * jut
        return round(z * room - jut - cropped * (draws[0] if self.framing.training else 0.5))


def _backgrounds(
    store: SceneStore, settings: Recombination, left_out: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The allowed backgrounds sorted by class, and where each class starts among them."""
    ratio, label = store.geometry.ratio, store.geometry.label
    done = ratio > 0
    if left_out is not None:
        done[left_out] = False
    if not done.any():
        raise InputError(f"{store.path} has no cut-out to recombine: every photo is a miss. See its table() for why.")
    allowed = done & (ratio < (settings.pruning or math.inf))
    if settings.background == "all" and not allowed.any():
        raise InputError(f"pruning={settings.pruning} leaves {store.path} no background. Raise it, or use None.")
    if settings.background == "same" and (bare := np.setdiff1d(label[done], label[allowed]).tolist()):
        for one in bare:
            allowed[np.where(done & (label == one), ratio, np.inf).argmin()] = True
        warnings.warn(
            f"pruning={settings.pruning} leaves no background for {some([store.classes[one] for one in bare])}. "
            "Each uses its least infilled one.",
            stacklevel=4,
        )
    pool = np.flatnonzero(allowed).astype(np.int32)
    pool = pool[np.argsort(label[pool], kind="stable")]
    return pool, np.searchsorted(label[pool], np.arange(len(store.classes) + 1))
