"""The index: every row's metadata in key order, so that a store opens without touching its shards."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import atomic, digest
from nbsupport.plumbing.progress import Progress
from nbsupport.store import doubt, pins
from nbsupport.store.rows import PICTURES, SCHEMA, joined
from nbsupport.store.shards import MAPS_AT_ONCE, read_shard, serialise, with_shards


def all_rows(store: Path, shards: list[str]) -> pa.Table:
    """Returns every row's metadata, with its ``shard`` and ``row``: in key order, and a key's latest first."""
    # An empty piece comes first, so that a store without shards has the columns too.
    pieces = [SCHEMA.empty_table().drop_columns(PICTURES)]
    sizes = [0]
    with Progress("Indexing", len(shards), "shards") as progress:
        for start in range(0, len(shards), MAPS_AT_ONCE):
            tables = [read_shard(store, name) for name in shards[start : start + MAPS_AT_ONCE]]
            sizes += map(len, tables)
            # Joining the chunks copies them out of the maps, which are then let go.
            pieces.append(joined(tables).drop_columns(PICTURES).combine_chunks())
            progress.update(len(tables))
            tables.clear()
    rows = pins.apply_pins(store, pa.concat_tables(pieces))
    shard_numbers = np.repeat(np.arange(-1, len(shards)), sizes)
    row_numbers = np.concatenate([np.arange(size) for size in sizes])
    rows = rows.append_column("shard", pa.array(shard_numbers, pa.int32()))
    rows = rows.append_column("row", pa.array(row_numbers, pa.int32()))
    return rows.sort_by([("key", "ascending"), ("written", "descending")])


def is_latest(rows: pa.Table) -> np.ndarray:
    """Returns, for each of :func:`all_rows`, whether it is the one that counts for its key."""
    latest = np.ones(len(rows), bool)
    if len(rows):
        latest[1:] = pc.not_equal(rows["key"][1:], rows["key"][:-1]).to_numpy()
    return latest


def latest_rows(store: Path, shards: list[str]) -> pa.Table:
    """Returns those of :func:`all_rows` that count."""
    rows = all_rows(store, shards)
    return rows.filter(is_latest(rows))


def load_index(store: Path, manifest: dict[str, Any]) -> tuple[pa.Table, list[str], str]:
    """Returns the index, the shards that it refers to, and the store's fingerprint. A stale index is built again."""
    return with_shards(store, lambda shards: _index_of(store, manifest, shards))


def _index_of(store: Path, manifest: dict[str, Any], shards: dict[str, int]) -> tuple[pa.Table, list[str], str]:
    left_out = sorted({*manifest["removed"], *manifest["unreadable"]})
    made_from = [shards, manifest["classes"], left_out, doubt.WEIGHTS]
    if (store / pins.NAME).exists():
        made_from.append((store / pins.NAME).stat().st_size)
    state = digest(made_from).encode()
    index = None
    with suppress(OSError, pa.ArrowInvalid), pa.memory_map(os.fsencode(store / "index.arrow")) as file:
        index = pa.ipc.open_file(file).read_all()
    if index is None or index.schema.metadata.get(b"state") != state:
        index = _build(store, list(shards), manifest["classes"], left_out)
        content = hashlib.sha256(json.dumps(manifest["classes"]).encode() + b"".join(index["digest"].to_pylist()))
        index = index.replace_schema_metadata({"state": state, "fingerprint": content.hexdigest()[:16]})
        # The index is only a cache: a store on a read-only disk opens without it.
        with suppress(InputError), atomic(store / "index.arrow") as temporary:
            temporary.write_bytes(serialise(index))
    return index, list(shards), index.schema.metadata[b"fingerprint"].decode()


def _build(store: Path, shards: list[str], classes: list[str], left_out: list[str]) -> pa.Table:
    rows = latest_rows(store, shards)
    rows = rows.append_column("label", pc.index_in(rows["class"], pa.array(classes, pa.string())))
    rows = rows.set_column(rows.schema.get_field_index("doubt"), "doubt", pa.array(doubt.doubt_of(rows)))
    wanted = pc.invert(pc.is_in(rows["key"], pa.array(left_out, pa.string())))
    return rows.filter(pc.and_(wanted, pc.is_valid(rows["label"]))).combine_chunks()
