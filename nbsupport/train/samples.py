"""What a run trains on: a store's samples, or photos that were never segmented."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor
from torchvision import transforms

from nbsupport.identity.describing import all_settings
from nbsupport.models.trained_photos import as_numbers
from nbsupport.photos.collection import Photos
from nbsupport.photos.reader import UnreadableImage
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.row_cache import Rows
from nbsupport.plumbing.seeds import seeded
from nbsupport.recombine import Recombination, RecombinedDataset
from nbsupport.recombine.crops import Framing
from nbsupport.store import SceneStore
from nbsupport.train import format_1
from nbsupport.train.augment import colour_transform
from nbsupport.train.photo_cache import Cache, crop_rows
from nbsupport.train.recipes import Recipe
from nbsupport.train.unseen import photos_of_scenes


@dataclass(frozen=True, kw_only=True)
class Samples:
    count: int
    load: Callable[[int, int, int], tuple[Tensor, Any]]  # index, draw, epoch -> input, label; runs in workers
    photos: np.ndarray  # the checksums of those that the samples show
    parts: dict[str, Any]  # of the run's identity
    settings: dict[str, Any]  # the same for its record
    format_1: Callable[[], dict[str, Any]]  # those settings that the first release recorded otherwise
    data: RecombinedDataset | None = None  # what ``load`` reads, if that is a store


def training_data(store: SceneStore, recombination: Recombination, recipe: Recipe, seed: int = 0) -> RecombinedDataset:
    """Returns the samples that a run sees, before erasing and mixing."""
    return RecombinedDataset(
        store,
        recombination,
        size=recipe.size,
        crop=recipe.crop,
        crop_fraction=recipe.crop_fraction,
        epochs=recipe.epochs,
        seed=seed,
        transform=colour_transform(recipe),
    )


def training_samples(
    source: SceneStore | Photos,
    recombination: Recombination | None,
    recipe: Recipe,
    seed: int,
    without: Photos | None = None,
    cache: Cache | None = None,
    validation: Photos | None = None,
) -> Samples:
    """Returns the samples of ``source``, but for the photos ``without``. ``cache`` keeps centre crops.

    A store of format 1 does not know its photos' checksums. Its scenes are looked for among ``validation``.
    """
    if isinstance(source, SceneStore):
        return _store_samples(source, recombination or Recombination(originals=1), recipe, seed, without, validation)
    if recombination is not None and recombination.originals != 1:
        raise InputError("Recombination needs a scene store, not photos. 01_segmentation makes one.")
    photos = source.without(without)
    return _of_photos(photos, len(photos), _photo_loader(photos, recipe, seed, cache))


def _store_samples(
    store: SceneStore,
    recombination: Recombination,
    recipe: Recipe,
    seed: int,
    without: Photos | None,
    validation: Photos | None,
) -> Samples:
    data = training_data(store, recombination, recipe, seed)
    held_keys = pa.array(without.keys if without else [], pa.string())
    left_out = np.flatnonzero(pc.is_in(store.column("key"), held_keys).to_numpy())
    data.leave_out(left_out)
    settings = {"store": store.fingerprint, "recombination": all_settings(recombination)}
    if without is not None:
        settings["without"] = without.fingerprint

    def as_format_1() -> dict[str, Any]:
        recorded = {"recombination": format_1.recorded(recombination)}
        if without is not None:
            # That release left held-out photos in the pool of backgrounds.
            used_pool = len(left_out) and recombination.originals != 1 and recombination.background != "original"
            recorded["without"] = "unmatched" if used_pool else format_1.recorded(without)
        return recorded

    return Samples(
        count=len(data),
        load=data.image_and_label,
        photos=photos_of_scenes(store, data.scenes, validation),
        parts={"store": store, "recombination": recombination, "held_out": left_out if len(left_out) else None},
        settings=settings,
        format_1=as_format_1,
        data=data,
    )


def _of_photos(photos: Photos, count: int, load: Callable[[int, int, int], tuple[Tensor, Any]]) -> Samples:
    fingerprint = photos.fingerprint
    return Samples(
        count=count,
        load=load,
        photos=as_numbers(photos.checksums()),
        parts={"photos": {"count": len(photos), "content": fingerprint}},
        settings={"photos": fingerprint},
        format_1=lambda: {"photos": format_1.recorded(photos)},
    )


def _photo_loader(
    photos: Photos, recipe: Recipe, seed: int, cache: Cache | None
) -> Callable[[int, int, int], tuple[Tensor, int]]:
    colour = colour_transform(recipe)
    framing = Framing(recipe.size, recipe.crop, recipe.crop_fraction if recipe.crop == "centre" else 1)
    if recipe.crop == "centre" and cache and cache.fits(len(photos) * 3 * recipe.size**2):
        return partial(_from_crops, crop_rows(photos, framing.centre_crop, cache), colour, seed)
    steps = [framing.for_photos(), transforms.PILToTensor()]
    if colour:
        steps.append(colour)
    return partial(_from_photos, photos, transforms.Compose(steps), seed)


def _from_photos(photos: Photos, transform: Any, seed: int, index: int, draw: int, epoch: int) -> tuple[Tensor, int]:
    """An unreadable photo is named, and the next takes its place: one bad file must not end a night's run."""
    for step in range(len(photos)):
        try:
            image, label = photos[(index + step) % len(photos)]
        except UnreadableImage as error:
            warnings.warn(f"Left out of training. {error}", stacklevel=1)
            continue
        with seeded("transform", seed, epoch, index, draw):
            return transform(image), label
    raise InputError(f"None of the photos in {photos.root} can be read.")


def _from_crops(rows: Rows, colour: Any, seed: int, index: int, draw: int, epoch: int) -> tuple[Tensor, int]:
    row = int(np.searchsorted(rows["index"], index)) % len(rows)
    image = torch.tensor(rows["images"][row])
    with seeded("transform", seed, epoch, index, draw):
        return colour(image) if colour else image, rows["label"].item(row)


def row_samples(rows: Rows, names: list[str], photos: Photos) -> Samples:
    """Returns samples whose inputs are arrays that were cached for ``photos``, [len(names), ...], unaugmented."""
    return _of_photos(photos, len(rows), partial(_from_rows, rows, names))


def _from_rows(rows: Rows, names: list[str], index: int, draw: int, epoch: int) -> tuple[Tensor, int]:
    return torch.from_numpy(np.stack([rows[name][index] for name in names])), rows["label"].item(index)
