"""Takes a photo apart: the :class:`Finder` proposes masks, and the :class:`Eraser` paints each out and keeps the best.

A function of the user's can stand in for the finder or the infill. What it returns is checked here.
"""

import re
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from nbsupport.models import load_classifier
from nbsupport.plumbing.devices import numbered
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.user_code import function_name
from nbsupport.segment.candidates import Candidate, Judges, candidate_score, grow, make_candidates, merged
from nbsupport.segment.careful import PATCH_MODEL, PatchModel, Proposals, choose
from nbsupport.segment.infills import PLAIN_INFILLS, painter
from nbsupport.segment.networks import DETECTORS, SEGMENTERS, Detection
from nbsupport.segment.settings import Segmentation
from nbsupport.store.rows import Separation

MaskFinder = Callable[[np.ndarray, str], Any]  # photo, class -> bool [H, W] or None
_NEARLY_BLACK = 4  # grey levels: floats that all lie below this are meant to run from 0 to 1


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
    """Turns prompts into boxes, and those into candidate masks, a batch at a time."""

    def __init__(self, settings: Segmentation, prompts: list[list[str]], device: torch.device) -> None:
        self.settings = settings
        self.prompts = prompts
        self.detector = DETECTORS[settings.detector](settings, device)
        self.segmenter = SEGMENTERS[settings.segmenter](settings, device)
        if settings.boxes == "weighed":
            self.patch_model = PatchModel(device)

    @torch.inference_mode()
    def __call__(self, traces: Sequence[Trace]) -> None:
        prompts = [self.prompts[trace.label] for trace in traces]
        for trace, detections in zip(traces, self.detector([trace.photo for trace in traces], prompts), strict=True):
            trace.detections = detections
            if not any(len(detection.boxes) for detection in detections):
                trace.miss = f"no box scored above {self.settings.threshold:g}"
        boxed = [trace for trace in traces if not trace.miss]
        if boxed and self.settings.boxes == "weighed":
            self._weigh_masks(boxed)
        elif boxed:
            boxes = [np.concatenate([detection.boxes for detection in trace.detections]) for trace in boxed]
            for trace, masks in zip(boxed, self.segmenter([trace.photo for trace in boxed], boxes), strict=True):
                trace.candidates = make_candidates(trace.detections, masks)

    def _weigh_masks(self, traces: Sequence[Trace]) -> None:
        detections = [[detection for detection in trace.detections if len(detection.boxes)] for trace in traces]
        proposals = self.propose([trace.photo for trace in traces], detections)
        for number, trace in enumerate(traces):
            pairs = zip(proposals[number], detections[number], strict=True)
            candidates = [choose(proposed, detection.prompt, *trace.photo.shape[:2]) for proposed, detection in pairs]
            trace.candidates = merged([candidate for candidate in candidates if candidate])

    def propose(self, photos: list[np.ndarray], detections: list[list[Detection]]) -> list[list[Proposals]]:
        """Returns many masks for each detection of each photo. Every detection must have a box."""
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


class Eraser:
    """Paints each candidate out and keeps the best. Several threads may call it, unless it ``needs_one_thread``."""

    def __init__(self, settings: Segmentation, classes: Sequence[str], choosing: bool, device: torch.device) -> None:
        device = numbered(device)
        self.settings = settings
        self.paint = painter(settings, device)
        is_judging = choosing or settings.check_backgrounds
        self.judges = Judges(settings.judges, classes, device, choosing) if is_judging else None
        is_network = not callable(settings.infill) and settings.infill not in PLAIN_INFILLS
        self._judging = threading.Lock()  # or the threads would multiply a network's memory
        self._painting: AbstractContextManager = threading.Lock() if is_network else nullcontext()
        # A user's infill need not be safe for threads, and MPS is not.
        self.needs_one_thread = callable(settings.infill) or (device.type == "mps" and (is_network or is_judging))

    def __call__(self, trace: Trace) -> None:
        if not trace.candidates:
            trace.miss = trace.miss or "the mask is empty"
            return
        holes = [grow(candidate.mask, self.settings.hole_growth) for candidate in trace.candidates]
        separations = []
        for rank, candidate in enumerate(trace.candidates):
            background = self._background(trace, candidate.mask, holes[rank])
            if background is None:
                return
            score = None
            if self.judges and len(trace.candidates) > 1:
                with self._judging:
                    evidence = self.judges.evidence(trace.photo, candidate.mask, background, trace.label)
                score = candidate_score(float(candidate.mask.mean()), rank, len(trace.candidates), *evidence)
            separations.append(
                Separation(candidate.mask, background, candidate.prompt, candidate.score, score, candidate.doubt)
            )
        best = int(np.argmax([separation.choice_score or 0 for separation in separations]))
        chosen = separations[best]
        if self.judges and self.settings.check_backgrounds:
            with self._judging:
                class_left = self.judges.class_left(trace.photo, chosen.mask, chosen.background, trace.label)
            chosen = replace(chosen, class_left=class_left)
        trace.hole = holes[best]
        trace.separation = chosen

    def _background(self, trace: Trace, mask: np.ndarray, hole: np.ndarray) -> np.ndarray | None:
        """Returns the painted photo. If LaMa fails on this photo alone, it becomes a miss."""
        paint = self.paint
        if self.settings.infill == "attentive_eraser":  # the one infill that needs more than the hole
            paint = partial(paint, mask=mask)
        with self._painting:
            try:
                return paint_hole(paint, trace.key, trace.photo, hole)
            except (RuntimeError, torch.jit.Error) as error:
                cause = str(error).rpartition("Error: ")[2].partition("\n")[0]  # TorchScript puts its traceback first
                # A miss is kept for good, so it must be the photo's fault, and not that of the machine or the weights.
                if self.settings.infill not in ("lama", "simple_lama") or re.search("(?i)memory|alloc", cause):
                    raise
                paint(np.zeros((64, 64, 3), np.uint8), np.eye(64, dtype=bool))  # raises if LaMa fails on every photo
        trace.miss = f"LaMa failed on it ({cause})"
        warnings.warn(f"{trace.key} is a miss: {trace.miss}", stacklevel=1)
        return None


