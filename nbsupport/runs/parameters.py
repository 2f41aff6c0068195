"""Checks a notebook's parameters before any work, however the notebook was started."""

import os
import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from numbers import Number
from pathlib import Path
from typing import Any

from nbsupport.plumbing.errors import InputError, unknown_name
from nbsupport.runs.cells import DECLARED, assignments, find_parameter_cell, is_injected, names_read
from nbsupport.runs.experiments import experiment_path
from nbsupport.runs.parameter_types import Parameter
from nbsupport.runs.project import STARTED_IN, folder_to_return_to
from nbsupport.runs.shipped import DEFAULTS, shipped_parameters


def check_parameters(
    namespace: dict[str, Any], notebook: str | None = None, /, *, added: Sequence[str] = (), **choices: list[str]
) -> None:
    """Call with ``globals()``. Refuses unknown names in the parameter cell, and gives each value its type.

    ``notebook`` names the shipped notebook whose parameters these are, and ``added`` lists those that you have added
    to them. One whose line was deleted gets its default. Without ``notebook``, the parameter cell itself says which
    parameters there are, and its values give their types.

    ``choices`` lists the right values of parameters that the notebook would otherwise not use until late.

    In an executed notebook, it also returns to the folder in which that was executed, so that relative paths mean
    what they meant then.
    """
    shipped = shipped_parameters(notebook) if notebook else {}
    history = list(namespace.get("In", []))
    position = find_parameter_cell(history, shipped)
    if position is None:
        raise InputError(f"Run the notebook's first code cell, which begins with {DECLARED!r}, before this one.")
    cell, *later_cells = history[position:]
    written = assignments(cell)
    injected_cells = [source for source in later_cells if is_injected(source)]
    injected = assignments(injected_cells[-1]) if injected_cells else {}

    if not notebook:
        added = list(written)
    elif isinstance(added, str):
        added = [added]
    parameters = {name: Parameter.like(name, written.get(name, ...)) for name in added}
    parameters.update(shipped)
    _check_names(written.keys() - names_read(cell), parameters, notebook)  # what the cell itself uses is no slip
    _check_names(injected, parameters, notebook)

    assigned = set(written)
    for source in later_cells:
        assigned.update(assignments(source))
    for name, parameter in parameters.items():
        if name in shipped and name not in assigned:
            namespace[name] = parameter.default  # the kernel may still hold the value of the deleted line
        if name not in namespace:
            raise InputError(f"The parameter {name} has no value. Set it in the first code cell, and run that.")
        _warn_of_a_number_for_text(parameter, namespace[name])
        namespace[name] = parameter.convert(namespace[name])
    if "experiment" in parameters:
        experiment_path("", namespace["experiment"])  # refuses a name that no file can have
    for name, allowed in choices.items():
        if namespace[name] not in allowed:
            raise unknown_name(name, namespace[name], allowed)
    if injected:
        kernel_folder = namespace.setdefault("_kernel_folder", Path.cwd())  # the same if this cell runs again
        if project := folder_to_return_to(kernel_folder, namespace.get("output_dir"), injected.get(STARTED_IN)):
            os.chdir(project)


def named_notebook(sources: Sequence[str]) -> str | None:
    """Returns the shipped notebook that these code cells name to ``check_parameters``, or None if they name none."""
    call = re.search(r"check_parameters\(\s*globals\(\),\s*[\"'](\w+)", "\n".join(sources))
    return call[1] if call else None


def declared_parameters(sources: Sequence[str], stem: str) -> dict[str, Parameter]:
    """Returns the parameters of a notebook with these code cells, with the defaults that its parameter cell has now.

    Their types are those of the shipped notebook that it names to ``check_parameters``, or else is named after.
    """
    if notebook := named_notebook(sources):
        shipped = shipped_parameters(notebook)
        parameters = dict(shipped)  # one whose line was deleted has its default
    else:
        shipped = shipped_parameters(stem) if stem in DEFAULTS else {}
        parameters = {}
    first_cell = sources[0] if sources else ""
    cell = next((source for source in sources if source.lstrip().startswith(DECLARED)), first_cell)
    for name, default in assignments(cell).items():
        parameters[name] = replace(shipped[name], default=default) if name in shipped else Parameter.like(name, default)
    return parameters


def _check_names(names: Collection[str], parameters: Mapping[str, Parameter], notebook: str | None) -> None:
    for name in sorted(names):
        if name in parameters or name.startswith("_"):
            continue
        if name == "variants":
            raise InputError("A file with variants is for `nbsupport run`, which gives each to papermill in turn.")
        message = str(unknown_name("parameter", name, parameters))
        if notebook:
            call = f'check_parameters(globals(), "{notebook}", added=["{name}"])'
            message += f" To add a parameter of your own, set it in the first code cell and name it here: {call}"
        raise InputError(message)


def _warn_of_a_number_for_text(parameter: Parameter, value: Any) -> None:
    """Warns, since the typed text is lost: papermill's ``-p`` turns 007 into 7, and Python turns 1.10 into 1.1."""
    if parameter.hint is str and isinstance(value, Number):
        warnings.warn(
            f"{parameter.name} is text, but came as the number {value}, and is taken as '{value}'. To keep text as it "
            "is typed, put it in quotation marks, or give it to papermill with -r in place of -p.",
            stacklevel=3,
        )
