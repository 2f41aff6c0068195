"""The figures of an audit's centre and size probes."""

import numpy as np
from matplotlib.ticker import NullLocator, PercentFormatter

from nbsupport.measure.bias.report import Report
from nbsupport.measure.bias.studies.probes import SIDES
from nbsupport.show.canvas import Figure, colour, grid, panels, plain


def centre_probe_grids(report: Report) -> Figure:
    """Returns a grid per model with the log-probability that it loses in each place, and its accuracy there."""
    report.require("centre_probe")
    names = [f"centre_probe_{number}" for number in range(9)]
    losses = {model: report.scores(model).value[[f"loss_{name}" for name in names]] for model in report.models}
    darkest = max(1, *(loss.abs().max() for loss in losses.values()))
    figure, axes = grid(1, len(report.models), 3.4)
    figure.suptitle("Log-probability lost, and top-1", fontsize=10)
    for axis, model in zip(axes[0], report.models, strict=True):
        scores = report.scores(model)
        cells = losses[model].to_numpy().reshape(3, 3)
        axis.imshow(cells, cmap="RdBu_r", vmin=-darkest, vmax=darkest)
        for name, ((y, x), loss) in zip(names, np.ndenumerate(cells), strict=True):
            text = f"{loss:z.2f}\n{scores.value[f'accuracy_{name}']:.0%}"
            is_dark = abs(loss) > 0.6 * darkest
            axis.text(x, y, text, ha="center", va="center", color="white" if is_dark else "black")
        bias = scores.loc["centre_probe_bias"]
        caption = f"bias {bias.value:z.2f} ({bias.low:z.2f} to {bias.high:z.2f})"
        axis.set_title(plain(model, 30), fontsize=10)
        axis.set_xlabel(f"{caption}\n{plain(bias.note, 46)}", fontsize=9)
    return figure


def size_probe_curves(report: Report) -> Figure:
    """Returns curves of the log-probability that is lost, and of the accuracy, against the side of the object's box."""
    report.require("size_probe")
    figure, axes = panels(2, 4.6)
    titles = {"loss": "log-probability lost, against 0.7", "accuracy": "top-1"}
    for axis, (kind, title) in zip(axes, titles.items(), strict=True):
        measures = [f"{kind}_size_probe_{side:g}" for side in SIDES]
        for number, model in enumerate(report.models):
            scores = report.scores(model)
            rows = scores.loc[measures]
            label = f"{model}\n{scores.note['size_probe_bias']}".strip()
            axis.plot(SIDES, rows.value, ".-", color=colour(number), label=plain(label, 46))
            axis.fill_between(SIDES, rows.low, rows.high, color=colour(number), alpha=0.2, lw=0)
        axis.set(xscale="log", xlabel="the object's longer side, over the picture's", ylabel=title)
        axis.set_xticks(SIDES, [f"{side:g}" for side in SIDES], fontsize=8)
        axis.xaxis.set_minor_locator(NullLocator())
    axes[0].axhline(0, color="grey", ls="--", lw=1)
    axes[0].legend(frameon=False, fontsize=8)
    axes[1].yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure
