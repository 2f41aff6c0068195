"""The steps ``picture``, ``faded`` and ``blend`` of ``resample``, compiled by Numba. Only the rounding differs.

OpenCV filters every source pixel in floats, and then picks among them. Here only the output's pixels are worked out,
in 16 bits. The one loop mixes whole rows, which a CPU does many pixels at a time; columns are turned into rows.
"""

import math

import cv2
import numpy as np
from numba import njit

from nbsupport.plumbing.devices import compiled
from nbsupport.recombine import resample
from nbsupport.recombine.resample import UNFILTERED, Axis, Span, low_pass, needed

_ONE = 128  # a weight of 1
_LIFT = 64  # levels by which a sum is raised meanwhile, since a cubic's can be negative
_NARROWEST_FADE = 0.6  # a sigma, in the mask's pixels or the output's, that a kernel can still draw


def picture(source: np.ndarray, x: Axis, y: Axis) -> np.ndarray:
    """Returns uint8 [3, y.pixels, x.pixels] of a source [H, W, 3]."""
    return _resample(source, x, y, low_pass(x, UNFILTERED), low_pass(y, UNFILTERED))


def faded(shape: np.ndarray, across: Span, down: Span) -> np.ndarray:
    """Returns a cut-out's ``shape`` at its visible output pixels, with the edge faded inward."""
    if min(span.sigma * min(span.alpha.step, 1) for span in (across, down)) < _NARROWEST_FADE:
        return resample.faded(shape, across, down)
    framed = cv2.copyMakeBorder(shape, 1, 1, 1, 1, cv2.BORDER_CONSTANT)  # so that the edge that repeats is zero
    x, y = across.sharp.moved(1), down.sharp.moved(1)
    (blurred,) = _resample(framed[..., None], x, y, _gaussian(across), _gaussian(down))
    return cv2.subtract(blurred, cv2.bitwise_not(blurred))  # 2a - 1; uint8 clips it at 0


def _gaussian(span: Span) -> np.ndarray:
    """Returns the fade's kernel in the mask's own pixels."""
    sigma = span.sigma * span.alpha.step
    return cv2.getGaussianKernel(2 * math.ceil(2.5 * sigma) + 1, sigma, cv2.CV_32F)[:, 0]


def _resample(source: np.ndarray, x: Axis, y: Axis, x_kernel: np.ndarray, y_kernel: np.ndarray) -> np.ndarray:
    """Returns [C, y.pixels, x.pixels] of a source [H, W, C], which repeats its edge beyond its borders."""
    height, width, channels = source.shape
    left, right = needed(x, len(x_kernel), width)
    rows = source.reshape(height, width * channels)
    rows = _mix_rows(rows, left * channels, right * channels, y.start, y.step, y.pixels, y_kernel)
    columns = cv2.transpose(rows).reshape(right - left, channels * y.pixels)
    columns = _mix_rows(columns, 0, channels * y.pixels, x.start - left, x.step, x.pixels, x_kernel)
    return cv2.transpose(columns).reshape(channels, y.pixels, x.pixels)


@njit
def _weigh(kernel: np.ndarray, shift: float, weights: np.ndarray) -> None:
    """Fills ``weights`` with the kernel, moved by ``shift`` of a pixel. Rounding the running sum keeps their total."""
    before = 0.0
    given = 0
    for tap in range(len(kernel)):
        so_far = round(_ONE * (before + (1 - shift) * kernel[tap]))
        weights[tap] = so_far - given
        before += kernel[tap]
        given = so_far
    weights[-1] = _ONE - given


@compiled("uint8[:, ::1], int64, int64, float64, float64, int64, float32[::1]")
def _mix_rows(
    source: np.ndarray, left: int, right: int, start: float, step: float, count: int, kernel: np.ndarray
) -> np.ndarray:
    """Returns ``count`` rows of ``source[:, left:right]``, filtered by ``kernel`` and linearly interpolated."""
    last_row = len(source) - 1
    mixed = np.empty((count, right - left), np.uint8)
    sums = np.empty(right - left, np.uint16)
    weights = np.empty(len(kernel) + 1, np.uint16)  # a negative one wraps around, and so does its product
    for row in range(count):
        centre = start + (row + 0.5) * step - 0.5
        first = math.floor(centre) - len(kernel) // 2
        _weigh(kernel, centre - math.floor(centre), weights)
        sums[:] = _LIFT * _ONE + _ONE // 2
        for tap in range(0, len(weights), 2):
            upper = source[min(max(first + tap, 0), last_row), left:right]
            lower = source[min(max(first + tap + 1, 0), last_row), left:right]
            upper_weight, lower_weight = weights[tap], weights[tap + 1]
            for column in range(len(sums)):
                sums[column] += upper_weight * upper[column] + lower_weight * lower[column]
        for column in range(len(sums)):
            level = np.int16(sums[column] // _ONE - _LIFT)
            mixed[row, column] = min(max(level, np.int16(0)), np.int16(255))
    return mixed


@compiled("uint8[:, :, ::1], uint8[:, :, ::1], uint8[:, ::1], int64, int64")
def blend(image: np.ndarray, colour: np.ndarray, alpha: np.ndarray, left: int, top: int) -> None:
    """Lays ``colour`` over ``image``, from that corner on."""
    height, width = alpha.shape
    for channel in range(3):
        for row in range(height):
            behind = image[channel, top + row, left : left + width]
            in_front, share = colour[channel, row], alpha[row]
            for column in range(width):
                total = np.uint16(behind[column] * (255 - share[column]) + in_front[column] * share[column] + 127)
                behind[column] = total // 255
