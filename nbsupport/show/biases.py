"""The figures of an audit. All come from the report, without another pass of a model."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, PercentFormatter
from torch import Tensor

from nbsupport.measure.bias.audit_files import PAGE
from nbsupport.measure.bias.report import Report
from nbsupport.measure.bias.studies.focus import EXPLAINED
from nbsupport.measure.bias.studies.study import Study
from nbsupport.photos.names import class_name
from nbsupport.plumbing.files import PathLike, atomic
from nbsupport.show.canvas import Figure, colour, draw, grid, panels, plain
from nbsupport.show.probes import centre_probe_grids, size_probe_curves
from nbsupport.show.web_page import save_page

METHOD_NAMES = {"grad_cam": "Grad-CAM", "grad_cam_pp": "Grad-CAM++", "integrated_gradients": "Integrated Gradients"}
# Title: the accuracy on the usual backgrounds, that on the unusual ones, and the gap between them.
_SHIFTS = {
    "Recombined: same class → any": ("accuracy_same", "accuracy_all", "background_gap"),
    "ImageNet-9: same class → random": ("imagenet9_mixed_same", "imagenet9_mixed_rand", "imagenet9_gap"),
    "ImageNet-9: original → random": ("imagenet9_original", "imagenet9_mixed_rand", "imagenet9_gap_original"),
    "CounterAnimal: common → counter": ("counteranimal_common", "counteranimal_counter", "counteranimal_gap"),
}
_SHEET_COLUMNS = 7


def background_arrows(report: Report) -> Figure:
    """Returns an arrow per model, from its accuracy on usual backgrounds to that on unusual ones, with its length."""
    titles = [title for title, (_, _, gap) in _SHIFTS.items() if gap in report.measures]
    if not titles:
        report.require("background")
    figure, axes = panels(len(titles), max(4, 1.4 * len(report.models)), 3.6)
    for axis, title in zip(axes, titles, strict=True):
        for x, model in enumerate(report.models):
            percent = 100 * report.scores(model)[["value", "low", "high"]]
            usual, unusual, gap = (percent.loc[measure] for measure in _SHIFTS[title])
            head = "v" if gap.value >= 0 else "^"
            axis.plot([x, x], [usual.value, unusual.value], color=colour(x), lw=2)
            axis.plot(x, usual.value, marker="_", color=colour(x), ms=10)
            axis.plot(x, unusual.value, marker=head, color=colour(x), ms=10)
            label = f"Δ {gap.value:.1f}\n({gap.low:.1f} to {gap.high:.1f})"
            middle = x, (usual.value + unusual.value) / 2
            axis.annotate(label, middle, xytext=(9, 0), textcoords="offset points", va="center", fontsize=8)
        axis.set_xticks(range(len(report.models)), [plain(model, 16) for model in report.models], fontsize=8)
        axis.set(xlim=(-0.4, len(report.models) - 0.1), ylabel="top-1 in percent")
        axis.set_title(title, fontsize=10)
        axis.margins(y=0.15)
    return figure


def leaning_examples(report: Report, model: str, classes: int = 4) -> Figure:
    """Returns, for the classes with the widest gap, a cut-out that is known on its class's background and no other."""
    leaning = report.leaning_classes(model).query("gap > 0").head(classes)
    rows = report.predictions[report.predictions.model == model]
    known = rows.query("condition == 'same' and correct")
    mistaken = rows.query("condition == 'all' and not correct")
    pairs = known.merge(mistaken, on=["key", "class", "draw"], suffixes=("_same", "_all"))

    figure, axes = grid(2, classes, 2, ["same class's background", "any background"])
    figure.suptitle(plain(f"{model}: no class loses accuracy" if leaning.empty else model), fontsize=10)
    for name, gap, (top, bottom) in zip(leaning["class"], leaning.gap, axes.T, strict=False):
        pair = pairs[pairs["class"] == name].nlargest(1, "confidence_all").iloc[0]
        on_same, _ = report.picture(model, "same", pair.key, int(pair.draw))
        on_any, _ = report.picture(model, "all", pair.key, int(pair.draw))
        draw(top, on_same, f"{class_name(name)}\ngap: {100 * gap:.0f} points")
        draw(bottom, on_any, f"taken for {class_name(pair.prediction_all)}")
    return figure


