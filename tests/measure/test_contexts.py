"""Contexts are found without labels, and only where there are some."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scenes import ellipse
from skimage import data

from nbsupport import build_store, open_photos
from nbsupport.measure import find_contexts, read_groups
from nbsupport.measure.contexts import Contexts
from nbsupport.photos.tables import write_table

GREEN, BLUE = (48, 144, 48), (48, 48, 176)


def contexts_of(folder, ground_of, places=(), side=48):
    """Returns the contexts of twenty cows and twenty ducks. ``ground_of`` gives each one's background."""
    mask = np.asarray(ellipse((side, side), 0.3)) > 0
    for name in ("cow", "duck"):
        for number in range(20):
            photo = np.where(mask[..., None], 250 - number - 20 * len(name), ground_of(name, number)).astype(np.uint8)
            for kind, pixels in {"photos": photo, "masks": mask}.items():
                (folder / kind / name).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(folder / kind / name / f"{number}.png")
    photos = open_photos(folder / "photos", None)
    store = build_store(photos, folder / "store", masks=folder / "masks")
    return find_contexts({"train": store}, {"train": photos}, folder / "photos", places, folder), photos


def test_a_class_that_lacks_a_context_is_named_and_the_table_serves_as_groups(tmp_path):
    contexts, photos = contexts_of(tmp_path, lambda name, number: GREEN if name == "cow" or number < 2 else BLUE)
    assert sorted(contexts.counts().to_numpy().ravel()) == [0, 2, 18, 20]
    assert "90% of the training photos of duck are in context" in contexts.advice()
    assert "duck/0.png" in set(contexts.photos.path)
    write_table(tmp_path / "contexts.csv", contexts.photos[["path", "label", "context"]])
    assert read_groups(tmp_path / "contexts.csv", photos) == contexts.groups("train")


def test_a_context_for_each_of_many_classes_is_lopsided_too():
    photos = pd.DataFrame({"split": "train", "label": list("abcdef"), "context": [f"on {each}" for each in "uvwxyz"]})
    assert Contexts(photos).advice().count("add photos of") == 3


def test_even_contexts_need_no_more_photos(tmp_path):
    contexts, _ = contexts_of(tmp_path, lambda name, number: GREEN if number % 2 else BLUE)
    assert contexts.advice().startswith("All classes appear")


def test_backgrounds_that_are_all_alike_give_no_contexts(tmp_path):
    rng = np.random.default_rng(0)
    contexts, _ = contexts_of(tmp_path, lambda name, number: rng.integers(256, size=(48, 48, 3)))
    assert contexts.photos.empty and "cannot be told" in contexts.advice()


@pytest.mark.slow
def test_contexts_of_real_photos_are_named(tmp_path):
    grounds = {"cow": data.grass()[..., None] * np.array([0.4, 0.9, 0.3]), "duck": data.brick()[..., None] * np.ones(3)}
    crop = lambda name, number: grounds[name][10 * number :, 10 * number :][:224, :224]  # noqa: E731
    contexts, _ = contexts_of(tmp_path, crop, ["on grass", "on bricks", "in the sky"], side=224)
    assert contexts.counts().idxmax(axis=1).to_dict() == {"cow": "on grass", "duck": "on bricks"}
