"""Faster inference: in 16 bits if the outputs hold, without batch norms, and with one backbone for several heads."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse

from nbsupport.models.classifier import Classifier
from nbsupport.models.timm_models import heads_of
from nbsupport.plumbing.devices import fast_precision, fast_type

_FEWEST_WEIGHTS = 3_000_000  # a smaller model gains nothing
_PICTURES = 4
_TOLERANCE = 0.05  # of the outputs' spread; rounding moves those of ResNet-18 or ViT-S by 0.01 to 0.02


def _is_large(model: nn.Module) -> bool:
    return sum(weight.numel() for weight in model.parameters()) >= _FEWEST_WEIGHTS


class FastPasses:
    """``with passes.precision(images):`` is the context for a pass of ``model``. The first pictures decide for all."""

    def __init__(self, model: nn.Module, tolerance: float = _TOLERANCE) -> None:
        self.model = model
        self.tolerance = tolerance
        self.error = 0.0  # by how much rounding moved an output of those pictures, as a root mean square
        self._holds: bool | None = None

    def holds(self, images: Tensor) -> bool:
        """Returns whether the model runs in 16 bits."""
        if self._holds is None:
            self._holds = self._outputs_hold(images[:_PICTURES])
        return self._holds

    def precision(self, images: Tensor) -> AbstractContextManager[Any]:
        return fast_precision(images.device) if self.holds(images) else nullcontext()

    def __call__(self, images: Tensor) -> Tensor:
        """Returns the model's outputs, in float32."""
        with self.precision(images):
            return self.model(images).float()

    @torch.no_grad()
    def _outputs_hold(self, images: Tensor) -> bool:
        if not _is_large(self.model) or fast_type(images.device) == torch.float32:
            return False
        exact = self.model(images).float()
        try:
            with fast_precision(images.device):
                fast = self.model(images).float()
        except Exception:  # a layer has no 16-bit form, or the model refuses it in its own way
            return False
        self.error = float((fast - exact).square().mean().sqrt())
        spread = (exact - exact.mean(1, keepdim=True)).norm()
        return bool((fast - exact).norm() <= self.tolerance * spread)


def quick_copies(models: Sequence[Classifier]) -> list[Classifier]:
    """Returns for each model one with the same outputs that runs sooner, or else the model itself.

    Models that differ only in their head share the rest, so that one pass of it serves them all.
    """
    quick = list(models)
    waiting = [number for number, model in enumerate(models) if _is_large(model) and _is_as_built(model)]
    while waiting:
        first = models[waiting[0]]
        siblings = [number for number in waiting if number == waiting[0] or _differ_in_head(first, models[number])]
        waiting = [number for number in waiting if number not in siblings]
        backbone = _Backbone(first) if len(siblings) > 1 else None
        for number in siblings:
            model = models[number]
            quick[number] = model.changed()
            if backbone is not None and backbone.serves(model):
                quick[number].network = nn.Sequential(backbone, *heads_of(model.network))
            else:
                quick[number].network = _folded(model.network, model.device)
    return quick


def _is_as_built(model: Classifier) -> bool:
    """A user's own network, or an edited one, may count on being called as it is."""
    return type(model) is Classifier and model.source["library"] in ("timm", "torchvision") and not model.edits()


def _folded(network: nn.Module, device: torch.device) -> nn.Module:
    """Returns it with the batch norms merged into the convolutions, where that pays: on a CPU in 16 bits, a fifth."""
    has_norms = any(type(layer) is nn.BatchNorm2d for layer in network.modules())
    if not has_norms or device.type != "cpu" or fast_type(device) == torch.float32:
        return network
    try:
        return fuse(network)
    except Exception:  # its forward cannot be traced, which each network says in its own way
        return network


def _head_name(model: Classifier) -> str | None:
    """Returns the name of a timm model's one linear head."""
    heads = heads_of(model.network) if model.source["library"] == "timm" else []
    return next((name for name, layer in model.network.named_modules() if [layer] == heads), None)


def _differ_in_head(first: Classifier, other: Classifier) -> bool:
    """Returns whether the two take the same pictures, and have the same weights up to their last layer."""
    head = _head_name(first)
    if head is None or (head, first.preprocessing) != (_head_name(other), other.preprocessing):
        return False
    ours, theirs = first.network.state_dict(), other.network.state_dict()
    in_backbone = [name for name in ours if not name.startswith(f"{head}.")]
    return ours.keys() == theirs.keys() and all(torch.equal(ours[name], theirs[name]) for name in in_backbone)


class _Backbone(nn.Module):
    """A model's network without its head. It remembers its last batch, for the next head that asks."""

    def __init__(self, model: Classifier) -> None:
        super().__init__()
        headless = deepcopy(model.network)
        headless.set_submodule(str(_head_name(model)), nn.Identity())
        self.network = _folded(headless, model.device)
        self.last: dict[bool, tuple[Tensor, Tensor]] = {}  # the pixels and their features, in 16 bits and in 32

    def forward(self, pixels: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            return self.network(pixels)
        is_rounded = torch.is_autocast_enabled(pixels.device.type)
        if is_rounded not in self.last or not torch.equal(self.last[is_rounded][0], pixels):
            self.last[is_rounded] = pixels, self.network(pixels)
        return self.last[is_rounded][1]

    @torch.no_grad()
    def serves(self, model: Classifier) -> bool:
        """Returns whether this, and then the model's head, is the model. Equal weights may still be pooled apart."""
        (head,) = heads_of(model.network)
        size = model.preprocessing.size
        pixels = torch.randn(1, 3, size, size, generator=torch.Generator().manual_seed(0)).to(head.weight)
        whole, in_two_steps = model.network(pixels), head(self(pixels))
        return whole.shape == in_two_steps.shape and bool((whole - in_two_steps).norm() <= 1e-4 * whole.norm())
