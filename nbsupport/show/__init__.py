"""Figures and widgets. They ask the other folders for every number."""

from nbsupport.show.bias_widget import bias_widget, probe_figure
from nbsupport.show.biases import (
    attribution_overlays,
    background_arrows,
    centre_grids,
    condition_sheet,
    focus_bars,
    leaning_examples,
    save_report,
    size_curves,
)
from nbsupport.show.curves import LiveCurves
from nbsupport.show.explanations import explanation_figure
from nbsupport.show.explorer import object_explorer
from nbsupport.show.exports import as_markdown, save_tables
from nbsupport.show.llb_results import sweep_curves
from nbsupport.show.map_explorers import centroid_explorer, pair_explorer
from nbsupport.show.maps import centroid_maps, changed_photos, class_photos, pair_panels, patch_panels
from nbsupport.show.objects import class_histograms, object_galleries, object_maps, object_statistics
from nbsupport.show.probes import centre_probe_grids, size_probe_curves
from nbsupport.show.recombination_widget import recombination_widget
from nbsupport.show.review import review_widget
from nbsupport.show.samples import sample_sheet, schedule_plot
from nbsupport.show.scenes import contact_sheet, evidence_plot, store_statistics, trace_steps, worst_scenes
from nbsupport.show.shortcut_result import save_result
from nbsupport.show.shortcuts import group_dots, swap_examples
from nbsupport.show.studies import arm_bars, infill_sheet, position_clouds, study_sheet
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
    "changed_photos",
    "class_histograms",
    "class_photos",
    "condition_sheet",
    "contact_sheet",
    "evidence_plot",
    "explanation_figure",
    "focus_bars",
    "group_dots",
    "infill_sheet",
    "leaning_examples",
    "object_explorer",
    "object_galleries",
    "object_maps",
    "object_statistics",
    "pair_explorer",
    "pair_panels",
    "patch_panels",
    "position_clouds",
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
    "store_statistics",
    "study_sheet",
    "sweep_curves",
    "trace_steps",
    "worst_scenes",
]
