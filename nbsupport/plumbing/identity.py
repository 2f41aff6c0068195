"""The one rule for reuse: a stored result is taken only if all that it was made from is the same.

A store's row, a run, a cache and a piece of an audit each name their parts in a call of :func:`identify`. It turns
settings, arrays, networks and functions into JSON that is equal only for values that act alike. That JSON is part of
the stored formats: a change to how a value is described orphans every result that was made from one.
"""

import hashlib
import json
import math
import re
import uuid
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields, is_dataclass
from functools import cached_property
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nbsupport.plumbing import user_code
from nbsupport.plumbing.files import digest

_HASH = re.compile(r"[0-9a-f]{16}")
_LONGEST_SHOWN = 40
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
AS_BUILT = "_nbsupport_as_built"  # where a network keeps the package's note of its layers
_MODULE_STATE = {*vars(nn.Module()), "_compiled_call_impl", AS_BUILT}  # the rest is what PyTorch keeps in every layer

# A function of the package counts by its name alone, so that it can move. Stored results know these by a longer one.
_STORED_NAMES = {
    "on_its_own_background": "measure.bias.studies.background.on_its_own_background",
    "without_the_object": "measure.bias.studies.background.without_the_object",
    "load_classifier": "models.loading.load_classifier",
    "open_photos": "photos.layouts.open_photos",
    "get_recipe": "train.recipes.get_recipe",
    "project_path": "runs.project.project_path",
}


@dataclass(frozen=True)
class Identity:
    """``parts`` is JSON, and is kept beside the result, so that "why was this redone?" has an answer.

    ``unknown`` names values that cannot be compared. An identity that has any equals no other.
    """

    step: str
    parts: dict[str, Any]
    unknown: tuple[str, ...] = ()

    @property
    def digest(self) -> str:
        return digest([self.step, self.parts])

    def changed_parts(self, earlier: Mapping[str, Any]) -> set[str]:
        """Returns the names of the parts that differ from those of an earlier result."""
        return {name for name in {*earlier, *self.parts} if earlier.get(name) != self.parts.get(name)}

    def changes(self, earlier: Mapping[str, Any]) -> list[str]:
        """Returns the differences from the parts of an earlier result, in words: ``recipe.epochs was 20, now 30``."""
        return _changes(earlier, self.parts, prefix="")


def identify(step: str, version: int = 1, **parts: Any) -> Identity:
    """Returns the identity of what ``step`` makes from ``parts``. Raise ``version`` when a correction changes that.

    A part is anything that :class:`Describer` takes. One that is None is left out, as is a setting at its default, so
    that a later release can add either without orphaning a result.
    """
    describer = Describer()
    described = {name: describer.describe(value) for name, value in parts.items() if value is not None}
    return Identity(step, {**described, "version": version}, tuple(describer.unknown))


def _changes(earlier: Mapping[str, Any], now: Mapping[str, Any], prefix: str) -> list[str]:
    changes = []
    for name in sorted({*earlier, *now}):
        before = earlier.get(name, ...)
        after = now.get(name, ...)
        if before == after:
            continue
        if isinstance(before, Mapping) and isinstance(after, Mapping):
            changes += _changes(before, after, prefix=f"{prefix}{name}.")
        elif _is_readable(before) and _is_readable(after):
            changes.append(f"{prefix}{name} was {_shown(before)}, now {_shown(after)}")
        else:
            changes.append(f"{prefix}{name} changed")
    return changes


def _is_readable(value: Any) -> bool:
    text = _shown(value)
    return len(text) <= _LONGEST_SHOWN and not _HASH.search(text)


def _shown(value: Any) -> str:
    return "the default" if value is ... else repr(value)


