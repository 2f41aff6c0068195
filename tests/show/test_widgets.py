"""The recombination widget, and what a widget shows without a kernel."""

import base64
import io
import warnings

import ipywidgets
import numpy as np
import pytest
from lab import shown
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


def test_an_object_that_smoothing_fades_away_is_pointed_out(world_store):
    widget = Driven(world_store, size_factor=0.1, originals=0)
    assert "fades most of the object" in widget.status.value
    widget.inputs["sigma_max"].value = 0
    assert "fades" not in widget.status.value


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
    outputs = shown(make(world_store), monkeypatch, in_a_browser)
    assert any(VIEW in output for output in outputs) == in_a_browser and VIEW not in outputs[-1]
    assert Image.open(io.BytesIO(base64.b64decode(outputs[-1]["image/png"]))).height > 300


def test_the_picture_in_the_notebook_follows_the_widget(world_store, monkeypatch):
    widget = recombination_widget(world_store)
    outputs = shown(widget, monkeypatch, in_a_browser=True)
    first = outputs[-1]["image/png"]
    controls, _, picture = widget.children
    controls.children[-1].value = 1
    assert outputs[-1]["image/png"] == base64.b64encode(picture.value).decode() != first


def test_a_warning_is_shown_in_the_widget_for_as_long_as_it_holds():
    def update():
        for _ in range(slider.value):
            warnings.warn("<too> high", stacklevel=1)
        return "done"

    slider, status = ipywidgets.IntSlider(), ipywidgets.HTML()
    widgets.react([slider], update, status)
    for slider.value in (2, 0, 1):
        assert status.value == ("done<br>Warning: &lt;too&gt; high" if slider.value else "done")


def test_a_refused_choice_shows_its_cause_and_no_picture(world_store):
    widget = Driven(world_store, pruning=0.001)
    assert "no background" in widget.status.value and widget.picture.layout.visibility == "hidden"
    widget.inputs["pruning"].label = "0.8"
    assert widget.picture.value and widget.picture.layout.visibility is None
