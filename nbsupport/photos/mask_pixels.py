"""Tells the object from the background in a mask file, however it was painted."""

import io
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from nbsupport.photos.reader import UnreadableImage, blamed_on, eight_bits, open_image, read_deep

_VOID = 255  # Pascal VOC's value for the border of an object
_VOID_COLOUR = (224, 224, 192)
_BACKGROUND_COLOURS = np.array([(0, 0, 0), (68, 1, 84)])  # black, and the purple that matplotlib paints 0 in
_FAINT = 32  # lower values look black, so they are labels and not shades
_MOST_LABELS = 8  # an image of so few shades has no noise, so even a dim area is a label
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_A_PHOTO = "it looks like a photo, not like a mask"
_LOSSY = ("JPEG", "MPO")


class _SeveralLabels(Exception):
    pass


def read_mask(
    path: Path, size: tuple[int, int] | None, foreground: int | None = None, content: BinaryIO | None = None
) -> np.ndarray:
    """Returns the mask as bool [H, W], for a photo whose upright (width, height) is ``size``, if that is given.

    The object is where the value (the index, in a palette image) is ``foreground``. Without one, it is what differs
    from the background, and a file with several labels is refused.
    """
    with open_image(path, _in_reach_of_pillow(path, content)) as file:
        image = ImageOps.exif_transpose(file)
        if stores_white_as_zero(file):
            image = ImageOps.invert(image)
        check_mask_size(path, image.size, size or image.size)
        try:
            if foreground is None:
                return _object(image)
            if foreground in (0, 255) and (file.format in _LOSSY or _has_no_labels(image)):
                return _object(image) == bool(foreground)
            return _where(image, foreground)
        except _SeveralLabels:
            present = np.unique(stored_values(image)).tolist()
            raise ValueError(f"the mask has the values {present[:6]}; name the object's with mask_value=") from None


def _in_reach_of_pillow(path: Path, content: BinaryIO | None) -> BinaryIO:
    """Returns the file's bytes, or a copy with its values for 64 bits and for deep colours, which Pillow loses."""
    with blamed_on(path):
        file = content or io.BytesIO(path.read_bytes())
    values = read_deep(path, file)
    if values is None or (values.ndim == 2 and values.itemsize < 8):
        return file
    if values.ndim == 3:
        are_labels = values.max() <= 255 and (values % 1 == 0).all()
        values = values.astype(np.uint8) if are_labels else eight_bits(values)
    Image.fromarray(values if values.ndim == 3 else values.astype(np.float32)).save(copy := io.BytesIO(), "TIFF")
    return copy


def stores_white_as_zero(file: Image.Image) -> bool:
    """Returns whether Pillow gives the opposite of the stored values, as for tifffile's booleans and ImageJ's masks."""
    tags = getattr(file, "tag_v2", {})
    return file.mode in ("1", "L") and tags.get(ExifTags.Base.PhotometricInterpretation) == 0


def check_mask_size(path: Path, found: tuple[int, ...], size: tuple[int, int]) -> None:
    if found != size:
        reason = f"the mask is {found[0]} x {found[1]}, but its photo, upright, is {size[0]} x {size[1]}"
        raise UnreadableImage(path, reason)


def stored_values(image: Image.Image) -> np.ndarray:
    """Returns one number a pixel: the alpha if any is clear, or else the palette's index or the grey level."""
    if "A" in image.getbands() and image.getchannel("A").getextrema() != (255, 255):
        return np.asarray(image.getchannel("A"))
    return np.asarray(image.convert("L") if len(image.getbands()) > 1 else image)


def _has_no_labels(image: Image.Image) -> bool:
    """Returns whether it is black and white, at most with soft edges, so that 0 and 255 stand for dark and light."""
    if image.mode not in ("L", "RGB", "RGBA") or _alpha(image) is not None:
        return image.mode == "1"
    levels = stored_values(image)
    shades = (levels > 0) & (levels < 255)
    return bool(levels.max() >= _FAINT and len(np.unique(levels)) > _MOST_LABELS and not _is_flat(levels, shades))


def _where(image: Image.Image, value: int) -> np.ndarray:
    named = stored_values(image) == value
    if len(image.getbands()) < 3 or _alpha(image) is not None:
        return named
    channel = _only_channel(np.asarray(image.convert("RGB")))
    if channel is None:
        return named
    return (channel == value) | (named & (channel >= _FAINT))  # a visible colour also goes by its grey level


def _object(image: Image.Image) -> np.ndarray:
    if (alpha := _alpha(image)) is not None:
        return alpha > alpha.max() / 2
    if image.mode == "P":
        return _from_palette(np.asarray(image), np.asarray(image.convert("RGBA"))[..., :3])
    if len(image.getbands()) == 1:
        return _from_levels(np.nan_to_num(np.asarray(image)))
    return _from_colours(np.asarray(image.convert("RGB")))


def _alpha(image: Image.Image) -> np.ndarray | None:
    """Returns the opacity, unless the whole image is equally visible."""
    if "A" not in image.getbands() and not ("transparency" in image.info and image.mode in ("P", "RGB")):
        return None
    alpha = np.asarray(image.convert("RGBA").getchannel("A"))
    return alpha if alpha.min() <= alpha.max() / 2 else None


