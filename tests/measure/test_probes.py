"""The centre and size probes find what was planted, and nothing else."""

import numpy as np
import pandas as pd
import pytest
import torch
from planted import CLASSES, Doubter, Reader, backgrounds, classifier, objects, planted_store
from scenes import store_of
from torch import nn

from nbsupport import InputError, Recombination, audit, load_classifier
from nbsupport.cli.main import main
from nbsupport.measure import audit_settings
from nbsupport.measure.bias.pictures import Place
from nbsupport.measure.bias.studies import mean_change
from nbsupport.measure.intervals import summary
from nbsupport.models.checkpoints import save_checkpoint
from nbsupport.show.biases import centre_probe_grids, size_probe_curves
from nbsupport.show.meanings import meaning

PROBES = ["centre_probe", "size_probe"]
PLANTED = {
    "none": {},
    "mild centre": {"centre": 0.9},
    "strong centre": {"centre": 3},
    "border": {"centre": -3},
    "mild size": {"size": 0.9},
    "strong size": {"size": 3},
    "one size": {"peak": 2},
    "background": {"background": 8},
}


def small(module):
    return classifier(module, size=48)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return planted_store(tmp_path_factory.mktemp("planted"), each=20)


@pytest.fixture(scope="module")
def report(planted):
    models = {name: small(Doubter(**biases)) for name, biases in PLANTED.items()}
    return audit(models, planted, PROBES, resamples=300)


def signs(report, measure):
    """The sign of the measure for each model whose interval leaves out 0."""
    rows = report.table[report.table.measure == measure].set_index("model")
    return np.sign(rows.value[(rows.low > 0) | (rows.high < 0)]).to_dict()


def test_each_probe_finds_its_own_bias_and_no_other(report, planted):
    print(report.overview(["centre_probe_bias", "size_probe_bias", "size_probe_peak"]).T.to_string())
    assert signs(report, "centre_probe_bias") == {"mild centre": 1, "strong centre": 1, "border": -1}
    assert signs(report, "size_probe_bias") == {"mild size": 1, "strong size": 1}
    assert {"one size"} <= set(signs(report, "size_probe_peak")) <= {"one size", "mild size", "strong size"}
    with_a_shortcut = audit({"it": small(Doubter(**PLANTED["background"]))}, planted, ["background"], resamples=300)
    assert signs(with_a_shortcut, "background_gap") == {"it": 1}


@pytest.mark.parametrize("kind", ["centre", "size"])
def test_a_mild_bias_changes_no_answer_yet_is_told_from_none_and_from_a_strong_one(report, kind):
    assert signs(report, f"{kind}_probe_gap") == {f"strong {kind}": 1}
    for more, less in [(f"mild {kind}", "none"), (f"strong {kind}", f"mild {kind}")]:
        assert report.difference(more, less).set_index("measure").low[f"{kind}_probe_bias"] > 0


@pytest.mark.parametrize("kind", ["centre", "size"])
@pytest.mark.parametrize(("level", "lost"), [("mild", 0.9), ("strong", 3)])
def test_the_bias_is_the_log_probability_that_was_planted(report, kind, level, lost):
    sureness = np.linspace(2, 3, 101)
    before, after = (logit - np.log(np.exp(logit) + 2 + np.e) for logit in (sureness, sureness - lost))
    found = report.scores(f"{level} {kind}").value[f"{kind}_probe_bias"]
    assert found == pytest.approx(np.mean(before - after), rel=0.15)


def test_hiding_the_remains_of_another_object_does_not_pass_for_a_bias(tmp_path):
    """The model counts bright pixels wherever they are, so on backgrounds it gains only by what the object hides."""
    store = planted_store(tmp_path, each=20, infill=lambda photo, hole: photo)
    places = {"centre": Place(0.5), "corner": Place(0.5, 0.25, 0.25)}
    on_backgrounds = {name: Recombination(edit_plan=place) for name, place in places.items()}
    found = audit(small(Reader(objects)), store, ["centre_probe"], conditions=on_backgrounds, resamples=100)
    scores = found.scores("Reader")
    assert scores.low["accuracy_centre"] > scores.high["accuracy_corner"]
    assert scores.value[["centre_probe_bias", "centre_probe_gap"]].tolist() == pytest.approx([0, 0], abs=1e-6)
    assert scores.low["centre_probe_bias"] < 0 < scores.high["centre_probe_bias"]


