"""Classifiers of torchvision and transformers, and the network that a checkpoint's source describes."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import nn
from torchvision import models

from nbsupport.models.adapters import Adapter, Channels
from nbsupport.models.classifier import Classifier, Preprocessing, Source, mark_as_built, per_channel
from nbsupport.models.timm_models import from_timm, without_files
from nbsupport.photos.names import imagenet_lineages
from nbsupport.plumbing.errors import InputError, fetching, from_hub, some, unknown_name

_TEST_SIDES = (640, 400)  # of the pictures on which a processor is measured


def build_network(source: Source, checkpoint: Path) -> nn.Module:
    """Returns the network that a checkpoint describes, with new weights."""
    if source["library"] == "timm":
        network = from_timm(source["name"], without_files(source["arguments"])).network
    elif source["library"] == "torchvision":
        network = from_torchvision(source["name"], source.get("arguments", {})).network
    elif source["library"] == "transformers":
        from transformers import AutoConfig, AutoModelForImageClassification

        network = AutoModelForImageClassification.from_config(AutoConfig.for_model(**source["config"]))
    else:
        raise InputError(
            f"{checkpoint} holds the weights of your own {source['name']}. Build that module, and call "
            "load_classifier(run.folder, network=that_module)."
        )
    mark_as_built(network, source)
    return network


def from_torchvision(name: str, arguments: dict[str, Any], pretrained: bool = False) -> Classifier:
    """Returns the model ``<architecture>`` or ``<architecture>.<WEIGHTS>``, with those weights' preprocessing."""
    architecture, _, tag = name.partition(".")
    if architecture not in (known := models.list_models(module=models)):
        raise unknown_name("torchvision classifier", architecture, known)
    choices = models.get_model_weights(architecture).__members__
    if (tag := tag.upper() or "DEFAULT") not in choices:
        raise unknown_name(f"weights for {architecture}:", tag, choices)
    weights = choices[tag]
    crop = weights.transforms()
    size, resize = crop.crop_size[0], crop.resize_size[0]
    preprocessing = Preprocessing(size, size / resize, False, crop.interpolation.value, crop.mean, crop.std)

    # With weights, torchvision reads a ViT's input size from them; without, it has to be told.
    sizes = {"image_size": size} if architecture.startswith("vit_") else {}
    remedy = f"Download {weights.url} into the hub/checkpoints folder of TORCH_HOME (by default ~/.cache/torch)."
    with fetching(name, remedy) if pretrained else nullcontext():
        try:
            network = models.get_model(architecture, weights=weights if pretrained else None, **sizes | arguments)
        except TypeError as error:
            raise InputError(f"torchvision cannot build {name} with {arguments}: {error}") from error
    source: Source = {"library": "torchvision", "name": f"{architecture}.{weights.name}"}
    if arguments:
        source["arguments"] = arguments
    mark_as_built(network, source)
    classes = map(str, range(arguments["num_classes"])) if "num_classes" in arguments else imagenet_lineages()
    return Classifier(network, preprocessing, list(classes), source)


def from_transformers(name: str, pretrained: bool, has_processor: bool, check_crop: bool) -> Classifier:
    """Returns the model with its processor's preprocessing. Without one, the caller has to set that."""
    from transformers import AutoConfig, AutoImageProcessor, AutoModelForImageClassification

    if pretrained:
        network, loading = from_hub(AutoModelForImageClassification, name, output_loading_info=True)
        if missing := sorted(loading["missing_keys"]):
            raise InputError(f"{name} is not a trained image classifier: it has no weights for {some(missing)}.")
    else:
        network = AutoModelForImageClassification.from_config(AutoConfig.from_pretrained(name))
    channels: Channels = "grey" if getattr(network.config, "num_channels", 3) == 1 else "rgb"
    preprocessing = Preprocessing()
    if has_processor:
        processor = AutoImageProcessor.from_pretrained(name)
        preprocessing, channels = _measure_processor(processor, channels, name, check_crop)
    source = {"library": "transformers", "name": name, "config": network.config.to_dict()}
    mark_as_built(network, source)
    model = Classifier(network, preprocessing, _classes_of(network.config), source)
    model.adapter = Adapter(channels)
    return model


