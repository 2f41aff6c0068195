"""Image classifiers from the transformers library, by hub name or folder."""

from collections.abc import Mapping
from typing import Any

from PIL import Image
from transformers import AutoConfig, AutoImageProcessor, AutoModelForImageClassification

from nbsupport.models.classifier import Classifier, Preprocessing
from nbsupport.models.edits import mark_as_built
from nbsupport.photos.names import imagenet_lineages
from nbsupport.plumbing.errors import InputError, some
from nbsupport.plumbing.weights import fetching, from_hub


def from_huggingface(name: str, pretrained: bool) -> Classifier:
    with fetching(name, "Check the name and the connection to huggingface.co, or give a folder that holds the model."):
        processor = AutoImageProcessor.from_pretrained(name)
        if pretrained:
            network, loading = from_hub(AutoModelForImageClassification, name, output_loading_info=True)
            if missing := sorted(loading["missing_keys"]):
                raise InputError(f"{name} is not a trained image classifier: it has no weights for {some(missing)}.")
        else:
            network = AutoModelForImageClassification.from_config(AutoConfig.from_pretrained(name))
    labels = [network.config.id2label[i] for i in range(network.config.num_labels)]
    source = {"library": "transformers", "name": name, "config": network.config.to_dict()}
    mark_as_built(network, source)
    return Classifier(network, _preprocessing(processor), _as_wordnet_ids(labels), source)


def from_source(source: Mapping[str, Any]) -> Any:
    """Returns the network that a checkpoint describes, with new weights."""
    network = AutoModelForImageClassification.from_config(AutoConfig.for_model(**source["config"]))
    mark_as_built(network, source)
    return network


def _preprocessing(processor: Any) -> Preprocessing:
    short_side = processor.size.get("shortest_edge")
    size = resize = short_side or processor.size["height"]
    squash = short_side is None
    if crop_fraction := getattr(processor, "crop_pct", None):  # ConvNeXt and ResNet, which squash from 384 px up
        squash = size >= 384
        resize = size if squash else int(size / crop_fraction)
    elif getattr(processor, "do_center_crop", False):
        size = processor.crop_size["height"]
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else ((0, 0, 0), (1, 1, 1))
    interpolation: Any = Image.Resampling(processor.resample).name.lower()
    return Preprocessing(size, min(size / resize, 1), squash, interpolation, mean, std)


def _as_wordnet_ids(labels: list[str]) -> list[str]:
    """Returns ImageNet's WordNet ids if the labels are its classes in words, and else the labels as they are."""
    lineages = imagenet_lineages()
    if len(labels) != len(lineages):
        return labels
    firsts = [label.partition(",")[0].lower() for label in labels]
    agreeing = sum(first == lineage[0] for first, lineage in zip(firsts, lineages.values(), strict=True))
    return list(lineages) if agreeing >= 990 else labels