def _only_channel(colours: np.ndarray) -> np.ndarray | None:
    """Returns the levels of an image that is grey or has a single channel in use, and None for any other."""
    in_use = [channel for channel in colours.transpose(2, 0, 1) if channel.any()] or [colours[..., 0]]
    return in_use[0] if all(np.array_equal(in_use[0], channel) for channel in in_use[1:]) else None


def _from_palette(indices: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Index 0 is the background of a label map. But a picture that was given a palette has any colour there."""
    first = indices == 0
    is_dark = _has_a_background_colour(colours)
    if first.any() and not is_dark[first].any():
        share = _border_of(first).mean()
        if share < (0.3 if is_dark.any() else 0.1) and not first.all():
            return _from_colours(colours)
        if share < 0.7 and is_dark.any():
            raise ValueError(
                "either of its palette's colours could be the background; save it as grey, or name the object's "
                "index with mask_value="
            )
    labels = np.unique(indices)
    is_grey = bool((colours == colours[..., :1]).all())
    if labels[0] == 0 and len(labels) <= 2:
        return ~first
    if labels[-1] == _VOID and len(labels) > 1 and labels[-2] < _FAINT and (not is_grey or labels[0] == 0):
        return ~first & (indices != _VOID)
    return _from_colours(colours)


def _has_a_background_colour(colours: np.ndarray) -> np.ndarray:
    near = [cv2.inRange(np.ascontiguousarray(colours), colour - 8, colour + 8) for colour in _BACKGROUND_COLOURS]
    return np.any(near, axis=0)


def _from_colours(colours: np.ndarray) -> np.ndarray:
    """The background is black or matplotlib's purple, or else the colour of the image's border."""
    if (channel := _only_channel(colours)) is not None:
        return _from_levels(channel)
    is_dark = _has_a_background_colour(colours)
    samples = colours[is_dark] if is_dark.any() else _border_of(colours)
    background = np.quantile(samples, 0.5, axis=0, method="lower")
    distance = np.abs(colours.astype(np.float32) - background) @ _LUMA
    is_void = (colours == _VOID_COLOUR).all(axis=2)
    labelled = (distance > 0) & ~is_void
    if is_void.any() and _is_flat(distance, labelled):
        return labelled
    mask = _from_shades(distance)
    counts = np.bincount(colours[mask] // 32 @ (64, 8, 1), minlength=1)
    if counts.max() < 0.25 * mask.sum():  # of the commonest colour: a cut-out on black would lose its dark parts
        raise ValueError(_A_PHOTO)
    return mask


def _from_levels(levels: np.ndarray) -> np.ndarray:
    if levels.dtype.kind == "f" and levels.min() < -0.5 and levels.max() > 0:  # logits
        return levels > 0
    marked = levels != 0
    highest = levels.max()
    labelled = marked & (levels != highest)
    if not labelled.any():
        return marked
    if highest == _VOID:
        is_enclosed = not (cv2.dilate(labelled.astype(np.uint8), np.ones((3, 3))).astype(bool) & ~marked).any()
        if levels[labelled].max() < _FAINT or (is_enclosed and not marked.all() and _is_flat(levels, labelled)):
            return labelled
    if highest < _FAINT and (levels % 1 == 0).all():
        raise _SeveralLabels
    return _from_shades(levels)


def _from_shades(levels: np.ndarray) -> np.ndarray:
    """A soft edge is cut at half height. Shades that form areas are labels, and shades everywhere are a photo."""
    heights = levels.astype(np.float32) / (levels.max() or 1)
    between = (heights > 0.1) & (heights < 0.9)
    shades = np.unique(heights)
    is_a_middle_label = (heights > max(shades[0], 0.01)) & (heights < 0.99) & (len(shades) <= _MOST_LABELS)
    if _is_flat(heights, between) or _is_flat(heights, is_a_middle_label):
        raise _SeveralLabels
    if between.mean() > 0.5:
        raise ValueError(_A_PHOTO)
    return heights > 0.5


def _is_flat(levels: np.ndarray, region: np.ndarray) -> bool:
    """Returns whether much of a region lies in areas of one level, and not on slopes."""
    slope = cv2.morphologyEx(levels.astype(np.float32), cv2.MORPH_GRADIENT, np.ones((3, 3)))
    return bool(region.any() and (slope[region] == 0).mean() > 0.25)


def _border_of(pixels: np.ndarray) -> np.ndarray:
    return np.concatenate([pixels[0], pixels[-1], pixels[1:-1, 0], pixels[1:-1, -1]])


def looks_inverted(mask: np.ndarray, border_share: float) -> bool:
    """Returns whether a mask covers over this share of the border, and less of the rest, as a background does."""
    return bool(_border_of(mask).mean() > max(border_share, mask.mean()))


def looks_like_a_mask(path: Path) -> bool:
    """Returns whether an image is partly clear, or nearly all of three colours."""
    try:
        with open_image(path) as image:
            small = np.asarray(image.resize((64, 64), Image.Resampling.NEAREST).convert("RGBA"))
    except UnreadableImage:
        return False
    _, counts = np.unique(small.reshape(-1, 4) // 16, axis=0, return_counts=True)
    return bool((small[..., 3] == 0).any() or np.sort(counts)[-3:].sum() > 0.8 * counts.sum())
