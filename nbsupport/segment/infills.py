"""The infills. ``paint(photo, hole)`` takes uint8 [H, W, 3] and a bool hole, and reads nothing inside the hole.

Four need no weights. big-lama is a TorchScript file, and Attentive Eraser is SDXL inpainting with removal guidance.
"""

import logging
import math
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from filelock import FileLock
from PIL import Image
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F
from torchvision.datasets.utils import check_integrity, download_url

from nbsupport.plumbing.errors import fetching, from_extra
from nbsupport.plumbing.seeds import derive_seed
from nbsupport.segment.settings import PAPER_GROWTH, Segmentation

LAMA_URL = "https://github.com/Sanster/models/releases/download/add_big_lama/big-lama.pt"
LAMA_MD5 = "e3aa4aaa15225a33ec84f9f4bc47e500"
# Attentive Eraser's:
STEPS = 50
STRENGTH = 0.8
GUIDANCE = 9.0
SUPPRESSION = 0.3  # scales the hole's attention logits, so that it does not copy a similar object
LAST_SUPPRESSED_STEP = 9


def painter(settings: Segmentation, device: torch.device) -> Callable:
    """Returns the infill that the settings name, with its weights loaded if it has any."""
    if callable(settings.infill):
        return settings.infill
    if settings.infill in PLAIN_INFILLS:
        return PLAIN_INFILLS[settings.infill]
    if settings.infill == "attentive_eraser":
        return AttentiveEraser(settings, device)
    return Lama(device) if settings.infill == "lama" else OriginalLama(device)


def infill_weights(settings: Segmentation) -> list[str]:
    """Returns the names of the infill's weights. A file that is the published big-lama counts as its download."""
    if settings.infill == "attentive_eraser":
        return [settings.infill_weights]
    file = os.environ.get("LAMA_MODEL")
    if file and settings.infill in ("lama", "simple_lama") and not check_integrity(Path(file).expanduser(), LAMA_MD5):
        return [file]
    return []


