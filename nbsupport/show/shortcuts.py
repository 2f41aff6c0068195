"""The photos that show a shortcut through the background, and accuracy by group."""

import numpy as np
import pandas as pd

from nbsupport.measure.bias.verdicts import Verdict
from nbsupport.photos.names import class_name
from nbsupport.show.canvas import Figure, colour, draw, grid, panels, plain


def swap_examples(verdict: Verdict, count: int = 6) -> Figure:
    """Returns objects on a friendly and on a hostile background, with the answers. The largest changes come first."""
    figure, axes = grid(2, count, 1.7, ["friendly background", "hostile background"])
    for swaps in verdict.swaps[:1]:
        pairs = swaps.pairs.assign(change=swaps.pairs.lead_friendly - swaps.pairs.lead_hostile)
        shown = taking_turns(pairs, "change", "class").drop_duplicates("scene")
        for (_, pair), (top, bottom) in zip(shown.iterrows(), axes.T, strict=False):
            title = f"truly {class_name(pair['class'])}\nsays {class_name(pair.on_friendly)}"
            draw(top, swaps.picture(pair.friendly, pair.scene), title)
            draw(bottom, swaps.picture(pair.hostile, pair.scene), f"says {class_name(pair.on_hostile)}")
    return figure


def group_dots(table: pd.DataFrame) -> Figure:
    """Returns each arm's accuracy in each group of a :func:`group_table`, with its 95% interval."""
    arms, groups = table.index.unique("arm"), table.index.unique("group")
    figure, (axis,) = panels(1, 7, 1 + 0.16 * len(groups) * (len(arms) + 1))
    spacing = 0.7 / len(arms)
    for number, arm in enumerate(arms):
        rows = table.loc[arm].reindex(groups)
        y = np.arange(len(groups)) - 0.35 + (number + 0.5) * spacing
        axis.hlines(y, rows.low, rows.high, color=colour(number))
        axis.plot(rows.accuracy, y, "o", color=colour(number), label=plain(arm, 30), clip_on=False)
    axis.set_yticks(range(len(groups)), [plain(group, 30) for group in groups], fontsize=9)
    axis.set(ylim=(len(groups) - 0.5, -0.5), xlim=(None, 100), xlabel="accuracy in percent, with 95% intervals")
    figure.legend(loc="outside right upper", frameon=False, fontsize=9)
    return figure


def taking_turns(rows: pd.DataFrame, score: str, column: str) -> pd.DataFrame:
    """Returns the row with the highest score for each value in ``column``, then the second of each, and so on."""
    rows = rows.sort_values(score, ascending=False, kind="stable")
    return rows.iloc[np.argsort(rows.groupby(column).cumcount().to_numpy(), kind="stable")]
