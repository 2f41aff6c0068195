"""Classifiers from timm."""

from collections.abc import Mapping
from contextlib import nullcontext
from difflib import get_close_matches
from functools import partial
from typing import Any

import timm
from timm.data import ImageNetInfo, infer_imagenet_subset, resolve_model_data_config
from torch import nn

import nbsupport.models.small_models  # noqa: F401
from nbsupport.models.adapters import Adapter
from nbsupport.models.classifier import Classifier, Preprocessing
from nbsupport.models.descriptions import class_names, per_channel, square_side
from nbsupport.models.edits import mark_as_built
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.weights import fetching


def from_timm(
    name: str, pretrained: bool, classes: list[str] | None, size: int | None, arguments: dict[str, Any]
) -> Classifier:
    """Returns timm's model, with an output for each of ``classes``. A pretrained head of another length is replaced."""
    architecture = name.partition(".")[0]
    if not timm.is_model(architecture):
        nearest = get_close_matches(architecture, timm.list_models(), n=3)
        hint = f" Nearest: {', '.join(nearest)}." if nearest else ""
        raise InputError(f"timm has no model {architecture!r}.{hint}")
    try:
        defaults = timm.models.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise InputError(f"{error} timm.list_pretrained('{architecture}.*') lists the tags.") from error
    arguments = dict(arguments)
    if defaults is not None and defaults.fixed_input_size:
        arguments.setdefault("img_size", size or defaults.input_size[-1])
    if classes is not None:
        arguments["num_classes"] = len(classes)
    remedy = "Check the name and the connection to huggingface.co, or copy them into the Hugging Face cache (HF_HOME)."
    with fetching(name, remedy) if pretrained else nullcontext():
        try:
            network = timm.create_model(name, pretrained=pretrained, **_for_timm(arguments))
        except TypeError as error:
            raise InputError(f"timm cannot build {name} with these arguments: {error}") from error
    model = _as_classifier(network, architecture, arguments, classes, size)
    has_own_weights = "checkpoint_path" in arguments
    published = getattr(network, "pretrained_cfg", {})
    if pretrained and not has_own_weights and network.num_classes not in (0, published.get("num_classes")):
        model.mark_new_head()
    return model


def from_timm_folder(place: str, config: Mapping[str, Any], pretrained: bool, size: int | None) -> Classifier:
    """Returns the model at ``local-dir:<folder>`` or ``hf-hub:<name>``, whose ``config.json`` says ``config``."""
    data = config.get("pretrained_cfg", config)  # older files have it at the top
    arguments = without_files(config.get("model_args") or {})
    channels, *sides = data.get("input_size", (3, 224, 224))
    size = size or square_side(arguments.get("img_size") or sides, f"The input size of {place}")
    defaults = timm.models.get_pretrained_cfg(config["architecture"])
    if "img_size" in arguments or (defaults is not None and defaults.fixed_input_size):
        arguments["img_size"] = size
    if channels != 3:
        arguments.setdefault("in_chans", channels)
    network = timm.create_model(place, pretrained=pretrained, **arguments)
    return _as_classifier(network, config["architecture"], arguments, None, size)


def _as_classifier(
    network: Any, architecture: str, arguments: dict[str, Any], classes: list[str] | None, size: int | None
) -> Classifier:
    data = resolve_model_data_config(network)
    preprocessing = Preprocessing(
        size=size or square_side(arguments.get("img_size") or data["input_size"][1:], f"The input of {architecture}"),
        crop_fraction=min(data["crop_pct"], 1),
        squash=data["crop_mode"] == "squash",
        interpolation=data["interpolation"],
        mean=per_channel(data["mean"], "mean"),
        std=per_channel(data["std"], "std"),
    )
    source = {"library": "timm", "name": architecture, "arguments": arguments | {"num_classes": network.num_classes}}
    mark_as_built(network, source)
    model = Classifier(network, preprocessing, classes or _classes_of(network), source)
    if arguments.get("in_chans") == 1:
        model.adapter = Adapter("grey")
    return model


def without_files(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the arguments without those that make timm open a file, which a stranger's checkpoint must not choose."""
    return {name: value for name, value in arguments.items() if not name.startswith(("checkpoint_", "pretrained"))}


def _for_timm(arguments: dict[str, Any]) -> dict[str, Any]:
    """Returns the arguments with our ``norm_eps`` as the function that timm wants, which no checkpoint could store."""
    arguments = dict(arguments)
    if "norm_eps" in arguments:
        arguments["norm_layer"] = partial(nn.LayerNorm, eps=arguments.pop("norm_eps"))
    return arguments


def _classes_of(network: Any) -> list[str]:
    named = getattr(network, "pretrained_cfg", {}).get("label_names")
    if named and (len(named) == network.num_classes or (len(named), network.num_classes) == (2, 1)):
        return class_names(named)
    subset = infer_imagenet_subset(network) if network.num_classes else None
    return ImageNetInfo(subset).label_names() if subset else [str(i) for i in range(network.num_classes)]