@pytest.mark.parametrize("size", [31, 64])
def test_the_object_is_whole_and_the_same_in_each_place_whatever_its_shape(tmp_path, size):
    photo = np.random.default_rng(0).integers(0, 256, (90, 200, 3), np.uint8)
    masks = {name: np.zeros((90, 200), np.uint8) for name in ("red/wide", "green/tall", "blue/thin")}
    masks["red/wide"][10:50, 5:190] = masks["green/tall"][:, 20:55] = masks["blue/thin"][40:43, :] = 255
    store = store_of(tmp_path, {key: (photo, mask) for key, mask in masks.items()}, infill="grey")
    found = audit(classifier(Reader(objects), size=size), store, PROBES, draws=3, resamples=100)
    assert len(found.predictions) == 3 * 14
    for key in found.predictions.key.unique():
        cutouts = []
        for name, condition in found.conditions.items():
            image, mask = found.picture("Reader", name, key)
            place = condition.recombination.edit_plan
            rows, columns = np.nonzero(mask.numpy())
            assert max(np.ptp(rows), np.ptp(columns)) + 1 == int(place.side * size)
            assert [columns.mean() + 0.5, rows.mean() + 0.5] == pytest.approx([place.x * size, place.y * size], abs=0.5)
            assert (image[:, ~mask] == 128).all()
            if place.side == 0.5:
                cutouts.append(image[:, mask])
        assert len(cutouts) == 10 and all(torch.equal(cutout, cutouts[0]) for cutout in cutouts)


class Constant(nn.Module):
    def __init__(self, *logits):
        super().__init__()
        self.logits = logits

    def forward(self, images):
        return torch.tensor(self.logits).expand(len(images), -1)


@pytest.mark.parametrize(("restrict", "total"), [(False, 10), (True, 6)])
def test_the_log_probability_is_the_true_classes_by_name(planted, restrict, total):
    model = classifier(Constant(*np.log([4, 3, 1, 2])), ["nothing", "red", "blue", "green"], size=16)
    rows = audit(model, planted, ["size_probe"], max_photos=6, batch_size=4, restrict=restrict).predictions
    expected = rows["class"].map({"red": 3, "blue": 1, "green": 2}) / total
    assert np.exp(rows.log_probability).tolist() == pytest.approx(expected.tolist())


@pytest.mark.parametrize("logits", [(0, -np.inf, -np.inf, -np.inf), (np.inf, 0, 0, 0)])
def test_a_model_that_rules_classes_out_still_gets_numbers(planted, logits):
    scores = audit(small(Constant(*logits)), planted, ["size_probe"], max_photos=6).scores("Constant")
    assert np.isfinite(scores[["value", "low", "high"]]).all(axis=None) and scores.value["size_probe_bias"] == 0


def test_a_model_that_knows_nothing_on_grey_gets_no_silent_all_clear(report, planted):
    found = audit(small(Reader(backgrounds)), planted, PROBES, max_photos=12, resamples=100)
    assert found.scores("Reader").note[["centre_probe_bias", "size_probe_gap"]].str.contains("chance").all()
    assert "chance" in centre_probe_grids(found).axes[0].get_xlabel()
    assert "chance" in size_probe_curves(found).axes[0].get_legend().texts[0].get_text()
    assert not report.table.note[report.table.measure.str.contains("probe")].any()


@pytest.mark.parametrize("photos", [10, 30, 200])
def test_the_interval_covers_when_a_few_photos_lose_much(photos):
    random = np.random.default_rng(photos)
    covered = []
    for _ in range(100):
        losses = random.normal(0, 0.3, photos) + (random.random(photos) < 0.1) * random.exponential(3, photos)
        interval = summary(mean_change(losses, resamples=200))
        covered.append(interval["low"] <= 0.3 <= interval["high"])
    print("coverage", np.mean(covered))
    assert np.mean(covered) >= 0.9


def test_the_probes_are_kept_beside_an_earlier_audit_and_run_only_if_named(planted, tmp_path, capsys):
    def run(studies, **options):
        return audit(small(Doubter(centre=1)), planted, studies, max_photos=6, resamples=100, **options)

    assert audit_settings().studies == ("background", "focus", "centre", "size")
    earlier = run(["background"], folder=tmp_path)
    assert "log_probability" not in earlier.predictions
    with pytest.raises(InputError, match="Add 'size_probe' to studies"):
        size_probe_curves(earlier)
    run(["background", *PROBES], folder=tmp_path)
    assert "Measuring 84 of 114 answers" in capsys.readouterr().out
    kept = run(["background", *PROBES], folder=tmp_path)
    assert "Reusing all 114 answers" in capsys.readouterr().out
    pd.testing.assert_frame_equal(kept.predictions, run(["background", *PROBES]).predictions)


def test_the_command_line_runs_the_probes_and_draws_them(planted, tmp_path, capsys):
    model = load_classifier("small_cnn", pretrained=False, classes=CLASSES, size=32)
    save_checkpoint(model, tmp_path / "model.safetensors", {})
    options = ["--out", str(tmp_path / "out"), "--max-photos", "3", "--studies", *PROBES]
    assert main(["audit", str(tmp_path), str(planted.path), *options]) == 0
    assert "centre_probe_bias" in capsys.readouterr().out
    assert {path.stem for path in tmp_path.glob("out/figures/*")} == {"conditions", *PROBES}
    assert pd.read_csv(tmp_path / "out" / "predictions.csv").log_probability.lt(0).sum() == 3 * 14


def test_each_headline_measure_of_the_probes_has_words_of_its_own(report):
    probes = [name for name in report.overview().index if "probe" in name]
    titles, sentences = zip(*map(meaning, probes), strict=True)
    assert len(set(titles)) == len(probes) == 7 and all(sentences)
    assert meaning("accuracy_tilted")[0] not in titles