def grey(photo: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Returns the photo with a grey hole."""
    return np.where(hole[..., None], np.uint8(128), photo)


def telea(photo: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Returns the photo with the hole filled by Telea's fast marching method."""
    return cv2.inpaint(grey(photo, hole), hole.astype(np.uint8), 3, cv2.INPAINT_TELEA)


def smooth(photo: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Returns the photo with the surrounding colours spread into the hole."""
    return _into(photo, hole, _spread(photo.astype(np.float32), (~hole).astype(np.float32)))


def mirror(photo: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Returns ``smooth`` plus the fine texture from across the hole's edge, so that the hole is no flat silhouette."""
    if hole.all():
        return grey(photo, hole)
    base = _spread(photo.astype(np.float32), (~hole).astype(np.float32))
    texture = base - cv2.GaussianBlur(base, (0, 0), max(hole.shape) / 64)
    edge = ndimage.distance_transform_edt(hole, return_distances=False, return_indices=True)
    y, x = (2 * edge - np.indices(hole.shape)).astype(np.float32)
    mirrored = cv2.remap(texture, x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT_101)
    return _into(photo, hole, base + mirrored)


def _spread(colour: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Returns the colours filled by push-pull: what is unknown at one scale is taken from the next coarser one."""
    if max(known.shape) == 1:
        return colour if known.any() else np.full_like(colour, 128)
    coarse_known = cv2.pyrDown(known)
    coarse = cv2.pyrDown(colour * known[..., None]) / np.maximum(coarse_known, 1e-12)[..., None]
    filled = cv2.pyrUp(_spread(coarse, np.minimum(4 * coarse_known, 1)), dstsize=known.shape[::-1])
    return filled + known[..., None] * (colour - filled)


def _into(photo: np.ndarray, hole: np.ndarray, filling: np.ndarray) -> np.ndarray:
    return np.where(hole[..., None], filling.round().clip(0, 255).astype(np.uint8), photo)


PLAIN_INFILLS = {"grey": grey, "telea": telea, "smooth": smooth, "mirror": mirror}


class Lama:
    """big-lama, from the file in ``LAMA_MODEL`` or else downloaded."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        remedy = (
            f"Download {LAMA_URL} and set LAMA_MODEL to that file, or choose infill='mirror', which needs no weights."
        )
        given_file = os.environ.get("LAMA_MODEL")
        with fetching(given_file or "big-lama", remedy):
            path = Path(given_file).expanduser() if given_file else _download_lama()
            self.model = torch.jit.load(path, map_location="cpu")
        self.model.eval().to(device)

    @torch.no_grad()
    def __call__(self, photo: np.ndarray, hole: np.ndarray) -> np.ndarray:
        """Returns the photo with the hole painted. The network takes sides that divide by 8."""
        height, width = hole.shape
        layers = np.dstack([photo * ~hole[..., None] / 255, hole]).astype(np.float32)
        padded = np.pad(layers, [(0, _padding(height)), (0, _padding(width)), (0, 0)], mode="symmetric")
        image, mask = torch.from_numpy(padded).permute(2, 0, 1)[None].to(self.device).split([3, 1], dim=1)
        painted = self.model(image, mask)[0, :, :height, :width]
        if not painted.isfinite().all():
            raise RuntimeError("its picture is not finite")
        filling = (painted * 255).round().clamp(0, 255).byte().permute(1, 2, 0).cpu().numpy()
        return np.where(hole[..., None], filling, photo)


def _padding(side: int) -> int:
    """The network reflects its layers at an eighth of the size, which takes two pixels."""
    return max(-side % 8, 16 - side)


def _download_lama() -> Path:
    folder = Path(torch.hub.get_dir()) / "checkpoints"
    with FileLock(folder / "big-lama.lock"):
        download_url(LAMA_URL, folder, "big-lama.pt", md5=LAMA_MD5)
    return folder / "big-lama.pt"


class OriginalLama:
    """big-lama, through ``simple-lama-inpainting``."""

    def __init__(self, device: torch.device) -> None:
        package = from_extra("simple_lama_inpainting", "original", "infill='simple_lama'")
        with fetching(os.environ.get("LAMA_MODEL") or "big-lama", "Set LAMA_MODEL to the file big-lama.pt."):
            self.model = package.SimpleLama(device)

    def __call__(self, photo: np.ndarray, hole: np.ndarray) -> np.ndarray:
        """Returns the photo with the hole painted, without the padding that the package leaves on it."""
        painted = np.asarray(self.model(photo * ~hole[..., None], hole.astype(np.uint8) * 255))
        return np.where(hole[..., None], painted[: hole.shape[0], : hole.shape[1]], photo)


class AttentiveEraser:
    """An infill that also takes the object's ``mask``, since it blends from that outline out to the hole's."""

    def __init__(self, settings: Segmentation, device: torch.device) -> None:
        self.settings = settings
        self.guidance = GUIDANCE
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
        with removal_guidance(self.pipeline.unet, hole, self.guidance):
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


class Redirected:
    """A diffusers attention processor for self-attention without the keys in ``hole``, a bool square on the CPU."""

    def __init__(self, hole: Tensor, suppression: float) -> None:
        self.hole = hole
        self.suppression = suppression
        self._tokens: dict[int, tuple[Tensor, Tensor]] = {}  # by the side of a layer's grid

    def __call__(self, attention: Any, hidden_states: Tensor, **unused: Any) -> Tensor:
        side = math.isqrt(hidden_states.shape[1])
        if side not in self._tokens:
            self._tokens[side] = self._find_tokens(side, hidden_states.device)
        inside, outside = self._tokens[side]
        visible = hidden_states[:, outside]
        query = attention.to_q(hidden_states)
        query = torch.where(inside[:, None], query * self.suppression, query)
        parts = query, attention.to_k(visible), attention.to_v(visible)
        heads = (part.unflatten(-1, (attention.heads, -1)).transpose(1, 2) for part in parts)
        attended = F.scaled_dot_product_attention(*heads)
        return attention.to_out[0](attended.transpose(1, 2).flatten(2))

    def _find_tokens(self, side: int, device: torch.device) -> tuple[Tensor, Tensor]:
        """Returns whether each token is in the hole, and the indices of those that may be looked at.

        Indexing by a mask instead would make the host wait for the GPU in every layer.
        """
        inside = F.adaptive_max_pool2d(self.hole[None].float(), side).flatten().bool()
        visible = inside if inside.all() else ~inside  # an object that fills the frame leaves nothing else to look at
        return inside.to(device), visible.nonzero()[:, 0].to(device)


def redirected_layers(unet: Any) -> list[Any]:
    """Returns the decoder's self-attention: in SDXL, layers 34 to 69."""
    return [module for name, module in unet.up_blocks.named_modules() if name.endswith("attn1")]


@contextmanager
def removal_guidance(unet: Any, hole: Tensor, guidance: float) -> Iterator[None]:
    """Inside, each call of ``unet`` is one step, and moves its prediction ``guidance`` times towards the redirected."""
    layers = redirected_layers(unet)
    step = 0
    usual = [layer.processor for layer in layers]
    early = Redirected(hole, SUPPRESSION)
    late = Redirected(hole, 1)

    def guide(module: Any, arguments: Any, keywords: Any, output: tuple[Tensor]) -> tuple[Tensor]:
        nonlocal step
        try:
            for layer in layers:
                layer.set_processor(early if step <= LAST_SUPPRESSED_STEP else late)
            (redirected,) = module.forward(*arguments, **keywords)
        finally:
            for layer, processor in zip(layers, usual, strict=True):
                layer.set_processor(processor)
        step += 1
        return (output[0] + guidance * (redirected - output[0]),)

    with unet.register_forward_hook(guide, with_kwargs=True):
        yield
