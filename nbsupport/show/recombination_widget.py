"""A widget for every setting of the recombination."""

import html
import json
import math
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, get_args, get_type_hints

import ipywidgets

from nbsupport.identity.user_code import function_name
from nbsupport.plumbing.errors import InputError
from nbsupport.recombine import Recombination
from nbsupport.recombine.crops import Crop
from nbsupport.show.canvas import Figure, draw, grid
from nbsupport.show.effects import Choice, Effects, dataset_of
from nbsupport.show.studies import example_scenes, label_text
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
}
# Why values are equal where it is the store's doing, and no other control's.
_CAUSES = {"pruning": "they leave the same backgrounds", "crop": "these photos are square"}


class _Control:
    """One input, which starts at ``value`` even if that is none of the usual ones, with a note under it."""

    def __init__(self, name: str, value: Any) -> None:
        self.name = name
        if name in _OPTIONS:
            values = _OPTIONS[name] if value in _OPTIONS[name] else (*_OPTIONS[name], value)
            # The options are text, because a dropdown takes the value None for no choice and goes blank.
            self.options = {str(option): option for option in values}
            self.input = ipywidgets.Dropdown(options=list(self.options), index=values.index(value))
        elif name in _RANGES:
            lowest, highest, step = _RANGES[name]
            slider = ipywidgets.IntSlider if step == 1 else ipywidgets.FloatSlider
            self.input = slider(value, min=min(lowest, value), max=max(highest, value), step=step)
        else:
            self.input = ipywidgets.BoundedIntText(value, max=10**6)
        self.input.description = name
        self.input.continuous_update = False
        self.note = ipywidgets.HTML()
        self.box = ipywidgets.VBox([self.input, self.note], layout={"width": "310px"})

    @property
    def value(self) -> Any:
        return self.options[self.input.value] if self.name in _OPTIONS else self.input.value

    def other_values(self) -> list[Any]:
        """Returns a dropdown's other options, or else the ends of the range."""
        values = self.options.values() if self.name in _OPTIONS else (self.input.min, self.input.max)
        return [value for value in values if value != self.value]

    def annotate(self, text: str) -> None:
        style = "margin-left: 12px; line-height: 1.2; font-size: 90%; color: #D55E00"
        self.note.value = f'<div style="{style}">{html.escape(text)}</div>' if text else ""


def recombination_widget(store: SceneStore, start: Recombination | None = None) -> ipywidgets.Widget:
    """Returns a widget with every setting that changes a sample, at first as in ``start``.

    It spells out the choice as a parameter. Under a control that would change nothing, a note says why.
    """
    start = start or Recombination()
    first_choice = {field.name: getattr(start, field.name) for field in fields(start)}
    first_choice |= {"crop": "whole", "% trained": 0, "draw": 0}
    controls = [_Control(name, first_choice[name]) for name in (*_OPTIONS, *_RANGES, "draw")]
    scenes = example_scenes(store, 12)
    picture = Picture()
    status = ipywidgets.HTML()

    def update() -> str:
        choice = first_choice | {control.name: control.value for control in controls}
        try:
            picture.show(_figure(store, scenes, choice))
        except InputError:  # the last picture and its notes would pass for those of the refused choice
            picture.layout.visibility = "hidden"
            for control in controls:
                control.annotate("")
            raise
        picture.layout.visibility = None
        effects = Effects(store, scenes)
        for control in controls:
            control.annotate(_note(effects, choice, control.name, control.other_values()))
        return _as_parameter(choice)

    react([control.input for control in controls], update, status)
    inputs = ipywidgets.Box([control.box for control in controls], layout={"flex_flow": "row wrap"})
    return Panel([inputs, status, picture])


def _figure(store: SceneStore, scenes: list[int], choice: Choice) -> Figure:
    data = dataset_of(store, choice)
    figure, axes = grid(2, math.ceil(len(scenes) / 2), 1.6)
    for axis, scene in zip(axes.flat, scenes, strict=False):
        sample = data.sample(scene, choice["draw"])
        draw(axis, sample.image, label_text(store.classes, sample.weights))
    return figure


def _note(effects: Effects, choice: Choice, name: str, other_values: Sequence[Any]) -> str:
    """Returns which other values of a control give the same samples, and why; or nothing if all differ."""
    equal_values = effects.equal_values(choice, name, other_values)
    if not equal_values:
        return ""
    if len(equal_values) == len(other_values):
        finding = "no effect"
    else:
        finding = "same as " + ", ".join(map(_in_words, equal_values))
    blockers = effects.blockers(choice, name, equal_values)
    if blockers:
        return f"{finding} while " + " and ".join(f"{other} is {_in_words(choice[other])}" for other in blockers)
    return f"{finding}: {_CAUSES[name]}" if name in _CAUSES else f"{finding} on these scenes"


def _as_parameter(choice: Choice) -> str:
    """Returns the settings that differ from their defaults, as a line for the notebook's parameter cell."""
    entries = []
    for field in fields(Recombination):
        value = choice[field.name]
        if value != field.default:
            literal = json.dumps(value) if isinstance(value, str) else _in_words(value)
            entries.append(f'"{field.name}": {literal}')
    return "recombination = {" + ", ".join(entries) + "}"


def _in_words(value: Any) -> str:
    if callable(value):
        return function_name(value)
    return str(round(value, 6) if isinstance(value, float) else value)
