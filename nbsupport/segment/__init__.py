"""The offline stage: prompts, boxes, masks, infill and the choice among candidates. Start at ``build.py``."""

from nbsupport.segment.build import build_store, preset_to_go_on_with, trace_photos
from nbsupport.segment.settings import get_segmentation
from nbsupport.segment.variants import vary_store

__all__ = ["build_store", "get_segmentation", "preset_to_go_on_with", "trace_photos", "vary_store"]
