"""The package gives on the pretend device what it gives on the CPU. ``test_pretend_device.py`` runs this file."""

import in_the_package  # noqa: F401
import numpy as np
import pandas as pd
import pytest
import torch
from pretend import CALLS, CPU, DEVICE, LeftBehind, OnDevice, on_host
from scenes import save
from skimage import data
from sklearn.linear_model import LogisticRegression
from torch import nn
from vits import BRANCH, shaken, tiny_vit

from nbsupport import LLB, Recombination, audit, build_store, load_classifier, open_photos
from nbsupport.cli.main import main
from nbsupport.llb import get_branches
from nbsupport.measure import ObjectIndex, class_centroids, class_evidence, group_table, position_table, score_llb
from nbsupport.models import fast_passes
from nbsupport.models.checkpoints import save_checkpoint
from nbsupport.plumbing.devices import PRECISION
from nbsupport.recombine import gpu_render
from nbsupport.train import (
    Execution,
    classifiers,
    get_recipe,
    new_branches,
    new_classifier,
    prepare_backbone,
    train_classifier,
    train_llb,
)
from nbsupport.train.heads import scene_features, with_fitted_head

slow = pytest.mark.slow
VIT = {"name": "vit_tiny_patch16_224", "embed_dim": 24, "depth": 2, "patch_size": 8}
CNN = {"name": "small_cnn", "width": 4}
QUICK = {"epochs": 1, "size": 32, "batch_size": 24, "warmup_epochs": 0}
STUDIES = ["background", "focus", "centre", "size", "centre_probe", "size_probe"]


@pytest.fixture
def on_both(tmp_path, monkeypatch):
    """``on_both(work)`` returns ``work(device, folder)`` for the pretend device, and for the CPU."""
    monkeypatch.setenv(PRECISION, "float32")

    def on_both(work):
        CALLS.clear()
        found = work("auto", tmp_path / "pretend")
        assert CALLS["convolution"], "no network ran on the device"
        return found, work("cpu", tmp_path / "cpu")

    return on_both


@pytest.fixture
def sixteen_bits(on_both, monkeypatch):
    """Inference in 16 bits, as on a GPU, however small the model."""
    holds = fast_passes.FastPasses.holds  # which also measures the error
    monkeypatch.setenv(PRECISION, "bfloat16")
    monkeypatch.setattr(fast_passes, "_FEWEST_WEIGHTS", 0)
    monkeypatch.setattr(fast_passes.FastPasses, "holds", lambda self, images: holds(self, images) or True)


@pytest.fixture
def train(world_store, world_val):
    def train(device, folder, model=CNN, recipe="small", changes=None, store=world_store, label="cutout", **execution):
        recipe = get_recipe(recipe, **QUICK | (changes or {}))
        start = new_classifier(classes=world_store.classes, recipe=recipe, **model)
        how = Execution(device=device, **{"workers": 0} | execution)
        return train_classifier(start, store, world_val, Recombination(label=label), recipe, folder, execution=how)

    return train


def moved(model, device):
    return model.to(DEVICE if device == "auto" else CPU)


def assert_same_runs(found, expected, within=1e-4):
    assert [run.environments[-1]["device"] for run in (found, expected)] == ["pretend", "cpu"]
    np.testing.assert_allclose(found.history.loss, expected.history.loss, rtol=within)


def assert_same_tables(found, expected):
    pd.testing.assert_frame_equal(found, expected, atol=1e-3, rtol=1e-3)


# The device


@pytest.mark.parametrize(
    "slip",
    [
        lambda moved: moved + torch.ones(2),
        lambda moved: torch.cat([moved, torch.ones(2)]),
        lambda moved: torch.ones(2)[moved > 0],
        lambda moved: torch.zeros(()).add_(moved.sum()),
        lambda moved: nn.Linear(2, 2)(moved),
        lambda moved: moved.normal_(generator=torch.Generator()),
        np.asarray,
    ],
)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_the_device_refuses_what_a_gpu_refuses(slip, mode):
    with mode():
        moved = torch.ones(2).to(DEVICE)
        assert (moved[torch.tensor([1])] * torch.tensor(3)).cpu().tolist() == [3]
        slip(moved.cpu())
        with pytest.raises(LeftBehind):
            slip(moved)


def test_targets_left_on_the_cpu_fail_the_training(train, tmp_path, monkeypatch):
    augment_batch = classifiers.augment_batch

    def faulty(*arguments):
        images, targets = augment_batch(*arguments)
        return images, targets.cpu()

    monkeypatch.setattr(classifiers, "augment_batch", faulty)
    assert train("cpu", tmp_path / "cpu").finished
    with pytest.raises(LeftBehind):
        train("auto", tmp_path / "pretend")


# Training


