"""The GPU renderer's two Triton kernels. ``gpu_render`` explains their tables.

Resampling is separable. ``across`` takes each needed source row to the output's width. ``down_and_blend`` takes those
rows to the output's height, and blends and flips them on the way out.
"""

from __future__ import annotations

import triton
import triton.language as tl

from nbsupport.recombine.gpu_render import BACKGROUND, CUTOUT, FADED, SHARP, Line, Place

_LINE, _PLACE = tl.constexpr(len(Line._fields)), tl.constexpr(len(Place._fields))
_BACKGROUND, _CUTOUT = tl.constexpr(BACKGROUND), tl.constexpr(CUTOUT)
_FADED, _SHARP = tl.constexpr(FADED), tl.constexpr(SHARP)


@triton.jit
def _read_line(line: tl.tensor, outputs: tl.tensor) -> tuple[tl.tensor, ...]:
    """For some output pixels: whether they show the layer, their centres in the source, and the first tap of each."""
    start, step, first, pixels = tl.load(line), tl.load(line + 1), tl.load(line + 2), tl.load(line + 3)
    before, inner, reach = tl.load(line + 4), tl.load(line + 5), tl.load(line + 8)
    inside = inner - 1 - tl.abs(inner - 1 - tl.abs(outputs.to(tl.float32) - before)) - first
    centre = start + (inside + 0.5) * step - 0.5
    taps = tl.where(pixels > 0, (2 * reach).to(tl.int32) + 1, 0)
    length, width = tl.load(line + 6).to(tl.int32), tl.load(line + 7)
    return (inside >= 0) & (inside < pixels), centre, tl.ceil(centre - reach).to(tl.int32), taps, length, width


@triton.jit
def _weight(tap: tl.tensor, centre: tl.tensor, length: tl.tensor, width: tl.tensor, MASK: tl.constexpr) -> tl.tensor:
    distance = tl.abs(tap.to(tl.float32) - centre)
    if MASK:  # a Gaussian's share of the pixel; beyond its box, a mask is zero
        scale = 0.70710678 / width
        share = 0.5 * (tl.erf((distance + 0.5) * scale) - tl.erf((distance - 0.5) * scale))
        weight = tl.where((tap >= 0) & (tap < length), share, 0.0)
    else:
        t = distance / tl.maximum(width, 1.0)
        cubic = tl.where(t < 1, (1.5 * t - 2.5) * t * t + 1, ((-0.5 * t + 2.5) * t - 4) * t + 2)
        weight = tl.where(width > 0, tl.where(t < 2, cubic, 0.0), tl.maximum(1 - t, 0.0))
    return weight


@triton.jit
def across(
    source: tl.tensor,
    lines: tl.tensor,
    places: tl.tensor,
    scratch: tl.tensor,
    size: tl.int32,
    LAYER: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """The grid is samples, blocks of source rows (the channels one under the other), and blocks of output columns."""
    MASK: tl.constexpr = LAYER >= _FADED
    layer = tl.program_id(0) * 4 + LAYER
    place = places + layer * _PLACE
    rows = tl.load(place + 5).to(tl.int32)
    stacked = rows if MASK else 3 * rows
    if tl.program_id(1) * ROWS < stacked:
        row = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
        column = tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)
        shown, centre, first, taps, length, width = _read_line(lines + layer * 2 * _LINE, column)
        wanted = (row < stacked)[:, None] & (column < size)[None, :]
        origin, x_stride = source + tl.load(place), tl.load(place + 1).to(tl.int32)
        top, y_stride, channel_stride = tl.load(place + 4), tl.load(place + 2), tl.load(place + 3)
        starts = ((top + row % rows) * y_stride + row // rows * channel_stride).to(tl.int32)
        total, weights = tl.full((ROWS, COLUMNS), 0, tl.float32), tl.full((COLUMNS,), 0, tl.float32)
        for k in range(taps):
            weight = _weight(first + k, centre, length, width, MASK)
            at = starts[:, None] + (tl.minimum(tl.maximum(first + k, 0), length - 1) * x_stride)[None, :]
            if MASK:
                value = (tl.load(origin + (at >> 3), wanted & shown[None, :], 0).to(tl.int32) >> (7 - (at & 7))) & 1
            else:
                value = tl.load(origin + at, wanted & shown[None, :], 0).to(tl.int32)
            total += value.to(tl.float32) * weight[None, :]
            weights += weight
        if not MASK:
            total /= weights[None, :]
        target = scratch + (tl.load(place + 6) + row)[:, None] * size + column[None, :]
        tl.store(target, total.to(tl.float16), wanted)


@triton.jit
def _down(
    lines: tl.tensor,
    places: tl.tensor,
    scratch: tl.tensor,
    size: tl.int32,
    row: tl.tensor,
    column: tl.tensor,
    channel: tl.constexpr,
    LAYER: tl.constexpr,
) -> tl.tensor:
    """One channel of a layer, zero where it does not show."""
    MASK: tl.constexpr = LAYER >= _FADED
    layer = tl.program_id(0) * 4 + LAYER
    place = places + layer * _PLACE
    top, rows = tl.load(place + 4).to(tl.int32), tl.load(place + 5).to(tl.int32)
    origin = scratch + (tl.load(place + 6) + channel * rows) * size
    shown, centre, first, taps, length, width = _read_line(lines + (layer * 2 + 1) * _LINE, row)
    wanted = shown[:, None] & (column < size)[None, :]
    total, weights = tl.full(wanted.shape, 0, tl.float32), tl.full(row.shape, 0, tl.float32)
    for k in range(taps):
        weight = _weight(first + k, centre, length, width, MASK)
        at = tl.minimum(tl.maximum(first + k - top, 0), rows - 1)[:, None] * size + column[None, :]
        total += tl.load(origin + at, wanted, 0.0).to(tl.float32) * weight[:, None]
        weights += weight
    if not MASK:
        total = tl.minimum(tl.maximum(total / tl.maximum(weights, 1e-6)[:, None], 0.0), 255.0)
    return total


@triton.jit
def down_and_blend(
    lines: tl.tensor,
    places: tl.tensor,
    flags: tl.tensor,
    scratch: tl.tensor,
    images: tl.tensor,
    masks: tl.tensor,
    size: tl.int32,
    WITH_MASKS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """The grid is samples, and blocks of output rows and columns."""
    sample = tl.program_id(0).to(tl.int64)
    row = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    column = tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)
    wanted = (row < size)[:, None] & (column < size)[None, :]
    at = row[:, None] * size + tl.where(tl.load(flags + 2 * sample) != 0, size - 1 - column, column)[None, :]
    alpha = _down(lines, places, scratch, size, row, column, 0, _FADED)
    # Faded, 2a - 1 takes the blur inwards, so that nothing from beyond the mask shows. The cut tails cost under 1%.
    alpha = tl.where(tl.load(flags + 2 * sample + 1) != 0, 2 * alpha - 1, alpha)
    alpha = tl.minimum(tl.maximum(1.01 * alpha, 0.0), 1.0)
    for channel in tl.static_range(3):
        behind = _down(lines, places, scratch, size, row, column, channel, _BACKGROUND)
        front = _down(lines, places, scratch, size, row, column, channel, _CUTOUT)
        blend = behind + alpha * (front - behind) + 0.5
        tl.store(images + (sample * 3 + channel) * size * size + at, blend.to(tl.uint8), wanted)
    if WITH_MASKS:
        sharp = _down(lines, places, scratch, size, row, column, 0, _SHARP)
        tl.store(masks + sample * size * size + at, (sharp > 0.5).to(tl.uint8), wanted)
