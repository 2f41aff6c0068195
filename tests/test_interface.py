"""The package's folders import each other in one direction, and the command starts without PyTorch."""

import ast
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "nbsupport"
ORDER = ["plumbing", "photos", "llb", "models", "store", "segment", "recombine", "runs", "train", "measure", "show"]
ORDER += ["cli"]


def imports():
    """Yields (file, module, name) for all that the package takes from itself. Its public names come from anywhere."""
    for path in sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}):
        file = path.relative_to(PACKAGE)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("nbsupport"):
                yield from ((file, node.module, alias.name) for alias in node.names)
            if isinstance(node, ast.Import):
                yield from ((file, alias.name, "") for alias in node.names if alias.name.startswith("nbsupport."))


def test_a_folder_imports_only_from_those_before_it():
    wrong = []
    for file, module, name in imports():
        importer = file.parts[0]
        imported = f"{module}.{name}".split(".")[1]
        if imported not in ORDER[: ORDER.index(importer) + 1]:
            wrong.append(f"{file} imports {module}")
    assert wrong == []


def test_no_file_imports_a_private_name():
    assert [f"{file}: {name}" for file, _, name in imports() if name.startswith("_")] == []


def test_neither_the_package_nor_its_help_imports_pytorch():
    code = "import sys, nbsupport.cli.main; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
