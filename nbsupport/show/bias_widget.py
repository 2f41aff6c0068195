"""Pick a cut-out and a background, move and resize the object, and watch a model's answer."""

from collections.abc import Mapping
from functools import cache
from itertools import chain

import ipywidgets
import numpy as np

from nbsupport.measure.bias.attribution import Attribution
from nbsupport.measure.bias.probing import Response, probe
from nbsupport.models.classifier import Classifier
from nbsupport.photos.names import class_name
from nbsupport.plumbing.errors import InputError
from nbsupport.show.biases import METHOD_NAMES, draw_importance
from nbsupport.show.canvas import Figure, draw, draw_bars, grid
from nbsupport.show.widgets import Panel, Picture, react
from nbsupport.store import SceneStore


def probe_figure(model: Classifier, store: SceneStore, cutout: int, background: int) -> Figure:
    """Returns the widget's picture for one pair of scenes, with the object in the centre."""
    response = probe(Attribution(model, ["grad_cam"]), store, cutout, background, x=0.5, y=0.5, area=0.2)
    return _figure(model, response, "grad_cam")


def _figure(model: Classifier, response: Response, method: str) -> Figure:
    figure, axes = grid(1, 3, 2.9)
    picture, importance, answers = axes[0]
    draw(picture, response.image, "the model's input")
    title = METHOD_NAMES[method]
    if not np.isnan(response.focus):
        title += f"\nfocus {response.focus:.2f}"
    draw_importance(importance, response.image, response.importance, response.mask, title)
    top = response.probabilities.topk(min(5, len(model.classes)))
    names = [class_name(model.classes[output]) for output in top.indices]
    draw_bars(answers, names, top.values.tolist(), "its answer")
    return figure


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
        model = models[name.value]
        cutout = cutout_picker.scene()
        background = background_picker.scene()
        attribution = attribution_for(name.value, method.value)
        response = probe(attribution, store, cutout, background, x.value, y.value, area.value)
        picture.show(_figure(model, response, method.value))
        probability, output = response.probabilities.max(0)
        answer = f"{name.value} says {class_name(model.classes[output])}, {probability:.1%}"
        return f"{store[cutout].key} on the background of {store[background].key}: {answer}."

    rows = [
        [name, method],
        [cutout_picker.label, cutout_picker.number],
        [background_picker.label, background_picker.number],
        [x, y, area],
    ]
    react(chain.from_iterable(rows), update, status)
    return Panel([*map(ipywidgets.HBox, rows), status, picture])
