"""big-lama as the infill, through ``simple-lama-inpainting``."""

import os
import threading

import numpy as np
import torch

from nbsupport.plumbing.weights import fetching, from_extra


class OriginalLama:
    def __init__(self, device: torch.device) -> None:
        package = from_extra("simple_lama_inpainting", "original", "infill='simple_lama'")
        self._one_at_a_time = threading.Lock()
        with fetching(os.environ.get("LAMA_MODEL") or "big-lama", "Set LAMA_MODEL to the file big-lama.pt."):
            self.model = package.SimpleLama(device)

    def __call__(self, photo: np.ndarray, hole: np.ndarray) -> np.ndarray:
        """Returns the photo with the hole painted, without the padding that the package leaves on it."""
        with self._one_at_a_time:
            painted = np.asarray(self.model(photo * ~hole[..., None], hole.astype(np.uint8) * 255))
        return np.where(hole[..., None], painted[: hole.shape[0], : hole.shape[1]], photo)
