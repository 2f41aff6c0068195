"""How the first release named its results, so that they are still found. Nothing new is named this way.

It recorded less: a photo by its length, and a model by its source and weights, without its layers or hooks.
"""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from nbsupport.identity.describing import Describer, all_settings, changed_settings
from nbsupport.models.adapters import Adapter
from nbsupport.models.classifier import Classifier
from nbsupport.models.tensor_files import checksum
from nbsupport.photos.collection import Photos
from nbsupport.plumbing.files import digest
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


def recorded(value: Any) -> Any:
    """Returns ``value`` as that release recorded it. What it could not have told apart matches nothing."""
    if isinstance(value, Classifier):
        parts = [recorded_model(value), getattr(value, "alpha", None), checksum(value.network.state_dict())]
        return digest(parts) if could_tell(value) else "unmatched"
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


def recorded_model(model: Classifier) -> dict[str, Any]:
    return {"source": model.source, "classes": model.classes, "preprocessing": recorded(model.preprocessing)}


def start_weights(model: Classifier, weights: Mapping[str, Any]) -> Any:
    """Returns how a run recorded ``weights``, the part of ``model`` that it trained."""
    present = checksum(weights)
    if not could_tell(model):
        return "unmatched"
    return model.origin.name if model.origin and model.origin.checksum == present else present


def could_tell(model: Classifier) -> bool:
    """Whether the model is one that the release could name: as it was built, or a user's own module."""
    if model.adapter != Adapter():
        return False
    return not _has_users_class(model) and (model.source["library"] == "module" or not model.edits())


def _has_users_class(value: Any) -> bool:
    return isinstance(Describer().describe(type(value)), dict)
