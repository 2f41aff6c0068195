import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import ellipse, store_of
from scipy import ndimage

from nbsupport import Recombination, RecombinedDataset
from nbsupport.recombine import render
from nbsupport.segment.candidates import iou

CASES = {
    "default": ({}, {}),
    "simple crop": ({}, {"crop": "simple"}),
    "crop first": ({"order": "crop_paste"}, {"crop": "simple"}),
    "evaluation": ({"order": "crop_paste", "size": "mean"}, {"crop": "centre", "crop_fraction": 0.875}),
    "small output": ({}, {"size": 64}),
    "small objects": ({"size_factor": 0.15, "sigma_max": 0}, {"crop": "centre"}),
    "large objects": ({"size_factor": 3, "jut_out": 0.3}, {}),
    "copy-paste": ({"size": "own", "infilled": False, "sigma_max": 0}, {}),
    "originals": ({"originals": 1}, {}),
    "originals, simple crop": ({"originals": 1}, {"crop": "simple", "size": 96}),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("which", ["store", "real_store"])
def test_renderer_matches_the_plain_version(request, which, case):
    store, (settings, framing) = request.getfixturevalue(which), CASES[case]
    data = RecombinedDataset(store, Recombination(**{"originals": 0, "misses": "drop"} | settings), **framing)
    differences, overlaps = [], []
    for index in range(0, len(data), 2):
        sample = data.sample(index)
        image, mask = render.render_plainly(store, sample.plan)
        differences.append(abs(sample.image.numpy() - image.astype(float)).mean())
        if mask.mean() > 0.01:
            overlaps.append(iou(mask, sample.mask.numpy()))
        assert (data[index][0] == sample.image).all()
    print(f"{case}: mean {np.mean(differences):.2f}, worst {max(differences):.2f}, IoU {np.mean(overlaps):.3f}")
    assert np.mean(differences) <= 4 and max(differences) <= 8 and np.mean(overlaps) >= 0.97


@pytest.mark.parametrize("originals", [0, 1])
@pytest.mark.parametrize(
    ("period", "size"), [(2, 340), (2, 224), (2, 100), (3, 160), (3, 100), (3, 64), (5, 64), (7, 30)]
)
def test_shrinking_does_not_alias(tmp_path, period, size, originals):
    wave = 127.5 + 120 * np.cos(2 * np.pi * np.arange(512) / period)
    stripes = np.broadcast_to(((wave[None] + wave[:, None]) / 2)[..., None], (512, 512, 3)).astype(np.uint8)
    store = store_of(tmp_path, {"a/1": (stripes, ellipse((512, 512), 0.9))}, quality=100, infill="grey")
    settings = Recombination(originals=originals, size="own", eta=0, sigma_max=0)
    image = RecombinedDataset(store, settings, size=size, crop="centre")[0][0].float()
    middle = slice(size // 3, 2 * size // 3)
    assert image[:, middle, middle].std() < 0.15 * stripes.std()


def test_a_composite_is_resampled_like_an_original(tmp_path):
    """An object put back in its own place gives the pixels of the untouched photo."""
    noise = np.random.default_rng(0).integers(0, 255, (300, 300, 3), np.uint8)
    mask = np.pad(np.full((200, 200), 255, np.uint8), 50)
    store = store_of(tmp_path, {"a/1": (noise, mask)})
    back = RecombinedDataset(store, Recombination(originals=0, size="own", eta=0, sigma_max=0), size=128)
    untouched = RecombinedDataset(store, Recombination(originals=1), size=128)
    for draw in range(10):
        ours, theirs = back.sample(0, draw), untouched.sample(0, draw)
        assert abs(ours.image.float() - theirs.image)[:, ours.mask].mean() < 1


@pytest.mark.parametrize("size", [48, 224])
@pytest.mark.parametrize("originals", [0, 1])
def test_repeats_of_a_scene_share_its_decoding_and_keep_their_pixels(store, monkeypatch, size, originals):
    data = RecombinedDataset(store, Recombination(originals=originals), size=size)
    decodings, decode = [], store.decode
    monkeypatch.setattr(store, "decode", lambda *which: decodings.append(which) or decode(*which))
    requests = [(index, draw) for index in range(len(data)) for draw in range(3)]
    in_a_row = [data.image_and_label(*request)[0] for request in requests]
    count = len(decodings)
    for request, image in zip(requests, in_a_row, strict=True):
        render._last_decoded.clear()
        assert data.image_and_label(*request)[0].equal(image)
    assert count < len(decodings) - count


def test_the_edge_fades_inward_only_and_does_not_darken(tmp_path):
    def flat(colour):
        return np.full((200, 200, 3), colour, np.uint8)

    scenes = {"a/1": (flat(250), ellipse((200, 200), 0.5)), "b/1": (flat(100), ellipse((200, 200), 0.4))}
    data = RecombinedDataset(store_of(tmp_path, scenes), Recombination(originals=0, pruning=0.15, sigma_max=8))
    for draw in range(10):
        sample = data.sample(0, draw)
        outside = ~ndimage.binary_dilation(sample.mask, iterations=2)
        assert sample.image.min() >= 98 and sample.image[:, outside].max() <= 102
        assert not sample.mask.any() or sample.image[:, sample.mask].min() < 175


@settings(max_examples=25)
@given(
    width=st.integers(1, 70),
    height=st.integers(1, 70),
    factor=st.floats(0.001, 20),
    size=st.integers(8, 64),
    crop=st.sampled_from(["random_resized", "simple", "centre", "whole"]),
    order=st.sampled_from(["paste_crop", "crop_paste"]),
)
def test_any_shape_renders_with_nothing_but_its_colours(tmp_path_factory, width, height, factor, size, crop, order):
    mask = np.zeros((height, width), np.uint8)
    mask[height // 2 :, width // 2] = 255
    scenes = {"a/1": (np.full((height, width, 3), 128, np.uint8), mask)}
    store = store_of(tmp_path_factory.mktemp("tiny"), scenes, mask_value=255)  # a tiny mask may seem inverted
    recombination = Recombination(originals=0.3, pruning=None, size_factor=factor, order=order, jut_out=0.5)
    for draw in range(4):
        sample = RecombinedDataset(store, recombination, size=size, crop=crop).sample(0, draw)
        assert sample.image.shape == (3, size, size) and sample.mask.shape == (size, size)
        assert abs(sample.image.int() - 128).max() <= 2
