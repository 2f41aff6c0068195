"""A network together with what it expects of its input, what its outputs mean, and what a user has changed in it."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from PIL import Image
from pydantic import Field
from torch import Tensor, nn
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as transform

from nbsupport.models.adapters import Adapter
from nbsupport.photos.names import class_name
from nbsupport.plumbing.checks import Checked, Positive, Side
from nbsupport.plumbing.errors import InputError, some
from nbsupport.plumbing.files import digest
from nbsupport.plumbing.identity import AS_BUILT, Describer, layer_parts
from nbsupport.plumbing.user_code import is_users

Source = dict[str, Any]  # how to build a network again: its library, name and arguments
NO_PHOTOS = np.empty(0, np.int64)

# A classifier's own attributes. Any other was set by a user, and may change its answers.
_ATTRIBUTES = {"preprocessing", "classes", "source", "origin", "reference", "cam_layer", "trained_on"}
_ATTRIBUTES |= {"adapter", "new_head", "training_is_recorded", "_backbone_reference", "_backbone_origin"}


@dataclass(frozen=True)
class Preprocessing(Checked):
    """Evaluation resizes the short side (both, if ``squash``) to ``size / crop_fraction`` and crops the centre."""

    size: Side = 224
    crop_fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    squash: bool = False
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bicubic"
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[Positive, Positive, Positive] = (0.229, 0.224, 0.225)

    @property
    def resize(self) -> int:
        return int(self.size / self.crop_fraction + 1e-6)

    def crop(self, image: Image.Image) -> Image.Image:
        sides = [self.resize, self.resize] if self.squash else [self.resize]
        resized = transform.resize(image, sides, InterpolationMode(self.interpolation))
        return transform.center_crop(resized, [self.size, self.size])

    def __call__(self, image: Image.Image) -> Tensor:
        """Returns the crop as uint8 [3, size, size]."""
        return transform.pil_to_tensor(self.crop(image))


def square_side(size: Any, what: str) -> Any:
    """Returns one side for a pair of equal ones, and a single number as it is."""
    if not isinstance(size, tuple | list):
        return size
    if len(set(size)) != 1:
        raise InputError(
            f"{what} is {size}, but all pictures here are square. Give one number as size. If the network needs "
            "another shape, wrap it in a module that resizes a square picture, and give that with squash=True."
        )
    return size[0]


def per_channel(values: Any, name: str) -> Any:
    """Returns a value for each of three channels, from one or three."""
    try:
        return tuple(np.broadcast_to(np.ravel(np.asarray(values, float)), 3).tolist())
    except (TypeError, ValueError):
        raise InputError(f"{name} is {values!r:.200}, but should be one number or three.") from None


@dataclass(frozen=True)
class Origin:
    """Names start weights by their seed, for as long as ``checksum`` is theirs.

    The same seed gives weights that differ in the last bit on another kind of CPU, and a job that is requeued there
    must still find its run. ``loaded`` is the checksum of those weights that came from a file.
    """

    name: str
    checksum: int
    loaded: int | None = None


@dataclass(frozen=True)
class Reference:
    """``load_classifier(name, **options)`` gives the weights again, so an LLB checkpoint needs no copy of them."""

    name: str
    checksum: int
    options: dict[str, Any] = field(default_factory=dict)
    own_head: bool = False  # the head was replaced since


class Classifier(nn.Module):
    """RGB floats in [0, 1], [B, 3, size, size], to logits, [B, len(classes)]. It normalises inside.

    ``source`` says how to build ``network`` again, and is what a checkpoint stores in place of code.
    """

    mean: Tensor
    std: Tensor
    adapter: Adapter = Adapter()
    new_head: int | None = None  # the checksum of the weights when a random head was put on them
    origin: Origin | None = None
    reference: Reference | None = None
    trained_on: np.ndarray = NO_PHOTOS  # the checksums of its training photos, as far as runs have recorded them
    training_is_recorded: bool = True  # false for a checkpoint without such a record
    cam_layer: str | None = None  # the module of ``network`` that Grad-CAM reads; by default it is found

    def __init__(self, network: nn.Module, preprocessing: Preprocessing, classes: list[str], source: Source) -> None:
        super().__init__()
        self.network = network
        self.preprocessing = preprocessing
        self.classes = classes
        self.source = source
        self.register_buffer("mean", torch.tensor(preprocessing.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(preprocessing.std).view(3, 1, 1), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.mean.device

    def normalise(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std

    def forward(self, images: Tensor) -> Tensor:
        if not images.is_floating_point():
            raise TypeError(f"A classifier takes floats in [0, 1], not {images.dtype}. Divide by 255 first.")
        return self.adapter.logits(self.network, self.normalise(images), len(self.classes))

    def laid_out(self, images: Tensor) -> Tensor:
        """Returns the images with channels last, in which convolutions are a third faster, if the network allows it."""
        if self.source["library"] == "module" or images.device.type == "mps":  # a user's module may rely on the layout
            return images
        return images.contiguous(memory_format=torch.channels_last)

    def changed(self, classes: list[str] | None = None, **preprocessing: Any) -> Self:
        """Returns a classifier on the same network, with other names for its classes or other preprocessing."""
        other = copy(self)
        other.classes = classes or self.classes
        other.preprocessing = replace(self.preprocessing, **preprocessing)
        other._modules = dict(self._modules)
        other._buffers = dict(self._buffers)
        other.mean = self.mean.new_tensor(other.preprocessing.mean).view(3, 1, 1)
        other.std = self.std.new_tensor(other.preprocessing.std).view(3, 1, 1)
        return other

    def check_trained(self) -> None:
        """Refuses a model whose answers would mean nothing."""
        name = self.source["name"]
        if self.has_untrained_head():
            raise InputError(
                f"{name} has a new, untrained head for its {len(self.classes)} classes, so its answers are noise. "
                "Train it first, or leave out classes to keep the pretrained head. For weights of your own, give "
                "their file as the model, with its architecture."
            )
        if not self.classes:
            raise InputError(f"{name} has no head, so it gives features and no classes. Fine-tune it first.")
        if len(self.classes) == 1:
            raise InputError(f"{name} has one class. If its one output tells two apart, name both in classes.")

    def mark_new_head(self) -> None:
        """Notes that its head is random. It counts as untrained until any weight changes."""
        self.new_head = self._weights_checksum()

    def has_untrained_head(self) -> bool:
        return self.new_head is not None and self.new_head == self._weights_checksum()

    def _weights_checksum(self) -> int:
        network, _ = next(iter(self.built_networks().values()))  # of an LLB model, the backbone
        return checksum({name: weight.half() for name, weight in network.named_parameters()})

    def built_networks(self) -> dict[str, tuple[nn.Module, Source]]:
        """Returns the networks in it that a source can build again, by the prefix of their layers' names."""
        return {"": (self.network, self.source)}

    def edits(self) -> dict[str, Any]:
        """Returns all that a user has changed in it but its weights, by the layer's name."""
        edits: dict[str, Any] = {}
        for prefix, (network, source) in self.built_networks().items():
            for name, layer in edited_layers(network, source).items():
                edits[prefix + name or "network"] = None if layer is None else layer_parts(layer)
        around = layer_parts(self)
        edits |= {f"model.{name}": value for name, value in around["settings"].items() if name not in _ATTRIBUTES}
        edits |= {f"model.{name}": layer for name, layer in self.named_children() if name != "network"}
        edits |= {f"model.{name}": value for name, value in self.named_parameters(recurse=False)}
        if around["hooks"]:
            edits["model.hooks"] = around["hooks"]
        for name, values in self.named_buffers(recurse=False):
            expected = getattr(self.preprocessing, name, ())
            if not torch.equal(values.flatten(), values.new_tensor(expected)):
                edits[f"model.{name}"] = values
        return edits

    def identity_parts(self) -> dict[str, Any]:
        """Returns all that decides its answers."""
        parts = {
            "source": self.source,
            "classes": self.classes,
            "preprocessing": self.preprocessing,
            "weights": name_weights(self.network, self.origin),
            "edits": self.edits(),
        }
        return parts if self.adapter == Adapter() else parts | {"adapter": self.adapter}

    def valid_reference(self) -> Reference | None:
        """Returns where its weights can be had again, or None if nowhere, or if it was changed since it was loaded."""
        if self.reference is None or self.edits() or self.reference.checksum != checksum(self.network.state_dict()):
            return None
        return self.reference

    def inherit_reference(self, parent: "Classifier", **changes: Any) -> None:
        """Takes over the reference of the model that it was made from, by a conversion or with a new head."""
        reference = parent.valid_reference()
        self.reference = reference and replace(reference, checksum=checksum(self.network.state_dict()), **changes)


