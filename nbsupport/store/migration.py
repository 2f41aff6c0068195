"""All that is known of stores of format 1. Formats 2 and 3 differ only in columns, and need no migration.

A row of format 1 has file lengths as its ``source``, and no checksums. The first build that meets such a row matches
it to its photo by those lengths and by its pixels, and pins the photo's identity to it. The pins lie in a file beside
the shards, which never change. Once they are applied, the row is like any other.
"""

import json
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypeVar

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from PIL import Image

from nbsupport.photos.checksums import MISREAD_PHOTO, stamps_of
from nbsupport.photos.collection import Photos
from nbsupport.photos.masks import CocoMasks, MaskFiles
from nbsupport.photos.reader import UnreadableImage
from nbsupport.plumbing.files import atomic
from nbsupport.plumbing.loops import Progress, ahead
from nbsupport.plumbing.reuse import say
from nbsupport.store.files import StoredRows, read_manifest, store_lock
from nbsupport.store.rows import QUALITY, decode_jpeg, encode_jpeg

PINS = "pins.parquet"
_PIN_SCHEMA = pa.schema({"digest": pa.binary(16), "source": pa.string()})
_ENCODER_NOISE = 8  # grey levels in the mean of a block: another JPEG library's result lies well within this

T = TypeVar("T")


def segmented_source(photos: Photos, masks: MaskFiles | CocoMasks | None, index: int) -> str:
    """Returns what format 1 recorded of a segmented photo: its length and its mask's CRC, if it read both rightly."""
    try:
        with photos.content(index) or photos.path(index).open("rb") as file:
            if MISREAD_PHOTO.test(file):
                return "corrected"
        mask = masks.format_1_source(index) if masks else ""
    except (OSError, UnreadableImage):
        return "unreadable"
    return f"{photos.size(index)}{mask}"


def imported_source(photos: Photos, files: list[list[Any]], index: int) -> str:
    """Returns what format 1 recorded of an imported photo: its length, and those of its files in ForNet."""
    return " ".join(map(str, [photos.size(index), *(file.length for file in files[index])]))


def repainted_source(digests: pa.ChunkedArray, misses: pa.ChunkedArray, index: int) -> str:
    """Returns what format 1 recorded of a repainted scene: the one that it was made from."""
    return f"{digests[index].as_py().hex()} {misses[index].as_py()}"


def source_parts(source: str) -> dict[str, Any]:
    """Returns the parts of a row's identity. A row of format 1 without a pin has none."""
    return json.loads(source) if source.startswith("{") else {}


def apply_pins(store: Path, rows: pa.Table) -> pa.Table:
    """Returns the rows, with the pinned identity as the ``source`` of each row of format 1 that has one."""
    pins = _read_pins(store)
    if not len(pins):
        return rows
    pinned = pins["source"].take(pc.index_in(rows["digest"], pins["digest"]))
    sources = pc.if_else(pc.starts_with(rows["source"], "{"), rows["source"], pc.coalesce(pinned, rows["source"]))
    return rows.set_column(rows.schema.get_field_index("source"), "source", sources)


def _read_pins(store: Path) -> pa.Table:
    """Returns the pins. Without a sound file there are none, and the next build matches the rows once more."""
    with suppress(OSError, ValueError, pa.ArrowException), (store / PINS).open("rb") as file:
        return pq.ParquetFile(file, page_checksum_verification=True).read().cast(_PIN_SCHEMA)
    return _PIN_SCHEMA.empty_table()


def migrate(rows: StoredRows, photos: Photos, sources: Mapping[int, str], old_source: Callable[[int], str]) -> bool:
    """Pins each photo's identity in ``sources`` to its row of format 1, and returns whether any row was pinned.

    The row must have the photo's key, class and ``old_source``. A file that was touched since must look the same.
    """
    if pc.all(pc.starts_with(rows.table["source"], "{"), min_count=0).as_py():
        return False
    latest = rows.latest()
    classes = rows.table["class"].to_pylist()
    recorded = rows.table["source"].to_pylist()
    row_of = {}
    for index in sources:
        row = latest.get(photos.keys[index])
        if row is None or recorded[row].startswith("{"):
            continue
        if classes[row] == photos.class_of(index) and recorded[row] == old_source(index):
            row_of[index] = row
    for index in _replaced(rows, photos, row_of, clock="changed"):
        del row_of[index]
    if not row_of:
        return False
    digests = rows.table["digest"].take(list(row_of.values()))
    pins = pa.table([digests, [sources[index] for index in row_of]], schema=_PIN_SCHEMA)
    with store_lock(rows.store), atomic(rows.store / PINS) as temporary, temporary.open("wb") as file:
        all_pins = pa.concat_tables([_read_pins(rows.store), pins])
        pq.write_table(all_pins, file, compression="zstd", write_page_checksum=True)
    say(f"{len(row_of):,} scenes of format 1 were matched by their files' lengths. From now on they go by checksums.")
    return True


