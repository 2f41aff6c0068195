"""Which source pixels each output pixel of a plan covers. Both renderers ask here."""

import math
from typing import NamedTuple

import numpy as np

from nbsupport.recombine.plan import Paste
from nbsupport.recombine.resample import Axis
from nbsupport.store.scenes import SceneStore

# JPEG's reduced scales average boxes of pixels, which aliases. They are used only where this much shrinking is left.
_SHRINK_AFTER_DECODING = 1.5


class _Decoded(NamedTuple):
    source: tuple[str, int, int]  # the store's fingerprint, the scene and the reduction
    rows: int
    pixels: np.ndarray


# One of each kind of picture, since repeated augmentation asks for a scene several times in a row.
_last_decoded: dict[str, _Decoded | None] = {}


def inside(start: float, stop: float, length: int, size: int) -> tuple[Axis, tuple[int, int]]:
    """Returns the part of a window that lies on the photo, and how many output pixels are left over on each side."""
    step = (stop - start) / size
    before = max(round(-start / step), 0)
    after = max(round((stop - length) / step), 0)
    return Axis(start + before * step, step, size - before - after), (before, after)


def decoded(store: SceneStore, picture: str, scene: int, x: Axis, y: Axis) -> tuple[np.ndarray, Axis, Axis]:
    """Returns as little of a JPEG as these output pixels need, and where they lie in that."""
    most = min(x.step, y.step) / _SHRINK_AFTER_DECODING
    # libjpeg's other scales are slower than a full decode.
    reduction = 8 if most >= 8 else 4 if most >= 4 else 2 if most >= 2 else 1
    rows = math.ceil(y.start + (y.pixels + 2) * y.step) + 3 * reduction  # with the filter's reach
    rows = min(rows, store.geometry.height.item(scene))
    source = store.fingerprint, scene, reduction
    last = _last_decoded.get(picture)
    if last is None or last.source != source or last.rows < rows:
        last = _last_decoded[picture] = None  # the new one then takes its memory, which the CPU still has at hand
        last = _Decoded(source, rows, store.decode(picture, scene, reduction, rows))
        _last_decoded[picture] = last
    return last.pixels, x.reduced(reduction), y.reduced(reduction)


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


def spans(paste: Paste, size: tuple[int, int], inset: tuple[int, int], x: Axis, y: Axis) -> tuple[Span, Span] | None:
    """Returns the spans across and down of a cut-out of that size, or None if it falls outside the window."""
    across = _span(x, paste.left, paste.width, size[0], inset[0], paste.sigma)
    down = _span(y, paste.top, paste.height, size[1], inset[1], paste.sigma)
    return None if across is None or down is None else (across, down)


def _span(window: Axis, offset: int, pasted_length: int, length: int, inset: int, sigma: float) -> Span | None:
    first = max(math.floor((offset - window.start) / window.step), 0)
    stop = min(math.ceil((offset + pasted_length - window.start) / window.step), window.pixels)
    count = stop - first
    if count <= 0:
        return None
    step = window.step * length / pasted_length
    start = (window.start + first * window.step - offset) * length / pasted_length
    margin = math.ceil(2.5 * sigma / window.step)
    return Span(
        visible=slice(first, stop),
        colour=Axis(start + inset, step, count),
        alpha=Axis(start - margin * step, step, count + 2 * margin),
        margin=margin,
        sigma=sigma / window.step,
    )
