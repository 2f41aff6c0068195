"""Adds rows to a store, so that a killed job loses at most its last minute."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

import pyarrow as pa

from nbsupport.photos.names import printable
from nbsupport.store.manifest import editing_manifest
from nbsupport.store.merging import SHARD_BYTES, merge_shards
from nbsupport.store.rows import SCHEMA, Row
from nbsupport.store.shards import write_shard

SHARD_SECONDS = 60


class Shards:
    """One process's new rows, in a store that has its manifest. Several processes may write to one store.

    The rows count as written later than ``after``, whatever this machine's clock says. ``sources_now`` gives the
    sources of some keys as the files are now: a row whose file was changed during the build is not kept.
    """

    def __init__(self, path: Path, after: int, sources_now: Callable[[list[str]], list[str]]) -> None:
        self.path = path
        self._after = after
        self._sources_now = sources_now
        self._start_shard()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_shard()

    def add(self, row: Row, source: str) -> None:
        written = max(time.time_ns(), self._after + 1)
        self._rows.append({**row, "source": source, "written": written})
        self._bytes += sum(len(value) for value in row.values() if isinstance(value, bytes))
        if self._bytes > SHARD_BYTES or time.monotonic() - self._opened > SHARD_SECONDS:
            self._close_shard()
            merge_shards(self.path)

    def add_unreadable(self, key: str, class_name: str, reason: str, checksum: str = "") -> None:
        self._unreadable[key] = {"class": class_name, "reason": printable(reason), "checksum": checksum}

    def _start_shard(self) -> None:
        self._rows: list[Row] = []
        self._unreadable: dict[str, dict[str, str]] = {}
        self._bytes = 0
        self._opened = time.monotonic()

    def _close_shard(self) -> None:
        sound_rows = []
        present_sources = self._sources_now([row["key"] for row in self._rows])
        for row, source in zip(self._rows, present_sources, strict=True):
            if source == row["source"]:
                sound_rows.append(row)
            else:
                self.add_unreadable(row["key"], row["class"], "it or its mask was changed during the build; rerun")
        if sound_rows:
            write_shard(self.path, pa.Table.from_pylist(sound_rows, SCHEMA))
        with editing_manifest(self.path) as manifest:
            manifest["unreadable"].update(self._unreadable)
            for row in sound_rows:
                manifest["unreadable"].pop(row["key"], None)
        self._start_shard()
