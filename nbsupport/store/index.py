"""Which rows count as a store's scenes: each key's latest, unless its photo is gone; as a miss, if it is rejected.

Their metadata is cached in key order as ``index.arrow``, so that a store opens without touching its shards.
"""

import hashlib
import json
import os
from collections.abc import Mapping, Set
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nbsupport.plumbing.errors import InputError, some
from nbsupport.plumbing.files import atomic, digest
from nbsupport.plumbing.loops import Progress
from nbsupport.plumbing.reuse import say
from nbsupport.store.files import MAPS_AT_ONCE, Listing, Manifest, joined, read_shard, serialise, with_shards
from nbsupport.store.migration import PINS, apply_pins
from nbsupport.store.rows import DOUBT_WEIGHTS, PICTURES, Row, doubt_of, recorded_checksums


def list_rows(store: Path) -> Listing:
    """Returns all rows on disk, superseded and hidden ones too: in key order, and a key's latest first."""
    return with_shards(store, lambda shards: Listing(store, _all_rows(store, list(shards)), list(shards)))


def _all_rows(store: Path, shards: list[str]) -> pa.Table:
    # An empty piece comes first, so that a store without shards has the columns too.
    pieces = [joined([]).drop_columns(PICTURES)]
    sizes = [0]
    with Progress("Indexing", len(shards), "shards") as progress:
        for start in range(0, len(shards), MAPS_AT_ONCE):
            tables = [read_shard(store, name) for name in shards[start : start + MAPS_AT_ONCE]]
            sizes += map(len, tables)
            # Joining the chunks copies them out of the maps, which are then let go.
            pieces.append(joined(tables).drop_columns(PICTURES).combine_chunks())
            progress.update(len(tables))
            tables.clear()
    rows = apply_pins(store, pa.concat_tables(pieces))
    shard_numbers = np.repeat(np.arange(-1, len(shards)), sizes)
    row_numbers = np.concatenate([np.arange(size) for size in sizes])
    rows = rows.append_column("shard", pa.array(shard_numbers, pa.int32()))
    rows = rows.append_column("row", pa.array(row_numbers, pa.int32()))
    return rows.sort_by([("key", "ascending"), ("written", "descending")])


def load_index(store: Path, manifest: Manifest) -> Listing:
    """Returns the scenes, with their ``fingerprint`` in the table's metadata. A stale index is built again."""
    return with_shards(store, partial(_index_of, store, manifest))


def _index_of(store: Path, manifest: Manifest, shards: dict[str, int]) -> Listing:
    left_out = sorted({*manifest["removed"], *manifest["unreadable"]})
    made_from = [shards, manifest["classes"], left_out, DOUBT_WEIGHTS]
    if (store / PINS).exists():
        made_from.append((store / PINS).stat().st_size)
    state = digest(made_from).encode()
    index = None
    with suppress(OSError, pa.ArrowInvalid), pa.memory_map(os.fsencode(store / "index.arrow")) as file:
        index = pa.ipc.open_file(file).read_all()
    if index is None or index.schema.metadata.get(b"state") != state:
        index = _scenes_among(_all_rows(store, list(shards)), manifest["classes"], left_out)
        content = hashlib.sha256(json.dumps(manifest["classes"]).encode() + b"".join(index["digest"].to_pylist()))
        index = index.replace_schema_metadata({"state": state, "fingerprint": content.hexdigest()[:16]})
        # The index is only a cache: a store on a read-only disk opens without it.
        with suppress(InputError), atomic(store / "index.arrow") as temporary:
            temporary.write_bytes(serialise(index))
    return Listing(store, index, list(shards))


def _scenes_among(rows: pa.Table, classes: list[str], left_out: list[str]) -> pa.Table:
    is_latest = np.ones(len(rows), bool)
    if len(rows):
        is_latest[1:] = pc.not_equal(rows["key"][1:], rows["key"][:-1]).to_numpy()
    rows = rows.filter(is_latest)
    rows = rows.append_column("label", pc.index_in(rows["class"], pa.array(classes, pa.string())))
    rows = rows.set_column(rows.schema.get_field_index("doubt"), "doubt", pa.array(doubt_of(rows)))
    is_wanted = pc.invert(pc.is_in(rows["key"], pa.array(left_out, pa.string())))
    return rows.filter(pc.and_(is_wanted, pc.is_valid(rows["label"]))).combine_chunks()


def apply_rejections(scenes: pa.Table, rejected: Mapping[str, str]) -> tuple[pa.Table, list[str]]:
    """Returns the scenes with the rejected ones as misses, and the keys of those."""
    if not rejected:
        return scenes, []
    digests = pa.array(map(bytes.fromhex, rejected.values()), pa.binary(16))
    is_rejected = pc.is_in(scenes["digest"], digests)
    for name, value in {"miss": "rejected", "ratio": 0.0}.items():
        column = pc.if_else(is_rejected, value, scenes[name])
        scenes = scenes.set_column(scenes.schema.get_field_index(name), name, column)
    return scenes, scenes["key"].filter(is_rejected).to_pylist()


def carry_rejections(
    rejected: Mapping[str, str], made_in: Path, scenes: pa.Table, newcomers: Set[str], finished: Set[str]
) -> dict[str, str]:
    """Returns the rejections of the store ``made_in`` as they apply to ``scenes``. Each goes with photo and mask.

    It stays with its key, or else moves to one of the ``newcomers``. It lapses if its key is ``finished`` and shows
    something else, and waits if the photo is away.
    """
    present = {row["key"]: row["digest"] for row in rows_with(scenes, "key", list(rejected))}
    carried = {key: scene for key, scene in rejected.items() if present.get(key) == scene}
    displaced = {key: scene for key, scene in rejected.items() if key not in carried}
    if not displaced:
        return carried
    earlier_rows = rows_with(list_rows(made_in).table, "digest", [bytes.fromhex(scene) for scene in displaced.values()])
    earlier_of = {row["digest"]: row for row in earlier_rows}
    candidates = rows_with(scenes, "mask_crc", [row["mask_crc"] for row in earlier_rows])
    waiting = {}
    lapsed = []
    for key, scene in displaced.items():
        earlier = earlier_of.get(scene)
        alike = {row["key"]: row["digest"] for row in candidates if earlier and _same_photo_and_mask(earlier, row)}
        heirs = [key] if key in alike else [other for other in alike if other in newcomers and other not in carried]
        if heirs:
            carried[heirs[0]] = alike[heirs[0]]
        elif key in present and key in finished:
            lapsed.append(key)
        else:
            waiting[key] = scene
    if lapsed:
        say(f"The rejection of {some(lapsed)} has lapsed, since the scene was made anew. Look at it again.")
    return waiting | carried


def rows_with(rows: pa.Table, column: str, values: list) -> list[Row]:
    """Returns the rows with one of these values, each with its digest in hex and its photo's checksum."""
    chosen = rows.filter(pc.is_in(rows[column], pa.array(values, rows[column].type)))
    pairs = zip(chosen.to_pylist(), recorded_checksums(chosen), strict=True)
    return [{**row, "digest": row["digest"].hex(), "photo": checksum} for row, checksum in pairs]


def _same_photo_and_mask(first: Row, second: Row) -> bool:
    same_mask = all(first[name] == second[name] for name in ("mask_crc", "left", "top", "right", "bottom"))
    same_file = first["photo"] != "" and first["photo"] == second["photo"]
    return same_mask and (same_file or first["original_crc"] == second["original_crc"])
