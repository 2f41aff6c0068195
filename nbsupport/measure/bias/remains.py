"""Finds the backgrounds that still show the object: a second instance, or a part that the mask missed.

A model that reacts to those is reading the object, so they are no evidence of a shortcut. No classifier of the classes
is asked, since it could not tell a duck that was left behind from the water that goes with ducks.
"""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
import torch
from PIL import Image
from scipy.spatial.distance import cdist

from nbsupport.plumbing.files import digest
from nbsupport.segment.careful import PatchModel
from nbsupport.store import SceneStore
from nbsupport.train.photo_cache import Cache, Tensors

_FEWEST_PIXELS = 128  # of the short side. In smaller photos DINOv2 sees no parts, and colours are compared
_SIDE = 14  # patches across and down
_EXAMPLES = 16  # photos of a class, from which its look is learned
_MOST_PATCHES = 2  # that may look like the object in a clean background
_TYPICAL = 3  # a colour is typical of the objects if it is so many times as common there as in backgrounds
_MOST_COLOUR = 0.1  # of the object's area, which a clean background may have in those colours


def still_shows_object(store: SceneStore, scenes: np.ndarray, kept: Cache, device: torch.device) -> np.ndarray:
    """Returns a bool for each of these scenes. That of a miss is false."""
    cut_out = sorted(scenes[store.has_cutout()[scenes]].tolist(), key=store.geometry.label.item)
    if not cut_out:
        return np.zeros(len(scenes), bool)

    def batches(indices: range) -> Iterator[Tensors]:
        todo = cut_out[indices.start :]
        found = _by_colour(store, todo) if has_small_photos(store) else _by_patches(store, todo, device)
        for index, is_shown in zip(indices, found, strict=True):
            yield {"index": torch.tensor([index]), "is_shown": torch.tensor([is_shown])}

    rows = kept.fill(kept.identify("remains", digest(cut_out), store), cut_out, batches, device=None)
    return np.isin(scenes, np.array(cut_out)[rows["is_shown"]])


def has_small_photos(store: SceneStore) -> bool:
    return bool(np.median(np.minimum(store.geometry.width, store.geometry.height)) < _FEWEST_PIXELS)


def patch_cover(mask: np.ndarray | None, side: int) -> np.ndarray:
    """Returns the share of each of ``side`` x ``side`` patches that the mask covers, row by row."""
    return np.asarray(Image.fromarray(np.float32(mask)).resize((side, side), Image.Resampling.BOX)).ravel()


def _examples(store: SceneStore, label: int) -> list[int]:
    members = np.flatnonzero(store.has_cutout() & (store.geometry.label == label))
    return np.random.default_rng(0).permutation(members)[:_EXAMPLES].tolist()


def _by_patches(store: SceneStore, scenes: list[int], device: torch.device) -> Iterator[bool]:
    """Looks for patches whose DINOv2 features lie nearer to those of the class's objects than of its backgrounds."""
    model = PatchModel(device, _SIDE)

    @torch.no_grad()
    def features(picture: Image.Image | None) -> np.ndarray:
        return model([np.asarray(picture)])[0].features

    for label, members in groupby(scenes, store.geometry.label.item):
        objects, backgrounds = [], {}
        for scene in _examples(store, label):
            covered = patch_cover(store[scene].mask, _SIDE)
            objects.append(features(store[scene].original)[covered > covered.max() / 2])
            backgrounds[scene] = features(store[scene].background)
        centres = [np.vstack(objects).mean(axis=0), np.vstack(list(backgrounds.values())).mean(axis=0)]
        for scene in members:
            patches = backgrounds[scene] if scene in backgrounds else features(store[scene].background)
            to_object, to_background = cdist(centres, patches)
            yield bool(np.sum(to_object < to_background) > _MOST_PATCHES)


def _by_colour(store: SceneStore, scenes: list[int]) -> Iterator[bool]:
    """Looks for the colours that are typical of a class's objects."""
    in_backgrounds = sum(colour_counts(store[scene].background) for scene in store.with_cutouts(1000).tolist())

    for label, members in groupby(scenes, store.geometry.label.item):
        examples = [store[scene] for scene in _examples(store, label)]
        in_objects = np.mean([colour_counts(example.original, example.mask) for example in examples], axis=0)
        is_typical = in_objects / in_objects.sum() > _TYPICAL * in_backgrounds / np.sum(in_backgrounds)
        for scene in members:
            left = np.minimum(colour_counts(store[scene].background), in_objects)[is_typical]
            yield bool(left.sum() > _MOST_COLOUR * in_objects.sum())


def colour_counts(picture: Image.Image | None, mask: np.ndarray | None = None) -> np.ndarray:
    """Returns how many pixels have each of 8 x 8 x 8 colours."""
    colours = np.asarray(picture) // 32 @ [64, 8, 1]
    return np.bincount(colours.ravel() if mask is None else colours[mask], minlength=512)
