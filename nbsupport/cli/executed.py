"""The executed notebooks in an output folder. Nothing here replaces what a user wrote."""

import os
from itertools import count
from pathlib import Path
from typing import Any

import nbformat

from nbsupport.cli.jobs import Job
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import digest

_ADDED_ON_FAILURE = "papermill-error-cell-tag"
_INJECTED = "injected-parameters"


def read_notebook(path: Path) -> Any:
    """Returns the notebook, or None if there is none that can be read."""
    try:
        return nbformat.read(path, as_version=4)
    except (OSError, ValueError, AttributeError, TypeError, nbformat.ValidationError):
        return None


def seal_of(notebook: Any) -> dict[str, Any]:
    """Returns what ``nbsupport run`` noted in the notebook, which is nothing for any other."""
    return notebook.metadata.get("nbsupport", {}) if notebook else {}


def is_whole(notebook: Any) -> bool:
    """Returns whether the notebook ran to its end."""
    return "outputs" in seal_of(notebook)


def cells_digest(notebook: Any, without: tuple[str, ...] = (_ADDED_ON_FAILURE,)) -> str:
    """Returns a hash of the text of the cells, but for those with one of the tags ``without``."""
    cells = [cell for cell in notebook.cells if set(without).isdisjoint(cell.metadata.get("tags", []))]
    return digest([cell.source for cell in cells])


def is_edited(notebook: Any, job: Job) -> bool:
    """Returns whether someone may have changed the cells of an executed notebook."""
    if "cells" in seal_of(notebook):
        return seal_of(notebook)["cells"] != cells_digest(notebook)
    # The first release did not note its cells, so they can only be held against the project's notebook.
    added = (_ADDED_ON_FAILURE, _INJECTED)
    source = read_notebook(job.notebook)
    return source is None or cells_digest(notebook, without=added) != cells_digest(source, without=added)


def check_destination(job: Job) -> None:
    """Refuses a job whose executed notebook would take the place of a file of the user's."""
    advice = "Choose another output folder, such as outputs/mine, with --out or output_dir."
    if os.path.realpath(job.executed.parent) == os.path.realpath(job.notebook.parent):
        raise InputError(f"The executed notebooks would go to {job.executed.parent}, among the project's own. {advice}")
    if os.path.lexists(job.executed) and not _is_executed_copy(job.executed):
        raise InputError(f"{job.executed} is not a notebook that nbsupport executed, and would be lost. {advice}")


def _is_executed_copy(path: Path) -> bool:
    notebook = read_notebook(path)
    if notebook is None or path.is_symlink():
        return False
    papermill = notebook.metadata.get("papermill", {})  # all that the first release left in a notebook that failed
    executed_from_another = papermill.get("input_path") != papermill.get("output_path")
    return bool(seal_of(notebook)) or executed_from_another


def keep_if_edited(path: Path, job: Job) -> None:
    """Moves a notebook that was edited after its execution to a name of its own, before ``path`` is written."""
    notebook = read_notebook(path)
    if notebook is None or not is_edited(notebook, job):
        return
    names = (job.executed.with_name(f"{job.name}~kept{number}.ipynb") for number in count(1))
    kept = next(name for name in names if not os.path.lexists(name))
    path.rename(kept)
    print(f"{path} may hold changes of yours, and is kept as {kept}.", flush=True)
