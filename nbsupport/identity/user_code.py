"""Tells the code that a user brought from that of installed libraries, and reads what a function depends on."""

import builtins
import dis
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

_PYTHON_CLASS = 1 << 9  # the flag of a class that was made by a class statement

# What Python and its dataclasses add to a class. None of it says what the class computes.
_HOUSEKEEPING = {
    "__module__",
    "__doc__",
    "__dict__",
    "__weakref__",
    "__slotnames__",
    "__annotations__",
    "__annotate_func__",
    "__annotations_cache__",
    "__firstlineno__",
    "__static_attributes__",
    "__orig_bases__",
    "__parameters__",
    "__abstractmethods__",
    "_abc_impl",
    "__dataclass_fields__",
    "__dataclass_params__",
    "__match_args__",
    "__repr__",
    "__hash__",
}
_MADE_BY_DATACLASS = {"__init__", "__eq__", "__setattr__", "__delattr__", "__replace__"}


@cache
def _library_folders() -> tuple[Path, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return Path(__file__).resolve().parents[1], *(Path(folder).resolve() for folder in folders)


@cache
def _is_library_file(file: str) -> bool:
    if file.startswith("<"):
        return file.startswith("<frozen")
    path = Path(file).resolve()
    installed = "site-packages" in path.parts or "dist-packages" in path.parts
    return installed or any(path.is_relative_to(folder) for folder in _library_folders())


def is_users(value: type | FunctionType | ModuleType) -> bool:
    """Returns whether a class, function or module comes from a cell, a script or a project's own files."""
    if isinstance(value, FunctionType):
        return not _is_library_file(value.__code__.co_filename)
    if isinstance(value, type):
        if value.__module__ == "builtins":  # as a class also has that was made by exec
            is_written_in_python = bool(value.__flags__ & _PYTHON_CLASS)
            return is_written_in_python and not hasattr(builtins, value.__name__)
        module = sys.modules.get(value.__module__)
        return module is None or is_users(module)
    if value.__name__ == "__main__":
        return True
    package = sys.modules.get(value.__name__.partition(".")[0], value)
    if file := getattr(package, "__file__", None):
        return not _is_library_file(file)
    folders = list(getattr(package, "__path__", ()))  # a folder without __init__.py
    if folders:
        return not _is_library_file(folders[0])
    return package.__name__ not in sys.stdlib_module_names


def function_name(function: Callable) -> str:
    """Returns what a message calls a function, a partial one, or an object that can be called."""
    function = getattr(function, "func", function)
    return getattr(function, "__name__", type(function).__name__)


def users_members(kind: type) -> dict[str, Any]:
    """Returns what a user defined in this very class: all of their own class, or the methods set on a library's."""
    members = dict(vars(kind))
    if is_users(kind):
        passed_over = _HOUSEKEEPING | _MADE_BY_DATACLASS if "__dataclass_fields__" in members else _HOUSEKEEPING
        return {name: member for name, member in members.items() if name not in passed_over}
    methods = {name: member for name, member in members.items() if isinstance(member, FunctionType)}
    # Libraries generate methods too, such as a dataclass's, and those have no file.
    written = {name: method for name, method in methods.items() if not name.startswith("__") or name == "__call__"}
    return {name: method for name, method in written.items() if is_users(method)}


def instructions(code: CodeType) -> list[Any]:
    """Returns what compiled code does, without its comments, docstring, file or line numbers.

    It is read from memory: the source file may have been edited since it was imported.
    """
    steps: list[Any] = [code.co_argcount, code.co_kwonlyargcount, code.co_varnames, code.co_exceptiontable]
    for step in dis.get_instructions(code):
        argument = instructions(step.argval) if isinstance(step.argval, CodeType) else step.argval
        steps.append([step.opname, argument])
    return steps


def variables(function: FunctionType) -> dict[str, Any]:
    """Returns the global and enclosed variables that a function reads, and the user's modules that it imports."""
    values = {}
    for step in all_steps(function.__code__):
        name = step.argval
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name in function.__globals__:
            values[name] = function.__globals__[name]
        elif step.opname == "IMPORT_NAME" and name and _is_users_package(name.partition(".")[0]):
            values[name] = import_module(name)
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    return values | dict(zip(function.__code__.co_freevars, enclosed, strict=True))


def used_members(value: Any, names: set[str], inside: tuple[ModuleType, ...] = ()) -> Any:
    """Returns those members of a user's module that are in ``names``. Any other value is returned as it is."""
    if not isinstance(value, ModuleType) or not is_users(value) or value in inside:
        return value
    members = {name: member for name, member in vars(value).items() if name in names}
    return {name: used_members(member, names, (*inside, value)) for name, member in members.items()}


def names_used(function: FunctionType) -> set[str]:
    """Returns every global and attribute that a function names. Of a module, it can depend only on these."""
    return {step.argval for step in all_steps(function.__code__) if step.opcode in dis.hasname}


def _is_users_package(name: str) -> bool:
    spec = find_spec(name) if name != "__main__" else None
    return bool(spec and spec.has_location and spec.origin and not _is_library_file(spec.origin))


def all_steps(code: CodeType) -> Iterator[dis.Instruction]:
    """Yields the instructions of the code, and of the functions and comprehensions inside it."""
    for step in dis.get_instructions(code):
        yield step
        if isinstance(step.argval, CodeType):
            yield from all_steps(step.argval)
