"""Gradients from a model's logits to its pixels, also if it ends in a softmax or runs its backbone without them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from nbsupport.models.classifier import Classifier
from nbsupport.plumbing.errors import InputError

Forward = Callable[[Tensor], Tensor]  # images to logits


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


def differentiable(model: Classifier) -> Forward:
    """Returns the model, or a function with its answers whose gradients are those that attribution needs."""
    forward: Forward = partial(_before_softmax, model) if model.adapter.scores == "softmax" else model
    forced = partial(_with_gradients, forward)
    if not reaches_the_pixels(forward, model) and reaches_the_pixels(forced, model):  # as in a linear probe
        return forced
    return forward


def _with_gradients(forward: Forward, images: Tensor) -> Tensor:
    with _KeepGradients():
        return forward(images)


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
def reaches_the_pixels(forward: Forward, model: Classifier) -> bool:
    size = model.preprocessing.size
    image = torch.full((1, 3, size, size), 0.5, device=model.device, requires_grad=True)
    try:
        torch.autograd.grad(forward(image).sum(), image)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError:  # as PyTorch says that there is no way back
        return False
    return True


def no_gradient(model: Classifier, goal: str) -> InputError:
    return InputError(
        f"No gradient leads from the logits of {model.source['name']} to {goal}, so its focus cannot be measured. "
        "Take inference_mode and steps outside PyTorch out of its forward, or leave out the focus study."
    )
