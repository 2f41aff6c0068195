"""What a user's ``edit_plan`` and ``edit_cutout`` do to a sample, and how their mistakes are named."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scenes import store_of

from nbsupport import InputError, Recombination, RecombinedDataset
from nbsupport.segment.candidates import iou


def view(store, crop="whole", **settings):
    return RecombinedDataset(store, Recombination(originals=0, **settings), size=96, crop=crop)


@pytest.fixture(scope="module")
def bar(tmp_path_factory):
    """A white bar of 40 x 10 px on mid grey."""
    mask = np.pad(np.full((10, 40), 255, np.uint8), [(43, 43), (28, 28)])
    photo = np.repeat(np.maximum(mask, 128)[..., None], 3, axis=2)
    return store_of(tmp_path_factory.mktemp("bar"), {"a/0": (photo, mask)}, infill="grey")


def extent(mask):
    return int(mask.any(0).sum()), int(mask.any(1).sum())


@pytest.mark.parametrize("order", ["paste_crop", "crop_paste"])
def test_ideas_that_change_nothing_give_the_same_samples(store, order):
    stock = view(store, "simple", order=order)
    edited = view(store, "simple", order=order, edit_plan=lambda plan, *_: plan, edit_cutout=lambda rgba, rng: rgba)
    for index in range(len(store) - 1):
        expected, sample = stock.sample(index), edited.sample(index)
        assert sample.plan == expected.plan and torch.equal(sample.mask, expected.mask)
        assert (sample.image.float() - expected.image).abs().mean() < 1


def test_a_turned_cutout_keeps_its_scale_and_stays_inside(bar):
    data = view(bar, size="own", edit_cutout=lambda rgba, rng: np.rot90(rgba))
    assert {extent(data.sample(0, draw).mask) for draw in range(30)} == {(10, 40)}


def test_the_mask_follows_the_alpha_and_no_black_seeps_in(bar):
    def turn(rgba, rng):
        return Image.fromarray(rgba).rotate(45, Image.Resampling.BICUBIC, expand=True)

    sample = view(bar, size="mean", size_factor=2, sigma_max=0, edit_cutout=turn).sample(0)
    assert sample.image.min() >= 125 and iou(sample.mask.numpy(), sample.image[0].numpy() > 191) > 0.95


def test_a_half_transparent_cutout_shows_half_and_an_empty_one_not_at_all(bar):
    def with_alpha(alpha):
        def change(rgba, rng):
            rgba[..., 3] = alpha
            return rgba

        return view(bar, size="own", sigma_max=1, edit_cutout=change).sample(0)

    assert with_alpha(128).image.max().item() == pytest.approx(192, abs=4)
    assert with_alpha(0).image.max() <= 130 and not with_alpha(0).mask.any()


def test_random_numbers_belong_to_the_sample(store):
    def tint(rgba, rng):
        rgba[..., 0] = rng.integers(256)
        rgba[..., 1] = torch.randint(256, ()).item()
        return rgba

    data = view(store, edit_cutout=tint)
    assert torch.equal(data.sample(2).image, data.sample(2).image)
    greens = {data.sample(2, draw).image[1][data.sample(2, draw).mask].mode().values.item() for draw in range(5)}
    assert len(greens) > 3


def test_another_background_gets_its_own_window_and_paste(store):
    own_background = view(store, "simple", edit_plan=lambda plan, store, rng: replace(plan, background=plan.scene))
    expected = view(store, "simple", background="original")
    assert all(own_background.plan(index) == expected.plan(index) for index in range(len(store)))


def test_a_rule_never_gets_a_background_that_is_held_out_or_missing(store):
    data = view(store, edit_plan=lambda plan, store, rng: replace(plan, background=rng.integers(len(store))))
    data.leave_out(np.arange(10))
    assert {data.plan(0, draw).background for draw in range(200)} == set(range(10, len(store) - 1))


@pytest.mark.parametrize(
    ("idea", "message"),
    [
        ({"edit_plan": lambda plan, store, rng: None}, "must return a plan"),
        ({"edit_plan": lambda plan, store, rng: replace(plan, scene=1)}, "neither a plan's scene"),
        ({"edit_plan": lambda plan, store, rng: replace(plan, background=-1)}, "no index of the 18 scenes"),
        ({"edit_plan": lambda plan, store, rng: replace(plan, background=17)}, "cow/5.jpg, which is a miss"),
        ({"edit_plan": lambda plan, store, rng: replace(plan, window=(0, 0, 999, 9))}, "no part of a background"),
        ({"edit_plan": lambda plan, *_: replace(plan, paste=replace(plan.paste, top=np.nan))}, "finite numbers"),
        ({"edit_cutout": lambda rgba, rng: rgba[..., :3]}, "must return uint8 .height, width, 4."),
        ({"edit_cutout": lambda rgba, rng: rgba / 255}, "gave float64"),
    ],
)
def test_a_mistake_is_named_with_its_photo(store, idea, message):
    with pytest.raises(InputError, match=message) as refusal:
        view(store, **idea).sample(0)
    assert "ant/0.jpg" in str(refusal.value)
