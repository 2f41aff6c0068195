"""The code that a job runs besides its notebook's cells."""

import ast
import hashlib
import re
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from nbsupport.cli.signature import signature
from nbsupport.runs.cells import parse
from nbsupport.runs.records import versions

_PACKAGE = Path(__file__).parents[1]
_RUNS_OTHER_CODE = re.compile(
    r"^[ \t]*(?:!|%%?(?:run|load|aimport|bash|sh|script)\b)\S*"
    r"|(?<![\w.])(?:exec|__import__)\("
    r"|\b(?:importlib|runpy|subprocess|sys\.path|os\.system|hub\.load)\b",
    re.MULTILINE,
)


def package_digest() -> str:
    """Returns a hash of this package's files, which change under one version number while it is worked on."""
    summary = hashlib.sha256()
    for file in sorted(_PACKAGE.rglob("[!.]*.*")):
        name = file.relative_to(_PACKAGE)
        if file.is_file() and name.parts[0] != "project" and "__pycache__" not in name.parts:
            summary.update(bytes(name) + file.read_bytes())
    return summary.hexdigest()[:16]


def libraries(cells: list[str]) -> dict[str, str]:
    """Returns the versions of the main libraries, and a signature of each installed one that the cells import."""
    states = {}
    for name in _imports(cells):
        if file := _installed_file(name):
            states[name] = signature(file)
    states.update(versions())
    del states["platform"]  # the nodes of a cluster may differ in that
    return states


def unknown_code(cells: list[str]) -> str | None:
    """Returns what in the cells runs code whose changes cannot be seen, such as ``import mine``; or else None."""
    for name in _imports(cells):
        if not _installed_file(name):
            return f"import {name}"
    match = _RUNS_OTHER_CODE.search("\n".join(cells))
    return match[0].strip() if match else None


def _imports(cells: list[str]) -> list[str]:
    """Returns the top-level names of the imported modules, without this package and Python's own."""
    modules = []
    for cell in cells:
        for node in ast.walk(parse(cell)):
            if isinstance(node, ast.Import):
                modules += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module:
                modules.append(node.module)
    names = {module.partition(".")[0] for module in modules} - {"nbsupport"}
    return sorted(name for name in names if name not in sys.stdlib_module_names or _lies_here(name))


def _lies_here(name: str) -> bool:
    """Returns whether the kernel will find a module of that name in its working directory."""
    module = PathFinder.find_spec(name, [str(Path.cwd())])
    return module is not None and module.origin is not None


def _installed_file(name: str) -> Path | None:
    """Returns the first file of an installed library, and None for a module of the user's."""
    module = None if _lies_here(name) else find_spec(name)
    if module is None or module.origin is None:
        return None
    file = Path(module.origin)
    return file if "site-packages" in file.parts or "dist-packages" in file.parts else None