class Describer:
    """``describe(value)`` gives the JSON. An object with the method ``identity_parts`` is described by what that gives.

    Settings count where they differ from their defaults. A library's code counts by its name. A user's counts by its
    instructions and the values that it reads, with the order of its dicts. One that reads files cannot be compared.

    ``unknown`` names the values that could not be looked into. Each is described by a new random number.
    """

    def __init__(self) -> None:
        self.unknown: list[str] = []
        self._open: list[Any] = []  # the values that the present one lies inside of
        self._classes: dict[type, Any] = {}

    def describe(self, value: Any) -> Any:
        """Returns the value as JSON."""
        if value is None or type(value) in (bool, int, str):
            return value
        if type(value) is float:
            return value if math.isfinite(value) else repr(value)
        for levels, outer in enumerate(reversed(self._open), start=1):
            if outer is value:
                return f"as {levels} levels up"
        self._open.append(value)
        try:
            described = self._describe_object(value)
            orders = user_code.dict_orders(user_code.users_values(value))
            return {"value": described, "order": digest(self.describe(orders))} if orders else described
        except Exception:  # an object may refuse to be looked into with any error, and may be nested without end
            return self._describe_unknown(f"a {type(value).__name__}")
        finally:
            self._open.pop()

    def _describe_unknown(self, words: str) -> dict[str, str]:
        self.unknown.append(words)
        return {"unknown": uuid.uuid4().hex[:16]}

    def _describe_object(self, value: Any) -> Any:
        if isinstance(value, type):
            return self._describe_class(value)
        if isinstance(value, ModuleType):
            return value.__name__
        if hasattr(type(value), "identity_parts"):
            parts = self._with_users_class(value, self.describe(value.identity_parts()))
            if isinstance(value, nn.Module) and self._is_in_a_function():  # elsewhere, the package sets a model's mode
                parts["training"] = digest(_modes(value))
            return parts
        if is_dataclass(value):
            return self._with_users_class(value, self.describe(changed_settings(value)))
        if isinstance(value, defaultdict) and isinstance(value.default_factory, FunctionType):
            return self.describe([dict(value), value.default_factory])
        if isinstance(value, Mapping):
            return {self._describe_key(key): self.describe(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(self._describe_key(item) for item in value)
        if isinstance(value, PurePath | torch.dtype | torch.device):
            return str(value)
        if isinstance(value, re.Pattern):
            return self.describe([value.pattern, value.flags])
        if isinstance(value, bytes | bytearray):
            return hashlib.sha256(value).hexdigest()[:16]
        if isinstance(value, Tensor) and value.is_meta:  # a network that was built without weights
            return self.describe([value.dtype, value.shape])
        if isinstance(value, Tensor):
            content = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
            return self.describe([value.dtype, list(value.shape), content.tobytes()])
        if isinstance(value, np.ndarray):
            entries = value.tolist() if value.dtype.hasobject else value.tobytes()
            return self.describe([str(value.dtype), value.shape, entries])
        if isinstance(value, nn.Module):
            layers = [[name, layer_parts(layer)] for name, layer in value.named_modules(remove_duplicate=False)]
            return {
                "layers": digest(self.describe(layers)),
                "weights": digest(self.describe(value.state_dict())),
                "training": digest(_modes(value)),
            }
        return self._describe_behaviour(value)

    def _is_in_a_function(self) -> bool:
        return any(callable(outer) for outer in self._open[:-1])

    def _describe_behaviour(self, value: Any) -> Any:
        if isinstance(value, FunctionType):
            return self._describe_function(value)
        if isinstance(value, MethodType):
            return self.describe([value.__func__, value.__self__])
        if isinstance(value, BuiltinFunctionType):
            owner = None if isinstance(value.__self__, ModuleType) else value.__self__
            return self.describe([value.__module__, value.__qualname__, owner])
        if isinstance(value, staticmethod | classmethod):
            return self.describe(value.__func__)
        if isinstance(value, property):
            return self.describe([value.fget, value.fset])
        if isinstance(value, cached_property):
            return self.describe(value.func)
        if isinstance(value, MemberDescriptorType):  # a slot
            return value.__name__
        if hasattr(value, "__wrapped__"):  # such as a function under functools.cache
            return self.describe([type(value), value.__wrapped__])
        # Anything else counts by what a copy of it would be made from.
        reduced = value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return reduced
        constructor_and_state = reduced[:3]
        items = [list(part or ()) for part in reduced[3:5]]
        return digest(self.describe([type(value), constructor_and_state, items]))

    def _describe_key(self, key: Any) -> str:
        return key if type(key) is str else json.dumps(self.describe(key), sort_keys=True)

    def _with_users_class(self, value: Any, described: dict[str, Any]) -> dict[str, Any]:
        kind = self.describe(type(value))
        return {**described, "class": kind} if isinstance(kind, dict) else described

    def _describe_class(self, kind: type) -> Any:
        """Returns the name and code of a user's class, and the bare name of a library's, whose module may change."""
        if kind not in self._classes:
            members = [user_code.users_members(base) for base in kind.__mro__]
            if user_code.is_users(kind) or any(members):
                bases = [base.__name__ for base in kind.__mro__]
                self._classes[kind] = {"name": kind.__name__, "code": digest(self.describe([bases, members]))}
            else:
                self._classes[kind] = kind.__name__
        return self._classes[kind]

    def _describe_function(self, function: FunctionType) -> Any:
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        if file := self._file_read_by(function):
            return self._describe_unknown(f"{file} (read it into a variable, outside {function.__name__})")
        if not user_code.is_users(function):
            name = _library_name(function)
            # One that a library made or wrapped for the user holds what they gave it.
            return {"name": name, "code": digest(self.describe(enclosed))} if enclosed else name
        names = user_code.names_used(function)
        used = {name: user_code.used_members(value, names) for name, value in user_code.variables(function).items()}
        defaults = [function.__defaults__, function.__kwdefaults__]
        code = [user_code.instructions(function.__code__), defaults, used, vars(function)]
        if environment := user_code.environment_read_by(function):
            code.append(environment)
        return {"name": function.__name__, "code": digest(self.describe(code))}

    def _file_read_by(self, function: FunctionType) -> str | None:
        if user_code.is_users(function):
            file = user_code.file_read_by(function)
        else:  # such as np.load under another name
            file = "a file" if user_code.READERS.fullmatch(function.__name__) else None
        return file if file and not user_code.only_sets_up(self._open) else None


def _library_name(function: FunctionType) -> str:
    module = str(function.__globals__.get("__name__"))
    name = function.__code__.co_qualname
    if module.partition(".")[0] == "nbsupport":
        return f"nbsupport.{_STORED_NAMES.get(name, name)}"
    return f"{module}.{name}"


def changed_settings(settings: Any) -> dict[str, Any]:
    """Returns the fields of a dataclass that are not at their defaults."""
    changed = {}
    for field in fields(settings):
        value = getattr(settings, field.name)
        is_plain = isinstance(value, bool | int | float | str | tuple | None)
        if field.default is MISSING or not is_plain or value != field.default:
            changed[field.name] = value
    return changed


def all_settings(settings: Any) -> dict[str, Any]:
    """Returns every field of a dataclass as JSON, for a record that people read."""
    return Describer().describe({field.name: getattr(settings, field.name) for field in fields(settings)})


def layer_parts(layer: nn.Module) -> dict[str, Any]:
    """Returns all of one layer, but only the shapes of its weights and the order of the layers and dicts inside it."""
    tensors = [*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)]
    children = dict(layer.named_children())
    dicts = [children] if isinstance(layer, nn.ModuleDict) else user_code.users_values(layer)
    return {
        "class": type(layer),
        "settings": {name: value for name, value in vars(layer).items() if name not in _MODULE_STATE},
        "hooks": _hooks_of(layer),
        "shapes": {name: [tensor.shape, tensor.dtype] for name, tensor in tensors},
        "unsaved": {name: tensor for name, tensor in tensors if name in layer._non_persistent_buffers_set},
        "order": list(children) if isinstance(layer, nn.Sequential) else user_code.dict_orders(dicts) or None,
    }


def _modes(network: nn.Module) -> list[bool]:
    """Returns whether each layer is in training mode. A user's function runs a network as it is given."""
    return [layer.training for layer in network.modules()]


def _hooks_of(layer: nn.Module) -> list[list[Any]]:
    """Returns a layer's hooks of each kind, and those on its parameters' gradients."""
    on_layer = [list(getattr(layer, kind).values()) for kind in _HOOKS]
    on_gradients = [list((tensor._backward_hooks or {}).values()) for tensor in layer.parameters(recurse=False)]
    return on_layer + on_gradients if any(on_layer + on_gradients) else []
