"""The store's JPEGs. Decoding is half of what a sample costs, so neither side handles more than it must."""

import math
import struct

import cv2
import numpy as np
import simplejpeg

BLOCK = 16  # JPEG's unit, with colour at half the resolution
_FRAME_HEADER = b"\xff\xc0\x00\x11\x08"  # baseline, three components, 8 bits; height and width follow


def encode(pixels: np.ndarray, quality: int) -> bytes:
    return simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, colorsubsampling="420", fastdct=False)


def flatten_blocks(pixels: np.ndarray, needed: np.ndarray) -> np.ndarray:
    """Returns the pixels with each block that has no ``needed`` one in its mean colour, which is cheap to store."""
    height, width = needed.shape
    layers = np.pad(np.dstack([pixels, needed]), [(0, -height % BLOCK), (0, -width % BLOCK), (0, 0)], mode="edge")
    means = cv2.resize(layers.astype(np.float32), None, fx=1 / BLOCK, fy=1 / BLOCK, interpolation=cv2.INTER_AREA)
    means = means.repeat(BLOCK, 0).repeat(BLOCK, 1)[:height, :width]
    return np.where(means[..., 3:] > 0, pixels, means[..., :3].round().astype(np.uint8))


def decode(data: memoryview, reduction: int = 1, rows: int | None = None) -> np.ndarray:
    """Returns uint8 [H, W, 3], smaller by ``reduction`` (1, 2, 4 or 8), of at least the first full-size ``rows``."""
    at = bytes(data[:256]).rindex(_FRAME_HEADER) + len(_FRAME_HEADER)
    height, width = struct.unpack_from(">HH", data, at)
    if rows is not None and rows + BLOCK < height:
        # libjpeg stops at the height in the header, and only warns about the rest.
        shorter = bytearray(data)
        height = max(rows, BLOCK)
        shorter[at : at + 2] = height.to_bytes(2, "big")
        data = memoryview(shorter)
    min_height = math.ceil(height / reduction)
    min_width = math.ceil(width / reduction)
    return simplejpeg.decode_jpeg(data, min_height=min_height, min_width=min_width, strict=False)
