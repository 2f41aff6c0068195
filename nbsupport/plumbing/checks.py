"""Checks settings against their type hints, so that ``"1e-4"`` is a number and a wrong choice lists the right ones."""

from collections.abc import Mapping
from dataclasses import fields, replace
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, get_type_hints

from pydantic import Field, TypeAdapter, ValidationError

from nbsupport.plumbing.errors import InputError, unknown_name

Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0, lt=2**63)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Precision = Literal["auto", "float32", "bfloat16", "float16"]

# These limits lie far above any real use. A value past them is a slip, which would exhaust memory or never end.
Side = Annotated[int, Field(ge=1, le=4096)]  # of an image, in pixels
BatchSize = Annotated[int, Field(ge=1, le=65_536)]
Epochs = Annotated[int, Field(ge=1, le=1_000_000)]
Steps = Annotated[int, Field(ge=1, le=100_000_000)]
Draws = Annotated[int, Field(ge=1, le=1000)]
SizeFactor = Annotated[float, Field(gt=0, le=100)]
Workers = Annotated[int, Field(ge=0, le=512)]
Processes = Annotated[int, Field(ge=1, le=64)]  # on one node
Nodes = Annotated[int, Field(ge=1, le=1024)]

T = TypeVar("T")

_adapter = cache(TypeAdapter)


def checked(name: str, value: Any, hint: Any) -> Any:
    """Returns ``value`` as the type ``hint``, or raises an error that names the setting."""
    try:
        return _adapter(hint).validate_python(value)
    except ValidationError as error:
        requirements = [fault["msg"].removeprefix("Input should be ") for fault in error.errors()]
        wanted = ", or ".join(dict.fromkeys(requirements))
        raise InputError(f"{name} is {value!r:.200}, but should be {wanted}.") from None


class Checked:
    """Base of the frozen settings dataclasses: every field is checked and converted on construction."""

    def __post_init__(self) -> None:
        for name, hint in get_type_hints(type(self), include_extras=True).items():
            object.__setattr__(self, name, checked(name, getattr(self, name), hint))


def from_preset(kind: str, presets: Mapping[str, T], name: str, changes: Mapping[str, Any]) -> T:
    """Returns the named settings with some fields changed."""
    if name not in presets:
        raise unknown_name(kind, name, presets)
    return with_changes(presets[name], changes)


def with_changes(settings: T, changes: Mapping[str, Any]) -> T:
    """Returns a copy of a dataclass with some fields changed. An unknown name gets an error that lists the known."""
    original: Any = settings
    known = [field.name for field in fields(original)]
    for name in changes:
        if name not in known:
            raise unknown_name("setting", name, known)
    return replace(original, **changes)
