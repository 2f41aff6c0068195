"""A shortcut is found whether or not the audited photos share it, and the page says so."""

import warnings
from dataclasses import astuple

import numpy as np
import pytest
import torch
from bs4 import BeautifulSoup
from planted import CLASSES, Reader, backgrounds, classifier, objects, planted_store
from scenes import ellipse, store_of
from torch import nn

from nbsupport import audit
from nbsupport.measure.bias.studies import default_measures
from nbsupport.show import save_report
from nbsupport.show.meanings import meaning

pytestmark = pytest.mark.filterwarnings("ignore:.*near chance")


@pytest.fixture(scope="module")
def balanced(tmp_path_factory):
    """Every class has every colour of background equally often, and the photos differ in shape."""
    scenes = {}
    for channel, name in enumerate(CLASSES):
        for number in range(24):
            mask = np.asarray(ellipse((64 + 4 * (number % 5), 64), 0.4 + 0.01 * number)) > 0
            photo = np.zeros((*mask.shape, 3), np.uint8)
            photo[~mask, number % 3] = 100
            photo[mask, channel] = 255
            scenes[f"{name}/{number:02}"] = photo, mask
    return store_of(tmp_path_factory.mktemp("balanced"), scenes, infill="smooth")


class Leaning(nn.Module):
    """Reads the object, unless it is small."""

    def forward(self, images):
        is_small = objects(images).any(1).float().mean((1, 2))[:, None] < 0.2
        return torch.where(is_small, Reader(backgrounds)(images), Reader(objects)(images))


@pytest.fixture(scope="module")
def report(balanced):
    readers = {"<object>": Reader(objects), "noisy": Reader(objects, noise=0.3), "leaning": Leaning()}
    readers["background"] = Reader(backgrounds)
    groups = {key: f"<i>{key[:3]}" for key in balanced.table().key}
    models = {name: classifier(reader, size=64) for name, reader in readers.items()}
    return audit(models, balanced, ["background"], groups=groups, draws=2, resamples=500)


def test_on_balanced_photos_the_gap_is_blind_and_the_pull_is_not(report):
    found = report.scores("background")
    assert found.low["background_gap"] < 0 < found.high["background_gap"]
    assert "cannot show" in found.note["background_gap"]
    assert found.value["accuracy_background_alone"] == pytest.approx(1 / 3)
    assert found.value["background_flips"] == found.value["background_pull"] == pytest.approx(2 / 3, abs=0.1)
    assert report.has_shortcut("background") and report.has_shortcut("leaning")
    assert report.background_verdict("leaning").startswith("leaning takes a shortcut")


def test_a_model_that_reads_the_object_has_none_however_unsure_it_is(report):
    assert report.scores("<object>").value[["background_flips", "background_pull"]].tolist() == [0, 0]
    assert report.scores("noisy").low["background_flips"] > 0.2
    assert not report.has_shortcut("<object>") and not report.has_shortcut("noisy")


@pytest.mark.parametrize("order", ["crop_paste", "paste_crop"])
def test_a_flip_changes_nothing_but_the_background(balanced, order):
    model = classifier(Reader(objects), size=64)
    report = audit({"m": model}, balanced, ["background"], max_photos=3, order=order, resamples=100)
    other = "all" if order == "crop_paste" else "other_background"
    own, other = (report.conditions[name].dataset(model.preprocessing) for name in ("own_background", other))
    for scene in range(len(balanced)):
        assert own.plan(scene).background == scene and own.plan(scene).paste.after_crop
        assert astuple(own.plan(scene).paste) == astuple(other.plan(scene).paste)
    image, mask = report.picture("m", "background_alone", balanced[0].key)
    assert not mask.any() and not objects(image / 255).any()


def test_where_the_photos_share_the_shortcut_the_gap_has_no_note(tmp_path):
    report = audit({"m": classifier(Reader(backgrounds))}, planted_store(tmp_path, 8), ["background"], resamples=100)
    assert report.scores("m").value["accuracy_background_alone"] == 1 and not report.table.note.any()


def test_the_page_shows_groups_and_notes_and_keeps_names_as_text(report, tmp_path):
    page = BeautifulSoup((save_report(report, tmp_path) / "report.html").read_text(), "html.parser")
    assert not page.select("object, i, script, link")
    assert all(words in page.text for words in ("<i>red", "Worst group", "cannot show", "72 of 72"))


def test_every_headline_measure_is_explained():
    assert [name for name, measure in default_measures().items() if measure.headline and not meaning(name)[1]] == []


def test_a_model_near_chance_is_warned_of_before_the_audit_with_the_likely_cause(balanced):
    def audited(model):
        return audit({"m": model}, balanced, ["background"], max_photos=18, resamples=100)

    with pytest.warns(UserWarning, match="0 of 18 untouched.*class order.*takes blue for red"):
        audited(classifier(Reader(objects), ["green", "blue", "red", "nothing"], size=64))
    with pytest.warns(UserWarning, match=r"near chance.*normalisation.*std=\(9"):
        audited(classifier(Reader(objects), size=64).changed(std=(9, 9, 9)))
    with warnings.catch_warnings(action="error"):
        audited(classifier(Reader(objects), size=64))


def test_a_model_near_chance_gets_no_all_clear(balanced):
    report = audit({"m": classifier(Reader(objects, least=2), size=64)}, balanced, ["background"], max_photos=9)
    assert report.background_verdict("m").startswith("It cannot be told")


def test_an_audit_works_in_inference_mode(balanced):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 4))
    options = {"studies": ["focus"], "focus_photos": 3, "steps": 2, "resamples": 100}
    expected = audit(classifier(network, size=64), balanced, **options).focus
    with torch.inference_mode():
        assert audit(classifier(network, size=64), balanced, **options).focus.equals(expected)
