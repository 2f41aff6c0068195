"""The one filter that photos, cut-outs and masks all go through, and the renderer's three steps in OpenCV.

OpenCV's affine warp is fast and exact to a fraction of a pixel, but aliases when it shrinks. So the part that is
needed is first low-pass filtered with the kernel that Pillow's bicubic resize would use.
"""

import math
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

# Loaders run in parallel as processes. OpenCV's own threads would only compete with them, and can hang after a fork.
cv2.setNumThreads(0)

UNFILTERED = 1.15  # up to this shrink factor, the warp's own blur is filter enough
_STEPS_PER_UNIT = 16
_NO_FILTER = np.ones(1, np.float32)


class Axis(NamedTuple):
    """``pixels`` output pixels, each ``step`` source pixels long, the first of which begins at ``start``."""

    start: float
    step: float
    pixels: int

    def reduced(self, factor: int) -> "Axis":
        return Axis(self.start / factor, self.step / factor, self.pixels)

    def moved(self, distance: float) -> "Axis":
        return Axis(self.start + distance, self.step, self.pixels)


class Span(NamedTuple):
    """Along one axis, where a pasted cut-out falls in the output."""

    visible: slice  # the output pixels that it touches
    colour: Axis  # those pixels, in the picture of the cut-out's colours
    alpha: Axis  # the same in its mask, with room for the fade on each side
    margin: int  # that room
    sigma: float  # in output pixels

    @property
    def without_margin(self) -> slice:
        return slice(self.margin, self.margin + self.colour.pixels)

    @property
    def sharp(self) -> Axis:
        """The visible pixels in the mask, without that room."""
        return Axis(self.alpha.start + self.margin * self.alpha.step, self.alpha.step, self.colour.pixels)


def resample(source: np.ndarray, x: Axis, y: Axis, *, mask: bool = False) -> np.ndarray:
    """Returns [y.pixels, x.pixels, ...]. Beyond its borders, a picture repeats its edge and a ``mask`` is zero."""
    unfiltered = 2 if mask else UNFILTERED  # a mask has no fine pattern, so it is enough that no pixel is skipped
    x_kernel = low_pass(x, unfiltered)
    y_kernel = low_pass(y, unfiltered)
    left, right = needed(x, len(x_kernel), source.shape[1])
    top, bottom = needed(y, len(y_kernel), source.shape[0])
    part = source[top:bottom, left:right]
    border = cv2.BORDER_CONSTANT if mask else cv2.BORDER_REPLICATE
    if mask:
        pad_x, pad_y = len(x_kernel) // 2 + 1, len(y_kernel) // 2 + 1
        part = cv2.copyMakeBorder(part, pad_y, pad_y, pad_x, pad_x, cv2.BORDER_CONSTANT)
        left, top = left - pad_x, top - pad_y
    if len(x_kernel) > 1 or len(y_kernel) > 1:
        part = cv2.sepFilter2D(part, -1, x_kernel, y_kernel, borderType=cv2.BORDER_REPLICATE)
    # OpenCV counts from pixel centres, an Axis from pixel edges.
    matrix = np.array([[x.step, 0, x.start + (x.step - 1) / 2 - left], [0, y.step, y.start + (y.step - 1) / 2 - top]])
    return cv2.warpAffine(part, matrix, (x.pixels, y.pixels), None, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, border)


def low_pass(axis: Axis, unfiltered: float) -> np.ndarray:
    """Returns the filter for this axis, which does nothing while it shrinks by less than ``unfiltered``."""
    return _NO_FILTER if axis.step < unfiltered else _kernel(round(axis.step * _STEPS_PER_UNIT))


def needed(axis: Axis, taps: int, length: int) -> tuple[int, int]:
    """Returns the first source pixel that the filter reads along this axis, and the one after its last."""
    reach = taps // 2 + 1
    first = min(max(math.floor(axis.start) - reach, 0), length - 1)
    stop = min(math.ceil(axis.start + axis.step * axis.pixels) + reach, length)
    return first, max(stop, first + 1)


@cache
def _kernel(steps: int) -> np.ndarray:
    """Returns Keys' cubic, stretched by the shrink factor."""
    shrink = steps / _STEPS_PER_UNIT
    reach = math.floor(1.8 * shrink)
    t = np.abs(np.arange(-reach, reach + 1)) / shrink
    weights = np.where(t < 1, (1.5 * t - 2.5) * t * t + 1, ((-0.5 * t + 2.5) * t - 4) * t + 2)
    return (weights / weights.sum()).astype(np.float32)


def picture(source: np.ndarray, x: Axis, y: Axis) -> np.ndarray:
    """Returns uint8 [3, y.pixels, x.pixels] of a source [H, W, 3]."""
    planes = np.empty((3, y.pixels, x.pixels), np.uint8)
    cv2.split(resample(source, x, y), list(planes))
    return planes


def faded(shape: np.ndarray, across: Span, down: Span) -> np.ndarray:
    """Returns a cut-out's ``shape`` at its visible output pixels, with the edge faded inward."""
    sharp = resample(shape, across.alpha, down.alpha, mask=True)
    x_kernel = cv2.getGaussianKernel(2 * across.margin + 1, across.sigma, cv2.CV_32F)
    y_kernel = cv2.getGaussianKernel(2 * down.margin + 1, down.sigma, cv2.CV_32F)
    # The blur and 2a - 1 in one pass; uint8 clips the result at 0.
    alpha = cv2.sepFilter2D(sharp, -1, 2 * x_kernel, y_kernel, delta=-255)
    return alpha[down.without_margin, across.without_margin]


def blend(image: np.ndarray, colour: np.ndarray, alpha: np.ndarray, left: int, top: int) -> None:
    """Lays ``colour`` over ``image``, from that corner on."""
    height, width = alpha.shape
    clear = cv2.bitwise_not(alpha)
    for behind, in_front in zip(image[:, top : top + height, left : left + width], colour, strict=True):
        behind[:] = cv2.add(cv2.multiply(behind, clear, scale=1 / 255), cv2.multiply(in_front, alpha, scale=1 / 255))
