"""Finds and reads a user's own masks."""

import posixpath
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import ImageOps

from nbsupport.photos.collection import Photos
from nbsupport.photos.folders import split_folders
from nbsupport.photos.reader import UnreadableImage, open_image
from nbsupport.plumbing.errors import InputError


def find_masks(photos: Photos, folder: Path) -> list[Path | None]:
    """Returns each photo's mask file, or None: its key plus ``.png``, or with ``.png`` for its extension.

    If ``folder`` has splits, the masks are in the one that the photos came from.
    """
    if not folder.is_dir():
        raise InputError(f"The masks' folder {folder} does not exist.")
    if (folder / photos.root.name) in split_folders(folder).values():
        folder /= photos.root.name
    file_names = [photos.file_name(index) for index in range(len(photos))]
    stems = [posixpath.splitext(name)[0] for name in file_names]
    namesakes = Counter(stems)
    mask_files: list[Path | None] = []
    for key, stem in zip(file_names, stems, strict=True):
        long = _png(folder, key)
        short = _png(folder, stem)
        existing = [path for path in (long, short) if path.is_file()]
        if len(existing) == 2:
            raise InputError(f"Both {long} and {short} could be the mask of {key}. Keep one.")
        if existing == [short] and namesakes[stem] > 1:
            raise InputError(f"{short} could be the mask of several photos named {stem}.*. Name this one's {long}.")
        mask_files.append(existing[0] if existing else None)
    if not any(mask_files):
        raise InputError(f"{folder} holds no mask for any of the photos. Expected, for example, {short}.")
    return mask_files


def _png(folder: Path, name: str) -> Path:
    lower = folder / f"{name}.png"
    upper = folder / f"{name}.PNG"
    return upper if not lower.is_file() and upper.is_file() else lower


def read_mask(path: Path, size: tuple[int, int], foreground: int | None = None) -> np.ndarray:
    """Returns the mask as bool [H, W], for a photo whose upright (width, height) is ``size``.

    The object is where the value (the index, in a palette image) is ``foreground``. Without one, the file may hold
    only 0 and one other value.
    """
    with open_image(path) as file:
        image = ImageOps.exif_transpose(file)
        if "A" in image.getbands() and image.getchannel("A").getextrema() != (255, 255):
            image = image.getchannel("A")
        values = np.asarray(image.convert("L") if len(image.getbands()) > 1 else image)
    if image.size != size:
        width, height = size
        reason = f"the mask is {image.width} x {image.height}, but its photo, upright, is {width} x {height}"
        raise UnreadableImage(path, reason)
    if foreground is not None:
        return values == foreground
    mask = values != 0
    if (values[mask] != values.max()).any():
        present = np.unique(values).tolist()
        raise UnreadableImage(path, f"the mask has the values {present[:6]}; name the object's with mask_value=")
    return mask
