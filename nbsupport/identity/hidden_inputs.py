"""What a user's code depends on besides its instructions and values: files, the environment, and the order of dicts."""

import dis
import inspect
import os
import re
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import takewhile
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from torch import nn

from nbsupport.identity.user_code import all_steps, is_users, names_used, used_members, users_members, variables

READERS = re.compile(
    r"open|read|readlines?|read_(text|bytes|csv|table|excel|json|parquet|pickle|image)|imread|load|loadtxt|loadmat"
    r"|load_file|safe_open|genfromtxt|fromfile|memmap|from_pretrained|default_loader|r?glob|iterdir|listdir|scandir"
)
_OTHER_USES_OF_A_PATH = re.compile(r"open|exists|is_?file|touch|unlink|(im)?write\w*|save\w*|to_csv")
_WRITING_MODES = ("w", "wb", "a", "ab", "x", "xb")
_CONSTRUCTORS = ("__init__", "__post_init__")
_SETS_UP = re.compile(r"_?(init|load|from_)\w*")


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


def file_reader(code: CodeType) -> str | None:
    """Returns the name of a call with which the code reads files, such as ``imread``, or None if it has none."""
    steps = list(all_steps(code))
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
    if reader := file_reader(function.__code__):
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
    constants = [step.argval for step in all_steps(function.__code__) if step.opname == "LOAD_CONST"]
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
    steps = list(all_steps(function.__code__))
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
