"""A user's conditions, and a new study, go through the same door as the built-in studies."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from planted import Reader, central_objects, classifier, objects, planted_store
from scenes import ellipse, store_of
from test_report import experiment, table

from nbsupport import InputError, Recombination, audit
from nbsupport.measure import keep_scores
from nbsupport.measure.bias import settings
from nbsupport.measure.bias.studies import STUDIES, KeyMeasure, Study, gap
from nbsupport.runs.records import add_scores
from nbsupport.show import condition_sheet, save_report

pytestmark = pytest.mark.filterwarnings("ignore:.*means little")
ODD_NAMES = ["out of focus", "a/b", "a_b", "x_gap", "imagenet9 like", "../[up]*", "a/parameters", "=$x$ {0}", "é" * 300]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return planted_store(tmp_path_factory.mktemp("planted"), each=4)


def recoloured(channels):
    """Rolls the object's colours, so that a model which reads the object is wrong unless they come full circle."""

    def change(rgba, rng):
        return np.dstack([np.roll(rgba[..., :3], channels, axis=2), rgba[..., 3]])

    return Recombination(edit_cutout=change)


def audited(store, conditions, studies=(), models=None, **options):
    models = models or {"plain": classifier(Reader(objects))}
    return audit(models, store, studies, conditions=conditions, resamples=100, **options)


def test_a_condition_gives_its_accuracy_and_its_paired_drop(planted, tmp_path):
    models = {"object": classifier(Reader(objects)), "centre": classifier(Reader(central_objects))}
    report = audited(planted, {"recoloured": recoloured(1), "corner": Recombination(cell=0)}, models=models)
    scores = report.scores("object")
    assert scores.value.to_dict() == {
        "accuracy_all": 1,
        "accuracy_recoloured": 0,
        "drop_recoloured": 1,
        "accuracy_corner": 1,
        "drop_corner": 0,
    }
    assert scores.low["drop_recoloured"] > 0.4 and list(report.overview().index) == list(scores.index)
    assert report.difference("centre", "object").set_index("measure").value["accuracy_corner"] == -1
    assert [axis.get_title() for axis in condition_sheet(report).axes[:3]] == ["all", "recoloured", "corner"]

    image, mask = report.picture("object", "all", planted[0].key)
    changed, same_mask = report.picture("object", "recoloured", planted[0].key)
    assert torch.equal(mask, same_mask) and image[2].max() > 240 > changed[2].max()

    save_report(report, tmp_path)
    assert {path.name for path in tmp_path.glob("figures/*")} == {"conditions.png", "own_conditions.png"}
    assert "drop_corner" in set(pd.read_csv(tmp_path / "differences.csv").measure)
    audited(planted, {}, ["size"]).save(tmp_path)
    assert not list(tmp_path.glob("figures/*")) and len(list(tmp_path.glob("earlier/*/figures/*"))) == 2


@pytest.mark.parametrize("order", ["crop_paste", "paste_crop"])
def test_a_condition_is_rendered_as_the_built_in_ones_are(tmp_path, order):
    noise = np.random.default_rng(0).integers(0, 256, (7, 96, 96, 3), np.uint8)
    masks = [Image.new("L", (96, 96)), *[ellipse((96, 96), 0.5)] * 6]  # the first photo is a miss
    store = store_of(tmp_path, {f"red/{number}": (noise[number], masks[number]) for number in range(7)})
    conditions = {
        "default": Recombination(),
        "dropping": Recombination(misses="drop", originals="reverse_linear"),
        "copied": Recombination(edit_plan=lambda plan, store, rng: plan),
        "corner": Recombination(cell=0),
    }
    report = audited(store, conditions, ["centre"], order=order, draws=2, seed=3, max_photos=4)
    rows = {
        name: rows.reset_index()[["key", "draw", "confidence"]]
        for name, rows in report.predictions.groupby("condition")
    }
    assert store[0].miss and len(rows["all"]) == 8 and rows["all"].confidence.nunique() == 8
    for own, built_in in {"default": "all", "dropping": "all", "copied": "all", "corner": "cell_0"}.items():
        pd.testing.assert_frame_equal(rows[own], rows[built_in])
    assert report.overview().loc["drop_default", "plain"] == "0.0 (0.0 to 0.0)"


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        *(({name: Recombination()}, "Rename") for name in ["all", "focus", "cell_4", "size_2", "imagenet9_original"]),
        ({"background_gap": Recombination()}, "Rename"),
        ({"": Recombination()}, "some text"),
        ({1: Recombination()}, "some text"),
        ({"x": abs}, "'x' is .* should be a Recombination"),
        ({"x": Recombination(label="mixed")}, "'x' has label='mixed'"),
        (Recombination(), "name: Recombination"),
        ({}, "nothing to audit"),
    ],
)
def test_a_condition_that_makes_no_sense_is_refused(planted, conditions, message):
    with pytest.raises(InputError, match=message):
        audited(planted, conditions)


