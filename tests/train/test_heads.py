"""A head that is fitted on a store's features, and the model that is saved with it."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

from nbsupport import InputError, Recombination, RecombinedDataset, load_classifier, open_photos
from nbsupport.measure import trial_run
from nbsupport.models import save_model
from nbsupport.models.checkpoints import save_checkpoint
from nbsupport.plumbing import row_cache
from nbsupport.plumbing.seeds import seeded
from nbsupport.train import heads, scene_features, with_fitted_head
from nbsupport.train.photo_cache import final_features
from nbsupport.train.samples import seen_scenes

PASTED = Recombination(originals=0)


@pytest.fixture(scope="module")
def backbone():
    with seeded("backbone"):
        return load_classifier("small_vit", pretrained=False, size=32, classes=["x", "y"], crop_fraction=0.9)


def pictures(store, recombination, draw=0):
    data = RecombinedDataset(store, recombination, size=32, crop="centre", crop_fraction=0.9)
    return torch.stack([data.sample(index, draw).image for index in range(len(data))]) / 255


@pytest.mark.parametrize("misses", ["original", "drop"])
@torch.no_grad()
def test_features_are_those_of_each_scenes_draws(backbone, store, tmp_path, misses):
    recombination = Recombination(originals=0, misses=misses)
    features = scene_features(backbone, store, recombination, tmp_path, draws=3)
    scenes = store.table().head(len(store) - (misses == "drop"))
    assert features.keys.tolist() == scenes.key.tolist()
    assert features.labels.tolist() == store.geometry.label[: len(scenes)].tolist()
    for draw in range(3):
        expected = final_features(backbone, pictures(store, recombination, draw))
        assert np.allclose(features.values[:, draw], expected, atol=1e-5)


def test_features_continue_after_a_stop_and_follow_their_settings(backbone, world_store, tmp_path, monkeypatch):
    whole = scene_features(backbone, world_store, PASTED, tmp_path / "whole", draws=2).values
    seen = []

    def stopping(model, images):
        seen.append(len(images))
        if len(seen) == 2:
            raise KeyboardInterrupt
        return final_features(model, images)

    monkeypatch.setattr(heads, "final_features", stopping)
    monkeypatch.setattr(row_cache, "monotonic", iter(range(0, 10**6, 60)).__next__)
    with pytest.raises(KeyboardInterrupt):
        scene_features(backbone, world_store, PASTED, tmp_path, draws=2)
    for _ in range(2):
        assert np.array_equal(scene_features(backbone, world_store, PASTED, tmp_path, draws=2).values, whole)
    assert sum(seen) == 2 * len(world_store) + seen[1]
    assert not np.allclose(scene_features(backbone, world_store, PASTED, tmp_path, draws=2, seed=1).values, whole)


@pytest.mark.parametrize("present", [[0, 1, 2], [0, 2]])
@torch.no_grad()
def test_the_saved_model_gives_the_regressions_probabilities(backbone, store, tmp_path, present):
    features = scene_features(backbone, store, PASTED, tmp_path)
    rows = np.isin(features.labels, present)
    regression = LogisticRegression(C=100, max_iter=1000).fit(features.values[rows, 0], features.labels[rows])
    model = load_classifier(save_model(with_fitted_head(backbone, regression, store), tmp_path / "model"))
    probabilities = model(pictures(store, PASTED)).softmax(1)
    assert np.allclose(probabilities[:, present], regression.predict_proba(features.values[:, 0]), atol=1e-3)
    assert model.classes == store.classes and seen_scenes(store, model.trained_on).all()


def test_saving_replaces_a_saved_model_and_no_other(backbone, tmp_path):
    for photos in ([1, 2], [3]):
        model = backbone.changed()
        model.trained_on = np.array(photos)
        assert load_classifier(save_model(model, tmp_path / "saved")).trained_on.tolist() == photos
    save_checkpoint(backbone, tmp_path / "model.safetensors", {"epochs": 300})
    before = (tmp_path / "model.safetensors").read_bytes()
    with pytest.raises(InputError, match="holds another model"):
        save_model(backbone.changed(["a", "b"]), tmp_path)
    assert (tmp_path / "model.safetensors").read_bytes() == before


def test_a_trial_changes_no_weight_and_refuses_what_would_fail_later(backbone, world):
    photos = open_photos(world / "photos")
    trial = trial_run(photos, backbone, finetuning=True, masks=world / "masks")
    assert len(trial.traces) == 4 and all(trace.separation for trace in trial.traces) and trial.prompts == {}
    assert all(weight.grad is None for weight in backbone.parameters())
    with pytest.raises(InputError, match="one class only"):
        trial_run(photos.subset(range(3)), backbone, masks=world / "masks")
    own = load_classifier(
        nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 2)), classes=["a", "b"], size=32, mean=0, std=1
    )
    with pytest.raises(InputError, match="cannot be given a linear head"):
        trial_run(photos, own, masks=world / "masks")
