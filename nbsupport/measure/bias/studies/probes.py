"""Centre and size bias that a few hundred photos can show. Each cut-out is shown large, and alone on grey.

A probe compares the true class's log-probability, which moves even where the answer stays right, or stays wrong.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import ClassVar

import numpy as np
import pandas as pd

from nbsupport.measure.bias.on_grey import Place
from nbsupport.measure.bias.studies.study import Answers, Measure, Study
from nbsupport.measure.intervals import Estimate, bootstrap_means, exactly, summary
from nbsupport.recombine import Recombination

SIDES = (0.25, 0.35, 0.5, 0.7, 1.0)  # of the size probe; each has about twice the area of the one before


@dataclass(frozen=True)
class PlacementProbe(Study):
    """Its bias and gap are what a model loses from the condition ``reference`` to the mean of those ``compared``."""

    reference: ClassVar[str]
    compared: ClassVar[tuple[str, ...]]

    @abstractmethod
    def places(self) -> dict[str, Place]:
        """Returns the object's place in each condition, by the condition's name."""

    def conditions(self) -> dict[str, Recombination]:
        return {name: place.recombination for name, place in self.places().items()}

    def draws(self, condition: str) -> int:
        return 1  # nothing in these pictures is random

    def measures(self) -> list[Measure]:
        return [
            Measure(f"{self.name}_bias", unit="ratio", headline=True, compares_runs=True),
            Measure(f"{self.name}_gap", headline=True, compares_runs=True),
            *(Measure(f"accuracy_{name}", headline=name == self.reference) for name in self.places()),
            *(Measure(f"loss_{name}", unit="ratio") for name in self.places()),
        ]

    def estimates(self, answers: Answers) -> dict[str, Estimate]:
        resamples = self.settings.resamples
        log_probabilities = answers.per_photo("log_probability", self.places())
        right = answers.correctness(self.places())
        estimates = {
            f"{self.name}_bias": mean_change(self._lost(log_probabilities, self.compared), resamples),
            f"{self.name}_gap": mean_change(self._lost(right, self.compared), resamples, limit=1),
        }
        for name, accuracy in self.accuracies(answers).items():
            estimates[f"accuracy_{name}"] = accuracy
        for name in self.places():
            lost = self._lost(log_probabilities, [name])
            estimates[f"loss_{name}"] = exactly(0) if name == self.reference else mean_change(lost, resamples)
        return estimates

    def notes(self, answers: Answers) -> dict[str, str]:
        classes = answers.predictions["class"][answers.predictions.condition == self.reference]
        chance = 1 / max(classes.nunique(), 2)
        if any(summary(accuracy)["low"] > chance for accuracy in self.accuracies(answers).values()):
            return {}
        note = f"may be no better than chance ({chance:.1%}) on grey, with nothing to lose"
        return {f"{self.name}_bias": note, f"{self.name}_gap": note}

    def _lost(self, results: pd.DataFrame, conditions: Sequence[str]) -> np.ndarray:
        """Returns each photo's result in the reference, minus its mean result in ``conditions``."""
        return (results[self.reference] - results[list(conditions)].mean(axis=1)).to_numpy()


@dataclass(frozen=True)
class CentreProbe(PlacementProbe):
    """A box of half the picture's side, in the centre, at the four sides and in the four corners, row by row."""

    name = "centre_probe"
    reference = "centre_probe_4"
    compared = tuple(f"centre_probe_{number}" for number in range(9) if number != 4)

    def places(self) -> dict[str, Place]:
        centres = product((0.25, 0.5, 0.75), repeat=2)
        return {f"centre_probe_{number}": Place(0.5, x, y) for number, (y, x) in enumerate(centres)}


@dataclass(frozen=True)
class SizeProbe(PlacementProbe):
    """A box of each of the ``SIDES``, in the centre. The bias is what halving the side costs."""

    name = "size_probe"
    reference = "size_probe_0.7"
    compared = ("size_probe_0.35",)

    def places(self) -> dict[str, Place]:
        return {f"size_probe_{side:g}": Place(side) for side in SIDES}

    def measures(self) -> list[Measure]:
        return [*super().measures(), Measure("size_probe_peak", unit="ratio", headline=True, compares_runs=True)]

    def estimates(self, answers: Answers) -> dict[str, Estimate]:
        # A model that needs one middling size loses on both sides of it, which the bias alone would hide.
        results = answers.per_photo("log_probability", self.places())
        peak = results["size_probe_0.5"] - (results["size_probe_0.25"] + results["size_probe_1"]) / 2
        return {**super().estimates(answers), "size_probe_peak": mean_change(peak.to_numpy(), self.settings.resamples)}


def mean_change(changes: np.ndarray, resamples: int, limit: float | None = None) -> Estimate:
    """Returns the mean of the photos' changes, [photos], which lie within ``limit`` of 0."""
    if limit is None:  # a few photos change by far the most, so an unseen one may lie well beyond those seen
        limit = max(2 * np.abs(changes).max(), 1)
    (raised,) = bootstrap_means(changes[:, None] + limit, resamples, highest=2 * limit)
    return raised - exactly(limit)
