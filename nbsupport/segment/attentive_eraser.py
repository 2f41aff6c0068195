"""Attentive Eraser as the infill: SDXL inpainting through diffusers, with removal guidance."""

import logging
import threading
import zlib
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

from nbsupport.plumbing.seeds import derive_seed
from nbsupport.plumbing.weights import fetching, from_extra
from nbsupport.segment.redirection import removal_guidance
from nbsupport.segment.settings import PAPER_GROWTH, Segmentation

STEPS = 50
STRENGTH = 0.8
GUIDANCE = 9.0


class AttentiveEraser:
    """An infill that also takes the object's ``mask``, since it blends from that outline out to the hole's."""

    def __init__(self, settings: Segmentation, device: torch.device) -> None:
        self.settings = settings
        self.guidance = GUIDANCE
        self._one_at_a_time = threading.Lock()
        diffusers = from_extra("diffusers", "eraser", "infill='attentive_eraser'")
        scheduler = diffusers.DDIMScheduler(
            beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear", clip_sample=False, set_alpha_to_one=False
        )
        remedy = "Download SDXL base 1.0 elsewhere and give its folder as infill_weights, or choose infill='lama'."
        with fetching(settings.infill_weights, remedy):
            self.pipeline = diffusers.StableDiffusionXLInpaintPipeline.from_pretrained(
                settings.infill_weights,
                scheduler=scheduler,
                dtype=torch.float32 if device.type == "cpu" else torch.float16,
                variant="fp16" if _has_half_files(settings.infill_weights) else None,
                add_watermarker=False,
            ).to(device)
        self.pipeline.set_progress_bar_config(disable=True)
        logging.getLogger("diffusers.models.modeling_utils").addFilter(_is_worth_logging)
        self.side = self.pipeline.unet.config.sample_size * self.pipeline.vae_scale_factor

    def __call__(self, photo: np.ndarray, hole: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Returns the background. The method's blurs are given for a hole that grows by 18 px, and scale with ours."""
        unit = self.settings.hole_growth / PAPER_GROWTH * max(mask.shape) / 512
        image = self._to_square(photo * ~mask[..., None])
        soft = self._to_square(_blur(mask, 7 * unit))
        # A small object would fade from the blurred mask altogether.
        region = (_blur(soft, 11.9 * self.side / 1024) >= 0.1) | (soft >= 0.5 * soft.max())
        # From the photo itself, so that the result does not depend on which photos came before.
        seed = derive_seed("infill", self.settings.infill_seed, zlib.crc32(image.tobytes()))
        square = self._denoise(Image.fromarray(image), region, seed)
        painted = square.resize(mask.shape[::-1], Image.Resampling.BICUBIC)
        alpha = np.maximum(_blur(hole, 10 * unit), mask)[..., None]
        return (alpha * np.asarray(painted) + (1 - alpha) * photo).round().astype(np.uint8)

    def _to_square(self, layer: np.ndarray) -> np.ndarray:
        return cv2.resize(layer, (self.side, self.side), interpolation=cv2.INTER_NEAREST_EXACT)

    def _denoise(self, image: Image.Image, region: np.ndarray, seed: int) -> Image.Image:
        hole = torch.tensor(region)
        with self._one_at_a_time, removal_guidance(self.pipeline.unet, hole, self.guidance):
            return self.pipeline(
                "",
                image=image,
                mask_image=Image.fromarray(region),
                num_inference_steps=STEPS,
                strength=STRENGTH,
                guidance_scale=1,
                generator=torch.Generator().manual_seed(seed),
            ).images[0]


def _has_half_files(weights: str) -> bool:
    """Whether the weights are known to come in float16 too, at half the size. Asking for what is not there fails."""
    return weights == Segmentation.infill_weights or any(Path(weights).glob("unet/*.fp16*"))


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """The pipeline casts its VAE several times a photo, and each time diffusers warns of an empty list of modules."""
    return "should be kept in float32: []" not in record.getMessage()


def _blur(mask: np.ndarray, sigma: float) -> np.ndarray:
    values = mask.astype(np.float32)
    return cv2.GaussianBlur(values, (0, 0), sigma) if sigma else values
