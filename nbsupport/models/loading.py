"""The one way to get a classifier, wherever it comes from."""

import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from torch import nn

from nbsupport.models.adapters import find_adapter
from nbsupport.models.checkpoints import NAME, is_checkpoint, load_checkpoint
from nbsupport.models.classifier import (
    Classifier,
    Preprocessing,
    Reference,
    checksum,
    class_names,
    per_channel,
    square_side,
)
from nbsupport.models.other_libraries import from_torchvision, from_transformers
from nbsupport.models.timm_models import from_timm, from_timm_folder
from nbsupport.models.weight_files import fill, from_mae, from_moco, from_state_dict, read_weights, split_name
from nbsupport.photos.names import imagenet_lineages
from nbsupport.plumbing.errors import InputError, fetching, some
from nbsupport.plumbing.files import PathLike

_FILE_ENDINGS = (".safetensors", ".pth", ".pt", ".ckpt", ".tar", ".bin")
_NEEDED = {"size", "mean", "std"}  # of a model that comes without any preprocessing


@torch.inference_mode(False)  # tensors that are made in that mode could never be used for attribution
def load_classifier(
    model: PathLike | nn.Module,
    *,
    pretrained: bool = True,
    classes: Sequence[str] | Mapping[Any, Any] | None = None,
    architecture: str | nn.Module | None = None,
    entry: str | None = None,
    network: nn.Module | None = None,
    **options: Any,
) -> Classifier:
    """Returns a classifier in eval mode, with the normalisation, crop and classes that belong to its weights.

    ``model`` is a timm name (``resnet50.a1_in1k``), a torchvision name (``torchvision:resnet50.IMAGENET1K_V2``), a
    name on the Hugging Face hub or a folder, of transformers or timm (``google/vit-base-patch16-224``), a file of MAE
    or MoCo v2 (``mae:<file>``, ``moco:<file>``), one of our checkpoints or its folder, or an ``nn.Module``. Any other
    file of weights needs its ``architecture``: a name of timm or torchvision, or a module to fill. If the file has
    several sets of weights, ``entry`` names one.

    ``classes`` names the outputs (``"imagenet"`` stands for its 1000 WordNet ids). The options ``size``,
    ``crop_fraction``, ``squash``, ``interpolation``, ``mean`` and ``std`` set the preprocessing; any other goes to
    ``timm.create_model``. A module needs ``classes``, ``size``, ``mean`` and ``std``.

    A checkpoint holds no code. For one of your own network, or of one whose layers you edited, build that again and
    pass it as ``network``: it is filled with the weights, and checked to give the logits of what was saved.
    """
    changes = _preprocessing({f.name: options.pop(f.name) for f in fields(Preprocessing) if f.name in options})
    if isinstance(classes, str) and classes == "imagenet":
        classes = list(imagenet_lineages())
    names = None if classes is None else class_names(classes)
    model = _unwrapped(model)
    if entry is not None and architecture is None:
        raise InputError("entry goes with a file of weights and its architecture.")

    if network is not None:
        if isinstance(model, nn.Module) or options or architecture or not isinstance(network, nn.Module):
            raise InputError("network is a module to fill from a checkpoint: load_classifier(run.folder, network=...).")
        classifier = load_checkpoint(_checkpoint_path(str(model)), load_classifier, network)
    elif architecture is not None:
        classifier = _from_weights(model, architecture, entry, names, changes, options)
    elif isinstance(model, str) and _is_timm_name(model):
        classifier = _from_timm_name(model, pretrained, names, changes, options)
    elif options:
        raise InputError(f"Only a timm model takes arguments such as {', '.join(options)}.")
    elif isinstance(model, Classifier):
        if not changes and not names:
            return model.eval()
        classifier = model
    elif isinstance(model, nn.Module):
        classifier = _from_module(model, names, changes)
    else:
        classifier = _from_name(str(model), pretrained, changes)
    return _described(classifier, names, changes).eval()


def _preprocessing(changes: dict[str, Any]) -> dict[str, Any]:
    """Returns the changes with one side as ``size``, and with ``mean`` and ``std`` for pixels in [0, 1]."""
    if "size" in changes:
        changes["size"] = square_side(changes["size"], "size")
    given = {name: per_channel(changes[name], name) for name in ("mean", "std") if name in changes}
    is_for_bytes = max(given.get("mean", [0])) > 1 or min(given.get("std", [0])) > 16
    if is_for_bytes:
        if len(given) < 2 or min(given["std"]) < 1 or 0 < max(given["mean"]) < 1:
            raise InputError(f"Give both mean and std on one scale, for pixels in [0, 1] or up to 255, not {given}.")
        given = {name: tuple(value / 255 for value in values) for name, values in given.items()}
    return changes | given


