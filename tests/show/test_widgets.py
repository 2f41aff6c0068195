"""The recombination widget's notes, and what a widget shows without a kernel."""

import io
import re
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from nbsupport import Recombination
from nbsupport.show import recombination_widget, review_widget, widgets

VIEW = "application/vnd.jupyter.widget-view+json"


class Driven:
    """The widget with its inputs and its notes by name."""

    def __init__(self, store, **settings):
        boxes, self.status, self.picture = recombination_widget(store, Recombination(**settings)).children
        self.boxes = {box.children[0].description: box.children for box in boxes.children}

    def input(self, name):
        return self.boxes[name][0]

    def note(self, name):
        return re.sub("<.*?>", "", self.boxes[name][1].value)


def test_a_control_changes_the_picture_or_says_why_not(world_store):
    widget = Driven(world_store)
    assert widget.note("order") == "no effect while crop is whole"
    assert widget.note("originals") == "same as 0.0, linear while % trained is 0"
    assert widget.note("pruning") == "same as None, 1.0, 0.6, 0.4, 0.2: they leave the same backgrounds"
    assert (widget.input("cell").label, widget.note("label")) == ("None", "")
    before = widget.picture.value
    widget.input("label").value = "mixed"
    assert widget.picture.value != before
    widget.input("crop").value = "random_resized"
    assert widget.note("order") == ""


@pytest.mark.parametrize(
    ("settings", "notes"),
    [
        (
            {"size": "own", "cell": 4, "originals": 0.2, "background": "original"},
            {
                "size_jitter": "no effect while size is own",
                "jut_out": "no effect while cell is 4",
                "% trained": "no effect while originals is 0.2",
                "pruning": "no effect while background is original",
                "label": "no effect while background is original",
                "size_factor": "",
            },
        ),
        ({"originals": 1}, dict.fromkeys(["size", "eta", "infilled", "draw"], "no effect while originals is 1.0")),
    ],
)
def test_a_note_names_the_control_that_is_in_the_way(world_store, settings, notes):
    widget = Driven(world_store, **settings)
    assert {name: widget.note(name) for name in notes} == notes


def test_the_users_functions_stay_and_are_named(world_store):
    def blacken(rgba, rng):
        rgba[..., :3] = 0
        return rgba

    widget = Driven(world_store, edit_cutout=blacken)
    widget.input("pruning").value = "None"
    assert widget.status.value.replace("&quot;", "") == "recombination = {pruning: None, edit_cutout: blacken}"
    pixels = np.asarray(Image.open(io.BytesIO(widget.picture.value)).convert("L"))
    assert (pixels < 5).mean() > 0.02


@pytest.mark.parametrize("in_a_browser", [True, False])
def test_a_widget_brings_its_picture_and_is_live_only_in_a_browser(world_store, monkeypatch, in_a_browser):
    shell = SimpleNamespace(parent_header={"content": {"allow_stdin": in_a_browser}})
    monkeypatch.setattr(widgets, "get_ipython", lambda: shell)
    widget = review_widget(world_store)
    bundle = widget._repr_mimebundle_()
    assert (VIEW in bundle) == in_a_browser and "live in a running notebook" in bundle["text/plain"]
    first_tile = np.asarray(Image.open(io.BytesIO(widget.children[-1].children[0].children[0].value)).convert("RGB"))
    still = np.asarray(Image.open(io.BytesIO(bundle["image/png"])))
    height, width, _ = first_tile.shape
    assert any(np.array_equal(still[top : top + height, :width], first_tile) for top in range(len(still)))


def test_a_refused_choice_shows_its_cause_and_no_picture(world_store):
    widget = Driven(world_store, pruning=0.001)
    assert "no background" in widget.status.value and widget.picture.layout.visibility == "hidden"
    widget.input("pruning").value = "0.8"
    assert widget.picture.value and widget.picture.layout.visibility is None
