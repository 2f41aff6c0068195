"""A network together with what it expects of its input and what its outputs mean."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from PIL import Image
from pydantic import Field
from torch import Tensor, nn
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as transform

from nbsupport.identity.describing import layer_parts
from nbsupport.models.adapters import Adapter
from nbsupport.models.edits import Origin, edited_layers, name_weights
from nbsupport.models.references import Reference
from nbsupport.models.tensor_files import checksum
from nbsupport.models.trained_photos import NO_PHOTOS
from nbsupport.plumbing.checks import Checked, Positive, Side
from nbsupport.plumbing.errors import InputError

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


class Classifier(nn.Module):
    """RGB floats in [0, 1], [B, 3, size, size], to logits, [B, len(classes)]. It normalises inside.

    ``source`` says how to build ``network`` again, and is what a checkpoint stores in place of code.
    """

    mean: Tensor
    std: Tensor
    adapter: Adapter = Adapter()
    new_head: int | None = None  # the checksum of the weights when a random head was put on them
    origin: Origin | None = None
    trained_on: np.ndarray = NO_PHOTOS  # the checksums of those photos, as far as runs have recorded them
    training_is_recorded: bool = True  # false for a checkpoint without such a record
    reference: Reference | None = None
    cam_layer: str | None = None  # the module of ``network`` that Grad-CAM reads; by default it is found

    def __init__(
        self, network: nn.Module, preprocessing: Preprocessing, classes: list[str], source: dict[str, Any]
    ) -> None:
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

    def built_networks(self) -> dict[str, tuple[nn.Module, dict[str, Any]]]:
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

    def mark_new_head(self) -> None:
        """Notes that its head is random. It counts as untrained until any weight changes."""
        self.new_head = self._weights_checksum()

    def has_untrained_head(self) -> bool:
        return self.new_head is not None and self.new_head == self._weights_checksum()

    def _weights_checksum(self) -> int:
        network, _ = next(iter(self.built_networks().values()))  # of an LLB model, the backbone
        return checksum({name: weight.half() for name, weight in network.named_parameters()})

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

    def valid_reference(self) -> Reference | None:
        """Returns where its weights can be had again, or None if nowhere, or if it was changed since it was loaded."""
        if self.reference is None or self.edits() or self.reference.checksum != checksum(self.network.state_dict()):
            return None
        return self.reference

    def inherit_reference(self, parent: "Classifier", own_head: bool = False) -> None:
        """Takes over the reference of the model that it was made from, by a conversion or with its ``own_head``."""
        reference = parent.valid_reference()
        if reference is not None:
            weights = checksum(self.network.state_dict())
            reference = replace(reference, checksum=weights, own_head=own_head or reference.own_head)
        self.reference = reference

    def laid_out(self, images: Tensor) -> Tensor:
        """Returns the images with channels last, in which convolutions are a third faster, if the network allows it."""
        if self.source["library"] == "module" or images.device.type == "mps":  # a user's module may rely on the layout
            return images
        return images.contiguous(memory_format=torch.channels_last)

    def normalise(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std

    def forward(self, images: Tensor) -> Tensor:
        if not images.is_floating_point():
            raise TypeError(f"A classifier takes floats in [0, 1], not {images.dtype}. Divide by 255 first.")
        return self.adapter.logits(self.network, self.normalise(images), len(self.classes))
