"""Tells which photo each row of a store was made from."""

import zlib
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from nbsupport.photos.checksums import stamps_of
from nbsupport.photos.collection import Photos
from nbsupport.photos.reader import UnreadableImage, open_image
from nbsupport.plumbing.progress import Progress
from nbsupport.plumbing.threads import ahead
from nbsupport.store import jpeg
from nbsupport.store.pictures import Pictures
from nbsupport.store.rows import QUALITY

Size = tuple[int, int]  # width, height
_ENCODER_NOISE = 8  # grey levels in the mean of a block: another JPEG library's result lies well within this


def recorded_checksums(rows: pa.Table) -> list[str]:
    """Returns the checksum of the photo that each row's ``source`` names, or ``""`` for a row of format 1."""
    matches = pc.extract_regex(rows["source"], r'"photo": "(?P<checksum>[0-9a-f]+)"')
    return pc.struct_field(matches, "checksum").fill_null("").to_pylist()


def recorded_lengths(rows: pa.Table) -> np.ndarray:
    """Returns the length of the photo's file that each row of format 1 names, or -1 for any other row."""
    matches = pc.extract_regex(rows["source"], r"^(?P<length>\d{1,18})(?: |$)")
    return pc.struct_field(matches, "length").cast(pa.int64()).fill_null(-1).to_numpy()


def recognised_checksums(rows: pa.Table, photos: Photos, settings: Mapping[str, Any]) -> dict[int, str]:
    """Returns a photo's checksum for each row of format 1 that has that photo's file length and original."""
    lengths = recorded_lengths(rows)
    if (lengths < 0).all():
        return {}
    photo_lengths = [photos.size(index) for index in range(len(photos))]
    widths, heights, crcs = (rows[name].to_numpy() for name in ("width", "height", "original_crc"))
    rows_of_length = defaultdict(list)
    for row in np.flatnonzero(np.isin(lengths, photo_lengths)).tolist():
        rows_of_length[lengths.item(row)].append(row)

    def rows_made_from(index: int) -> list[int]:
        sizes = {row: (widths.item(row), heights.item(row)) for row in rows_of_length[photo_lengths[index]]}
        originals = _originals(photos, index, set(sizes.values()), settings)
        crc_at = {size: zlib.crc32(original) for size, original in originals.items()}
        return [row for row, size in sizes.items() if crc_at.get(size) == crcs.item(row)]

    suspects = photos.reading_order(index for index, length in enumerate(photo_lengths) if length in rows_of_length)
    photo_of_row: dict[int, int] = {}
    with ThreadPoolExecutor(8) as pool, Progress("Comparing with the store", len(suspects), "photos") as progress:
        for index, its_rows in zip(suspects, ahead(pool, rows_made_from, suspects, 16), strict=True):
            photo_of_row.update(dict.fromkeys(its_rows, index))
            progress.update()
    return dict(zip(photo_of_row, photos.checksums(photo_of_row.values()), strict=True))


def replaced_photos(
    photos: Photos,
    row_of: Mapping[int, int],
    rows: pa.Table,
    pictures: Pictures,
    settings: Mapping[str, Any],
    clock: Literal["modified", "changed"],
) -> set[int]:
    """Returns those photos of ``row_of`` whose files are younger than their rows by ``clock``, and look different.

    Rows of format 1 have no checksum to go by. Pixels are compared loosely, so that a newer library redoes nothing.
    """
    stamps = stamps_of(photos.root, [photos.file_name(index) for index in row_of])
    written = rows["written"].to_numpy()
    suspects = [
        index
        for (index, row), stamp in zip(row_of.items(), stamps, strict=True)
        if stamp and getattr(stamp, clock) > written[row]
    ]

    def is_replaced(index: int) -> bool:
        stored = jpeg.decode(pictures.read("original", row_of[index]))
        size = (stored.shape[1], stored.shape[0])
        original = _originals(photos, index, {size}, settings).get(size)
        if original is None:
            return True
        difference = jpeg.decode(memoryview(original)).astype(np.float32) - stored
        return bool(np.abs(cv2.blur(difference, (8, 8))).max() > _ENCODER_NOISE)

    replaced = set()
    with ThreadPoolExecutor(8) as pool, Progress("Comparing with the store", len(suspects), "photos") as progress:
        for index, differs in zip(suspects, ahead(pool, is_replaced, suspects, 16), strict=True):
            if differs:
                replaced.add(index)
            progress.update()
    return replaced


def _originals(photos: Photos, index: int, sizes: set[Size], settings: Mapping[str, Any]) -> dict[Size, bytes]:
    """Returns the JPEG that a store would keep of a photo, at each of these sizes that has the photo's shape."""
    try:
        with open_image(photos.path(index), photos.content(index)) as header:
            sizes = {size for size in sizes if _same_shape(size, header.size)}
        if not sizes:
            return {}
        photo, _ = photos[index]
    except UnreadableImage:
        return {}
    reducing_gap = None if "imported" in settings else 3
    originals = {}
    for size in sizes:
        pixels = np.asarray(photo.resize(size, Image.Resampling.BICUBIC, reducing_gap=reducing_gap))
        originals[size] = jpeg.encode(pixels, settings.get("quality", QUALITY))
    return originals


def _same_shape(stored: Size, full: Size) -> bool:
    """Returns whether scaling and perhaps turning gives the stored size from the full one, up to rounding."""
    scale = max(stored) / max(full)
    return abs(min(stored) - scale * min(full)) < 2
