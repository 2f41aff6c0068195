"""The one image reader: every stage sees a file upright, in RGB, with 8 bits a channel."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from nbsupport.photos.names import printable
from nbsupport.plumbing.errors import InputError

EXTENSIONS = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"})
MAX_PIXELS = 80_000_000


class UnreadableImage(InputError):
    """One file cannot be used. Long jobs record it and go on."""

    def __init__(self, path: Path | str, reason: str) -> None:
        super().__init__(path, reason)
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        return printable(f"Cannot read {self.path}: {self.reason}")


@contextmanager
def open_image(path: Path | str, content: BinaryIO | None = None) -> Iterator[Image.Image]:
    """Yields the file, not yet decoded. Whatever goes wrong inside the block is reported as this file's fault."""
    try:
        with Image.open(content or path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UnreadableImage(
                    path, f"{image.width} x {image.height} is past the limit of {MAX_PIXELS:,} pixels"
                )
            yield image
    except Image.UnidentifiedImageError:
        raise UnreadableImage(path, "the file is empty or not an image") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UnreadableImage(path, str(error)) from error


def read_image(path: Path | str, content: BinaryIO | None = None) -> Image.Image:
    """Returns the photo in RGB with its EXIF rotation applied. Transparent parts become white, as viewers show them.

    ``content`` stands in for a file that is not on disk, such as an upload.
    """
    with open_image(path, content) as file:
        image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I"):  # 16-bit grey, which Pillow's own conversion would clip at 255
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
