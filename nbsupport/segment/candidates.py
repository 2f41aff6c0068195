"""From the segmenter's masks to at most three candidates, and the paper's choice among those.

The cut-out should show the class, and the background should not.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from nbsupport.models import load_classifier
from nbsupport.models.classifier import Classifier, find_outputs
from nbsupport.plumbing.errors import some
from nbsupport.segment.networks import Detection
from nbsupport.store.rows import mask_box

MERGE_IOU = 0.9
GREYS = [255 * i // 30 for i in range(31)]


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
    for better, worse in combinations(range(len(candidates)), 2):
        if iou(candidates[better].mask, candidates[worse].mask) > MERGE_IOU:
            duplicate = candidates.pop(worse)
            candidates[better] = replace(candidates[better], mask=candidates[better].mask | duplicate.mask)
            return merged(candidates)
    return candidates


def grow(mask: np.ndarray, growth: float) -> np.ndarray:
    """Returns the hole: the mask grown by a share of the long side, so that the object's rim and shadow go too."""
    distance = cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    return distance <= growth * max(mask.shape)


def candidate_score(ratio: float, rank: int, count: int, p_cutout: float = 1, p_background: float = 0) -> float:
    """Returns the paper's score of a candidate. Without the two probabilities, only the size and rank terms count."""
    evidence = math.log(max(p_cutout, 1e-12)) + math.log(max(1 - p_background, 1e-12))
    return evidence + 2 * math.log(1 - abs(ratio - 0.1)) + 0.1 * math.log(1 - rank / count)


class Judges:
    """An ensemble of classifiers. A class is judged by those that know it."""

    def __init__(
        self, names: Sequence[str], classes: Sequence[str], device: torch.device, choosing: bool = True
    ) -> None:
        self.device = device
        self.models = [load_classifier(name).to(device) for name in names]
        self.outputs = [find_outputs(classes, model.classes) for model in self.models]
        unknown = [name for label, name in enumerate(classes) if not self._knows(label)]
        if choosing and unknown:
            warnings.warn(
                f"No judge knows {some(unknown)}, so their candidates are chosen by size and rank alone. "
                "judges= takes classifiers trained on your classes.",
                stacklevel=2,
            )

    def _knows(self, label: int) -> bool:
        return any(outputs[label] is not None for outputs in self.outputs)

    @torch.no_grad()
    def evidence(self, photo: np.ndarray, mask: np.ndarray, background: np.ndarray, label: int) -> tuple[float, float]:
        """Returns the class's mean probability on the cut-out (over 31 grey canvases) and on the background."""
        if not self._knows(label):
            return 1, 0
        on_cutout = self._probability(self._on_greys(photo, mask), label)
        on_background = self._probability(self._as_batch(background), label)
        return on_cutout, on_background

    @torch.no_grad()
    def class_left(self, photo: np.ndarray, mask: np.ndarray, background: np.ndarray, label: int) -> float:
        """Returns the class's probability on the background.

        Where no judge knows the class, what the first takes the cut-out for stands in.
        """
        if self._knows(label):
            return self._probability(self._as_batch(background), label)
        stand_in = _probabilities(self.models[0], self._on_greys(photo, mask, greys=[128])).argmax()
        return float(_probabilities(self.models[0], self._as_batch(background))[0, stand_in])

    def _as_batch(self, picture: np.ndarray) -> Tensor:
        return torch.tensor(picture, device=self.device).permute(2, 0, 1)[None] / 255

    def _on_greys(self, photo: np.ndarray, mask: np.ndarray, greys: Sequence[int] = GREYS) -> Tensor:
        """Returns the cut-out in the middle of each grey canvas, [greys, 3, H, W], with sides of at least 224."""
        left, top, right, bottom = mask_box(mask)
        rgba = np.dstack([photo, mask])[top:bottom, left:right]
        layers = torch.tensor(rgba, device=self.device).permute(2, 0, 1)
        spare_width = max(224 - (right - left), 0)
        spare_height = max(224 - (bottom - top), 0)
        across = (spare_width // 2, spare_width - spare_width // 2)
        down = (spare_height // 2, spare_height - spare_height // 2)
        colour, alpha = F.pad(layers, across + down).split([3, 1])
        canvases = torch.tensor(greys, device=self.device).view(-1, 1, 1, 1)
        return torch.where(alpha.bool(), colour, canvases) / 255

    def _probability(self, images: Tensor, label: int) -> float:
        probabilities = []
        for model, outputs in zip(self.models, self.outputs, strict=True):
            if outputs[label] is not None:
                probabilities.append(_probabilities(model, images)[:, outputs[label]].mean())
        return float(torch.stack(probabilities).mean())


def _probabilities(model: Classifier, images: Tensor) -> Tensor:
    """Returns the model's probabilities for images [N, 3, H, W] of any size, which it sees whole."""
    stretched = F.interpolate(images, [model.preprocessing.size] * 2, mode="bilinear", antialias=True)
    return model(stretched).softmax(1)
