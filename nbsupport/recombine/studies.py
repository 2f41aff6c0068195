"""The arms that are compared: plain and ForAug, and for each of ForAug's design choices a study of its values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nbsupport.plumbing.checks import checked, with_changes
from nbsupport.plumbing.errors import InputError, unknown_name
from nbsupport.recombine.settings import Recombination

Changes = dict[str, Any]  # to the recombination; under "store", to the segmentation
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
}


@dataclass(frozen=True)
class Arm:
    recombination: Recombination
    segmentation: Changes  # what its store has that the training store has not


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
    """Returns the named studies and your ``own``, around ForAug with ``changes``. Each begins with ``plain``."""
    for name in names:
        if name not in STUDIES:
            raise unknown_name("study", name, STUDIES)
    studies = {name: STUDIES[name] for name in names}
    studies.update(checked("own_studies", own or {}, dict[str, Study]))
    return {name: _arms_of(study, changes) for name, study in studies.items()}


def _arms_of(study: Study, common: Changes) -> dict[str, Arm]:
    if "plain" in study:
        raise InputError("Every study has the arm 'plain' already. Give yours another name.")
    arms = {"plain": _arm("plain", common)}
    for name, differences in study.items():
        arms[name] = _arm("foraug", common | differences)
    return arms


def _arm(kind: str, changes: Changes) -> Arm:
    changes = dict(changes)
    segmentation = checked("store", changes.pop("store", {}), Changes)
    return Arm(get_arms([kind], **changes)[kind], segmentation if kind == "foraug" else {})
