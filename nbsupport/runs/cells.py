"""Reads a notebook's cells, and from their source which parameters they set."""

import ast
import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from nbsupport.plumbing.errors import InputError

DECLARED = "# Parameters:"  # how the notebook's own cell begins
_INJECTED = "# Parameters\n"  # how the cell that papermill adds begins


@dataclass(frozen=True)
class Cell:
    kind: str  # code or markdown
    source: str
    tags: list[str]


def read_cells(notebook: Path) -> list[Cell]:
    """Returns the cells of a notebook's file."""
    try:
        cells = json.loads(notebook.read_bytes())["cells"]
        return [Cell(cell["cell_type"], "".join(cell["source"]), cell["metadata"].get("tags", [])) for cell in cells]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"Cannot read the notebook {notebook}: {error}") from error


def cell_sources(notebook: Path, kind: str | None = None) -> list[str]:
    """Returns the text of the notebook's cells, or of those of one kind, such as ``code``."""
    return [cell.source for cell in read_cells(notebook) if kind in (None, cell.kind)]


def is_injected(source: str) -> bool:
    """Returns whether this is the cell that papermill added."""
    return source.lstrip().startswith(_INJECTED)


def without_magics(source: str) -> str:
    """Returns the cell as plain Python, with ``pass`` for IPython's ``%`` and ``!`` lines."""
    try:
        ast.parse(source.lstrip())
    except SyntaxError:
        source = re.sub(r"(?m)^([ \t]*)[%!].*", r"\1pass", source)
    return source.lstrip()


def parse(source: str) -> ast.Module:
    """Returns the cell's syntax tree, which is empty if the cell cannot run."""
    try:
        return ast.parse(without_magics(source))
    except SyntaxError:
        return ast.parse("")


def assignments(source: str) -> dict[str, Any]:
    """Returns each name that the cell assigns with its value, or with ``...`` where that is more than a literal."""
    values: dict[str, Any] = {}
    _collect(parse(source), values)
    return values


def _collect(node: ast.AST, values: dict[str, Any]) -> None:
    if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        for target in targets:
            if isinstance(target, ast.Name):
                values[target.id] = _literal(node.value)
            else:
                values |= dict.fromkeys(_names(target, ast.Store), ...)
    elif not isinstance(node, ast.FunctionDef | ast.ClassDef):
        for child in ast.iter_child_nodes(node):
            _collect(child, values)


def _literal(node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return ...


def _names(node: ast.AST, use: type) -> list[str]:
    return [part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, use)]


def names_read(source: str) -> set[str]:
    """Returns the names whose values the cell uses."""
    return set(_names(parse(source), ast.Load))


def find_parameter_cell(history: Sequence[str], names: Collection[str]) -> int | None:
    """Returns where in ``history`` the parameter cell last ran, or None if it has not.

    It is known by its first comment or, without that, by setting most of ``names``, perhaps misspelt. If no cell is,
    it is the last that sets any of them.
    """
    last_setting_any = None
    for index, source in reversed(list(enumerate(history))):
        if source.lstrip().startswith(DECLARED):
            return index
        if is_injected(source):
            continue
        recognised = [name for name in assignments(source) if get_close_matches(name, names, cutoff=0.8)]
        if len(recognised) > len(names) / 2:
            return index
        if recognised and last_setting_any is None and "check_parameters(" not in source:
            last_setting_any = index
    if last_setting_any is None and names:  # its comment may have been cut down to that of papermill's cell
        return max((index for index, source in enumerate(history) if is_injected(source)), default=None)
    return last_setting_any
