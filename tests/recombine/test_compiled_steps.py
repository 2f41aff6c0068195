"""Numba's steps against OpenCV's. test_render.py holds both to the plain version."""

import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import ellipse, store_of
from test_render import CASES

from nbsupport import Recombination, RecombinedDataset
from nbsupport.recombine import render


def rendered_both_ways(data, index, draw=0):
    samples = []
    for limit in (0, sys.maxsize):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(render, "COMPILED_FROM", limit)
            samples.append(data.sample(index, draw))
    return samples


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("which", ["store", "real_store"])
def test_they_differ_by_rounding_and_give_the_same_masks(request, which, case):
    changes, framing = CASES[case]
    store = request.getfixturevalue(which)
    data = RecombinedDataset(store, Recombination(**{"originals": 0, "misses": "drop"} | changes), **framing)
    differences = []
    for index in range(8):
        compiled, plain = rendered_both_ways(data, index)
        differences.append((compiled.image.float() - plain.image).numpy())
        assert compiled.mask.equal(plain.mask)
    print(f"{case}: mean {np.abs(differences).mean():.2f}")
    assert 0 < np.abs(differences).mean() < 0.5 and abs(np.mean(differences)) < 0.1


@pytest.mark.parametrize("size", [64, 128, 400])
def test_the_edge_fades_alike(tmp_path, size):
    """A white disc on grey. A mean over real photos would hardly notice a wrong fade."""
    white = np.full((120, 160, 3), 255, np.uint8)
    store = store_of(tmp_path, {"a/1": (white, ellipse((160, 120), 0.6))}, infill="grey", hole_growth=0.5)
    data = RecombinedDataset(store, Recombination(originals=0, sigma_max=8), size=size)
    for draw in range(8):
        compiled, plain = rendered_both_ways(data, 0, draw)
        assert (compiled.image.int() - plain.image).abs().max() < 16


@settings(max_examples=20)
@given(
    width=st.integers(1, 300),
    height=st.integers(1, 40),
    factor=st.floats(0.001, 20),
    level=st.sampled_from([0, 128, 255]),
    size=st.integers(8, 140),
    crop=st.sampled_from(["random_resized", "simple", "centre", "whole"]),
    order=st.sampled_from(["paste_crop", "crop_paste"]),
)
def test_any_shape_keeps_its_one_colour(tmp_path_factory, width, height, factor, level, size, crop, order):
    mask = np.zeros((height, width), np.uint8)
    mask[height // 2 :, width // 2 :] = 255
    store = store_of(tmp_path_factory.mktemp("tiny"), {"a/1": (np.full((height, width, 3), level, np.uint8), mask)})
    recombination = Recombination(originals=0.3, pruning=None, size_factor=factor, order=order, jut_out=0.5)
    compiled, plain = rendered_both_ways(RecombinedDataset(store, recombination, size=size, crop=crop), 0)
    assert compiled.image.shape == (3, size, size) and (compiled.image.int() - plain.image).abs().max() <= 2
