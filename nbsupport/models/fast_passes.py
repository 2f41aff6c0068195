"""Faster inference: in 16 bits, once a few pictures have shown that the outputs hold, and without batch norms."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse

from nbsupport.models.classifier import Classifier
from nbsupport.plumbing.devices import fast_precision, fast_type

_FEWEST_WEIGHTS = 3_000_000  # a smaller model gains nothing
_PICTURES = 4
_TOLERANCE = 0.05  # of the outputs' spread; rounding moves those of ResNet-18 or ViT-S by 0.01 to 0.02


def may_gain(model: nn.Module, device: torch.device) -> bool:
    """Returns whether 16 bits are worth trying."""
    is_large = sum(weight.numel() for weight in model.parameters()) >= _FEWEST_WEIGHTS
    return is_large and fast_type(device) != torch.float32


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
        if not may_gain(self.model, images.device):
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


def with_norms_folded(model: Classifier) -> Classifier:
    """Returns a copy with its batch norms merged into the convolutions: in 16 bits, a ResNet is then a fifth faster.

    A user's own network, or an edited one, is returned as it is.
    """
    has_norms = any(type(layer) is nn.BatchNorm2d for layer in model.modules())
    if not has_norms or model.source["library"] not in ("timm", "torchvision") or model.edits():
        return model
    try:
        network = fuse(model.network)
    except Exception:  # its forward cannot be traced, which each network says in its own way
        return model
    folded = model.changed()
    folded.network = network
    return folded