# Which output is which class


def class_names(classes: Any) -> list[str]:
    """Returns the names in the order of the outputs, also from ``{name: output}`` or ``{output: name}``."""
    if isinstance(classes, set | frozenset):
        raise InputError("classes is a set, which has no order. Give a list, in the order of the model's outputs.")
    if not isinstance(classes, Mapping):
        return [str(name) for name in classes]
    has_names_first = not any(isinstance(value, str) for value in classes.values())
    pairs = [(output, name) for name, output in classes.items()] if has_names_first else classes.items()
    by_output = {str(output): str(name) for output, name in pairs}
    outputs = [str(output) for output in range(len(classes))]
    if by_output.keys() != set(outputs):
        raise InputError(f"classes is {classes!r:.200}, but should number the outputs from 0, each once.")
    return [by_output[output] for output in outputs]


def find_outputs(classes: Sequence[str], outputs: Sequence[str]) -> list[int | None]:
    """Returns for each class the only output of the same name, or else with the same words, or else None."""
    by_name, by_words = defaultdict(list), defaultdict(list)
    for index, name in enumerate(outputs):
        by_name[name].append(index)
        by_words[class_name(name).casefold()].append(index)
    namesakes = [by_name[name] or by_words[class_name(name).casefold()] for name in classes]
    return [indices[0] if len(indices) == 1 else None for indices in namesakes]


