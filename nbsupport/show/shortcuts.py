"""The photos that show a shortcut through the background, and accuracy by group."""

import numpy as np
import pandas as pd

from nbsupport.measure.bias.report import Report
from nbsupport.measure.bias.studies.background import ALONE, OWN, Background
from nbsupport.photos.names import class_name
from nbsupport.show.canvas import Figure, colour, draw, grid, panels, plain


def flip_examples(report: Report, model: str, count: int = 6) -> Figure:
    """Returns cut-outs whose answer changes with nothing but the background. Those that follow it come first."""
    swaps = report.swaps(model)
    flips = swaps[swaps.on_own != swaps.on_other].assign(follows=lambda rows: rows.on_own == rows.alone)
    flips = flips.sort_values(["follows", "confidence"], ascending=False, kind="stable").drop_duplicates("key")
    shown = _taking_turns(flips, "class").head(count)
    elsewhere = Background(report.settings).elsewhere
    if shown.empty:
        return _caption_alone(f"{model}: no answer changes with the background")

    figure, axes = grid(3, count, 1.7, ["on its own background", "on another", "its background alone"])
    figure.suptitle(plain(f"{model}: answers that change with the background"), fontsize=10)
    for (_, flip), (own, other, alone) in zip(shown.iterrows(), axes.T, strict=False):
        truth = flip["class"]
        on_own, _ = report.picture(model, OWN, flip.key, flip.draw)
        on_other, _ = report.picture(model, elsewhere, flip.key, flip.draw)
        background, _ = report.picture(model, ALONE, flip.key)
        draw(own, on_own, f"truly {class_name(truth)}\nsays {class_name(flip.on_own)}")
        draw(other, on_other, f"says {class_name(flip.on_other)}")
        draw(alone, background, f"says {class_name(flip.alone)}")
    return figure


def backgrounds_alone(report: Report, model: str, count: int = 6) -> Figure:
    """Returns the backgrounds, without their objects, of which the model is surest. Its answers take turns."""
    report.require("background")
    rows = report.predictions[(report.predictions.model == model) & (report.predictions.condition == ALONE)]
    surest = _taking_turns(rows.sort_values("confidence", ascending=False, kind="stable"), "prediction").head(count)
    figure, axes = grid(1, count, 1.7)
    figure.suptitle(plain(f"{model}: its surest answers with the object painted out"), fontsize=10)
    for row, axis in zip(surest.itertuples(), axes.flat, strict=False):
        background, _ = report.picture(model, ALONE, row.key)
        draw(axis, background, f"{class_name(row.prediction)}, {row.confidence:.0%}")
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


def _taking_turns(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """Returns the first row of each value in ``column``, then the second of each, and so on."""
    turn = rows.groupby(column).cumcount().to_numpy()
    return rows.iloc[np.argsort(turn, kind="stable")]


def _caption_alone(text: str) -> Figure:
    figure = Figure(7, 0.5)
    figure.suptitle(plain(text), fontsize=10)
    return figure
