"""Which pixels a prediction rests on, and how much of that lies on the object."""

from collections.abc import Sequence

import torch
from captum.attr import IntegratedGradients, LayerGradCam
from torch import Tensor
from torch.nn import functional as F

from nbsupport.measure.bias.cam_layers import CamLayer, find_cam_layer
from nbsupport.measure.bias.settings import METHODS
from nbsupport.models.classifier import Classifier


class Attribution:
    """``attribution(images, targets)`` gives each method's importance, [B, S, S]: not negative, and not rescaled."""

    def __init__(self, model: Classifier, methods: Sequence[str] = METHODS, steps: int = 32) -> None:
        self.model, self.methods, self.steps = model, methods, steps
        self.layer = find_cam_layer(model) if set(methods) - {"integrated_gradients"} else None

    def __call__(self, images: Tensor, targets: Tensor) -> dict[str, Tensor]:
        maps = _cams(self.model, self.layer, images, targets) if self.layer else {}
        if "integrated_gradients" in self.methods:
            # From the mean colour, which is zero to the network. From black, nothing dark could be important.
            baselines = self.model.mean.expand_as(images)
            # One step of the batch at a time, so that memory does not grow with the steps.
            found = IntegratedGradients(self.model).attribute(
                images.detach(), baselines, targets, n_steps=self.steps, internal_batch_size=len(images)
            )
            maps["integrated_gradients"] = found.abs().sum(1).float()
        return {method: maps[method].detach() for method in self.methods}


def _cams(model: Classifier, layer: CamLayer, images: Tensor, targets: Tensor) -> dict[str, Tensor]:
    """Grad-CAM by captum, and Grad-CAM++, which captum lacks, from the same pass."""
    seen: list[Tensor] = []

    def watch(module: torch.nn.Module, inputs: tuple[Tensor], maps: Tensor) -> None:
        seen.append(maps.detach())
        maps.register_hook(seen.append)

    with layer.tapped(model) as tap:
        tap.register_forward_hook(watch)
        plain = LayerGradCam(model, tap).attribute(images, targets, relu_attributions=True)
    activations, gradients = seen
    squares = gradients**2
    # The 1e-6 is the grad-cam package's. Gradients are small enough for it to matter, so results compare only with it.
    shares = squares / (2 * squares + activations.sum((2, 3), keepdim=True) * gradients**3 + 1e-6)
    weights = (shares * gradients.relu()).sum((2, 3), keepdim=True)
    cams = {"grad_cam": plain, "grad_cam_pp": (weights * activations).sum(1, keepdim=True).relu()}
    return {name: F.interpolate(cam, images.shape[2:], mode="bilinear")[:, 0] for name, cam in cams.items()}


def foreground_focus(importance: Tensor, masks: Tensor) -> Tensor:
    """[B]: the share of importance inside the mask over its share of the area. NaN for an empty map or mask."""
    total, area = importance.sum((1, 2)), masks.float().mean((1, 2))
    defined = (total > 0) & (area > 0)
    focus = torch.full_like(total, torch.nan)
    focus[defined] = (importance * masks).sum((1, 2))[defined] / total[defined] / area[defined]
    return focus
