"""Networks differ in what they take and give. One probe finds out how, and an adapter makes up for it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.utils._python_dispatch import TorchDispatchMode

from nbsupport.plumbing.errors import InputError, some
from nbsupport.plumbing.seeds import seeded

Channels = Literal["rgb", "bgr", "grey"]
_LUMA = (0.299, 0.587, 0.114)  # Pillow's weights for grey
_PROBES = 3  # pictures


@dataclass(frozen=True)
class Adapter:
    """How a network is called. ``entry`` is where its scores are, if it gives a tuple or a dictionary."""

    channels: Channels = "rgb"
    entry: int | str | None = None
    scores: Literal["logits", "softmax", "sigmoid"] = "logits"

    def logits(self, network: nn.Module, pixels: Tensor, classes: int) -> Tensor:
        """Returns [B, classes] for normalised RGB pixels, in their precision."""
        output = self.output(network, pixels)
        scores = getattr(output, "logits", output) if self.entry is None else _entries(output)[self.entry]
        scores = scores.reshape(len(pixels), -1).to(pixels.dtype)  # a network may squeeze a batch of one
        if self.scores == "softmax":
            scores = scores.clamp(min=1e-30).log()
        if self.scores == "sigmoid":
            scores = scores.logit(eps=1e-7)
        if scores.shape[1] == 1 and classes == 2:
            return torch.cat([-scores, scores], 1) / 2  # unlike (0, score), this gives both classes a gradient
        return scores

    def output(self, network: nn.Module, pixels: Tensor) -> Any:
        """Returns what the network gives for the pixels, once they have its channels and precision."""
        if self.channels == "bgr":
            pixels = pixels.flip(1)
        if self.channels == "grey":
            pixels = (pixels * pixels.new_tensor(_LUMA).view(3, 1, 1)).sum(1, keepdim=True)
        for weight in network.parameters():
            if weight.ndim > 1 and weight.is_floating_point():
                return network(pixels.to(weight.dtype))
        return network(pixels)


def find_adapter(network: nn.Module, size: int, classes: int, device: torch.device) -> Adapter:
    """Returns the adapter for a network in eval mode, from its answer to a few pictures of noise."""
    name = type(network).__name__
    failures = []
    trials: list[Channels] = ["rgb", "grey"]
    for channels in trials:
        try:
            with _leaving_no_trace(network), _Sigmoid() as sigmoid:
                output = Adapter(channels).output(network, torch.randn(_PROBES, 3, size, size).to(device))
            entry, scores = _find_scores(output, classes, name)
        except (RuntimeError, ValueError, AssertionError, TypeError) as error:
            failures.append(error)
        else:
            return Adapter(channels, entry, _kind_of(scores, sigmoid.latest))
    cause = str(failures[0]).strip().rpartition("\n")[2]
    raise InputError(
        f"{name} cannot classify pictures of {size} x {size} px, in colour or grey: {cause}"
    ) from failures[0]


@contextmanager
def _leaving_no_trace(network: nn.Module) -> Iterator[None]:
    """Inside, a pass compiles nothing and uses up no random numbers. What it notes on the layers is taken back."""
    layers = [layer for layer in network.modules() if not isinstance(layer, LazyModuleMixin)]
    before = [dict(vars(layer)) for layer in layers]
    try:
        with seeded("probe"), torch.no_grad(), torch.compiler.set_stance("force_eager"):
            yield
    finally:
        for layer, attributes in zip(layers, before, strict=True):
            vars(layer).clear()
            vars(layer).update(attributes)


class _Sigmoid(TorchDispatchMode):
    """Keeps the latest result of a sigmoid. By their values, one probability and a small logit look alike."""

    latest: Tensor | None = None

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **(kwargs or {}))
        if operation.__name__.startswith("sigmoid"):
            self.latest = result
        return result


def _entries(output: Any) -> Mapping[Any, Any]:
    if isinstance(output, Mapping):
        return output
    return dict(enumerate(output)) if isinstance(output, tuple | list) else getattr(output, "__dict__", {})


def _find_scores(output: Any, classes: int, name: str) -> tuple[int | str | None, Tensor]:
    """Returns the entry that has a score for each picture and class, or else one for each picture, and the scores."""
    output = getattr(output, "logits", output)
    if isinstance(output, Tensor):
        if output.shape[:1] != (_PROBES,):
            raise ValueError(f"for {_PROBES} pictures it gives {list(output.shape)}.")
        return None, output
    entries = {key: value for key, value in _entries(output).items() if isinstance(value, Tensor)}
    scores = {key: value for key, value in entries.items() if value.is_floating_point()}
    fitting = [key for key, value in scores.items() if value.numel() == _PROBES * classes]
    if classes == 2 and not fitting:
        fitting = [key for key, value in scores.items() if value.numel() == _PROBES]
    if not fitting:
        found = some([f"{key}: {list(value.shape)}" for key, value in entries.items()]) or "no tensor"
        raise InputError(f"{name} should give {classes} scores per picture. For {_PROBES} pictures it gives {found}.")
    if "logits" in fitting:
        return "logits", scores["logits"]
    if len(fitting) > 1:
        raise InputError(
            f"{name} gives several entries that could be its scores: {fitting}. Wrap it in a module that returns "
            "only the right one."
        )
    return fitting[0], scores[fitting[0]]


def _kind_of(scores: Tensor, sigmoid: Tensor | None) -> Literal["logits", "softmax", "sigmoid"]:
    if not scores.is_floating_point():
        return "logits"
    rows = scores.reshape(_PROBES, -1).float()
    tolerance = max(1e-5, 2 * torch.finfo(scores.dtype).eps)
    if rows.shape[1] > 1 and (rows >= 0).all() and ((rows.sum(1) - 1).abs() < tolerance).all():
        return "softmax"
    if sigmoid is not None and torch.equal(sigmoid.flatten().float(), rows.flatten()):
        return "sigmoid"
    return "logits"
