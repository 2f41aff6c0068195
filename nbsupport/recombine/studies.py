"""ForAug's design choices, each as a study whose arms differ in one setting."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nbsupport.plumbing.checks import checked, with_changes
from nbsupport.plumbing.errors import InputError, unknown_name
from nbsupport.recombine.settings import Recombination

Changes = dict[str, Any]  # to the recombination; under "store", to the segmentation


def _each(setting: str, *values: Any) -> dict[str, Changes]:
    return {f"{setting}={value}": {setting: value} for value in values}


def _ladder() -> dict[str, Changes]:
    """From simple copy-paste, each rung takes one more setting from ForAug. The last has them all."""
    apart: Changes = {"size": "own", "infilled": False, "originals": 0, "sigma_max": 0, "pruning": None}
    rungs = {"copy-paste": apart | {"label": "background"}, "mixed labels": apart | {"label": "mixed"}}
    names = ["cut-out's label", "range of sizes", "infilled backgrounds", "cos mixing", "edge smoothing", "pruning"]
    return rungs | {name: dict(list(apart.items())[taken:]) for taken, name in enumerate(names)}


STUDIES: dict[str, dict[str, Changes]] = {
    "prompt": {f"prompt={style}": {"store": {"prompt": style}} for style in ("specific", "general")},
    "infill": {f"infill={name}": {"store": {"infill": name}} for name in ("grey", "telea", "smooth", "mirror")},
    "size": _each("size", "mean", "range"),
    "order": _each("order", "crop_paste", "paste_crop"),
    "pruning": _each("pruning", None, 1.0, 0.8, 0.6),
    "mixing": _each("originals", 0, 0.2, 0.33, 0.5, "linear", "reverse_linear", "cos"),
    "smoothing": _each("sigma_max", 0, 4),
    "background": _each("background", "original", "same", "all"),
    "position": _each("eta", -3, -2, 1, 2, 3),
    "ladder": _ladder(),
}


@dataclass(frozen=True)
class Arm:
    recombination: Recombination
    segmentation: Changes  # what its store has that the training store has not


def get_studies(
    names: Sequence[str], own: Mapping[str, Mapping[str, Changes]] | None = None, **changes: Any
) -> dict[str, dict[str, Arm]]:
    """The named studies and your ``own``, around ForAug with ``changes``. Each begins with the arm ``plain``."""
    if strangers := [name for name in names if name not in STUDIES]:
        raise unknown_name("study", strangers[0], STUDIES)
    own = checked("own_studies", own or {}, dict[str, dict[str, dict[str, Any]]])
    studies = {name: STUDIES[name] for name in names} | dict(own)
    if any("plain" in arms for arms in studies.values()):
        raise InputError("Every study has the arm 'plain' already. Give yours another name.")

    def arm(differences: Changes) -> Arm:
        settings = changes | differences
        segmentation = checked("store", settings.pop("store", {}), Changes)
        return Arm(with_changes(Recombination(), settings), segmentation)

    plain = Arm(Recombination(originals=1, misses=arm({}).recombination.misses), {})
    return {study: {"plain": plain} | {name: arm(each) for name, each in studies[study].items()} for study in studies}
