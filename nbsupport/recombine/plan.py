"""A sample as a few numbers, from which a renderer makes its pixels. Its crop is known before anything is decoded."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from nbsupport.models.classifier import Preprocessing
from nbsupport.plumbing.checks import Checked, Side
from nbsupport.plumbing.seeds import uniforms

Key = tuple[int, int, int, int]  # seed, epoch, scene, draw: all that a sample's random numbers depend on
Crop = Literal["random_resized", "simple", "centre", "whole"]
Window = tuple[float, float, float, float]

SIMPLE_PADDING = 4
# The random resized crop, with torchvision's defaults.
_AREAS = (0.08, 1.0)
_LOG_RATIO = math.log(4 / 3)
_TRIES = 10


@dataclass(frozen=True)
class Paste:
    """Where the cut-out's box goes, and how wide its edge fades (``sigma``).

    All are in the background's pixels, or in the output's if the paste comes ``after_crop``.
    """

    left: int
    top: int
    width: int
    height: int
    sigma: float
    after_crop: bool


@dataclass(frozen=True)
class Plan:
    """The cut-out of ``scene`` on the picture of ``background``. Both are indices into the store.

    That picture is the ``infilled`` one, or else the photo. An untouched photo is its own background, with no paste.
    ``window`` is the crop, as left, top, right and bottom in the background's pixels. It is resized to ``size``.
    """

    scene: int
    background: int
    infilled: bool
    paste: Paste | None
    window: Window
    size: int
    flip: bool

    @property
    def shows_its_photo(self) -> bool:
        """Whether the picture is the scene's own photo, with the object in its place."""
        return self.background == self.scene and not self.infilled


@dataclass(frozen=True)
class Framing(Checked):
    """``centre`` and ``whole`` (squashed to a square) are for evaluation, and keep ``crop_fraction`` of a side."""

    size: Side
    crop: Crop
    crop_fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    flip: bool | None = None  # by default, with the random crops

    @classmethod
    def of_model(cls, preprocessing: Preprocessing) -> "Framing":
        """Returns the framing that shows a scene as a model's own preprocessing shows a photo."""
        return cls(preprocessing.size, "whole" if preprocessing.squash else "centre", preprocessing.crop_fraction)

    @property
    def training(self) -> bool:
        return self.crop in ("random_resized", "simple")

    def window(self, width: int, height: int, key: tuple[int, ...]) -> Window:
        """Returns left, top, right and bottom in the photo's pixels. Only the simple crop passes its borders."""
        if self.crop == "random_resized":
            return _random_resized(width, height, uniforms(2 * _TRIES + 2, "crop", *key))
        if self.crop == "simple":
            return _simple(width, height, self.size, uniforms(2, "crop", *key))
        short_side = min(width, height)
        w = (width if self.crop == "whole" else short_side) * self.crop_fraction
        h = (height if self.crop == "whole" else short_side) * self.crop_fraction
        return (width - w) / 2, (height - h) / 2, (width + w) / 2, (height + h) / 2


def _random_resized(width: int, height: int, draws: list[float]) -> Window:
    for attempt in range(_TRIES):
        area = width * height * (_AREAS[0] + (_AREAS[1] - _AREAS[0]) * draws[2 * attempt])
        ratio = math.exp(_LOG_RATIO * (2 * draws[2 * attempt + 1] - 1))
        w, h = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < w <= width and 0 < h <= height:
            left, top = int(draws[-2] * (width - w + 1)), int(draws[-1] * (height - h + 1))
            return left, top, left + w, top + h
    w, h = min(width, round(height * 4 / 3)), min(height, round(width * 4 / 3))
    left, top = (width - w) // 2, (height - h) // 2
    return left, top, left + w, top + h


def _simple(width: int, height: int, size: int, draws: list[float]) -> Window:
    spans = []
    for side, draw in zip((width, height), draws, strict=True):
        resized = size * side // min(width, height)
        start = int(draw * (resized + 2 * SIMPLE_PADDING - size + 1)) - SIMPLE_PADDING
        spans.append((start * side / resized, (start + size) * side / resized))
    (left, right), (top, bottom) = spans
    return left, top, right, bottom
