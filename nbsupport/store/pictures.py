"""Reads the pictures of a store's rows, with a bounded number of shards mapped."""

import zlib
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nbsupport.store.rows import PICTURES
from nbsupport.store.shards import ShardGone, damaged, read_shard

# Linux allows a process 65,530 maps. ImageNet's merged store has about 1,300 shards, which therefore all stay mapped.
OPEN_SHARDS = 4096

Listing = tuple[Path, pa.Table, list[str]]  # a store, rows of it, and the shards that their column ``shard`` counts


class _Column(NamedTuple):
    """One kind of picture of a shard's rows, end to end. Slicing it is cheaper than asking Arrow for a row."""

    starts: np.ndarray  # of each row, and then the end of the last
    content: memoryview


class _Places(NamedTuple):
    """Where each row lies. It is replaced as a whole, because several threads read it."""

    store: Path
    shards: list[str]
    shard_of: np.ndarray
    row_of: np.ndarray
    mapped: Callable[[int], dict[str, _Column]]


class Pictures:
    """The pictures of the rows in ``listing``. If a merge moves them, ``list_again`` tells where they lie now."""

    def __init__(self, listing: Listing, list_again: Callable[[], Listing]) -> None:
        store, self._rows, shards = listing
        self._list_again = list_again
        self._crcs = {picture: self._rows[f"{picture}_crc"].to_numpy() for picture in PICTURES}
        self._places = _places(store, shards, self._rows["shard"], self._rows["row"])

    def read(self, picture: str, index: int) -> memoryview:
        """Returns the bytes of one picture of one row, checked against their CRC."""
        store, shards, shard_of, row_of, mapped = self._places
        shard = shard_of.item(index)
        if shard < 0:
            raise ShardGone(f"The store {store} was changed after it was opened. Open it again.")
        try:
            starts, content = mapped(shard)[picture]
        except ShardGone:
            self._follow_merge()
            return self.read(picture, index)
        row = row_of.item(index)
        data = content[starts.item(row) : starts.item(row + 1)]
        if zlib.crc32(data) != self._crcs[picture].item(index):
            raise damaged(store / "shards" / shards[shard], f"in the {picture} of {self._rows['key'][index]}")
        return data

    def _follow_merge(self) -> None:
        store, rows, shards = self._list_again()
        moved = rows.select(["shard", "row"]).take(pc.index_in(self._rows["digest"], rows["digest"]))
        self._places = _places(store, shards, moved["shard"].fill_null(-1), moved["row"].fill_null(-1))


def _places(store: Path, shards: list[str], shard_of: pa.ChunkedArray, row_of: pa.ChunkedArray) -> _Places:
    mapped = lru_cache(OPEN_SHARDS)(partial(_map, store, shards))
    return _Places(store, shards, shard_of.to_numpy(), row_of.to_numpy(), mapped)


def _map(store: Path, shards: list[str], shard: int) -> dict[str, _Column]:
    table = read_shard(store, shards[shard])
    columns = {}
    for picture in PICTURES:
        _, starts, content = table[picture].chunk(0).buffers()
        columns[picture] = _Column(np.frombuffer(starts, np.int64), memoryview(content).cast("B"))
    return columns
