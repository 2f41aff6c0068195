"""A cut-out as the renderer reads it: from the store, or as a user's ``edit_cutout`` has changed it."""

from dataclasses import replace
from types import ModuleType

import numpy as np

from nbsupport.recombine.plan import Paste
from nbsupport.recombine.resample import Axis, resample
from nbsupport.store.rows import cutout_box, mask_box
from nbsupport.store.scenes import SceneStore


class StoredCutout:
    """``size`` is that of the mask's box, and ``inset`` is where that box begins in the picture of its colours."""

    def __init__(self, store: SceneStore, scene: int) -> None:
        self.store, self.scene = store, scene
        box = store.geometry.box(scene)
        left, top, right, bottom = box
        jpeg_left, jpeg_top, _, _ = cutout_box(box, *store.geometry.size(scene))
        self.size = (right - left, bottom - top)
        self.inset = (left - jpeg_left, top - jpeg_top)

    def shape(self) -> np.ndarray:
        """Returns its mask within that box, as 0 and 255."""
        mask = self.store.box_mask(self.scene)
        mask *= 255
        return mask

    def colour_and_opacity(self, x: Axis, y: Axis, steps: ModuleType) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns its colours at these output pixels, [3, h, w]. It is opaque all over its shape."""
        return steps.picture(self.store, "cutout", self.scene, x, y), None


class EditedCutout:
    """The same for an array [h, w, 4] whose alpha is not all zero. Its transparent margin is dropped."""

    inset = (0, 0)

    def __init__(self, rgba: np.ndarray) -> None:
        self.whole_size = (rgba.shape[1], rgba.shape[0])
        self.box = mask_box(rgba[..., 3] > 0)
        left, top, right, bottom = self.box
        self.rgba = rgba[top:bottom, left:right]
        self.size = (right - left, bottom - top)

    def shape(self) -> np.ndarray:
        return (self.rgba[..., 3] > 0) * np.uint8(255)

    def colour_and_opacity(self, x: Axis, y: Axis, steps: ModuleType) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns its colours, and its opacity within its shape, from 0 to 1."""
        # Colours are weighted by their alpha, or the black that a rotation leaves would seep into the edge.
        alpha = self.rgba[..., 3:].astype(np.float32) / 255
        layers = resample(np.dstack([self.rgba[..., :3] * alpha, alpha]), x, y)
        shape = resample((alpha[..., 0] > 0).astype(np.float32), x, y)
        colour = layers[..., :3] / np.maximum(layers[..., 3:], 1e-6)
        opacity = layers[..., 3] / np.maximum(shape, 1e-6)
        return colour.transpose(2, 0, 1).round().clip(0, 255).astype(np.uint8, order="C"), opacity.clip(0, 1)

    def moved_paste(self, paste: Paste, original_size: tuple[int, int], canvas: tuple[int, int]) -> Paste:
        """Returns where it goes: at the scale and around the centre that were planned for the original."""
        left, width = self._place(0, paste.left, paste.width, original_size[0], canvas[0])
        top, height = self._place(1, paste.top, paste.height, original_size[1], canvas[1])
        return replace(paste, left=left, top=top, width=width, height=height)

    def _place(self, axis: int, start: int, length: int, original_length: int, canvas: int) -> tuple[int, int]:
        scale = length / original_length
        centre = start + length / 2
        new_start = round(centre + (self.box[axis] - self.whole_size[axis] / 2) * scale)
        new_length = max(round(self.size[axis] * scale), 1)
        was_inside = start >= 0 and start + length <= canvas
        if was_inside and new_length <= canvas:
            new_start = min(max(new_start, 0), canvas - new_length)
        return new_start, new_length


Cutout = StoredCutout | EditedCutout
