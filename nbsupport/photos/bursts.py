"""Finds near-identical photos, such as the frames of a burst or the copies of a photo. Call each such set a burst."""

from typing import BinaryIO

import numpy as np
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nbsupport.photos.reader import read_image

SIDE = 12  # of a thumbnail
REACH = 5000  # a photo is compared with at least so many that follow it
_BLOCK = 1000
_CLEAR_STEP = 4  # grey levels. Larger steps count the same, so that no one bright object decides
_NEAR = 0.2  # of the usual distance in a class, which is about 1, but less if the camera never moves
_ALWAYS_NEAR = 0.02


def thumbnail(file: BinaryIO) -> str:
    """Returns a photo's thumbnail in grey, as hex digits."""
    photo = read_image("", file, least_side=8 * SIDE)
    return photo.convert("L").resize((SIDE, SIDE), Image.Resampling.BOX).tobytes().hex()


def find_bursts(thumbnails: list[str], classes: list[list[int]]) -> list[list[int]]:
    """Returns for each photo the indices of its burst. ``classes`` has the indices of each class, in random order."""
    greys = np.frombuffer(b"".join(bytes.fromhex(each).ljust(SIDE**2, b"\0") for each in thumbnails), np.uint8)
    greys = greys.reshape(-1, SIDE, SIDE)
    limit = max(_NEAR * _usual_distance(greys, classes), _ALWAYS_NEAR)
    burst_of = np.arange(len(greys))
    for start in range(0, len(greys), _BLOCK):
        steps = _steps(greys[start : start + _BLOCK + REACH])
        firsts, seconds = np.nonzero(steps[:_BLOCK] @ steps.T > 1 - limit)
        links = burst_of[start + firsts], burst_of[start + seconds]
        graph = coo_array((np.ones(len(firsts), bool), links), shape=(len(greys), len(greys)))
        burst_of = connected_components(graph, directed=False)[1][burst_of]
    members: dict[int, list[int]] = {}
    for index, burst in enumerate(burst_of.tolist()):
        members.setdefault(burst, []).append(index)
    return [members[burst] for burst in burst_of.tolist()]


def _steps(greys: np.ndarray) -> np.ndarray:
    """Returns unit vectors of the steps between neighbouring pixels, which hardly change with the exposure."""
    down, across = (np.diff(greys.astype(np.float32), axis=axis).reshape(-1, SIDE * (SIDE - 1)) for axis in (1, 2))
    steps = np.hstack([down, across]).clip(-_CLEAR_STEP, _CLEAR_STEP)
    return steps / np.linalg.norm(steps, axis=1, keepdims=True).clip(min=1)


def _usual_distance(greys: np.ndarray, classes: list[list[int]]) -> float:
    """Returns the mean cosine distance of two photos of one class."""
    samples = (_steps(greys[members[:100]]) for members in classes)
    distances = [1 - first @ second for steps in samples for first, second in zip(steps, steps[1:], strict=False)]
    return float(np.mean(distances or [1]))
