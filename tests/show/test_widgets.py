"""The recombination widget, and what a widget shows without a kernel."""

import io
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from nbsupport import Recombination
from nbsupport.show import recombination_widget, review_widget, widgets

VIEW = "application/vnd.jupyter.widget-view+json"


class Driven:
    """The widget with its inputs by name."""

    def __init__(self, store, **settings):
        controls, self.status, self.picture = recombination_widget(store, Recombination(**settings)).children
        self.inputs = {control.description: control for control in controls.children}


def test_a_control_changes_the_picture_or_says_that_it_did_not(world_store):
    widget = Driven(world_store, size="own")
    before = widget.picture.value
    widget.inputs["size_jitter"].value = 0.6
    assert widget.picture.value == before and "no effect" in widget.status.value
    widget.inputs["label"].label = "mixed"
    assert widget.picture.value != before and "no effect" not in widget.status.value


def test_the_users_functions_stay_and_are_named(world_store):
    def blacken(rgba, rng):
        rgba[..., :3] = 0
        return rgba

    widget = Driven(world_store, edit_cutout=blacken)
    widget.inputs["pruning"].label = "None"
    assert widget.status.value.replace("&quot;", "").startswith("recombination = {pruning: None, edit_cutout: blacken}")
    pixels = np.asarray(Image.open(io.BytesIO(widget.picture.value)).convert("L"))
    assert (pixels < 5).mean() > 0.02


@pytest.mark.parametrize(("make", "in_a_browser"), [(review_widget, True), (recombination_widget, False)])
def test_a_widget_brings_a_picture_and_is_live_only_in_a_browser(world_store, monkeypatch, make, in_a_browser):
    shell = SimpleNamespace(parent_header={"content": {"allow_stdin": in_a_browser}})
    monkeypatch.setattr(widgets, "get_ipython", lambda: shell)
    bundle = make(world_store)._repr_mimebundle_()
    assert (VIEW in bundle) == in_a_browser and "live in a running notebook" in bundle["text/plain"]
    assert Image.open(io.BytesIO(bundle["image/png"])).height > 300


def test_a_refused_choice_shows_its_cause_and_no_picture(world_store):
    widget = Driven(world_store, pruning=0.001)
    assert "no background" in widget.status.value and widget.picture.layout.visibility == "hidden"
    widget.inputs["pruning"].label = "0.8"
    assert widget.picture.value and widget.picture.layout.visibility is None
