"""Makes plans: which background a cut-out gets, how large it is, and where it goes.

A plan is a pure function of the settings, the sample's key and the store's metadata.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from nbsupport.plumbing.errors import InputError, some
from nbsupport.plumbing.seeds import derive_seed, seeded, uniforms
from nbsupport.plumbing.user_code import function_name
from nbsupport.recombine.plan import Framing, Key, Paste, Plan
from nbsupport.recombine.settings import Recombination
from nbsupport.store.scenes import SceneStore

_TRIES = 100  # for a rule of the user's to choose a background that may be used
_WIDEST_FADE = 1000  # pixels


class AxisNumbers(NamedTuple):
    position: list[float]  # as many as the Bates parameter asks for
    overhang: float  # which part shows of a cut-out that is longer than the canvas


class RandomNumbers(NamedTuple):
    """The numbers, uniform in [0, 1), that decide one paste."""

    size: float
    fade: float
    across: AxisNumbers
    down: AxisNumbers


def random_numbers(key: Key, eta: int) -> RandomNumbers:
    size, fade = uniforms(2, "paste", *key)
    overhang_x, *position_x = uniforms(abs(eta) + 1, "x", *key)
    overhang_y, *position_y = uniforms(abs(eta) + 1, "y", *key)
    return RandomNumbers(size, fade, AxisNumbers(position_x, overhang_x), AxisNumbers(position_y, overhang_y))


class Planner:
    """Each decision has its own random numbers, so plans that differ in one setting agree in everything else.

    The scenes ``left_out`` give no background.
    """

    def __init__(
        self, store: SceneStore, settings: Recombination, framing: Framing, epochs: int, left_out: np.ndarray
    ) -> None:
        self.store = store
        self.settings = settings
        self.framing = framing
        self.epochs = epochs
        self.left_out = left_out
        self.has_cutout = store.has_cutout(settings.max_doubt)
        if settings.originals != 1:
            labels = store.geometry.label
            allowed = np.flatnonzero(allowed_backgrounds(store, settings, left_out)).astype(np.int32)
            self.backgrounds = allowed[np.argsort(labels[allowed], kind="stable")]  # class by class
            self.class_starts = np.searchsorted(labels[self.backgrounds], np.arange(len(store.classes) + 1))

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker cannot import what a notebook's cell has defined, so the settings travel with their code."""
        return {**vars(self), "settings": cloudpickle.dumps(self.settings)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, settings=cloudpickle.loads(state["settings"]))

    def plan(self, key: Key) -> Plan:
        _, epoch, scene, _ = key
        for_original, for_background, for_flip = uniforms(3, "sample", *key)
        may_flip = self.framing.training if self.framing.flip is None else self.framing.flip
        flip = may_flip and for_flip < 0.5
        is_miss = not (self.has_cutout.item(scene) or self.store.is_empty.item(scene))
        if is_miss or for_original < self.settings.share_of_originals(epoch, self.epochs):
            window = self.framing.window(*self.store.geometry.size(scene), key)
            return Plan(scene, scene, infilled=False, paste=None, window=window, size=self.framing.size, flip=flip)

        plan = self._composite(scene, self._background(scene, for_background), flip, key)
        if self.settings.edit_plan is None or plan.paste is None:
            return plan
        return self._edited(plan, self.settings.edit_plan, key)

    def _background(self, scene: int, random_number: float) -> int:
        """Returns the scene whose background the cut-out of ``scene`` gets."""
        if self.settings.background == "original":
            return scene
        start, stop = 0, len(self.backgrounds)
        if self.settings.background == "same":
            label = self.store.geometry.label.item(scene)
            start, stop = self.class_starts.item(label), self.class_starts.item(label + 1)
        return self.backgrounds.item(start + int(random_number * (stop - start)))

    def _composite(self, scene: int, background: int, flip: bool, key: Key) -> Plan:
        """A scene whose class has no object gets another background too, with nothing on it."""
        is_empty = self.store.is_empty
        infilled = self.settings.infilled and not is_empty.item(background)
        paste = None if is_empty.item(scene) else self._paste(scene, background, key)
        window = self.framing.window(*self.store.geometry.size(background), key)
        return Plan(scene, background, infilled, paste, window, self.framing.size, flip)

    def _paste(self, scene: int, background: int, key: Key) -> Paste:
        numbers = random_numbers(key, self.settings.eta)
        after_crop = self.settings.order == "crop_paste"
        if after_crop:
            canvas_width = canvas_height = self.framing.size
        else:
            canvas_width, canvas_height = self.store.geometry.size(background)

        scale = math.sqrt(self._area_scale(scene, background, canvas_width * canvas_height, numbers.size))
        left, top, right, bottom = self.store.geometry.box(scene)
        width = max(1, round((right - left) * scale))
        height = max(1, round((bottom - top) * scale))

        row, column = (None, None) if self.settings.cell is None else divmod(self.settings.cell, 3)
        return Paste(
            left=self._offset(canvas_width, width, column, numbers.across),
            top=self._offset(canvas_height, height, row, numbers.down),
            width=width,
            height=height,
            sigma=self.settings.sigma_max * (0.1 + 0.9 * numbers.fade),
            after_crop=after_crop,
        )

    def _area_scale(self, scene: int, background: int, canvas_area: int, random_number: float) -> float:
        """Returns the factor by which the cut-out's area grows."""
        settings, geometry = self.settings, self.store.geometry
        factor = settings.size_factor if settings.cell is None else settings.size_factor / 9
        if settings.size == "own":
            return factor

        ratio = geometry.ratio.item(scene)
        low, high = sorted((ratio, geometry.ratio.item(background) or ratio))
        if settings.size != "range":
            low = high = {"mean": (low + high) / 2, "min": low, "max": high}[settings.size]
        low *= 1 - settings.size_jitter
        high *= 1 + settings.size_jitter
        share = low + (high - low) * random_number
        mask_area = ratio * math.prod(geometry.size(scene))
        return factor * share * canvas_area / mask_area

    def _offset(self, canvas: int, length: int, third: int | None, numbers: AxisNumbers) -> int:
        """Returns where the cut-out begins along one axis. One that is too long begins outside, and is cropped."""
        eta = self.settings.eta
        position = sum(numbers.position) / abs(eta) if eta else 0.5
        if eta < 0:
            position = (position + 0.5) % 1

        if third is not None:
            room = canvas / 3 - length
            return round(third * canvas / 3 + room * (position if room >= 0 else 0.5))

        overhang = max(length - canvas, 0)
        shown = length - overhang
        jut = self.settings.jut_out * shown
        room = canvas - shown + 2 * jut
        hidden_before = overhang * (numbers.overhang if self.framing.training else 0.5)
        return round(position * room - jut - hidden_before)

    def _edited(self, plan: Plan, edit: Callable[..., Any], key: Key) -> Plan:
        """Returns what the user's rule makes of a plan. It is asked again if it picks a background that is barred."""
        with generator_for("edit_plan", key) as rng:
            for _ in range(_TRIES):
                edited = edit(plan, self.store, rng)
                if fault := _fault_of_plan(edited, plan, self.store):
                    raise InputError(f"edit_plan ({function_name(edit)}) {fault}, for {self.store[plan.scene].key}.")
                edited = _in_whole_pixels(edited)
                obstacle = self._obstacle(edited)
                if not obstacle:
                    return self._fitted_to_its_background(edited, plan, key)
        raise InputError(
            f"edit_plan ({function_name(edit)}) keeps giving {self.store[plan.scene].key} the background of "
            f"{self.store[edited.background].key}, which {obstacle}. Let it choose among several, with its rng."
        )

    def _obstacle(self, plan: Plan) -> str:
        """Returns why the plan's background cannot be used, or nothing."""
        if plan.background != plan.scene and plan.background in self.left_out:
            return "is held out"
        if not plan.infilled or self.store.is_empty.item(plan.background) or self.has_cutout.item(plan.background):
            return ""
        is_miss = self.store.geometry.ratio.item(plan.background) == 0
        return "is a miss and so has none" if is_miss else "is doubted more than max_doubt allows"

    def _fitted_to_its_background(self, edited: Plan, before: Plan, key: Key) -> Plan:
        """Another background has another size, so a window or paste that the rule left alone is made for that one."""
        if edited.background == before.background:
            return edited
        refitted = self._composite(edited.scene, edited.background, edited.flip, key)
        window = refitted.window if edited.window == before.window else edited.window
        paste = refitted.paste if edited.paste == before.paste else edited.paste
        infilled = refitted.infilled if edited.infilled == before.infilled else edited.infilled
        return replace(edited, window=window, paste=paste, infilled=infilled)


