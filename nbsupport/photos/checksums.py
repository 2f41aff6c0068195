"""Checksums of many files. A memo in the user's cache folder spares reading again those that have not changed."""

import hashlib
import os
import stat
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from platformdirs import user_cache_path

from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import atomic, digest
from nbsupport.plumbing.progress import Progress
from nbsupport.plumbing.threads import ahead

DIGITS = 16
# A file this young could be changed again within one tick of its disk's clock, and so keep its stamp.
SETTLING_SECONDS = 2
# Less than this is read again about as fast as a memo is written.
MEMO_FILES = 2000
MEMO_BYTES = 100 * 2**20

_THREADS = 8
_BATCH = 1000
_MEMO = pa.schema({"name": pa.large_binary(), "stamp": pa.large_string(), "checksum": pa.string()})


class Stamp(NamedTuple):
    """What changes when a file does. ``cp -p`` and ``touch`` can set the time of modification, but not of change."""

    size: int
    modified: int
    changed: int
    inode: int

    def __str__(self) -> str:
        return f"{self.size} {self.modified} {self.changed} {self.inode}"

    def settled_by(self, nanoseconds: int) -> bool:
        return max(self.modified, self.changed) < nanoseconds - SETTLING_SECONDS * 10**9


class Misread(NamedTuple):
    """Tells whether an earlier release read a file wrongly. The memo keeps its answers under ``name``."""

    name: str
    test: Callable[[BinaryIO], bool]

    def mark(self, file_name: str) -> str:
        """Returns what a file's name gains in the memo. No JPEG was read wrongly, so their entries hold."""
        return "" if file_name.lower().endswith((".jpg", ".jpeg")) else f"\0{self.name}"


def stamp_of(path: Path | str) -> Stamp | None:
    """Returns the stamp of a file, or None for whatever is no plain file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def stamps_of(root: Path, names: Sequence[str]) -> list[Stamp | None]:
    """Returns the stamps of files under ``root``, asked for in threads because a network disk answers slowly."""

    def batch(start: int) -> list[Stamp | None]:
        return [stamp_of(os.path.join(root, name)) for name in names[start : start + _BATCH]]

    with ThreadPoolExecutor(_THREADS) as pool:
        batches = ahead(pool, batch, range(0, len(names), _BATCH), _THREADS)
        return list(chain.from_iterable(batches))


def file_checksum(file: BinaryIO, misread: Misread | None = None) -> str:
    """Returns the start of the SHA-256, or another hash for a file that was ``misread``, which so counts as new."""
    checksum = hashlib.file_digest(file, "sha256").hexdigest()[:DIGITS]  # type: ignore[call-overload]
    return digest([checksum, "corrected"]) if misread and misread.test(file) else checksum


def file_checksums(root: Path, names: Sequence[str], misread: Misread | None = None) -> list[str]:
    """Returns the checksum of each file under ``root``, or ``""`` for one that cannot be read."""

    def read(position: int) -> str:
        try:
            with open(os.path.join(root, names[position]), "rb") as file:
                return file_checksum(file, misread)
        except OSError:
            return ""

    memo_names = [name + misread.mark(name) for name in names] if misread else names
    return remembered_checksums(root, memo_names, stamps_of(root, names), read)


def remembered_checksums(
    root: Path,
    names: Sequence[str],
    stamps: Sequence[Stamp | None],
    read: Callable[[int], str],
    kind: str = "checksums",
) -> list[str]:
    """Returns each name's checksum: from the memo of ``root`` if its stamp is the same, else ``read(position)``.

    Another ``kind`` of short text about a file, such as its thumbnail, has a memo of its own.
    """
    started = time.time_ns()
    memo_path = user_cache_path("nbsupport") / kind / f"{digest(os.path.realpath(root))}.parquet"
    name_column = pa.array(map(os.fsencode, names), pa.large_binary())
    stamp_column = pa.array(map(str, stamps), pa.large_string())
    checksums = _recall(memo_path, name_column, stamp_column)
    unread = [position for position, stamp in enumerate(stamps) if stamp and not checksums[position]]
    worth_keeping = []
    bytes_read = 0
    try:
        with ThreadPoolExecutor(_THREADS) as pool, Progress(f"Taking {kind}", len(unread), "files") as progress:
            for position, checksum in zip(unread, ahead(pool, read, unread, 2 * _THREADS), strict=True):
                checksums[position] = checksum
                stamp = stamps[position]
                if checksum and stamp and stamp.settled_by(started):
                    worth_keeping.append(position)
                    bytes_read += stamp.size
                progress.update()
    finally:
        if len(worth_keeping) >= MEMO_FILES or bytes_read >= MEMO_BYTES:
            everything = pa.table([name_column, stamp_column, checksums], schema=_MEMO)
            _remember(memo_path, everything.take(worth_keeping))
    return checksums


def _read_memo(path: Path) -> pa.Table:
    """Returns the memo. It is only a cache, so one that is missing or damaged is empty."""
    with suppress(OSError, ValueError, pa.ArrowException), path.open("rb") as file:
        return pq.ParquetFile(file, page_checksum_verification=True).read().cast(_MEMO)
    return _MEMO.empty_table()


def _recall(path: Path, names: pa.Array, stamps: pa.Array) -> list[str]:
    """Returns the remembered checksum of each name, or ``""`` unless it has the same stamp."""
    memo = _read_memo(path)
    entries = memo.take(pc.index_in(names, memo["name"]))
    unchanged = pc.equal(entries["stamp"], stamps)
    return pc.if_else(unchanged, entries["checksum"], "").fill_null("").to_pylist()


def _remember(path: Path, entries: pa.Table) -> None:
    memo = _read_memo(path)
    others = memo.filter(pc.invert(pc.is_in(memo["name"], entries["name"])))
    with suppress(InputError), atomic(path) as temporary, temporary.open("wb") as file:
        pq.write_table(pa.concat_tables([others, entries]), file, write_page_checksum=True)
