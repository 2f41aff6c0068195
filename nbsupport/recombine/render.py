"""Turns a plan into pixels on the CPU. Each source is resampled once, straight into the output."""

import cv2
import numpy as np

from nbsupport.recombine.cutouts import Cutout, EditedCutout, StoredCutout
from nbsupport.recombine.placement import decoded, inside, spans
from nbsupport.recombine.plan import Paste, Plan
from nbsupport.recombine.resample import Axis, resample
from nbsupport.store.scenes import SceneStore


def render(
    store: SceneStore, plan: Plan, with_mask: bool = False, rgba: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns the image, uint8 [3, size, size], and if asked the object's mask, bool [size, size]. A miss has none.

    ``rgba`` takes the place of the scene's cut-out.
    """
    width, height = store.geometry.size(plan.background)
    window_left, window_top, window_right, window_bottom = plan.window
    x, (pad_left, pad_right) = inside(window_left, window_right, width, plan.size)
    y, (pad_top, pad_bottom) = inside(window_top, window_bottom, height, plan.size)

    def padded(pixels: np.ndarray) -> np.ndarray:
        if pad_left == pad_right == pad_top == pad_bottom == 0:
            return pixels
        return cv2.copyMakeBorder(pixels, pad_top, pad_bottom, pad_left, pad_right, cv2.BORDER_REFLECT_101)

    picture = "background" if plan.infilled else "original"
    image = resample(*decoded(store, picture, plan.background, x, y))
    if plan.paste and plan.paste.after_crop:
        image = padded(image)
        whole = Axis(0, 1, plan.size)
        mask = _paste(store, plan, rgba, image, whole, whole, with_mask)
    else:
        if plan.paste:
            mask = _paste(store, plan, rgba, image, x, y, with_mask)
        else:
            mask = _mask_in_place(store, plan, x, y) if with_mask else None
        image = padded(image)
        mask = None if mask is None else padded(mask)

    if plan.flip:
        image = cv2.flip(image, 1)
        mask = None if mask is None else cv2.flip(mask, 1)
    planes = np.empty((3, plan.size, plan.size), np.uint8)
    cv2.split(image, list(planes))
    return planes, None if mask is None else mask > 127


def _mask_in_place(store: SceneStore, plan: Plan, x: Axis, y: Axis) -> np.ndarray | None:
    """Returns the mask of a plan without a paste. It is empty unless the scene's own photo is shown."""
    if store.geometry.ratio.item(plan.scene) == 0:
        return None
    if not plan.shows_its_photo:
        return np.zeros((y.pixels, x.pixels), np.uint8)
    left, top, _, _ = store.geometry.box(plan.scene)
    return StoredCutout(store, plan.scene).mask(x.moved(-left), y.moved(-top))


def _paste(
    store: SceneStore, plan: Plan, rgba: np.ndarray | None, image: np.ndarray, x: Axis, y: Axis, with_mask: bool
) -> np.ndarray | None:
    """Blends the cut-out into ``image``. If asked, returns its alpha before the fade, at the image's size."""
    assert plan.paste is not None
    mask = np.zeros(image.shape[:2], np.uint8) if with_mask else None
    stored = StoredCutout(store, plan.scene)
    if rgba is None:
        _blend(stored, plan.paste, image, mask, x, y)
    elif rgba[..., 3].any():
        edited = EditedCutout(rgba)
        canvas = (plan.size, plan.size) if plan.paste.after_crop else store.geometry.size(plan.background)
        _blend(edited, edited.moved_paste(plan.paste, stored.size, canvas), image, mask, x, y)
    return mask


def _blend(cutout: Cutout, paste: Paste, image: np.ndarray, mask: np.ndarray | None, x: Axis, y: Axis) -> None:
    placed = spans(paste, cutout.size, cutout.inset, x, y)
    if placed is None:
        return
    across, down = placed
    visible = (down.visible, across.visible)
    without_margin = (down.without_margin, across.without_margin)

    shape = cutout.mask(across.alpha, down.alpha)
    sharp = alpha = shape[without_margin]
    if paste.sigma:
        x_kernel = cv2.getGaussianKernel(2 * across.margin + 1, across.sigma, cv2.CV_32F)
        y_kernel = cv2.getGaussianKernel(2 * down.margin + 1, down.sigma, cv2.CV_32F)
        # The blur and 2a - 1 in one pass; uint8 clips the result at 0.
        alpha = cv2.sepFilter2D(shape, -1, 2 * x_kernel, y_kernel, delta=-255)[without_margin]
    if not cv2.countNonZero(sharp):
        return

    colour, opacity = cutout.colour_and_opacity(across.colour, down.colour)
    if opacity is not None:
        alpha = (alpha * opacity).round().astype(np.uint8)
        sharp = (sharp * opacity).round().astype(np.uint8)
    if mask is not None:
        mask[visible] = sharp

    weight = cv2.cvtColor(alpha, cv2.COLOR_GRAY2RGB)
    behind = cv2.multiply(image[visible], cv2.bitwise_not(weight), scale=1 / 255)
    in_front = cv2.multiply(colour, weight, scale=1 / 255)
    image[visible] = cv2.add(behind, in_front)