def allowed_backgrounds(store: SceneStore, settings: Recombination, left_out: np.ndarray) -> np.ndarray:
    """Returns for each scene whether it has a background that is neither pruned, doubted, unclean nor ``left_out``."""
    usable = store.has_cutout(settings.max_doubt) | store.is_empty
    usable[left_out] = False
    if not usable.any():
        raise InputError(f"{store.path} has no cut-out to recombine: every photo is a miss. See its table() for why.")

    ratios = store.geometry.ratio
    allowed = usable & (ratios < (settings.pruning or math.inf))
    if settings.background == "all" and not allowed.any():
        raise InputError(f"pruning={settings.pruning} leaves {store.path} no background. Raise it, or use None.")
    if settings.background == "same" and (names := _leave_each_class_one(store, allowed, usable, ratios)):
        warnings.warn(
            f"pruning={settings.pruning} leaves no background for {some(names)}. Each uses its least infilled one.",
            stacklevel=5,
        )
    if settings.max_class_left is None or not settings.infilled:
        return allowed

    class_left = store.column("class_left").fill_null(0).to_numpy()  # a background that was not checked stays
    clean = allowed & (class_left <= settings.max_class_left)
    needs_each_class = settings.background == "same" or (settings.background == "all" and not clean.any())
    if needs_each_class and (names := _leave_each_class_one(store, clean, allowed, class_left)):
        warnings.warn(
            f"Every background of {some(names)} shows more of its class than "
            f"max_class_left={settings.max_class_left}. Each class uses its cleanest one.",
            stacklevel=5,
        )
    return clean


