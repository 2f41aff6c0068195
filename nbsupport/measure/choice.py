"""Which of several models to keep, by their answers on photos that they were not fitted to."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nbsupport.measure.intervals import bootstrap_means, summary

_RESAMPLES = 2000
_LARGE_GAIN = 5  # points


@dataclass(frozen=True, eq=False)
class Choice:
    """``table`` has a row per model, in percent: its accuracy on ``untouched`` photos and on ``recombined`` ones,
    their mean as its ``score``, and the ``gain`` of that over the first model's, from ``low`` to ``high``.
    """

    kept: str
    reason: str
    table: pd.DataFrame


def choose_model(right: Mapping[str, pd.DataFrame], photos: str = "held-out training photos") -> Choice:
    """Returns the first model, unless another is surely better. Every class counts alike.

    Each table has a row per held-out photo: its ``label``, and the share of right answers on it ``untouched`` and
    ``recombined``. Untouched photos alone would reward a shortcut, and recombined ones alone a model that knows
    nothing but composites. Since a repair loses on photos that share the shortcut, it is enough that its score is
    higher, if it surely gains much on the recombined ones.
    """
    first = next(iter(right))
    labels = right[first].label
    importance = 1 / labels.map(labels.value_counts()).to_numpy()[:, None]
    scores = {name: (table.untouched + table.recombined) / 2 for name, table in right.items()}

    rows, least_gain = {}, {}
    for name, table in right.items():
        columns = {"untouched": table.untouched, "recombined": table.recombined, "score": scores[name]}
        means = pd.DataFrame(columns).groupby(labels).mean().mean()
        differences = [scores[name] - scores[first], table.recombined - right[first].recombined]
        # A photo that was not seen gains nothing, so a few lucky photos are not enough.
        gain, on_recombined = map(summary, bootstrap_means(np.column_stack(differences), _RESAMPLES, 0, importance))
        rows[name] = {**means, "gain": gain["value"], "low": gain["low"], "high": gain["high"]}
        least_gain[name] = 100 * on_recombined["low"]
    table = 100 * pd.DataFrame.from_dict(rows, orient="index")

    best = table.drop(first).low.idxmax()
    rival = table.loc[best]
    reason = (
        f"On {len(labels):,} {photos}, untouched and on other backgrounds, {best} scores {rival.score:.1f}% and "
        f"{first} {table.score[first]:.1f}%: a gain of {rival.gain:+.1f} points "
        f"({rival.low:+.1f} to {rival.high:+.1f})"
    )
    if round(rival.low, 1) > 0:
        return Choice(best, f"{reason}, which is surely above 0.", table)
    if rival.gain > 0 and least_gain[best] > _LARGE_GAIN:
        return Choice(best, f"{reason}. On other backgrounds it gains at least {least_gain[best]:.1f}.", table)
    return Choice(first, f"{reason}, which is not surely above 0.", table)
