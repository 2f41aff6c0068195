"""What people and their files say about a model, in the one form that a classifier keeps."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nbsupport.photos.names import imagenet_lineages
from nbsupport.plumbing.errors import InputError


def class_names(classes: Any) -> list[str]:
    """Returns the names in the order of the outputs, also from ``{name: output}`` or ``{output: name}``."""
    if isinstance(classes, str) and classes == "imagenet":
        return list(imagenet_lineages())
    if isinstance(classes, set | frozenset):
        raise InputError("classes is a set, which has no order. Give a list, in the order of the model's outputs.")
    if not isinstance(classes, Mapping):
        return [str(name) for name in classes]
    has_names_first = not any(isinstance(value, str) for value in classes.values())
    pairs = [(output, name) for name, output in classes.items()] if has_names_first else classes.items()
    by_output = {str(output): str(name) for output, name in pairs}
    outputs = [str(output) for output in range(len(classes))]
    if by_output.keys() != set(outputs):
        raise InputError(f"classes is {classes!r:.200}, but should number the outputs from 0, each once.")
    return [by_output[output] for output in outputs]


def square_side(size: Any, what: str) -> Any:
    """Returns one side for a pair of equal ones, and a single number as it is."""
    if not isinstance(size, tuple | list):
        return size
    if len(set(size)) != 1:
        raise InputError(
            f"{what} is {size}, but all pictures here are square. Give one number as size. If the network needs "
            "another shape, wrap it in a module that resizes a square picture, and give that with squash=True."
        )
    return size[0]


def per_channel(values: Any, name: str) -> Any:
    """Returns a value for each of three channels, from one or three."""
    try:
        return tuple(np.broadcast_to(np.ravel(np.asarray(values, float)), 3).tolist())
    except (TypeError, ValueError):
        raise InputError(f"{name} is {values!r:.200}, but should be one number or three.") from None


def for_fractions(changes: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the changes with ``mean`` and ``std`` for pixels in [0, 1], also if they are for pixels up to 255."""
    given = {name: per_channel(changes[name], name) for name in ("mean", "std") if name in changes}
    if max(given.get("mean", [0])) > 1 or min(given.get("std", [0])) > 16:
        is_mixed = len(given) < 2 or min(given["std"]) < 1 or 0 < max(given["mean"]) < 1
        if is_mixed:
            raise InputError(f"Give both mean and std on one scale, for pixels in [0, 1] or up to 255, not {given}.")
        given = {name: tuple(value / 255 for value in values) for name, values in given.items()}
    return {**changes, **given}