def _leave_each_class_one(store: SceneStore, kept: np.ndarray, before: np.ndarray, flaws: np.ndarray) -> list[str]:
    """Adds to ``kept`` the least flawed scene of each class that has lost all since ``before``. Returns their names."""
    labels = store.geometry.label
    emptied = np.setdiff1d(labels[before], labels[kept]).tolist()
    for label in emptied:
        kept[np.where(before & (labels == label), flaws, np.inf).argmin()] = True
    return [store.classes[label] for label in emptied]


@contextmanager
def generator_for(purpose: str, key: Key) -> Iterator[np.random.Generator]:
    """Yields a generator for one sample. Inside, the global ones that torchvision draws from are seeded too."""
    with seeded(purpose, *key):
        yield np.random.default_rng(derive_seed(f"{purpose} rng", *key))


def _fault_of_plan(edited: Any, before: Plan, store: SceneStore) -> str:
    if not isinstance(edited, Plan):
        return f"must return a plan, such as dataclasses.replace(plan, ...), but gave {edited!r:.80}"
    if (edited.scene, edited.size) != (before.scene, before.size):
        return "may change neither a plan's scene nor its size"
    if not isinstance(edited.background, Integral) or not 0 <= edited.background < len(store):
        return f"chose the background {edited.background!r}, which is no index of the {len(store):,} scenes"

    if edited.window != before.window:
        left, top, right, bottom = edited.window
        width, height = store.geometry.size(int(edited.background))
        if not (0 <= left < right <= width and 0 <= top < bottom <= height):
            return f"chose the window {edited.window}, which is no part of a background of {width} x {height}"

    paste = edited.paste
    if paste is None:
        return ""
    if not isinstance(paste, Paste) or not math.isfinite(paste.left + paste.top + paste.width + paste.height):
        return f"gave the paste {paste!r:.120}, which is not a Paste of finite numbers"
    if min(paste.width, paste.height) < 0 or not 0 <= paste.sigma <= _WIDEST_FADE:
        return f"gave {paste}, with a negative size, or a sigma that is not from 0 to {_WIDEST_FADE}"
    return ""


def _in_whole_pixels(plan: Plan) -> Plan:
    paste = plan.paste
    if paste is not None:
        paste = replace(  # which keeps a subclass, by which a rule can tell that this paste must not be refitted
            paste,
            left=int(round(paste.left)),
            top=int(round(paste.top)),
            width=max(int(round(paste.width)), 1),
            height=max(int(round(paste.height)), 1),
            sigma=float(paste.sigma),
        )
    return replace(plan, background=int(plan.background), paste=paste)