def weights_to_load(settings: Segmentation, detecting: bool) -> dict[str, Callable[[], object]]:
    """Returns the name of each set of weights that the stage will load, with a call that loads it on the CPU."""
    cpu = torch.device("cpu")
    loaders: dict[str, Callable[[], object]] = {}
    if not callable(settings.infill) and settings.infill not in PLAIN_INFILLS:
        name = settings.infill_weights if settings.infill == "attentive_eraser" else settings.infill
        loaders[name] = partial(painter, settings, cpu)
    if detecting:
        loaders[settings.detector_weights] = lambda: DETECTORS[settings.detector](settings, cpu)
        loaders[settings.segmenter_weights] = lambda: SEGMENTERS[settings.segmenter](settings, cpu)
    if detecting and settings.boxes == "weighed":
        loaders[PATCH_MODEL] = partial(PatchModel, cpu)
    if settings.check_backgrounds or (detecting and settings.candidates > 1):
        for judge in settings.judges:
            loaders[judge] = partial(load_classifier, judge)
    return loaders


def find_mask(find: MaskFinder, key: str, photo: np.ndarray, class_name: str, mask_value: int | None) -> np.ndarray:
    """Returns the mask that ``find`` gives for a photo, as bool [H, W]. It is empty if ``find`` gives None."""
    call = _Call("mask finder", find, key)
    result = call.run(photo.copy(), class_name)
    height, width = photo.shape[:2]
    if result is None:
        return np.zeros((height, width), bool)
    values = call.as_array(result)
    if _without_ones(values.shape) != _without_ones((height, width)):
        raise call.fault(f"the shape {values.shape}", f"a mask of the photo's height and width, {(height, width)}")
    values = values.reshape(height, width)
    if mask_value is not None:
        return values == mask_value
    mask = values != 0
    marks = values[mask]
    if not ((marks == 1).all() or (marks == 255).all()):
        raise call.fault(_span(values), "only True and False, 0 and 1, or 0 and 255, as `scores > 0.5` does")
    return mask


def paint_hole(paint: Callable, key: str, photo: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Returns the background that ``paint`` makes of a photo, as uint8 [H, W, 3]."""
    call = _Call("infill", paint, key)
    result = call.run(photo.copy(), hole.copy())
    if isinstance(result, Image.Image):
        result = result.convert("RGB")
    values = call.as_array(result)
    if values.shape[:-3] == (1,):  # a batch of one
        values = values[0]
    if values.shape != photo.shape and values.shape == (3, *hole.shape):  # as PyTorch lays a picture out
        values = values.transpose(1, 2, 0)
    if values.shape != photo.shape:
        raise call.fault(f"the shape {values.shape}", f"a picture of the photo's shape, {photo.shape}")
    if values.dtype == bool:
        raise call.fault("the dtype bool", "a picture of the dtype uint8")
    if values.dtype == np.uint8:
        return values.copy()
    runs_to_one = values.dtype.kind == "f" and values.max() < _NEARLY_BLACK <= photo.max()
    levels = np.round(255 * values if runs_to_one else values)
    if not (levels.min() >= 0 and levels.max() <= 255):  # which NaN fails too
        raise call.fault(_span(values), "values from 0 to 255, or floats from 0 to 1")
    return levels.astype(np.uint8)


class _Call:
    """One call of a function for one photo. Whatever goes wrong names both."""

    def __init__(self, role: str, function: Callable, key: str) -> None:
        self.function = function
        self.title = f"{role} {function_name(function)}"
        self.key = key

    def run(self, *arguments: Any) -> Any:
        try:
            return self.function(*arguments)
        except Exception as error:
            error.add_note(f"This happened in the {self.title}, on the photo {self.key}.")
            raise

    def as_array(self, result: Any) -> np.ndarray:
        """Returns an array, a tensor or a Pillow image as an array of numbers."""
        if isinstance(result, torch.Tensor):
            tensor = result.detach().cpu()
            result = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
        if not isinstance(result, np.ndarray | Image.Image):
            returned = "None" if result is None else f"a {type(result).__name__}"
            raise self.fault(returned, "an array, a tensor or a Pillow image")
        values = np.asarray(result)
        if values.dtype.kind not in "biuf":
            raise self.fault(f"the dtype {values.dtype}", "real numbers")
        return values

    def fault(self, returned: str, wanted: str) -> InputError:
        return InputError(f"For the photo {self.key}, the {self.title} returned {returned}. It should return {wanted}.")


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    """A mask may come with a batch or a channel of one."""
    return [length for length in shape if length != 1]


def _span(values: np.ndarray) -> str:
    return f"values from {values.min():g} to {values.max():g}"
