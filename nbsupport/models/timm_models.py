"""timm's networks: building one, giving it a new head or drop path, and two small ones that we add to timm's list."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from copy import deepcopy
from difflib import get_close_matches
from functools import partial
from typing import Any

import timm
from timm.data import ImageNetInfo, infer_imagenet_subset, resolve_model_data_config
from timm.layers import PatchEmbed
from timm.models import VisionTransformer, generate_default_cfgs, register_model
from torch import Tensor, nn

from nbsupport.models.adapters import Adapter
from nbsupport.models.classifier import (
    Classifier,
    Preprocessing,
    class_names,
    mark_as_built,
    per_channel,
    rebuilding,
    square_side,
)
from nbsupport.plumbing.errors import InputError, fetching
from nbsupport.plumbing.seeds import seeded


def from_timm(name: str, arguments: Mapping[str, Any], size: int | None = None, pretrained: bool = False) -> Classifier:
    """Returns timm's model of that name. A pretrained head is replaced if ``num_classes`` asks for another length."""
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
    for_timm = dict(arguments)
    if "norm_eps" in for_timm:  # timm wants a function, which no checkpoint could store
        for_timm["norm_layer"] = partial(nn.LayerNorm, eps=for_timm.pop("norm_eps"))

    remedy = "Check the name and the connection to huggingface.co, or copy them into the Hugging Face cache (HF_HOME)."
    with fetching(name, remedy) if pretrained else nullcontext():
        try:
            network = timm.create_model(name, pretrained=pretrained, **for_timm)
        except TypeError as error:
            raise InputError(f"timm cannot build {name} with these arguments: {error}") from error
    model = _as_classifier(network, architecture, arguments, size)
    has_published_weights = pretrained and "checkpoint_path" not in arguments
    if has_published_weights and network.num_classes not in (0, network.pretrained_cfg.get("num_classes")):
        model.mark_new_head()
    return model


def from_timm_folder(place: str, config: Mapping[str, Any], size: int | None, pretrained: bool) -> Classifier:
    """Returns the model at ``local-dir:<folder>`` or ``hf-hub:<name>``, whose ``config.json`` says ``config``."""
    data = config.get("pretrained_cfg", config)  # timm's older files have it at the top
    arguments = without_files(config.get("model_args") or {})
    channels, *sides = data.get("input_size", (3, 224, 224))
    size = size or square_side(arguments.get("img_size") or sides, f"The input size of {place}")
    defaults = timm.models.get_pretrained_cfg(config["architecture"])
    if "img_size" in arguments or (defaults is not None and defaults.fixed_input_size):
        arguments["img_size"] = size
    if channels != 3:
        arguments.setdefault("in_chans", channels)
    network = timm.create_model(place, pretrained=pretrained, **arguments)
    return _as_classifier(network, config["architecture"], arguments, size)


def _as_classifier(network: Any, architecture: str, arguments: dict[str, Any], size: int | None) -> Classifier:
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
    model = Classifier(network, preprocessing, _classes_of(network), source)
    if arguments.get("in_chans") == 1:
        model.adapter = Adapter("grey")
    return model


def _classes_of(network: Any) -> list[str]:
    named = getattr(network, "pretrained_cfg", {}).get("label_names")
    if named and (len(named) == network.num_classes or (len(named), network.num_classes) == (2, 1)):
        return class_names(named)
    subset = infer_imagenet_subset(network) if network.num_classes else None
    return ImageNetInfo(subset).label_names() if subset else [str(i) for i in range(network.num_classes)]


