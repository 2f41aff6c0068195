"""Classifiers from torchvision, named ``torchvision:<model>`` or ``torchvision:<model>.<WEIGHTS>``."""

from contextlib import nullcontext
from typing import Any

from torchvision import models

from nbsupport.models.classifier import Classifier, Preprocessing
from nbsupport.models.edits import mark_as_built
from nbsupport.photos.names import imagenet_lineages
from nbsupport.plumbing.errors import InputError, unknown_name
from nbsupport.plumbing.weights import fetching


def from_torchvision(name: str, pretrained: bool, arguments: dict[str, Any] | None = None) -> Classifier:
    arguments = arguments or {}
    architecture, _, tag = name.partition(".")
    if architecture not in (known := models.list_models(module=models)):
        raise unknown_name("torchvision classifier", architecture, known)
    choices = models.get_model_weights(architecture).__members__
    if (tag := tag.upper() or "DEFAULT") not in choices:
        raise unknown_name(f"weights for {architecture}:", tag, choices)
    weights = choices[tag]
    crop = weights.transforms()
    size = crop.crop_size[0]
    remedy = f"Download {weights.url} into the hub/checkpoints folder of TORCH_HOME (by default ~/.cache/torch)."
    # With weights, torchvision reads a ViT's input size from them; without, it has to be told.
    sizes = {"image_size": size} if architecture.startswith("vit_") else {}
    with fetching(name, remedy) if pretrained else nullcontext():
        try:
            network = models.get_model(architecture, weights=weights if pretrained else None, **sizes | arguments)
        except TypeError as error:
            raise InputError(f"torchvision cannot build {name} with {arguments}: {error}") from error
    preprocessing = Preprocessing(
        size, size / crop.resize_size[0], False, crop.interpolation.value, crop.mean, crop.std
    )
    source: dict[str, Any] = {"library": "torchvision", "name": f"{architecture}.{weights.name}"}
    if arguments:
        source["arguments"] = arguments
    mark_as_built(network, source)
    classes = map(str, range(arguments["num_classes"])) if "num_classes" in arguments else imagenet_lineages()
    return Classifier(network, preprocessing, list(classes), source)
