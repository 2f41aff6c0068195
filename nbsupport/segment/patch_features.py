"""What a self-supervised ViT sees in a photo: which patches are alike, and which catch its attention."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import timm
import torch
from torch import Tensor
from torch.nn import functional as F

from nbsupport.plumbing.devices import fast_precision
from nbsupport.plumbing.weights import fetching
from nbsupport.segment.detections import model_input

WEIGHTS = "vit_small_patch14_reg4_dinov2.lvd142m"
SIDE = 24  # patches across and down
_PATCH = 14  # pixels


@dataclass(frozen=True)
class Patches:
    """One photo's patches, row by row."""

    features: np.ndarray  # [patches, width], each of length 1
    attention: np.ndarray  # [patches], from the class token of the last block


class PatchModel:
    """``model(photos)`` returns the :class:`Patches` of each photo, from DINOv2-small, ``side`` across and down."""

    def __init__(self, device: torch.device, side: int = SIDE) -> None:
        self.device = device
        self.side = side
        with fetching(WEIGHTS, "Check the connection to huggingface.co."):
            self.model = timm.create_model(WEIGHTS, pretrained=True, img_size=_PATCH * side).eval().to(device)

    def __call__(self, photos: Sequence[np.ndarray]) -> list[Patches]:
        pixels = torch.stack([model_input(photo, [_PATCH * self.side] * 2, self.device) for photo in photos])
        with fast_precision(self.device):
            before_last, after_last = self._tokens_around_the_last_block(pixels)
        patches = self.model.norm(after_last.float())[:, -(self.side**2) :]
        features = F.normalize(patches, dim=2).cpu().numpy()
        attention = self._attention(before_last.float()).cpu().numpy()
        return [Patches(*of_photo) for of_photo in zip(features, attention, strict=True)]

    def _tokens_around_the_last_block(self, pixels: Tensor) -> list[Tensor]:
        outputs = self.model.forward_intermediates(
            pixels, indices=2, return_prefix_tokens=True, output_fmt="NLC", intermediates_only=True
        )
        return [torch.cat([prefix, patches], dim=1) for patches, prefix in outputs]

    def _attention(self, tokens: Tensor) -> Tensor:
        """Returns how the last block's class token attends to the patches, as the mean of its heads."""
        block = self.model.blocks[-1]
        queries, keys, _ = block.attn.qkv(block.norm1(tokens)).unflatten(2, (3, block.attn.num_heads, -1)).unbind(2)
        logits = torch.einsum("bhd,bphd->bhp", queries[:, 0], keys[:, -(self.side**2) :]) * block.attn.scale
        return logits.softmax(2).mean(1)
