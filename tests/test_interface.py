"""The public names, which later releases must keep, and the one direction in which the folders import each other."""

import ast
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = ["plumbing", "identity", "photos", "llb", "models", "store", "segment", "recombine", "gpu_renderer", "runs"]
FOLDERS += ["train", "export", "measure", "show", "cli"]
PUBLIC = dict(line.split(": ") for line in (ROOT / "tests" / "public_names.txt").read_text().splitlines())


def imports(source):
    """(module, name) for everything that the code takes from the package."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("nbsupport"):
            yield from ((node.module, alias.name) for alias in node.names)
        if isinstance(node, ast.Import):
            yield from ((alias.name, "") for alias in node.names if alias.name.startswith("nbsupport."))


@pytest.mark.parametrize("name", ["nbsupport", *(f"nbsupport.{folder}" for folder in FOLDERS)])
def test_the_public_names_are_the_pinned_ones(name):
    module = import_module(name)
    names = getattr(module, "__all__", [])
    assert sorted(names) == sorted(PUBLIC.get(name, "").split())
    assert all(hasattr(module, each) for each in names)


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_imports_only_public_names(path):
    source = "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code")
    assert [pair for pair in imports(source) if pair[1] not in PUBLIC.get(pair[0], "").split()] == []


def test_a_folder_imports_only_from_those_before_it():
    def rank(part):
        """The package's own public names come last."""
        return [*FOLDERS, part].index(part)

    wrong = [
        f"{path.relative_to(ROOT)} imports {module}"
        for path in (ROOT / "nbsupport").rglob("*.py")
        if path != ROOT / "nbsupport" / "__init__.py"
        for module, name in imports(path.read_text())
        if rank(f"{module}.{name}".split(".")[1]) > rank(path.relative_to(ROOT).parts[1])
    ]
    assert wrong == []


def test_no_folder_reaches_for_the_private_members_of_another():
    folders = [path.parent for path in (ROOT / "nbsupport").rglob("__init__.py")]
    defined, used = {folder: set() for folder in folders}, []
    for folder in folders:
        for path in folder.glob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.FunctionDef | ast.ClassDef):
                    defined[folder].add(node.name)
                elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
                    defined[folder].add(node.id if isinstance(node, ast.Name) else node.attr)
                elif isinstance(node, ast.Attribute | ast.alias):
                    used.append((path, node.name if isinstance(node, ast.alias) else node.attr))
    private = {name for names in defined.values() for name in names if re.match("_[^_]", name)}
    assert [f"{path.name}: {name}" for path, name in used if name in private - defined[path.parent]] == []


def test_neither_the_package_nor_its_help_imports_pytorch():
    code = "import sys, nbsupport.cli.main; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
