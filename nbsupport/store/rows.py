"""What one row of a store holds, and how its pictures are encoded.

Decoding JPEGs is half of what a training sample costs, so neither side handles more pixels than it must.
"""

import hashlib
import json
import math
import struct
import zlib
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import simplejpeg
from scipy.special import expit

# Real pixels kept around the mask, so that resampling and JPEG never mix anything else into the edge.
CUTOUT_MARGIN = 8
QUALITY = 85
BLOCK = 16  # JPEG's unit, with colour at half the resolution
_FRAME_HEADER = b"\xff\xc0\x00\x11\x08"  # baseline, three components, 8 bits; height and width follow
NO_OBJECT = "its class has no object"  # a reason for a miss
NOT_IN_FORNET = "ForNet has no cut-out or no background for it"  # a reason for a miss

PICTURES = ["original", "background", "cutout", "mask"]
SCHEMA = pa.schema(
    {
        "key": pa.string(),
        "class": pa.string(),  # by name, so that a class added later shifts no stored label
        "miss": pa.string(),  # the reason; null for a scene that is done
        "width": pa.int32(),
        "height": pa.int32(),
        "left": pa.int32(),  # the mask's box
        "top": pa.int32(),
        "right": pa.int32(),
        "bottom": pa.int32(),
        "ratio": pa.float64(),
        "prompt": pa.string(),
        "detection_score": pa.float64(),
        "choice_score": pa.float64(),
        "doubt": pa.float64(),  # the chance that the mask is wrong
        "class_left": pa.float64(),  # the judges' probability of the class in the background
        "source": pa.string(),  # all that the row was made from: the parts of its identity, as JSON
        "written": pa.int64(),  # nanoseconds; of two rows with one key, the later counts
        "digest": pa.binary(16),
        **{f"{picture}_crc": pa.uint32() for picture in PICTURES},
        **dict.fromkeys(PICTURES, pa.large_binary()),
    }
)

# Fitted to the masks of the preset ``fast`` by ``benchmarks/fit_masks.py``.
DOUBT_WEIGHTS = {"constant": -6.98, "log_score": -0.56, "log_ratio": -1.27, "fill": 1.85, "borders": 0.95}

Row = dict[str, Any]
Box = tuple[int, int, int, int]


@dataclass(frozen=True)
class Separation:
    """A photo taken apart: ``mask`` is bool [H, W] and not empty, ``background`` is uint8 [H, W, 3]."""

    mask: np.ndarray
    background: np.ndarray
    prompt: str | None = None
    detection_score: float | None = None
    choice_score: float | None = None
    doubt: float | None = None
    class_left: float | None = None


def encode_row(key: str, name: str, photo: np.ndarray, outcome: Separation | str, quality: int) -> Row:
    """Returns the row of a photo of the class ``name``. ``outcome`` is the separation, or the reason for a miss."""
    height, width = photo.shape[:2]
    row: Row = {"width": width, "height": height, "original": encode_jpeg(photo, quality)}
    if isinstance(outcome, str):
        row |= {"miss": outcome, "left": 0, "top": 0, "right": 0, "bottom": 0, "ratio": 0.0}
    else:
        box = mask_box(outcome.mask)
        left, top, right, bottom = box
        x0, y0, x1, y1 = cutout_box(box, width, height)
        reach = 2 * CUTOUT_MARGIN + 1
        near = cv2.dilate(outcome.mask[y0:y1, x0:x1].astype(np.uint8), np.ones((reach, reach), np.uint8))
        row |= {
            "left": left,
            "top": top,
            "right": right,
            "bottom": bottom,
            "ratio": float(outcome.mask.mean()),
            "prompt": outcome.prompt,
            "detection_score": outcome.detection_score,
            "choice_score": outcome.choice_score,
            "doubt": outcome.doubt,
            "class_left": outcome.class_left,
            "background": encode_jpeg(outcome.background, quality),
            "cutout": encode_jpeg(_flatten_blocks(photo[y0:y1, x0:x1], near), quality),
            "mask": np.packbits(outcome.mask[top:bottom, left:right]).tobytes(),
        }
    for picture in PICTURES:
        row[f"{picture}_crc"] = zlib.crc32(row.get(picture, b""))
    return labelled(row, key, name)