def focus_bars(report: Report) -> Figure:
    """Returns bars of the mean and the median foreground focus. Uniform importance gives 1."""
    report.require("focus")
    methods = report.settings.methods
    labels = [METHOD_NAMES[method].replace(" ", "\n") for method in methods]
    width = 0.8 / len(report.models)
    figure, axes = panels(2, 4.6)
    for axis, title, measure in zip(axes, ["Mean", "Median"], ["focus", "median_focus"], strict=True):
        for number, model in enumerate(report.models):
            rows = report.scores(model).loc[[f"{measure}_{method}" for method in methods]]
            x = np.arange(len(methods)) - 0.4 + (number + 0.5) * width
            axis.bar(x, rows.value, width, color=colour(number), label=plain(model))
            axis.vlines(x, rows.low, rows.high, color="black", lw=1)
        axis.axhline(1, color="grey", ls="--", lw=1)
        axis.set_xticks(range(len(methods)), labels, fontsize=8)
        axis.set(title=title, ylabel="foreground focus")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right upper", frameon=False, fontsize=8)
    return figure


def draw_importance(axis: Axes, image: Tensor, importance: Tensor, mask: Tensor, title: str) -> None:
    """Draws the importance over the picture in grey, with the mask's outline."""
    # The 99th percentile, since a few pixels of Integrated Gradients would outshine the rest.
    brightest = float(importance.quantile(0.99)) or float(importance.max()) or 1
    axis.imshow(image.numpy().mean(0), cmap="gray", vmin=0, vmax=255)
    axis.imshow(importance.numpy(), cmap="inferno", vmin=0, vmax=brightest, alpha=0.7)
    draw(axis, None, title, mask)


def attribution_overlays(report: Report, model: str) -> Figure:
    """Returns a few photos with each method's importance, titled with their focus."""
    examples = report.focus_examples(model)
    methods = report.settings.methods
    row_titles = [model, *(METHOD_NAMES[method] for method in methods)]
    figure, axes = grid(len(row_titles), len(examples), 1.5, row_titles)
    for column, example in zip(axes.T, examples, strict=True):
        draw(column[0], example.image, class_name(example.class_name), example.mask)
        for axis, method in zip(column[1:], methods, strict=True):
            focus = example.focus[method]
            title = "undefined" if np.isnan(focus) else f"{focus:.2f}"
            draw_importance(axis, example.image, example.importance[method], example.mask, title)
    return figure


def centre_grids(report: Report) -> Figure:
    """Returns a grid per model with each cell's accuracy, relative to the centre's."""
    report.require("centre")
    figure, axes = grid(1, len(report.models), 3)
    for axis, model in zip(axes[0], report.models, strict=True):
        measures = [f"relative_cell_{cell}" for cell in range(9)]
        cells = report.scores(model).value[measures].to_numpy().reshape(3, 3)
        axis.imshow(cells, cmap="RdBu", vmin=0, vmax=2)
        for (y, x), value in np.ndenumerate(cells):
            text = "-" if np.isnan(value) else f"{value:.0%}"
            is_dark = abs(value - 1) > 0.6
            axis.text(x, y, text, ha="center", va="center", color="white" if is_dark else "black")
        axis.set_title(plain(model, 30), fontsize=10)
        axis.set_xlabel(_centre_caption(report, model), fontsize=9)
    return figure


def _centre_caption(report: Report, model: str) -> str:
    scores = report.scores(model)
    bias = scores.loc["centre_bias"]
    lines = []
    if not np.isnan(bias.value):
        lines.append(f"bias {bias.value:.1%} ({bias.low:.1%} to {bias.high:.1%})")
        lines.append(report.centre_verdict(model))
        lines.append(f"chance gives {scores.value['centre_bias_null']:.1%} on average")
    warning = ": too near chance" if report.near_chance(model, "centre_bias") else ""
    lines.append(f"centre accuracy {scores.value['accuracy_cell_4']:.0%}{warning}")
    return "\n".join(lines)


def size_curves(report: Report) -> Figure:
    """Returns curves of the accuracy against the factor on the object's area: relative to factor 1, and as it is."""
    report.require("size")
    factors = report.settings.factors
    figure, axes = panels(2, 4.6)
    highest_ratio = 1.0
    for axis, kind, title in zip(axes, ["relative", "accuracy"], ["relative to factor 1", "top-1"], strict=True):
        measures = [f"{kind}_size_{factor:g}" for factor in factors]
        for number, model in enumerate(report.models):
            rows = report.scores(model).loc[measures]
            label = f"{model} (near chance)" if report.near_chance(model, measures[0]) else model
            axis.plot(factors, rows.value, ".-", color=colour(number), label=plain(label))
            axis.fill_between(factors, rows.low, rows.high, color=colour(number), alpha=0.2, lw=0)
            highest_ratio = max(highest_ratio, rows.value.max())
        axis.set(xscale="log", xlabel="factor on the object's area", ylabel=title)
        axis.set_xticks(factors, [f"{factor:g}" for factor in factors], fontsize=8)
        axis.xaxis.set_minor_locator(NullLocator())
        axis.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    # On few photos a ratio's band can be many times as high as its curve, which would then look flat.
    _, top = axes[0].get_ylim()
    axes[0].set_ylim(-0.05, min(top, 2 * highest_ratio))
    axes[0].legend(frameon=False, fontsize=8)
    return figure


