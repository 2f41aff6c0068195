"""PNG, PPM and TIFF photos with more than 8 bits a channel. Pillow cuts their colours short, or cannot open them."""

import re
import struct
from typing import BinaryIO

import cv2
import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

_PNG = b"\x89PNG"
_TAGS = ExifTags.Base
_DEPTHS = (8, 10, 12, 14, 16)  # that cameras have
_QUARTER = 64  # of 256: what is left of 14 bits in 16
_DIM = 32  # floats below this are not meant to run to 255


def deep_size(file: BinaryIO) -> tuple[int, int] | None:
    """Returns the width and height of a deep photo in grey or RGB, from its header, and None for any other file."""
    file.seek(0)
    head = file.read(26)
    if len(head) < 26:
        return None
    if head.startswith(_PNG):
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


def is_cut_short(image: Image.Image, file: BinaryIO) -> bool:
    """Returns whether Pillow shows as nearly black an RGBA photo whose values fill only some of their 16 bits."""
    if image.mode != "RGBA" or np.asarray(image)[..., :3].max() >= _QUARTER:
        return False
    values = deep_values(file)
    return values.dtype != np.uint8 and value_range(values)[1] < 65535


def deep_values(file: BinaryIO) -> np.ndarray:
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
