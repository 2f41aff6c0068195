"""Checksums of many files. A file is read again only once its stamp has changed."""

import hashlib
import os
import stat
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from PIL import ImageOps
from platformdirs import user_cache_path

from nbsupport.photos.mask_pixels import read_mask, stored_values, stores_white_as_zero
from nbsupport.photos.reader import UnreadableImage, open_image, read_deep, value_range
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import atomic, digest
from nbsupport.plumbing.loops import Progress, ahead

# A file this young could be changed again within one tick of its disk's clock, and so keep its stamp.
SETTLING_SECONDS = 2
# Less than this is read again about as fast as a memo is written.
MEMO_FILES = 2000
MEMO_BYTES = 100 * 2**20

_THREADS = 8
_BATCH = 1000
_MEMO = pa.schema({"name": pa.large_binary(), "stamp": pa.large_string(), "checksum": pa.string()})
_memos: dict[Path, pa.Table] = {}  # what this process knows, by the file in which a large memo is kept


class Stamp(NamedTuple):
    """What changes when a file does. ``cp -p`` and ``touch`` can set the time of modification, but not of change."""

    size: int
    modified: int
    changed: int
    inode: int

    def __str__(self) -> str:
        return f"{self.size} {self.modified} {self.changed} {self.inode}"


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


class Misread(NamedTuple):
    """A ``test`` for files whose reading was corrected. They get another checksum, so their results are redone."""

    name: str
    test: Callable[[BinaryIO], bool]
    never: tuple[str, ...] = ()  # the extensions of files that always keep their checksum

    def mark(self, file_name: str) -> str:
        """Returns what a file's name gains in the memo, which keeps altered checksums apart."""
        return "" if file_name.lower().endswith(self.never) else f"\0{self.name}"


def file_checksum(file: BinaryIO, misread: Misread | None = None) -> str:
    """Returns sixteen hex digits of the SHA-256, or another hash for a file that was ``misread``."""
    checksum = hashlib.file_digest(file, "sha256").hexdigest()[:16]  # type: ignore[call-overload]
    return digest([checksum, "corrected"]) if misread and misread.test(file) else checksum


def file_checksums(root: Path, names: Sequence[str], misread: Misread | None = None) -> list[str]:
    """Returns the checksum of each file under ``root``, or ``""`` for one that cannot be read."""

    def read(position: int) -> str:
        with suppress(OSError), open(os.path.join(root, names[position]), "rb") as file:
            return file_checksum(file, misread)
        return ""

    memo_names = [name + misread.mark(name) for name in names] if misread else names
    return remembered("checksums", root, memo_names, stamps_of(root, names), read)


def remembered(
    kind: str, root: Path, names: Sequence[str], stamps: Sequence[Stamp | None], read: Callable[[int], str]
) -> list[str]:
    """Returns a short text about each file: from the memo if its stamp is the same, and else ``read(position)``.

    Each ``kind`` of text and each ``root`` has a memo. One that spares much reading goes into the user's cache folder.
    """
    settled_before = time.time_ns() - SETTLING_SECONDS * 10**9
    path = user_cache_path("nbsupport") / kind / f"{digest(os.path.realpath(root))}.parquet"
    memo = _memos[path] if path in _memos else _read_memo(path)
    name_column = pa.array(map(os.fsencode, names), pa.large_binary())
    stamp_column = pa.array(map(str, stamps), pa.large_string())
    known = memo.take(pc.index_in(name_column, memo["name"]))
    texts = pc.if_else(pc.equal(known["stamp"], stamp_column), known["checksum"], "").fill_null("").to_pylist()

    unread = [position for position, stamp in enumerate(stamps) if stamp and not texts[position]]
    sizes = {}  # of the files whose text is worth keeping, by their position
    try:
        with ThreadPoolExecutor(_THREADS) as pool, Progress(f"Taking {kind}", len(unread), "files") as progress:
            for position, text in zip(unread, ahead(pool, read, unread, 2 * _THREADS), strict=True):
                texts[position] = text
                stamp = stamps[position]
                if text and stamp and max(stamp.modified, stamp.changed) < settled_before:
                    sizes[position] = stamp.size
                progress.update()
    finally:  # an interruption keeps what was read
        new = pa.table([name_column, stamp_column, texts], schema=_MEMO).take(pa.array(sizes.keys(), pa.int64()))
        _memos[path] = _updated(memo, new) if sizes else memo
        if len(sizes) >= MEMO_FILES or sum(sizes.values()) >= MEMO_BYTES:
            with suppress(InputError), atomic(path) as temporary, temporary.open("wb") as file:
                pq.write_table(_updated(_read_memo(path), new), file, write_page_checksum=True)
    return texts


def _read_memo(path: Path) -> pa.Table:
    """Returns the memo. It is only a cache, so one that is missing or damaged is empty."""
    with suppress(OSError, ValueError, pa.ArrowException), path.open("rb") as file:
        return pq.ParquetFile(file, page_checksum_verification=True).read().cast(_MEMO)
    return _MEMO.empty_table()


def _updated(memo: pa.Table, new: pa.Table) -> pa.Table:
    others = memo.filter(pc.invert(pc.is_in(memo["name"], new["name"])))
    return pa.concat_tables([others, new]).combine_chunks()


def _photo_was_misread(file: BinaryIO) -> bool:
    """Returns whether the photo's white is not 65,535, or for floats 255, as the uncorrected reading has it."""
    try:
        values = read_deep("", file)
    except UnreadableImage:
        return True
    return values is not None and value_range(values) != (0, 255 if values.dtype.kind == "f" else 65535)


def _mask_was_misread(foreground: int | None, file: BinaryIO) -> bool:
    """Returns whether the object is not simply where the stored value is ``foreground``, or else is not 0."""
    try:
        with open_image("", file) as image:
            is_grey = len(image.getbands()) == 1 and image.mode != "P"
            is_cut_anew = foreground in (0, 255) and image.format != "JPEG"
            if is_grey and not is_cut_anew and not stores_white_as_zero(image):
                return False
            values = stored_values(ImageOps.exif_transpose(image))
        uncorrected = values != 0 if foreground is None else values == foreground
        return not np.array_equal(uncorrected, read_mask(Path(), None, foreground, file))
    except UnreadableImage:
        return True


MISREAD_PHOTO = Misread("photo", _photo_was_misread, never=(".jpg", ".jpeg"))


def misread_mask(foreground: int | None) -> Misread:
    return Misread(f"stored mask {foreground}", partial(_mask_was_misread, foreground))
