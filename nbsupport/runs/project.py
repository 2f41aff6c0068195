"""Finds the folder from which a notebook's relative paths are read."""

import json
from pathlib import Path

from nbsupport.photos.builtin import BUILT_IN
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike

STARTED_IN = "_started_in"  # the parameter in which `nbsupport run` tells a notebook its working directory


def project_path(path: PathLike) -> Path:
    """Returns a relative path as it is read from the project's root, also where Jupyter has started a notebook.

    That is ``notebooks/`` in the project, or the folder of that name in an output folder.
    """
    given = Path(str(path)).expanduser()
    here = Path.cwd()
    if here.name != "notebooks" or given.is_absolute():
        return given
    if project := _project_that_executed_into(here):
        is_built_in = str(given) in BUILT_IN and not (project / given).exists()
        return given if is_built_in else project / given
    return given if given.exists() else ".." / given


def folder_to_return_to(kernel_folder: Path, output_dir: PathLike | None, started_in: str | None) -> Path | None:
    """Returns the folder in which an executed notebook with these parameters was started, or None if it is unknown."""
    project = _started_from(kernel_folder, output_dir, started_in)
    if project is None and started_in:
        project = Path(started_in)
    if project and not project.is_dir():
        raise InputError(
            f"This notebook was executed in {project}, which is not there now. Its relative paths are read from that "
            f"folder: set {STARTED_IN}, in the cell that papermill added, to where the project is."
        )
    return project


def _started_from(folder: Path, output_dir: PathLike | None, started_in: str | None) -> Path | None:
    """Returns the folder from which ``output_dir/notebooks`` leads to ``folder``, or None if there is none."""
    if output_dir is None:
        return None
    executed_in = Path(output_dir).expanduser() / "notebooks"
    if started_in and (started_in / executed_in).resolve() == folder:
        return Path(started_in)
    depth = len(executed_in.parts)
    if not executed_in.is_absolute() and folder.parts[-depth:] == executed_in.parts:
        return folder.parents[depth - 1]  # the project was moved with its outputs, or plain papermill ran it
    return None


def _project_that_executed_into(folder: Path) -> Path | None:
    """Returns the project from which a notebook was executed into this folder, or None if none was."""
    for path in sorted(folder.glob("*.ipynb")):
        try:
            parameters = json.loads(path.read_bytes())["metadata"]["papermill"]["parameters"]
        except (OSError, ValueError, KeyError, TypeError):
            continue
        if project := _started_from(folder, str(parameters.get("output_dir")), parameters.get(STARTED_IN)):
            return project
    return None
