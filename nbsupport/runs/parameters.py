"""A notebook's parameters: declared once, in its annotated first cell, and checked by pydantic before any work.

The same declarations check a value from that cell, from papermill, from a preset and from ``-p``.
"""

import ast
import os
import re
import typing
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from numbers import Number
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import Field

from nbsupport.plumbing import checks
from nbsupport.plumbing.checks import Natural, Share, checked
from nbsupport.plumbing.errors import InputError, unknown_name
from nbsupport.plumbing.files import PathLike
from nbsupport.plumbing.texts import check_utf8, parse_yaml

# papermill reads no quotation marks or signs in an annotation, so limits and choices have names.
Seeds = Annotated[list[Natural], Field(min_length=1, max_length=1000)]
Figures = Annotated[int, Field(ge=1, le=200)]
Gigabytes = Annotated[float, Field(ge=0)]
Alpha = Share | Literal["held_out", "validation"]
Head = Literal["auto", "keep", "fit", "finetune"]
Method = Literal["auto", "head", "finetune"]
Renderer = Literal["cpu", "hybrid", "gpu"]

STARTED_IN = "_started_in"  # the parameter in which `nbsupport run` tells a notebook its working directory
_DECLARED = re.compile(r"\A\s*# Parameters:|^output_dir: ", re.MULTILINE)  # how the parameter cell is known
_INJECTED = "# Parameters\n"  # how the cell that papermill adds begins
_SPLITS = ("train", "val", "test")
_LONGEST_EXPERIMENT = 200  # in bytes


def check_parameters(namespace: dict[str, Any]) -> None:
    """Call with ``globals()``. Refuses misspelt names and wrong values, and gives each parameter its declared type.

    In an executed notebook, it also returns to the folder in which that was executed, so that relative paths mean
    what they meant then.
    """
    history = namespace.get("In", [])
    positions = [position for position, source in enumerate(history) if _DECLARED.search(source)]
    if not positions:
        raise InputError("Run the notebook's first code cell, which begins with '# Parameters:', before this one.")
    cell, *later_cells = history[positions[-1] :]
    parameters = declared_parameters(cell, later_cells, namespace)

    injected_cells = [source for source in later_cells if source.lstrip().startswith(_INJECTED)]
    injected = _assignments(_parse(injected_cells[-1])) if injected_cells else {}
    if "variants" in injected.keys() - parameters:
        raise InputError("A file with variants is for `nbsupport run`, which gives each to papermill in turn.")
    for name in injected:
        if name not in parameters and not name.startswith("_"):
            raise unknown_name("parameter", name, parameters)
    if overridden := [name for name in injected if name in parameters]:
        print(f"The cell that papermill added overrides the first. Edit these there: {', '.join(overridden)}.")

    for name in namespace.get("_parameters", {}).keys() - parameters:
        namespace.pop(name, None)  # its line is gone, and the kernel must not go on with the old value
    namespace["_parameters"] = parameters
    for name, parameter in parameters.items():
        if name not in namespace:
            raise InputError(f"The parameter {name} has no value. Set it in the first code cell, and run that.")
        if parameter.plain_type is str and isinstance(namespace[name], Number):  # such as 007, which is 7 by now
            warnings.warn(
                f"{name} is text, but came as the number {namespace[name]}. To keep text as it is typed, put it in "
                "quotation marks, or give it to papermill with -r in place of -p.",
                stacklevel=2,
            )
        namespace[name] = parameter.convert(namespace[name])
    if "experiment" in parameters:
        experiment_path("", namespace["experiment"])  # refuses a name that no file can have
    if injected:
        _return_to_project(namespace, injected.get(STARTED_IN))


