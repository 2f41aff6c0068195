"""How cut-outs and backgrounds are put together, and the studies that compare the values of each setting."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from nbsupport.plumbing.checks import Checked, Share, SizeFactor, checked, with_changes
from nbsupport.plumbing.errors import InputError, unknown_name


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


Changes = dict[str, Any]  # to the recombination; under "store", to the segmentation; under "recipe", to the recipe
Study = dict[str, Changes]  # by the name of the arm


def _values_of(setting: str, *values: Any) -> Study:
    return {f"{setting}={value}": {setting: value} for value in values}


def _stores_with(setting: str, *values: Any) -> Study:
    return {name: {"store": changes} for name, changes in _values_of(setting, *values).items()}


def _ladder() -> Study:
    """Returns the rungs from simple copy-paste to ForAug. Each takes one more setting from ForAug."""
    copy_paste: Changes = {"size": "own", "infilled": False, "originals": 0, "sigma_max": 0, "pruning": None}
    rungs = {
        "copy-paste": {**copy_paste, "label": "background"},
        "mixed labels": {**copy_paste, "label": "mixed"},
        "cut-out's label": copy_paste,
    }
    setting_of_rung = {
        "range of sizes": "size",
        "infilled backgrounds": "infilled",
        "cos mixing": "originals",
        "edge smoothing": "sigma_max",
        "pruning": "pruning",
    }
    remaining = dict(copy_paste)
    for name, setting in setting_of_rung.items():
        del remaining[setting]
        rungs[name] = dict(remaining)
    return rungs


def _pipelines() -> Study:
    """Returns three augmentation pipelines, each without and with ForAug. Of the recipe's own, only the crop stays."""
    basic = {"photometric": "none", "jitter": 0, "erasing": 0, "repeats": 1, "mixup": 0, "cutmix": 0}
    additions: Study = {
        "crop and flip": {},
        "RandAugment": {"photometric": "randaugment"},
        "Mixup and CutMix": {"mixup": 0.8, "cutmix": 1.0},
    }
    study: Study = {}
    for name, added in additions.items():
        study[name] = {"recipe": basic | added, "originals": 1}
        study[f"{name} + ForAug"] = {"recipe": basic | added}
    return study


STUDIES: dict[str, Study] = {
    "prompt": _stores_with("prompt", "specific", "general"),
    "infill": _stores_with("infill", "grey", "telea", "smooth", "mirror"),
    "size": _values_of("size", "mean", "range"),
    "order": _values_of("order", "crop_paste", "paste_crop"),
    "pruning": _values_of("pruning", None, 1.0, 0.8, 0.6),
    "mixing": _values_of("originals", 0, 0.2, 0.33, 0.5, "linear", "reverse_linear", "cos"),
    "smoothing": _values_of("sigma_max", 0, 4),
    "background": _values_of("background", "original", "same", "all"),
    "position": _values_of("eta", -3, -2, 1, 2, 3),
    "ladder": _ladder(),
    "pipelines": _pipelines(),
}


@dataclass(frozen=True)
class Arm:
    recombination: Recombination
    segmentation: Changes  # what its store has that the training store has not
    recipe: Changes  # what it is trained with that the other arms need not be


def get_arms(names: Sequence[str], **changes: Any) -> dict[str, Recombination]:
    """Returns the settings of ``foraug``, with ``changes``, and of ``plain``, which shows the same photos untouched."""
    foraug = with_changes(Recombination(), changes)
    arms = {"plain": Recombination(originals=1, misses=foraug.misses), "foraug": foraug}
    for name in names:
        if name not in arms:
            raise unknown_name("arm", name, arms)
    return {name: arms[name] for name in names}


def get_studies(
    names: Sequence[str], own: Mapping[str, Study] | None = None, **changes: Any
) -> dict[str, dict[str, Arm]]:
    """Returns the named studies and your ``own``, around ForAug with ``changes``.

    Each begins with ``plain``, unless its first arm is a baseline already: one with a ``recipe`` and ``originals=1``.
    """
    for name in names:
        if name not in STUDIES:
            raise unknown_name("study", name, STUDIES)
    studies = {name: STUDIES[name] for name in names}
    studies.update(checked("own_studies", own or {}, dict[str, Study]))
    return {name: _arms_of(study, changes) for name, study in studies.items()}


def _arms_of(study: Study, common: Changes) -> dict[str, Arm]:
    if "plain" in study:
        raise InputError("Every study has the arm 'plain' already. Give yours another name.")
    arms = {name: _arm("plain" if _is_baseline(own) else "foraug", common | own) for name, own in study.items()}
    has_its_baseline = study and _is_baseline(next(iter(study.values())))
    return arms if has_its_baseline else {"plain": _arm("plain", common), **arms}


def _is_baseline(changes: Changes) -> bool:
    return "recipe" in changes and changes.get("originals") == 1


def _arm(kind: str, changes: Changes) -> Arm:
    changes = dict(changes)
    segmentation = checked("store", changes.pop("store", {}), Changes)
    recipe = checked("recipe", changes.pop("recipe", {}), Changes)
    return Arm(get_arms([kind], **changes)[kind], segmentation if kind == "foraug" else {}, recipe)
