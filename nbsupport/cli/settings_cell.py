"""Checks a job's settings by running, in this process, the cell in which its notebook builds them."""

import contextlib
import os
from typing import Any

from papermill.translators import translate_parameters

from nbsupport.cli.code import unknown_code
from nbsupport.cli.jobs import Job
from nbsupport.plumbing.errors import InputError
from nbsupport.runs.cells import read_cells, without_magics
from nbsupport.runs.project import STARTED_IN

TAG = "settings"  # of a cell that only imports, checks and builds settings, and does not touch the disk


def check_settings(job: Job) -> str | None:
    """Raises the notebook's own error for a wrong setting. Returns why the cell was not run, if it could not be."""
    cells = [cell for cell in read_cells(job.notebook) if cell.kind == "code"]
    position = next((number for number, cell in enumerate(cells) if TAG in cell.tags), None)
    if position is None:
        return None
    if position != 1:
        return f"the cell tagged {TAG} is not the second code cell"
    parameter_cell, settings_cell = cells[0].source, cells[1].source
    if code := unknown_code([parameter_cell, settings_cell]):
        return f"they rest on other code ({code})"

    parameters = job.parameters | {STARTED_IN: os.getcwd()}
    injected_cell = translate_parameters("python3", "python", parameters)
    namespace: dict[str, Any] = {"__name__": "__main__", "In": []}
    try:
        with contextlib.chdir(os.getcwd()):  # check_parameters may change the folder
            for source in (parameter_cell, injected_cell, settings_cell):
                namespace["In"].append(source)
                exec(without_magics(source), namespace)
    except InputError:
        raise
    except Exception as error:  # the job would stop with it too
        raise InputError(f"{job.notebook} stops with {type(error).__name__}: {error}") from error
    return None
