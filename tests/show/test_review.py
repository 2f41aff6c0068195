"""What is left in the backgrounds, and rejecting scenes."""

import numpy as np
import pytest
import torch
from scenes import ellipse, save, store_of, write_scenes

from nbsupport import (
    InputError,
    Recombination,
    RecombinedDataset,
    SceneStore,
    build_store,
    load_classifier,
    open_photos,
)
from nbsupport.measure import class_evidence
from nbsupport.measure.bias.leftovers import doubtful_scenes


def test_a_rejected_scene_is_a_miss_until_it_is_restored_or_made_anew(tmp_path):
    def build():
        return build_store(open_photos(tmp_path / "photos", None), tmp_path / "store", masks=tmp_path / "masks")

    write_scenes(tmp_path)
    store = build()
    fingerprint, shards = store.fingerprint, {path: path.stat().st_mtime_ns for path in store.path.glob("shards/*")}
    SceneStore(store.path).reject(["ant/1.jpg"])
    store.reject(["ant/0.jpg"])
    for opened in (store, SceneStore(store.path), build()):
        assert opened.rejected == ["ant/0.jpg", "ant/1.jpg"] and opened.fingerprint == store.fingerprint != fingerprint
        assert (opened[0].miss, opened[0].mask, opened.counts().missed["ant"]) == ("rejected", None, 2)
    data = RecombinedDataset(store, Recombination(originals=0))
    plans = [data.plan(index, draw) for index in range(len(data)) for draw in range(20)]
    assert not any(plan.paste and {plan.scene, plan.background} & {0, 1} for plan in plans)
    assert shards == {path: path.stat().st_mtime_ns for path in store.path.glob("shards/*")}
    store.restore(["ant/0.jpg", "ant/1.jpg"])
    assert SceneStore(store.path).fingerprint == fingerprint and store[0].mask.any()
    store.reject("ant/0.jpg")
    save(tmp_path / "masks/ant/0.png", ellipse((200, 300), 0.6))
    assert build().rejected == []
    with pytest.raises(InputError, match="has no photo ant/9.jpg"):
        store.reject(["ant/9.jpg"])


class SeesRed(torch.nn.Module):
    def forward(self, images):
        red = ((images[:, 0] - images[:, 1]) > 0.5).float().mean((1, 2))
        return torch.stack([torch.full_like(red, 5), 400 * red], 1)


@pytest.mark.parametrize("name", ["apple", "unknown"])
def test_evidence_finds_the_object_that_a_mask_left_behind(tmp_path, name):
    photo, whole = np.full((64, 64, 3), (20, 120, 40), np.uint8), np.zeros((64, 64), bool)
    whole[20:44, 10:54], photo[20:44, 10:54] = True, (250, 10, 10)
    half = whole & (np.arange(64) < 30)
    store = store_of(tmp_path, {f"{name}/{n}": (photo, mask) for n, mask in enumerate([whole, whole, half])})
    model = load_classifier(SeesRed(), classes=["leaf", "apple"], size=32, mean=(0, 0, 0), std=(1, 1, 1))
    evidence = class_evidence(store, model)
    assert evidence[["original", "background", "grey"]].round(1).values.tolist() == [[1, 0, 0], [1, 0, 0], [1, 1, 1]]
    assert evidence.top_background.tolist() == [False, False, True] and evidence.known.all() == (name == "apple")
    assert next(iter(doubtful_scenes(store, evidence).items())) == (2, "class left: 100%")
    assert sorted(doubtful_scenes(store)) == [0, 1, 2]
