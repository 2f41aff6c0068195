"""SAM as the segmenter, through its authors' package and from their checkpoint file."""

from pathlib import Path
from typing import Any

import torch
from segment_anything import sam_model_registry
from torch import Tensor

from nbsupport.plumbing.errors import InputError
from nbsupport.segment.sam import Sam

_BY_WIDTH = {768: "vit_b", 1024: "vit_l", 1280: "vit_h"}


class OriginalSam(Sam):
    remedy = "Give the path of a checkpoint from github.com/facebookresearch/segment-anything as segmenter_weights."

    def _load(self, weights: str) -> Any:
        if self.size != 1024:
            raise InputError("segment_anything runs only at segmenter_size=1024. segmenter='sam2' can be made smaller.")
        state = torch.load(Path(weights).expanduser(), map_location="cpu", weights_only=True)
        width = state["image_encoder.pos_embed"].shape[-1]
        model = sam_model_registry[_BY_WIDTH[width]]()
        model.load_state_dict(state)
        return model

    def _embed(self, pixels: Tensor) -> list[Any]:
        return list(self.model.image_encoder(pixels).split(1))

    def _decode(self, embedding: Any, boxes: Tensor, clicks: Tensor | None) -> tuple[Tensor, Tensor]:
        encoder = self.model.prompt_encoder
        points = None if clicks is None else (clicks, clicks.new_ones(clicks.shape[:2]))
        sparse, dense = encoder(points=points, boxes=boxes, masks=None)
        return self.model.mask_decoder(embedding, encoder.get_dense_pe(), sparse, dense, multimask_output=True)
