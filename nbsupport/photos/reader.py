"""The one image reader: every stage sees a file upright, in RGB, with 8 bits a channel."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin
from pillow_heif import register_heif_opener

from nbsupport.photos.names import printable
from nbsupport.plumbing.errors import InputError

DEEP_EXTENSIONS = (".png", ".tif", ".tiff", ".ppm", ".pgm", ".pnm")  # which may have over 8 bits a channel
_JPEG_EXTENSIONS = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".j2k")
_OTHER_EXTENSIONS = (".webp", ".avif", ".heic", ".heif", ".hif", ".bmp", ".gif", ".pbm", ".tga")
EXTENSIONS = _JPEG_EXTENSIONS + DEEP_EXTENSIONS + _OTHER_EXTENSIONS
MAX_PIXELS = 80_000_000
MAX_ASPECT = 200  # a model enlarges the short side, and the long side grows with it

register_heif_opener()


class UnreadableImage(InputError):
    """One file cannot be used. Long jobs record it and go on."""

    def __init__(self, path: Path | str, reason: str) -> None:
        super().__init__(path, reason)
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        return printable(f"Cannot read {self.path}: {self.reason}")


def is_photo(name: str) -> bool:
    """Returns whether a file's extension is that of a format which is read."""
    return name.lower().endswith(EXTENSIONS)


def read_image(path: Path | str, content: BinaryIO | None = None, least_side: int | None = None) -> Image.Image:
    """Returns the photo in RGB with its EXIF rotation applied. Transparent parts become white, as viewers show them.

    ``content`` stands in for a file that is not on disk, such as an upload. With ``least_side``, a JPEG may come
    reduced to no less than that, which is faster.
    """
    with blamed_on(path), nullcontext(content) if content else open(path, "rb") as file:
        if (values := read_deep(path, file)) is not None:
            return Image.fromarray(eight_bits(values)).convert("RGB")
        with open_image(path, file) as stored:
            if least_side and stored.format in ("JPEG", "MPO"):
                stored.draft(None, (least_side, least_side))
            image = ImageOps.exif_transpose(stored)
        if stored.format in ("PNG", "TIFF") and _is_cut_short(image, file):
            raise ValueError("it has transparency and fills only some of its 16 bits; save it without transparency")
        if image.mode.startswith("I"):  # grey that is scaled to 16 bits, which Pillow's conversion would clip at 255
            image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
        if "A" in image.getbands() or "transparency" in image.info:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")


def capped(image: Image.Image, max_side: int) -> Image.Image:
    """Returns the image with its long side at most ``max_side``."""
    scale = max_side / max(image.size)
    if scale >= 1:
        return image
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return image.resize(size, Image.Resampling.BICUBIC, reducing_gap=3)


@contextmanager
def open_image(path: Path | str, content: BinaryIO | None = None) -> Iterator[Image.Image]:
    """Yields the file, not yet decoded. Whatever goes wrong inside the block is reported as this file's fault."""
    with blamed_on(path), Image.open(content or path) as image:
        _check_size(path, image.size)
        yield image


@contextmanager
def blamed_on(path: Path | str) -> Iterator[None]:
    """Turns a decoder's error into an :class:`UnreadableImage` that names the file."""
    try:
        yield
    except Image.UnidentifiedImageError:
        raise UnreadableImage(path, "the file is empty or not an image") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError) as error:
        raise UnreadableImage(path, str(error).strip()) from error


def _check_size(path: Path | str, size: tuple[int, int]) -> None:
    """Refuses an image that is too large to decode, or too narrow to resize."""
    width, height = size
    if width * height > MAX_PIXELS:
        raise UnreadableImage(path, f"{width} x {height} is past the limit of {MAX_PIXELS:,} pixels")
    if max(size) > MAX_ASPECT * min(size):
        raise UnreadableImage(path, f"{width} x {height} is too narrow: the limit is {MAX_ASPECT} to 1; crop it")


# Photos with more than 8 bits a channel. Pillow cuts their colours short or cannot open them, so OpenCV decodes them.

