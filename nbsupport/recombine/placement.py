"""Which source pixels each output pixel of a plan covers. Both renderers ask here."""

import math
from typing import NamedTuple

import numpy as np

from nbsupport.recombine.plan import Plan
from nbsupport.recombine.resample import Axis
from nbsupport.store.rows import cutout_box
from nbsupport.store.scenes import SceneStore

# JPEG's reduced scales average boxes of pixels, which aliases. They are used only where this much shrinking is left.
_SHRINK_AFTER_DECODING = 1.5


def inside(start: float, stop: float, length: int, size: int) -> tuple[Axis, tuple[int, int]]:
    """The part of the window that lies on the photo, and how many output pixels are left over on each side."""
    step = (stop - start) / size
    before, after = max(round(-start / step), 0), max(round((stop - length) / step), 0)
    return Axis(start + before * step, step, size - before - after), (before, after)


def decoded(store: SceneStore, picture: str, scene: int, x: Axis, y: Axis) -> tuple[np.ndarray, Axis, Axis]:
    """As little of a JPEG as these output pixels need, and where they lie in that."""
    most = min(x.step, y.step) / _SHRINK_AFTER_DECODING
    # libjpeg's other scales are slower than a full decode.
    reduction = 8 if most >= 8 else 4 if most >= 4 else 2 if most >= 2 else 1
    rows = math.ceil(y.start + (y.pixels + 2) * y.step) + 3 * reduction  # with the filter's reach
    return store.decode(picture, scene, reduction, rows), x.reduced(reduction), y.reduced(reduction)


class Span(NamedTuple):
    """Along one axis, where a pasted cut-out falls in the output."""

    visible: slice  # output pixels that it touches
    colour: Axis  # those pixels, in the cut-out's JPEG
    alpha: Axis  # the same in its mask, with room for the fade on each side
    margin: int  # that room
    sigma: float  # in output pixels


def _span(window: Axis, offset: int, pasted: int, own: int, inset: int, sigma: float) -> Span | None:
    first = max(math.floor((offset - window.start) / window.step), 0)
    count = min(math.ceil((offset + pasted - window.start) / window.step), window.pixels) - first
    if count <= 0:
        return None
    step = window.step * own / pasted
    start = (window.start + first * window.step - offset) * own / pasted
    margin = math.ceil(2.5 * sigma / window.step)
    alpha = Axis(start - margin * step, step, count + 2 * margin)
    return Span(slice(first, first + count), Axis(start + inset, step, count), alpha, margin, sigma / window.step)


def spans(store: SceneStore, plan: Plan, x: Axis, y: Axis) -> tuple[Span | None, Span | None]:
    """Across and down. One is None if the cut-out falls outside the window."""
    paste = plan.paste
    assert paste is not None
    left, top, right, bottom = box = store.geometry.box(plan.scene)
    x0, y0, _, _ = cutout_box(box, *store.geometry.size(plan.scene))
    return (
        _span(x, paste.left, paste.width, right - left, left - x0, paste.sigma),
        _span(y, paste.top, paste.height, bottom - top, top - y0, paste.sigma),
    )
