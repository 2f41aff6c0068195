"""SAM and SAM 2 as the segmenter, through transformers. A photo is embedded once, however many boxes it has."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import Sam2Config, Sam2Model, SamModel

from nbsupport.plumbing.devices import fast_precision
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.weights import fetching, from_hub
from nbsupport.segment.detections import HUB_REMEDY, model_input
from nbsupport.segment.settings import Segmentation

_BOXES_AT_ONCE = 16
_CLICKED_BOXES = 6


class Sam:
    """``sam(photos, boxes)`` returns, per photo, bool [N, H, W]: a mask for each box."""

    remedy = HUB_REMEDY.format(part="segmenter")

    def __init__(self, settings: Segmentation, device: torch.device) -> None:
        self.size = settings.segmenter_size
        self.rule = settings.mask_rule
        self.device = device
        with fetching(settings.segmenter_weights, self.remedy):
            self.model = self._load(settings.segmenter_weights).to(device)

    def _load(self, weights: str) -> Any:
        model = from_hub(SamModel, weights)
        size = model.config.vision_config.image_size
        if size != self.size:
            raise InputError(f"{weights} runs only at segmenter_size={size}. segmenter='sam2' can be made smaller.")
        return model

    def _shape(self, photo: np.ndarray) -> list[int]:
        """Returns the height and width at which the model sees a photo. SAM keeps the aspect ratio, and pads."""
        return [max(1, int(side * self.size / max(photo.shape[:2]) + 0.5)) for side in photo.shape[:2]]

    def _embed(self, pixels: Tensor) -> list[Any]:
        return list(self.model.get_image_embeddings(pixels).float().split(1))

    def embeddings(self, photos: Sequence[np.ndarray]) -> list[Any]:
        """Returns what the decoder needs of each photo."""
        inputs = [model_input(photo, self._shape(photo), self.device) for photo in photos]
        padded = [F.pad(image, (0, self.size - image.shape[2], 0, self.size - image.shape[1])) for image in inputs]
        with fast_precision(self.device):
            return self._embed(torch.stack(padded))

    def __call__(self, photos: Sequence[np.ndarray], boxes: Sequence[np.ndarray]) -> list[np.ndarray]:
        embeddings = self.embeddings(photos)
        return [self._masks(photos[i], boxes[i], embeddings[i]) for i in range(len(photos))]

    def _masks(self, photo: np.ndarray, boxes: np.ndarray, embedding: Any) -> np.ndarray:
        height, width = self._shape(photo)
        scale = np.array([width / photo.shape[1], height / photo.shape[0]] * 2)
        masks = []
        for batch in torch.tensor(boxes * scale, dtype=torch.float32, device=self.device).split(_BOXES_AT_ONCE):
            logits = F.interpolate(self._logits(batch, embedding), (self.size, self.size), mode="bilinear")
            logits = F.interpolate(logits[..., :height, :width], photo.shape[:2], mode="bilinear")
            masks.append((logits > 0).any(1))
        return torch.cat(masks).cpu().numpy()

    def _logits(self, boxes: Tensor, embedding: Any) -> Tensor:
        """Returns [N, 3, h, w] for the union of three masks, or [N, 1, h, w] for the best."""
        if self.rule == "union":
            return self._decode(embedding, boxes, None)[0]
        # Given only a loose box, SAM often returns everything but the object.
        logits, quality = self._decode(embedding, boxes, _centres(boxes))
        return logits[torch.arange(len(boxes)), quality.argmax(1), None]

    def _decode(self, embedding: Any, boxes: Tensor, clicks: Tensor | None) -> tuple[Tensor, Tensor]:
        """Returns three masks per box, [N, 3, h, w], and their predicted quality. ``clicks`` is [N, 1, 2]."""
        points = None if clicks is None else clicks[None]
        output = self.model(image_embeddings=embedding, input_boxes=boxes[None], input_points=points)
        return output.pred_masks[0], output.iou_scores[0]


def _centres(boxes: Tensor) -> Tensor:
    return (boxes[:, None, :2] + boxes[:, None, 2:]) / 2


class Sam2(Sam):
    def every_mask(self, boxes: np.ndarray, embedding: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the logits, predicted quality and box of each mask, for boxes as shares of the photo's sides.

        A box gives three masks, and the first few give three more with a click on their centre.
        """
        in_pixels = torch.tensor(boxes * self.size, dtype=torch.float32, device=self.device)
        clicked = in_pixels[:_CLICKED_BOXES]
        with fast_precision(self.device):
            outputs = [self._decode(embedding, in_pixels, None), self._decode(embedding, clicked, _centres(clicked))]
        logits, quality = (torch.cat(parts).flatten(0, 1).float().cpu().numpy() for parts in zip(*outputs, strict=True))
        return logits, quality, np.r_[: len(boxes), : len(clicked)].repeat(3)

    def _load(self, weights: str) -> Any:
        if self.size % 32:
            raise InputError(f"segmenter_size is {self.size}, but should be a multiple of 32.")
        # The published configuration is the video model's, of which the image model is a part.
        stored = Sam2Config.get_config_dict(weights)[0]
        config = Sam2Config(
            vision_config=stored["vision_config"],
            prompt_encoder_config=stored["prompt_encoder_config"],
            mask_decoder_config=stored["mask_decoder_config"],
        )
        config.prompt_encoder_config.image_size = self.size
        config.vision_config.backbone_config.image_size = [self.size] * 2
        config.vision_config.backbone_feature_sizes = [[self.size // stride] * 2 for stride in (4, 8, 16)]
        return from_hub(Sam2Model, weights, config=config)

    def _shape(self, photo: np.ndarray) -> list[int]:
        """Returns the whole square, since SAM 2 stretches a photo."""
        return [self.size, self.size]

    def _embed(self, pixels: Tensor) -> list[Any]:
        levels = self.model.get_image_embeddings(pixels)
        photos_of_levels = [level.float().split(1) for level in levels]
        return [list(levels_of_photo) for levels_of_photo in zip(*photos_of_levels, strict=True)]
