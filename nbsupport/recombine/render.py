"""Turns a plan into pixels on the CPU. Each source is resampled once, straight into the output."""

from types import ModuleType

import cv2
import numpy as np

from nbsupport.recombine import opencv_steps
from nbsupport.recombine.cutouts import Cutout, EditedCutout, StoredCutout
from nbsupport.recombine.placement import inside, spans
from nbsupport.recombine.plan import Paste, Plan
from nbsupport.recombine.resample import Axis, resample
from nbsupport.store.scenes import SceneStore

# From this side on, the compiled steps are used. Below it a run seldom earns back the time that loading them takes.
COMPILED_FROM = 128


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
        if pad_left == pad_right == pad_top == pad_bottom == 0:
            return planes
        larger = np.empty((len(planes), plan.size, plan.size), np.uint8)
        for plane, into in zip(planes, larger, strict=True):
            cv2.copyMakeBorder(plane, pad_top, pad_bottom, pad_left, pad_right, cv2.BORDER_REFLECT_101, into)
        return larger

    picture = "background" if plan.infilled else "original"
    steps = steps_for(plan.size, compiled)
    image = steps.picture(store, picture, plan.background, x, y)
    if plan.paste and plan.paste.after_crop:
        image = padded(image)
        whole = Axis(0, 1, plan.size)
        mask = _paste(store, plan, rgba, image, whole, whole, with_mask, steps)
    else:
        if plan.paste:
            mask = _paste(store, plan, rgba, image, x, y, with_mask, steps)
        else:
            mask = _mask_in_place(store, plan, x, y) if with_mask else None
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


def _mask_in_place(store: SceneStore, plan: Plan, x: Axis, y: Axis) -> np.ndarray | None:
    """Returns the mask of a plan without a paste. It is empty unless the scene's own photo is shown."""
    if store.geometry.ratio.item(plan.scene) == 0:
        return None
    if not plan.shows_its_photo:
        return np.zeros((y.pixels, x.pixels), np.uint8)
    left, top, _, _ = store.geometry.box(plan.scene)
    return resample(StoredCutout(store, plan.scene).shape(), x.moved(-left), y.moved(-top), mask=True)


def _paste(
    store: SceneStore,
    plan: Plan,
    rgba: np.ndarray | None,
    image: np.ndarray,
    x: Axis,
    y: Axis,
    with_mask: bool,
    steps: ModuleType,
) -> np.ndarray | None:
    """Blends the cut-out into ``image``. If asked, returns its alpha before the fade, at the image's size."""
    assert plan.paste is not None
    mask = np.zeros(image.shape[1:], np.uint8) if with_mask else None
    stored = StoredCutout(store, plan.scene)
    if rgba is None:
        _blend(stored, plan.paste, image, mask, x, y, steps)
    elif rgba[..., 3].any():
        edited = EditedCutout(rgba)
        canvas = (plan.size, plan.size) if plan.paste.after_crop else store.geometry.size(plan.background)
        _blend(edited, edited.moved_paste(plan.paste, stored.size, canvas), image, mask, x, y, steps)
    return mask


def _blend(
    cutout: Cutout, paste: Paste, image: np.ndarray, mask: np.ndarray | None, x: Axis, y: Axis, steps: ModuleType
) -> None:
    placed = spans(paste, cutout.size, cutout.inset, x, y)
    if placed is None:
        return
    across, down = placed
    shape = cutout.shape()

    def sharp() -> np.ndarray:
        return resample(shape, across.alpha, down.alpha, mask=True)[down.without_margin, across.without_margin]

    alpha = steps.faded(shape, across, down) if paste.sigma else sharp()
    if mask is None and not cv2.countNonZero(alpha):
        return

    colour, opacity = cutout.colour_and_opacity(across.colour, down.colour, steps)
    if opacity is not None:
        alpha = (alpha * opacity).round().astype(np.uint8)
    if mask is not None:
        mask[down.visible, across.visible] = sharp() if opacity is None else (sharp() * opacity).round()
    steps.blend(image, colour, np.ascontiguousarray(alpha), across.visible.start, down.visible.start)
