"""One way to get a classifier, wherever it comes from."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from torch import nn

from nbsupport.models import checkpoints
from nbsupport.models.classifier import Classifier, Preprocessing
from nbsupport.models.references import Reference, split_name
from nbsupport.models.released_files import from_mae, from_moco
from nbsupport.models.tensor_files import checksum
from nbsupport.models.timm_models import from_timm
from nbsupport.models.torchvision_models import from_torchvision
from nbsupport.photos.names import imagenet_lineages
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike


def load_classifier(
    model: PathLike | nn.Module,
    *,
    pretrained: bool = True,
    classes: Sequence[str] | None = None,
    network: nn.Module | None = None,
    **options: Any,
) -> Classifier:
    """Returns a classifier in eval mode, with the normalisation, crop and classes that belong to its weights.

    ``model`` is a timm name (``resnet50.a1_in1k``), a torchvision name (``torchvision:resnet50.IMAGENET1K_V2``), a
    Hugging Face name or folder (``google/vit-base-patch16-224``), a file of MAE or MoCo v2 (``mae:<file>``,
    ``moco:<file>``), one of our checkpoints or its run folder, or an ``nn.Module``.

    ``classes`` names the outputs (``"imagenet"`` stands for its 1000 WordNet ids). The options ``size``,
    ``crop_fraction``, ``squash``, ``interpolation``, ``mean`` and ``std`` set the preprocessing; any other goes to
    ``timm.create_model``. A module needs ``classes``, ``size``, ``mean`` and ``std``.

    A checkpoint holds no code. For one of your own network, or of one whose layers you edited, build that again and
    pass it as ``network``: it is filled with the weights, and checked to give the logits of what was saved.
    """
    changes = {f.name: options.pop(f.name) for f in fields(Preprocessing) if f.name in options}
    names = None if classes is None else list(imagenet_lineages() if classes == "imagenet" else classes)
    if network is not None:
        if isinstance(model, nn.Module) or options or not isinstance(network, nn.Module):
            raise InputError("network is a module to fill from a checkpoint: load_classifier(run.folder, network=...).")
        classifier = checkpoints.load_checkpoint(_checkpoint_path(str(model)), load_classifier, network)
    elif isinstance(model, Classifier) and not (changes or options or names):
        return model.eval()
    elif isinstance(model, str) and _is_timm_name(model):
        classifier = from_timm(model.removeprefix("timm/"), pretrained, names, changes.get("size"), options)
        # Other classes or arguments may bring new, random weights, which cannot be had again by name.
        if pretrained and names is None and not options:
            _refer(classifier, model, {"size": changes["size"]} if "size" in changes else {})
    elif options:
        raise InputError(f"Only a timm model takes arguments such as {', '.join(options)}.")
    elif isinstance(model, nn.Module):
        classifier = model if isinstance(model, Classifier) else _from_module(model, names, changes)
    else:
        classifier = _from_elsewhere(str(model), pretrained)
    if names is not None and len(names) != len(classifier.classes):
        raise InputError(
            f"{len(names)} classes were named, but {classifier.source['name']} has {len(classifier.classes)}."
        )
    return classifier.changed(names, **changes).eval()


def _refer(model: Classifier, name: str, options: dict[str, Any] | None = None) -> Classifier:
    """Returns the model, with a note of the name under which its weights can be had again."""
    model.reference = Reference(name, checksum(model.network.state_dict()), options or {})
    return model


def _is_timm_name(name: str) -> bool:
    plain = not set(name.removeprefix("timm/")) & set("/\\:") and not name.endswith((".safetensors", ".pth", ".pt"))
    return plain and not Path(name).exists()


def _from_module(module: nn.Module, classes: list[str] | None, changes: dict[str, Any]) -> Classifier:
    if classes is None or not {"size", "mean", "std"} <= changes.keys():
        raise InputError(
            "A module does not say what it expects. Call load_classifier(module, classes=[...], size=224, "
            "mean=(...), std=(...)); if it takes RGB in [0, 1] as it is, mean is (0, 0, 0) and std (1, 1, 1)."
        )
    return Classifier(module, Preprocessing(**changes), classes, {"library": "module", "name": type(module).__name__})


def _from_elsewhere(name: str, pretrained: bool) -> Classifier:
    if name.startswith("torchvision:"):
        model = from_torchvision(name.removeprefix("torchvision:"), pretrained)
        return _refer(model, name) if pretrained else model
    prefix, file = split_name(name)
    if prefix:
        path = Path(file).expanduser().resolve()
        model = from_mae(path) if prefix == "mae:" else from_moco(path)
        return _refer(model, f"{prefix}{path}")
    path = Path(name).expanduser()
    on_the_hub = len(path.parts) == 2 and not path.parent.exists() and path.suffix != ".safetensors"
    if on_the_hub or (path / "config.json").is_file():
        from nbsupport.models.huggingface_models import from_huggingface

        name = name if on_the_hub else str(path.resolve())
        return _refer(from_huggingface(name, True), name) if pretrained else from_huggingface(name, False)
    path = _checkpoint_path(name)
    return _refer(checkpoints.load_checkpoint(path, load_classifier), str(path.resolve()))


def _checkpoint_path(name: str) -> Path:
    path = Path(name).expanduser()
    path = path / checkpoints.NAME if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"There is no checkpoint at {path}. 03_imagenet_training makes one.")
    return path
