"""Each measure recovers a planted truth, and an audit keeps and reuses its results."""

import csv
from itertools import count

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from planted import CLASSES, Reader, backgrounds, central_objects, classifier, objects, planted_store
from scenes import ellipse, store_of
from torch import nn

from nbsupport import InputError, audit, load_classifier
from nbsupport.cli.main import main
from nbsupport.measure.bias import pictures
from nbsupport.measure.bias.studies import centre_bias
from nbsupport.models.checkpoints import save_checkpoint
from nbsupport.models.classifier import Classifier
from nbsupport.photos.names import imagenet_lineages
from nbsupport.plumbing import row_cache
from nbsupport.show import bias_widget, centre_grids, save_report

SCORED = ["background", "centre", "size"]
pytestmark = pytest.mark.filterwarnings("ignore:.*means little")


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return planted_store(tmp_path_factory.mktemp("planted"))


@pytest.fixture(scope="module")
def report(planted):
    readers = {
        "object": Reader(objects),
        "background": Reader(backgrounds),
        "centre": Reader(central_objects),
        "large": Reader(objects, least=0.1),
        "indifferent": Reader(objects, noise=0.3),
    }
    return audit({name: classifier(reader) for name, reader in readers.items()}, planted, SCORED, resamples=500)


def rows(report, model):
    return report.table[report.table.model == model].set_index("measure")


def test_a_model_that_reads_the_object_has_no_bias(report):
    found = rows(report, "object").value
    assert found["accuracy_all"] == 1
    assert found[["background_gap", "centre_bias", "centre_bias_null", "size_bias"]].tolist() == [0] * 4


def test_a_perfect_score_still_has_an_interval(report):
    table = rows(report, "object").drop(["centre_bias_null", "relative_cell_4", "relative_size_1"])
    assert (table.low < table.high).all() and "0.0 (0.0 to 0.0)" not in report.overview().to_string()
    assert (report.leaning_classes("object").high > 0.05).all()


def test_the_centre_bias_is_tested_against_the_shuffles_and_the_figure_says_so(report):
    assert report.centre_verdict("centre") == "more than chance gives (p = 0.002)"
    assert report.centre_verdict("object") == "not told from chance (p = 1)"
    assert report.centre_verdict("large") == "undefined"
    captions = dict(zip(report.models, centre_grids(report).axes, strict=True))
    assert "not told from chance" in captions["indifferent"].get_xlabel()


def test_a_model_that_reads_the_background_falls_to_chance(report, planted):
    found = rows(report, "background")
    assert found.value["accuracy_same"] == 1
    data = report.conditions["all"].dataset(report.preprocessing["background"])
    elsewhere = [planted[data.plan(i).background].label != planted[i].label for i in range(len(planted))]
    assert found.value["background_gap"] == pytest.approx(np.mean(elsewhere)) and found.low["background_gap"] > 0.4


def test_a_model_that_reads_the_centre_has_the_whole_centre_bias(report):
    found = rows(report, "centre")
    assert found.value["accuracy_cell_4"] == 1 and found.value["centre_bias"] == 1
    assert found.low["centre_bias"] > found.high["centre_bias_null"]


def test_a_model_that_needs_large_objects_loses_the_small_ones(report):
    found = rows(report, "large").value
    assert found[[f"relative_size_{factor}" for factor in (0.1, 0.25, 1, 2)]].tolist() == [0, 0, 1, 1]
    assert found["size_bias"] == 1


def test_an_indifferent_model_is_not_told_apart_from_the_no_bias_level(report):
    found = rows(report, "indifferent")
    null = found.loc["centre_bias_null"]
    assert null.value > 0.03 and null.low < found.value["centre_bias"] < null.high
    assert found.low["background_gap"] < 0 < found.high["background_gap"]


