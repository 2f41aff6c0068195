"""What every folder needs: errors, checked settings, files, seeds, devices, processes, and the rule for reuse."""

import ast
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any


def on_first_use(init_file: str) -> Callable[[str], Any]:
    """Returns a ``__getattr__`` for a package, which imports each name when it is first asked for.

    The names are those that its ``__init__`` imports under ``if TYPE_CHECKING``. So the command line can check a
    folder's settings without waiting for PyTorch.
    """
    statements = ast.walk(ast.parse(Path(init_file).read_bytes()))
    imports = [node for node in statements if isinstance(node, ast.ImportFrom)]
    modules = {alias.name: str(node.module) for node in imports for alias in node.names}

    def load(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"{Path(init_file).parent.name} has no attribute {name!r}")
        return getattr(import_module(modules[name]), name)

    return load