def match_outputs(classes: Sequence[str], outputs: Sequence[str], model: str) -> list[int]:
    """Returns each class's output, or raises an error that names the classes which the model lacks."""
    indices = find_outputs(classes, outputs)
    if unknown := [name for name, index in zip(classes, indices, strict=True) if index is None]:
        raise InputError(
            f"{model} has no output, or several, for the classes {some(unknown)}. Its classes are {some(outputs)}. "
            "Name the class folders as the model does (for ImageNet, by WordNet id), or use a model trained on them."
        )
    uses = Counter(indices)
    if sharing := [name for name, index in zip(classes, indices, strict=True) if uses[index] > 1]:
        raise InputError(f"{model} has one output for several of the classes {some(sharing)}. Merge or rename them.")
    return [index for index in indices if index is not None]


# What a user has changed in a network: its weights, and its layers


def checksum(tensors: Mapping[str, Tensor]) -> int:
    total = 0
    for name in sorted(tensors):
        if not tensors[name].is_meta:  # a model can be built without weights
            total = zlib.crc32(tensors[name].detach().cpu().reshape(-1).view(torch.uint8).numpy().data, total)
    return total


def name_weights(network: nn.Module, origin: Origin | None) -> Any:
    """Returns what stands for the weights in an identity: their origin until they are edited, then their checksum."""
    present = checksum(network.state_dict())
    if origin is None or origin.checksum != present:
        return digest(present)
    return origin.name if origin.loaded is None else digest([origin.name, origin.loaded])


def has_users_layers(network: nn.Module) -> bool:
    """Whether any layer is of a class that the user wrote."""
    return any(is_users(type(layer)) for layer in network.modules())


def mark_as_built(network: nn.Module, source: Source) -> None:
    """Notes the layers as ``source`` builds them. The note is kept on the network, so that its copies have it too."""
    vars(network)[AS_BUILT] = {_digest(source): _layer_digests(network)}


def built_layers(network: nn.Module, source: Source) -> dict[str, str]:
    """Returns a digest of each layer as ``source`` built it, or nothing if the user built the network."""
    return vars(network).get(AS_BUILT, {}).get(_digest(source), {})


def edited_layers(network: nn.Module, source: Source) -> dict[str, nn.Module | None]:
    """Returns the layers that are not as ``source`` builds them (of a user's own, all), with None if removed."""
    built, now = built_layers(network, source), _layer_digests(network)
    layers = dict(network.named_modules(remove_duplicate=False))
    return {name: layers.get(name) for name in sorted({*built, *now}) if built.get(name) != now.get(name)}


@contextmanager
def rebuilding(model: Classifier, **arguments: Any) -> Iterator[None]:
    """Inside, the package changes a network into what these arguments build. The user's edits still count as such."""
    built, edited = built_layers(model.network, model.source), edited_layers(model.network, model.source)
    yield
    model.source = {**model.source, "arguments": model.source.get("arguments", {}) | arguments}
    if built:
        layers = {name: layer for name, layer in _layer_digests(model.network).items() if name not in edited}
        layers |= {name: built[name] for name in edited if name in built}
        vars(model.network)[AS_BUILT] = {_digest(model.source): layers}


def _layer_digests(network: nn.Module) -> dict[str, str]:
    describer = Describer()
    layers = network.named_modules(remove_duplicate=False)
    return {name: digest(describer.describe(layer_parts(layer))) for name, layer in layers}


def _digest(source: Source) -> str:
    return digest(Describer().describe(source))
