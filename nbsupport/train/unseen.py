"""Keeps the photos that a model was trained on out of its scores. They are told by content, since keys change."""

import warnings

import numpy as np

from nbsupport.models.trained_photos import as_numbers
from nbsupport.photos.collection import Photos
from nbsupport.plumbing.errors import some
from nbsupport.store import SceneStore


def unseen_photos(photos: Photos, trained_on: np.ndarray, use: str = "validation") -> Photos:
    """Returns those of ``photos`` that are not among ``trained_on``. A warning names the others."""
    seen = seen_photos(photos, trained_on)
    if not seen.any():
        return photos
    keys = [key for key, is_seen in zip(photos.keys, seen, strict=True) if is_seen]
    ending = "None is left, so there is no score." if seen.all() else f"The other {(~seen).sum():,} are used."
    warnings.warn(
        f"{len(keys):,} of the {len(photos):,} {use} photos in {photos.root} are left out, because the model is "
        f"trained on them, or on copies of them: {some(keys)}. {ending}",
        stacklevel=3,
    )
    return photos.subset(np.flatnonzero(~seen).tolist())


def seen_photos(photos: Photos, trained_on: np.ndarray) -> np.ndarray:
    """Returns for each photo whether it is among ``trained_on``."""
    if not len(trained_on):
        return np.zeros(len(photos), bool)
    return np.isin(as_numbers(photos.checksums()), trained_on)


def seen_scenes(store: SceneStore, trained_on: np.ndarray) -> np.ndarray:
    """Returns for each scene whether its photo is among ``trained_on``."""
    if not len(trained_on):
        return np.zeros(len(store), bool)
    return np.isin(as_numbers(store.photo_checksums()), trained_on) | np.isin(_scene_digests(store), trained_on)


def photos_of_scenes(store: SceneStore, scenes: np.ndarray, among: Photos | None) -> np.ndarray:
    """Returns the checksums of these scenes' photos. Where a store of format 1 has none, the scene's stands in."""
    checksums = as_numbers(store.photo_checksums(among))
    if checksums.all():
        return checksums[scenes]
    return np.where(checksums, checksums, _scene_digests(store))[scenes]


def _scene_digests(store: SceneStore) -> np.ndarray:
    return as_numbers(digest[:8].hex() for digest in store.column("digest").to_pylist())
