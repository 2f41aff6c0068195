"""``torch.compile`` and Triton call the machine's compiler, but only at their first step, which can come late."""

import os
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

import torch

from nbsupport.plumbing.errors import InputError


def require_compiler(device: torch.device, user: str, way_out: str) -> None:
    """Refuses at once if ``user`` will not be able to build its code for that device."""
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
