"""Finds the layer at which Grad-CAM reads a model, and lays that layer's output out as a map."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from nbsupport.models.classifier import Classifier
from nbsupport.plumbing.errors import InputError, unknown_name


@dataclass(frozen=True)
class CamLayer:
    """A module of ``model.network``. Of ``tokens``, the last ``side`` squared are patches, row by row."""

    name: str
    layout: Literal["channels_first", "channels_last", "tokens"]
    side: int

    def to_map(self, output: Tensor) -> Tensor:
        """Returns the output as [B, C, side, side], without the class, distillation and register tokens before it."""
        if self.layout == "tokens":
            output = output[:, -(self.side**2) :].unflatten(1, (self.side, self.side))
        return output if self.layout == "channels_first" else output.permute(0, 3, 1, 2)

    def from_map(self, maps: Tensor, output: Tensor) -> Tensor:
        """Returns ``maps`` in the layout of ``output``, with the tokens that :meth:`to_map` left out."""
        if self.layout == "channels_first":
            return maps.clone()  # the next layer may work in place
        maps = maps.permute(0, 2, 3, 1)
        if self.layout == "channels_last":
            return maps.clone()
        return torch.cat([output[:, : -(self.side**2)], maps.flatten(1, 2)], dim=1)

    @contextmanager
    def tapped(self, model: Classifier) -> Iterator[nn.Module]:
        """Yields a module through which the layer's output passes as a map, with gradients even in a frozen model."""
        tap = nn.Identity()

        def reroute(module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
            maps = self.to_map(output).detach().requires_grad_()
            return self.from_map(tap(maps), output)

        with model.network.get_submodule(self.name).register_forward_hook(reroute):
            yield tap


def find_cam_layer(model: Classifier) -> CamLayer:
    """Returns ``model.cam_layer`` if that is set, and otherwise the last map or token grid that the logits depend on.

    In a CNN that is the last feature map, and in a Swin the final norm. A ViT's head reads only the class token, so
    there it is the first norm of the last block.
    """
    modules = dict(model.network.named_modules())
    if model.cam_layer is not None and model.cam_layer not in modules:
        raise unknown_name("layer", model.cam_layer, modules)
    layers = [layer for layer in _spatial_outputs(model) if model.cam_layer in (None, layer.name)]
    if model.cam_layer is None:
        in_attention = tuple(f"{name}." for name, module in modules.items() if "Attention" in type(module).__name__)
        layers = [layer for layer in layers if not layer.name.startswith(in_attention)]
        layers = [layer for layer in layers if layer.layout != "tokens" or _has_norm(modules[layer.name])]
    if not layers:
        raise InputError(
            f"Grad-CAM finds no feature map in {model.cam_layer or model.source['name']}. Name a module that gives one "
            "in model.cam_layer, or use methods=['integrated_gradients']."
        )
    for layer in reversed(layers):
        if _matters(model, layer):
            return layer
    return layers[-1]


def logits_and_feature_map(model: Classifier, images: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the logits of ``images``, [B, classes], and the feature map that Grad-CAM reads, [B, C, h, w].

    The images are RGB in [0, 1], [B, 3, S, S]. The logits can be differentiated with respect to the map, with
    ``torch.autograd.grad``. A transformer's patch tokens are laid out as a map.
    """
    return _tapped_pass(model, find_cam_layer(model), images)


def _tapped_pass(model: Classifier, layer: CamLayer, images: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the logits, and the layer's output as a map."""
    maps = []
    with layer.tapped(model) as tap, torch.enable_grad():
        tap.register_forward_hook(lambda module, inputs, output: maps.append(output))
        logits = model(images)
    return logits, maps[0]


def _has_norm(module: nn.Module) -> bool:
    return any("Norm" in type(part).__name__ for part in module.modules())


def _test_image(model: Classifier) -> Tensor:
    size = model.preprocessing.size
    return torch.rand(1, 3, size, size, generator=torch.Generator().manual_seed(0)).to(model.device)


def _spatial_outputs(model: Classifier) -> list[CamLayer]:
    """Returns the layers that give a map or a grid of tokens, in the order in which they are computed."""
    calls: list[tuple[str, nn.Module, tuple[int, ...]]] = []
    with ExitStack() as hooks, torch.no_grad():
        for name, module in model.network.named_modules():

            def note(module: nn.Module, inputs: Any, output: Any, name: str = name) -> None:
                calls.append((name, module, tuple(output.shape) if isinstance(output, Tensor) else ()))

            hooks.enter_context(module.register_forward_hook(note))
        model(_test_image(model))

    times_called = Counter(name for name, _, _ in calls)
    patch_side = model.preprocessing.size
    layers = []
    for name, module, shape in calls:
        if isinstance(module, nn.Conv2d):
            patch_side = shape[-1]
        if times_called[name] > 1 or shape[:1] != (1,):  # a module that is called twice cannot be tapped
            continue
        if len(shape) == 4 and shape[2] == shape[3] > 1:
            layers.append(CamLayer(name, "channels_first", shape[2]))
        elif len(shape) == 4 and shape[1] == shape[2] > 1:
            layers.append(CamLayer(name, "channels_last", shape[2]))
        elif len(shape) == 3 and shape[1] >= 4 and shape[2] > 1:
            layers.append(CamLayer(name, "tokens", min(math.isqrt(shape[1]), patch_side)))
    return layers


def _matters(model: Classifier, layer: CamLayer) -> bool:
    """Returns whether the logits depend on the layer's map. After a ViT's last attention, they do not."""
    if layer.layout != "tokens":
        return True
    with torch.enable_grad():
        logits, maps = _tapped_pass(model, layer, _test_image(model))
        if not logits.requires_grad:
            return False
        (gradient,) = torch.autograd.grad(logits[0, 0], maps, allow_unused=True)
    return gradient is not None and bool(gradient.any())
