"""Builds the back ends that a :class:`Segmentation` names. Each is imported only if it is used."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch

from nbsupport.models import load_classifier
from nbsupport.segment.plain_infill import PLAIN_INFILLS
from nbsupport.segment.settings import Segmentation

Painter = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]  # photo, hole, the object's mask -> background

_CLASSES = {
    "owlvit": "owlvit.OwlVit",
    "grounding_dino": "grounding_dino.GroundingDino",
    "groundingdino_py": "original_dino.OriginalDino",
    "sam": "sam.Sam",
    "sam2": "sam.Sam2",
    "segment_anything": "original_sam.OriginalSam",
    "lama": "lama.Lama",
    "simple_lama": "original_lama.OriginalLama",
    "attentive_eraser": "attentive_eraser.AttentiveEraser",
}


def back_end(name: str) -> Any:
    module, _, kind = _CLASSES[name].partition(".")
    return getattr(import_module(f"nbsupport.segment.{module}"), kind)


def painter(settings: Segmentation, device: torch.device) -> Painter:
    if settings.infill == "attentive_eraser":
        return back_end(settings.infill)(settings, device)
    infill = PLAIN_INFILLS.get(settings.infill) or back_end(settings.infill)(device)
    return lambda photo, hole, mask: infill(photo, hole)


def weights_to_load(settings: Segmentation, detecting: bool) -> dict[str, Callable[[], object]]:
    """Returns the name of each set of weights that the stage will load, with a call that loads it on the CPU."""
    cpu = torch.device("cpu")
    loaders: dict[str, Callable[[], object]] = {}
    if settings.infill not in PLAIN_INFILLS:
        name = settings.infill_weights if settings.infill == "attentive_eraser" else settings.infill
        loaders[name] = partial(painter, settings, cpu)
    if detecting:
        loaders[settings.detector_weights] = lambda: back_end(settings.detector)(settings, cpu)
        loaders[settings.segmenter_weights] = lambda: back_end(settings.segmenter)(settings, cpu)
    if detecting and settings.candidates > 1:
        for judge in settings.judges:
            loaders[judge] = partial(load_classifier, judge)
    return loaders
