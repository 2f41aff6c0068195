"""Which pixels a prediction rests on, and how much of that lies on the object.

First come the methods, then the search for the layer that Grad-CAM reads, and last what it takes to get gradients
from any model: also one that ends in a softmax, or runs its backbone without them.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import torch
from captum.attr import IntegratedGradients, LayerGradCam
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from nbsupport.measure.bias.settings import METHODS
from nbsupport.models.classifier import Classifier
from nbsupport.plumbing.devices import fast_precision, fast_type
from nbsupport.plumbing.errors import InputError, unknown_name

Forward = Callable[[Tensor], Tensor]  # images to logits
_LARGEST_FOR_PLAIN_ATTENTION = 256  # pixels a side; its memory grows with the fourth power of that
_ACTIVATIONS = {"relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "mish", "hardswish", "tanh"}


class Attribution:
    """``attribution(images, targets)`` returns each method's importance, [B, S, S]: not negative, not rescaled."""

    def __init__(self, model: Classifier, methods: Sequence[str] = METHODS, steps: int = 32) -> None:
        self.model = model
        self.methods = methods
        self.steps = steps
        needs_layer = "grad_cam" in methods or "grad_cam_pp" in methods
        self.layer = find_cam_layer(model) if needs_layer else None
        self.forward = _differentiable(model)
        if "integrated_gradients" in methods and not _reaches_the_pixels(self.forward, model):
            raise _no_gradient(model, "its pixels")

    @torch.compiler.set_stance("force_eager")  # compiled code would skip the hooks
    def __call__(self, images: Tensor, targets: Tensor, fast_model: Forward | None = None) -> dict[str, Tensor]:
        """Integrated Gradients may run ``fast_model``, this one or a faster copy, in bfloat16. The CAMs are exact."""
        maps = _cams(self.model, self.forward, self.layer, images, targets) if self.layer else {}
        if "integrated_gradients" in self.methods:
            fast_maps = self._integrate_fast(fast_model, images, targets) if fast_model else None
            maps["integrated_gradients"] = (
                self._integrate(self.forward, images, targets) if fast_maps is None else fast_maps
            )
        return {method: maps[method].detach() for method in self.methods}

    def _integrate(self, model: Forward, images: Tensor, targets: Tensor) -> Tensor:
        def forward(steps: Tensor) -> Tensor:
            return model(self.model.laid_out(steps))

        # From the mean colour, which is zero to the network. From black, nothing dark could be important.
        baselines = self.model.mean.expand_as(images)
        # One step of the batch at a time, so that memory does not grow with the steps.
        per_channel = IntegratedGradients(forward).attribute(
            images.detach(), baselines, targets, n_steps=self.steps, internal_batch_size=len(images)
        )
        return per_channel.abs().sum(1).float()

    def _integrate_fast(self, fast_model: Forward, images: Tensor, targets: Tensor) -> Tensor | None:
        """Returns the maps in bfloat16, unless that fails or loses one. A way back can fail where the way in held."""
        model = self.forward if fast_model is self.model else fast_model
        if fast_type(images.device) == torch.bfloat16:  # in float16, small gradients vanish
            with suppress(RuntimeError, TypeError), fast_precision(images.device), _fast_attention(images):
                maps = self._integrate(model, images, targets)
                if maps.isfinite().all() and maps.flatten(1).any(1).all():
                    return maps
        return None


@contextmanager
def _fast_attention(images: Tensor) -> Iterator[None]:
    """On a CPU, attention's gradients come sooner from plain products in 16 bits than from the fused kernel."""
    if images.device.type != "cpu" or images.shape[-1] > _LARGEST_FOR_PLAIN_ATTENTION:
        yield
        return
    switches = torch.backends.cuda  # despite its name, this one holds for the CPU too
    was_allowed = switches.fp16_bf16_reduction_math_sdp_allowed()
    switches.allow_fp16_bf16_reduction_math_sdp(True)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        switches.allow_fp16_bf16_reduction_math_sdp(was_allowed)


