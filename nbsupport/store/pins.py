"""The identities of rows of format 1, which recorded none. They lie beside the shards, which never change."""

from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nbsupport.plumbing.files import atomic

NAME = "pins.parquet"
_SCHEMA = pa.schema({"digest": pa.binary(16), "source": pa.string()})


def is_format_1(source: str) -> bool:
    """Returns whether a row's source is that release's file lengths, and not the JSON of an identity."""
    return not source.startswith("{")


def apply_pins(store: Path, rows: pa.Table) -> pa.Table:
    """Returns the rows, with the pinned identity as the ``source`` of each row of format 1 that has one."""
    pins = _read_pins(store)
    if not len(pins):
        return rows
    pinned = pins["source"].take(pc.index_in(rows["digest"], pins["digest"]))
    sources = pc.if_else(pc.starts_with(rows["source"], "{"), rows["source"], pc.coalesce(pinned, rows["source"]))
    return rows.set_column(rows.schema.get_field_index("source"), "source", sources)


def add_pins(store: Path, digests: pa.ChunkedArray, sources: list[str]) -> None:
    """Records the identities of the rows with these digests. The caller holds the store's lock."""
    pins = pa.concat_tables([_read_pins(store), pa.table([digests, sources], schema=_SCHEMA)])
    with atomic(store / NAME) as temporary, temporary.open("wb") as file:
        pq.write_table(pins, file, compression="zstd", write_page_checksum=True)


def _read_pins(store: Path) -> pa.Table:
    """Returns the pins. Without a sound file there are none, and the rule of format 1 matches the rows once more."""
    with suppress(OSError, ValueError, pa.ArrowException), (store / NAME).open("rb") as file:
        return pq.ParquetFile(file, page_checksum_verification=True).read().cast(_SCHEMA)
    return _SCHEMA.empty_table()
