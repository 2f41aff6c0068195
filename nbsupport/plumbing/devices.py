"""Which device to compute on, at which precision, fed by how many workers."""

import os
from contextlib import AbstractContextManager
from typing import Any, Literal

import torch

from nbsupport.plumbing.checks import checked
from nbsupport.plumbing.errors import InputError

Precision = Literal["auto", "float32", "bfloat16", "float16"]


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """Returns CUDA if there is one, then Apple's MPS, then the CPU; or the named device, if it exists."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    available = [kind for kind in present if present[kind]]
    if name == "auto":
        return torch.device(available[0])
    if str(name).partition(":")[0] not in available:
        raise InputError(f"The device {str(name)!r} is not available here. Choose from: auto, {', '.join(available)}.")
    return torch.device(name)


def numbered(device: torch.device) -> torch.device:
    """Returns ``cuda`` as this rank's own GPU, for use in other threads: to them, it would mean the first."""
    return torch.empty(0, device=device).device


def pick_precision(device: torch.device, name: str = "auto") -> torch.dtype:
    """Returns the named type, or for ``auto`` 16 bits on CUDA alone: elsewhere they are often emulated, and slow."""
    if checked("precision", name, Precision) != "auto":
        return getattr(torch, name)
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[Any]:
    """Returns the context in which a model computes at that precision."""
    mixed = dtype != torch.float32
    return torch.autocast(device.type, dtype if mixed else None, enabled=mixed)


def pick_workers(device: torch.device, workers: int | None = None) -> int:
    """Returns the number of loader processes: all but one of this rank's cores, or none if the model needs them."""
    if workers is not None:
        return workers
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores //= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return 0 if device.type == "cpu" else min(max(cores - 1, 1), 32)
