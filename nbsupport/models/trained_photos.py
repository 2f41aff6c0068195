"""Which photos a model was trained on, by their content: sorted 64-bit checksums, in a file beside its checkpoint."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch

from nbsupport.models.tensor_files import read_tensors, write_tensors

VERSION = 1
NAME = "trained_on.safetensors"
NO_PHOTOS = np.empty(0, np.int64)


def as_numbers(checksums: Iterable[str]) -> np.ndarray:
    """Returns one int64 for each checksum of 16 hex digits, and 0 for an unknown one."""
    content = bytes.fromhex("".join(checksum or "0" * 16 for checksum in checksums))
    return np.frombuffer(content, "<i8").astype(np.int64)


def joined(*photos: np.ndarray) -> np.ndarray:
    """Returns the known photos that are in any of these."""
    return np.setdiff1d(np.concatenate(photos), [0])


def read_trained_on(folder: Path) -> np.ndarray | None:
    """Returns the checksums, or None if the run in ``folder`` has recorded none, as in format 1."""
    if not (folder / NAME).exists():
        return None
    tensors, _ = read_tensors(folder / NAME, "trained_photos", VERSION)
    return tensors["checksums"].numpy()


def add_trained_on(folder: Path, photos: np.ndarray) -> None:
    """Adds to what the run has recorded: a photo that is saved again may give the same scene from other bytes."""
    earlier = read_trained_on(folder)
    now = joined(photos) if earlier is None else joined(earlier, photos)
    if earlier is None or len(now) > len(earlier):
        write_tensors(folder / NAME, "trained_photos", VERSION, {"checksums": torch.from_numpy(now)}, {})