@pytest.mark.parametrize(
    ("model", "recipe", "execution"),
    [
        (CNN, "small", {"workers": 1}),
        (VIT, "three_augment", {"renderer": "hybrid"}),
        pytest.param(VIT, "deit", {"renderer": "hybrid", "precision": "bfloat16"}, marks=slow),
        pytest.param(VIT, "deit", {"precision": "float16", "device_batch_size": 12}, marks=slow),
    ],
)
def test_training(on_both, train, model, recipe, execution):
    runs = on_both(lambda device, folder: train(device, folder, model, recipe, **execution))
    assert_same_runs(*runs, within=0.02 if "precision" in execution else 1e-4)


@slow
@pytest.mark.parametrize("recipe", ["small", "three_augment"])
def test_a_run_that_was_stopped_continues(on_both, train, monkeypatch, recipe):
    def stop(*arguments):
        raise KeyboardInterrupt

    def work(device, folder):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("nbsupport.train.loop._log_epoch", stop)
            train(device, folder, recipe=recipe, changes={"epochs": 2})
        return train(device, folder, recipe=recipe, changes={"epochs": 2})

    found, expected = on_both(work)
    assert_same_runs(found, expected)
    assert found.environments[-1]["first_step"] == 2


class Interpreted:
    """A Triton kernel. Its interpreter reads the CPU's memory."""

    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        def launch(*arguments):
            assert len({value.device for value in arguments if isinstance(value, torch.Tensor)}) == 1
            return self.kernel[grid](*on_host(arguments))

        return launch


@slow
def test_training_with_the_gpu_renderer(on_both, train, world, tmp_path, monkeypatch):
    kernels = pytest.importorskip("nbsupport.recombine.gpu_kernels")
    for name in ("across", "down_and_blend"):
        monkeypatch.setattr(kernels, name, Interpreted(getattr(kernels, name)))
    decode = gpu_render._decode
    monkeypatch.setattr(gpu_render, "_decode", lambda jpegs, device: [each.to(device) for each in decode(jpegs, CPU)])
    monkeypatch.setattr(gpu_render, "BLOCKS", {"pretend": (64, 32), "cpu": (64, 32)})
    monkeypatch.setattr(gpu_render, "check_renderer", lambda *arguments: None)  # it accepts only CUDA and the CPU
    few = build_store(open_photos(world / "photos").at_most(6), tmp_path / "store", masks=world / "masks")
    how = {"recipe": "three_augment", "changes": {"batch_size": 4}, "store": few, "label": "mixed", "renderer": "gpu"}
    found, expected = on_both(lambda device, folder: train(device, folder, **how))
    assert_same_runs(found, expected)
    assert found.environments[0]["renderer"] == "gpu"


@slow
def test_runs_are_scored_by_position_and_group(on_both, train, world_store, world_val):
    groups = {key: str(number % 2) for number, key in enumerate(world_val.keys)}

    def work(device, folder):
        arms = {"arm": [train(device, folder / "run")]}
        return position_table(arms, world_store, [2], device), group_table(arms, world_val, groups, folder, device)

    for found, expected in zip(*on_both(work), strict=True):
        assert_same_tables(found, expected)


def test_a_head_is_fitted_on_recombined_features(sixteen_bits, on_both, world_store):
    def work(device, folder):
        backbone = moved(tiny_vit(), device)
        features = scene_features(backbone, world_store, Recombination(originals=0), folder)
        regression = LogisticRegression().fit(features.values[:, 0], features.labels)
        fitted = with_fitted_head(backbone, regression, world_store)
        assert fitted(torch.rand(1, 3, 32, 32).to(backbone.device)).device == backbone.device
        return features.values

    np.testing.assert_allclose(*on_both(work), atol=0.1)


# LLB


@pytest.mark.parametrize(
    "how",
    [
        {"alpha": "validation"},
        pytest.param({"cached_tokens": True}, marks=slow),
        pytest.param({"cache_gigabytes": 0}, marks=slow),
    ],
)
def test_llb_is_trained_and_scored(on_both, world, world_val, how):
    photos = open_photos(world / "photos")

    def work(device, folder):
        models = new_branches(tiny_vit(photos.classes), get_branches(["no_disconnection"], **BRANCH))
        recipe, execution = get_recipe("llb", epochs=1, batch_size=24), Execution(device=device, workers=0)
        run = train_llb(models, photos, world_val, recipe, folder / "run", execution=execution, **how)
        return run, score_llb({"arm": [run]}, world_val, folder, device)

    (found, found_scores), (expected, expected_scores) = on_both(work)
    assert_same_runs(found, expected)
    assert_same_tables(found_scores, expected_scores)