def _classes_of(config: Any) -> list[str]:
    """Returns ImageNet's WordNet ids if the labels are its classes in words, and else the labels as they are."""
    labels = [config.id2label[output] for output in range(config.num_labels)]
    lineages = imagenet_lineages()
    firsts = [label.partition(",")[0].lower() for label in labels]
    agreeing = sum(first == lineage[0] for first, lineage in zip(firsts, lineages.values(), strict=False))
    return list(lineages) if len(labels) == len(lineages) and agreeing >= 990 else labels


def _measure_processor(
    processor: Any, channels: Channels, name: str, check_crop: bool
) -> tuple[Preprocessing, Channels]:
    """Returns the preprocessing and the order of channels, from what the processor does to test pictures."""
    mode = "L" if channels == "grey" else "RGB"

    def processed(picture: Image.Image) -> np.ndarray:
        pixels = processor(picture.convert(mode), return_tensors="pt").pixel_values[0]
        return pixels.double().expand(3, -1, -1).numpy()

    def centre(colour: str) -> np.ndarray:
        pixels = processed(Image.new("RGB", _TEST_SIDES, colour))
        return pixels[:, pixels.shape[1] // 2, pixels.shape[2] // 2]

    # However it rescales and normalises, two colours fix the straight line that comes of it.
    black, white = centre("black"), centre("white")
    std = 1 / (white - black)
    mean = -black * std
    if channels == "rgb" and (centre("red") * std + mean).argmax() == 2:
        channels, mean, std = "bgr", mean[::-1], std[::-1]
    mean = _as_stated(mean, getattr(processor, "image_mean", None))
    std = _as_stated(std, getattr(processor, "image_std", None))
    preprocessing = replace(_stated_crop(processor), mean=mean, std=std)

    down = Image.linear_gradient("L")
    ramps = [down.resize(_TEST_SIDES), down.rotate(90).resize(_TEST_SIDES)]  # their range shows how much a crop keeps
    for ramp in ramps if check_crop else []:
        theirs = processed(ramp)[0] / (white - black)[0]
        ours = np.asarray(preprocessing.crop(ramp)) / 255
        if theirs.shape[0] != theirs.shape[1]:
            raise InputError(
                f"The processor of {name} gives pictures that are not square, and all here are. Wrap the network in "
                "a module that resizes a square picture, and give that to load_classifier with squash=True."
            )
        if theirs.shape != ours.shape or abs(np.ptp(theirs) - np.ptp(ours)) > 0.02:
            raise InputError(
                f"The {type(processor).__name__} of {name} resizes or crops by a rule of its own. Give the nearest "
                "that there is here, as size, crop_fraction and squash."
            )
    return preprocessing, channels


def _as_stated(measured: np.ndarray, stated: Any) -> Any:
    """Returns the stated values if they are what was measured, so that no rounding error enters a model's identity."""
    is_as_stated = stated is not None and np.allclose(measured, stated, atol=1e-5)
    return per_channel(stated if is_as_stated else measured.round(7) + 0.0, "A processor's normalisation")


def _stated_crop(processor: Any) -> Preprocessing:
    sides = processor.size or {}
    short_side = sides.get("shortest_edge")
    size = resize = short_side or sides.get("height") or Preprocessing.size
    squash = short_side is None
    crop_fraction = getattr(processor, "crop_pct", None)
    is_cropped = getattr(processor, "do_center_crop", False)
    if crop_fraction:  # ConvNeXt and ResNet squash from 384 px up
        squash = size >= 384 and not is_cropped
        resize = size if squash else int(size / crop_fraction)
    elif is_cropped:
        size = processor.crop_size["height"]
    interpolation: Any = Image.Resampling(processor.resample).name.lower()
    return Preprocessing(size, min(size / resize, 1), squash, interpolation)