def measure_dots(report: Report, study: Study) -> Figure:
    """Returns the figure of a study that has none of its own: each model's headline measures, with their intervals."""
    measures = [measure for measure in study.measures() if measure.headline] or study.measures()
    factors = np.array([100 if measure.unit == "share" else 1 for measure in measures])
    figure, (axis,) = panels(1, 7, 1 + 0.2 * len(measures) * (len(report.models) + 1))
    spacing = 0.7 / len(report.models)
    for number, model in enumerate(report.models):
        rows = report.scores(model).loc[[measure.name for measure in measures]]
        y = np.arange(len(measures)) - 0.35 + (number + 0.5) * spacing
        axis.hlines(y, factors * rows.low, factors * rows.high, color=colour(number))
        axis.plot(factors * rows.value, y, "o", color=colour(number), label=plain(model, 30))
    axis.axvline(0, color="grey", ls="--", lw=1)
    axis.set_yticks(range(len(measures)), [plain(measure.name, 30) for measure in measures], fontsize=8)
    axis.set(ylim=(len(measures) - 0.5, -0.5), xlabel="shares in percent, with 95% intervals")
    figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    return figure


def condition_sheet(report: Report, photo: int = 0) -> Figure:
    """Returns one cut-out under every condition, as the first model saw it."""
    names = [name for name in report.conditions if name != EXPLAINED] or [EXPLAINED]
    scene = report.conditions[names[0]].scenes[photo]
    key = report.store[int(scene)].key
    figure, axes = grid(math.ceil(len(names) / _SHEET_COLUMNS), _SHEET_COLUMNS, 1.4)
    for axis, name in zip(axes.flat, names, strict=False):
        image, _ = report.picture(report.models[0], name, key)
        draw(axis, image, name.replace("_", " "))
    return figure


# The studies that have a figure of their own, with its file's name. Any other gets that of ``measure_dots``.
_FIGURES: dict[str, tuple[str, Callable[[Report], Figure]]] = {
    "background": ("background", background_arrows),
    "imagenet9": ("background", background_arrows),
    "counteranimal": ("background", background_arrows),
    "focus": ("focus", focus_bars),
    "centre": ("centre", centre_grids),
    "size": ("size", size_curves),
    "centre_probe": ("centre_probe", centre_probe_grids),
    "size_probe": ("size_probe", size_probe_curves),
}


def save_report(report: Report, folder: PathLike, data: PathLike | None = None) -> Path:
    """Writes the report's tables as CSV, its figures as PNG under ``figures`` and ``report.html``; returns the folder.

    ``data`` is what the page calls the photos. Models are numbered in their order. A
    different audit that is in the folder moves to ``earlier`` inside it.
    """
    folder = report.save(folder)
    figures = {"conditions": condition_sheet(report)}
    for study in report.studies:
        if study.name in _FIGURES:
            name, plot = _FIGURES[study.name]
            figures[name] = plot(report)
        else:
            figures[study.name] = measure_dots(report, study)
    for number, model in enumerate(report.models, 1):
        if "background" in report.settings.studies:
            figures[f"leaning-{number}"] = leaning_examples(report, model)
        if "focus" in report.settings.studies:
            figures[f"attribution-{number}"] = attribution_overlays(report, model)
    for name, figure in figures.items():
        with atomic(folder / "figures" / f"{name}.png") as temporary:
            figure.savefig(temporary, format="png", dpi=150)

    facts = {
        "Data": data or report.store.path,
        "Models": ", ".join(report.models),
        "Studies": ", ".join(report.settings.studies),
    }
    for model, count in report.trained_on.items():
        facts[f"Training photos of {model}"] = f"{count:,} left out"
    shown = [figures[name] for name in figures if not name.startswith("leaning")]
    save_page(folder / PAGE, report.verdicts, {"audited": report.store}, facts, report=report, figures=shown)
    return folder
