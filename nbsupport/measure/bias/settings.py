"""What an audit measures, and how. This file loads without PyTorch, so that a dry run can check the settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from nbsupport.plumbing.checks import Checked, Count, Draws, Natural, Share, SizeFactor, with_changes
from nbsupport.plumbing.errors import unknown_name
from nbsupport.recombine import Recombination

ALL_STUDIES = ("background", "focus", "centre", "size")  # all of the paper's
STUDY_NAMES = (*ALL_STUDIES, "centre_probe", "size_probe")  # these run only if they are named
Method = Literal["grad_cam", "grad_cam_pp", "integrated_gradients"]
METHODS: tuple[Method, ...] = get_args(Method)


@dataclass(frozen=True, kw_only=True)
class AuditSettings(Checked):
    """:func:`audit_settings` builds these."""

    studies: tuple[str, ...] = ()
    max_photos: Count | None = None  # cut-outs, spread evenly over the classes
    max_doubt: Share | None = None  # scenes whose masks are doubted more give neither cut-out nor background
    draws: Draws = 1  # composites per cut-out and condition
    seed: Natural = 0
    restrict: bool = False  # predict only among the store's classes
    order: Literal["crop_paste", "paste_crop"] = "crop_paste"
    size_factors: Annotated[tuple[SizeFactor, ...], Field(min_length=1, max_length=100)] = (0.1, 0.25, 0.5, 1.0, 2.0)
    methods: Annotated[tuple[Method, ...], Field(min_length=1)] = METHODS
    focus_photos: Count | None = 200
    focus_on: Literal["all", "same", "untouched"] = "all"
    steps: Annotated[int, Field(ge=2, le=10_000)] = 32  # of Integrated Gradients
    resamples: Annotated[int, Field(ge=100, le=100_000)] = 2000

    @property
    def factors(self) -> list[float]:
        """The size factors in rising order. Sizes are read relative to 1, so that is always among them."""
        return sorted({*self.size_factors, 1.0})

    @property
    def smallest_factor(self) -> float:
        return self.factors[0]

    @property
    def base(self) -> Recombination:
        """The condition ``all``. One that differs from it in one setting shares every other random draw with it."""
        return Recombination(originals=0, order=self.order)


def audit_settings(studies: Sequence[str] = ALL_STUDIES, **changes: Any) -> AuditSettings:
    """Returns the checked settings that :func:`audit` makes of the same arguments. It reads no file."""
    changes["studies"] = [studies] if isinstance(studies, str) else studies
    settings = with_changes(AuditSettings(), changes)
    for name in settings.studies:
        if name not in STUDY_NAMES:
            raise unknown_name("study", name, STUDY_NAMES)
    return settings
