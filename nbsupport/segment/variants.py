"""A store made again with some settings changed, for comparing them."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from nbsupport.identity.parts import Identity, identify
from nbsupport.photos.collection import Photos
from nbsupport.photos.reader import UnreadableImage
from nbsupport.plumbing.devices import pick_device
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import digest
from nbsupport.plumbing.threads import ahead
from nbsupport.segment.build import VERSION, build_store
from nbsupport.segment.candidates import Candidate
from nbsupport.segment.local_weights import infill_weights, local_checksums
from nbsupport.segment.prompts import Lineages
from nbsupport.segment.separator import Eraser, Trace
from nbsupport.segment.settings import PAINTING, Segmentation, default_settings, resolve, with_back_ends
from nbsupport.store.changes import in_words, photo_changes
from nbsupport.store.rows import Row, encode_row
from nbsupport.store.scenes import SceneStore
from nbsupport.store.survey import RowMaker
from nbsupport.store.updates import update_store

_MASK_COLUMNS = ["width", "height", "left", "top", "right", "bottom", "mask_crc", "prompt", "miss"]


def vary_store(
    store: SceneStore,
    photos: Photos,
    *,
    prompts: Lineages | None = None,
    device: str = "auto",
    force: bool = False,
    **changes: Any,
) -> SceneStore:
    """The scenes of ``store`` under other settings, in a folder beside it; or ``store`` itself if they are its own.

    ``photos`` are those that it was made from. If only the infill or the hole changes, the masks are kept. A rerun
    follows the changes of ``store``, and ``force`` makes every scene anew.
    """
    names = {field.name for field in fields(Segmentation)}
    built_with = {name: value for name, value in store.settings.items() if name in names}
    asked = resolve("fast", built_with | changes)
    changes = {name: getattr(asked, name) for name in changes if getattr(asked, name) != built_with.get(name)}
    if not changes:
        return store
    photos = _photos_of(store, photos)
    path = store.path.with_name(f"{store.path.name}-{digest([built_with, changes])[:8]}")
    if changes.keys() <= PAINTING:
        return update_store(path, photos, _repainter(store, photos, asked, device), force=force)
    if "detector" not in built_with:
        raise InputError(
            f"The masks of {store.path} were not detected here, so {', '.join(sorted(changes.keys() - PAINTING))} "
            "cannot be varied. Run 01_segmentation without masks, into another output_dir."
        )
    settings = built_with | with_back_ends(changes)
    return build_store(photos, path, prompts=prompts, device=device, force=force, **settings)


def _photos_of(store: SceneStore, photos: Photos) -> Photos:
    """The photos of the store's scenes, in its order and with its labels. Any that differ from them are refused."""
    keys = set(store.column("key").to_pylist())
    if missing := keys - set(photos.keys):
        raise InputError(
            f"{store.path} was made from other photos: {photos.root} has no {min(missing)}. "
            "If they were edited, rerun 01_segmentation."
        )
    photos = photos.subset(index for index, key in enumerate(photos.keys) if key in keys)
    if changes := photo_changes(store, photos):
        raise InputError(f"{store.path} is older than its photos: {in_words(changes)}. Rerun 01_segmentation.")
    return replace(photos, classes=store.classes, labels=store.geometry.label.tolist())


def _repainter(store: SceneStore, photos: Photos, settings: Segmentation, device: str) -> RowMaker:
    """Makes rows from the masks of ``store``, with the holes painted as ``settings`` say."""
    weights = local_checksums(infill_weights(settings))

    def identities(indices: list[int]) -> Iterator[Identity]:
        masks = (
            pa.table({name: store.column(name) for name in _MASK_COLUMNS})
            .take(pa.array(indices, pa.int64()))
            .to_pylist()
        )
        for photo, mask in zip(photos.checksums(indices), masks, strict=True):
            yield identify("repaint", VERSION, photo=photo, mask=digest(mask), weights=weights)

    def format_1_source(index: int) -> str:
        return f"{store._index['digest'][index].as_py().hex()} {store[index].miss}"

    def rows(todo: list[int]) -> Iterator[Row | UnreadableImage]:
        eraser = Eraser(settings, store.classes, False, pick_device(device))
        with ThreadPoolExecutor(4) as pool:
            yield from ahead(pool, lambda index: _repaint(store, photos, index, eraser, settings.quality), todo, 8)

    recorded = store.settings | settings.in_effect(own_masks=True) | {"masks_of": store.path.name}
    recorded.pop("prompts", None)  # they are the business of the store that has the masks
    return RowMaker("Painting", recorded, identities, format_1_source, rows, default_settings())


def _repaint(store: SceneStore, photos: Photos, index: int, eraser: Eraser, quality: int) -> Row | UnreadableImage:
    scene = store[index]
    try:
        photo = photos[index][0].resize(store.geometry.size(index), Image.Resampling.BICUBIC, reducing_gap=3)
    except UnreadableImage as error:
        return error
    trace = Trace(scene.key, scene.label, np.asarray(photo), miss=scene.miss)
    trace.candidates = [] if scene.mask is None else [Candidate(scene.mask, scene.prompt)]
    eraser(trace)
    return encode_row(scene.key, store.classes[scene.label], trace.photo, trace.separation or str(trace.miss), quality)
