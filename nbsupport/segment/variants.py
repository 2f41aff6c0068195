"""A store made again with some settings changed, for comparing them."""

from collections.abc import Iterator
from dataclasses import fields, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from nbsupport.photos.collection import Photos
from nbsupport.photos.reader import UnreadableImage
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import digest
from nbsupport.plumbing.identity import Identity, identify
from nbsupport.segment.build import VERSION, Stage, build_store, function_checksum, local_checksums
from nbsupport.segment.candidates import Candidate
from nbsupport.segment.infills import infill_weights
from nbsupport.segment.prompts import Lineages, class_prompts
from nbsupport.segment.separator import Trace
from nbsupport.segment.settings import FUNCTION, PAINTING, Segmentation, default_settings, resolve, with_back_ends
from nbsupport.store.migration import repainted_source
from nbsupport.store.scenes import SceneStore
from nbsupport.store.updates import RowMaker, update_store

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
    """Returns the scenes of ``store`` under other settings, in a folder beside it; or ``store`` if they are its own.

    ``photos`` are those that it was made from. If only the infill or the hole changes, the masks are kept. Each
    function given as ``infill`` has its own folder. A rerun follows the changes of ``store``, and ``force`` makes
    every scene anew.
    """
    names = {field.name for field in fields(Segmentation)}
    built_with = {name: value for name, value in store.settings.items() if name in names}
    reusable = dict(built_with)
    preset = "fast"
    if built_with.get("boxes") == "weighed":  # left to the preset, which gives that up for other back ends
        preset = "careful"
        del reusable["boxes"]
    if built_with.get("infill") == FUNCTION:
        del reusable["infill"]  # a store cannot keep the function itself
    asked = resolve(preset, reusable | changes)
    differing = {name: getattr(asked, name) for name in changes if getattr(asked, name) != built_with.get(name)}
    infill_checksum = function_checksum("infill", asked.infill)
    is_same_function = infill_checksum is not None and _is_painted_by(store, infill_checksum)
    if not differing or (is_same_function and differing.keys() == {"infill"}):
        return store
    if built_with.get("infill") == FUNCTION and "infill" not in changes:
        raise InputError(
            f"A function of yours painted the holes of {store.path}. Give it again, or another, as infill."
        )

    photos = _photos_of(store, photos)
    named_changes = differing if infill_checksum is None else {**differing, "infill": infill_checksum}
    path = store.path.with_name(f"{store.path.name}-{digest([built_with, named_changes])[:8]}")
    if differing.keys() <= PAINTING:
        maker = _Repainting(store, photos, asked, device).repainter(infill_checksum)
        return update_store(path, photos, maker, force=force)
    if "detector" not in built_with:
        raise InputError(
            f"The masks of {store.path} were not detected here, so {', '.join(sorted(differing.keys() - PAINTING))} "
            "cannot be varied. Run 01_segmentation without masks, into another output_dir."
        )
    settings = reusable | with_back_ends(differing)
    object = _object_of(store) if prompts is None else None
    settings["no_object"] = sorted(set(store.table()["class"][store.is_empty]))
    return build_store(
        photos, path, preset=preset, prompts=prompts, object=object, device=device, force=force, **settings
    )


def _object_of(store: SceneStore) -> str | None:
    """Returns the one prompt that took the place of every class's own, or None if there was no such prompt."""
    by_class = store.settings.get("prompts", {})
    used = list(by_class.values())
    is_tidy = store.settings.get("tidy_names", False)
    own = class_prompts(list(by_class), store.settings["prompt"], store.settings["candidates"], tidy=is_tidy)
    different = set(chain.from_iterable(used))
    if used == own or len(different) != 1:
        return None
    (prompt,) = different
    return None if ", a type of " in prompt else prompt


def _is_painted_by(store: SceneStore, infill_checksum: str) -> bool:
    """Returns whether every row names this function in its identity."""
    matches = pc.match_substring(store.column("source"), f'"infill": "{infill_checksum}"')
    return bool(pc.all(matches).as_py())


def _photos_of(store: SceneStore, photos: Photos) -> Photos:
    """Returns the photos of the store's scenes, in its order and with its labels. Any that differ are refused."""
    keys = set(store.column("key").to_pylist())
    if missing := keys - set(photos.keys):
        raise InputError(
            f"{store.path} was made from other photos: {photos.root} has no {min(missing)}. "
            "If they were edited, rerun 01_segmentation."
        )
    photos = photos.subset(index for index, key in enumerate(photos.keys) if key in keys)
    store.check_photos(photos)
    return replace(photos, classes=store.classes, labels=store.geometry.label.tolist())


class _Repainting(Stage):
    """The stage with the masks of ``store``, which paints their holes as ``settings`` say."""

    def __init__(self, store: SceneStore, photos: Photos, settings: Segmentation, device: str) -> None:
        super().__init__(photos, settings, device)
        self.store = store
        self.detecting = False

    def repainter(self, infill_checksum: str | None) -> RowMaker:
        store = self.store
        recorded = store.settings | self.settings.in_effect(own_masks=True) | {"masks_of": store.path.name}
        recorded.pop("prompts", None)  # they are the business of the store that has the masks
        shared_parts = {"infill": infill_checksum, "weights": local_checksums(infill_weights(self.settings))}
        return RowMaker(
            description="Painting",
            settings=recorded,
            identities=partial(self.identities, shared_parts),
            rows=partial(self.rows, batch_size=8),
            old_source=partial(repainted_source, store.column("digest"), store.column("miss")),
            defaults=default_settings(),
        )

    def identities(self, shared_parts: dict[str, Any], indices: list[int]) -> Iterator[Identity]:
        columns = pa.table({name: self.store.column(name) for name in _MASK_COLUMNS})
        masks = columns.take(pa.array(indices, pa.int64())).to_pylist()
        is_judged = self.settings.check_backgrounds
        for index, photo, mask in zip(indices, self.photos.checksums(indices), masks, strict=True):
            yield identify(
                "repaint",
                VERSION,
                photo=photo,
                mask=digest(mask),
                judged_as=self.photos.class_of(index) if is_judged else None,
                judges=self.judge_checksums if is_judged else None,
                **shared_parts,
            )

    def read(self, index: int) -> Trace | UnreadableImage:
        store = self.store
        scene = store[index]
        try:
            full_photo, _ = self.photos[index]
        except UnreadableImage as error:
            return error
        photo = full_photo.resize(store.geometry.size(index), Image.Resampling.BICUBIC, reducing_gap=3)
        trace = Trace(scene.key, scene.label, np.asarray(photo), miss=scene.miss)
        if scene.mask is not None:
            score = store.column("detection_score")[index].as_py()
            doubt = store.column("doubt")[index].as_py() if store.settings.get("boxes") == "weighed" else None
            trace.candidates = [Candidate(scene.mask, scene.prompt, score, doubt)]
        return trace
