"""SAM and SAM 2 as the segmenter, through transformers. A photo is embedded once, however many boxes it has."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import Sam2Config, Sam2Model, SamModel

from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.weights import fetching, from_hub
from nbsupport.segment.detections import HUB_REMEDY, model_input
from nbsupport.segment.settings import Segmentation

_BOXES_AT_ONCE = 16


class Sam:
    """``sam(photos, boxes)`` gives, per photo, bool [N, H, W]: a mask for each box."""

    remedy = HUB_REMEDY.format(part="segmenter")

    def __init__(self, settings: Segmentation, device: torch.device) -> None:
        self.size, self.rule, self.device = settings.segmenter_size, settings.mask_rule, device
        with fetching(settings.segmenter_weights, self.remedy):
            self.model = self._load(settings.segmenter_weights).to(device)

    def _load(self, weights: str) -> Any:
        model = from_hub(SamModel, weights)
        if (size := model.config.vision_config.image_size) != self.size:
            raise InputError(f"{weights} runs only at segmenter_size={size}. segmenter='sam2' can be made smaller.")
        return model

    def _shape(self, photo: np.ndarray) -> list[int]:
        """SAM keeps the aspect ratio and pads."""
        return [max(1, int(side * self.size / max(photo.shape[:2]) + 0.5)) for side in photo.shape[:2]]

    def _embed(self, pixels: Tensor) -> list[Any]:
        return list(self.model.get_image_embeddings(pixels).split(1))

    def __call__(self, photos: Sequence[np.ndarray], boxes: Sequence[np.ndarray]) -> list[np.ndarray]:
        inputs = [model_input(photo, self._shape(photo), self.device) for photo in photos]
        padded = [F.pad(x, (0, self.size - x.shape[2], 0, self.size - x.shape[1])) for x in inputs]
        return [self._masks(*each) for each in zip(photos, boxes, self._embed(torch.stack(padded)), strict=True)]

    def _masks(self, photo: np.ndarray, boxes: np.ndarray, embedding: Any) -> np.ndarray:
        height, width = self._shape(photo)
        scale = np.array([width / photo.shape[1], height / photo.shape[0]] * 2)
        masks = []
        for some in torch.tensor(boxes * scale, dtype=torch.float32, device=self.device).split(_BOXES_AT_ONCE):
            logits = F.interpolate(self._logits(some, embedding), (self.size, self.size), mode="bilinear")
            masks.append((F.interpolate(logits[..., :height, :width], photo.shape[:2], mode="bilinear") > 0).any(1))
        return torch.cat(masks).cpu().numpy()

    def _logits(self, boxes: Tensor, embedding: Any) -> Tensor:
        """[N, 3, h, w] for the union of three masks, or [N, 1, h, w] for the best."""
        if self.rule == "union":
            return self._decode(embedding, boxes, None)[0]
        # Given only a loose box, SAM often returns everything but the object.
        logits, quality = self._decode(embedding, boxes, (boxes[:, None, :2] + boxes[:, None, 2:]) / 2)
        return logits[torch.arange(len(boxes)), quality.argmax(1), None]

    def _decode(self, embedding: Any, boxes: Tensor, clicks: Tensor | None) -> tuple[Tensor, Tensor]:
        """Three masks per box, [N, 3, h, w], and their predicted quality. ``clicks`` is [N, 1, 2]."""
        points = None if clicks is None else clicks[None]
        output = self.model(image_embeddings=embedding, input_boxes=boxes[None], input_points=points)
        return output.pred_masks[0], output.iou_scores[0]


class Sam2(Sam):
    def _load(self, weights: str) -> Any:
        if self.size % 32:
            raise InputError(f"segmenter_size is {self.size}, but should be a multiple of 32.")
        # The published configuration is the video model's, of which the image model is a part.
        stored = Sam2Config.get_config_dict(weights)[0]
        config = Sam2Config(
            **{f"{p}_config": stored[f"{p}_config"] for p in ("vision", "prompt_encoder", "mask_decoder")}
        )
        config.prompt_encoder_config.image_size = self.size
        config.vision_config.backbone_config.image_size = [self.size] * 2
        config.vision_config.backbone_feature_sizes = [[self.size // stride] * 2 for stride in (4, 8, 16)]
        return from_hub(Sam2Model, weights, config=config)

    def _shape(self, photo: np.ndarray) -> list[int]:
        """SAM 2 stretches."""
        return [self.size, self.size]

    def _embed(self, pixels: Tensor) -> list[Any]:
        levels = self.model.get_image_embeddings(pixels)
        return [[level[i, None] for level in levels] for i in range(len(pixels))]
