"""How cut-outs and backgrounds are put together."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from nbsupport.plumbing.checks import Checked, Share, SizeFactor


@dataclass(frozen=True, kw_only=True)
class Recombination(Checked):
    """The defaults are ForAug's final settings. ``originals=1`` is the baseline without it.

    background: from ``all`` classes, the ``same`` class, or the cut-out's ``original`` scene.
    pruning: use only backgrounds whose object covered less than this share; ``None`` keeps all.
    size: the object's share of the area lies in the ``range`` of the two scenes' shares, or is their ``mean``,
        ``min`` or ``max``; ``own`` leaves the cut-out its size in pixels.
    size_jitter, size_factor: the share is widened by this much each way, then multiplied by this factor.
    eta: the Bates parameter of the position: 1 is uniform, above 1 favours the centre, below -1 the borders, and
        0 is the centre itself.
    jut_out: the share of the cut-out that may pass each border.
    cell: confines the object, at a ninth of its area, to one cell of a 3 x 3 grid, counted row by row from 0.
    sigma_max: the widest edge fade, in the background's pixels; 0 turns it off.
    order: whether the recipe's crop comes after the paste or before it.
    originals: the share of untouched photos, or a schedule for it.
    infilled: ``False`` pastes onto untouched photos, as simple copy-paste does.
    label: the ``cutout``'s, the ``background``'s, or both ``mixed`` by visible area.
    misses: a photo without a cut-out is always an ``original``, or is left out (``drop``), as in the paper.
    max_doubt: a scene whose mask is doubted more counts as a miss; ``None`` trusts all.
    max_class_left: use only backgrounds that keep no more of their class, where the store's build has checked that.
    edit_plan: your rule for background, size or position: ``edit(plan, store, rng)`` returns a composite's plan.
    edit_cutout: your change to the object: ``change(rgba, rng)`` takes and returns uint8 [h, w, 4], of any size.
    """

    background: Literal["all", "same", "original"] = "all"
    pruning: Annotated[float, Field(gt=0, le=1)] | None = 0.8
    size: Literal["range", "mean", "min", "max", "own"] = "range"
    size_jitter: Annotated[float, Field(ge=0, lt=1)] = 0.3
    size_factor: SizeFactor = 1.0
    eta: Annotated[int, Field(ge=-1000, le=1000)] = 1
    jut_out: Share = 0.0
    cell: Annotated[int, Field(ge=0, le=8)] | None = None
    sigma_max: Annotated[float, Field(ge=0, le=100)] = 4.0
    order: Literal["paste_crop", "crop_paste"] = "paste_crop"
    originals: Share | Literal["cos", "linear", "reverse_linear"] = "cos"
    infilled: bool = True
    label: Literal["cutout", "background", "mixed"] = "cutout"
    misses: Literal["original", "drop"] = "original"
    max_doubt: Share | None = None
    max_class_left: Share | None = 0.2
    edit_plan: Callable[..., Any] | None = None
    edit_cutout: Callable[..., Any] | None = None

    def share_of_originals(self, epoch: int, epochs: int) -> float:
        """Returns the probability of an untouched photo in ``epoch``, from 0. Past its end, a schedule stays put."""
        if not isinstance(self.originals, str):
            return self.originals
        done = min(epoch / epochs, 1)
        return {"cos": 1 - math.cos(math.pi * done / 2), "linear": done, "reverse_linear": 1 - done}[self.originals]