def _cams(model: Classifier, forward: Forward, layer: "CamLayer", images: Tensor, targets: Tensor) -> dict[str, Tensor]:
    """Returns Grad-CAM by captum, and Grad-CAM++, which captum lacks, from the same pass."""
    seen: list[Tensor] = []  # the layer's activations, and then their gradients

    def watch(module: nn.Module, inputs: tuple[Tensor], maps: Tensor) -> None:
        seen.append(maps.detach())
        maps.register_hook(seen.append)

    with layer.tapped(model) as tap:
        tap.register_forward_hook(watch)
        grad_cam = LayerGradCam(forward, tap).attribute(images, targets, relu_attributions=True)
    activations, gradients = seen
    squares = gradients**2
    channel_totals = activations.sum((2, 3), keepdim=True)
    # The 1e-6 is the grad-cam package's. Gradients are small enough for it to matter, so results compare only with it.
    shares = squares / (2 * squares + channel_totals * gradients**3 + 1e-6)
    weights = (shares * gradients.relu()).sum((2, 3), keepdim=True)
    grad_cam_pp = (weights * activations).sum(1, keepdim=True).relu()
    cams = {"grad_cam": grad_cam, "grad_cam_pp": grad_cam_pp}
    return {name: F.interpolate(cam, images.shape[2:], mode="bilinear")[:, 0] for name, cam in cams.items()}


def foreground_focus(importance: Tensor, masks: Tensor) -> Tensor:
    """Returns the share of importance inside each mask over its share of the area, [B]; NaN if either is empty."""
    total = importance.sum((1, 2))
    inside = (importance * masks).sum((1, 2))
    area = masks.float().mean((1, 2))
    defined = (total > 0) & (area > 0)
    focus = torch.full_like(total, torch.nan)
    focus[defined] = inside[defined] / total[defined] / area[defined]
    return focus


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
    forward = _differentiable(model)
    layer = next((layer for layer in reversed(layers) if _matters(model, forward, layer)), layers[-1])
    if _gradient(model, forward, layer) is None:
        raise _no_gradient(model, f"its layer {layer.name}")
    return layer if model.cam_layer else _with_activation(model, layer)


@torch.compiler.set_stance("force_eager")
def logits_and_feature_map(model: Classifier, images: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the logits of ``images``, [B, classes], and the feature map that Grad-CAM reads, [B, C, h, w].

    The images are RGB in [0, 1], [B, 3, S, S]. The logits can be differentiated with respect to the map, with
    ``torch.autograd.grad``. A transformer's patch tokens are laid out as a map.
    """
    return _tapped_pass(model, _differentiable(model), find_cam_layer(model), images)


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


class _KeepGradients(TorchFunctionMode):
    """Inside, ``torch.no_grad`` and ``detach`` have no effect."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (Tensor.detach, torch.detach):
            return args[0]
        with torch.enable_grad():
            return function(*args, **(kwargs or {}))


class _Softmax(TorchFunctionMode):
    """Keeps what went into the latest softmax."""

    logits: Tensor | None = None

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") == "softmax" and args:
            self.logits = args[0]
        return function(*args, **(kwargs or {}))


def _differentiable(model: Classifier) -> Forward:
    """Returns the model, or a function with its answers whose gradients are those that attribution needs."""
    forward: Forward = partial(_before_softmax, model) if model.adapter.scores == "softmax" else model

    def forced(images: Tensor) -> Tensor:
        with _KeepGradients():
            return forward(images)

    if not _reaches_the_pixels(forward, model) and _reaches_the_pixels(forced, model):  # as in a linear probe
        return forced
    return forward


def _before_softmax(model: Classifier, images: Tensor) -> Tensor:
    """Returns the network's own logits, if its answer is their softmax. A sure answer's logarithm has no gradient."""
    with _Softmax() as softmax:
        logarithms = model(images)
    if softmax.logits is None or softmax.logits.numel() != logarithms.numel():
        return logarithms
    logits = softmax.logits.reshape_as(logarithms).float()
    return logits if torch.allclose(logits.softmax(1), logarithms.softmax(1), atol=0.01) else logarithms


@torch.compiler.set_stance("force_eager")
@torch.enable_grad()
def _reaches_the_pixels(forward: Forward, model: Classifier) -> bool:
    size = model.preprocessing.size
    image = torch.full((1, 3, size, size), 0.5, device=model.device, requires_grad=True)
    try:
        torch.autograd.grad(forward(image).sum(), image)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError:  # as PyTorch says that there is no way back
        return False
    return True


def _no_gradient(model: Classifier, goal: str) -> InputError:
    return InputError(
        f"No gradient leads from the logits of {model.source['name']} to {goal}, so its focus cannot be measured. "
        "Take inference_mode and steps outside PyTorch out of its forward, or leave out the focus study."
    )
