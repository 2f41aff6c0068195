"""The detectors, which turn prompts into boxes, and the segmenters, which turn boxes into masks.

``detector(photos, prompts)`` returns, for each photo, a :class:`Detection` for each of its prompts.
``segmenter(photos, boxes)`` returns, for each photo, bool [N, H, W]: a mask for each box.
Each imports its library only when it is built.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, OPENAI_CLIP_MEAN, OPENAI_CLIP_STD
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_area, box_convert, nms
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as transform

from nbsupport.plumbing.devices import fast_precision
from nbsupport.plumbing.errors import InputError, fetching, from_extra, from_hub
from nbsupport.segment.prompts import without_parent
from nbsupport.segment.settings import Segmentation

HUB_REMEDY = (
    "Check the connection to huggingface.co, or download the model elsewhere and give its folder as {part}_weights. "
    "preset='fast' uses other models, and masks= needs none."
)
_PROPOSED_BOXES = 12
_SAME_BOX_IOU = 0.7
_BOXES_AT_ONCE = 16
_CLICKED_BOXES = 6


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
    mean: Sequence[float] = IMAGENET_DEFAULT_MEAN,
    std: Sequence[float] = IMAGENET_DEFAULT_STD,
    interpolation: str = "bilinear",
) -> Tensor:
    """Returns the photo stretched to ``size`` (height, width) and normalised, [3, height, width]."""
    pixels = transform.resize(torch.tensor(photo).permute(2, 0, 1), list(size), InterpolationMode(interpolation))
    return transform.normalize(pixels.to(device) / 255, list(mean), list(std))


class OwlVit:
    """OWL-ViT. Its image tower never sees the text, so one pass serves every prompt."""

    def __init__(self, settings: Segmentation, device: torch.device) -> None:
        from transformers import AutoTokenizer, OwlViTForObjectDetection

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


class GroundingDino:
    """Grounding DINO, through transformers."""

    def __init__(self, settings: Segmentation, device: torch.device) -> None:
        from transformers import AutoProcessor, GroundingDinoForObjectDetection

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


class OriginalDino:
    """Grounding DINO, through ``groundingdino-py`` and from its authors' checkpoint file."""

    def __init__(self, settings: Segmentation, device: torch.device) -> None:
        self.settings = settings
        self.device = device
        package = from_extra("groundingdino.util.inference", "original", "detector='groundingdino_py'")
        self._resize = package.T.RandomResize([settings.detector_size], settings.detector_size * 1333 // 800)
        remedy = "Give the path of a checkpoint from github.com/IDEA-Research/GroundingDINO as detector_weights."
        with fetching(settings.detector_weights, remedy):
            content = torch.load(Path(settings.detector_weights).expanduser(), map_location="cpu", weights_only=True)
            state = package.clean_state_dict(content["model"])
            width = len(state["backbone.0.patch_embed.proj.weight"])
            name = {96: "GroundingDINO_SwinT_OGC.py", 128: "GroundingDINO_SwinB_cfg.py"}[width]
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
        image = transform.normalize(pixels, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)[None]
        detections = []
        for prompt in prompts:
            output = self.model(image, captions=[prompt])
            scores = output["pred_logits"][0].amax(-1).sigmoid()
            detections.append(select_boxes(prompt, scores, output["pred_boxes"][0], photo, self.settings))
        return detections


class Sam:
    """SAM, through transformers. A photo is embedded once, however many boxes it has."""

    remedy = HUB_REMEDY.format(part="segmenter")

    def __init__(self, settings: Segmentation, device: torch.device) -> None:
        self.size = settings.segmenter_size
        self.rule = settings.mask_rule
        self.device = device
        with fetching(settings.segmenter_weights, self.remedy):
            self.model = self._load(settings.segmenter_weights).to(device)

    def _load(self, weights: str) -> Any:
        from transformers import SamModel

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
        at_once = 1 if self.device.type == "cpu" else len(photos)  # a CPU takes a tenth to a fifth longer in batches
        with fast_precision(self.device):
            return [embedding for batch in torch.stack(padded).split(at_once) for embedding in self._embed(batch)]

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
    """SAM 2, which can run at a smaller size."""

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
        from transformers import Sam2Config, Sam2Model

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


class OriginalSam(Sam):
    """SAM, through its authors' package and from their checkpoint file."""

    remedy = "Give the path of a checkpoint from github.com/facebookresearch/segment-anything as segmenter_weights."

    def _load(self, weights: str) -> Any:
        from segment_anything import sam_model_registry

        if self.size != 1024:
            raise InputError("segment_anything runs only at segmenter_size=1024. segmenter='sam2' can be made smaller.")
        state = torch.load(Path(weights).expanduser(), map_location="cpu", weights_only=True)
        width = state["image_encoder.pos_embed"].shape[-1]
        name = {768: "vit_b", 1024: "vit_l", 1280: "vit_h"}[width]
        model = sam_model_registry[name]()
        model.load_state_dict(state)
        return model

    def _embed(self, pixels: Tensor) -> list[Any]:
        return list(self.model.image_encoder(pixels).split(1))

    def _decode(self, embedding: Any, boxes: Tensor, clicks: Tensor | None) -> tuple[Tensor, Tensor]:
        encoder = self.model.prompt_encoder
        points = None if clicks is None else (clicks, clicks.new_ones(clicks.shape[:2]))
        sparse, dense = encoder(points=points, boxes=boxes, masks=None)
        return self.model.mask_decoder(embedding, encoder.get_dense_pe(), sparse, dense, multimask_output=True)


DETECTORS: dict[str, Any] = {"owlvit": OwlVit, "grounding_dino": GroundingDino, "groundingdino_py": OriginalDino}
SEGMENTERS: dict[str, Any] = {"sam": Sam, "sam2": Sam2, "segment_anything": OriginalSam}