def changed_without_checksum(rows: StoredRows, photos: Photos, row_of: Mapping[int, int]) -> set[int]:
    """Returns those photos of ``row_of`` that differ from their rows of format 1, in length or in looks."""
    lengths = _recorded_lengths(rows)
    old = {index: row for index, row in row_of.items() if lengths[row] >= 0}
    resized = {index for index, row in old.items() if lengths[row] != photos.size(index)}
    return resized.union(_replaced(rows, photos, old, clock="modified"))


def recognised_checksums(rows: StoredRows, photos: Photos) -> dict[int, str]:
    """Returns a photo's checksum for each row of format 1 that has that photo's file length and original."""
    lengths = _recorded_lengths(rows)
    rows_of_length = defaultdict(list)
    for row in np.flatnonzero(lengths >= 0).tolist():
        rows_of_length[lengths.item(row)].append(row)
    if not rows_of_length:
        return {}
    settings = read_manifest(rows.store)["settings"]
    crcs = rows.table["original_crc"].to_numpy()

    def rows_made_from(index: int) -> list[int]:
        originals = _originals(photos, index, rows, rows_of_length[photos.size(index)], settings)
        return [row for row, original in originals.items() if zlib.crc32(original) == crcs[row]]

    suspects = photos.reading_order(index for index in range(len(photos)) if photos.size(index) in rows_of_length)
    photo_of_row = {row: index for index, found in _compare(rows_made_from, suspects) for row in found}
    return dict(zip(photo_of_row, photos.checksums(photo_of_row.values()), strict=True))


def _recorded_lengths(rows: StoredRows) -> np.ndarray:
    """Returns the length of the photo's file that each row of format 1 names, or -1 for any other row."""
    matches = pc.extract_regex(rows.table["source"], r"^(?P<length>\d{1,18})(?: |$)")
    return pc.struct_field(matches, "length").cast(pa.int64()).fill_null(-1).to_numpy()


def _replaced(
    rows: StoredRows, photos: Photos, row_of: Mapping[int, int], clock: Literal["modified", "changed"]
) -> list[int]:
    """Returns those photos of ``row_of`` whose files are younger than their rows by ``clock``, and look different."""
    if not row_of:
        return []
    settings = read_manifest(rows.store)["settings"]
    stamps = stamps_of(photos.root, [photos.file_name(index) for index in row_of])
    written = rows.table["written"].to_numpy()
    pairs = zip(row_of, stamps, strict=True)
    suspects = [index for index, stamp in pairs if stamp and getattr(stamp, clock) > written[row_of[index]]]

    def looks_different(index: int) -> bool:
        row = row_of[index]
        original = _originals(photos, index, rows, [row], settings).get(row)
        if original is None:
            return True
        difference = decode_jpeg(memoryview(original)).astype(np.float32) - decode_jpeg(rows.read("original", row))
        return bool(np.abs(cv2.blur(difference, (8, 8))).max() > _ENCODER_NOISE)

    return [index for index, differs in _compare(looks_different, suspects) if differs]


def _originals(
    photos: Photos, index: int, rows: StoredRows, positions: Iterable[int], settings: Mapping[str, Any]
) -> dict[int, bytes]:
    """Returns the JPEG that each of these rows would hold of a photo, if the row has the photo's shape."""
    try:
        photo, _ = photos[index]
    except UnreadableImage:
        return {}
    reducing_gap = None if "imported" in settings else 3
    originals = {}
    for row in positions:
        size = (rows.table["width"][row].as_py(), rows.table["height"][row].as_py())
        if abs(min(size) - min(photo.size) * max(size) / max(photo.size)) < 2:
            pixels = np.asarray(photo.resize(size, Image.Resampling.BICUBIC, reducing_gap=reducing_gap))
            originals[row] = encode_jpeg(pixels, settings.get("quality", QUALITY))
    return originals


def _compare(function: Callable[[int], T], indices: list[int]) -> Iterator[tuple[int, T]]:
    with ThreadPoolExecutor(8) as pool, Progress("Comparing with the store", len(indices), "photos") as progress:
        for pair in zip(indices, ahead(pool, function, indices, 16), strict=True):
            yield pair
            progress.update()
