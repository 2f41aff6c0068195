"""What a user's own code depends on, so that an edit to any of it changes an identity.

The first half tells a user's code from a library's, and reads a function's instructions and variables. The second
finds its less visible inputs: files, the environment, and the order of dicts.
"""

import builtins
import dis
import inspect
import os
import re
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from torch import nn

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

READERS = re.compile(
    r"open|read|readlines?|read_(text|bytes|csv|table|excel|json|parquet|pickle|image)|imread|load|loadtxt|loadmat"
    r"|load_file|safe_open|genfromtxt|fromfile|memmap|from_pretrained|default_loader|r?glob|iterdir|listdir|scandir"
)
_OTHER_USES_OF_A_PATH = re.compile(r"open|exists|is_?file|touch|unlink|(im)?write\w*|save\w*|to_csv")
_WRITING_MODES = ("w", "wb", "a", "ab", "x", "xb")
_CONSTRUCTORS = ("__init__", "__post_init__")
_SETS_UP = re.compile(r"_?(init|load|from_)\w*")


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
    for step in _all_steps(function.__code__):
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
    return {step.argval for step in _all_steps(function.__code__) if step.opcode in dis.hasname}


def _is_users_package(name: str) -> bool:
    spec = find_spec(name) if name != "__main__" else None
    return bool(spec and spec.has_location and spec.origin and not _is_library_file(spec.origin))


def _all_steps(code: CodeType) -> Iterator[dis.Instruction]:
    """Yields the instructions of the code, and of the functions and comprehensions inside it."""
    for step in dis.get_instructions(code):
        yield step
        if isinstance(step.argval, CodeType):
            yield from _all_steps(step.argval)


def users_values(holder: Any) -> list[Any]:
    """Returns the values that a user has put into a function, a class or an object, and none of a library's own."""
    if isinstance(holder, FunctionType):
        return _values_of_function(holder) if is_users(holder) else []
    if isinstance(holder, partial):
        return [*holder.args, *holder.keywords.values()]
    if isinstance(holder, type):
        return [member for name, member in _members(holder) if not name.endswith("_")]
    if not isinstance(holder, SimpleNamespace) and not is_users(type(holder)):
        return []
    names = [*getattr(holder, "__dict__", ()), *getattr(holder, "__slots__", ())]
    if isinstance(holder, nn.Module):  # most of its attributes are those of a library's base class
        names = sorted(_names_in_methods(type(holder)).intersection(names))
    return [getattr(holder, name, None) for name in names]


def _values_of_function(function: FunctionType) -> list[Any]:
    values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for name, value in variables(function).items():
        if isinstance(value, ModuleType) and is_users(value):
            values += used_members(value, names_used(function)).values()
        elif isinstance(value, Mapping) and _only_looks_up(function, name):
            values += value.values()
        else:
            values.append(value)
    return values


def _members(kind: type) -> list[tuple[str, Any]]:
    return [member for base in kind.__mro__ for member in users_members(base).items()]


def _names_in_methods(kind: type) -> set[str]:
    """Returns the names that a user's methods use once the object is made."""
    names = set()
    for name, member in _members(kind):
        method = inspect.unwrap(getattr(member, "fget", member))  # a property has its function there
        if isinstance(method, FunctionType) and name not in _CONSTRUCTORS:
            names |= names_used(method)
    return names


def _file_reader(code: CodeType) -> str | None:
    """Returns the name of a call with which the code reads files, such as ``imread``, or None if it has none."""
    steps = list(_all_steps(code))
    has_buffer = any(step.argval == "BytesIO" for step in steps)
    for place, step in enumerate(steps):
        if step.opcode not in dis.hasname or not READERS.fullmatch(step.argval):
            continue
        arguments = takewhile(lambda later: "CALL" not in later.opname, steps[place:])
        writes = any(later.opname == "LOAD_CONST" and later.argval in _WRITING_MODES for later in arguments)
        if step.argval != "open" or not (writes or has_buffer):
            return step.argval
    return None


def file_read_by(function: FunctionType) -> str | None:
    """Returns in words a file that the function reads, or None. A file that it hands to a library counts as read."""
    paths = [value for value in [*users_values(function), *_texts_in(function)] if isinstance(value, str | PurePath)]
    file = next((f"the file {path}" for path in paths if os.path.isfile(path)), None)
    if reader := _file_reader(function.__code__):
        return file or f"a file that it reads with {reader}"
    has_other_use = any(_OTHER_USES_OF_A_PATH.fullmatch(name) for name in names_used(function))
    return None if has_other_use else file


def only_sets_up(route: list[Any]) -> bool:
    """Returns whether a route of values, each held by the one before, leads through a method that has run already.

    What such a method has read, as a network's ``__init__`` reads weights, is in the object's attributes by now.
    """
    called: set[str] = set()
    kind = None
    for value in route:
        if isinstance(value, type):
            kind = value
        elif isinstance(value, FunctionType) and is_users(value):
            if kind and _is_set_up_method(kind, value.__name__, called):
                return True
            kind = None
            called |= names_used(value)
    return False


def _is_set_up_method(kind: type, name: str, called: set[str]) -> bool:
    if name in _CONSTRUCTORS:
        return kind.__name__ not in called
    return bool(_SETS_UP.fullmatch(name)) and name not in called | _names_in_methods(kind)


def environment_read_by(function: FunctionType) -> dict[str, str]:
    """Returns the environment variables that the function names, as far as they are set."""
    if not names_used(function) & {"environ", "getenv"}:
        return {}
    return {text: os.environ[text] for text in _texts_in(function) if text in os.environ}


def _texts_in(function: FunctionType) -> list[str]:
    constants = [step.argval for step in _all_steps(function.__code__) if step.opname == "LOAD_CONST"]
    return [constant for constant in constants if isinstance(constant, str)]


def dict_orders(values: Iterable[Any], inside: tuple[int, ...] = ()) -> list[list[Any]]:
    """Returns the keys of each dict among the values, or nested in them, whose keys are not sorted."""
    orders = []
    for value in values:
        if id(value) in inside:
            continue
        if isinstance(value, Mapping):
            if list(value) != sorted(value, key=str):
                orders.append(list(value))
            orders += dict_orders(value.values(), (*inside, id(value)))
        elif isinstance(value, list | tuple):
            orders += dict_orders(value, (*inside, id(value)))
    return orders


def _only_looks_up(function: FunctionType, name: str) -> bool:
    """Returns whether a variable occurs only as ``name[key]``, ``name.get`` or ``key in name``, where order is moot."""
    steps = list(_all_steps(function.__code__))
    loads = [
        at for at, step in enumerate(steps) if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and step.argval == name
    ]
    return all(_is_look_up(steps[at + 1 :]) for at in loads)


def _is_look_up(following: list[dis.Instruction]) -> bool:
    if following[0].opname == "CONTAINS_OP" or following[0].argval == "get":
        return True
    above = 0  # how many values lie on the variable, on Python's stack
    for step in following:
        if step.opname == "BINARY_SUBSCR" and above == 1:
            return True
        above += dis.stack_effect(step.opcode, step.arg)
        if above < 1:
            break
    return False
