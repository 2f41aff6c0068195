"""The figures of an audit, which all come from its report, and a widget for a model's answer to one composite."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import chain
from pathlib import Path

import ipywidgets
import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, PercentFormatter
from torch import Tensor

from nbsupport.measure.bias.attribution import Attribution, foreground_focus
from nbsupport.measure.bias.pictures import placed_by_hand
from nbsupport.measure.bias.report import PAGE, Report
from nbsupport.measure.bias.studies import EXPLAINED, SIDES, Study
from nbsupport.models.classifier import Classifier
from nbsupport.photos.names import class_name
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike, atomic
from nbsupport.show.canvas import Figure, colour, draw, draw_bars, grid, panels, plain
from nbsupport.show.web_page import save_page
from nbsupport.show.widgets import Panel, Picture, react
from nbsupport.store import SceneStore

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


def _draw_importance(axis: Axes, image: Tensor, importance: Tensor, mask: Tensor, title: str) -> None:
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
            _draw_importance(axis, example.image, example.importance[method], example.mask, title)
    return figure


def centre_grids(report: Report) -> Figure:
    """Returns a grid per model with each cell's accuracy, relative to the centre's."""
    report.require("centre")
    figure, axes = grid(1, len(report.models), 3)
    for axis, model in zip(axes[0], report.models, strict=True):
        scores = report.scores(model)
        cells = scores.value[[f"relative_cell_{cell}" for cell in range(9)]].to_numpy()
        _draw_cells(axis, model, cells - 1, ["-" if np.isnan(value) else f"{value:.0%}" for value in cells])
        bias = scores.loc["centre_bias"]
        lines = []
        if not np.isnan(bias.value):
            lines.append(f"bias {bias.value:.1%} ({bias.low:.1%} to {bias.high:.1%})")
            lines.append(report.centre_verdict(model))
            lines.append(f"chance gives {scores.value['centre_bias_null']:.1%} on average")
        warning = ": too near chance" if report.near_chance(model, "centre_bias") else ""
        lines.append(f"centre accuracy {scores.value['accuracy_cell_4']:.0%}{warning}")
        axis.set_xlabel("\n".join(lines), fontsize=9)
    return figure


def centre_probe_grids(report: Report) -> Figure:
    """Returns a grid per model with the log-probability that it loses in each place, and its accuracy there."""
    report.require("centre_probe")
    places = [f"centre_probe_{number}" for number in range(9)]
    losses = [f"loss_{place}" for place in places]
    darkest = max(1, report.table.value[report.table.measure.isin(losses)].abs().max())
    figure, axes = grid(1, len(report.models), 3.4)
    figure.suptitle("Log-probability lost, and top-1", fontsize=10)
    for axis, model in zip(axes[0], report.models, strict=True):
        scores = report.scores(model)
        texts = [f"{scores.value[f'loss_{place}']:z.2f}\n{scores.value[f'accuracy_{place}']:.0%}" for place in places]
        _draw_cells(axis, model, -scores.value[losses].to_numpy() / darkest, texts)
        bias = scores.loc["centre_probe_bias"]
        caption = f"bias {bias.value:z.2f} ({bias.low:z.2f} to {bias.high:z.2f})"
        axis.set_xlabel(f"{caption}\n{plain(bias.note, 46)}", fontsize=9)
    return figure


def _draw_cells(axis: Axes, model: str, shades: np.ndarray, texts: Sequence[str]) -> None:
    """Draws nine cells, row by row. A shade runs from -1, red, to 1, blue."""
    axis.imshow(shades.reshape(3, 3), cmap="RdBu", vmin=-1, vmax=1)
    for cell, text in enumerate(texts):
        ink = "white" if abs(shades[cell]) > 0.6 else "black"
        axis.text(cell % 3, cell // 3, text, ha="center", va="center", color=ink)
    axis.set_title(plain(model, 30), fontsize=10)


def size_curves(report: Report) -> Figure:
    """Returns curves of the accuracy against the factor on the object's area: relative to factor 1, and as it is."""
    report.require("size")
    labels = [f"{name} (near chance)" if report.near_chance(name, "size_bias") else name for name in report.models]
    titles = {"relative_size": "relative to factor 1", "accuracy_size": "top-1"}
    figure = _curves(report, report.settings.factors, "factor on the object's area", titles, list(map(plain, labels)))
    ratios = figure.axes[0]
    ratios.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    # On few photos a ratio's band can be many times as high as its curve, which would then look flat.
    highest = max(1, report.table.value[report.table.measure.str.startswith("relative_size_")].max())
    ratios.set_ylim(-0.05, min(ratios.get_ylim()[1], 2 * highest))
    return figure