def _unwrapped(model: Any) -> Any:
    """Returns the classifier inside ``torch.compile`` or ``DataParallel``, and anything else as it is."""
    inside = model.module if isinstance(model, nn.DataParallel) else getattr(model, "_orig_mod", None)
    return inside if isinstance(inside, Classifier) else model


def _described(model: Classifier, names: list[str] | None, changes: dict[str, Any]) -> Classifier:
    """Returns the model with the classes and preprocessing that were given, if they can be its own."""
    name, outputs = model.source["name"], len(model.classes)
    if names is not None and len(names) != outputs and (outputs, len(names)) != (1, 2):  # one logit tells two apart
        raise InputError(f"{len(names)} classes were named, but {name} has {outputs}.")
    model = model.changed(names, **changes)
    is_per_colour = len(set(model.preprocessing.mean)) > 1 or len(set(model.preprocessing.std)) > 1
    if model.adapter.channels == "grey" and is_per_colour:
        raise InputError(f"{name} takes one channel, so give one value each for its mean and std.")
    return model


def _from_module(module: nn.Module, classes: list[str] | None, changes: dict[str, Any]) -> Classifier:
    if classes is None or not changes.keys() >= _NEEDED:
        raise InputError(
            "A module does not say what it expects. Call load_classifier(module, classes=[...], size=224, "
            "mean=(...), std=(...)); if it takes RGB in [0, 1] as it is, mean is (0, 0, 0) and std (1, 1, 1)."
        )
    model = Classifier(module, Preprocessing(**changes), classes, {"library": "module", "name": type(module).__name__})
    device = next((weight.device for weight in module.parameters()), model.device)
    model.mean, model.std = model.mean.to(device), model.std.to(device)
    if device.type != "meta":  # where it has no weights to run with
        model.adapter = find_adapter(module.eval(), model.preprocessing.size, len(classes), device)
    return model


def _from_weights(
    file: Any,
    architecture: str | nn.Module,
    entry: str | None,
    names: list[str] | None,
    changes: dict[str, Any],
    options: dict[str, Any],
) -> Classifier:
    if isinstance(file, nn.Module) or not Path(file).expanduser().is_file():
        raise InputError(f"architecture goes with a file of weights, and there is no file {file!s:.200}.")
    path = Path(file).expanduser()
    if is_checkpoint(path):
        raise InputError(f"{path} is one of our checkpoints, which knows its architecture. Leave that out.")
    if names is None:
        raise InputError(f"{path} does not name its classes. Give classes=[...] (--classes), in its outputs' order.")
    if isinstance(architecture, nn.Module):
        fill(architecture, read_weights(path), path, type(architecture).__name__, entry)
        return _from_module(architecture, names, changes)
    model = from_state_dict(path, architecture, options, changes.get("size"), entry)
    if changes.keys() >= _NEEDED:
        return model.changed(**asdict(Preprocessing(**changes)))  # just as the same network gets as a module
    is_customary = (model.preprocessing.mean, model.preprocessing.std) == (Preprocessing.mean, Preprocessing.std)
    is_named = "." in architecture  # with the tag of published weights
    given = changes.keys() & {"mean", "std"}
    if len(given) == 1 or not (given or is_customary or is_named):
        raise InputError(
            f"{path} does not say how its input was normalised. Give both mean and std (--mean, --std), as in its "
            f"training. The published {architecture} has {model.preprocessing.mean} and {model.preprocessing.std}."
        )
    usual = ", ".join(f"{name}={value}" for name, value in asdict(model.preprocessing).items() if name not in changes)
    warnings.warn(f"{path} does not say what it expects, so it gets {architecture}'s usual {usual}.", stacklevel=4)
    return model


def _is_timm_name(name: str) -> bool:
    is_plain = not set(name.removeprefix("timm/")) & set("/\\:") and not name.endswith(_FILE_ENDINGS)
    return is_plain and not Path(name).exists()


def _from_timm_name(
    name: str, pretrained: bool, names: list[str] | None, changes: dict[str, Any], options: dict[str, Any]
) -> Classifier:
    arguments = options if names is None else options | {"num_classes": len(names)}
    model = from_timm(name.removeprefix("timm/"), arguments, changes.get("size"), pretrained)
    if pretrained and names is None:  # or else it is yet to be trained, on our crops
        _refuse_padding(model, changes)
    if pretrained and not arguments:  # arguments may bring new, random weights, which cannot be had again by name
        _refer(model, name, {"size": changes["size"]} if "size" in changes else {})
    return model


