"""Near-identical photos stay on one side of a hold-out, and other photos are held out by their names alone."""

import numpy as np
import pytest
from pictures import picture
from PIL import Image, ImageEnhance
from scenes import save

from nbsupport import InputError, open_photos
from nbsupport.photos import collection
from nbsupport.photos.builtin import make_world


def grainy(image, frame, grain=5):
    noise = np.random.default_rng(frame).normal(0, grain, (image.height, image.width, 3))
    return (image + noise).clip(0, 255).astype(np.uint8)


def visited(image, place):
    image = image.copy()
    image.paste((250, 120, 20), (9 * (place % 6), 9 * (place // 6), 9 * (place % 6) + 8, 9 * (place // 6) + 8))
    return image


CHANGES = {
    "noise": grainy,
    "copies": lambda image, frame: image,
    "exposure": lambda image, frame: ImageEnhance.Brightness(image).enhance(1 - frame / 10),
    "size": lambda image, frame: image.resize((60 + 90 * frame, 40 + 60 * frame), Image.Resampling.BICUBIC),
    "shake": lambda image, frame: image.crop((frame, 0, 56 + frame, 40)),
    "a moving animal": visited,
}


def burst_of(keys):
    return {key.split("_")[1].split(".")[0] for key in keys}


def by_name_alone(photos, share=0.2):
    return photos.subset(i for each in photos.shuffled_classes(0) for i in each[: max(round(share * len(each)), 1)])


@pytest.mark.parametrize("change", CHANGES)
def test_a_burst_is_not_divided(tmp_path, change):
    for burst in range(12):
        for frame in range(4):
            name = f"{burst % 2}/{frame}_{burst}.{'jpg' if frame % 2 else 'png'}"
            save(tmp_path / name, CHANGES[change](picture(str(burst)), frame))
    train, val = open_photos(tmp_path, "train"), open_photos(tmp_path, "val")
    inner = train.held_out(0.2, seed=3)
    assert burst_of(val.keys).isdisjoint(burst_of(train.keys)) and len(val) == 16
    assert burst_of(inner.keys).isdisjoint(burst_of(train.without(inner).keys)) and set(inner.labels) == {0, 1}


def test_a_burst_may_cross_classes_and_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(collection, "_BLOCK", 7)
    for burst in range(10):
        for frame, name in enumerate(["empty", "fox", "fox"]):
            save(tmp_path / f"{name}/{frame}_{burst}.png", grainy(picture(str(burst)), frame))
    train, val = open_photos(tmp_path, "train"), open_photos(tmp_path, "val")
    assert burst_of(val.keys).isdisjoint(burst_of(train.keys)) and len(val) == 6


def test_a_class_of_one_burst_stays_in_training(tmp_path):
    for name in ("ant", "bee"):
        for frame in range(5):
            save(tmp_path / f"{name}/{frame}.png", grainy(picture(name), frame, grain=2))
    with pytest.raises(InputError, match="near-identical, such as ant/0.png"):
        open_photos(tmp_path, "val")
    save(tmp_path / "bee/other.png", picture("other"))
    assert open_photos(tmp_path, "val").keys == ["bee/other.png"]


def test_a_camera_that_never_moves_makes_no_burst(tmp_path):
    for place in range(24):
        save(tmp_path / f"{place % 2}/{place}.png", visited(picture("rig"), place))
    photos = open_photos(tmp_path, None)
    assert photos.held_out(0.2) == by_name_alone(photos)


def test_generated_shapes_are_held_out_by_their_names(tmp_path):
    make_world(tmp_path, train=15, val=1)
    photos = open_photos(tmp_path / "photos")
    assert photos.held_out(0.2) == by_name_alone(photos)


@pytest.mark.parametrize("name", ["flower-photos", "terriers", "waterbirds"])
def test_real_photos_are_held_out_by_their_names(shared, name):
    photos = open_photos(shared / name)
    assert photos.held_out(0.2) == by_name_alone(photos)
