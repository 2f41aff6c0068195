"""Turns a batch of plans into pixels on a GPU; or, for tests, in Triton's interpreter."""

import math
import os
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nbsupport.gpu_renderer.packing import FADED, SHARP, Packed, pack
from nbsupport.plumbing.errors import InputError
from nbsupport.recombine.plan import Plan
from nbsupport.recombine.render import render
from nbsupport.store.scenes import SceneStore

TOLERANCE = 4  # of 255, as the mean difference from the CPU renderer
BLOCKS = {"cuda": (16, 64), "cpu": (256, 256)}  # rows and columns; the interpreter pays per block


def render_batch(packed: Packed, device: torch.device) -> tuple[Tensor, Tensor | None]:
    """Returns uint8 [B, 3, size, size], and the masks, bool [B, size, size], if they were packed."""
    from nbsupport.gpu_renderer import kernels

    lines, places, flags, source = (tensor.to(device, non_blocking=True) for tensor in packed[:4])
    if packed.jpeg_lengths:
        pictures = _decode(list(packed.jpegs.split(packed.jpeg_lengths)), device)
        source = torch.cat([source, *(picture.reshape(-1) for picture in pictures)])
    count, size = len(lines), packed.size
    rows, columns = BLOCKS[device.type]
    scratch = torch.empty(packed.scratch_rows, size, dtype=torch.float16, device=device)
    images = torch.empty(count, 3, size, size, dtype=torch.uint8, device=device)
    masks = torch.empty(count if packed.with_masks else 1, size, size, dtype=torch.uint8, device=device)
    last_layer = SHARP if packed.with_masks else FADED
    for layer in range(last_layer + 1):
        grid = count, math.ceil(packed.most_rows / rows), math.ceil(size / columns)
        kernels.across[grid](source, lines, places, scratch, size, layer, rows, columns)
    grid = count, math.ceil(size / rows), math.ceil(size / columns)
    kernels.down_and_blend[grid](lines, places, flags, scratch, images, masks, size, packed.with_masks, rows, columns)
    return images, masks.bool() if packed.with_masks else None


def _decode(jpegs: list[Tensor], device: torch.device) -> list[Tensor]:
    """Returns each JPEG as uint8 [3, H, W] on the device."""
    try:
        from torchvision.io import decode_jpeg  # deprecated since 0.29
    except ImportError as error:
        raise InputError("This torchvision no longer decodes JPEGs on a GPU. Set host_decoding to 1.") from error
    if device.type == "cuda":
        # nvJPEG does not wait for this stream, whose queued kernels may still read the memory that it is handed.
        torch.cuda.current_stream(device).synchronize()
    return decode_jpeg(jpegs, "RGB", device)


def check_renderer(store: SceneStore, plans: Sequence[Plan], device: torch.device, host_decoding: float) -> None:
    """Stops a run before it trains on wrong pixels."""
    if device.type != "cuda" and (device.type != "cpu" or os.environ.get("TRITON_INTERPRET") != "1"):
        raise InputError(f"The GPU renderer needs CUDA, but the device is {device}. Set renderer to cpu.")
    images, _ = render_batch(pack(store, plans, host_decoding), device)
    errors = []
    for image, plan in zip(images.cpu().numpy(), plans, strict=True):
        expected, _ = render(store, plan)
        errors.append(np.abs(image.astype(np.int16) - expected).mean())
    # One finely textured photo may differ by more, as two JPEG decoders do.
    if np.mean(errors) > TOLERANCE or max(errors) > 3 * TOLERANCE:
        raise InputError(
            f"The GPU renderer differs from the CPU's on this machine: by {np.mean(errors):.1f} of 255 on average, "
            f"and by {max(errors):.1f} on {store[plans[int(np.argmax(errors))].scene].key}. Set renderer to cpu."
        )