def labelled(row: Row, key: str, class_name: str) -> Row:
    """Returns the row under that key and class, with the digest that covers them and its pictures."""
    content = hashlib.sha256(json.dumps([key, class_name, row["left"], row["top"], row["right"]]).encode())
    for picture in PICTURES:
        content.update(row.get(picture, b""))
    for name in ("doubt", "class_left"):  # they decide which scenes a run uses
        if row.get(name) is not None:
            content.update(json.dumps([name, row[name]]).encode())
    return row | {"key": key, "class": class_name, "digest": content.digest()[:16]}


def mask_box(mask: np.ndarray) -> Box:
    """Returns the left, top, right and bottom of a mask that is not empty."""
    columns = np.flatnonzero(mask.any(0))
    rows = np.flatnonzero(mask.any(1))
    return int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1


def cutout_box(box: Box, width: int, height: int) -> Box:
    """Returns the part of the photo that the cut-out's JPEG covers. It shares the original's blocks and artefacts."""
    left, top = (max(edge - CUTOUT_MARGIN, 0) // BLOCK * BLOCK for edge in box[:2])
    return left, top, min(box[2] + CUTOUT_MARGIN, width), min(box[3] + CUTOUT_MARGIN, height)


def unpack_mask(packed: memoryview, box: Box) -> np.ndarray:
    """Returns the mask inside its box, as uint8 zeros and ones."""
    left, top, right, bottom = box
    height = bottom - top
    width = right - left
    return np.unpackbits(np.frombuffer(packed, np.uint8), count=height * width).reshape(height, width)


def encode_jpeg(pixels: np.ndarray, quality: int) -> bytes:
    return simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, colorsubsampling="420", fastdct=False)


def _flatten_blocks(pixels: np.ndarray, needed: np.ndarray) -> np.ndarray:
    """Returns the pixels with each block that has no ``needed`` one in its mean colour, which is cheap to store."""
    height, width = needed.shape
    layers = np.pad(np.dstack([pixels, needed]), [(0, -height % BLOCK), (0, -width % BLOCK), (0, 0)], mode="edge")
    means = cv2.resize(layers.astype(np.float32), None, fx=1 / BLOCK, fy=1 / BLOCK, interpolation=cv2.INTER_AREA)
    means = means.repeat(BLOCK, 0).repeat(BLOCK, 1)[:height, :width]
    return np.where(means[..., 3:] > 0, pixels, means[..., :3].round().astype(np.uint8))


def decode_jpeg(data: memoryview, reduction: int = 1, rows: int | None = None) -> np.ndarray:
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


def recorded_checksums(rows: pa.Table) -> list[str]:
    """Returns the checksum of the photo that each row was made from, or ``""`` if its ``source`` names none."""
    matches = pc.extract_regex(rows["source"], r'"photo": "(?P<checksum>[0-9a-f]+)"')
    return pc.struct_field(matches, "checksum").fill_null("").to_pylist()


def signs_of_doubt(rows: pa.Table) -> dict[str, np.ndarray]:
    """Returns what each row tells of its mask. One that no detector made counts as found with certainty."""
    names = ("width", "height", "left", "top", "right", "bottom", "ratio")
    width, height, left, top, right, bottom, ratio = (rows[name].to_numpy().astype(float) for name in names)
    score = rows["detection_score"].fill_null(1).to_numpy()
    box_share = (right - left) * (bottom - top) / (width * height)
    gaps = np.stack([left / width, top / height, 1 - right / width, 1 - bottom / height])
    return {
        "constant": np.ones(len(rows)),
        "log_score": np.log(score.clip(1e-4)),
        "log_ratio": np.log(ratio.clip(1e-4)),
        "fill": ratio / box_share.clip(1e-12),
        "borders": (gaps < 0.02).sum(axis=0),
    }


def doubt_of(rows: pa.Table) -> np.ndarray:
    """Returns each row's doubt: the stored one, else an estimate from its score and shape, and 1 for a miss."""
    signs = signs_of_doubt(rows)
    estimate = expit(sum(weight * signs[name] for name, weight in DOUBT_WEIGHTS.items()))
    stored = rows["doubt"].to_numpy()
    doubt = np.where(np.isnan(stored), estimate, stored)
    return np.where(rows["ratio"].to_numpy() > 0, doubt, 1.0)
