"""The offline stage: prompts, boxes, masks, infill and the choice among candidates."""

from nbsupport.segment.build import build_store, trace_photos
from nbsupport.segment.settings import get_segmentation
from nbsupport.segment.variants import vary_store

__all__ = ["build_store", "get_segmentation", "trace_photos", "vary_store"]
