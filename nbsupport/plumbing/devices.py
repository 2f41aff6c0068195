"""Which device to compute on, at which precision, fed by how many workers; and compiling code for it."""

import os
import shlex
import shutil
import sys
import sysconfig
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from nbsupport.plumbing.checks import Precision, checked
from nbsupport.plumbing.errors import InputError

PRECISION = "NBSUPPORT_PRECISION"  # in the environment: float32 makes all inference exact
_FOR_CUDA_12 = "From driver 525 on, the build for CUDA 12 works: pip install torch==2.10.0 torchvision==0.25.0."


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """Returns CUDA if there is one, then Apple's MPS, then the CPU; or the named device, if it exists.

    In a SLURM job that has GPUs, ``auto`` means CUDA: on the CPU, the job would spend its time unnoticed.
    """
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    available = [kind for kind in present if present[kind]]
    if name == "auto":
        if not present["cuda"] and _job_has_gpus():
            raise InputError(f"This SLURM job has GPUs, but {_why_no_cuda()} To go without them, set device to cpu.")
        return torch.device(available[0])
    kind = str(name).partition(":")[0]
    if kind not in available:
        cause = f" For cuda: {_why_no_cuda()}" if kind == "cuda" else ""
        raise InputError(
            f"The device {str(name)!r} is not available here. Choose from: auto, {', '.join(available)}.{cause}"
        )
    return torch.device(name)


def _job_has_gpus() -> bool:
    """Older releases of SLURM set only the lists of the GPUs' numbers, in which 0 is the first."""
    counted = os.environ.get("SLURM_GPUS_ON_NODE", "") not in ("", "0")
    return counted or any(os.environ.get(name) for name in ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS"))


def _why_no_cuda() -> str:
    """Returns the cause, and the build of PyTorch that is most likely to mend it."""
    if torch.version.cuda is None:
        return f"PyTorch {torch.__version__} is built without CUDA. {_FOR_CUDA_12}"
    cause = "no GPU is visible"
    try:
        torch.cuda.init()  # is_available() keeps the cause to itself
    except RuntimeError as error:
        cause = str(error).partition(". ")[0]
    failure = f"CUDA {torch.version.cuda} does not start ({cause})."
    if torch.version.cuda.startswith("13."):
        return f"{failure} It needs driver 580 or later, and nvidia-smi shows yours. {_FOR_CUDA_12}"
    return f"{failure} Look at nvidia-smi and CUDA_VISIBLE_DEVICES."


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


def fast_type(device: torch.device) -> torch.dtype:
    """Returns the type for inference: 16 bits where the hardware has them, unless ``NBSUPPORT_PRECISION`` names one."""
    name = checked(PRECISION, os.environ.get(PRECISION) or "auto", Precision)
    if name == "auto" and device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return pick_precision(device, name)


def fast_precision(device: torch.device) -> AbstractContextManager[Any]:
    """Returns the context for inference at that type. :class:`FastPasses` first checks that a model can take it."""
    return autocast(device, fast_type(device))


def pick_workers(device: torch.device, workers: int | None = None) -> int:
    """Returns the number of loader processes: all but one of this rank's cores, or none if the model needs them."""
    if workers is not None:
        return workers
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores //= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return 0 if device.type == "cpu" else min(max(cores - 1, 1), 32)


def require_compiler(device: torch.device, user: str, way_out: str) -> None:
    """Refuses at once if ``user`` will not be able to build its code for that device.

    ``torch.compile`` and Triton call the machine's compiler only at their first step, which can come late.
    """
    if device.type == "cuda":  # where Triton looks
        language, variable, usual = "C", "CC", ["gcc", "clang"]
    else:  # where PyTorch's Inductor looks
        language, variable, usual = "C++", "CXX", ["clang++" if sys.platform == "darwin" else "g++"]
    names = shlex.split(os.environ.get(variable, ""))[:1] or usual
    if not any(map(shutil.which, names)):
        raise InputError(
            f"{user} needs a {language} compiler, but this machine has no {' or '.join(names)}. "
            f"Install one, load its module or name it in {variable}; or {way_out}."
        )
    header = Path(sysconfig.get_path("include"), "Python.h")
    if not header.exists():
        raise InputError(f"{user} needs {header}. Install Python's headers, such as python3-dev; or {way_out}.")


def compiled(arguments: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Returns a decorator that compiles with Numba for arguments of these types, in its notation, and for no others.

    It does so on import, so that a loader's workers inherit the result, and once per installation and kind of CPU:
    Numba keeps the code in the package's ``__pycache__``, or in the user's cache folder if that is read-only.
    """
    from numba import njit

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        try:
            folder = njit(cache=True)(function).stats.cache_path  # a RuntimeError if none can be written to
            # Numba writes its index before the code, and without a lock. So a second process could load the code of
            # an earlier release, or file that of its own CPU under the name of another's.
            with FileLock(Path(folder, "kernels.lock")):
                return njit(f"({arguments},)", cache=True, nogil=True)(function)
        except (RuntimeError, OSError):
            warnings.warn(
                "The compiled code cannot be kept on disk, so each process compiles it anew. "
                "Set NUMBA_CACHE_DIR to a folder that you can write to.",
                stacklevel=1,
            )
            return njit(f"({arguments},)", nogil=True)(function)

    return decorate