def _from_name(name: str, pretrained: bool, changes: dict[str, Any]) -> Classifier:
    """Returns the model of any other name: one with a prefix, a repository on the hub, a folder or a checkpoint."""
    if name.startswith("torchvision:"):
        model = from_torchvision(name.removeprefix("torchvision:"), {}, pretrained)
        return _refer(model, name, {}) if pretrained else model
    prefix, file = split_name(name)
    if prefix:
        path = Path(file).expanduser().resolve()
        model = from_mae(path) if prefix == "mae:" else from_moco(path)
        return _refer(model, f"{prefix}{path}", {})
    if name.startswith(("hf-hub:", "hf_hub:")):
        return _from_configured(name.partition(":")[2], pretrained, changes, on_the_hub=True)
    path = Path(name.removeprefix("local-dir:")).expanduser()
    if len(path.parts) == 2 and not path.parent.exists() and not name.endswith(_FILE_ENDINGS):
        return _from_configured(name, pretrained, changes, on_the_hub=True)
    if (path / "adapter_config.json").is_file():
        raise InputError(
            f"{path} holds a PEFT adapter, such as LoRA, without the model that it changes. Load it with peft, and "
            "save the whole with merge_and_unload().save_pretrained(folder)."
        )
    if (path / "config.json").is_file():
        return _from_configured(str(path.resolve()), pretrained, changes, on_the_hub=False)
    path = _checkpoint_path(name)
    return _refer(load_checkpoint(path, load_classifier), str(path.resolve()), {})


def _from_configured(name: str, pretrained: bool, changes: dict[str, Any], on_the_hub: bool) -> Classifier:
    """Returns the model of a folder or repository, whose ``config.json`` shows whether it is timm's."""
    with fetching(name, "Check the name and the connection to huggingface.co, or give a folder that holds the model."):
        file = Path(hf_hub_download(name, "config.json")) if on_the_hub else Path(name, "config.json")
        config = json.loads(file.read_bytes())
        if "architecture" in config:
            place = f"hf-hub:{name}" if on_the_hub else f"local-dir:{name}"
            model = from_timm_folder(place, config, changes.get("size"), pretrained)
            _refuse_padding(model, changes)
            return model
        has_processor = on_the_hub or any(Path(name).glob("*processor_config.json"))
        if not has_processor and not changes.keys() >= _NEEDED:
            raise InputError(f"{name} has no preprocessor_config.json, so give the size, mean and std of its training.")
        model = from_transformers(name, pretrained, has_processor, check_crop="size" not in changes)
    return _refer(model, name, changes) if pretrained else model


def _refuse_padding(model: Classifier, changes: dict[str, Any]) -> None:
    """Refuses a model whose photos timm would pad, unless the caller has chosen a crop in place of that."""
    published = getattr(model.network, "pretrained_cfg", {})
    is_padded = published.get("crop_mode") == "border" or (published.get("crop_pct") or 1) > 1
    if is_padded and changes.keys().isdisjoint({"squash", "crop_fraction"}):
        raise InputError(
            f"timm pads the photos of {model.source['name']} with a border (by crop_mode or crop_pct), which is not "
            "done here. Give squash=True (--squash) to show it the whole photo, or a crop_fraction to crop the centre. "
            "For a notebook, first write such a model with nbsupport export --squash."
        )


def _refer(model: Classifier, name: str, options: dict[str, Any]) -> Classifier:
    """Returns the model, with a note of the name under which its weights can be had again."""
    model.reference = Reference(name, checksum(model.network.state_dict()), options)
    return model


def _checkpoint_path(name: str) -> Path:
    path = Path(name).expanduser()
    if path.is_dir() and not (path / NAME).exists():
        inner = [file.parent for depth in ("*", "*/*") for file in sorted(path.glob(f"{depth}/{NAME}"))]
        if visible := [str(folder) for folder in inner if "/." not in f"/{folder.relative_to(path)}"]:
            raise InputError(f"{path} is no model, but holds some. Give one of these folders: {some(visible)}")
    path = path / NAME if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"There is no checkpoint at {path}. 03_imagenet_training makes one.")
    if not is_checkpoint(path):
        raise InputError(
            f"{path} is not one of our checkpoints, so it does not say which model it is. Call load_classifier(file, "
            'architecture="resnet18", classes=[...]), or give the flags --architecture and --classes.'
        )
    return path
