"""A widget for every setting of the recombination."""

import json
from dataclasses import fields, replace
from typing import Any, get_args, get_type_hints

import ipywidgets

from nbsupport.photos.names import class_name
from nbsupport.recombine import Recombination
from nbsupport.recombine.crops import Crop
from nbsupport.show.canvas import draw, grid
from nbsupport.show.studies import example_data, example_scenes
from nbsupport.show.widgets import Picture, react
from nbsupport.store import SceneStore


def _controls(start: Recombination) -> dict[str, Any]:
    """Returns a control for each setting, at its value in ``start``, even where that is none of the usual ones."""
    hints = get_type_hints(Recombination)
    choices = {name: get_args(hints[name]) for name in ("background", "size", "order", "label")}
    choices |= {"originals": (0.0, 0.2, 0.33, 0.5, 1.0, "cos", "linear", "reverse_linear"), "infilled": (True, False)}
    choices |= {"pruning": (None, 1.0, 0.8, 0.6, 0.4), "cell": (None, *range(9))}
    controls = {}
    for name, usual in choices.items():
        value = getattr(start, name)
        values = usual if value in usual else (*usual, value)
        controls[name] = ipywidgets.Dropdown(options=[(str(each), each) for each in values], index=values.index(value))
    ranges = {"size_jitter": (0, 0.9), "size_factor": (0.1, 2), "jut_out": (0, 1), "sigma_max": (0, 12)}
    for name, (low, high) in ranges.items():
        value = getattr(start, name)
        controls[name] = ipywidgets.FloatSlider(value, min=min(low, value), max=max(high, value), step=0.1)
    controls["eta"] = ipywidgets.IntSlider(start.eta, min=min(-5, start.eta), max=max(5, start.eta))
    return controls


def recombination_widget(store: SceneStore, start: Recombination | None = None) -> ipywidgets.Widget:
    """Every setting that changes a picture, at first as in ``start``. It spells out the choice as a parameter."""
    start = start or Recombination()
    settings, scenes, picture, status = _controls(start), example_scenes(store, 12), Picture(), ipywidgets.HTML()
    crop = ipywidgets.Dropdown(options=get_args(Crop), value="whole")
    progress, draw_number = ipywidgets.IntSlider(0, 0, 100), ipywidgets.BoundedIntText(0, max=10**6)
    controls = settings | {"crop": crop, "% trained": progress, "draw": draw_number}
    for name, control in controls.items():
        control.description, control.continuous_update = name, False

    def update() -> str:
        chosen = replace(start, **{name: control.value for name, control in settings.items()})
        data = example_data(store, chosen, crop.value)
        figure, axes = grid(2, -(-len(scenes) // 2), 1.6)
        for axis, scene in zip(axes.flat, scenes, strict=False):
            sample = data.sample(scene, draw_number.value, progress.value)
            draw(axis, sample.image, class_name(store.classes[sample.label]))
        picture.show(figure)
        changed = [field.name for field in fields(Recombination) if getattr(chosen, field.name) != field.default]
        entries = [f'"{name}": {_literal(getattr(chosen, name))}' for name in changed]
        return "recombination = {" + ", ".join(entries) + "}"

    react(controls.values(), update, status)
    return ipywidgets.VBox([ipywidgets.Box([*controls.values()], layout={"flex_flow": "row wrap"}), status, picture])


def _literal(value: Any) -> str:
    return json.dumps(value) if isinstance(value, str) else repr(round(value, 6) if isinstance(value, float) else value)
