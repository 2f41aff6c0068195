"""Pictures of recombination: training samples, the arms of a study, and a widget for every setting."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, get_args, get_type_hints

import ipywidgets
import numpy as np
import torch
from matplotlib.ticker import PercentFormatter
from scipy.ndimage import gaussian_filter

from nbsupport.models.classifier import Classifier
from nbsupport.photos.collection import Photos
from nbsupport.photos.names import class_name
from nbsupport.plumbing.user_code import function_name
from nbsupport.recombine import Recombination, RecombinedDataset
from nbsupport.recombine.dataset import Sample
from nbsupport.recombine.plan import Crop
from nbsupport.recombine.settings import Arm
from nbsupport.show.canvas import Figure, colour, draw, grid, panels, picture_sheet, plain, spread
from nbsupport.show.widgets import Panel, Picture, react
from nbsupport.store import SceneStore

_HINTS = get_type_hints(Recombination)
_OPTIONS = {
    "background": get_args(_HINTS["background"]),
    "size": get_args(_HINTS["size"]),
    "order": get_args(_HINTS["order"]),
    "label": get_args(_HINTS["label"]),
    "originals": (0.0, 0.2, 0.33, 0.5, 1.0, "cos", "linear", "reverse_linear"),
    "infilled": (True, False),
    "pruning": (None, 1.0, 0.8, 0.6, 0.4, 0.2, 0.1),
    "cell": (None, *range(9)),
    "crop": get_args(Crop),
}
_RANGES = {  # lowest, highest, step
    "size_jitter": (0, 0.9, 0.1),
    "size_factor": (0.1, 2, 0.1),
    "jut_out": (0, 1, 0.1),
    "sigma_max": (0, 12, 0.1),
    "eta": (-5, 5, 1),
    "% trained": (0, 100, 1),
    "draw": (0, 100, 1),
}


def sample_sheet(datasets: Mapping[str, RecombinedDataset], count: int = 8, epoch: int = 0) -> Figure:
    """Returns a sheet with a row per data set, with the same scenes in each."""
    shortest = min(map(len, datasets.values()))
    figure, axes = grid(len(datasets), min(count, shortest), 1.45, list(datasets))
    for row, data in enumerate(datasets.values()):
        for axis, index in zip(axes[row], spread(shortest, count), strict=True):
            sample = data.sample(index, epoch=epoch)
            draw(axis, sample.image, class_name(data.classes[sample.label]) if row == 0 else "")
    return figure


@torch.no_grad()
def answer_sheet(rows: Mapping[str, tuple[Classifier, Photos | RecombinedDataset]], count: int = 6) -> Figure:
    """Returns a row per model and data set, with evenly spaced pictures under the model's answers."""
    figure, axes = grid(len(rows), count, 1.3, list(rows))
    for line, (model, data) in zip(axes, rows.values(), strict=True):
        for axis, index in zip(line, spread(len(data), count), strict=False):
            picture, label = data[index]
            image = picture if isinstance(picture, torch.Tensor) else model.preprocessing(picture)
            answer = model.classes[model(image[None].to(model.device) / 255).argmax()]
            is_right = answer == data.classes[label]
            draw(axis, image, f"{'✓' if is_right else '✗'} {class_name(answer)}")
            axis.title.set(color=colour(0 if is_right else 1), fontsize=10)
    return figure


