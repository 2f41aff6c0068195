"""Turns batches of plans into pixels on a GPU; or, for tests, in Triton's interpreter.

Workers plan, read, and pack each batch into a few flat tensors. A thread renders one batch ahead, on its own stream.
A sample has four *layers*: its background, its cut-out, the cut-out's faded mask, and the sharp mask.
"""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset

from nbsupport.plumbing.devices import numbered
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.loops import ahead
from nbsupport.recombine.dataset import RecombinedDataset, Request
from nbsupport.recombine.gpu_colour import Colour
from nbsupport.recombine.plan import Plan
from nbsupport.recombine.render import cutout_layout, decoded, inside, render, spans
from nbsupport.recombine.resample import UNFILTERED, Axis
from nbsupport.store.rows import cutout_box
from nbsupport.store.scenes import SceneStore

BACKGROUND, CUTOUT, FADED, SHARP = range(4)
TOLERANCE = 4  # of 255, as the mean difference from the CPU renderer
BLOCKS = {"cuda": (16, 64), "cpu": (256, 256)}  # rows and columns; the interpreter pays per block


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


class _Order(NamedTuple):
    """What a worker hands over for one batch."""

    packed: Packed
    colour_values: Tensor
    labels: Tensor  # [B, 2]: the cut-out's and the background's


@dataclass
class _Orders(Dataset):
    data: RecombinedDataset
    colour: Colour
    host_decoding: float

    def __getitem__(self, requests: list[Request]) -> _Order:
        data = self.data
        label_of = data.store.geometry.label
        plans, labels = [], []
        for index, draw, epoch in requests:
            plan = data.plan(index, draw, epoch)
            plans.append(plan)
            labels.append([label_of.item(plan.scene), label_of.item(plan.background)])
        packed = pack(data.store, plans, self.host_decoding, with_masks=data.recombination.label == "mixed")
        return _Order(packed, self.colour.draw(data, requests), torch.tensor(labels))


def rendered_batches(
    data: RecombinedDataset,
    requests: Iterable[list[Request]],
    colour: Colour,
    device: torch.device,
    workers: int,
    host_decoding: float,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields what ``data`` gives for each list of requests, on the device. The first is checked against the CPU."""
    device = numbered(device)
    is_cuda = device.type == "cuda"
    stream = torch.cuda.Stream(device) if is_cuda else None

    def finish(order: _Order) -> tuple[Tensor, Tensor]:
        with torch.cuda.device(device) if is_cuda else nullcontext(), torch.cuda.stream(stream):
            images, masks = render_batch(order.packed, device)
            images = colour.apply(images, order.colour_values)
            targets = _targets(data, order.labels.to(device, non_blocking=True), masks)
        if stream:
            stream.synchronize()  # only this thread waits
        return images, targets

    requests = iter(requests)
    first = next(requests)
    with torch.cuda.device(device) if is_cuda else nullcontext():
        check_renderer(data.store, [data.plan(*request) for request in first], device, host_decoding)

    orders = _Orders(data, colour, host_decoding)
    loader = DataLoader(orders, None, sampler=chain([first], requests), num_workers=workers, pin_memory=is_cuda)
    with ThreadPoolExecutor(1) as thread:
        for images, targets in ahead(thread, finish, loader, 1):
            if is_cuda:  # or their memory would be reused too early
                images.record_stream(torch.cuda.current_stream(device))
                targets.record_stream(torch.cuda.current_stream(device))
            yield images, targets


def _targets(data: RecombinedDataset, labels: Tensor, masks: Tensor | None) -> Tensor:
    """Returns class indices; or with ``masks``, the two labels' weights by visible area."""
    if masks is None:
        column = 1 if data.recombination.label == "background" else 0
        return labels[:, column].contiguous()
    front, behind = F.one_hot(labels, len(data.classes)).float().unbind(1)
    return torch.lerp(behind, front, masks.float().mean((1, 2))[:, None])


def check_renderer(store: SceneStore, plans: Sequence[Plan], device: torch.device, host_decoding: float) -> None:
    """Stops a run before it trains on wrong pixels."""
    if device.type != "cuda" and (device.type != "cpu" or os.environ.get("TRITON_INTERPRET") != "1"):
        raise InputError(f"The GPU renderer needs CUDA, but the device is {device}. Set renderer to cpu.")
    images, _ = render_batch(pack(store, plans, host_decoding), device)
    errors = []
    for image, plan in zip(images.cpu().numpy(), plans, strict=True):
        expected, _ = render(store, plan)
        errors.append(np.abs(image.astype(np.int16) - expected).mean())
    # One finely textured photo may differ by more, as two JPEG decoders do.
    if np.mean(errors) > TOLERANCE or max(errors) > 3 * TOLERANCE:
        raise InputError(
            f"The GPU renderer differs from the CPU's on this machine: by {np.mean(errors):.1f} of 255 on average, "
            f"and by {max(errors):.1f} on {store[plans[int(np.argmax(errors))].scene].key}. Set renderer to cpu."
        )


def render_batch(packed: Packed, device: torch.device) -> tuple[Tensor, Tensor | None]:
    """Returns uint8 [B, 3, size, size], and the masks, bool [B, size, size], if they were packed."""
    from nbsupport.recombine import gpu_kernels as kernels  # which imports Triton

    lines, places, flags, source = (tensor.to(device, non_blocking=True) for tensor in packed[:4])
    if packed.jpeg_lengths:
        pictures = _decode(list(packed.jpegs.split(packed.jpeg_lengths)), device)
        source = torch.cat([source, *(picture.reshape(-1) for picture in pictures)])
    count, size = len(lines), packed.size
    rows, columns = BLOCKS[device.type]
    scratch = torch.empty(packed.scratch_rows, size, dtype=torch.float16, device=device)
    images = torch.empty(count, 3, size, size, dtype=torch.uint8, device=device)
    masks = torch.empty(count if packed.with_masks else 1, size, size, dtype=torch.uint8, device=device)
    last_layer = SHARP if packed.with_masks else FADED
    for layer in range(last_layer + 1):
        grid = count, math.ceil(packed.most_rows / rows), math.ceil(size / columns)
        kernels.across[grid](source, lines, places, scratch, size, layer, rows, columns)
    grid = count, math.ceil(size / rows), math.ceil(size / columns)
    kernels.down_and_blend[grid](lines, places, flags, scratch, images, masks, size, packed.with_masks, rows, columns)
    return images, masks.bool() if packed.with_masks else None


def _decode(jpegs: list[Tensor], device: torch.device) -> list[Tensor]:
    """Returns each JPEG as uint8 [3, H, W] on the device."""
    try:
        from torchvision.io import decode_jpeg  # deprecated since 0.29
    except ImportError as error:
        raise InputError("This torchvision no longer decodes JPEGs on a GPU. Set host_decoding to 1.") from error
    if device.type == "cuda":
        # nvJPEG does not wait for this stream, whose queued kernels may still read the memory that it is handed.
        torch.cuda.current_stream(device).synchronize()
    return decode_jpeg(jpegs, "RGB", device)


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
        cutout_size, inset = cutout_layout(self.store, plan.scene)
        placed = spans(plan.paste, cutout_size, inset, frame[0].axis, frame[1].axis)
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
