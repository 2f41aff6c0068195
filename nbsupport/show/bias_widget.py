"""Pick a cut-out and a background, move and resize the object, and watch a model's answer."""

from collections.abc import Mapping
from functools import cache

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
    """The widget's picture for one pair of scenes, with the object in the centre."""
    return _figure(model, probe(Attribution(model, ["grad_cam"]), store, cutout, background, 0.5, 0.5, 0.2), "grad_cam")


def _figure(model: Classifier, response: Response, method: str) -> Figure:
    figure, ((picture, importance, answers),) = grid(1, 3, 2.9)
    draw(picture, response.image, "the model's input")
    focus = "" if np.isnan(response.focus) else f"\nfocus {response.focus:.2f}"
    draw_importance(importance, response.image, response.importance, response.mask, METHOD_NAMES[method] + focus)
    top = response.probabilities.topk(min(5, len(model.classes)))
    draw_bars(answers, [class_name(model.classes[i]) for i in top.indices], top.values.tolist(), "its answer")
    return figure


class _ScenePicker:
    """A class, and a number within it: a list of 50,000 photos would stall the browser."""

    def __init__(self, title: str, store: SceneStore, start: int) -> None:
        self.labels = np.where(store.geometry.ratio > 0, store.geometry.label, -1)
        options = [(class_name(store.classes[label]), label) for label in np.unique(self.labels).tolist() if label >= 0]
        if not options:
            raise InputError(f"{store.path} has no cut-out: every photo is a miss.")
        self.label = ipywidgets.Dropdown(options=options, index=start % len(options), description=title)
        self.number = ipywidgets.IntSlider(1, 1, 1, description="photo", continuous_update=False)

    def scene(self) -> int:
        members = np.flatnonzero(self.labels == self.label.value)
        self.number.max = len(members)
        return int(members[self.number.value - 1])


def bias_widget(models: Mapping[str, Classifier], store: SceneStore) -> ipywidgets.Widget:
    """Needs a running kernel. Each change costs a forward and a backward pass; Integrated Gradients, sixteen."""
    cutout, background = _ScenePicker("cut-out", store, 0), _ScenePicker("background", store, 1)
    name = ipywidgets.Dropdown(options=list(models), description="model")
    method = ipywidgets.Dropdown(options=[(text, key) for key, text in METHOD_NAMES.items()], description="method")
    x, y, area = (
        ipywidgets.FloatSlider(value, min=low, max=1, step=0.01, description=text, continuous_update=False)
        for text, low, value in [("across", 0, 0.5), ("down", 0, 0.5), ("area", 0.01, 0.2)]
    )
    picture, status = Picture(), ipywidgets.HTML()
    attribution = cache(lambda name, method: Attribution(models[name], [method], steps=16))

    def update() -> str:
        model, front, behind = models[name.value], cutout.scene(), background.scene()
        response = probe(attribution(name.value, method.value), store, front, behind, x.value, y.value, area.value)
        picture.show(_figure(model, response, method.value))
        probability, answer = response.probabilities.max(0)
        said = f"{name.value} says {class_name(model.classes[answer])}, {probability:.1%}"
        return f"{store[front].key} on the background of {store[behind].key}: {said}."

    rows = [[name, method], [cutout.label, cutout.number], [background.label, background.number], [x, y, area]]
    react([control for row in rows for control in row], update, status)
    return Panel([*map(ipywidgets.HBox, rows), status, picture])
