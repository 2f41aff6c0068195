"""OWL-ViT as the detector. Its image tower never sees the text, so one pass serves every prompt."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from transformers import AutoTokenizer, OwlViTForObjectDetection
from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from nbsupport.plumbing.devices import fast_precision
from nbsupport.plumbing.weights import fetching, from_hub
from nbsupport.segment.detections import HUB_REMEDY, Detection, model_input, select_boxes
from nbsupport.segment.prompts import without_parent
from nbsupport.segment.settings import Segmentation


class OwlVit:
    """``detector(photos, prompts)`` returns, for each photo, a :class:`Detection` for each of its prompts."""

    def __init__(self, settings: Segmentation, device: torch.device) -> None:
        self.settings = settings
        self.device = device
        with fetching(settings.detector_weights, HUB_REMEDY.format(part="detector")):
            self.tokenizer = AutoTokenizer.from_pretrained(settings.detector_weights)
            self.model = from_hub(OwlViTForObjectDetection, settings.detector_weights).to(device)
        self._queries: dict[str, Tensor] = {}

    def __call__(self, photos: Sequence[np.ndarray], prompts: Sequence[Sequence[str]]) -> list[list[Detection]]:
        size = [self.settings.detector_size] * 2
        pixels = [
            model_input(photo, size, self.device, OPENAI_CLIP_MEAN, OPENAI_CLIP_STD, "bicubic") for photo in photos
        ]
        with fast_precision(self.device):  # the heads stay in float32: 16 bits would round the boxes by pixels
            grid = self.model.image_embedder(torch.stack(pixels), interpolate_pos_encoding=True)[0].float()
        features = grid.flatten(1, 2)
        boxes = self.model.box_predictor(features, grid, interpolate_pos_encoding=True)
        return [self._detect(photos[i], prompts[i], features[i], boxes[i]) for i in range(len(photos))]

    def _detect(self, photo: np.ndarray, prompts: Sequence[str], features: Tensor, boxes: Tensor) -> list[Detection]:
        logits = self._logits(features, prompts)
        if self.settings.boxes == "weighed":  # the parent helps with rare words, and misleads with some common ones
            logits = (logits + self._logits(features, [without_parent(prompt) for prompt in prompts])) / 2
        scores = logits.sigmoid()
        return [
            select_boxes(prompt, scores[:, number], boxes, photo, self.settings)
            for number, prompt in enumerate(prompts)
        ]

    def _logits(self, features: Tensor, prompts: Sequence[str]) -> Tensor:
        """Returns how well each box fits each prompt, [boxes, prompts]."""
        queries = torch.stack([self._query(prompt) for prompt in prompts])
        logits, _ = self.model.class_predictor(features[None], queries[None])
        return logits[0]

    def _query(self, prompt: str) -> Tensor:
        """Returns the prompt's embedding, which is computed once."""
        if prompt not in self._queries:
            longest = self.model.config.text_config.max_position_embeddings
            tokens = self.tokenizer([prompt], truncation=True, max_length=longest, return_tensors="pt").to(self.device)
            pooled = self.model.owlvit.text_model(tokens.input_ids, tokens.attention_mask).pooler_output
            self._queries[prompt] = self.model.owlvit.text_projection(pooled)[0]
        return self._queries[prompt]
