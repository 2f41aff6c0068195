"""Does a model need the object in the centre? Each cut-out goes into each cell of a 3 x 3 grid."""

from dataclasses import dataclass, replace

import numpy as np

from nbsupport.measure.bias.studies.study import Answers, Measure, Study
from nbsupport.measure.intervals import Estimate, bootstrap_means, counted_share, exactly, lowest, midpoint
from nbsupport.recombine import Recombination

_CELLS = range(9)  # row by row
_CENTRE = 4
_SIDES = [1, 3, 5, 7]
_CORNERS = [0, 2, 6, 8]
_ROUNDING = 1e-9  # two biases that are closer than this are equal


@dataclass(frozen=True)
class Centre(Study):
    name = "centre"

    def conditions(self) -> dict[str, Recombination]:
        return {f"cell_{cell}": replace(self.base, cell=cell) for cell in _CELLS}

    def measures(self) -> list[Measure]:
        in_centre = f"accuracy_cell_{_CENTRE}"
        return [
            Measure("centre_bias", headline=True, compares_runs=True, divided_by=in_centre),
            Measure("centre_bias_null", headline=True, compares_runs=True, describes_chance=True, divided_by=in_centre),
            Measure("centre_bias_p", unit="p_value", headline=True, describes_chance=True, divided_by=in_centre),
            *(Measure(f"accuracy_cell_{cell}") for cell in _CELLS),
            *(Measure(f"relative_cell_{cell}", divided_by=in_centre) for cell in _CELLS),
        ]

    def estimates(self, answers: Answers) -> dict[str, Estimate]:
        resamples = self.settings.resamples
        right = answers.correctness(self.conditions()).to_numpy()
        accuracies = bootstrap_means(right, resamples)
        worst_side = lowest([accuracies[cell] for cell in _SIDES])
        worst_corner = lowest([accuracies[cell] for cell in _CORNERS])
        bias = exactly(1) - midpoint(worst_side, worst_corner) / accuracies[_CENTRE]

        shuffled = _shuffled_biases(right, resamples)
        by_chance = Estimate(shuffled.mean(), shuffled, shuffled) if len(shuffled) else exactly(np.nan)
        estimates = {
            "centre_bias": bias,
            "centre_bias_null": by_chance,
            "centre_bias_p": _p_value(bias.value, shuffled, resamples),
        }
        for cell in _CELLS:
            estimates[f"accuracy_cell_{cell}"] = accuracies[cell]
        for cell in _CELLS:
            estimates[f"relative_cell_{cell}"] = accuracies[cell] / accuracies[_CENTRE]
        return estimates


def centre_bias(accuracies: np.ndarray) -> np.ndarray:
    """Returns the bias that the nine cells' accuracies give, [9, ...] to [...]. It is NaN where the centre's is 0."""
    in_centre = np.where(accuracies[_CENTRE] == 0, np.nan, accuracies[_CENTRE])
    worst_side = accuracies[_SIDES].min(axis=0)
    worst_corner = accuracies[_CORNERS].min(axis=0)
    return 1 - (worst_side + worst_corner) / (2 * in_centre)


def _shuffled_biases(right: np.ndarray, shuffles: int) -> np.ndarray:
    """Returns the centre biases, where defined, after the nine results of each photo in ``right`` are shuffled.

    To a model without bias the cells are interchangeable, yet the minima of its accuracies lie below their mean.
    """
    random = np.random.default_rng(0)
    varies = right.min(axis=1) < right.max(axis=1)
    steady_totals = right[~varies].sum(axis=0)  # no shuffle changes these photos
    varying = right[varies]
    totals = np.array([steady_totals + random.permuted(varying, axis=1).sum(axis=0) for _ in range(shuffles)])
    biases = centre_bias(totals.T)
    return biases[~np.isnan(biases)]


def _p_value(bias: float, shuffled: np.ndarray, resamples: int) -> Estimate:
    """Returns the share of shuffles with at least this bias. The real order counts as one, so it is never 0."""
    if np.isnan(bias):
        return exactly(np.nan)
    as_large = int(np.count_nonzero(shuffled >= bias - _ROUNDING))
    return counted_share(1 + as_large, 1 + len(shuffled), resamples)
