"""Grounding DINO as the detector, through ``groundingdino-py`` and from its authors' checkpoint file."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.v2 import functional as transform

from nbsupport.plumbing.weights import fetching, from_extra
from nbsupport.segment.detections import Detection, select_boxes
from nbsupport.segment.settings import Segmentation

_BY_WIDTH = {96: "GroundingDINO_SwinT_OGC.py", 128: "GroundingDINO_SwinB_cfg.py"}
_REMEDY = "Give the path of a checkpoint from github.com/IDEA-Research/GroundingDINO as detector_weights."


class OriginalDino:
    """``detector(photos, prompts)`` returns, for each photo, a :class:`Detection` for each of its prompts."""

    def __init__(self, settings: Segmentation, device: torch.device) -> None:
        self.settings = settings
        self.device = device
        package = from_extra("groundingdino.util.inference", "original", "detector='groundingdino_py'")
        self._resize = package.T.RandomResize([settings.detector_size], settings.detector_size * 1333 // 800)
        with fetching(settings.detector_weights, _REMEDY):
            content = torch.load(Path(settings.detector_weights).expanduser(), map_location="cpu", weights_only=True)
            state = package.clean_state_dict(content["model"])
            name = _BY_WIDTH[len(state["backbone.0.patch_embed.proj.weight"])]
            config = package.SLConfig.fromfile(str(files("groundingdino.config") / name))
            config.device = str(device)
            config.use_checkpoint = False
            config.use_transformer_ckpt = False
            self.model = package.build_model(config).eval().to(device)
            # The package's own loader would leave what is missing random. Released files hold some tensors more.
            if missing := self.model.load_state_dict(state, strict=False).missing_keys:
                raise KeyError(f"the file lacks {missing[0]}")

    def __call__(self, photos: Sequence[np.ndarray], prompts: Sequence[Sequence[str]]) -> list[list[Detection]]:
        return [self._detect(photo, texts) for photo, texts in zip(photos, prompts, strict=True)]

    def _detect(self, photo: np.ndarray, prompts: Sequence[str]) -> list[Detection]:
        resized, _ = self._resize(Image.fromarray(photo))
        pixels = transform.pil_to_tensor(resized).to(self.device) / 255
        image = transform.normalize(pixels, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])[None]
        detections = []
        for prompt in prompts:
            output = self.model(image, captions=[prompt])
            scores = output["pred_logits"][0].amax(-1).sigmoid()
            detections.append(select_boxes(prompt, scores, output["pred_boxes"][0], photo, self.settings))
        return detections
