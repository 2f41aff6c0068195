"""Infills that need no weights. Each takes uint8 [H, W, 3] and a bool hole, and reads nothing inside the hole."""

import cv2
import numpy as np
from scipy import ndimage


def grey(photo: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Returns the photo with a grey hole."""
    return np.where(hole[..., None], np.uint8(128), photo)


def telea(photo: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Returns the photo with the hole filled by Telea's fast marching method."""
    return cv2.inpaint(grey(photo, hole), hole.astype(np.uint8), 3, cv2.INPAINT_TELEA)


def smooth(photo: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Returns the photo with the surrounding colours spread into the hole."""
    return _into(photo, hole, _spread(photo.astype(np.float32), (~hole).astype(np.float32)))


def mirror(photo: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Returns ``smooth`` plus the fine texture from across the hole's edge, so that the hole is no flat silhouette."""
    if hole.all():
        return grey(photo, hole)
    base = _spread(photo.astype(np.float32), (~hole).astype(np.float32))
    texture = base - cv2.GaussianBlur(base, (0, 0), max(hole.shape) / 64)
    edge = ndimage.distance_transform_edt(hole, return_distances=False, return_indices=True)
    y, x = (2 * edge - np.indices(hole.shape)).astype(np.float32)
    mirrored = cv2.remap(texture, x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT_101)
    return _into(photo, hole, base + mirrored)


def _spread(colour: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Returns the colours filled by push-pull: what is unknown at one scale is taken from the next coarser one."""
    if max(known.shape) == 1:
        return colour if known.any() else np.full_like(colour, 128)
    coarse_known = cv2.pyrDown(known)
    coarse = cv2.pyrDown(colour * known[..., None]) / np.maximum(coarse_known, 1e-12)[..., None]
    filled = cv2.pyrUp(_spread(coarse, np.minimum(4 * coarse_known, 1)), dstsize=known.shape[::-1])
    return filled + known[..., None] * (colour - filled)


def _into(photo: np.ndarray, hole: np.ndarray, filling: np.ndarray) -> np.ndarray:
    return np.where(hole[..., None], filling.round().clip(0, 255).astype(np.uint8), photo)


PLAIN_INFILLS = {"grey": grey, "telea": telea, "smooth": smooth, "mirror": mirror}
