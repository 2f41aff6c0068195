"""Which pixels a prediction rests on, and how much of that lies on the object."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import torch
from captum.attr import IntegratedGradients, LayerGradCam
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from nbsupport.measure.bias.cam_layers import CamLayer, find_cam_layer
from nbsupport.measure.bias.gradients import Forward, differentiable, no_gradient, reaches_the_pixels
from nbsupport.measure.bias.settings import METHODS
from nbsupport.models.classifier import Classifier
from nbsupport.plumbing.devices import fast_precision, fast_type

_LARGEST_FOR_PLAIN_ATTENTION = 256  # pixels a side; its memory grows with the fourth power of that


class Attribution:
    """``attribution(images, targets)`` returns each method's importance, [B, S, S]: not negative, not rescaled."""

    def __init__(self, model: Classifier, methods: Sequence[str] = METHODS, steps: int = 32) -> None:
        self.model = model
        self.methods = methods
        self.steps = steps
        needs_layer = "grad_cam" in methods or "grad_cam_pp" in methods
        self.layer = find_cam_layer(model) if needs_layer else None
        self.forward = differentiable(model)
        if "integrated_gradients" in methods and not reaches_the_pixels(self.forward, model):
            raise no_gradient(model, "its pixels")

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


def _cams(model: Classifier, forward: Forward, layer: CamLayer, images: Tensor, targets: Tensor) -> dict[str, Tensor]:
    """Returns Grad-CAM by captum, and Grad-CAM++, which captum lacks, from the same pass."""
    seen: list[Tensor] = []  # the layer's activations, and then their gradients

    def watch(module: torch.nn.Module, inputs: tuple[Tensor], maps: Tensor) -> None:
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
