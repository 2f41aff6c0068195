"""A sample as a few numbers, from which a renderer makes its pixels."""

from dataclasses import dataclass

from nbsupport.recombine.crops import Window

Key = tuple[int, int, int, int]  # seed, epoch, scene, draw: all that a sample's random numbers depend on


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
