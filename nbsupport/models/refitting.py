"""Changes that fine-tuning makes to a timm network: a head for other classes, and the recipe's drop path."""

import warnings
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from torch import Tensor, nn

from nbsupport.models.classifier import Classifier
from nbsupport.models.edits import rebuilding
from nbsupport.models.timm_models import from_timm, without_files
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.seeds import seeded


def with_classes(model: Classifier, classes: list[str]) -> Classifier:
    """Returns a copy with a new head, whose weights come from PyTorch's global generator."""
    copy = deepcopy(model)
    copy.classes = classes
    copy.origin = copy.reference = None
    copy.source = _with_argument(model.source, "num_classes", len(classes))
    network: Any = copy.network
    with rebuilding(network, model.source, copy.source):
        network.reset_classifier(len(classes))
    copy.mark_new_head()
    return copy


def heads_of(network: Any) -> list[nn.Linear]:
    """Returns the linear heads. A distilled DeiT has two, and averages them."""
    heads = network.get_classifier()
    return [head for head in (heads if isinstance(heads, tuple) else [heads]) if isinstance(head, nn.Linear)]


def with_head(backbone: Classifier, classes: list[str], weights: Sequence[dict[str, Tensor]]) -> Classifier:
    """Returns a copy whose new head has these weights. ``weights`` has the state of each head, or one state for all."""
    with seeded("head"):
        copy = with_classes(backbone, classes).to(backbone.device).eval()
    for index, head in enumerate(heads_of(copy.network)):
        head.load_state_dict(weights[index % len(weights)])
    copy.new_head = None
    copy.inherit_reference(backbone, own_head=True)
    return copy


def drop_paths(network: nn.Module) -> dict[str, nn.Module]:
    """Returns the layers that drop a block's output at random, by their names."""
    layers = {name: layer for name, layer in network.named_modules() if type(layer).__name__ == "DropPath"}
    return {name: layer for name, layer in layers.items() if layer.drop_prob}


def set_drop_path(model: Classifier, rate: float) -> None:
    """Gives a model the drop path layers that timm would have built it with at this rate. No weight changes."""
    present = drop_paths(model.network)
    if not rate and not present:
        return
    source = _with_argument(model.source, "drop_path_rate", rate)
    wanted = _built_drop_paths(source)
    if rate and not wanted:
        warnings.warn(f"{model.source['name']} has no drop path, so it trains without.", stacklevel=3)
        return
    layers = dict(model.network.named_modules())
    with rebuilding(model.network, model.source, source):
        for name in {*present, *wanted}:
            block, _, attribute = name.rpartition(".")
            if block in layers:  # the user may have removed it
                setattr(layers[block], attribute, wanted.get(name, nn.Identity()).train(model.training))
    model.source = source


def _built_drop_paths(source: dict[str, Any]) -> dict[str, nn.Module]:
    try:
        with seeded("drop path"):
            return drop_paths(from_timm(source["name"], False, None, None, without_files(source["arguments"])).network)
    except InputError:  # it takes no such argument, or is the user's own
        return {}


def _with_argument(source: dict[str, Any], name: str, value: Any) -> dict[str, Any]:
    return {**source, "arguments": {**source.get("arguments", {}), name: value}}
