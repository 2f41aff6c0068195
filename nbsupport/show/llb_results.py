"""How LLB's accuracy depends on its settings."""

import pandas as pd
from matplotlib.axes import Axes

from nbsupport.llb.settings import SWEPT
from nbsupport.show.canvas import Figure, colour, panels, plain

_TITLES = {"tap": "tapped block", "objects": "objects, O", "blocks": "branch blocks, L_N", "alpha": "alpha"}


def sweep_curves(scores: pd.DataFrame) -> Figure:
    """Returns top-1 against each swept setting and against alpha: the mean over seeds, with the backbone's dashed."""
    sweeps = {}
    for setting in SWEPT:
        rows = scores[scores.branch.str.fullmatch(rf"llb|{setting}_\d+") & scores.chosen]
        if rows[setting].nunique() > 1:
            sweeps[setting] = rows
    sweeps["alpha"] = scores[scores.branch == scores.branch.iloc[0]]
    backbone_accuracy = scores[scores.alpha == 1].groupby("arm").accuracy.mean()

    figure, axes = panels(len(sweeps), 3.1 if len(sweeps) > 2 else 4.2, 2.9)
    for axis, (setting, rows) in zip(axes, sweeps.items(), strict=True):
        _draw_sweep(axis, setting, rows, backbone_accuracy)
    axes[0].set(ylabel="top-1 in percent")
    axes[-1].legend(frameon=False, fontsize=8)
    return figure


def _draw_sweep(axis: Axes, setting: str, rows: pd.DataFrame, backbone_accuracy: pd.Series) -> None:
    """Draws a curve per arm. On alpha's, a ring marks each model's own."""
    for number, (arm, rows_of_arm) in enumerate(rows.groupby("arm", sort=False)):
        means = 100 * rows_of_arm.groupby(setting).accuracy.mean()
        axis.plot(means.index, means, ".-", color=colour(number), label=plain(arm))
        axis.axhline(100 * backbone_accuracy[arm], color=colour(number), ls="--", lw=1)
        if setting == "alpha":
            chosen = rows_of_arm[rows_of_arm.chosen]
            axis.plot(chosen.alpha, 100 * chosen.accuracy, "o", mfc="none", mec="black", ms=9)
    axis.set(xlabel=_TITLES[setting])
    if setting == "objects":
        axis.set_xscale("log", base=2)
    if setting != "alpha":
        values = sorted(rows[setting].unique())
        axis.set_xticks(values, [str(value) for value in values])
