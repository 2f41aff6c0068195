"""Calls a mask finder or an infill, checks what it returns, and tells one of the user's own from another."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from nbsupport.identity.describing import Describer
from nbsupport.identity.reuse import say
from nbsupport.identity.user_code import function_name
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import digest

MaskFinder = Callable[[np.ndarray, str], Any]  # photo, class -> bool [H, W] or None
Infill = Callable[[np.ndarray, np.ndarray], Any]  # photo, hole -> background

_NEARLY_BLACK = 4  # grey levels: floats that all lie below this are meant to run from 0 to 1


def function_checksum(role: str, function: Callable) -> str:
    """Returns a hash of a function's code and of the values that it reads, as they are now.

    If a value cannot be compared, that is said, and the hash equals no other.
    """
    describer = Describer()
    checksum = digest(describer.describe(function))
    if describer.unknown:
        say(
            f"The {role} {function_name(function)} depends on {describer.unknown[0]}, which cannot be compared, "
            "so its scenes are never reused or resumed."
        )
    return checksum


def find_mask(find: MaskFinder, key: str, photo: np.ndarray, class_name: str, mask_value: int | None) -> np.ndarray:
    """Returns the mask that ``find`` gives for a photo, as bool [H, W]. It is empty if ``find`` gives None."""
    call = _Call("mask finder", find, key)
    result = call.run(photo.copy(), class_name)
    height, width = photo.shape[:2]
    if result is None:
        return np.zeros((height, width), bool)
    values = call.as_array(result)
    if _without_ones(values.shape) != _without_ones((height, width)):
        raise call.fault(f"the shape {values.shape}", f"a mask of the photo's height and width, {(height, width)}")
    values = values.reshape(height, width)
    if mask_value is not None:
        return values == mask_value
    mask = values != 0
    marks = values[mask]
    if not ((marks == 1).all() or (marks == 255).all()):
        raise call.fault(_span(values), "only True and False, 0 and 1, or 0 and 255, as `scores > 0.5` does")
    return mask


def paint_hole(paint: Infill, key: str, photo: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Returns the background that ``paint`` makes of a photo, as uint8 [H, W, 3]."""
    call = _Call("infill", paint, key)
    result = call.run(photo.copy(), hole.copy())
    if isinstance(result, Image.Image):
        result = result.convert("RGB")
    values = call.as_array(result)
    if values.shape[:-3] == (1,):  # a batch of one
        values = values[0]
    if values.shape != photo.shape and values.shape == (3, *hole.shape):  # as PyTorch lays a picture out
        values = values.transpose(1, 2, 0)
    if values.shape != photo.shape:
        raise call.fault(f"the shape {values.shape}", f"a picture of the photo's shape, {photo.shape}")
    if values.dtype == bool:
        raise call.fault("the dtype bool", "a picture of the dtype uint8")
    if values.dtype == np.uint8:
        return values.copy()
    runs_to_one = values.dtype.kind == "f" and values.max() < _NEARLY_BLACK <= photo.max()
    levels = np.round(255 * values if runs_to_one else values)
    if not (levels.min() >= 0 and levels.max() <= 255):  # which NaN fails too
        raise call.fault(_span(values), "values from 0 to 255, or floats from 0 to 1")
    return levels.astype(np.uint8)


class _Call:
    """One call of a function for one photo. Whatever goes wrong names both."""

    def __init__(self, role: str, function: Callable, key: str) -> None:
        self.function = function
        self.title = f"{role} {function_name(function)}"
        self.key = key

    def run(self, *arguments: Any) -> Any:
        try:
            return self.function(*arguments)
        except Exception as error:
            error.add_note(f"This happened in the {self.title}, on the photo {self.key}.")
            raise

    def as_array(self, result: Any) -> np.ndarray:
        """Returns an array, a tensor or a Pillow image as an array of numbers."""
        if isinstance(result, Tensor):
            tensor = result.detach().cpu()
            result = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
        if not isinstance(result, np.ndarray | Image.Image):
            returned = "None" if result is None else f"a {type(result).__name__}"
            raise self.fault(returned, "an array, a tensor or a Pillow image")
        values = np.asarray(result)
        if values.dtype.kind not in "biuf":
            raise self.fault(f"the dtype {values.dtype}", "real numbers")
        return values

    def fault(self, returned: str, wanted: str) -> InputError:
        return InputError(f"For the photo {self.key}, the {self.title} returned {returned}. It should return {wanted}.")


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    """A mask may come with a batch or a channel of one."""
    return [length for length in shape if length != 1]


def _span(values: np.ndarray) -> str:
    return f"values from {values.min():g} to {values.max():g}"