def test_centre_bias_takes_the_worst_side_and_the_worst_corner():
    assert centre_bias(np.array([0.5, 0.7, 0.4, 0.6, 0.8, 0.9, 0.45, 0.75, 0.5])) == pytest.approx(1 - 1.0 / 1.6)


def test_ratios_near_chance_are_flagged(report, planted):
    assert "near chance" in rows(report, "large").note["centre_bias"]
    assert np.isnan(rows(report, "large").value["centre_bias"]) and not rows(report, "object").note.any()
    with pytest.warns(UserWarning, match="centre_bias of Reader means little"):
        audit(classifier(Reader(backgrounds)), planted, "centre", max_photos=12, resamples=100)


def test_differences_are_paired(report):
    alike = report.difference("indifferent", "indifferent").set_index("measure")
    assert not alike[["value", "low", "high"]].to_numpy().any()
    assert report.difference("object", "background").set_index("measure").high["background_gap"] < -0.5
    with pytest.raises(InputError, match="Did you mean 'object'"):
        report.difference("objct", "large")


def test_the_class_that_leans_on_its_background_comes_first(planted):
    def green_by_its_background(images):
        return torch.where(
            torch.tensor([False, True, False]).view(3, 1, 1), 0.01 * backgrounds(images), objects(images)
        )

    found = audit(classifier(Reader(green_by_its_background)), planted, ["background"], resamples=100)
    leaning = found.leaning_classes("Reader")
    assert leaning["class"][0] == "green" and leaning.low[0] > 0.3 and leaning.gap[1:].tolist() == [0, 0]


def test_conditions_share_their_draws_and_pictures_can_be_drawn_again(report):
    placed = [condition for name, condition in report.conditions.items() if name.startswith(("cell_", "size_"))]
    plans = [condition.dataset(report.preprocessing["object"]).plan(7) for condition in placed]
    assert len(plans) == 14 and len({(plan.background, plan.paste.sigma) for plan in plans}) == 1
    model = classifier(Reader(objects, noise=0.3))
    for row in report.predictions.query("model == 'indifferent'").sample(30, random_state=0).itertuples():
        image, _ = report.picture("indifferent", row.condition, row.key)
        assert model.classes[model(image[None] / 255).argmax()] == row.prediction


def test_models_share_one_rendering_unless_their_crops_differ(planted, monkeypatch):
    calls, render = [], pictures._Rendered.__getitem__
    monkeypatch.setattr(pictures._Rendered, "__getitem__", lambda self, i: calls.append(i) or render(self, i))
    models = {"a": classifier(Reader(objects)), "b": classifier(Reader(backgrounds), interpolation="bilinear")}
    audit(models, planted, ["background"], max_photos=6, draws=2, resamples=100)
    assert len(calls) == 2 * 6 + 2 * 6 + 3 * 12  # each model's first look; conditions of one draw; those of two
    calls.clear()
    audit(models | {"c": classifier(Reader(objects), size=48)}, planted, ["background"], max_photos=6, resamples=100)
    assert len(calls) == 3 * 6 + 2 * 5 * 6


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.seen = 0

    def forward(self, images):
        self.seen += len(images)
        return self.layers(images)


def test_an_interrupted_audit_continues_and_other_weights_are_measured_anew(planted, tmp_path):
    def run(network, **options):
        return audit(classifier(network), planted, ["background"], max_photos=9, resamples=100, **options).predictions

    def stop_at_the_third(layer, inputs):
        if isinstance(layer, Counting) and layer.seen == 9 + 18:  # after the first look
            raise KeyboardInterrupt

    with (
        pytest.raises(KeyboardInterrupt),
        nn.modules.module.register_module_forward_pre_hook(stop_at_the_third),
    ):
        run(Counting(), folder=tmp_path)
    pd.testing.assert_frame_equal(run(resumed := Counting(), folder=tmp_path), run(Counting()))
    for_the_verdict = 9 * (2 + 2 * 4)
    assert resumed.seen == 27 + for_the_verdict
    next(tmp_path.rglob("same-*/prediction.bin")).write_bytes(b"damaged")
    run(mended := Counting(), folder=tmp_path)
    other = Counting()
    other.layers[0].bias.data += 1
    run(other, folder=tmp_path)
    run(forced := Counting(), folder=tmp_path, force=True)
    assert (mended.seen, other.seen, forced.seen) == (9, 54 + for_the_verdict, 54 + for_the_verdict)
    assert not list(tmp_path.glob("results/answers_to_*"))


