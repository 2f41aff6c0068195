"""A user's own model in a repair: its last layer changes in place, and its class order can be restored."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from nbsupport.models.classifier import Classifier, find_outputs, match_outputs
from nbsupport.models.timm_models import heads_of
from nbsupport.plumbing.errors import InputError, some


def knows_classes(model: Classifier, classes: list[str], was_told: bool = False) -> bool:
    """Returns whether the model has just these classes, in any order. If not, it can only serve as a backbone.

    If the model ``was_told`` its classes by the user, and those come close to these, a repair was probably meant.
    """
    outputs = find_outputs(classes, model.classes)
    is_as_many = len(classes) == len(model.classes)
    if is_as_many and set(outputs) == set(range(len(classes))):
        model.check_trained()
        return True
    if was_told and (is_as_many or any(output is not None for output in outputs)):
        raise InputError(
            f"The model's classes are {some(model.classes)}, but the photos' are {some(classes)}. A repair needs "
            "photos of every class, or the model would forget it. Name the classes as the folders are named."
        )
    return False


def linear_heads(model: Classifier) -> list[nn.Linear]:
    """Returns the linear layers that give the model's logits. One output may stand for two classes."""
    if hasattr(model.network, "get_classifier"):
        heads = heads_of(model.network)
    else:
        widths = {len(model.classes), 1} if len(model.classes) == 2 else {len(model.classes)}
        layers = [layer for layer in model.network.modules() if isinstance(layer, nn.Linear)]
        heads = [layer for layer in layers if layer.out_features in widths][-1:]
    if not heads:
        raise InputError(f"{model.source['name']} has no linear head, so it has no final feature to read.")
    return heads


@torch.no_grad()
def with_last_layer(model: Classifier, weight: Tensor, bias: Tensor) -> Classifier:
    """Returns a copy whose last layer has these values, which have a row for each of its classes."""
    copy = deepcopy(model)
    for head in linear_heads(copy):
        for name, own in head.named_parameters():  # it may have no bias
            values = {"weight": weight, "bias": bias}[name]
            own.copy_(values if head.out_features > 1 else values[1:] - values[:1])
    return copy


@torch.no_grad()
def in_order(model: Classifier, classes: list[str]) -> Classifier:
    """Returns a copy that gives the same answers, with its outputs in the order of ``classes``."""
    outputs = match_outputs(classes, model.classes, model.source["name"])
    copy = deepcopy(model).changed(classes)
    if outputs != sorted(outputs):
        for head in linear_heads(copy):
            for own in head.parameters():
                own.copy_(own[outputs] if head.out_features > 1 else -own)
    return copy
