"""From the segmenter's masks to at most three candidates, and the hole that each leaves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import cv2
import numpy as np

from nbsupport.segment.detections import Detection

MERGE_IOU = 0.9
_SMALLEST_PART = 0.05  # of the largest part
_SMALLEST_HOLE = 0.01  # of the mask


@dataclass(frozen=True)
class Candidate:
    """A mask that may be the object's, with the prompt and the detector's score that led to it."""

    mask: np.ndarray  # bool [H, W], not empty
    prompt: str | None = None
    score: float | None = None
    doubt: float | None = None  # the chance that the mask is wrong


def iou(a: np.ndarray, b: np.ndarray) -> float:
    """Returns the intersection over the union of two masks."""
    return int(np.count_nonzero(a & b)) / max(int(np.count_nonzero(a | b)), 1)


def solid(mask: np.ndarray) -> np.ndarray:
    """Returns the largest outer contour, filled: islands vanish and holes close."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    filled = np.zeros(mask.shape, np.uint8)
    if contours:
        cv2.drawContours(filled, [max(contours, key=cv2.contourArea)], 0, 1, cv2.FILLED)
    return filled.astype(bool)


def tidy(mask: np.ndarray) -> np.ndarray:
    """Returns the mask without specks and pinholes. Parts that lie apart stay, and so do true holes, as in a handle."""
    if not mask.any():
        return mask
    parts, areas = _pieces(mask)
    mask = (areas >= _SMALLEST_PART * areas.max())[parts]
    gaps, areas = _pieces(~mask)
    return mask | (areas < _SMALLEST_HOLE * mask.sum())[gaps]


def _pieces(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the number of each pixel's connected piece, and the pieces' areas. Number 0, off the mask, has none."""
    _, numbers, statistics, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=4)
    return numbers, np.r_[0, statistics[1:, cv2.CC_STAT_AREA]]


def make_candidates(detections: Sequence[Detection], masks: np.ndarray) -> list[Candidate]:
    """Returns a candidate per prompt, :func:`merged`. ``masks`` has one per box."""
    ends = np.cumsum([len(detection.boxes) for detection in detections])
    candidates = []
    for detection, box_masks in zip(detections, np.split(masks, ends), strict=False):
        union = np.any([solid(mask) for mask in box_masks], axis=0)
        if union.any():
            candidates.append(Candidate(union, detection.prompt, float(detection.scores[0])))
    return merged(candidates)


def merged(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Returns the candidates, best score first, with near-duplicates merged."""
    candidates = sorted(candidates, key=lambda candidate: -(candidate.score or 0))
    while pair := _first_duplicates(candidates):
        earlier, later = pair
        duplicate = candidates.pop(later)
        candidates[earlier] = replace(candidates[earlier], mask=candidates[earlier].mask | duplicate.mask)
    return candidates


def _first_duplicates(candidates: list[Candidate]) -> tuple[int, int] | None:
    for earlier, later in combinations(range(len(candidates)), 2):
        if iou(candidates[earlier].mask, candidates[later].mask) > MERGE_IOU:
            return earlier, later
    return None


def grow(mask: np.ndarray, growth: float) -> np.ndarray:
    """Returns the hole: the mask grown by a share of the long side, so that the object's rim and shadow go too."""
    distance = cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    return distance <= growth * max(mask.shape)
