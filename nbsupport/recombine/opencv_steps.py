"""The renderer's three steps, with OpenCV. Pictures are uint8 [3, h, w], and masks uint8 [h, w] from 0 to 255."""

import cv2
import numpy as np

from nbsupport.recombine.placement import Span, decoded
from nbsupport.recombine.resample import Axis, resample
from nbsupport.store.scenes import SceneStore


def picture(store: SceneStore, name: str, scene: int, x: Axis, y: Axis) -> np.ndarray:
    """Returns one of a scene's pictures at these output pixels."""
    planes = np.empty((3, y.pixels, x.pixels), np.uint8)
    cv2.split(resample(*decoded(store, name, scene, x, y)), list(planes))
    return planes


def faded(shape: np.ndarray, across: Span, down: Span) -> np.ndarray:
    """Returns a cut-out's ``shape`` at its visible output pixels, with the edge faded inward."""
    sharp = resample(shape, across.alpha, down.alpha, mask=True)
    x_kernel = cv2.getGaussianKernel(2 * across.margin + 1, across.sigma, cv2.CV_32F)
    y_kernel = cv2.getGaussianKernel(2 * down.margin + 1, down.sigma, cv2.CV_32F)
    # The blur and 2a - 1 in one pass; uint8 clips the result at 0.
    alpha = cv2.sepFilter2D(sharp, -1, 2 * x_kernel, y_kernel, delta=-255)
    return alpha[down.without_margin, across.without_margin]


def blend(image: np.ndarray, colour: np.ndarray, alpha: np.ndarray, left: int, top: int) -> None:
    """Lays ``colour`` over ``image``, from that corner on."""
    height, width = alpha.shape
    clear = cv2.bitwise_not(alpha)
    for behind, in_front in zip(image[:, top : top + height, left : left + width], colour, strict=True):
        behind[:] = cv2.add(cv2.multiply(behind, clear, scale=1 / 255), cv2.multiply(in_front, alpha, scale=1 / 255))