def test_a_pass_that_is_stopped_halfway_continues_for_all_its_models(planted, tmp_path, monkeypatch):
    def run(*networks, **options):
        models = {str(number): classifier(network) for number, network in enumerate(networks)}
        return audit(models, planted, [], groups=groups, max_photos=9, batch_size=3, resamples=100, **options)

    def stop_at_the_third_batch(layer, inputs):
        if isinstance(layer, Counting) and layer.seen == 9 + 6:
            raise KeyboardInterrupt

    groups = dict.fromkeys(planted.column("key").to_pylist(), "all")
    monkeypatch.setattr(row_cache, "monotonic", count(step=60).__next__)  # so that every batch is committed
    with pytest.raises(KeyboardInterrupt), nn.modules.module.register_module_forward_pre_hook(stop_at_the_third_batch):
        run(Counting(), Reader(objects), folder=tmp_path)
    found = run(resumed := Counting(), Reader(objects), folder=tmp_path)
    pd.testing.assert_frame_equal(found.predictions, run(Counting(), Reader(objects)).predictions)
    run(with_another := Counting(), Reader(backgrounds), folder=tmp_path)
    assert (resumed.seen, with_another.seen) == (9 + 3, 0)


def test_a_models_identity_is_computed_once(planted, monkeypatch):
    calls, parts = [], Classifier.identity_parts
    monkeypatch.setattr(Classifier, "identity_parts", lambda self: calls.append(self) or parts(self))
    audit(classifier(Reader(objects)), planted, ["background"], max_photos=3, resamples=100)
    assert len(calls) == 1


@pytest.mark.slow
def test_two_processes_give_the_answers_of_one(planted):
    model = load_classifier("small_cnn", pretrained=False, classes=CLASSES, size=32)
    options = {"max_photos": 9, "steps": 2, "resamples": 100, "device": "cpu"}
    one, two = (audit(model, planted, ["size", "focus"], processes=each, **options) for each in (1, 2))
    pd.testing.assert_frame_equal(one.table, two.table)


def test_workers_change_nothing_and_the_model_is_left_as_it_was(planted):
    model = classifier(Counting()).train()
    options = {"max_photos": 6, "steps": 2, "resamples": 100, "studies": ["background", "focus"]}
    with torch.no_grad():
        alone = audit(model, planted, **options)
    pd.testing.assert_frame_equal(alone.table, audit(model, planted, workers=2, **options).table)
    assert model.training and model.network.layers[1].num_batches_tracked == 0
    assert all(parameter.grad is None for parameter in model.parameters())


