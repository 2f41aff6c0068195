"""What may be luck: 95% intervals that hold on few photos and at 0% and 100%, and tests against guessing.

A plain bootstrap knows only the photos that were seen: if a model got all of them right, its interval has no width.
Here each resample gives random weights to the photos (the Bayesian bootstrap), and to one more photo that was not seen.
That one is given the lowest possible result for the interval's lower end, and the highest for its upper end. For a
plain accuracy, this is Clopper and Pearson's exact interval.

The weights depend only on the number of photos, so the estimates of two conditions or two models are paired.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import binom

from nbsupport.runs.records import with_seeds

_WEIGHTS_AT_ONCE = 2_000_000
_UNLIKELY = 0.01


@dataclass(frozen=True, eq=False)
class Estimate:
    """A measure's value on the photos, and the least and the most that it can be in each resample, [resamples]."""

    value: float
    lows: np.ndarray
    highs: np.ndarray

    def __sub__(self, other: "Estimate") -> "Estimate":
        if other is self:
            return exactly(self.value - other.value)
        return Estimate(self.value - other.value, self.lows - other.highs, self.highs - other.lows)

    def __truediv__(self, other: "Estimate") -> "Estimate":
        """Returns the ratio of two measures that cannot be negative. It is undefined where ``other`` is 0."""
        if other.value == 0:
            return exactly(np.nan)
        if other is self:
            return exactly(1)
        return Estimate(self.value / other.value, self.lows / other.highs, self.highs / other.lows)


def exactly(value: float) -> Estimate:
    """Returns the estimate of a number that does not depend on the photos."""
    return Estimate(value, np.array([value]), np.array([value]))


def midpoint(first: Estimate, second: Estimate) -> Estimate:
    """Returns the estimate of the mean of two measures."""
    return Estimate((first.value + second.value) / 2, (first.lows + second.lows) / 2, (first.highs + second.highs) / 2)


def lowest(shares: Sequence[Estimate]) -> Estimate:
    """Returns the estimate of the lowest of several shares.

    The share that came out lowest is often only the unluckiest. So the upper end allows for the worst luck of them all.
    """
    value = min(share.value for share in shares)
    lows = np.min([share.lows for share in shares], axis=0)
    worst_luck = np.max([share.highs - share.value for share in shares], axis=0)
    return Estimate(value, lows, value + worst_luck)


def counted_share(hits: int, trials: int, resamples: int) -> Estimate:
    """Returns the estimate of a share that is paired with no other, without a weight for each trial."""
    hit, missed, unseen = np.random.default_rng(0).standard_gamma([hits, trials - hits, 1], (resamples, 3)).T
    total = hit + missed + unseen
    return Estimate(hits / trials, hit / total, (hit + unseen) / total)


def bootstrap_means(
    values: np.ndarray, resamples: int, highest: float = 1, importance: np.ndarray | float = 1
) -> list[Estimate]:
    """Returns the mean of each column of ``values`` [photos, K], which lie between 0 and ``highest``.

    NaN is left out. ``importance`` [photos, 1] makes some photos count more than others.
    """
    counts = np.where(np.isnan(values), 0.0, importance)
    amounts = counts * np.nan_to_num(values)
    lows = []
    highs = []
    with np.errstate(invalid="ignore"):  # a column without any value has no mean
        means = amounts.sum(axis=0) / counts.sum(axis=0)
        for seen, unseen in _weights(len(values), resamples):
            unseen_count = unseen * counts.max(axis=0, initial=0)
            amount = seen @ amounts
            count = seen @ counts + unseen_count
            lows.append(amount / count)
            highs.append((amount + unseen_count * highest) / count)
    columns = zip(means, np.vstack(lows).T, np.vstack(highs).T, strict=True)
    return [Estimate(mean, column_lows, column_highs) for mean, column_lows, column_highs in columns]


