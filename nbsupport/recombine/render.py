"""Turns a plan into pixels on the CPU: first as the method is written down, and then fast.

:func:`render_plainly` scales the cut-out, fades its edge, pastes it and crops the result. :func:`render` makes the same
picture, but decodes only what the crop shows, and resamples each source once, straight into the output.
"""

import math
from dataclasses import replace
from types import ModuleType
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageFilter

from nbsupport.recombine import resample as opencv_steps
from nbsupport.recombine.plan import SIMPLE_PADDING, Paste, Plan
from nbsupport.recombine.resample import Axis, Span, resample
from nbsupport.store.rows import cutout_box, mask_box
from nbsupport.store.scenes import SceneStore

# From this side on, the compiled steps are used. Below it a run seldom earns back the time that loading them takes.
COMPILED_FROM = 128
# JPEG's reduced scales average boxes of pixels, which aliases. They are used only where this much shrinking is left.
_SHRINK_AFTER_DECODING = 1.5
_BICUBIC = Image.Resampling.BICUBIC


def render_plainly(store: SceneStore, plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    """Returns the image, uint8 [3, size, size], and the object's mask, bool [size, size], by Pillow alone."""
    scene, behind = store[plan.scene], store[plan.background]
    image = behind.background if plan.infilled else behind.original
    assert image is not None
    mask = Image.new("L", scene.original.size) if scene.mask is None else Image.fromarray(scene.mask).convert("L")
    if plan.paste is None:
        mask = mask if plan.shows_its_photo else Image.new("L", image.size)
        image, mask = _crop_plainly(image, plan), _crop_plainly(mask, plan)
    elif plan.paste.after_crop:
        image, mask = _paste_plainly(scene.original, mask, _crop_plainly(image, plan), plan.paste)
    else:
        image, mask = _paste_plainly(scene.original, mask, image, plan.paste)
        image, mask = _crop_plainly(image, plan), _crop_plainly(mask, plan)
    columns = slice(None, None, -1 if plan.flip else 1)
    return np.asarray(image)[:, columns].transpose(2, 0, 1), np.asarray(mask)[:, columns] > 127


def _paste_plainly(
    photo: Image.Image, mask: Image.Image, background: Image.Image, paste: Paste
) -> tuple[Image.Image, Image.Image]:
    """Returns the background with the photo's object on it, and the object's mask there."""
    box = mask.getbbox()
    colour = photo.resize((paste.width, paste.height), _BICUBIC, box)
    alpha = mask.crop(box).resize((paste.width, paste.height), _BICUBIC)
    pasted_mask = Image.new("L", background.size)
    pasted_mask.paste(alpha, (paste.left, paste.top))
    if paste.sigma:
        room = math.ceil(5 * paste.sigma)
        framed = alpha.crop((-room, -room, paste.width + room, paste.height + room))
        blurred = framed.filter(ImageFilter.GaussianBlur(paste.sigma))
        blurred = blurred.crop((room, room, room + paste.width, room + paste.height))
        alpha = blurred.point(lambda level: max(0, 2 * level - 255))  # 2a - 1: the edge fades inward only
    image = background.copy()
    image.paste(colour, (paste.left, paste.top), alpha)
    return image, pasted_mask


def _crop_plainly(image: Image.Image, plan: Plan) -> Image.Image:
    left, top, right, bottom = plan.window
    if left >= 0 and top >= 0 and right <= image.width and bottom <= image.height:
        return image.resize((plan.size, plan.size), _BICUBIC, plan.window)
    # The simple crop: resize, pad by reflection, take the window.
    x_scale, y_scale = plan.size / (right - left), plan.size / (bottom - top)
    resized = np.asarray(image.resize((round(image.width * x_scale), round(image.height * y_scale)), _BICUBIC))
    padding = [(SIMPLE_PADDING, SIMPLE_PADDING), (SIMPLE_PADDING, SIMPLE_PADDING), (0, 0)]
    padded = np.pad(resized, padding[: resized.ndim], mode="reflect")
    x, y = round(left * x_scale) + SIMPLE_PADDING, round(top * y_scale) + SIMPLE_PADDING
    return Image.fromarray(padded[y : y + plan.size, x : x + plan.size])


def render(
    store: SceneStore, plan: Plan, with_mask: bool = False, rgba: np.ndarray | None = None, compiled: bool = True
) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns the image, uint8 [3, size, size], and if asked the object's mask, bool [size, size]. A miss has none.

    ``rgba`` takes the place of the scene's cut-out. Without ``compiled``, every size is rounded as OpenCV does it.
    """
    width, height = store.geometry.size(plan.background)
    window_left, window_top, window_right, window_bottom = plan.window
    x, (pad_left, pad_right) = inside(window_left, window_right, width, plan.size)
    y, (pad_top, pad_bottom) = inside(window_top, window_bottom, height, plan.size)

    def padded(planes: np.ndarray) -> np.ndarray:
        if planes.shape[1:] == (plan.size, plan.size):
            return planes
        larger = np.empty((len(planes), plan.size, plan.size), np.uint8)
        for plane, into in zip(planes, larger, strict=True):
            cv2.copyMakeBorder(plane, pad_top, pad_bottom, pad_left, pad_right, cv2.BORDER_REFLECT_101, into)
        return larger

    steps = steps_for(plan.size, compiled)
    image = steps.picture(*decoded(store, "background" if plan.infilled else "original", plan.background, x, y))
    if plan.paste and plan.paste.after_crop:
        image = padded(image)
        x = y = Axis(0, 1, plan.size)

    has_mask = with_mask and (plan.paste is not None or store.geometry.ratio.item(plan.scene) > 0)
    mask = np.zeros(image.shape[1:], np.uint8) if has_mask else None
    if plan.paste:
        _paste(store, plan, plan.paste, rgba, image, mask, x, y, steps)
    elif has_mask and plan.shows_its_photo:
        left, top, _, _ = store.geometry.box(plan.scene)
        mask = resample(store.box_mask(plan.scene) * np.uint8(255), x.moved(-left), y.moved(-top), mask=True)

    image = padded(image)
    mask = None if mask is None else padded(mask[None])[0]
    if plan.flip:
        image = cv2.flip(image.reshape(-1, plan.size), 1).reshape(image.shape)
        mask = None if mask is None else cv2.flip(mask, 1)
    return image, None if mask is None else mask > 127


def steps_for(size: int, compiled: bool = True) -> ModuleType:
    """Returns the module that resamples, fades and blends samples of this side."""
    if size < COMPILED_FROM or not compiled:
        return opencv_steps
    from nbsupport.recombine import compiled_steps

    return compiled_steps


def inside(start: float, stop: float, length: int, size: int) -> tuple[Axis, tuple[int, int]]:
    """Returns the part of a window that lies on the photo, and how many output pixels are left over on each side."""
    step = (stop - start) / size
    before = max(round(-start / step), 0)
    after = max(round((stop - length) / step), 0)
    return Axis(start + before * step, step, size - before - after), (before, after)


class _Decoded(NamedTuple):
    source: tuple[str, int, int]  # the store's fingerprint, the scene and the reduction
    rows: int
    pixels: np.ndarray


# One of each kind of picture, since repeated augmentation asks for a scene several times in a row.
_last_decoded: dict[str, _Decoded | None] = {}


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


def _paste(
    store: SceneStore,
    plan: Plan,
    paste: Paste,
    rgba: np.ndarray | None,
    image: np.ndarray,
    mask: np.ndarray | None,
    x: Axis,
    y: Axis,
    steps: ModuleType,
) -> None:
    """Blends the cut-out into ``image``, and writes its alpha before the fade into ``mask``."""
    size, inset = cutout_layout(store, plan.scene)
    if rgba is None:
        shape = store.box_mask(plan.scene) * np.uint8(255)
    elif rgba[..., 3].any():
        canvas = (plan.size, plan.size) if paste.after_crop else store.geometry.size(plan.background)
        rgba, paste = _trimmed(rgba, paste, size, canvas)
        shape = (rgba[..., 3] > 0) * np.uint8(255)
        size, inset = (rgba.shape[1], rgba.shape[0]), (0, 0)
    else:
        return
    placed = spans(paste, size, inset, x, y)
    if placed is None:
        return
    across, down = placed

    def sharp() -> np.ndarray:
        return resample(shape, across.alpha, down.alpha, mask=True)[down.without_margin, across.without_margin]

    alpha = steps.faded(shape, across, down) if paste.sigma else sharp()
    if mask is None and not cv2.countNonZero(alpha):
        return
    if rgba is None:
        colour = steps.picture(*decoded(store, "cutout", plan.scene, across.colour, down.colour))
    else:
        colour, opacity = _colour_and_opacity(rgba, across.colour, down.colour)
        alpha = (alpha * opacity).round().astype(np.uint8)
    if mask is not None:
        mask[down.visible, across.visible] = sharp() if rgba is None else (sharp() * opacity).round()
    steps.blend(image, colour, np.ascontiguousarray(alpha), across.visible.start, down.visible.start)


def cutout_layout(store: SceneStore, scene: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """Returns the size of the mask's box, and its inset: where that box begins in the cut-out's JPEG."""
    box = store.geometry.box(scene)
    left, top, right, bottom = box
    jpeg_left, jpeg_top, _, _ = cutout_box(box, *store.geometry.size(scene))
    return (right - left, bottom - top), (left - jpeg_left, top - jpeg_top)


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


def _trimmed(
    rgba: np.ndarray, paste: Paste, original_size: tuple[int, int], canvas: tuple[int, int]
) -> tuple[np.ndarray, Paste]:
    """Returns an edited cut-out without its transparent margin, and its paste at the planned scale and centre."""
    box = mask_box(rgba[..., 3] > 0)

    def place(axis: int, start: int, length: int) -> tuple[int, int]:
        scale = length / original_size[axis]
        centre = start + length / 2
        new_start = round(centre + (box[axis] - rgba.shape[1 - axis] / 2) * scale)
        new_length = max(round((box[axis + 2] - box[axis]) * scale), 1)
        was_inside = start >= 0 and start + length <= canvas[axis]
        if was_inside and new_length <= canvas[axis]:
            new_start = min(max(new_start, 0), canvas[axis] - new_length)
        return new_start, new_length

    left, width = place(0, paste.left, paste.width)
    top, height = place(1, paste.top, paste.height)
    return rgba[box[1] : box[3], box[0] : box[2]], replace(paste, left=left, top=top, width=width, height=height)


def _colour_and_opacity(rgba: np.ndarray, x: Axis, y: Axis) -> tuple[np.ndarray, np.ndarray]:
    """Returns an edited cut-out's colours at these output pixels, and its opacity within its shape, from 0 to 1."""
    # Colours are weighted by their alpha, or the black that a rotation leaves would seep into the edge.
    alpha = rgba[..., 3:].astype(np.float32) / 255
    layers = resample(np.dstack([rgba[..., :3] * alpha, alpha]), x, y)
    shape = resample((alpha[..., 0] > 0).astype(np.float32), x, y)
    colour = layers[..., :3] / np.maximum(layers[..., 3:], 1e-6)
    opacity = layers[..., 3] / np.maximum(shape, 1e-6)
    return colour.transpose(2, 0, 1).round().clip(0, 255).astype(np.uint8, order="C"), opacity.clip(0, 1)
