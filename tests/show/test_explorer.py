"""The explorer's side in the kernel, and the figures of latent objects and classes at their real sizes."""

import base64
import io
import itertools
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from lab import shown
from PIL import Image
from vits import explorable, tiny_vit

from nbsupport import LLB, InputError, open_photos
from nbsupport.llb import Branch
from nbsupport.measure import ObjectIndex
from nbsupport.measure.embeddings import Centroids
from nbsupport.photos.names import imagenet_lineages
from nbsupport.show import centroid_explorer, centroid_maps, object_explorer, object_maps
from nbsupport.show.objects import tints


@pytest.fixture(scope="module")
def index(world_val, tmp_path_factory):
    return ObjectIndex(explorable(world_val.classes), world_val, tmp_path_factory.mktemp("index"))


def opened(index):
    return object_explorer(index).children[0]


def test_a_mistake_is_offered_only_if_it_was_made_and_opens_only_its_photos(index):
    explorer = opened(index)
    assert sum(index.predictions.backbone != index.labels) == index.mistakes().photos.sum()
    for choice in explorer.choices["mistakes"]:
        true, said = choice["among"]
        explorer.act("choose_list", "all", choice["among"])
        count = explorer.listing["counts"]["all"]
        assert choice["text"].startswith(f"{index.classes[true]} taken for {index.classes[said]}: {count} photo")
        assert count > 0 and explorer.listing["place"] == 0
        for place in range(count):
            explorer.act("go_to", place)
            assert (explorer.explanation.label, explorer.explanation.map.visual_logits.argmax()) == (true, said)


def test_a_wrong_answer_is_marked_and_comes_with_the_true_class(index):
    explorer = opened(index)
    explorer.act("choose_list", "wrong", [])
    photo = index.predictions.iloc[explorer.row]
    assert explorer.answer["verdict"].startswith(f"Wrong: the mixture answers {index.classes[photo.mixture]} (")
    assert f"the true class is {index.classes[photo.label]}" in explorer.answer["verdict"]
    assert [row["label"] for row in explorer.answer["classes"] if row["is_true"]] == [photo.label]
    explorer.act("explain_class", int(photo.label))
    expected = index.explain(explorer.row).effects(photo.label)
    assert [row["effect"] for row in explorer.effects["rows"]] == pytest.approx(expected.effect.tolist())


def test_muting_ends_with_the_photo_and_alpha_leaves_the_model_alone(index):
    explorer = opened(index)
    explorer.act("mute", [explorer.selection["object"]], True)
    explorer.act("set_alpha", 0)
    assert explorer.answer["muted"] and index.model.alpha == 0.4
    assert all(row["after"][1] == row["after"][2] != row["before"][1] for row in explorer.answer["classes"])
    explorer.act("go_to", 1)
    assert not explorer.answer["muted"] and all(row["after"] == row["before"] for row in explorer.answer["classes"])


@pytest.mark.parametrize(
    ("size", "said"), [(300_000_000, "a.png has 300 MB, past the limit"), (9, "Only 3 of the 9 bytes of a.png")]
)
def test_a_refused_upload_says_why_and_leaves_no_answer(index, size, said):
    explorer = opened(index)
    explorer.act("receive_piece", 0, b"abc")
    explorer.act("open_upload", "a.png", size)
    assert said in explorer.problem and explorer.photo == explorer.answer == explorer.effects == {}
    explorer.act("go_to", 0)
    assert explorer.problem == "" and explorer.photo["name"] == index.key(0)


def test_a_model_that_changed_after_the_index_is_pointed_out(world_val, tmp_path):
    index = ObjectIndex(explorable(world_val.classes), world_val, tmp_path)
    assert opened(index).photo["warning"] == ""
    with torch.no_grad():
        index.model.branch.head.weight *= -1
    assert "changed since the index was built" in opened(index).photo["warning"]


def test_a_photo_that_has_gone_is_named(world_val, tmp_path):
    shutil.copytree(world_val.root, tmp_path / "photos")
    photos = open_photos(tmp_path / "photos", None)
    index = ObjectIndex(explorable(photos.classes), photos, tmp_path)
    photos.path(0).unlink()
    explorer = opened(index)
    assert "cross/0000.jpg" in explorer.problem and explorer.answer == {}


class Noisy(Branch):
    def disconnect(self, assignment):
        return super().disconnect(assignment) + torch.randn(24)


@pytest.mark.parametrize("branch", [Branch, Noisy])
def test_without_a_browser_the_explorer_is_a_picture(world_val, tmp_path, monkeypatch, branch):
    widget = object_explorer(ObjectIndex(explorable(world_val.classes, branch=branch), world_val, tmp_path))
    (output,) = shown(widget, monkeypatch, in_a_browser=False)
    assert Image.open(io.BytesIO(base64.b64decode(output["image/png"]))).height > 300
    (explorer,) = widget.children
    assert ("cannot mute" in explorer.photo["warning"]) == (branch is Noisy)
    assert json.dumps([explorer.effects, explorer.answer, explorer.selection], allow_nan=False)


def test_one_strong_patch_does_not_pale_the_tint_of_the_others():
    effects = pd.DataFrame({"patches": [1, 95, 100], "effect": [50, -0.95, 0.5]})
    assert tints(effects).tolist() == pytest.approx([0.6, -0.6, 0.3])


def overlaps(figure, texts):
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in texts]
    return sum(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))


def test_with_2048_objects_numbers_can_be_read_and_tints_be_seen(world_val, tmp_path):
    model = LLB(tiny_vit(world_val.classes, patch_size=2), blocks=2)
    index = ObjectIndex(model, world_val, tmp_path)
    index._objects = np.random.default_rng(0).integers(2048, size=(len(index), 256))
    figure = object_maps(index, [0, 1], each=1)
    for axis in figure.axes:
        assert len(axis.texts) >= 8 and overlaps(figure, axis.texts) == 0 and axis.texts[0].get_size() >= 9
        is_tinted = axis.images[1].get_array()[..., :3].any(-1)
        assert is_tinted.mean() > 0.3


@pytest.mark.parametrize(("count", "named"), [(12, 12), (1000, 2)])
def test_a_map_names_all_of_a_few_classes_and_else_the_highlighted(count, named):
    classes = list(imagenet_lineages())[:count]
    centroids = Centroids(classes, np.ones(count, int), np.eye(count))
    vars(centroids)["projection"] = np.random.default_rng(0).normal(size=(count, 2)), ""
    figure = centroid_maps({"model": centroids}, classes[:2])
    names = [text.get_text() for text in figure.legends[0].texts]
    assert len(names) == named and names[:2] == ["tench", "goldfish"]


def test_a_map_of_other_classes_than_the_photos_is_refused(world_val):
    centroids = Centroids(["a", "b"], np.ones(2, int), np.eye(2))
    with pytest.raises(InputError, match="not all of the classes in"):
        centroid_explorer({"model": centroids}, world_val)
