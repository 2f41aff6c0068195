"""The back ends of one :class:`Segmentation`, put together: photos in, objects and backgrounds out."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch

from nbsupport.plumbing.devices import numbered
from nbsupport.segment.back_ends import back_end, painter
from nbsupport.segment.candidates import Candidate, grow, make_candidates, merged
from nbsupport.segment.choice import Judges, candidate_score
from nbsupport.segment.detections import Detection
from nbsupport.segment.functions import paint_hole
from nbsupport.segment.patch_features import PatchModel
from nbsupport.segment.plain_infill import PLAIN_INFILLS
from nbsupport.segment.settings import Segmentation
from nbsupport.segment.signs import Proposals
from nbsupport.segment.weighing import choose
from nbsupport.store.rows import Separation


@dataclass
class Trace:
    """One photo on its way through the steps, each of which fills in its fields. ``miss`` is the reason for one."""

    key: str
    label: int
    photo: np.ndarray
    detections: list[Detection] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)
    hole: np.ndarray | None = None
    separation: Separation | None = None
    miss: str | None = None

    @property
    def outcome(self) -> Separation | str:
        """Returns the separation, or else the reason for the miss."""
        return self.separation or str(self.miss)


class Finder:
    """Turns prompts into boxes, and those into candidate masks, a batch at a time."""

    def __init__(self, settings: Segmentation, prompts: list[list[str]], device: torch.device) -> None:
        self.prompts = prompts
        self.threshold = settings.threshold
        self.detector = back_end(settings.detector)(settings, device)
        self.segmenter = back_end(settings.segmenter)(settings, device)

    @torch.inference_mode()
    def __call__(self, traces: Sequence[Trace]) -> None:
        photos = [trace.photo for trace in traces]
        prompts = [self.prompts[trace.label] for trace in traces]
        for trace, detections in zip(traces, self.detector(photos, prompts), strict=True):
            trace.detections = detections
            if not any(len(detection.boxes) for detection in detections):
                trace.miss = f"no box scored above {self.threshold:g}"
        if boxed := [trace for trace in traces if not trace.miss]:
            self._find_masks(boxed)

    def _find_masks(self, traces: Sequence[Trace]) -> None:
        masks_of_photos = self.segmenter([trace.photo for trace in traces], [_all_boxes(trace) for trace in traces])
        for trace, masks in zip(traces, masks_of_photos, strict=True):
            trace.candidates = make_candidates(trace.detections, masks)


def _all_boxes(trace: Trace) -> np.ndarray:
    return np.concatenate([detection.boxes for detection in trace.detections])


class WeighingFinder(Finder):
    """Has many masks drawn for each prompt, and weighs the signs of each."""

    def __init__(self, settings: Segmentation, prompts: list[list[str]], device: torch.device) -> None:
        super().__init__(settings, prompts, device)
        self.patch_model = PatchModel(device)

    def propose(self, photos: list[np.ndarray], detections: list[list[Detection]]) -> list[list[Proposals]]:
        """Returns the proposals for each detection of each photo. Every detection must have a box."""
        embeddings = self.segmenter.embeddings(photos)
        patches = self.patch_model(photos)
        proposals: list[list[Proposals]] = [[] for _ in photos]
        for number, photo in enumerate(photos):
            height, width = photo.shape[:2]
            for detection in detections[number]:
                boxes = detection.boxes / [width, height, width, height]
                logits, quality, box_of = self.segmenter.every_mask(boxes, embeddings[number])
                proposals[number].append(Proposals(boxes, detection.scores, logits, quality, box_of, patches[number]))
        return proposals

    def _find_masks(self, traces: Sequence[Trace]) -> None:
        detections = [[detection for detection in trace.detections if len(detection.boxes)] for trace in traces]
        proposals = self.propose([trace.photo for trace in traces], detections)
        for number, trace in enumerate(traces):
            pairs = zip(proposals[number], detections[number], strict=True)
            candidates = [choose(proposed, detection.prompt, *trace.photo.shape[:2]) for proposed, detection in pairs]
            trace.candidates = merged([candidate for candidate in candidates if candidate])


class _CannotPaint(Exception):
    """The infill fails on one photo, and works on others."""


def threads_may_erase(settings: Segmentation, choosing: bool, device: torch.device) -> bool:
    """Whether other threads may call the :class:`Eraser`. A user's infill needs no lock, and MPS allows one thread."""
    if callable(settings.infill):
        return False
    uses_device = choosing or settings.check_backgrounds or settings.infill not in PLAIN_INFILLS
    return not (uses_device and device.type == "mps")


class Eraser:
    """Paints each candidate out and keeps the best."""

    def __init__(self, settings: Segmentation, classes: Sequence[str], choosing: bool, device: torch.device) -> None:
        device = numbered(device)
        self.settings = settings
        self.paint = painter(settings, device)
        is_judging = choosing or settings.check_backgrounds
        self.judges = Judges(settings.judges, classes, device, choosing) if is_judging else None

    def __call__(self, trace: Trace) -> None:
        if not trace.candidates:
            trace.miss = trace.miss or "the mask is empty"
            return
        try:
            self._erase(trace)
        except _CannotPaint as error:
            trace.miss = str(error)
            warnings.warn(f"{trace.key} is a miss: {error}", stacklevel=1)

    def _erase(self, trace: Trace) -> None:
        holes = []
        separations = []
        for rank, candidate in enumerate(trace.candidates):
            hole = grow(candidate.mask, self.settings.hole_growth)
            background = self._background(trace, candidate.mask, hole)
            choice_score = None
            if self.judges and len(trace.candidates) > 1:
                evidence = self.judges.evidence(trace.photo, candidate.mask, background, trace.label)
                choice_score = candidate_score(float(candidate.mask.mean()), rank, len(trace.candidates), *evidence)
            holes.append(hole)
            separations.append(
                Separation(candidate.mask, background, candidate.prompt, candidate.score, choice_score, candidate.doubt)
            )
        best = int(np.argmax([separation.choice_score or 0 for separation in separations]))
        chosen = separations[best]
        if self.judges and self.settings.check_backgrounds:
            class_left = self.judges.class_left(trace.photo, chosen.mask, chosen.background, trace.label)
            chosen = replace(chosen, class_left=class_left)
        trace.hole = holes[best]
        trace.separation = chosen

    def _background(self, trace: Trace, mask: np.ndarray, hole: np.ndarray) -> np.ndarray:
        paint = self.paint
        if self.settings.infill == "attentive_eraser":  # the one infill that needs more than the hole
            paint = partial(paint, mask=mask)
        try:
            return paint_hole(paint, trace.key, trace.photo, hole)
        except (RuntimeError, torch.jit.Error) as error:
            cause = str(error).rpartition("Error: ")[2].partition("\n")[0]  # TorchScript puts its traceback first
            lacks_memory = re.search("memory|alloc", cause, re.IGNORECASE)
            # A miss is kept for good, so it must be the photo's fault, and not that of the machine or the weights.
            if self.settings.infill not in ("lama", "simple_lama") or lacks_memory:
                raise
            paint(np.zeros((64, 64, 3), np.uint8), np.eye(64, dtype=bool))  # raises if LaMa fails on every photo
            raise _CannotPaint(f"LaMa failed on it ({cause})") from error
