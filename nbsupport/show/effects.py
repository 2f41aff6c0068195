"""Finds the values of a recombination control that would change nothing, and the other controls that are to blame."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from nbsupport.plumbing.errors import InputError
from nbsupport.recombine import Plan, Recombination, RecombinedDataset
from nbsupport.show.studies import example_data
from nbsupport.store import SceneStore

Choice = Mapping[str, Any]  # a value for each field of Recombination, and for "crop", "% trained" and "draw"

# With these values, no control holds another back.
_NEUTRAL = {
    "crop": "random_resized",
    "% trained": 50,
    "edit_plan": None,
    "eta": 1,
    "cell": None,
    "size": "range",
    "background": "all",
    "originals": "cos",
}
_ROUNDING = 2  # pixels


def dataset_of(store: SceneStore, choice: Choice) -> RecombinedDataset:
    """Returns the examples' data set under this choice.

    ``% trained`` only sets the schedule's share of originals. A later epoch would also draw every sample anew.
    """
    settings = Recombination(**{field.name: choice[field.name] for field in fields(Recombination)})
    share = settings.share_of_originals(choice["% trained"], 100)
    return example_data(store, replace(settings, originals=share), choice["crop"])


class Effects:
    """Compares the plans of some scenes under different choices. Only a comparison of labels needs pixels."""

    def __init__(self, store: SceneStore, scenes: list[int]) -> None:
        self.store = store
        self.scenes = scenes
        self._plans_of: dict[str, list[Plan] | None] = {}

    def equal_values(self, choice: Choice, name: str, values: Sequence[Any]) -> list[Any]:
        """Returns those of a control's ``values`` that give the same samples as ``choice``."""
        return [value for value in values if self._is_same(choice, {**choice, name: value})]

    def blockers(self, choice: Choice, name: str, equal_values: Sequence[Any]) -> list[str]:
        """Returns the controls that must all change before any of ``equal_values`` differs, if that would help."""

        def has_effect(changed: list[str]) -> bool:
            trial = {**choice, **{other: _NEUTRAL[other] for other in changed}}
            return any(not self._is_same(trial, {**trial, name: value}) for value in equal_values)

        needed = [other for other, neutral in _NEUTRAL.items() if other != name and choice[other] != neutral]
        if not has_effect(needed):
            return []
        for suspect in list(needed):
            rest = [other for other in needed if other != suspect]
            if has_effect(rest):
                needed = rest
        return needed[::-1]

    def _is_same(self, first: Choice, second: Choice) -> bool:
        first_plans = self._plans(first)
        second_plans = self._plans(second)
        if first_plans is None or second_plans is None:
            return first_plans is second_plans
        if not all(map(self._look_alike, first_plans, second_plans)):
            return False
        return first["label"] == second["label"] or self._weights(first) == self._weights(second)

    def _plans(self, choice: Choice) -> list[Plan] | None:
        """Returns each scene's plan, or None if the choice is refused."""
        key = repr(choice)
        if key not in self._plans_of:
            try:
                data = self._quiet_dataset(choice)
                self._plans_of[key] = [data.plan(scene, choice["draw"]) for scene in self.scenes]
            except InputError:
                self._plans_of[key] = None
        return self._plans_of[key]

    def _weights(self, choice: Choice) -> list[dict[int, float]]:
        data = self._quiet_dataset(choice)
        return [data.sample(scene, choice["draw"]).weights for scene in self.scenes]

    def _quiet_dataset(self, choice: Choice) -> RecombinedDataset:
        with warnings.catch_warnings(action="ignore"):  # they would be about a choice that nobody has made
            return dataset_of(self.store, choice)

    def _look_alike(self, first: Plan, second: Plan) -> bool:
        if first.paste is None or second.paste is None or first.paste.after_crop == second.paste.after_crop:
            return first == second
        # The two orders count in different pixels, and round differently.
        same_box = np.allclose(_box_in_picture(first), _box_in_picture(second), rtol=0, atol=self._tolerance(first))
        return same_box and replace(first, paste=None) == replace(second, paste=None)

    def _tolerance(self, plan: Plan) -> float:
        """Returns how far rounding may move a box, in the picture's pixels or in the background's."""
        shortest_side = min(self.store.geometry.size(plan.background))
        return _ROUNDING * max(plan.size / shortest_side, 1)


def _box_in_picture(plan: Plan) -> np.ndarray:
    """Returns the left, top, width and height of a plan's paste in the pixels of the finished picture."""
    assert plan.paste is not None
    corner = np.array([plan.paste.left, plan.paste.top])
    extent = np.array([plan.paste.width, plan.paste.height])
    if plan.paste.after_crop:
        return np.array([corner, extent])
    left, top, right, bottom = plan.window
    scale = plan.size / np.array([right - left, bottom - top])
    return np.array([(corner - (left, top)) * scale, extent * scale])
