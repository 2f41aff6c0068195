"""Grounding DINO as the detector, through transformers."""

from collections.abc import Sequence

import numpy as np
import torch
from transformers import AutoProcessor, GroundingDinoForObjectDetection

from nbsupport.plumbing.weights import fetching, from_hub
from nbsupport.segment.detections import HUB_REMEDY, Detection, select_boxes
from nbsupport.segment.settings import Segmentation


class GroundingDino:
    """``detector(photos, prompts)`` returns, for each photo, a :class:`Detection` for each of its prompts."""

    def __init__(self, settings: Segmentation, device: torch.device) -> None:
        self.settings = settings
        self.device = device
        with fetching(settings.detector_weights, HUB_REMEDY.format(part="detector")):
            self.processor = AutoProcessor.from_pretrained(settings.detector_weights)
            self.model = from_hub(GroundingDinoForObjectDetection, settings.detector_weights).to(device)

    def __call__(self, photos: Sequence[np.ndarray], prompts: Sequence[Sequence[str]]) -> list[list[Detection]]:
        return [self._detect(photo, texts) for photo, texts in zip(photos, prompts, strict=True)]

    def _detect(self, photo: np.ndarray, prompts: Sequence[str]) -> list[Detection]:
        """A batch is one photo's prompts. Padding photos to a common shape would make boxes depend on neighbours."""
        short = self.settings.detector_size
        size = {"shortest_edge": short, "longest_edge": short * 1333 // 800}
        image = self.processor.image_processor(photo, size=size, input_data_format="channels_last", return_tensors="pt")
        text = self.processor.tokenizer(list(prompts), padding=True, return_tensors="pt").to(self.device)
        pixels = image.pixel_values.to(self.device).repeat(len(prompts), 1, 1, 1)
        output = self.model(pixel_values=pixels, **text)
        scores = output.logits.amax(-1).sigmoid()
        return [
            select_boxes(prompt, scores[number], output.pred_boxes[number], photo, self.settings)
            for number, prompt in enumerate(prompts)
        ]
