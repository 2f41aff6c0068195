"""What is left in the backgrounds, and rejecting scenes."""

import html
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import nbformat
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
from nbsupport.show import contact_sheet, review_widget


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


def test_the_notebook_counts_rejected_scenes_apart_from_misses(store, tmp_path, capsys):
    store = SceneStore(shutil.copytree(store.path, tmp_path / "train"))
    store.reject(store.table().key[store.with_cutouts()].tolist())
    names = {"store": store, "stores": {"train": store}, "source": SimpleNamespace(title=""), "some": []}
    names["evidence"] = None
    for cell in nbformat.read(Path(__file__).parents[2] / "notebooks" / "01_segmentation.ipynb", 4).cells:
        if cell.source.startswith("def counts") or "result" in cell.metadata.get("tags", []):
            exec(cell.source, names)
    assert "train: 0 cut out, 1 missed, 17 rejected, 0 unreadable\n" in capsys.readouterr().out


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
    review = Driven(store, evidence)
    review.set(order="class left")
    assert review.keys[0] == f"{name}/2.png" and "class left 100%" in review.tiles[0].children[3].value


class Driven:
    """The review widget, as its user sees it."""

    def __init__(self, *arguments):
        self.widget = review_widget(*arguments)
        filters, paging, self.status, _, _ = self.widget.children
        self.controls = {control.description: control for control in (*filters.children, *paging.children)}

    def set(self, **values):
        for name, value in values.items():
            setattr(self.controls[name], "value" if name in ("key", "page") else "label", value)

    @property
    def tiles(self):
        return self.widget.children[-1].children

    @property
    def keys(self):
        return [html.unescape(re.sub("<[^>]*>", "", tile.children[2].value)) for tile in self.tiles]

    def click(self, place):
        self.tiles[place].children[-1].click()


def test_the_review_goes_by_doubt_and_a_rejection_moves_nothing(world_store, tmp_path):
    store = SceneStore(shutil.copytree(world_store.path, tmp_path / "train"))
    by_doubt = store.table().sort_values("doubt", ascending=False, kind="stable").key.tolist()
    review = Driven(store)
    assert review.keys == by_doubt[:20]
    review.set(show="kept")
    review.click(0)
    review.set(page=2)
    assert store.rejected == by_doubt[:1] and review.keys == by_doubt[20:40]
    again = Driven(SceneStore(store.path))
    assert again.keys == by_doubt[:20] and again.tiles[0].children[-1].description == "Restore"


def test_the_review_filters_and_rejects_in_the_right_split(tmp_path):
    scene = np.full((40, 40, 3), 90, np.uint8), ellipse((40, 40), 0.5)
    keys = ["ant/a.b", "ant/<i>(1)", "bee/a.b"]
    stores = {split: store_of(tmp_path / split, dict.fromkeys(keys, scene)) for split in ("train", "val")}
    review = Driven(stores)
    assert len(review.keys) == 6
    review.set(split="val", key="<I>(")
    assert review.keys == ["ant/<i>(1).png"]
    review.click(0)
    assert (stores["train"].rejected, stores["val"].rejected) == ([], ["ant/<i>(1).png"])
    review.set(split="all", key="", show="rejected")
    assert review.keys == ["ant/<i>(1).png"]
    review.set(**{"class": "bee"})
    assert review.keys == [] and "Matching scenes: 0." in review.status.value
    review.set(key="a", show="kept")
    assert review.keys == ["bee/a.b.png"] * 2
    review.set(show="all", **{"class": "all"})
    assert [review.controls[name].index for name in ("split", "class", "show")] == [0, 0, 0]


def test_the_contact_sheet_has_every_class_or_the_chosen_scenes(tmp_path):
    def titles(figure):
        return [axis.get_title() for axis in figure.axes if axis.get_title()]

    scene = np.full((24, 24, 3), 90, np.uint8), ellipse((24, 24), 0.5)
    keys = [f"a/{number}" for number in range(9)] + [f"{name}/0" for name in "bcdefghijk"]
    store = store_of(tmp_path, dict.fromkeys(keys, scene))
    assert titles(contact_sheet(store)) == list("abcdefghijk")
    assert titles(contact_sheet(store, scenes=["k/0.png", 1])) == ["k/0.png", "a/1.png"]
    with pytest.raises(InputError, match="has no scene z/0.png"):
        contact_sheet(store, scenes=["z/0.png"])
