"""The one image reader: every stage sees a file upright, in RGB, with 8 bits a channel."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps
from pillow_heif import register_heif_opener

from nbsupport.photos.depth import deep_size, deep_values, eight_bits, is_cut_short, value_range
from nbsupport.photos.names import printable
from nbsupport.plumbing.errors import InputError

EXTENSIONS: tuple[str, ...] = (
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".mpo",
    ".png",
    ".webp",
    ".tif",
    ".tiff",
    ".bmp",
    ".gif",
)
EXTENSIONS += (".avif", ".heic", ".heif", ".hif", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".tga")
DEEP_EXTENSIONS = (".png", ".tif", ".tiff", ".ppm", ".pgm", ".pnm")  # which may have over 8 bits a channel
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


@contextmanager
def blamed_on(path: Path | str) -> Iterator[None]:
    try:
        yield
    except Image.UnidentifiedImageError:
        raise UnreadableImage(path, "the file is empty or not an image") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError) as error:
        raise UnreadableImage(path, str(error).strip()) from error


def check_size(path: Path | str, size: tuple[int, int]) -> None:
    """Refuses an image that is too large to decode, or too narrow to resize."""
    width, height = size
    if width * height > MAX_PIXELS:
        raise UnreadableImage(path, f"{width} x {height} is past the limit of {MAX_PIXELS:,} pixels")
    if max(size) > MAX_ASPECT * min(size):
        raise UnreadableImage(path, f"{width} x {height} is too narrow: the limit is {MAX_ASPECT} to 1; crop it")


@contextmanager
def open_image(path: Path | str, content: BinaryIO | None = None) -> Iterator[Image.Image]:
    """Yields the file, not yet decoded. Whatever goes wrong inside the block is reported as this file's fault."""
    with blamed_on(path), Image.open(content or path) as image:
        check_size(path, image.size)
        yield image


def read_deep(path: Path | str, file: BinaryIO) -> np.ndarray | None:
    """Returns the stored values of a photo with more than 8 bits a channel, and None for any other."""
    with blamed_on(path):
        size = deep_size(file)
        if size is None:
            return None
        check_size(path, size)
        return deep_values(file)


def deep_scale(file: BinaryIO) -> str:
    """Returns black and white of a photo with more than 8 bits, and ``any`` for any other or a black one."""
    values = read_deep("", file)
    return "{:g} to {:g}".format(*value_range(values)) if values is not None and values.any() else "any"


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
        if stored.format in ("PNG", "TIFF") and is_cut_short(image, file):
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
