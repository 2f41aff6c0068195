"""Classifiers from torchvision, named ``torchvision:<model>`` or ``torchvision:<model>.<WEIGHTS>``."""

from contextlib import nullcontext

from torchvision import models

from nbsupport.models.classifier import Classifier, Preprocessing
from nbsupport.models.edits import mark_as_built
from nbsupport.photos.names import imagenet_lineages
from nbsupport.plumbing.errors import unknown_name
from nbsupport.plumbing.weights import fetching


def from_torchvision(name: str, pretrained: bool) -> Classifier:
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
    arguments = {"image_size": size} if architecture.startswith("vit_") else {}
    with fetching(name, remedy) if pretrained else nullcontext():
        network = models.get_model(architecture, weights=weights if pretrained else None, **arguments)
    preprocessing = Preprocessing(
        size, size / crop.resize_size[0], False, crop.interpolation.value, crop.mean, crop.std
    )
    source = {"library": "torchvision", "name": f"{architecture}.{weights.name}"}
    mark_as_built(network, source)
    return Classifier(network, preprocessing, list(imagenet_lineages()), source)