@dataclass(frozen=True)
class Parameter:
    """One line of a parameter cell. ``default`` is ``...`` where the cell computes it."""

    name: str
    hint: Any
    default: Any

    @property
    def is_optional(self) -> bool:
        return self.hint is Any or NoneType in get_args(self.hint)

    @property
    def plain_type(self) -> Any:
        """The type without ``Optional`` and limits."""
        hint = self.hint
        while NoneType in get_args(hint) or get_origin(hint) is Annotated:
            hint = get_args(hint)[0]
        return hint

    @property
    def holds_text(self) -> bool:
        """Whether it is text, or a list or dictionary of texts. Those stay as they were typed."""
        return self.plain_type in (str, list[str], dict[str, str])

    def convert(self, value: Any) -> Any:
        """Returns the value in the parameter's type, or raises an error that names the parameter."""
        if isinstance(value, str):
            value = self._read(value)
        if value is None and self.is_optional:
            return None
        container = get_origin(self.plain_type) or self.plain_type
        if container is str:
            value = self._text(value)
        elif container is list:
            value = self._entries(value)
        elif container is dict:
            value = self._mapping(value)
        if self.name in ("split", "splits"):
            value = _usual_split(value)
        converted = checked(self.name, value, self.hint)
        if isinstance(value, bool) and not isinstance(converted, bool):
            raise InputError(f"{self.name} is {value}, but should be a number.")
        return converted

    def _read(self, text: str) -> Any:
        """Returns what a text stands for. papermill passes ``null``, ``false`` and ``[0, 1]`` as text."""
        none_is_a_choice = isinstance(self.default, str) and text in ("none", self.default)
        if text.strip().lower() in ("null", "none") and not none_is_a_choice and self.hint is not str:
            return None
        if self.plain_type is str or (self.hint is Any and not text.startswith(("[", "{"))):
            return text
        value = parse_yaml(text, f"{self.name}, which is {text!r:.200},", as_typed=self.holds_text)
        return text if isinstance(value, str) else value

    def _text(self, value: Any) -> str:
        is_device = type(value).__name__ == "device"  # PyTorch's, which is not imported here
        if not isinstance(value, str | os.PathLike | Number) and not is_device:
            raise InputError(
                f"{self.name} is {value!r:.200}, but should be one text. In YAML, put it in quotation marks."
            )
        return str(value)

    def _entries(self, value: Any) -> Any:
        """Returns the entries of a list. A single value stands for a list of one."""
        if value is None:  # a key of a YAML file whose entries are commented out
            return []
        is_single = isinstance(value, str | Mapping) or not isinstance(value, Iterable)
        entries = [value] if is_single else value
        return [self._text(entry) for entry in entries] if self.holds_text else entries

    def _mapping(self, value: Any) -> Any:
        if value is None:
            return {}
        if not self.holds_text:
            return value
        if not isinstance(value, Mapping):  # models that are given without names are called as they are given
            return {entry: entry for entry in self._entries(value)}
        return {str(name): self._text(entry) for name, entry in value.items()}


def _usual_split(value: Any) -> Any:
    """Returns ``val`` for ``valid`` and so on, so that all notebooks name a split's store alike."""
    if isinstance(value, list):
        return [_usual_split(entry) for entry in value]
    if not isinstance(value, str) or value in _SPLITS:
        return value
    from nbsupport.photos.names import SPLITS  # which would slow the start of every command

    return SPLITS[value] if SPLITS.get(value) in _SPLITS else value


def with_values(cell: str, values: Mapping[str, str]) -> str:
    """Returns a parameter cell with these expressions in place of its defaults, so that it alone sets each parameter.

    A name that the cell assigns more than once, or not in a line of its own, gets a last line instead.
    """
    tree, lines = _parse(cell), cell.lstrip().encode().splitlines(keepends=True)  # the tree counts columns in bytes
    stored = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    left = dict(values)
    for node in reversed(tree.body):
        if isinstance(node, ast.Assign | ast.AnnAssign) and (old := node.value):
            name = ", ".join(map(ast.unparse, node.targets if isinstance(node, ast.Assign) else [node.target]))
            if name in left and stored.count(name) == 1:
                span = slice(old.lineno - 1, old.end_lineno)
                before, after = lines[span][0][: old.col_offset], lines[span][-1][old.end_col_offset :]
                lines[span] = [before + left.pop(name).encode() + after]
    return b"".join(lines).decode() + "".join(f"\n{name} = {value}" for name, value in left.items())


def declared_parameters(
    cell: str, later_cells: Sequence[str] = (), namespace: Mapping[str, Any] | None = None
) -> dict[str, Parameter]:
    """Returns the parameters that a cell declares, without running it, and refuses names that look like slips.

    In a cell without any annotation, each value gives its own type. ``namespace`` has the types that a kernel knows.
    """
    tree = _parse(cell)
    defaults = {name: value for name, value in _assignments(tree).items() if not name.startswith("_")}
    annotated = [node for node in tree.body if isinstance(node, ast.AnnAssign)]
    annotations = {ast.unparse(node.target): ast.unparse(node.annotation) for node in annotated}
    if not annotations:
        return {name: Parameter(name, _type_like(value), value) for name, value in defaults.items()}

    for name in sorted(defaults.keys() - annotations - _names(tree, ast.Load)):  # what the cell itself uses is no slip
        raise InputError(
            f"{unknown_name('parameter', name, annotations)} To declare it, give it a type, as in `{name}: int = 1`."
        )
    _refuse_lookalikes(list(annotations), later_cells)
    types = {**vars(typing), **vars(checks), **globals(), **(namespace or {})}
    parameters = {}
    for name, annotation in annotations.items():
        try:
            hint = eval(annotation, types)
        except NameError:  # a type of the user's, which only the kernel knows
            hint = Any
        parameters[name] = Parameter(name, hint, defaults.get(name, ...))
    return parameters


