"""Turns a plan into pixels on the CPU. Each source is resampled once, straight into the output."""

import cv2
import numpy as np

from nbsupport.recombine.placement import decoded, inside, spans
from nbsupport.recombine.plan import Plan
from nbsupport.recombine.resample import Axis, resample
from nbsupport.store.scenes import SceneStore


def render(store: SceneStore, plan: Plan, with_mask: bool = False) -> tuple[np.ndarray, np.ndarray | None]:
    """The image, uint8 [3, size, size], and if asked the object's mask, bool [size, size]. A miss has no mask."""
    geometry = store.geometry
    width, height = geometry.size(plan.background)
    x, (left, right) = inside(plan.window[0], plan.window[2], width, plan.size)
    y, (top, bottom) = inside(plan.window[1], plan.window[3], height, plan.size)

    def padded(pixels: np.ndarray) -> np.ndarray:
        if left == right == top == bottom == 0:
            return pixels
        return cv2.copyMakeBorder(pixels, top, bottom, left, right, cv2.BORDER_REFLECT_101)

    image = _picture(store, "background" if plan.infilled else "original", plan.background, x, y)
    if plan.paste and plan.paste.after_crop:
        image, whole = padded(image), Axis(0, 1, plan.size)
        mask = _paste(store, plan, image, whole, whole, with_mask)
    else:
        mask = _paste(store, plan, image, x, y, with_mask) if plan.paste else None
        if with_mask and not plan.paste and geometry.ratio.item(plan.scene):
            box = geometry.box(plan.scene)
            mask = _alpha(store, plan.scene, x._replace(start=x.start - box[0]), y._replace(start=y.start - box[1]))
        image, mask = padded(image), None if mask is None else padded(mask)
    if plan.flip:
        image, mask = cv2.flip(image, 1), None if mask is None else cv2.flip(mask, 1)
    planes = np.empty((3, plan.size, plan.size), np.uint8)
    cv2.split(image, list(planes))
    return planes, None if mask is None else mask > 127


def _picture(store: SceneStore, picture: str, scene: int, x: Axis, y: Axis) -> np.ndarray:
    return resample(*decoded(store, picture, scene, x, y))


def _alpha(store: SceneStore, scene: int, x: Axis, y: Axis) -> np.ndarray:
    return resample(store.box_mask(scene) * np.uint8(255), x, y, mask=True)


def _paste(store: SceneStore, plan: Plan, image: np.ndarray, x: Axis, y: Axis, with_mask: bool) -> np.ndarray | None:
    """Blends the cut-out into ``image``. If asked, returns its alpha before the fade, at the image's size."""
    paste, mask = plan.paste, np.zeros(image.shape[:2], np.uint8) if with_mask else None
    assert paste is not None
    across, down = spans(store, plan, x, y)
    if across is None or down is None:
        return mask
    alpha = _alpha(store, plan.scene, across.alpha, down.alpha)
    core = np.s_[down.margin : down.margin + down.colour.pixels, across.margin : across.margin + across.colour.pixels]
    if mask is not None:
        mask[down.visible, across.visible] = alpha[core]
    if paste.sigma:
        kernels = [cv2.getGaussianKernel(2 * span.margin + 1, span.sigma, cv2.CV_32F) for span in (across, down)]
        # 2a - 1 in the same pass; uint8 clips it at 0.
        alpha = cv2.sepFilter2D(alpha, -1, 2 * kernels[0], kernels[1], delta=-255)
    alpha = alpha[core]
    if cv2.countNonZero(alpha):
        colour = _picture(store, "cutout", plan.scene, across.colour, down.colour)
        behind = image[down.visible, across.visible]
        weight = cv2.cvtColor(alpha, cv2.COLOR_GRAY2RGB)
        kept = cv2.multiply(behind, cv2.bitwise_not(weight), scale=1 / 255)
        behind[:] = cv2.add(kept, cv2.multiply(colour, weight, scale=1 / 255))
    return mask
