"""The figures of an audit. All come from the report, without another pass of a model."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, PercentFormatter
from torch import Tensor

from nbsupport.measure.bias import per_image
from nbsupport.measure.bias.report import Report
from nbsupport.photos.names import class_name
from nbsupport.plumbing.files import PathLike, atomic
from nbsupport.show.canvas import Figure, colour, draw, grid, panels, plain

METHOD_NAMES = {"grad_cam": "Grad-CAM", "grad_cam_pp": "Grad-CAM++", "integrated_gradients": "Integrated Gradients"}
# Title: the usual backgrounds, the unusual ones, and the gap between them.
_SHIFTS = {
    "Recombined: same class → any": ("accuracy_same", "accuracy_all", "background_gap"),
    "ImageNet-9: same class → random": ("imagenet9_mixed_same", "imagenet9_mixed_rand", "imagenet9_gap"),
    "ImageNet-9: original → random": ("imagenet9_original", "imagenet9_mixed_rand", "imagenet9_gap_original"),
    "CounterAnimal: common → counter": ("counteranimal_common", "counteranimal_counter", "counteranimal_gap"),
}


def _rows(report: Report, model: str) -> pd.DataFrame:
    return report.table[report.table.model == model].set_index("measure")


def background_arrows(report: Report) -> Figure:
    """Per model, an arrow from the accuracy on usual backgrounds to that on unusual ones, labelled with its length."""
    shifts = {title: names for title, names in _SHIFTS.items() if names[2] in set(report.table.measure)}
    if not shifts:
        report._need("background")
    figure, axes = panels(len(shifts), max(4, 1.4 * len(report.models)), 3.6)
    for axis, (title, names) in zip(axes, shifts.items(), strict=True):
        for x, model in enumerate(report.models):
            usual, unusual, gap = (100 * _rows(report, model).loc[name, ["value", "low", "high"]] for name in names)
            axis.plot([x, x], [usual.value, unusual.value], color=colour(x), lw=2)
            axis.plot(x, usual.value, "_", x, unusual.value, "v" if gap.value >= 0 else "^", color=colour(x), ms=10)
            label = f"Δ {gap.value:.1f}\n({gap.low:.1f} to {gap.high:.1f})"
            middle = x, (usual.value + unusual.value) / 2
            axis.annotate(label, middle, (9, 0), textcoords="offset points", va="center", fontsize=8)
        axis.set_xticks(range(len(report.models)), [plain(model, 16) for model in report.models], fontsize=8)
        axis.set(xlim=(-0.4, len(report.models) - 0.1), ylabel="top-1 in percent")
        axis.set_title(title, fontsize=10)
        axis.margins(y=0.15)
    return figure


def leaning_examples(report: Report, model: str, classes: int = 4) -> Figure:
    """For the classes with the widest gap, a cut-out that is known on its own class's background and not elsewhere."""
    leaning = report.leaning_classes(model).query("gap > 0").head(classes)
    rows = report.predictions[report.predictions.model == model]
    pairs = rows.query("condition == 'same' and correct").merge(
        rows.query("condition == 'all' and not correct"), on=["key", "class", "draw"], suffixes=("_same", "_all")
    )
    figure, axes = grid(2, classes, 2, ["same class's background", "any background"])
    figure.suptitle(plain(model) + (": no class loses accuracy" if leaning.empty else ""), fontsize=10)
    for (name, gap), column in zip(leaning[["class", "gap"]].values, axes.T, strict=False):
        pair = pairs[pairs["class"] == name].nlargest(1, "confidence_all").iloc[0]
        titles = f"{class_name(name)}\ngap: {100 * gap:.0f} points", f"taken for {class_name(pair.prediction_all)}"
        for axis, condition, title in zip(column, ("same", "all"), titles, strict=True):
            draw(axis, report.picture(model, condition, pair.key, int(pair.draw))[0], title)
    return figure


def focus_bars(report: Report) -> Figure:
    """Mean and median foreground focus. Uniform importance gives 1."""
    report._need("focus")
    methods, width = report.settings.methods, 0.8 / len(report.models)
    labels = [METHOD_NAMES[method].replace(" ", "\n") for method in methods]
    figure, axes = panels(2, 4.6)
    for axis, (title, prefix) in zip(axes, {"Mean": "focus_", "Median": "median_focus_"}.items(), strict=True):
        for number, model in enumerate(report.models):
            rows = _rows(report, model).loc[[prefix + method for method in methods]]
            x = np.arange(len(methods)) - 0.4 + (number + 0.5) * width
            axis.bar(x, rows.value, width, color=colour(number), label=plain(model))
            axis.vlines(x, rows.low, rows.high, color="black", lw=1)
        axis.axhline(1, color="grey", ls="--", lw=1)
        axis.set_xticks(range(len(methods)), labels, fontsize=8)
        axis.set(title=title, ylabel="foreground focus")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right upper", frameon=False, fontsize=8)
    return figure


def draw_importance(axis: Axes, image: Tensor, importance: Tensor, mask: Tensor, title: str) -> None:
    """The brightest colour is the 99th percentile: a few pixels of Integrated Gradients would outshine the rest."""
    top = float(importance.quantile(0.99)) or float(importance.max()) or 1
    axis.imshow(image.numpy().mean(0), cmap="gray", vmin=0, vmax=255)
    axis.imshow(importance.numpy(), cmap="inferno", vmin=0, vmax=top, alpha=0.7)
    draw(axis, None, title, mask)