def _type_like(default: Any) -> Any:
    if default is None or default is ...:
        return Any
    entry_types = {type(entry) for entry in default} if isinstance(default, list) else set()
    hint: Any = list[entry_types.pop()] if len(entry_types) == 1 else type(default)  # type: ignore[misc]
    return hint | None if hint in (str, int, float) else hint


def _refuse_lookalikes(names: list[str], later_cells: Sequence[str]) -> None:
    """Refuses a parameter that no cell uses, if it is nearly the name of another, or of one that the cells miss."""
    trees = [_parse(source) for source in later_cells]
    used = _names(ast.Module([statement for tree in trees for statement in tree.body], []), ast.Load)
    missed = used.difference(*(_names(tree, ast.Store) for tree in trees))
    for position, name in enumerate(names):
        others = [*names[:position], *(other for other in missed if other.islower())]
        if name not in used and (meant := get_close_matches(name, others, n=1, cutoff=0.85)):
            raise InputError(
                f"Unknown parameter {name!r}. Did you mean {meant[0]!r}? If not, give it a more distinct name."
            )


def _parse(source: str) -> ast.Module:
    """Returns the cell's syntax tree without IPython's ``%`` and ``!`` lines. It is empty if the cell cannot run."""
    try:
        return ast.parse(re.sub(r"(?m)^([ \t]*)[%!]+\w.*", r"\1pass", source).lstrip())
    except SyntaxError:
        return ast.parse("")


def _names(tree: ast.AST, use: type) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, use)}


def _assignments(tree: ast.AST) -> dict[str, Any]:
    """Returns each name that a cell assigns with its value, or with ``...`` where that is more than a literal."""
    values: dict[str, Any] = {}
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                value = _literal(node.value) if isinstance(target, ast.Name) else ...
                values |= dict.fromkeys(_names(target, ast.Store), value)
        elif not isinstance(node, ast.FunctionDef | ast.ClassDef):
            values |= _assignments(node)
    return values


def _literal(node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return ...


def _return_to_project(namespace: dict[str, Any], started_in: str | None) -> None:
    """Changes to the folder in which the notebook was executed. Jupyter starts its kernel in ``<out>/notebooks``."""
    kernel_folder = namespace.setdefault("_kernel_folder", Path.cwd())  # the same if this cell runs again
    executed_in = Path(namespace.get("output_dir") or "/").expanduser() / "notebooks"
    depth = len(executed_in.parts)
    is_in_place = started_in and (started_in / executed_in).resolve() == kernel_folder
    if not is_in_place and kernel_folder.parts[-depth:] == executed_in.parts and not executed_in.is_absolute():
        os.chdir(kernel_folder.parents[depth - 1])  # the project was moved with its outputs, or plain papermill ran it
    elif started_in:
        if not Path(started_in).is_dir():
            raise InputError(
                f"This notebook was executed in {started_in}, which is not there now. Its relative paths are read from "
                f"that folder: set {STARTED_IN}, in the cell that papermill added, to where the project is."
            )
        os.chdir(started_in)


def project_path(path: PathLike) -> Path:
    """Returns a relative path as it is read from the project's root, also by a kernel in the ``notebooks`` folder."""
    given = Path(str(path)).expanduser()
    if Path.cwd().name != "notebooks" or given.is_absolute() or given.exists():
        return given
    return ".." / given


def experiment_path(output_dir: PathLike, name: str) -> Path:
    """Returns the path of the experiment's file, and refuses a name that no file can have."""
    check_utf8("An experiment's name", str(name))
    if not name or "\0" in name or len(name.encode()) > _LONGEST_EXPERIMENT:
        raise InputError(
            f"An experiment's name becomes a file's, so {name!r:.80} must be 1 to {_LONGEST_EXPERIMENT} bytes of text."
        )
    if "/" in name or "\\" in name or name.startswith("."):
        raise InputError(f"An experiment's name becomes a file's, so {name!r} may have no slash or leading full stop.")
    return Path(output_dir) / "experiments" / f"{name}.json"