_TAGS = ExifTags.Base
_DEPTHS = (8, 10, 12, 14, 16)  # that cameras have
_QUARTER = 64  # of 256: what is left of 14 bits in 16
_DIM = 32  # floats below this are not meant to run to 255


def read_deep(path: Path | str, file: BinaryIO) -> np.ndarray | None:
    """Returns the stored values of a photo with more than 8 bits a channel, and None for any other."""
    with blamed_on(path):
        size = _deep_size(file)
        if size is None:
            return None
        _check_size(path, size)
        return _deep_values(file)


def _deep_size(file: BinaryIO) -> tuple[int, int] | None:
    """Returns the width and height of a deep photo in grey or RGB, from its header, and None for any other file."""
    file.seek(0)
    head = file.read(26)
    if len(head) < 26:
        return None
    if head.startswith(b"\x89PNG"):
        width, height, bits, colour_type = struct.unpack(">IIBB", head[16:])
        return (width, height) if bits == 16 and colour_type in (0, 2) else None
    if match := re.match(rb"P[56]\s+(\d+)\s+(\d+)\s+65535\s", head):  # any other maximum is the true white
        return int(match[1]), int(match[2])
    if head[:4] not in TiffImagePlugin.PREFIXES:
        return None
    is_big_tiff = head[2] == 43
    tags = TiffImagePlugin.ImageFileDirectory_v2(head[: 16 if is_big_tiff else 8])
    file.seek(tags.next)
    tags.load(file)
    if max(tags.get(_TAGS.BitsPerSample, [1])) <= 8 or tags.get(_TAGS.SamplesPerPixel, 1) not in (1, 3):
        return None
    if tags.get(_TAGS.PhotometricInterpretation) == 0:  # which OpenCV shows inverted
        raise ValueError("it has over 8 bits and stores white as 0; save it as PNG")
    if tags.get(_TAGS.SamplesPerPixel) == 3 and tags.get(_TAGS.PlanarConfiguration) == 2:  # which OpenCV scrambles
        raise ValueError("its colours have over 8 bits and lie in separate planes; save it as PNG")
    return tags.get(_TAGS.ImageWidth, 0), tags.get(_TAGS.ImageLength, 0)


def _deep_values(file: BinaryIO) -> np.ndarray:
    """Returns the values as they are stored, upright, as [H, W] or RGB [H, W, 3]."""
    file.seek(0)
    values = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if values is None:
        raise ValueError("the file is truncated or damaged, or has floats of 16 bits")
    return np.nan_to_num(values[..., ::-1] if values.ndim == 3 else values, posinf=0, neginf=0)


def value_range(values: np.ndarray) -> tuple[float, float]:
    """Returns the values of black and of white. Files do not say how many of their bits the camera filled."""
    lowest, highest = float(values.min()), float(values.max())
    if lowest < 0 or highest > 65535:
        return lowest, max(highest, 0)
    if values.dtype.kind == "f" and highest < _DIM:
        return 0, max(highest, 1)
    if values.dtype == np.uint16 and not (values % 257).any():  # widened from 8 bits, and perhaps just dark
        return 0, 65535
    return 0, next(2**bits - 1 for bits in _DEPTHS if highest < 2**bits)


def eight_bits(values: np.ndarray) -> np.ndarray:
    """Returns the values as uint8, in 256 equal steps from black to white."""
    black, white = value_range(values)
    steps = (values.astype(np.float64) - black) * 256 / (white - black)
    return steps.clip(0, 255).astype(np.uint8)


def _is_cut_short(image: Image.Image, file: BinaryIO) -> bool:
    """Returns whether Pillow shows as nearly black an RGBA photo whose values fill only some of their 16 bits."""
    if image.mode != "RGBA" or np.asarray(image)[..., :3].max() >= _QUARTER:
        return False
    values = _deep_values(file)
    return values.dtype != np.uint8 and value_range(values)[1] < 65535


def deep_scale(file: BinaryIO) -> str:
    """Returns black and white of a photo with more than 8 bits, and ``any`` for any other or a black one."""
    values = read_deep("", file)
    return "{:g} to {:g}".format(*value_range(values)) if values is not None and values.any() else "any"