def attribution_overlays(report: Report, model: str) -> Figure:
    """A few photos with each method's importance, titled with their focus."""
    report._need("focus")
    rows, methods = report.focus[report.focus.model == report._known(model)], report.settings.methods
    shown = per_image.examples(len(rows) // len(methods))
    figure, axes = grid(1 + len(methods), len(shown), 1.5, [model, *(METHOD_NAMES[method] for method in methods)])
    for column, number in enumerate(shown):
        image, mask = report.picture(model, "focus", rows.key.iloc[number])
        draw(axes[0, column], image, class_name(rows["class"].iloc[number]), mask)
        for axis, method in zip(axes[1:, column], methods, strict=True):
            focus = rows.focus[rows.method == method].iloc[number]
            title = "undefined" if np.isnan(focus) else f"{focus:.2f}"
            draw_importance(axis, image, report._maps[model][method][column], mask, title)
    return figure


def centre_grids(report: Report) -> Figure:
    """Each cell's accuracy, relative to the centre's."""
    report._need("centre")
    figure, axes = grid(1, len(report.models), 3)
    for axis, model in zip(axes[0], report.models, strict=True):
        rows = _rows(report, model)
        cells = rows.value[[f"relative_cell_{cell}" for cell in range(9)]].to_numpy().reshape(3, 3)
        axis.imshow(cells, cmap="RdBu", vmin=0, vmax=2)
        for (y, x), value in np.ndenumerate(cells):
            text = "-" if np.isnan(value) else f"{value:.0%}"
            axis.text(x, y, text, ha="center", va="center", color="white" if abs(value - 1) > 0.6 else "black")
        bias, null = rows.loc["centre_bias"], rows.loc["centre_bias_null"]
        caption = []
        if not np.isnan(bias.value):
            caption.append(f"bias {bias.value:.1%} ({bias.low:.1%} to {bias.high:.1%})")
            caption.append(report.centre_verdict(model))
            caption.append(f"chance gives {null.value:.1%} on average")
        warning = ": too near chance" if report._near_chance(model, "centre_bias") else ""
        caption.append(f"centre accuracy {rows.value['accuracy_cell_4']:.0%}{warning}")
        axis.set_title(plain(model, 30), fontsize=10)
        axis.set_xlabel("\n".join(caption), fontsize=9)
    return figure


def size_curves(report: Report) -> Figure:
    """Accuracy against the factor on the object's area: relative to factor 1, and as it is."""
    report._need("size")
    figure, axes = panels(2, 4.6)
    factors = report.settings.factors
    for axis, (kind, title) in zip(
        axes, {"relative": "relative to factor 1", "accuracy": "top-1"}.items(), strict=True
    ):
        for number, model in enumerate(report.models):
            rows = _rows(report, model).loc[[f"{kind}_size_{factor:g}" for factor in factors]]
            near_chance = report._near_chance(model, rows.index[0])
            label = f"{plain(model)} (near chance)" if near_chance else plain(model)
            axis.plot(factors, rows.value, ".-", color=colour(number), label=label)
            axis.fill_between(factors, rows.low, rows.high, color=colour(number), alpha=0.2, lw=0)
        axis.set(xscale="log", xlabel="factor on the object's area", ylabel=title)
        axis.set_xticks(factors, [f"{factor:g}" for factor in factors], fontsize=8)
        axis.xaxis.set_minor_locator(NullLocator())
        axis.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    # On few photos a ratio's band can be many times as high as its curve, which would then look flat.
    ratios = report.table.value[report.table.measure.str.startswith("relative_size")]
    axes[0].set_ylim(-0.05, min(axes[0].get_ylim()[1], 2 * max(1, ratios.max())))
    axes[0].legend(frameon=False, fontsize=8)
    return figure


def condition_sheet(report: Report, photo: int = 0) -> Figure:
    """One cut-out under every condition, as the first model saw it."""
    conditions = [condition for name, condition in report._conditions.items() if name != "focus"]
    conditions = conditions or list(report._conditions.values())
    key = report.store[int(conditions[0].scenes[photo])].key
    figure, axes = grid(-(-len(conditions) // 7), 7, 1.4)
    for axis, condition in zip(axes.flat, conditions, strict=False):
        draw(axis, report.picture(report.models[0], condition.name, key)[0], condition.name.replace("_", " "))
    return figure


def save_report(report: Report, folder: PathLike) -> Path:
    """Writes the report's tables as CSV and its figures as PNG under ``figures``, and returns the folder.

    Models are numbered in their order. A different audit that is in the folder moves to ``earlier`` inside it.
    """
    folder = report.save(folder)
    studies, figures = report.settings.studies, {"conditions": condition_sheet(report)}
    if report.table.measure.str.endswith("_gap").any():
        figures["background"] = background_arrows(report)
    for study, plot in {"focus": focus_bars, "centre": centre_grids, "size": size_curves}.items():
        figures |= {study: plot(report)} if study in studies else {}
    for number, model in enumerate(report.models, 1):
        figures |= {f"leaning-{number}": leaning_examples(report, model)} if "background" in studies else {}
        figures |= {f"attribution-{number}": attribution_overlays(report, model)} if "focus" in studies else {}
    for name, figure in figures.items():
        with atomic(folder / "figures" / f"{name}.png") as temporary:
            figure.savefig(temporary, format="png", dpi=150)
    return folder