@slow
@pytest.mark.parametrize("head", ["fit", "finetune"])
def test_a_backbone_gets_a_head(on_both, world, world_val, head):
    def work(device, folder):
        how = {"finetuning": get_recipe("small", **QUICK), "execution": Execution(device=device, workers=0)}
        model = prepare_backbone(
            tiny_vit(), open_photos(world / "photos"), folder, head=head, validation=world_val, **how
        )
        return model.network.head.weight

    torch.testing.assert_close(*on_both(work), atol=1e-3, rtol=0)


def test_latent_objects_and_centroids(on_both, world, world_store):
    photos = open_photos(world / "photos")

    def work(device, folder):
        model = LLB(tiny_vit(photos.classes), **BRANCH)
        index = ObjectIndex(moved(shaken(model), device), photos, folder, world_store)
        looked_at = index.explain(photos[0][0]).map
        effects = index.explain(0).effects(measure=1).effect.sort_index().tolist()  # one measured, the rest estimated
        return index.table, looked_at.probabilities(0.5), effects, class_centroids(model, photos, folder).vectors

    found, expected = on_both(work)
    assert_same_tables(found[0], expected[0])
    torch.testing.assert_close(found[1:], expected[1:], atol=1e-3, rtol=0)


# Audits


def models_of(classes):
    torch.manual_seed(0)
    grey = nn.Sequential(nn.Conv2d(1, 4, 4, 4), nn.ReLU(), nn.Flatten(), nn.Linear(256, len(classes)), nn.Softmax(1))
    return {
        "cnn": shaken(load_classifier("small_cnn", width=4, pretrained=False, classes=classes, size=32)),
        "vit": tiny_vit(classes),
        "llb": shaken(LLB(tiny_vit(classes), **BRANCH)),
        "grey": load_classifier(grey, classes=classes, size=32, mean=0.5, std=0.25),
    }


@pytest.mark.filterwarnings("ignore:.*(near chance|means little)")
@pytest.mark.parametrize("name", ["cnn", *(pytest.param(name, marks=slow) for name in ("vit", "llb", "grey"))])
def test_an_audit(on_both, store, name):
    model = models_of(store.classes)[name]
    how = {"max_photos": 3, "draws": 1, "steps": 2, "resamples": 100, "workers": 0, "restrict": name == "cnn"}
    found, expected = on_both(lambda device, folder: audit(model, store, STUDIES, device=device, folder=folder, **how))
    assert_same_tables(found.predictions, expected.predictions)
    assert_same_tables(found.focus, expected.focus)
    assert not any(isinstance(weight, OnDevice) for weight in model.parameters())


def test_predictions_and_class_evidence(on_both, world, world_store, tmp_path):
    save_checkpoint(models_of(world_store.classes)["cnn"], tmp_path / "model.safetensors", {})

    def work(device, folder):
        command = ["predict", tmp_path, world / "photos/val", "--out", folder / "labels.csv", "--device", device]
        assert main(list(map(str, command))) == 0
        return pd.read_csv(folder / "labels.csv"), class_evidence(world_store, moved(load_classifier(tmp_path), device))

    for found, expected in zip(*on_both(work), strict=True):
        assert_same_tables(found, expected)


@pytest.mark.filterwarnings("ignore:.*(near chance|means little)")
def test_inference_in_sixteen_bits(sixteen_bits, on_both, train, world, world_store, world_val):
    def work(device, folder):
        run = train(device, folder / "run", VIT)
        torch.manual_seed(0)
        model = LLB(load_classifier(run.folder), **BRANCH)
        how = {"max_photos": 3, "methods": ["integrated_gradients"], "steps": 2, "resamples": 100, "workers": 0}
        unseen = build_store(world_val, folder / "val", masks=world / "masks")
        report = audit(run.folder, unseen, ["background", "focus"], device=device, **how)
        centroids = class_centroids(moved(model, device), world_val, folder)
        return list(report.predictions.confidence), list(report.focus.focus), centroids.vectors

    torch.testing.assert_close(*on_both(work), atol=0.05, rtol=0)


# Segmentation


@pytest.fixture
def cup(tmp_path):
    save(tmp_path / "photos/n07920052/1.png", data.coffee()[::4, ::4])
    return open_photos(tmp_path / "photos", None)


def test_the_fast_preset_finds_a_cup(sixteen_bits, cup, tmp_path):
    CALLS.clear()
    mask = build_store(cup, tmp_path / "store", object="cup", segmenter_size=256)[0].mask
    assert CALLS["convolution"] and mask[50, 73] and not mask[6, 6] and not mask[94, 144]


@slow
def test_the_careful_preset_finds_a_cup(sixteen_bits, cup, tmp_path):
    CALLS.clear()
    store = build_store(cup, tmp_path / "store", preset="careful", object="cup", segmenter_size=256)
    assert CALLS["convolution"] and store[0].mask[50, 73] and not store[0].mask[6, 6]
    assert store.table().class_left[0] < 0.2
