"""A batch of plans as a few flat tensors, which a worker hands to the GPU renderer.

A sample has four *layers*: its background, its cut-out, the cut-out's faded mask, and the sharp mask.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nbsupport.recombine.cutouts import StoredCutout
from nbsupport.recombine.placement import decoded, inside, spans
from nbsupport.recombine.plan import Plan
from nbsupport.recombine.resample import UNFILTERED, Axis
from nbsupport.store.rows import cutout_box
from nbsupport.store.scenes import SceneStore

BACKGROUND, CUTOUT, FADED, SHARP = range(4)


class Line(NamedTuple):
    """One axis of a layer. Output pixel ``o`` shows the source around ``start + (i - first + 0.5) * step``,
    where ``i`` is ``o - before``, reflected into ``[0, inner)``."""

    start: float
    step: float
    first: int
    pixels: int  # how many from ``first`` on show the layer
    before: int
    inner: int
    length: int  # of the source
    width: float  # of the filter: a mask's sigma, or the stretch of a picture's cubic, or 0 for linear
    reach: float


class Place(NamedTuple):
    """Where a layer's source lies in the batch's buffer, and its rows after the first pass in the scratch."""

    offset: int
    x_stride: int  # in bits, for a mask
    y_stride: int
    channel_stride: int
    top: int  # the rows that are needed
    rows: int
    scratch: int


class Packed(NamedTuple):
    lines: Tensor  # float32 [B, 4, 2, len(Line)]
    places: Tensor  # int64 [B, 4, len(Place)]
    flags: Tensor  # int32 [B, 2]: flipped, faded
    pixels: Tensor  # uint8: masks, and pictures that are decoded. What the JPEGs hold will follow them
    jpegs: Tensor  # uint8
    jpeg_lengths: list[int]
    scratch_rows: int
    most_rows: int
    size: int
    with_masks: bool


def pack(store: SceneStore, plans: Sequence[Plan], host_decoding: float = 0, with_masks: bool = False) -> Packed:
    """Returns the plans as tensors. The share ``host_decoding`` is decoded here, and the rest left to the device."""
    packer = _Packer(store, len(plans))
    on_host = round(host_decoding * len(plans))
    for number, plan in enumerate(plans):
        packer.add(number, plan, number < on_host, with_masks)
    for layer in packer.undecoded:
        packer.places[layer][0] += packer.pixel_bytes
    flags = [[plan.flip, bool(plan.paste and plan.paste.sigma)] for plan in plans]
    return Packed(
        torch.from_numpy(packer.lines),
        torch.from_numpy(packer.places),
        torch.tensor(flags, dtype=torch.int32),
        _joined(packer.pixels),
        _joined(packer.jpegs),
        [len(jpeg) for jpeg in packer.jpegs],
        packer.scratch_rows,
        packer.most_rows,
        plans[0].size,
        with_masks,
    )


def _joined(parts: list[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.concatenate([np.empty(0, np.uint8), *parts]))


class _Window(NamedTuple):
    """A layer along one axis, before its filter is chosen."""

    axis: Axis
    before: int
    inner: int
    first: int = 0
    sigma: float = 0  # in output pixels


class _Packer:
    def __init__(self, store: SceneStore, count: int) -> None:
        self.store = store
        self.lines = np.zeros((count, 4, 2, len(Line._fields)), np.float32)
        self.places = np.zeros((count, 4, len(Place._fields)), np.int64)
        self.pixels: list[np.ndarray] = []
        self.jpegs: list[np.ndarray] = []
        self.undecoded: list[tuple[int, int]] = []
        self.pixel_bytes = self.decoded_bytes = self.scratch_rows = self.most_rows = 0

    def add(self, number: int, plan: Plan, on_host: bool, with_mask: bool) -> None:
        geometry = self.store.geometry
        size = geometry.size(plan.background)
        frame = []
        for k in (0, 1):  # across, then down
            axis, (before, _) = inside(plan.window[k], plan.window[k + 2], size[k], plan.size)
            frame.append(_Window(axis, before, axis.pixels))
        name = "background" if plan.infilled else "original"
        self._picture((number, BACKGROUND), name, plan.background, size, frame, on_host)
        box = geometry.box(plan.scene)
        if not plan.paste:
            if with_mask and plan.shows_its_photo and geometry.ratio.item(plan.scene):
                moved = [window._replace(axis=window.axis.moved(-box[k])) for k, window in enumerate(frame)]
                self._mask((number, SHARP), plan.scene, moved)
            return
        if plan.paste.after_crop:
            frame = [_Window(Axis(0, 1, plan.size), 0, plan.size)] * 2
        cutout = StoredCutout(self.store, plan.scene)
        placed = spans(plan.paste, cutout.size, cutout.inset, frame[0].axis, frame[1].axis)
        if placed is None:
            return
        colour, faded = [], []
        for window, span in zip(frame, placed, strict=True):
            colour.append(window._replace(axis=span.colour, first=span.visible.start))
            faded.append(colour[-1]._replace(axis=span.sharp, sigma=span.sigma))
        left, top, right, bottom = cutout_box(box, *geometry.size(plan.scene))
        self._picture((number, CUTOUT), "cutout", plan.scene, (right - left, bottom - top), colour, on_host)
        self._mask((number, FADED), plan.scene, faded)
        if with_mask:
            self._mask((number, SHARP), plan.scene, [window._replace(sigma=0) for window in faded])

    def _picture(
        self, layer: tuple[int, int], name: str, scene: int, size: tuple[int, int], xy: list[_Window], on_host: bool
    ) -> None:
        if not on_host:
            self.jpegs.append(np.frombuffer(self.store.stored_bytes(name, scene), np.uint8))
            self.undecoded.append(layer)
            lines = [_line(window, length, mask=False) for window, length in zip(xy, size, strict=True)]
            self._place(layer, lines, self.decoded_bytes, (1, size[0], size[0] * size[1]), 3)
            self.decoded_bytes += 3 * size[0] * size[1]
            return
        pixels, *axes = decoded(self.store, name, scene, xy[0].axis, xy[1].axis)
        lines = [_line(xy[k]._replace(axis=axes[k]), pixels.shape[1 - k], mask=False) for k in (0, 1)]
        left, right = _needed(lines[0])
        top, bottom = _needed(lines[1])
        lines[0] = lines[0]._replace(start=lines[0].start - left, length=right - left)
        lines[1] = lines[1]._replace(start=lines[1].start - top, length=bottom - top)
        self._place(layer, lines, self._keep(pixels[top:bottom, left:right].ravel()), (3, 3 * (right - left), 1), 3)

    def _mask(self, layer: tuple[int, int], scene: int, xy: list[_Window]) -> None:
        left, top, right, bottom = self.store.geometry.box(scene)
        lines = [_line(xy[0], right - left, mask=True), _line(xy[1], bottom - top, mask=True)]
        offset = self._keep(np.frombuffer(self.store.stored_bytes("mask", scene), np.uint8))
        self._place(layer, lines, offset, (1, right - left, 0), 1)

    def _keep(self, data: np.ndarray) -> int:
        self.pixels.append(data)
        self.pixel_bytes += len(data)
        return self.pixel_bytes - len(data)

    def _place(
        self, layer: tuple[int, int], lines: list[Line], offset: int, strides: tuple[int, int, int], channels: int
    ) -> None:
        top, bottom = _needed(lines[1])
        self.lines[layer] = lines
        self.places[layer] = Place(offset, *strides, top, bottom - top, self.scratch_rows)
        self.scratch_rows += channels * (bottom - top)
        self.most_rows = max(self.most_rows, channels * (bottom - top))


def _line(window: _Window, length: int, mask: bool) -> Line:
    start, step, pixels = window.axis
    if mask:  # the fade, widened by the blur that resampling alone would bring
        width = math.sqrt((window.sigma * step) ** 2 + max(step, 1) ** 2 / 12)
        reach = 3 * width + 0.5
    else:
        width, reach = (0, 1) if step < UNFILTERED else (step, 2 * step)
    return Line(start, step, window.first, pixels, window.before, window.inner, length, width, reach)


def _needed(line: Line) -> tuple[int, int]:
    first = min(max(math.floor(line.start - line.reach), 0), line.length - 1)
    return first, max(min(math.ceil(line.start + line.step * line.pixels + line.reach), line.length), first + 1)
