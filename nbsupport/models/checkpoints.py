"""Saves a classifier with its classes and preprocessing, and builds it again."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from nbsupport.models.adapters import Adapter
from nbsupport.models.classifier import Classifier, Preprocessing
from nbsupport.models.edits import mark_as_built
from nbsupport.models.llb_checkpoints import fill_llb, llb_content, restore_llb
from nbsupport.models.llb_model import LLB
from nbsupport.models.reload_check import check_reloaded, make_check, other_network
from nbsupport.models.tensor_files import read_tensors, write_tensors
from nbsupport.models.timm_models import from_timm, without_files
from nbsupport.models.torchvision_models import from_torchvision
from nbsupport.models.trained_photos import NO_PHOTOS, read_trained_on
from nbsupport.plumbing.errors import InputError

VERSION = 2
NAME = "model.safetensors"


def describe(model: Classifier) -> dict[str, Any]:
    return {"source": model.source, "classes": model.classes, "preprocessing": asdict(model.preprocessing)}


def save_checkpoint(model: Classifier, path: Path, training: Mapping[str, Any]) -> None:
    about = describe(model)
    if isinstance(model, LLB):
        tensors, about_the_backbone = llb_content(model, path)
        about.update(about_the_backbone)
    else:
        tensors = model.network.state_dict()
    if model.adapter != Adapter():
        about["adapter"] = asdict(model.adapter)
    if model.has_untrained_head():
        about["untrained_head"] = True
    about.update(training=training, check=make_check(model))
    write_tensors(path, "checkpoint", VERSION, tensors, about)


def is_checkpoint(path: Path) -> bool:
    """Returns whether the file is ours, or is named like ours and too damaged to tell."""
    try:
        with safe_open(path, "pt") as file:
            return "nbsupport" in (file.metadata() or {})
    except (OSError, SafetensorError):
        return path.suffix == ".safetensors"


def read_checkpoint(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    return read_tensors(path, "checkpoint", VERSION)


def load_checkpoint(path: Path, load: Callable[..., Classifier], network: nn.Module | None = None) -> Classifier:
    """Returns the model that was saved. ``load`` fetches the backbone that an LLB checkpoint refers to.

    ``network`` is filled with the weights, in place of one that is built from the checkpoint's description.
    """
    tensors, about = read_checkpoint(path)
    try:
        model = _restore(tensors, about, path, load) if network is None else _fill(network, tensors, about, path)
        model.adapter = Adapter(**about.get("adapter", {}))
        if "check" in about:  # format 1 has none
            check_reloaded(model, about["check"], path, users_network=network is not None)
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:400]
        raise other_network(path, about["source"]["name"], f"the weights do not fit ({cause})") from error
    if about.get("untrained_head"):
        model.mark_new_head()
    trained_on = read_trained_on(path.parent)
    model.trained_on = NO_PHOTOS if trained_on is None else trained_on
    model.training_is_recorded = trained_on is not None
    return model


def _restore(
    tensors: Mapping[str, Tensor], about: Mapping[str, Any], path: Path, load: Callable[..., Classifier]
) -> Classifier:
    if about["source"]["library"] != "llb":
        return _fill(_build(about["source"], path), tensors, about, path)
    return restore_llb(
        tensors,
        about,
        path,
        build=lambda source: _build(source, path),
        load=lambda name, options: load(name, **without_files(options)),
    )


def _fill(network: nn.Module, tensors: Mapping[str, Tensor], about: Mapping[str, Any], path: Path) -> Classifier:
    """Returns the network with the saved weights, classes and preprocessing."""
    if isinstance(network, LLB) != (about["source"]["library"] == "llb"):
        raise InputError(f"{path} holds a {about['source']['name']}, and network is a {type(network).__name__}.")
    if isinstance(network, LLB):
        fill_llb(network, tensors, about)
    elif isinstance(network, Classifier):
        network.network.load_state_dict(tensors)
    else:
        network.load_state_dict(tensors)
        return Classifier(network, Preprocessing(**about["preprocessing"]), about["classes"], about["source"])
    return network.changed(about["classes"], **about["preprocessing"])


def _build(source: Mapping[str, Any], path: Path) -> nn.Module:
    if source["library"] == "timm":
        network = from_timm(source["name"], False, None, None, without_files(source["arguments"])).network
        mark_as_built(network, source)
        return network
    if source["library"] == "torchvision":
        return from_torchvision(source["name"], False, source.get("arguments")).network
    if source["library"] == "transformers":
        from nbsupport.models.huggingface_models import from_source

        return from_source(source)
    raise InputError(
        f"{path} holds the weights of your own {source['name']}. Build that module, and call "
        "load_classifier(run.folder, network=that_module)."
    )