def size_probe_curves(report: Report) -> Figure:
    """Returns curves of the log-probability that is lost, and of the accuracy, against the side of the object's box."""
    report.require("size_probe")
    labels = [plain(f"{name}\n{report.scores(name).note['size_probe_bias']}".strip(), 46) for name in report.models]
    titles = {"loss_size_probe": "log-probability lost, against 0.7", "accuracy_size_probe": "top-1"}
    figure = _curves(report, SIDES, "the object's longer side, over the picture's", titles, labels)
    figure.axes[0].axhline(0, color="grey", ls="--", lw=1)
    return figure


def _curves(
    report: Report, sizes: Sequence[float], across: str, titles: Mapping[str, str], labels: list[str]
) -> Figure:
    """Returns two panels with a curve and its band for each model. ``titles`` has the stems of their measures."""
    figure, axes = panels(2, 4.6)
    for axis, (stem, title) in zip(axes, titles.items(), strict=True):
        for number, model in enumerate(report.models):
            rows = report.scores(model).loc[[f"{stem}_{size:g}" for size in sizes]]
            axis.plot(sizes, rows.value, ".-", color=colour(number), label=labels[number])
            axis.fill_between(sizes, rows.low, rows.high, color=colour(number), alpha=0.2, lw=0)
        axis.set(xscale="log", xlabel=across, ylabel=title)
        axis.set_xticks(sizes, [f"{size:g}" for size in sizes], fontsize=8)
        axis.xaxis.set_minor_locator(NullLocator())
    axes[0].legend(frameon=False, fontsize=8)
    axes[1].yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure


def _measure_dots(report: Report, study: Study) -> Figure:
    """Returns the figure of a study that has none of its own: each model's headline measures, with their intervals."""
    measures = [measure for measure in study.measures if measure.headline] or study.measures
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


# The studies that have a figure of their own. Any other gets that of ``_measure_dots``.
_FIGURES: dict[str, Callable[[Report], Figure]] = {
    "background": background_arrows,
    "focus": focus_bars,
    "centre": centre_grids,
    "size": size_curves,
    "centre_probe": centre_probe_grids,
    "size_probe": size_probe_curves,
}


def save_report(report: Report, folder: PathLike, data: PathLike | None = None) -> Path:
    """Writes the report's tables as CSV, its figures as PNG under ``figures`` and ``report.html``; returns the folder.

    ``data`` is what the page calls the photos. Models are numbered in their order. A
    different audit that is in the folder moves to ``earlier`` inside it.
    """
    folder = report.save(folder)
    figures = {"conditions": condition_sheet(report)}
    for name, study in report.studies.items():
        name = "background" if study.parts else name  # its figure shows the benchmarks too
        figures[name] = _FIGURES[name](report) if name in _FIGURES else _measure_dots(report, study)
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


def probe_figure(model: Classifier, store: SceneStore, cutout: int, background: int) -> Figure:
    """Returns the widget's picture for one pair of scenes, with the object in the centre."""
    figure, _ = _response(Attribution(model, ["grad_cam"]), store, cutout, background, x=0.5, y=0.5, area=0.2)
    return figure


