"""Scenes that a user has rejected. They are listed in the manifest and read as misses; no shard changes."""

from collections.abc import Mapping, Set
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from nbsupport.identity.reuse import say
from nbsupport.plumbing.errors import some
from nbsupport.store.manifest import editing_manifest
from nbsupport.store.origins import recorded_checksums
from nbsupport.store.rows import Row
from nbsupport.store.stored import list_rows

REASON = "rejected"


def record_rejections(store: Path, changes: Mapping[str, str | None]) -> None:
    """Rejects each key that comes with its scene's digest, until that changes. None takes a rejection back."""
    with editing_manifest(store) as manifest:
        rejected = {**manifest.get("rejected", {}), **changes}
        manifest["rejected"] = {key: digest for key, digest in rejected.items() if digest}


def carry_rejections(
    rejected: Mapping[str, str], made_in: Path, scenes: pa.Table, newcomers: Set[str], finished: Set[str]
) -> dict[str, str]:
    """Returns the rejections of the store ``made_in`` as they apply to ``scenes``. Each goes with photo and mask.

    It stays with its key, or else moves to one of the ``newcomers``. It lapses if its key is ``finished`` and shows
    something else, and waits if the photo is away.
    """
    scene_of = {row["key"]: row for row in _rows_with(scenes, "key", list(rejected))}
    in_place = {
        key: digest for key, digest in rejected.items() if key in scene_of and scene_of[key]["digest"] == digest
    }
    displaced = {key: digest for key, digest in rejected.items() if key not in in_place}
    if not displaced:
        return in_place
    _, stored, _ = list_rows(made_in)
    earlier_rows = _rows_with(stored, "digest", [bytes.fromhex(digest) for digest in displaced.values()])
    earlier_of = {row["digest"]: row for row in earlier_rows}
    candidates = _rows_with(scenes, "mask_crc", [row["mask_crc"] for row in earlier_rows])
    carried = dict(in_place)
    waiting = {}
    lapsed = []
    for key, digest in displaced.items():
        earlier = earlier_of.get(digest)
        alike = {row["key"]: row["digest"] for row in candidates if earlier and _same_photo_and_mask(earlier, row)}
        heirs = [key] if key in alike else [other for other in alike if other in newcomers and other not in carried]
        if heirs:
            carried[heirs[0]] = alike[heirs[0]]
        elif key in scene_of and key in finished:
            lapsed.append(key)
        else:
            waiting[key] = digest
    if lapsed:
        say(f"The rejection of {some(lapsed)} has lapsed, since the scene was made anew. Look at it again.")
    return waiting | carried


def _rows_with(rows: pa.Table, column: str, values: list) -> list[Row]:
    """Returns the rows with one of these values, each with its digest in hex and its photo's checksum."""
    chosen = rows.filter(pc.is_in(rows[column], pa.array(values, rows[column].type)))
    pairs = zip(chosen.to_pylist(), recorded_checksums(chosen), strict=True)
    return [{**row, "digest": row["digest"].hex(), "photo": checksum} for row, checksum in pairs]


def _same_photo_and_mask(first: Row, second: Row) -> bool:
    same_mask = all(first[name] == second[name] for name in ("mask_crc", "left", "top", "right", "bottom"))
    same_file = first["photo"] != "" and first["photo"] == second["photo"]
    return same_mask and (same_file or first["original_crc"] == second["original_crc"])


def apply_rejections(index: pa.Table, rejected: Mapping[str, str]) -> tuple[pa.Table, list[str]]:
    """Returns the index with those scenes as misses, and their keys."""
    if not rejected:
        return index, []
    digests = pa.array(map(bytes.fromhex, rejected.values()), pa.binary(16))
    is_rejected = pc.is_in(index["digest"], digests)
    for name, value in {"miss": REASON, "ratio": 0.0}.items():
        column = pc.if_else(is_rejected, value, index[name])
        index = index.set_column(index.schema.get_field_index(name), name, column)
    return index, index["key"].filter(is_rejected).to_pylist()
