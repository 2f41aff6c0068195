"""A store's files: its manifest, and immutable Arrow shards that are each named after their checksum.

Several processes may write, merge and read one store at once. The manifest is changed under a lock. Shards need none:
a merged shard is on disk before its parts are deleted, so a kill leaves rows twice and never loses one.
"""

import fnmatch
import hashlib
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import lru_cache, partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from filelock import FileLock, Timeout

from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import atomic, read_document, remove_partial, write_document
from nbsupport.store.rows import PICTURES, SCHEMA

FORMAT = 3
MANIFEST = "manifest.json"
SHARD_BYTES = 256 * 2**20
PEERS = 32  # so many small shards are merged during a build
LEFTOVERS = 8  # and so many at its end
MAPS_AT_ONCE = 1024  # of work that goes through many shards, such as indexing or merging them
# Linux allows a process 65,530 maps. ImageNet's merged store has about 1,300 shards, which therefore all stay mapped.
OPEN_SHARDS = 4096

Manifest = dict[str, Any]
T = TypeVar("T")


def empty_manifest() -> Manifest:
    """Returns the entries that a manifest need not have. ``updates.py`` adds the classes, split and settings."""
    return {
        "unreadable": {},  # key -> its class, the reason, and the file's checksum
        "removed": [],  # keys whose rows are hidden, because their photos are gone
        "rejected": {},  # key -> the digest of the scene that the user rejected
        "pending": {},  # key -> why its scene or its rejection may be out of date, until a job has finished with it
        "finished_parts": [],  # of the build that is under way, as [number, count]
        "awaits_parts": False,  # one part has found an edit, and others have not looked yet
        "listing": None,  # a hash of the keys of the whole split
        "subset": True,  # whether the store may lack some of those on purpose
        "masks": None,  # the path of the user's own
    }


def read_manifest(store: Path) -> Manifest:
    if not (store / MANIFEST).is_file():
        raise InputError(f"There is no scene store at {store}. 01_segmentation (or build_store) makes one.")
    return empty_manifest() | read_document(store / MANIFEST, "scene_store", FORMAT)


def write_manifest(store: Path, manifest: Manifest) -> None:
    """Writes the manifest with the version that it was read with. Only a build raises that."""
    write_document(store / MANIFEST, "scene_store", manifest.get("version", FORMAT), manifest)


@contextmanager
def store_lock(store: Path) -> Iterator[None]:
    """Keeps other processes from changing the manifest. Its holder may take it again."""
    lock = FileLock(store.resolve() / ".lock", is_singleton=True)
    try:
        lock.acquire()
    except OSError as error:
        raise InputError(f"Cannot write to the store {store}: {error}") from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def editing_manifest(store: Path) -> Iterator[Manifest]:
    """Yields the manifest under the store's lock, and saves it if the block has changed it."""
    with store_lock(store):
        before = read_manifest(store)
        manifest = deepcopy(before)
        yield manifest
        if manifest != before:
            write_manifest(store, manifest)


class ShardGone(InputError):
    """A shard that was listed is there no more, most often because another process has merged it."""


def changed_meanwhile(store: Path) -> InputError:
    return InputError(f"The store {store} was changed after it was opened. Open it again.")


def _damaged(shard: Path, cause: str) -> InputError:
    return InputError(
        f"The shard {shard} is damaged ({cause}). Copy it again, or delete it and rerun 01_segmentation, "
        "which redoes only its photos."
    )


def _missing(shard: Path) -> InputError:
    return _damaged(shard, "it is a link that leads nowhere") if shard.is_symlink() else ShardGone(f"{shard} is gone.")


def list_shards(store: Path) -> dict[str, int]:
    """Returns each shard's name and length.

    A listing during a merge can miss both the merged shard and its parts, so one counts only if none has gone since.
    """
    folder = store / "shards"
    while folder.is_dir():
        earlier = set(fnmatch.filter(os.listdir(folder), "[!.]*.arrow"))
        names = set(fnmatch.filter(os.listdir(folder), "[!.]*.arrow"))
        with suppress(ShardGone):
            if earlier <= names:
                return {name: _length(folder / name) for name in sorted(names)}
    return {}


def _length(shard: Path) -> int:
    try:
        return shard.stat().st_size
    except FileNotFoundError:
        raise _missing(shard) from None


def with_shards(store: Path, read: Callable[[dict[str, int]], T]) -> T:
    """Returns what ``read`` makes of the list of shards. It starts again if a merge takes one away meanwhile."""
    while True:
        with suppress(ShardGone):
            return read(list_shards(store))


def serialise(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    return sink.getvalue()


def _name(content: pa.Buffer) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:32]}.arrow"


def write_shard(store: Path, table: pa.Table) -> str:
    content = serialise(table)
    name = _name(content)
    with atomic(store / "shards" / name) as temporary:
        temporary.write_bytes(content)
    return name


