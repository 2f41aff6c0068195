"""Compiles a function with Numba once per installation and kind of CPU. Later processes load it from disk.

Numba keeps it in the package's ``__pycache__``, or in the user's cache folder if that is read-only.
"""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock
from numba import njit


def compiled(arguments: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Returns a decorator that compiles for arguments of these types, in Numba's notation, and for no others.

    It does so on import, so that a loader's workers inherit the result.
    """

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