def bootstrap_median(values: np.ndarray, resamples: int, highest: float) -> Estimate:
    """Returns the median of ``values`` [photos], which lie between 0 and ``highest``. NaN is left out."""
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]  # NaN is sorted last
    if len(order) == 0:
        return exactly(np.nan)
    from_zero = np.append(0, values[order])
    up_to_highest = np.append(values[order], highest)
    lows = []
    highs = []
    for seen, unseen in _weights(len(values), resamples):
        lows.append(from_zero[_halfway(np.hstack([unseen, seen[:, order]]))])
        highs.append(up_to_highest[_halfway(np.hstack([seen[:, order], unseen]))])
    return Estimate(np.median(values[order]), np.concatenate(lows), np.concatenate(highs))


def summary(estimate: Estimate, by_seed: Sequence[float] = ()) -> dict[str, float]:
    """Returns the ``value``, and its 95% interval from ``low`` to ``high``. An undefined value has no interval.

    For a mean over seeds, ``by_seed`` has the value of each, and the interval then counts their luck too.
    """
    if np.isnan(estimate.value):
        return {"value": np.nan, "low": np.nan, "high": np.nan}
    # Of the ways to take a percentile, this one is not too narrow when there are few resamples.
    low = np.percentile(estimate.lows, 2.5, method="weibull")
    high = np.percentile(estimate.highs, 97.5, method="weibull")
    low, high = with_seeds(estimate.value, low, high, by_seed)
    return {"value": float(estimate.value), "low": float(low), "high": float(high)}


def _weights(photos: int, resamples: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields, for R resamples at a time, the weights of the photos [R, photos] and of the unseen one [R, 1]."""
    random = np.random.default_rng(0)
    at_once = max(_WEIGHTS_AT_ONCE // (photos + 1), 1)
    for done in range(0, resamples, at_once):
        weights = random.standard_exponential((min(at_once, resamples - done), photos + 1))
        yield weights[:, 1:], weights[:, :1]


def _halfway(weights: np.ndarray) -> np.ndarray:
    """Returns the column at which each row's running sum reaches half of its total."""
    running = weights.cumsum(axis=1)
    return np.argmax(running >= running[:, -1:] / 2, axis=1)


def share_error(share: float, photos: float) -> float:
    """Returns the standard error of a share of photos. A right and a wrong one are added, so that it is never 0."""
    padded = (share * photos + 1) / (photos + 2)  # as Agresti and Caffo do
    return math.sqrt(padded * (1 - padded) / (photos + 2))


def seed_difference(values: pd.Series, baseline: pd.Series, photo_error: float = 0) -> dict[str, float]:
    """Returns the mean difference over the seeds that both have, and its 95% interval, which takes two of them.

    ``photo_error`` is the difference's standard error for the choice of photos, which all seeds share.
    """
    seeds = values.index.intersection(baseline.index)
    paired = values[seeds] - baseline[seeds]
    mean = paired.mean(skipna=False)
    if len(paired) < 2:
        return {"difference": mean, "low": np.nan, "high": np.nan}
    low, high = with_seeds(mean, mean - 1.96 * photo_error, mean + 1.96 * photo_error, paired)
    return {"difference": mean, "low": low, "high": high}


def guessing_accuracy(labels: np.ndarray) -> float:
    """Returns the accuracy of always naming the commonest class. Photos of one class count as half of two."""
    _, counts = np.unique(labels, return_counts=True)
    return counts.max() / len(labels) if len(counts) > 1 else 0.5


def beats_guessing(right: int, photos: int, chance: float) -> bool:
    """Returns whether guessing would hardly ever get so many right."""
    return bool(binom.sf(right - 1, photos, chance) < _UNLIKELY)


def is_near_chance(right: int, photos: int, chance: float) -> bool:
    """Returns whether the score may be luck, and is less than a third of the way from chance to a perfect one."""
    return right / photos < chance + (1 - chance) / 3 and not beats_guessing(right, photos, chance)
