"""OWL-ViT as the detector. Its image tower never sees the text, so one pass serves every prompt."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from transformers import AutoTokenizer, OwlViTForObjectDetection
from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from nbsupport.plumbing.weights import fetching, from_hub
from nbsupport.segment.detections import HUB_REMEDY, Detection, model_input, select_boxes
from nbsupport.segment.settings import Segmentation


class OwlVit:
    def __init__(self, settings: Segmentation, device: torch.device) -> None:
        self.settings, self.device = settings, device
        with fetching(settings.detector_weights, HUB_REMEDY.format(part="detector")):
            self.tokenizer = AutoTokenizer.from_pretrained(settings.detector_weights)
            self.model = from_hub(OwlViTForObjectDetection, settings.detector_weights).to(device)
        self._queries: dict[str, Tensor] = {}

    def __call__(self, photos: Sequence[np.ndarray], prompts: Sequence[Sequence[str]]) -> list[list[Detection]]:
        size = [self.settings.detector_size] * 2
        pixels = [model_input(p, size, self.device, OPENAI_CLIP_MEAN, OPENAI_CLIP_STD, "bicubic") for p in photos]
        grid = self.model.image_embedder(torch.stack(pixels), interpolate_pos_encoding=True)[0]
        features = grid.flatten(1, 2)
        boxes = self.model.box_predictor(features, grid, interpolate_pos_encoding=True)
        found = []
        for i, (photo, texts) in enumerate(zip(photos, prompts, strict=True)):
            queries = torch.stack([self._query(text) for text in texts])
            scores = self.model.class_predictor(features[i, None], queries[None])[0][0].sigmoid()
            found.append([select_boxes(t, scores[:, k], boxes[i], photo, self.settings) for k, t in enumerate(texts)])
        return found

    def _query(self, prompt: str) -> Tensor:
        if prompt not in self._queries:
            longest = self.model.config.text_config.max_position_embeddings
            tokens = self.tokenizer([prompt], truncation=True, max_length=longest, return_tensors="pt").to(self.device)
            pooled = self.model.owlvit.text_model(tokens.input_ids, tokens.attention_mask).pooler_output
            self._queries[prompt] = self.model.owlvit.text_projection(pooled)[0]
        return self._queries[prompt]
