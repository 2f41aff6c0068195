"""The plan's distributions against the formulas of the method."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torchvision.transforms import RandomResizedCrop

from nbsupport import InputError, Recombination, RecombinedDataset
from nbsupport.recombine.plan import Framing

N = 3000


def plans(store, index=1, count=N, crop="random_resized", **settings):
    data = RecombinedDataset(store, Recombination(**{"originals": 0} | settings), crop=crop)
    return [data.plan(index, draw) for draw in range(count)]


def covered(store, plan):
    """The share of the canvas that the scaled mask covers."""
    scene, paste = store[plan.scene], plan.paste
    left, top, right, bottom = store.geometry.box(plan.scene)
    pixels = scene.ratio * math.prod(store.geometry.size(plan.scene))
    canvas = plan.size**2 if paste.after_crop else math.prod(store.geometry.size(plan.background))
    return pixels * paste.width * paste.height / ((right - left) * (bottom - top)) / canvas


@pytest.mark.parametrize(
    ("originals", "expected"),
    [("cos", 1 - math.cos(0.15 * math.pi)), ("linear", 0.3), ("reverse_linear", 0.7), (0.33, 0.33), (0, 0), (1, 1)],
)
def test_share_of_originals(store, originals, expected):
    data = RecombinedDataset(store, Recombination(originals=originals), epochs=10)
    data.set_epoch(3)
    untouched = sum(data.plan(0, draw).paste is None for draw in range(N))
    assert stats.binomtest(untouched, N, expected).pvalue > 0.001


@pytest.mark.parametrize(
    ("settings", "allowed"),
    [
        ({}, [*range(5), *range(6, 11), *range(12, 17)]),
        ({"pruning": None}, range(17)),
        ({"pruning": 0.15}, [0, 1, 6, 7, 12, 13]),
        ({"background": "same"}, range(6, 11)),
    ],
)
def test_backgrounds_are_uniform_among_the_allowed(store, settings, allowed):
    found, counts = np.unique([plan.background for plan in plans(store, 7, **settings)], return_counts=True)
    assert found.tolist() == list(allowed) and stats.chisquare(counts).pvalue > 0.001


def test_the_original_background_ignores_pruning(store):
    assert {plan.background for plan in plans(store, 5, 20, background="original", pruning=0.01)} == {5}


def test_pruning_everything(store):
    with pytest.warns(UserWarning, match="least infilled"):
        assert {plan.background for plan in plans(store, 9, 20, background="same", pruning=0.01)} == {6}
    with pytest.raises(InputError, match="no background"):
        plans(store, pruning=0.01)


@pytest.mark.parametrize("order", ["paste_crop", "crop_paste"])
@pytest.mark.parametrize("size", ["range", "mean", "min", "max"])
def test_the_mask_covers_a_uniform_share(store, size, order):
    places = []
    for plan in plans(store, 2, 1000, size=size, size_factor=1.5, order=order):
        pair = sorted([store[2].ratio, store[plan.background].ratio])
        low, high = {"range": pair, "mean": [np.mean(pair)] * 2, "min": pair[:1] * 2, "max": pair[1:] * 2}[size]
        places.append((covered(store, plan) / 1.5 - 0.7 * low) / (1.3 * high - 0.7 * low))
    assert min(places) > -0.05 and max(places) < 1.05 and stats.kstest(places, "uniform").pvalue > 0.001


@pytest.mark.parametrize("eta", [1, -1, 2, 3, -2, -3])
def test_position_follows_bates(store, eta):
    found = plans(store, 0, background="original", eta=eta)
    z = np.array(
        [(plan.paste.left / (200 - plan.paste.width), plan.paste.top / (300 - plan.paste.height)) for plan in found]
    )
    bates = np.random.default_rng(0).random((50_000, abs(eta))).mean(1)
    for axis in z.T:
        assert stats.ks_2samp(axis, (bates + 0.5) % 1 if eta < 0 else bates).statistic < 0.04
    assert abs(np.corrcoef(z.T)[0, 1]) < 0.06


def test_eta_zero_is_the_centre_and_jut_out_widens_the_room(store):
    for plan in plans(store, 0, 50, background="original", eta=0):
        assert abs(plan.paste.left + plan.paste.width / 2 - 100) <= 0.5
    jutting = [plan.paste for plan in plans(store, 2, background="original", jut_out=0.25)]
    assert min(p.left / p.width for p in jutting) == pytest.approx(-0.25, abs=0.01)
    assert max((p.left + p.width - 260) / p.width for p in jutting) == pytest.approx(0.25, abs=0.01)


def test_too_large_is_cropped_at_random_in_training_and_centred_in_evaluation(store):
    def places(crop):
        found = plans(store, 4, 500, crop, background="original", size_factor=4)
        return np.array([plan.paste.left / (320 - plan.paste.width) for plan in found])

    assert stats.kstest(places("simple"), "uniform").pvalue > 0.001
    assert places("centre") == pytest.approx(0.5, abs=0.01)


def test_sigma_and_flip(store):
    found = plans(store)
    assert stats.kstest([plan.paste.sigma for plan in found], "uniform", (0.4, 3.6)).pvalue > 0.001
    assert stats.binomtest(sum(plan.flip for plan in found), N).pvalue > 0.001
    assert not any(plan.flip or plan.paste.sigma for plan in plans(store, count=50, crop="centre", sigma_max=0))


@pytest.mark.parametrize("cell", range(9))
def test_a_cell_holds_the_object_at_a_ninth_of_the_area(store, cell):
    whole = plans(store, 2, 40, "centre", order="crop_paste")
    for plan, full in zip(plans(store, 2, 40, "centre", order="crop_paste", cell=cell), whole, strict=True):
        assert plan.background == full.background
        assert covered(store, plan) == pytest.approx(covered(store, full) / 9, rel=0.1)
        for start, length, third in [
            (plan.paste.left, plan.paste.width, cell % 3),
            (plan.paste.top, plan.paste.height, cell // 3),
        ]:
            assert abs(start + length / 2 - (third + 0.5) * 224 / 3) <= max(224 / 3 - length, 0) / 2 + 0.5


@pytest.mark.parametrize("size", [(500, 375), (60, 500)])
def test_random_resized_crop_is_torchvisions(size):
    torch.manual_seed(0)
    picture = torch.empty(3, size[1], size[0])
    top, left, h, w = np.array([RandomResizedCrop.get_params(picture, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(N)]).T
    ours = np.array([Framing(224, "random_resized").window(*size, (draw,)) for draw in range(N)]).T
    for found, expected in zip(ours, [left, top, left + w, top + h], strict=True):
        assert stats.ks_2samp(found, expected).pvalue > 0.001


def test_simple_crop_reaches_every_offset_of_the_padded_photo():
    windows = np.array([Framing(32, "simple").window(96, 64, (draw,)) for draw in range(N)]) / 2
    assert set(windows[:, 0]) == set(range(-4, 21)) and set(windows[:, 1]) == set(range(-4, 5))
    assert (windows[:, 2:] - windows[:, :2] == 32).all()


@given(seed=st.integers(0, 2**40), epoch=st.integers(0, 9), index=st.integers(0, 16), draw=st.integers(0, 3))
def test_a_plan_is_a_pure_function(store, seed, epoch, index, draw):
    first, second = (RecombinedDataset(store, Recombination(originals=0), seed=seed) for _ in range(2))
    second.plan(0), second.set_epoch(epoch)
    plan = first.plan(index, draw, epoch)
    assert plan == second.plan(index, draw)
    assert plan not in (first.plan(index, draw + 1, epoch), first.plan(index, draw, epoch + 1))


def test_misses_stay_originals_or_are_dropped(store):
    assert all(plan.paste is None and plan.background == 17 for plan in plans(store, 17, 20))
    assert len(RecombinedDataset(store)) == 18 and len(RecombinedDataset(store, Recombination(misses="drop"))) == 17


def test_settings_are_checked():
    assert replace(Recombination(), originals="0.33", infilled="false") == Recombination(originals=0.33, infilled=False)
    with pytest.raises(InputError, match="background is 'any'.*'all', 'same' or 'original'"):
        Recombination(background="any")
    with pytest.raises(InputError, match="originals is 1.5"):
        Recombination(originals=1.5)