def test_imagenet_classes_are_matched_by_id_and_the_other_outputs_still_compete(tmp_path):
    tench, springer = "n01440764", "n02102040"  # outputs 0 and 217
    photo = Image.new("RGB", (64, 64), "red")
    store = store_of(tmp_path, {f"{wnid}/1": (photo, ellipse((64, 64), 0.5)) for wnid in (tench, springer)})
    network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 1000))
    nn.init.zeros_(network[2].weight)
    network[2].bias.data = torch.zeros(1000).index_put((torch.tensor([1, 217]),), torch.tensor([2.0, 1.0]))
    model = classifier(network, imagenet_lineages())
    free, restricted = (audit(model, store, ["background"], restrict=r, resamples=100) for r in (False, True))
    assert set(free.predictions.prediction) == {"n01443537"} and not free.predictions.correct.any()
    assert restricted.predictions.groupby("class").correct.mean().to_dict() == {tench: 0, springer: 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": classifier(Reader(objects), "abcd")}, "no output, or several, for the classes blue, green, red"),
        ({"model": classifier(Reader(objects), CLASSES)}, "should give 3 logits"),
        ({"model": Reader(objects)}, "does not say what it expects"),
        ({"model": []}, "name: model"),
        ({"studies": ["center"]}, "'centre'"),
        ({"studies": ["focus"]}, "finds no feature map in Reader"),
        ({"drawz": 2}, "Did you mean 'draws'"),
        ({"benchmarks": {"imagenet-x": "."}}, "Unknown benchmark"),
        ({"store": "nowhere"}, "01_segmentation"),
    ],
)
def test_bad_input_is_named(planted, options, message):
    with pytest.raises(InputError, match=message):
        audit(**{"model": classifier(Reader(objects)), "store": planted, "studies": SCORED} | options)


def test_users_text_stays_text_in_csv_figures_and_the_widget(planted, tmp_path):
    name = "=1+$\\x$ <img src=x>"
    models = {name: classifier(Counting()), "b": classifier(Counting())}
    found = audit(models, planted, max_photos=3, steps=2, resamples=100)
    save_report(found, tmp_path)
    with (tmp_path / "differences.csv").open(newline="") as file:
        assert next(csv.DictReader(file))["baseline"] == f"'{name}"
    assert len(list((tmp_path / "figures").glob("*.png"))) == 9
    assert "&lt;img" in bias_widget(models, planted).children[-2].value
    save_report(audit(models[name], planted, ["size"], max_photos=3, resamples=100), tmp_path)
    newest = [*tmp_path.glob("*.*"), *tmp_path.glob("figures/*")]
    assert {path.stem for path in newest} == {"audit", "table", "predictions", "report", "conditions", "size"}


def test_the_command_line_audits_a_checkpoint(planted, tmp_path, capsys):
    model = load_classifier("small_cnn", pretrained=False, classes=CLASSES, size=32)
    save_checkpoint(model, tmp_path / "model.safetensors", {})
    options = ["--out", str(tmp_path / "out"), "--max-photos", "3", "--studies", "background"]
    assert main(["audit", str(tmp_path), str(planted.path), *options]) == 0
    assert "background_gap" in capsys.readouterr().out
    assert len(pd.read_csv(tmp_path / "out" / "predictions.csv")) == 15
    assert main(["audit", "resnet5O", str(planted.path), *options]) == 1
    assert "Nearest: resnet50" in capsys.readouterr().err
    assert main(["audit", str(tmp_path), str(planted.path), *options, "--object", "bird"]) == 1
    assert "leave out --object" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:.*near chance")
def test_the_command_line_audits_photos_by_group(world, world_val, tmp_path, capsys):
    model = load_classifier("small_cnn", pretrained=False, classes=world_val.classes, size=32)
    save_checkpoint(model, tmp_path / "model.safetensors", {})
    rows = [f"val/{key},{'<b>even' if number % 2 else 'odd'}" for number, key in enumerate(world_val.keys)]
    (tmp_path / "groups.csv").write_text("\n".join(["path,group", *rows]))
    options = ["--out", str(tmp_path / "out"), "--studies", "background", "--masks", str(world / "masks")]
    assert main(["audit", "resnet18.a1_in1k", str(world / "photos"), *options]) == 1
    assert not (tmp_path / "out").exists()  # its classes were refused before any photo was cut
    options += ["--groups", str(tmp_path / "groups.csv")]
    assert main(["audit", str(tmp_path), str(world / "photos"), *options]) == 0
    assert "worst_group" in capsys.readouterr().out
    assert set(pd.read_csv(tmp_path / "out" / "predictions.csv").key) == set(world_val.keys)
    assert "&lt;b&gt;even" in (tmp_path / "out" / "report.html").read_text()
