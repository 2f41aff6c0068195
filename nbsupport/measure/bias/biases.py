"""From one model's per-image results to each measure's estimate."""

import numpy as np
import pandas as pd

from nbsupport.measure.intervals import (
    Estimate,
    bootstrap_means,
    bootstrap_median,
    counted_share,
    exactly,
    lowest,
    midpoint,
)
from nbsupport.photos.background_benchmarks import IMAGENET9_VARIANTS, imagenet9_object

_CENTRE, _SIDES, _CORNERS = 4, [1, 3, 5, 7], [0, 2, 6, 8]
_ROUNDING = 1e-9  # two biases that are closer than this are equal


def correctness(predictions: pd.DataFrame, conditions: list[str]) -> pd.DataFrame:
    """A row per photo and a column per condition: the share of its draws that were right."""
    rows = predictions[predictions.condition.isin(conditions)]
    return rows.pivot_table("correct", "key", "condition", observed=True)[conditions].astype(float)


def background(predictions: pd.DataFrame, resamples: int) -> dict[str, Estimate]:
    untouched, same, every = bootstrap_means(correctness(predictions, ["untouched", "same", "all"]).values, resamples)
    accuracies = {"accuracy_untouched": untouched, "accuracy_same": same, "accuracy_all": every}
    return accuracies | {"background_gap": same - every}


def imagenet9(predictions: pd.DataFrame, resamples: int) -> dict[str, Estimate]:
    names = [f"imagenet9_{variant}" for variant in IMAGENET9_VARIANTS]
    rows = predictions[predictions.condition.isin(names)]
    objects = rows["class"].astype(str) + "/" + rows.key.astype(str).map(imagenet9_object)
    # Counted, so that two composites of one object stay two photos.
    objects += rows.groupby([rows.condition, objects], observed=True).cumcount().astype(str).radd("#")
    original, same, random = means = bootstrap_means(correctness(rows.assign(key=objects), names).values, resamples)
    gaps = {"imagenet9_gap": same - random, "imagenet9_gap_original": original - random}
    return dict(zip(names, means, strict=True)) | gaps


def counteranimal(predictions: pd.DataFrame, resamples: int) -> dict[str, Estimate]:
    rows = predictions[predictions.condition.isin(["counteranimal_common", "counteranimal_counter"])]
    is_counter = (rows.condition == "counteranimal_counter").to_numpy()
    right = rows.correct.to_numpy(float)
    by_kind = np.column_stack([np.where(is_counter, np.nan, right), np.where(is_counter, right, np.nan)])
    class_sizes = rows.groupby(["condition", "class"], observed=True).correct.transform("size").to_numpy()
    averages = {
        "": bootstrap_means(by_kind, resamples),
        "_per_class": bootstrap_means(by_kind, resamples, importance=1 / class_sizes[:, None]),
    }
    estimates = {}
    for average, (common, counter) in averages.items():
        estimates[f"counteranimal_common{average}"] = common
        estimates[f"counteranimal_counter{average}"] = counter
        estimates[f"counteranimal_gap{average}"] = common - counter
    return estimates


def focus(per_image: pd.DataFrame, resamples: int) -> dict[str, Estimate]:
    estimates = {}
    for method, rows in per_image.groupby("method", sort=False):
        values = rows[["focus"]].to_numpy(float)
        # Focus has a long tail and no useful upper limit, so an unseen photo may lie well beyond those that were seen.
        highest = max(2 * np.nan_to_num(values).max(), 1)
        estimates[f"focus_{method}"] = bootstrap_means(values, resamples, highest)[0]
        estimates[f"median_focus_{method}"] = bootstrap_median(values[:, 0], resamples, highest)
        estimates[f"empty_maps_{method}"] = bootstrap_means(rows[["empty_map"]].to_numpy(float), resamples)[0]
    return estimates


def centre_bias(cells: np.ndarray) -> np.ndarray:
    """From the accuracies of the nine cells, row by row, [9, ...]. It is NaN where the centre's is 0."""
    in_centre = np.where(cells[_CENTRE] == 0, np.nan, cells[_CENTRE])
    return 1 - (cells[_SIDES].min(0) + cells[_CORNERS].min(0)) / (2 * in_centre)


def centre(predictions: pd.DataFrame, resamples: int) -> dict[str, Estimate]:
    right = correctness(predictions, [f"cell_{cell}" for cell in range(9)]).values
    cells = bootstrap_means(right, resamples)
    worst_side = lowest([cells[cell] for cell in _SIDES])
    worst_corner = lowest([cells[cell] for cell in _CORNERS])
    bias = exactly(1) - midpoint(worst_side, worst_corner) / cells[_CENTRE]
    shuffled = _shuffled_biases(right, resamples)
    return {
        "centre_bias": bias,
        "centre_bias_null": Estimate(shuffled.mean(), shuffled, shuffled) if len(shuffled) else exactly(np.nan),
        "centre_bias_p": _p_value(bias.value, shuffled, resamples),
        **{f"accuracy_cell_{cell}": cells[cell] for cell in range(9)},
        **{f"relative_cell_{cell}": cells[cell] / cells[_CENTRE] for cell in range(9)},
    }


def _shuffled_biases(right: np.ndarray, shuffles: int) -> np.ndarray:
    """Returns the centre biases, where defined, after the nine results of each photo in ``right`` are shuffled.

    To a model without bias the cells are interchangeable, yet the minima of its accuracies lie below their mean.
    """
    random = np.random.default_rng(0)
    varying = right.min(1) < right.max(1)
    steady, mixed = right[~varying].sum(0), right[varying]
    totals = np.array([steady + random.permuted(mixed, axis=1).sum(0) for _ in range(shuffles)])
    biases = centre_bias(totals.T)
    return biases[~np.isnan(biases)]


def _p_value(bias: float, shuffled: np.ndarray, resamples: int) -> Estimate:
    """Returns the share of shuffles with at least this bias. The real order counts as one, so it is never 0."""
    if np.isnan(bias):
        return exactly(np.nan)
    as_large = int(np.count_nonzero(shuffled >= bias - _ROUNDING))
    return counted_share(1 + as_large, 1 + len(shuffled), resamples)


def size(predictions: pd.DataFrame, factors: list[float], resamples: int) -> dict[str, Estimate]:
    names = [f"size_{factor:g}" for factor in factors]
    accuracies = dict(zip(names, bootstrap_means(correctness(predictions, names).values, resamples), strict=True))
    relative = {name: accuracy / accuracies["size_1"] for name, accuracy in accuracies.items()}
    return {
        "size_bias": exactly(1) - relative[names[0]],
        **{f"accuracy_{name}": accuracy for name, accuracy in accuracies.items()},
        **{f"relative_{name}": estimate for name, estimate in relative.items()},
    }
