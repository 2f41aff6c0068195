"""What every detector returns, and the steps that the back ends share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_area, box_convert, nms
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as transform

from nbsupport.segment.settings import Segmentation

HUB_REMEDY = (
    "Check the connection to huggingface.co, or download the model elsewhere and give its folder as {part}_weights. "
    "preset='fast' uses other models, and masks= needs none."
)
_PROPOSED_BOXES = 12
_SAME_BOX_IOU = 0.7


@dataclass(frozen=True)
class Detection:
    """One prompt's boxes, [N, 4] as left, top, right and bottom in the photo's pixels, the best first."""

    prompt: str
    boxes: np.ndarray
    scores: np.ndarray


def select_boxes(prompt: str, scores: Tensor, boxes: Tensor, photo: np.ndarray, settings: Segmentation) -> Detection:
    """Returns the boxes that the settings keep, from scores [N] and boxes [N, 4] as centre and size in [0, 1]."""
    height, width = photo.shape[:2]
    scores = scores.float().cpu()
    corners = box_convert(boxes.float().cpu(), "cxcywh", "xyxy").clamp(0, 1)
    order = scores.argsort(descending=True, stable=True)
    kept = order[scores[order] > settings.threshold]
    if settings.boxes == "main" and len(kept):
        # For a word that it hardly knows, a detector's best box is often a part, or some clutter.
        prominence = scores * box_area(corners)
        kept = kept[prominence[kept].argmax(), None]
    if settings.boxes == "weighed" and len(kept):  # the threshold is for the best score alone
        prominence = scores * box_area(corners).sqrt()
        kept = nms(corners, prominence, _SAME_BOX_IOU)[:_PROPOSED_BOXES]
    in_pixels = corners[kept] * torch.tensor([width, height, width, height])
    return Detection(prompt, in_pixels.numpy(), scores[kept].numpy())


def model_input(
    photo: np.ndarray,
    size: Sequence[int],
    device: torch.device,
    mean: Sequence[float] = (0.485, 0.456, 0.406),
    std: Sequence[float] = (0.229, 0.224, 0.225),
    interpolation: str = "bilinear",
) -> Tensor:
    """Returns the photo stretched to ``size`` (height, width) and normalised, [3, height, width]."""
    pixels = transform.resize(torch.tensor(photo).permute(2, 0, 1), list(size), InterpolationMode(interpolation))
    return transform.normalize(pixels.to(device) / 255, list(mean), list(std))
