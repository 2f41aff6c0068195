"""Makes plans. Each is a pure function of the settings, the sample's key and the store's metadata."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nbsupport.identity.user_code import function_name
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.seeds import uniforms
from nbsupport.recombine.backgrounds import BackgroundPool
from nbsupport.recombine.crops import Framing
from nbsupport.recombine.ideas import checked_plan, generator_for
from nbsupport.recombine.plan import Key, Paste, Plan
from nbsupport.recombine.settings import Recombination
from nbsupport.store.scenes import SceneStore

_TRIES = 100  # for a rule of the user's to choose a background that may be used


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
        self.store, self.settings, self.framing = store, settings, framing
        self.geometry = store.geometry
        self.epochs = epochs
        self.left_out = left_out
        self.has_cutout = store.has_cutout(settings.max_doubt)
        if settings.originals != 1:
            self.backgrounds = BackgroundPool(store, settings, left_out)

    def plan(self, key: Key) -> Plan:
        _, epoch, scene, _ = key
        for_original, for_background, for_flip = uniforms(3, "sample", *key)
        flip = self.framing.flips and for_flip < 0.5
        is_miss = not (self.has_cutout.item(scene) or self.store.is_empty.item(scene))
        if is_miss or for_original < self.settings.share_of_originals(epoch, self.epochs):
            window = self.framing.window(*self.geometry.size(scene), key)
            return Plan(scene, scene, infilled=False, paste=None, window=window, size=self.framing.size, flip=flip)

        plan = self._composite(scene, self.backgrounds.choose(scene, for_background), flip, key)
        return plan if self.settings.edit_plan is None or plan.paste is None else self._edited(plan, key)

    def _composite(self, scene: int, background: int, flip: bool, key: Key) -> Plan:
        """A scene whose class has no object gets another background too, with nothing on it."""
        is_empty = self.store.is_empty
        return Plan(
            scene=scene,
            background=background,
            infilled=self.settings.infilled and not is_empty.item(background),
            paste=None
            if is_empty.item(scene)
            else self._paste(scene, background, random_numbers(key, self.settings.eta)),
            window=self.framing.window(*self.geometry.size(background), key),
            size=self.framing.size,
            flip=flip,
        )

    def _paste(self, scene: int, background: int, numbers: RandomNumbers) -> Paste:
        after_crop = self.settings.order == "crop_paste"
        if after_crop:
            canvas_width = canvas_height = self.framing.size
        else:
            canvas_width, canvas_height = self.geometry.size(background)

        scale = math.sqrt(self._area_scale(scene, background, canvas_width * canvas_height, numbers.size))
        left, top, right, bottom = self.geometry.box(scene)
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
        settings = self.settings
        factor = settings.size_factor if settings.cell is None else settings.size_factor / 9
        if settings.size == "own":
            return factor

        ratio = self.geometry.ratio.item(scene)
        low, high = sorted((ratio, self.geometry.ratio.item(background) or ratio))
        if settings.size != "range":
            low = high = {"mean": (low + high) / 2, "min": low, "max": high}[settings.size]
        low *= 1 - settings.size_jitter
        high *= 1 + settings.size_jitter
        share = low + (high - low) * random_number
        mask_area = ratio * math.prod(self.geometry.size(scene))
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

    def _edited(self, plan: Plan, key: Key) -> Plan:
        """Returns what the user's rule makes of a plan. It is asked again if it picks a background that is barred."""
        edit = self.settings.edit_plan
        assert edit is not None
        with generator_for("edit_plan", key) as rng:
            for _ in range(_TRIES):
                edited = checked_plan(edit(plan, self.store, rng), plan, edit, self.store)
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
        if self.store.is_empty.item(plan.background):
            return ""
        if plan.infilled and self.geometry.ratio.item(plan.background) == 0:
            return "is a miss and so has none"
        if plan.infilled and not self.has_cutout.item(plan.background):
            return "is doubted more than max_doubt allows"
        return ""

    def _fitted_to_its_background(self, edited: Plan, before: Plan, key: Key) -> Plan:
        """Another background has another size, so a window or paste that the rule left alone is made for that one."""
        if edited.background == before.background:
            return edited
        refitted = self._composite(edited.scene, edited.background, edited.flip, key)
        window = refitted.window if edited.window == before.window else edited.window
        paste = refitted.paste if edited.paste == before.paste else edited.paste
        infilled = refitted.infilled if edited.infilled == before.infilled else edited.infilled
        return replace(edited, window=window, paste=paste, infilled=infilled)