def _response(
    attribution: Attribution, store: SceneStore, cutout: int, background: int, x: float, y: float, area: float
) -> tuple[Figure, str]:
    """Returns the figure of a model's input, importance and likeliest classes, and its answer in words."""
    model = attribution.model
    image, mask = placed_by_hand(store, model.preprocessing, cutout, background, x, y, area)
    images = image[None].to(model.device) / 255
    with torch.no_grad():
        probabilities = model(images).softmax(1)
    ((method, maps),) = attribution(images, probabilities.argmax(1)).items()
    focus = float(foreground_focus(maps.cpu(), mask[None]))
    top = probabilities[0].cpu().topk(min(5, len(model.classes)))
    names = [class_name(model.classes[output]) for output in top.indices]

    figure, ((left, middle, right),) = grid(1, 3, 2.9)
    draw(left, image, "the model's input")
    title = METHOD_NAMES[method] + ("" if np.isnan(focus) else f"\nfocus {focus:.2f}")
    _draw_importance(middle, image, maps[0].cpu(), mask, title)
    draw_bars(right, names, top.values.tolist(), "its answer")
    return figure, f"{names[0]}, {top.values[0]:.1%}"


class _ScenePicker:
    """A class, and a number within it: a list of 50,000 photos would stall the browser."""

    def __init__(self, title: str, store: SceneStore, start: int) -> None:
        self.labels = np.where(store.geometry.ratio > 0, store.geometry.label, -1)  # a miss is in no class
        options = [(class_name(store.classes[label]), label) for label in np.unique(self.labels).tolist() if label >= 0]
        if not options:
            raise InputError(f"{store.path} has no cut-out: every photo is a miss.")
        self.label = ipywidgets.Dropdown(options=options, index=start % len(options), description=title)
        self.number = ipywidgets.IntSlider(value=1, min=1, max=1, description="photo", continuous_update=False)

    def scene(self) -> int:
        """Returns the chosen scene, and fits the slider to the size of its class."""
        members = np.flatnonzero(self.labels == self.label.value)
        self.number.max = len(members)
        return int(members[self.number.value - 1])


def _slider(description: str, value: float, lowest: float = 0) -> ipywidgets.FloatSlider:
    return ipywidgets.FloatSlider(value, min=lowest, max=1, step=0.01, description=description, continuous_update=False)


def bias_widget(models: Mapping[str, Classifier], store: SceneStore) -> ipywidgets.Widget:
    """Returns the widget, which needs a running kernel.

    Each change costs a forward and a backward pass, or sixteen of them with Integrated Gradients.
    """
    cutout_picker = _ScenePicker("cut-out", store, start=0)
    background_picker = _ScenePicker("background", store, start=1)
    name = ipywidgets.Dropdown(options=list(models), description="model")
    method = ipywidgets.Dropdown(options=[(text, key) for key, text in METHOD_NAMES.items()], description="method")
    x = _slider("across", 0.5)
    y = _slider("down", 0.5)
    area = _slider("area", 0.2, lowest=0.01)
    picture = Picture()
    status = ipywidgets.HTML()

    @cache
    def attribution_for(model_name: str, method_name: str) -> Attribution:
        return Attribution(models[model_name], [method_name], steps=16)

    def update() -> str:
        cutout, background = cutout_picker.scene(), background_picker.scene()
        attribution = attribution_for(name.value, method.value)
        figure, answer = _response(attribution, store, cutout, background, x.value, y.value, area.value)
        picture.show(figure)
        return f"{store[cutout].key} on the background of {store[background].key}: {name.value} says {answer}."

    rows = [
        [name, method],
        [cutout_picker.label, cutout_picker.number],
        [background_picker.label, background_picker.number],
        [x, y, area],
    ]
    react(chain.from_iterable(rows), update, status)
    return Panel([*map(ipywidgets.HBox, rows), status, picture])
