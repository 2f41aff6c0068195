"""Checked notebook parameters, and run records."""

from nbsupport.runs.experiments import copy_records, load_experiment, save_experiment
from nbsupport.runs.parameters import check_parameters
from nbsupport.runs.project import project_path
from nbsupport.runs.records import Run, accuracy_table

__all__ = [
    "Run",
    "accuracy_table",
    "check_parameters",
    "copy_records",
    "load_experiment",
    "project_path",
    "save_experiment",
]
