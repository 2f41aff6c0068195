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
from nbsupport.models.classifier import Classifier, Preprocessing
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
    data = resolve_model_data_config(network)
    preprocessing = Preprocessing(
        size=size or arguments.get("img_size") or data["input_size"][-1],
        crop_fraction=min(data["crop_pct"], 1),
        squash=data["crop_mode"] == "squash",
        interpolation=data["interpolation"],
        mean=data["mean"],
        std=data["std"],
    )
    arguments["num_classes"] = network.num_classes
    source = {"library": "timm", "name": architecture, "arguments": arguments}
    mark_as_built(network, source)
    return Classifier(network, preprocessing, classes or _classes_of(network), source)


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
    if named and len(named) == network.num_classes:
        return list(named)
    subset = infer_imagenet_subset(network) if network.num_classes else None
    return ImageNetInfo(subset).label_names() if subset else [str(i) for i in range(network.num_classes)]
