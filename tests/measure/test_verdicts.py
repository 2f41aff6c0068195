"""A verdict names a shortcut, clears a model or says that it cannot tell, and never on the wrong evidence."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from bs4 import BeautifulSoup
from planted import Reader, backgrounds, classifier, objects
from scenes import save, store_of
from torch import nn

from nbsupport import InputError, Recombination, RecombinedDataset, audit, build_store, open_photos
from nbsupport.measure import background_verdicts, choose_model
from nbsupport.measure.bias.verdicts import _class_counts
from nbsupport.show import save_report

Y, X = np.mgrid[:48, :48]
NAMES = ["a", "b", "c"]  # an object of each is bright in one channel


def scene(channel, ground, number, second=False):
    mask = np.hypot(X - 30, Y - 20 - number % 9) < 8 + number % 4
    photo = np.zeros((48, 48, 3), np.uint8)
    photo[..., ground] = 100 + number % 5
    if channel is None:
        return photo, np.zeros_like(mask)
    photo[mask | second & (np.hypot(X - 8, Y - 24) < 8)] = 255 * np.eye(3)[channel]
    return photo, mask


def world(folder, counts, ground=lambda label, number: label, second=False):
    scenes = {
        f"{NAMES[label]}/{number:03}": scene(label, ground(label, number), number, second)
        for label, count in enumerate(counts)
        for number in range(count)
    }
    return store_of(folder, scenes, infill="smooth")


def verdict_of(reader, store, folder, classes=(*NAMES, "nothing")):
    return background_verdicts({"m": classifier(reader, classes, size=48)}, [store], folder)["m"]


class MisledByBlue(nn.Module):
    """Reads the object, but takes the first class for the last on a blue ground."""

    def forward(self, images):
        logits = Reader(objects)(images)
        logits[:, 2] += (0.01 + 2 * logits[:, 0]) * backgrounds(images)[:, 2].float().mean((1, 2))
        return logits


@pytest.mark.parametrize("ground", [lambda label, number: label, lambda label, number: number % 3])
def test_the_verdict_is_the_same_whether_or_not_the_photos_share_the_shortcut(tmp_path, ground):
    store = world(tmp_path, [15, 15, 15], ground)
    assert verdict_of(Reader(backgrounds), store, tmp_path).outcome == "shortcut"
    assert verdict_of(Reader(objects), store, tmp_path).outcome == "none"
    misled = verdict_of(MisledByBlue(), store, tmp_path)
    assert misled.outcome == "shortcut" and misled.classes.reliance.round(2).tolist() == [1, 0, 0]


def test_backgrounds_that_give_the_class_away_are_no_reliance(tmp_path):
    class Both(nn.Module):
        def forward(self, images):
            return 100 * Reader(objects, least=0)(images) + Reader(backgrounds)(images)

    verdict = verdict_of(Both(), world(tmp_path, [15, 15, 15]), tmp_path)
    assert verdict.alone["value"] == 1 and verdict.outcome == "none"


def test_a_rare_class_clears_no_model(tmp_path):
    store = world(tmp_path, [60, 3])
    assert verdict_of(Reader(backgrounds), store, tmp_path).outcome == "shortcut"
    fair = verdict_of(Reader(objects), store, tmp_path)
    assert fair.outcome == "undecided" and "too few photos of b" in fair.reason


def test_an_unsure_model_is_undecided_and_told_how_many_photos_it_takes(tmp_path):
    verdict = verdict_of(Reader(objects, noise=0.2), world(tmp_path, [15, 15]), tmp_path)
    assert verdict.outcome == "undecided" and "more photos" in verdict.advice


def test_a_model_that_knows_nothing_is_not_cleared(tmp_path):
    verdict = verdict_of(Reader(objects, least=2), world(tmp_path, [15, 15]), tmp_path)
    assert verdict.outcome == "undecided" and "hardly knows" in verdict.reason


def test_objects_that_the_masks_left_behind_accuse_nobody(tmp_path):
    verdict = verdict_of(Reader(objects), world(tmp_path, [15, 15], lambda *_: 2, second=True), tmp_path)
    assert verdict.outcome == "undecided" and "still show the object" in verdict.reason


def test_real_objects_that_were_left_behind_are_found(shared, tmp_path):
    pets = open_photos(shared / "oxford-iiit-pet", "val")
    pets = pets.subset(np.flatnonzero(np.array(pets.labels) == 1)[:16])
    whole = build_store(pets, tmp_path / "whole", masks=shared / "oxford-iiit-pet/annotations/trimaps", mask_value=1)
    scenes = {}
    for index in range(len(whole)):
        mask = whole[index].mask.copy()
        if index < 4:
            mask[:, int(np.median(np.nonzero(mask)[1])) :] = False
        scenes[f"{'ab'[index % 2]}/{index:02}"] = whole[index].original, mask
    verdict = verdict_of(Reader(objects), store_of(tmp_path, scenes), tmp_path)
    used = {int(verdict.swaps[0].store[scene].key[2:4]) for scene in verdict.swaps[0].alone.scene}
    assert used.isdisjoint(range(4)) and len(used) >= 9


@pytest.fixture
def with_empty(tmp_path):
    for number in range(15):
        for name, (photo, mask) in {"a": scene(0, 1, number), "empty": scene(None, 2, number)}.items():
            save(tmp_path / "photos" / name / f"{number}.png", photo)
            save(tmp_path / "masks" / name / f"{number}.png", mask)
    photos = open_photos(tmp_path / "photos", None)
    return lambda **options: build_store(photos, tmp_path / "store", masks=tmp_path / "masks", **options)


def test_a_class_without_objects_is_noticed_and_once_declared_is_judged(with_empty, tmp_path):
    by_ground = Reader(backgrounds), ("nothing", "a", "empty", "none")
    by_object = Reader(objects), ("a", "b", "c", "empty")
    undeclared = verdict_of(by_ground[0], with_empty(), tmp_path, by_ground[1])
    assert undeclared.outcome == "undecided" and "empty" in undeclared.reason and "--no-object" in undeclared.advice
    store = with_empty(no_object=["empty"])
    assert verdict_of(by_ground[0], store, tmp_path, by_ground[1]).classes.reliance.round().tolist() == [1, 1]
    assert verdict_of(by_object[0], store, tmp_path, by_object[1]).outcome == "none"
    with pytest.raises(InputError, match="Did you mean 'empty'"):
        with_empty(no_object=["emty"])


def test_a_declared_class_swaps_backgrounds_in_training_too(with_empty):
    data = RecombinedDataset(with_empty(no_object=["empty"]), Recombination(originals=0), size=48, crop="centre")
    seen = {
        (label, int(backgrounds(image / 255).sum((1, 2)).argmax()), bool(objects(image / 255).any()))
        for image, label in data
    }
    assert seen == {(0, 1, True), (0, 2, True), (1, 1, False), (1, 2, False)}


def test_a_class_in_which_the_detector_finds_only_faint_objects_is_noticed():
    scenes = pd.DataFrame({"class": ["dog"] * 3 + ["empty"] * 3, "detection_score": [0.4, 0.5, 0.01, 0.01, 0.02, 0.3]})
    counts = _class_counts(scenes.assign(prompt="a dog.", is_found=True, is_used=True), ["dog", "empty"])
    assert counts.seems_empty.tolist() == [False, True]


def test_a_check_of_the_backgrounds_does_not_change_an_audit(tmp_path, monkeypatch):
    def says_grounds(self, photo, mask, background, label):
        return float(np.argmax(background.mean((0, 1))) == label)

    plain = world(tmp_path, [10, 10], lambda label, number: label if number % 5 else 1 - label)
    monkeypatch.setattr("nbsupport.segment.candidates.Judges.__init__", lambda *_: None)
    monkeypatch.setattr("nbsupport.segment.candidates.Judges.class_left", says_grounds)
    photos = open_photos(tmp_path / "photos", None)
    checked = build_store(
        photos, tmp_path / "checked", masks=tmp_path / "masks", infill="smooth", check_backgrounds=True
    )
    model = classifier(Reader(backgrounds), (*NAMES, "nothing"), size=48)
    first, second = (audit({"m": model}, store, ["background"], resamples=100).table for store in (plain, checked))
    assert checked.table().class_left.mean() == 0.8 and first.equals(second)


def test_the_three_verdicts_look_different_on_the_page_and_stand_in_the_file(tmp_path):
    readers = {"<fair>": Reader(objects), "leaning": Reader(backgrounds), "unsure": Reader(objects, noise=0.2)}
    models = {name: classifier(reader, (*NAMES, "nothing"), size=48) for name, reader in readers.items()}
    report = audit(models, world(tmp_path, [15, 15]), ["background"], resamples=100)
    folder = save_report(report, tmp_path / "audit")
    saved = json.loads((folder / "verdict.json").read_text())
    outcomes = ["none", "shortcut", "undecided"]
    assert [model["verdict"] for model in saved["models"].values()] == outcomes and "kept" not in saved
    assert [report.has_shortcut(model) for model in models] == [False, True, False]
    page = BeautifulSoup((folder / "report.html").read_text(), "html.parser")
    assert [verdict["class"][1] for verdict in page.select(".verdict")] == outcomes
    assert "<fair>" in page.text and "a/000.png" in page.text and not page.select("fair, script, link")


def answers(untouched, recombined, photos=400):
    draws = torch.rand(2, photos, generator=torch.Generator().manual_seed(round(100 * recombined))).numpy()
    right = {"untouched": draws[0] < untouched, "recombined": draws[1] < recombined}
    return pd.DataFrame(right, dtype=float).assign(label=np.arange(photos) % 4)


@pytest.mark.parametrize(
    ("plain", "foraug", "kept"),
    [((0.98, 0.7), (0.95, 0.92), "ForAug"), ((0.46, 0.03), (0.065, 0.04), "plain"), ((0.9, 0.8), (0.9, 0.81), "plain")],
)
def test_the_other_model_is_kept_only_if_it_is_surely_better(plain, foraug, kept):
    assert choose_model({"plain": answers(*plain), "ForAug": answers(*foraug)}).kept == kept
