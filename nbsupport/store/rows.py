"""What one row of a store holds, and how its pictures are encoded."""

import hashlib
import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import pyarrow as pa

from nbsupport.store import jpeg

# Real pixels kept around the mask, so that resampling and JPEG never mix anything else into the edge.
CUTOUT_MARGIN = 8
QUALITY = 85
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
        "doubt": pa.float64(),  # the chance that the mask is wrong; this and the next came with format 3
        "class_left": pa.float64(),  # the judges' probability of the class in the background
        "source": pa.string(),  # the parts of the row's identity, as JSON; in format 1, file lengths
        "written": pa.int64(),  # nanoseconds; of two rows with one key, the later counts
        "digest": pa.binary(16),
        **{f"{picture}_crc": pa.uint32() for picture in PICTURES},
        **dict.fromkeys(PICTURES, pa.large_binary()),
    }
)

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


def joined(shards: Iterable[pa.Table]) -> pa.Table:
    """Returns the shards' rows as one table. Those of an earlier format get nulls in the columns that they lack."""
    return pa.concat_tables([SCHEMA.empty_table(), *shards], promote_options="default")


def mask_box(mask: np.ndarray) -> Box:
    """Returns the left, top, right and bottom of a mask that is not empty."""
    columns = np.flatnonzero(mask.any(0))
    rows = np.flatnonzero(mask.any(1))
    return int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1


def cutout_box(box: Box, width: int, height: int) -> Box:
    """Returns the part of the photo that the cut-out's JPEG covers. It shares the original's blocks and artefacts."""
    left, top = (max(edge - CUTOUT_MARGIN, 0) // jpeg.BLOCK * jpeg.BLOCK for edge in box[:2])
    return left, top, min(box[2] + CUTOUT_MARGIN, width), min(box[3] + CUTOUT_MARGIN, height)


def encode_row(key: str, name: str, photo: np.ndarray, outcome: Separation | str, quality: int) -> Row:
    """Returns the row of a photo of the class ``name``. ``outcome`` is the separation, or the reason for a miss."""
    height, width = photo.shape[:2]
    row: Row = {"width": width, "height": height, "original": jpeg.encode(photo, quality)}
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
            "background": jpeg.encode(outcome.background, quality),
            "cutout": jpeg.encode(jpeg.flatten_blocks(photo[y0:y1, x0:x1], near), quality),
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


def unpack_mask(packed: memoryview, box: Box) -> np.ndarray:
    """Returns the mask inside its box, as uint8 zeros and ones."""
    left, top, right, bottom = box
    height = bottom - top
    width = right - left
    return np.unpackbits(np.frombuffer(packed, np.uint8), count=height * width).reshape(height, width)
