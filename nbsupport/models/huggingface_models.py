"""Image classifiers from the transformers library, by hub name or folder."""

from collections.abc import Mapping
from typing import Any

from transformers import AutoConfig, AutoImageProcessor, AutoModelForImageClassification

from nbsupport.models.adapters import Adapter, Channels
from nbsupport.models.classifier import Classifier, Preprocessing
from nbsupport.models.edits import mark_as_built
from nbsupport.models.processors import read_processor
from nbsupport.photos.names import imagenet_lineages
from nbsupport.plumbing.errors import InputError, some
from nbsupport.plumbing.weights import from_hub


def from_huggingface(name: str, pretrained: bool, has_processor: bool, check_crop: bool) -> Classifier:
    """Returns the model with its processor's preprocessing. Without one, the caller has to set that."""
    if pretrained:
        network, loading = from_hub(AutoModelForImageClassification, name, output_loading_info=True)
        if missing := sorted(loading["missing_keys"]):
            raise InputError(f"{name} is not a trained image classifier: it has no weights for {some(missing)}.")
    else:
        network = AutoModelForImageClassification.from_config(AutoConfig.from_pretrained(name))
    grey = getattr(network.config, "num_channels", 3) == 1
    channels: Channels = "grey" if grey else "rgb"
    preprocessing = Preprocessing()
    if has_processor:
        preprocessing, channels = read_processor(AutoImageProcessor.from_pretrained(name), grey, name, check_crop)
    labels = [network.config.id2label[i] for i in range(network.config.num_labels)]
    source = {"library": "transformers", "name": name, "config": network.config.to_dict()}
    mark_as_built(network, source)
    model = Classifier(network, preprocessing, _as_wordnet_ids(labels), source)
    model.adapter = Adapter(channels)
    return model


def from_source(source: Mapping[str, Any]) -> Any:
    """Returns the network that a checkpoint describes, with new weights."""
    network = AutoModelForImageClassification.from_config(AutoConfig.for_model(**source["config"]))
    mark_as_built(network, source)
    return network


def _as_wordnet_ids(labels: list[str]) -> list[str]:
    """Returns ImageNet's WordNet ids if the labels are its classes in words, and else the labels as they are."""
    lineages = imagenet_lineages()
    if len(labels) != len(lineages):
        return labels
    firsts = [label.partition(",")[0].lower() for label in labels]
    agreeing = sum(first == lineage[0] for first, lineage in zip(firsts, lineages.values(), strict=True))
    return list(lineages) if agreeing >= 990 else labels