def test_any_other_name_works_in_tables_files_and_kept_scores(planted, tmp_path, capsys):
    conditions = dict.fromkeys(ODD_NAMES, recoloured(1))
    folder = tmp_path / "audit"
    report = audited(planted, conditions, folder=folder)
    drops = [f"drop_{name}" for name in ODD_NAMES]
    assert report.overview().plain[drops].str.startswith("100.0 (").all()
    assert len(list(folder.glob("results/*/prediction.bin"))) == len(list(tmp_path.rglob("prediction.bin"))) == 10
    audited(planted, conditions, folder=folder)
    assert "Reusing all 120 answers" in capsys.readouterr().out
    save_report(report, folder)
    assert {path.stem for path in folder.glob("figures/*")} == {"conditions", "own_conditions"}

    experiment(tmp_path, "mine", {"plain": [0.7]})
    keep_scores(report, tmp_path, "mine")
    cells = table(tmp_path, "ours-mine").cells.set_index("row").loc[drops]
    assert set(cells["mean"]) == {100} and set(cells.digits) == {1}
    assert cells.measured_on.str.startswith("12 photos, condition=").all()


def test_an_edit_measures_only_its_condition_anew_and_workers_change_nothing(planted, tmp_path, capsys):
    def with_edit(channels, **options):
        conditions = {"my idea": recoloured(channels), "corner": Recombination(cell=0)}
        return audited(planted, conditions, ["background"], **options)

    first = with_edit(1, folder=tmp_path, workers=2)
    pd.testing.assert_frame_equal(first.predictions, with_edit(1).predictions)
    edited = with_edit(3, folder=tmp_path)
    said = capsys.readouterr().out
    assert "Measuring 12 of 84 answers" in said and "recombination.edit_cutout.code changed" in said
    assert [report.scores("plain").value["drop_my idea"] for report in (first, edited)] == [1, 0]


def test_a_kept_score_tells_an_edited_condition_from_the_earlier_one(planted, tmp_path):
    runs = experiment(tmp_path, "mine", {"plain": [0.7], "foraug": [0.8]})
    both = dict.fromkeys(runs, classifier(Reader(objects)))
    keep_scores(audited(planted, {"idea": recoloured(1)}, models=both), tmp_path, "mine")
    assert not table(tmp_path, "ours-mine").cells.caution.any()

    keep_scores(audited(planted, {"idea": recoloured(3)}), tmp_path, "mine")
    cautions = table(tmp_path, "ours-mine").cells.set_index(["row", "column"]).caution
    assert "Not comparable" in cautions["drop_idea", "foraug"] and not cautions["accuracy_all", "foraug"]

    keep_scores(audited(planted, {"idea": recoloured(2)}, max_photos=3), tmp_path, "mine")
    assert runs["plain"][0].scores["drop_idea"] == 1  # although this audit is the smaller one
    saved = [audited(planted, {"idea": recoloured(channels)}).save(tmp_path / "audit") for channels in (1, 2)]
    assert len(list(saved[0].glob("earlier/*"))) == 1


def test_a_condition_leaves_another_score_of_its_name_alone(planted, tmp_path, capsys):
    (run,) = experiment(tmp_path, "mine", {"plain": [0.7]})["plain"]
    add_scores(run, {"accuracy_eta=2": 0.25})  # as position_table does
    keep_scores(audited(planted, {"eta=2": Recombination(eta=2)}), tmp_path, "mine")
    assert run.scores["accuracy_eta=2"] == 0.25 and "another score so named: accuracy_eta=2" in capsys.readouterr().out


def colour(settings):
    conditions = {"all": settings.base, "recoloured": replace(settings.base, edit_cutout=recoloured(1).edit_cutout)}
    return Study(conditions, [KeyMeasure("colour_bias", gap("all", "recoloured"))])


def test_a_new_study_needs_only_its_function_and_its_name(planted, tmp_path, monkeypatch):
    monkeypatch.setitem(STUDIES, "colour", colour)
    monkeypatch.setattr(settings, "STUDY_NAMES", [*settings.STUDY_NAMES, "colour"])
    report = audited(planted, None, ["colour"])
    assert report.overview().loc["colour_bias", "plain"].startswith("100.0")
    folder = save_report(report, tmp_path / "audit")
    assert (folder / "figures" / "colour.png").exists()
    assert "conditions" not in json.loads((folder / "audit.json").read_text())
    experiment(tmp_path, "mine", {"plain": [0.7]})
    keep_scores(report, tmp_path, "mine")
    assert table(tmp_path, "ours-mine").cells.set_index("row")["mean"]["colour_bias"] == 100
    with pytest.raises(InputError, match="Rename"):
        audited(planted, {"recoloured": Recombination()})
