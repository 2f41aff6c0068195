"""The back ends of one :class:`Segmentation`, put together: photos in, objects and backgrounds out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from nbsupport.plumbing.devices import numbered
from nbsupport.segment.back_ends import back_end, painter
from nbsupport.segment.candidates import Candidate, grow, make_candidates
from nbsupport.segment.choice import Judges, candidate_score
from nbsupport.segment.detections import Detection
from nbsupport.segment.settings import Segmentation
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


class Finder:
    """Prompts to boxes to candidate masks, a batch at a time."""

    def __init__(self, settings: Segmentation, prompts: list[list[str]], device: torch.device) -> None:
        self.prompts, self.threshold = prompts, settings.threshold
        self.detector = back_end(settings.detector)(settings, device)
        self.segmenter = back_end(settings.segmenter)(settings, device)

    @torch.inference_mode()
    def __call__(self, traces: Sequence[Trace]) -> None:
        found = self.detector([trace.photo for trace in traces], [self.prompts[trace.label] for trace in traces])
        for trace, detections in zip(traces, found, strict=True):
            trace.detections = detections
            if not any(len(detection.boxes) for detection in detections):
                trace.miss = f"no box scored above {self.threshold:g}"
        if boxed := [trace for trace in traces if not trace.miss]:
            boxes = [np.concatenate([detection.boxes for detection in trace.detections]) for trace in boxed]
            for trace, masks in zip(boxed, self.segmenter([trace.photo for trace in boxed], boxes), strict=True):
                trace.candidates = make_candidates(trace.detections, masks)


class Eraser:
    """Paints each candidate out and keeps the best. Safe to call from several threads."""

    def __init__(self, settings: Segmentation, classes: Sequence[str], choosing: bool, device: torch.device) -> None:
        self.growth, device = settings.hole_growth, numbered(device)
        self.infill = painter(settings, device)
        self.judges = Judges(settings.judges, classes, device) if choosing else None

    def __call__(self, trace: Trace) -> None:
        if not trace.candidates:
            trace.miss = trace.miss or "the mask is empty"
            return
        options = []
        for rank, candidate in enumerate(trace.candidates):
            hole, score = grow(candidate.mask, self.growth), None
            background = self.infill(trace.photo, hole, candidate.mask)
            if self.judges and len(trace.candidates) > 1:
                evidence = self.judges.evidence(trace.photo, candidate.mask, background, trace.label)
                score = candidate_score(float(candidate.mask.mean()), rank, len(trace.candidates), *evidence)
            options.append((hole, Separation(candidate.mask, background, candidate.prompt, candidate.score, score)))
        trace.hole, trace.separation = max(options, key=lambda option: option[1].choice_score or 0)
