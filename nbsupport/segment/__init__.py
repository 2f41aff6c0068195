"""The offline stage: prompts, boxes, masks, infill and the choice among candidates. Start at ``build.py``."""

from typing import TYPE_CHECKING

from nbsupport.plumbing import on_first_use

if TYPE_CHECKING:
    from nbsupport.segment.build import build_store, preset_to_go_on_with, trace_photos
    from nbsupport.segment.settings import get_segmentation
    from nbsupport.segment.variants import vary_store

__all__ = ["build_store", "get_segmentation", "preset_to_go_on_with", "trace_photos", "vary_store"]

__getattr__ = on_first_use(__file__)
