"""The one migration: runs of format 1 have no identity, and get theirs here when they are next asked for.

That format recorded less: a photo by its length, and a model by its source and weights, without its layers or hooks.
"""

import json
from collections.abc import Mapping
from dataclasses import is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from nbsupport.models.adapters import Adapter
from nbsupport.models.classifier import Classifier, checksum
from nbsupport.photos.collection import Photos
from nbsupport.plumbing.files import digest
from nbsupport.plumbing.identity import Describer, Identity, all_settings, changed_settings
from nbsupport.plumbing.reuse import keep_identity, kept_parts, say
from nbsupport.runs.records import Run
from nbsupport.store import SceneStore

NOTICE = "by the first release's rule, which misses a photo replaced by one as long, and edits to layers or code"

# The settings of that release. One that was added later counts only where it is not at its default.
_FIELDS = {
    "Preprocessing": "size crop_fraction squash interpolation mean std",
    "Recombination": "background pruning size size_jitter size_factor eta jut_out cell sigma_max order originals "
    "infilled label misses",
    "Recipe": "epochs size batch_size optimizer learning_rate min_learning_rate layer_decay warmup_epochs schedule_per "
    "cosine_epochs epsilon weight_decay clip_norm label_smoothing mixup cutmix crop photometric jitter erasing repeats "
    "drop_path layer_scale crop_fraction",
}


def adopt_runs(
    folders: list[Path], identity: Identity, parts: Mapping[str, Any], settings: Mapping[str, Any], split_matters: bool
) -> None:
    """Gives ``identity`` to those runs of format 1 that have these ``settings``. ``parts`` are what it was made of."""
    unnamed = [folder for folder in folders if kept_parts(folder) is None]
    if not unnamed or identity.unknown:
        return
    ignored = {"backbone_weights": None}  # which was not recorded
    wanted = json.loads(json.dumps(_recorded_settings(parts, settings))) | ignored
    for run in map(Run.open, unnamed):
        if run.settings | ignored != wanted:
            continue
        its_parts = {name: part for name, part in identity.parts.items() if name != "device_batch_size"}
        split = run.environments[-1]["device_batch_size"]
        if split_matters and split != settings["recipe"].batch_size:
            its_parts["device_batch_size"] = split
        if not _scores_hold(parts, settings):
            its_parts["validation"] = "with photos that it trained on"
        keep_identity(run.folder, replace(identity, parts=its_parts))
        say(f"Found the run {run.folder.name} {NOTICE}. force trains it anew.")


def _recorded_settings(parts: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    as_recorded = recorded(settings)
    if "model" in parts:
        model = parts["model"]
        as_recorded["model"] = _recorded_model(model)
        as_recorded["start"] = _start_weights(model, model.network.state_dict())
    elif "branches" in parts:
        models = parts["branches"]
        as_recorded["backbone"] = recorded(next(iter(models.values())).backbone)
        as_recorded["branches"] = [
            [name, model.source["branch"], _start_weights(model, model.branch.state_dict())]
            for name, model in models.items()
        ]
        if "alpha_rule" in parts["validation"]:
            as_recorded["alpha"].pop()  # the rule had no name
    else:
        as_recorded["features"] = recorded(parts["features"])
    if parts.get("held_out") is not None:  # held-out photos stayed in the pool of backgrounds
        recombination = parts["recombination"]
        if recombination.originals != 1 and recombination.background != "original":
            as_recorded["without"] = "unmatched"
    return as_recorded


def _scores_hold(parts: Mapping[str, Any], settings: Mapping[str, Any]) -> bool:
    """Format 1 scored photos that the model was trained on too, and held-out photos chose alpha without proof."""
    if "branches" in parts:
        scored = parts["validation"]["scored"]
        return len(scored) == len(settings["validation"]) and "alpha_rule" not in parts["validation"]
    return "validation" not in parts or len(parts["validation"]) == len(settings["validation"])


def recorded(value: Any) -> Any:
    """Returns ``value`` as that release recorded it. What it could not have told apart matches nothing."""
    if isinstance(value, Classifier):
        parts = [_recorded_model(value), getattr(value, "alpha", None), checksum(value.network.state_dict())]
        return digest(parts) if _could_tell(value) else "unmatched"
    if isinstance(value, Photos):
        return digest([value.classes, value.keys, value.labels, [value.size(index) for index in range(len(value))]])
    if isinstance(value, SceneStore):
        return value.fingerprint
    if isinstance(value, np.ndarray):
        return value.tolist()
    if is_dataclass(value) and not isinstance(value, type):
        names = {*_FIELDS.get(type(value).__name__, "").split(), *changed_settings(value)}
        settings = {name: setting for name, setting in all_settings(value).items() if name in names}
        return "unmatched" if _has_users_class(value) else settings
    if isinstance(value, Mapping):
        return {name: recorded(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [recorded(item) for item in value]
    return value


def _recorded_model(model: Classifier) -> dict[str, Any]:
    return {"source": model.source, "classes": model.classes, "preprocessing": recorded(model.preprocessing)}


def _start_weights(model: Classifier, weights: Mapping[str, Any]) -> Any:
    """Returns how a run recorded ``weights``, the part of ``model`` that it trained."""
    present = checksum(weights)
    if not _could_tell(model):
        return "unmatched"
    return model.origin.name if model.origin and model.origin.checksum == present else present


def _could_tell(model: Classifier) -> bool:
    """Whether the model is one that the release could name: as it was built, or a user's own module."""
    if model.adapter != Adapter():
        return False
    return not _has_users_class(model) and (model.source["library"] == "module" or not model.edits())


def _has_users_class(value: Any) -> bool:
    return isinstance(Describer().describe(type(value)), dict)
