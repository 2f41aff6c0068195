"""Builds the back ends that a :class:`Segmentation` names. Each is imported only if it is used."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import torch

from nbsupport.models import load_classifier
from nbsupport.segment import patch_features
from nbsupport.segment.plain_infill import PLAIN_INFILLS
from nbsupport.segment.settings import Segmentation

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
    """Returns the class of the back end with this name."""
    module, _, class_name = _CLASSES[name].partition(".")
    return getattr(import_module(f"nbsupport.segment.{module}"), class_name)


def painter(settings: Segmentation, device: torch.device) -> Callable:
    """Returns the infill as a function ``paint(photo, hole)``, with its weights loaded if it has any."""
    if callable(settings.infill):
        return settings.infill
    if settings.infill in PLAIN_INFILLS:
        return PLAIN_INFILLS[settings.infill]
    if settings.infill == "attentive_eraser":
        return back_end(settings.infill)(settings, device)
    return back_end(settings.infill)(device)


def weights_to_load(settings: Segmentation, detecting: bool) -> dict[str, Callable[[], object]]:
    """Returns the name of each set of weights that the stage will load, with a call that loads it on the CPU."""
    cpu = torch.device("cpu")
    loaders: dict[str, Callable[[], object]] = {}
    if not callable(settings.infill) and settings.infill not in PLAIN_INFILLS:
        name = settings.infill_weights if settings.infill == "attentive_eraser" else settings.infill
        loaders[name] = partial(painter, settings, cpu)
    if detecting:
        loaders[settings.detector_weights] = lambda: back_end(settings.detector)(settings, cpu)
        loaders[settings.segmenter_weights] = lambda: back_end(settings.segmenter)(settings, cpu)
    if detecting and settings.boxes == "weighed":
        loaders[patch_features.WEIGHTS] = partial(patch_features.PatchModel, cpu)
    if settings.check_backgrounds or (detecting and settings.candidates > 1):
        for judge in settings.judges:
            loaders[judge] = partial(load_classifier, judge)
    return loaders
