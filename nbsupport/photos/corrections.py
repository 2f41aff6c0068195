"""Tells which files earlier releases read wrongly. Results made from those are redone, and all others are kept."""

from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ImageOps

from nbsupport.photos.checksums import Misread
from nbsupport.photos.depth import value_range
from nbsupport.photos.mask_pixels import read_mask, stored_values, stores_white_as_zero
from nbsupport.photos.reader import UnreadableImage, open_image, read_deep


def _photo_was_misread(file: BinaryIO) -> bool:
    """They took whole numbers to run to 65,535, and floats to 255."""
    try:
        values = read_deep("", file)
    except UnreadableImage:
        return True
    return values is not None and value_range(values) != (0, 255 if values.dtype.kind == "f" else 65535)


def _mask_was_misread(foreground: int | None, file: BinaryIO) -> bool:
    """They took the object to be where the stored value is ``foreground``, or else is not 0."""
    try:
        with open_image("", file) as image:
            is_grey = len(image.getbands()) == 1 and image.mode != "P"
            is_cut_anew = foreground in (0, 255) and image.format != "JPEG"
            if is_grey and not is_cut_anew and not stores_white_as_zero(image):
                return False
            values = stored_values(ImageOps.exif_transpose(image))
        earlier = values != 0 if foreground is None else values == foreground
        return not np.array_equal(earlier, read_mask(Path(), None, foreground, file))
    except UnreadableImage:
        return True


MISREAD_PHOTO = Misread("photo", _photo_was_misread)


def misread_mask(foreground: int | None) -> Misread:
    return Misread(f"stored mask {foreground}", partial(_mask_was_misread, foreground))
