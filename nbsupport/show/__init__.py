"""Figures and widgets. They ask the other folders for every number."""

from nbsupport.show.biases import (
    attribution_overlays,
    background_arrows,
    bias_widget,
    centre_grids,
    centre_probe_grids,
    condition_sheet,
    focus_bars,
    leaning_examples,
    probe_figure,
    save_report,
    size_curves,
    size_probe_curves,
)
from nbsupport.show.canvas import picture_sheet
from nbsupport.show.explorer import object_explorer
from nbsupport.show.maps import centroid_explorer, centroid_maps, map_panels, pair_explorer
from nbsupport.show.objects import explanation_figure, object_galleries, object_maps
from nbsupport.show.results import LiveCurves, arm_bars, as_markdown, save_tables
from nbsupport.show.samples import recombination_widget, sample_sheet, schedule_plot, study_sheet
from nbsupport.show.scenes import class_photos, contact_sheet, infill_sheet, review_widget, trace_steps
from nbsupport.show.shortcuts import context_sheet, group_dots, save_result, swap_examples
from nbsupport.show.web_page import photo_counts

__all__ = [
    "LiveCurves",
    "arm_bars",
    "as_markdown",
    "attribution_overlays",
    "background_arrows",
    "bias_widget",
    "centre_grids",
    "centre_probe_grids",
    "centroid_explorer",
    "centroid_maps",
    "class_photos",
    "condition_sheet",
    "contact_sheet",
    "context_sheet",
    "explanation_figure",
    "focus_bars",
    "group_dots",
    "infill_sheet",
    "leaning_examples",
    "map_panels",
    "object_explorer",
    "object_galleries",
    "object_maps",
    "pair_explorer",
    "picture_sheet",
    "probe_figure",
    "recombination_widget",
    "review_widget",
    "sample_sheet",
    "photo_counts",
    "save_result",
    "swap_examples",
    "save_report",
    "save_tables",
    "schedule_plot",
    "size_curves",
    "size_probe_curves",
    "study_sheet",
    "trace_steps",
]