def schedule_plot(arms: Mapping[str, Recombination], epochs: int) -> Figure:
    """Returns a plot of the share of untouched photos in each epoch."""
    figure, (axis,) = panels(1, 6.5, 2.6)
    marker = "." if epochs < 20 else ""
    for number, (name, settings) in enumerate(arms.items()):
        shares = [settings.share_of_originals(epoch, epochs) for epoch in range(epochs)]
        axis.plot(range(1, epochs + 1), shares, color=colour(number), label=plain(name), marker=marker)
    axis.set(xlabel="epoch", ylabel="untouched photos", ylim=(-0.05, 1.05))
    axis.yaxis.set_major_formatter(PercentFormatter(1))
    axis.locator_params("x", integer=True)
    axis.legend(frameon=False, fontsize=9, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def study_sheet(store: SceneStore, arms: Mapping[str, Arm], rows: int = 2, crop: Crop = "whole") -> Figure:
    """Returns a sheet with a column per arm, all with the same random draws in the first epoch, over their labels."""
    scenes = _example_scenes(store, rows)
    figure, axes = grid(len(scenes), len(arms), min(1.7, 10.5 / len(arms)))
    for column, (name, arm) in zip(axes.T, arms.items(), strict=True):
        data = _example_data(store, arm.recombination, crop)
        title = plain(name.replace("=", "=\n"), 14)
        for row, (axis, scene) in enumerate(zip(column, scenes, strict=True)):
            sample = data.sample(scene)
            draw(axis, sample.image, title if row == 0 else "")
            axis.set_xlabel(plain(_label(store.classes, sample.weights), 18), fontsize=7)
    return figure


def recombination_widget(store: SceneStore, start: Recombination | None = None) -> ipywidgets.Widget:
    """Returns a widget with every setting that changes a sample, at first as in ``start``.

    It spells out the choice as a parameter, and says when a change has left the samples as they were.
    """
    start = start or Recombination()
    first = {field.name: getattr(start, field.name) for field in fields(start)}
    first |= {"crop": "whole", "% trained": 0, "draw": 0}
    controls = [_control(name, first[name]) for name in (*_OPTIONS, *_RANGES)]
    scenes = _example_scenes(store, 12)
    picture = Picture()
    status = ipywidgets.HTML()

    def update() -> str:
        before = None if picture.layout.visibility else picture.value
        picture.layout.visibility = "hidden"  # if the choice is refused, the last picture must not pass for its own
        choice = first | {control.description: _value(control) for control in controls}
        settings = Recombination(**{field.name: choice[field.name] for field in fields(Recombination)})
        # Only the share of originals follows the schedule: a later epoch would draw every sample anew.
        share = settings.share_of_originals(choice["% trained"], 100)
        data = _example_data(store, replace(settings, originals=share), choice["crop"])
        samples = [data.sample(scene, choice["draw"]) for scene in scenes]
        tiles = [(sample.image, _label(store.classes, sample.weights)) for sample in samples]
        picture.show(picture_sheet([tiles[:6], tiles[6:]]))
        picture.layout.visibility = None
        remark = "  # that change has no effect on these samples, with the other settings as they are"
        faded = sum(map(_has_faded, samples))
        note = f"\nEdge smoothing fades most of the object in {faded} of these. Lower sigma_max, or raise size_factor."
        return _as_parameter(settings) + (remark if picture.value == before else "") + (note if faded else "")

    react(controls, update, status)
    return Panel([ipywidgets.Box(controls, layout={"flex_flow": "row wrap"}), status, picture])


def _has_faded(sample: Sample) -> bool:
    """Returns whether edge smoothing, which fades inward, leaves less than a quarter of the object's opacity."""
    plan, paste = sample.plan, sample.plan.paste
    if paste is None or sample.mask is None:
        return False
    left, top, right, bottom = plan.window
    scales = np.ones(2) if paste.after_crop else plan.size / np.array([bottom - top, right - left])
    mask = sample.mask.float().numpy()
    return bool((2 * gaussian_filter(mask, paste.sigma * scales) - 1).clip(0).sum() < mask.sum() / 4)


def _control(name: str, value: Any) -> ipywidgets.Widget:
    """Returns an input that starts at ``value``, even if that is none of the usual ones."""
    if name in _OPTIONS:
        values = _OPTIONS[name] if value in _OPTIONS[name] else (*_OPTIONS[name], value)
        # Each value is in a list of its own, because a dropdown takes None for no choice and goes blank.
        options = [(str(option), [option]) for option in values]
        return ipywidgets.Dropdown(options=options, index=values.index(value), description=name)
    lowest, highest, step = _RANGES[name]
    slider = ipywidgets.IntSlider if step == 1 else ipywidgets.FloatSlider
    ends = {"min": min(lowest, value), "max": max(highest, value)}
    return slider(value, **ends, step=step, description=name, continuous_update=False)


def _value(control: ipywidgets.Widget) -> Any:
    return control.value[0] if isinstance(control, ipywidgets.Dropdown) else round(control.value, 6)


def _as_parameter(settings: Recombination) -> str:
    """Returns the settings that differ from their defaults, as a line for the notebook's parameter cell."""
    entries = []
    for field in fields(settings):
        value = getattr(settings, field.name)
        if value != field.default:
            literal = json.dumps(value) if isinstance(value, str) else value
            entries.append(f'"{field.name}": {function_name(value) if callable(value) else literal}')
    return "recombination = {" + ", ".join(entries) + "}"


def _example_scenes(store: SceneStore, count: int) -> list[int]:
    """Returns the indices of up to ``count`` scenes with a cut-out, evenly spaced."""
    with_cutouts = store.with_cutouts()
    return with_cutouts[spread(len(with_cutouts), count)].tolist()


def _example_data(store: SceneStore, settings: Recombination, crop: Crop) -> RecombinedDataset:
    """Returns a data set of small, unflipped pictures, whose indices are those of the store."""
    return RecombinedDataset(store, replace(settings, misses="original"), size=160, crop=crop, flip=False, epochs=100)


def _label(classes: Sequence[str], weights: Mapping[int, float]) -> str:
    """Returns a sample's class in words, or a line for each class with its weight if the label is mixed."""
    lines = []
    for label, weight in weights.items():
        name = class_name(classes[label])
        lines.append(f"{weight:.0%} {name}" if weight < 1 else name)
    return "\n".join(lines)
