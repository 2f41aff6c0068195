"""A notebook's parameters and their types, and run records."""

from typing import TYPE_CHECKING

from nbsupport.plumbing import on_first_use

if TYPE_CHECKING:
    from nbsupport.plumbing.checks import (
        BatchSize,
        Count,
        Draws,
        Epochs,
        Natural,
        Nodes,
        Precision,
        Processes,
        Share,
        Side,
        Steps,
        Workers,
    )
    from nbsupport.runs.parameters import (
        Alpha,
        Figures,
        Gigabytes,
        Head,
        Method,
        Renderer,
        Seeds,
        check_parameters,
        project_path,
    )
    from nbsupport.runs.records import Run, accuracy_table, copy_records, load_experiment, save_experiment

__all__ = [
    "Alpha",
    "BatchSize",
    "Count",
    "Draws",
    "Epochs",
    "Figures",
    "Gigabytes",
    "Head",
    "Method",
    "Natural",
    "Nodes",
    "Precision",
    "Processes",
    "Renderer",
    "Run",
    "Seeds",
    "Share",
    "Side",
    "Steps",
    "Workers",
    "accuracy_table",
    "check_parameters",
    "copy_records",
    "load_experiment",
    "project_path",
    "save_experiment",
]

__getattr__ = on_first_use(__file__)