def without_files(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the arguments without those that make timm open a file, which a stranger's checkpoint must not choose."""
    return {name: value for name, value in arguments.items() if not name.startswith(("checkpoint_", "pretrained"))}


# What fine-tuning changes


def with_head(model: Classifier, classes: list[str], weights: Sequence[dict[str, Tensor]] = ()) -> Classifier:
    """Returns a copy with a new head for the classes.

    ``weights`` has the state of each head, or one state for all. Without it, the head is drawn from PyTorch's global
    generator, and counts as untrained.
    """
    copy = deepcopy(model)
    copy.classes = classes
    copy.origin = copy.reference = copy.new_head = None
    network: Any = copy.network
    with rebuilding(copy, num_classes=len(classes)), seeded("head") if weights else nullcontext():
        network.reset_classifier(len(classes))
    copy.to(model.device).eval()
    if weights:
        for index, head in enumerate(heads_of(network)):
            head.load_state_dict(weights[index % len(weights)])
        copy.inherit_reference(model, own_head=True)
    else:
        copy.mark_new_head()
    return copy


def heads_of(network: Any) -> list[nn.Linear]:
    """Returns the linear heads. A distilled DeiT has two, and averages them."""
    heads = network.get_classifier()
    return [head for head in (heads if isinstance(heads, tuple) else [heads]) if isinstance(head, nn.Linear)]


def drop_paths(network: nn.Module) -> dict[str, nn.Module]:
    """Returns the layers that drop a block's output at random, by their names."""
    layers = {name: layer for name, layer in network.named_modules() if type(layer).__name__ == "DropPath"}
    return {name: layer for name, layer in layers.items() if layer.drop_prob}


def set_drop_path(model: Classifier, rate: float) -> None:
    """Gives a model the drop path layers that timm would have built it with at this rate. No weight changes."""
    present = drop_paths(model.network)
    if not rate and not present:
        return
    arguments = without_files(model.source.get("arguments", {})) | {"drop_path_rate": rate}
    try:
        with seeded("drop path"):
            wanted = drop_paths(from_timm(model.source["name"], arguments).network)
    except InputError:  # it takes no such argument, or is the user's own
        wanted = {}
    if rate and not wanted:
        warnings.warn(f"{model.source['name']} has no drop path, so it trains without.", stacklevel=3)
        return
    layers = dict(model.network.named_modules())
    with rebuilding(model, drop_path_rate=rate):
        for name in {*present, *wanted}:
            block, _, attribute = name.rpartition(".")
            if block in layers:  # the user may have removed it
                setattr(layers[block], attribute, wanted.get(name, nn.Identity()).train(model.training))


# small_cnn and small_vit, which learn from scratch in minutes on a CPU

# timm reads this name. A fixed input size makes from_timm pass the size on to the ViT.
default_cfgs = generate_default_cfgs({"small_vit.untrained": {"input_size": (3, 64, 64), "fixed_input_size": True}})


def _convolution(inputs: int, outputs: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class ConvolutionalStem(PatchEmbed):
    """Patches of 8 px from three convolutions, which give a ViT the edges that few photos cannot teach it."""

    def __init__(self, embed_dim: int, **arguments: Any) -> None:
        super().__init__(embed_dim=embed_dim, **arguments)
        if self.patch_size != (8, 8):
            raise TypeError("stem=True needs patch_size=8")
        self.proj = nn.Sequential(_convolution(3, 24, 2), _convolution(24, 48, 2), _convolution(48, embed_dim, 2))


class SmallCnn(nn.Module):
    def __init__(self, num_classes: int, width: int) -> None:
        super().__init__()
        layers, inputs = [], 3
        for multiple, stride in [(1, 2), (2, 2), (2, 1), (4, 2), (4, 1), (8, 2)]:
            layers.append(_convolution(inputs, multiple * width, stride))
            inputs = multiple * width
        self.features = nn.Sequential(*layers)
        self.head = nn.Linear(inputs, num_classes)
        self.num_classes = num_classes

    def reset_classifier(self, num_classes: int) -> None:
        self.head = nn.Linear(self.head.in_features, num_classes)
        self.num_classes = num_classes

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images).mean((2, 3)))


@register_model
def small_cnn(pretrained: bool = False, num_classes: int = 1000, width: int = 24, **timm_arguments: Any) -> SmallCnn:
    if unknown := list(_without_timms_own(timm_arguments)):
        raise TypeError(f"small_cnn got an unexpected keyword argument {unknown[0]!r}")
    if pretrained:
        raise RuntimeError("small_cnn has no pretrained weights")
    return SmallCnn(num_classes, width)


@register_model
def small_vit(pretrained: bool = False, stem: bool = False, **arguments: Any) -> VisionTransformer:
    if pretrained:
        raise RuntimeError("small_vit has no pretrained weights")
    settings: dict[str, Any] = {"patch_size": 8, "embed_dim": 64, "depth": 4, "num_heads": 2, "mlp_ratio": 2}
    settings.update(_without_timms_own(arguments))
    if stem:
        settings["embed_layer"] = ConvolutionalStem
    return VisionTransformer(**settings)


def _without_timms_own(arguments: dict[str, Any]) -> dict[str, Any]:
    """Returns the arguments without those that timm passes to every model."""
    return {name: value for name, value in arguments.items() if not name.startswith(("pretrained_cfg", "cache_dir"))}
