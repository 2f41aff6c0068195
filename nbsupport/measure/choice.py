"""Which of several models to keep, by their answers on photos that they were not fitted to."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from nbsupport.measure.intervals import bootstrap_means, summary

_RESAMPLES = 2000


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
    nothing but composites.
    """
    first = next(iter(right))
    labels = right[first].label
    importance = 1 / labels.map(labels.value_counts()).to_numpy()[:, None]
    scores = {name: (table.untouched + table.recombined) / 2 for name, table in right.items()}

    rows = {}
    for name, table in right.items():
        columns = {"untouched": table.untouched, "recombined": table.recombined, "score": scores[name]}
        means = pd.DataFrame(columns).groupby(labels).mean().mean()
        # A photo that was not seen gains nothing, so a few lucky photos are not enough.
        (gain,) = bootstrap_means((scores[name] - scores[first]).to_numpy()[:, None], _RESAMPLES, 0, importance)
        interval = summary(gain)
        rows[name] = {**means, "gain": interval["value"], "low": interval["low"], "high": interval["high"]}
    table = 100 * pd.DataFrame.from_dict(rows, orient="index")

    rivals = table.drop(first)
    best = rivals.low.idxmax()
    rival = rivals.loc[best]
    is_better = round(rival.low, 1) > 0
    reason = (
        f"On {len(labels):,} {photos}, untouched and on other backgrounds, {best} scores "
        f"{rival.score:.1f}% and {first} {table.score[first]:.1f}%: a gain of {rival.gain:+.1f} points "
        f"({rival.low:+.1f} to {rival.high:+.1f}), which is {'' if is_better else 'not '}surely above 0."
    )
    return Choice(best if is_better else first, reason, table)
