"""Reads from the source of a notebook's cells which parameters they set."""

import ast
import re
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from typing import Any

DECLARED = "# Parameters:"  # how the notebook's own cell begins
_INJECTED = "# Parameters\n"  # how the cell that papermill adds begins


def is_injected(source: str) -> bool:
    return source.lstrip().startswith(_INJECTED)


def statements(source: str) -> list[ast.stmt]:
    """Returns the cell's statements, without IPython's ``%`` and ``!`` lines. A cell that cannot run has none."""
    for python in (source, re.sub(r"(?m)^([ \t]*)[%!].*", r"\1pass", source)):
        try:
            return ast.parse(python.lstrip()).body
        except SyntaxError:
            continue
    return []


def assignments(source: str) -> dict[str, Any]:
    """Returns each name that the cell assigns with its value, or with ``...`` where that is more than a literal."""
    values: dict[str, Any] = {}
    for statement in statements(source):
        _collect(statement, values)
    return values


def _collect(node: ast.AST, values: dict[str, Any]) -> None:
    if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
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
    return [each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, use)]


def names_read(source: str) -> set[str]:
    """Returns the names whose values the cell uses."""
    return {name for statement in statements(source) for name in _names(statement, ast.Load)}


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
        count = sum(bool(get_close_matches(name, names, cutoff=0.8)) for name in assignments(source))
        if count > len(names) / 2 and names:
            return index
        if count and last_setting_any is None and "check_parameters(" not in source:
            last_setting_any = index
    if last_setting_any is None and names:  # its comment may have been cut down to that of papermill's cell
        return max((index for index, source in enumerate(history) if is_injected(source)), default=None)
    return last_setting_any
