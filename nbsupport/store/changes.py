"""Finds how a store's photos were edited after it was built."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow.compute as pc

from nbsupport.photos.checksums import stamp_of
from nbsupport.photos.collection import Photos
from nbsupport.photos.masks import open_masks
from nbsupport.plumbing.errors import some
from nbsupport.store.origins import recorded_checksums, recorded_lengths, replaced_photos

if TYPE_CHECKING:
    from nbsupport.store.scenes import SceneStore


def photo_changes(store: "SceneStore", photos: Photos) -> dict[str, list[str]]:
    """Returns the keys that were edited, for each kind of edit that has any, such as ``relabelled``."""
    store.check_finished()
    row_of_key = {key: row for row, key in enumerate(store._built["key"].to_pylist())}
    row_of = {index: row_of_key[key] for index, key in enumerate(photos.keys) if key in row_of_key}
    classes = store._built["class"].to_pylist()
    changes = {
        "changed": [photos.keys[index] for index in _changed(store, photos, row_of)],
        "relabelled": [photos.keys[index] for index, row in row_of.items() if classes[row] != photos.class_of(index)],
    }
    manifest = store._manifest
    if photos.split == manifest["split"] and photos.listing() != manifest.get("listing"):
        if photos.drawn_from is None:
            changes["removed"] = sorted(row_of_key.keys() - set(photos.keys))
        changes["added"] = _added_keys(store, photos, row_of)
    if not any(changes.values()):
        changes["with another mask"] = _keys_with_other_masks(store, photos, row_of)
    return {kind: keys for kind, keys in changes.items() if keys}


def _keys_with_other_masks(store: "SceneStore", photos: Photos, row_of: Mapping[int, int]) -> list[str]:
    """Returns the keys whose mask files were edited. That can be told while they lie where the build found them."""
    path = store._manifest.get("masks")
    if not path or not os.path.exists(path):
        return []
    present = open_masks(photos, Path(path), store.settings.get("mask_value")).checksums(list(row_of))
    sources = store._built["source"].to_pylist()
    return [
        photos.keys[index]
        for index, row in row_of.items()
        if json.loads(sources[row]).get("mask") != present.get(index)
    ]


def _added_keys(store: "SceneStore", photos: Photos, row_of: Mapping[int, int]) -> list[str]:
    """Returns the keys of the photos that the store should have, and has not seen."""
    unseen = [index for index, key in enumerate(photos.keys) if index not in row_of and key not in store.unreadable]
    if not store._manifest.get("subset", True):
        return [photos.keys[index] for index in unseen]
    # A store of only some photos lacks others on purpose, and format 1 does not say whether it is one.
    built_at = pc.max(store._built["written"]).as_py() or 0
    younger = []
    for index in unseen:
        stamp = stamp_of(photos.path(index))
        if stamp and stamp.modified > built_at:
            younger.append(photos.keys[index])
    return younger


def _changed(store: "SceneStore", photos: Photos, row_of: Mapping[int, int]) -> list[int]:
    """Returns the indices of the photos whose bytes are not those that the store saw."""
    checksums = recorded_checksums(store._built)
    lengths = recorded_lengths(store._built)
    expected = {index: checksums[row] for index, row in row_of.items() if checksums[row]}
    unreadable = store._manifest["unreadable"]
    for index, key in enumerate(photos.keys):
        if "checksum" in unreadable.get(key, ()):
            expected[index] = unreadable[key]["checksum"]
    present = dict(zip(expected, photos.checksums(expected), strict=True))
    changed = {index for index in expected if present[index] != expected[index]}
    of_format_1 = {index: row for index, row in row_of.items() if lengths[row] >= 0}
    changed.update(index for index, row in of_format_1.items() if lengths[row] != photos.size(index))
    changed.update(replaced_photos(photos, of_format_1, store._built, store._pictures, store.settings, "modified"))
    return sorted(changed)


def in_words(changes: Mapping[str, list[str]]) -> str:
    """Returns text such as ``1 changed (cat/1.jpg), 12 added (dog/7.jpg, dog/8.jpg and 10 more)``."""
    return ", ".join(f"{len(keys):,} {kind} ({some(keys, 2)})" for kind, keys in changes.items())
