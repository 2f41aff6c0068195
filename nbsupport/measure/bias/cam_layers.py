"""Finds the layer at which Grad-CAM reads a model, and lays that layer's output out as a map."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from nbsupport.measure.bias.gradients import Forward, differentiable, no_gradient
from nbsupport.models.classifier import Classifier
from nbsupport.plumbing.errors import InputError, unknown_name

_ACTIVATIONS = {"relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "mish", "hardswish", "tanh"}


class _AfterActivation(TorchFunctionMode):
    """Hooks reach only modules. This passes on to ``step`` what an activation function makes of a layer's output."""

    def __init__(self, step: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.step = step
        self.output: Tensor | None = None
        self.activation: str | None = None  # its name, once one was called

    def watch(self, module: nn.Module, inputs: Any, output: Tensor) -> None:
        self.output = output

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        name = getattr(function, "__name__", "").removesuffix("_")
        if name not in _ACTIVATIONS or not args or args[0] is not self.output:
            return result
        self.output, self.activation = None, name
        return self.step(result)


@dataclass(frozen=True)
class CamLayer:
    """A module of ``model.network``. Of ``tokens``, the last ``side`` squared are patches, row by row.

    With an ``activation``, the map is read after that function, which the network applies to the module's output.
    """

    name: str
    layout: Literal["channels_first", "channels_last", "tokens"]
    side: int
    activation: str | None = None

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

        def reroute(output: Tensor) -> Tensor:
            with torch.enable_grad():
                maps = self.to_map(output).data.float().requires_grad_()
                return self.from_map(tap(maps), output).to(output.dtype)

        module = model.network.get_submodule(self.name)
        if self.activation:
            with _AfterActivation(reroute) as after, module.register_forward_hook(after.watch):
                yield tap
        else:
            with module.register_forward_hook(lambda module, inputs, output: reroute(output)):
                yield tap


@torch.compiler.set_stance("force_eager")  # compiled code would skip the hooks
def find_cam_layer(model: Classifier) -> CamLayer:
    """Returns ``model.cam_layer`` if that is set, and otherwise the last map or token grid that the logits depend on.

    In a CNN that is the last feature map, after its activation, and in a Swin the final norm. A ViT's head reads only
    the class token, so there it is the first norm of the last block.
    """
    modules = dict(model.network.named_modules())
    if any(isinstance(module, torch.jit.ScriptModule) and list(module.children()) for module in modules.values()):
        raise InputError(
            "Grad-CAM cannot look into a scripted or traced network. Give the module that it was made from, or use "
            "methods=['integrated_gradients']."
        )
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
    forward = differentiable(model)
    layer = next((layer for layer in reversed(layers) if _matters(model, forward, layer)), layers[-1])
    if _gradient(model, forward, layer) is None:
        raise no_gradient(model, f"its layer {layer.name}")
    return layer if model.cam_layer else _with_activation(model, layer)


@torch.compiler.set_stance("force_eager")
def logits_and_feature_map(model: Classifier, images: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the logits of ``images``, [B, classes], and the feature map that Grad-CAM reads, [B, C, h, w].

    The images are RGB in [0, 1], [B, 3, S, S]. The logits can be differentiated with respect to the map, with
    ``torch.autograd.grad``. A transformer's patch tokens are laid out as a map.
    """
    return _tapped_pass(model, differentiable(model), find_cam_layer(model), images)


def _tapped_pass(model: Classifier, forward: Forward, layer: CamLayer, images: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the logits, and the layer's output as a map."""
    maps = []
    with layer.tapped(model) as tap, torch.enable_grad():
        tap.register_forward_hook(lambda module, inputs, output: maps.append(output))
        logits = forward(images)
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
            if isinstance(module, torch.jit.ScriptModule):  # it takes no hooks
                continue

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


@torch.no_grad()
def _with_activation(model: Classifier, layer: CamLayer) -> CamLayer:
    """Returns the layer with the activation function that follows it, if any does, as in torchvision's DenseNet."""
    module = model.network.get_submodule(layer.name)
    with _AfterActivation(lambda maps: maps) as after, module.register_forward_hook(after.watch):
        model(_test_image(model))
    return replace(layer, activation=after.activation)


def _matters(model: Classifier, forward: Forward, layer: CamLayer) -> bool:
    """Returns whether the logits depend on the layer's map. After a ViT's last attention, they do not."""
    if layer.layout != "tokens":
        return True
    gradient = _gradient(model, forward, layer)
    return gradient is not None and bool(gradient.any())


@torch.enable_grad()
def _gradient(model: Classifier, forward: Forward, layer: CamLayer) -> Tensor | None:
    """Returns that of the first logit with respect to the layer's map, or None if there is none."""
    logits, maps = _tapped_pass(model, forward, layer, _test_image(model))
    return torch.autograd.grad(logits[0, 0], maps, allow_unused=True)[0] if logits.requires_grad else None