def shard_content(store: Path, name: str, *, verify: bool) -> pa.Buffer:
    """Returns the shard's bytes, memory-mapped. Only ``verify`` reads all of them."""
    shard = store / "shards" / name
    try:
        with pa.memory_map(os.fsencode(shard)) as file:
            content = file.read_buffer()
    except FileNotFoundError:
        raise _missing(shard) from None
    if verify and _name(content) != name:
        raise _damaged(shard, "its checksum does not match")
    return content


def read_shard(store: Path, name: str, *, verify: bool = False) -> pa.Table:
    try:
        return pa.ipc.open_file(shard_content(store, name, verify=verify)).read_all()
    except pa.ArrowInvalid as error:
        raise _damaged(store / "shards" / name, str(error)) from error


def joined(shards: Iterable[pa.Table]) -> pa.Table:
    """Returns the shards' rows as one table, with nulls in any column that a shard lacks."""
    return pa.concat_tables([SCHEMA.empty_table(), *shards], promote_options="default")


def merge_shards(store: Path, *, finished: bool = False) -> None:
    """Merges small shards if there are many, unless another process is at it."""
    with suppress(Timeout, ShardGone), FileLock(store / ".merge.lock", timeout=0):
        remove_partial(store / "shards", seconds=3600)
        while group := _next_merge(list_shards(store), finished):
            merged = write_shard(store, joined(read_shard(store, name, verify=True) for name in group))
            for name in set(group) - {merged}:
                (store / "shards" / name).unlink(missing_ok=True)


def _next_merge(shards: dict[str, int], finished: bool) -> list[str]:
    """Returns the smallest shards that fit into one, or none if there are too few."""
    small = sorted((name for name in shards if shards[name] < SHARD_BYTES / 2), key=lambda name: shards[name])
    if not finished:
        small = small[:-PEERS]  # the largest wait, or every merge would rewrite the result of the last
    if len(small) < (LEFTOVERS if finished else PEERS):
        return []
    totals = accumulate(shards[name] for name in small)
    return [name for name, total in zip(small, totals, strict=True) if total <= SHARD_BYTES][:MAPS_AT_ONCE]


class Listing(NamedTuple):
    """Rows without their pictures. The columns ``shard`` and ``row`` of ``table`` say where in ``shards`` those lie."""

    store: Path
    table: pa.Table
    shards: list[str]


class StoredRows:
    """The rows of ``listing`` with their pictures. If a merge moves them, ``list_again`` tells where they lie now."""

    def __init__(self, listing: Listing, list_again: Callable[[], Listing]) -> None:
        self.store = listing.store
        self.table = listing.table
        self._list_again = list_again
        self._crcs = {picture: self.table[f"{picture}_crc"].to_numpy() for picture in PICTURES}
        self._locate(listing, self.table)

    def latest(self) -> dict[str, int]:
        """Returns the position of the row that counts for each key, which is the key's first."""
        keys = self.table["key"].to_pylist()
        return {keys[position]: position for position in reversed(range(len(keys)))}

    def read(self, picture: str, position: int) -> memoryview:
        """Returns the bytes of one picture of one row, checked against their CRC."""
        shards, shard_of, row_of, mapped = self._places
        shard = shard_of.item(position)
        if shard < 0:
            raise changed_meanwhile(self.store)
        try:
            starts, content = mapped(shards[shard])[picture]
        except ShardGone:
            now = self._list_again()
            moved = pc.index_in(self.table["digest"], now.table["digest"])
            self._locate(now, now.table.select(["shard", "row"]).take(moved))
            return self.read(picture, position)
        row = row_of.item(position)
        data = content[starts.item(row) : starts.item(row + 1)]
        if zlib.crc32(data) != self._crcs[picture].item(position):
            raise _damaged(self.store / "shards" / shards[shard], f"in the {picture} of {self.table['key'][position]}")
        return data

    def _locate(self, listing: Listing, places: pa.Table) -> None:
        shard_of, row_of = (places[name].fill_null(-1).to_numpy() for name in ("shard", "row"))
        mapped = lru_cache(OPEN_SHARDS)(partial(_picture_buffers, listing.store))
        self._places = listing.shards, shard_of, row_of, mapped  # replaced as a whole, because several threads read it


def _picture_buffers(store: Path, shard: str) -> dict[str, tuple[np.ndarray, memoryview]]:
    """Returns where each row starts, and all rows end to end. Slicing these is cheaper than asking Arrow for a row."""
    table = read_shard(store, shard)
    buffers = {}
    for picture in PICTURES:
        _, starts, content = table[picture].chunk(0).buffers()
        buffers[picture] = np.frombuffer(starts, np.int64), memoryview(content).cast("B")
    return buffers
