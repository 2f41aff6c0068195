"""big-lama as the infill, from its TorchScript file."""

import os
import threading
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from torchvision.datasets.utils import download_url

from nbsupport.plumbing.weights import fetching

URL = "https://github.com/Sanster/models/releases/download/add_big_lama/big-lama.pt"
MD5 = "e3aa4aaa15225a33ec84f9f4bc47e500"


class Lama:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._one_at_a_time = threading.Lock()  # or the threads that finish photos would multiply its memory
        remedy = f"Download {URL} and set LAMA_MODEL to that file, or choose infill='mirror', which needs no weights."
        given_file = os.environ.get("LAMA_MODEL")
        with fetching(given_file or "big-lama", remedy):
            path = Path(given_file).expanduser() if given_file else _download()
            self.model = torch.jit.load(path, map_location="cpu")
        self.model.eval().to(device)

    def __call__(self, photo: np.ndarray, hole: np.ndarray) -> np.ndarray:
        """Returns the photo with the hole painted. The network takes sides that divide by 8."""
        height, width = hole.shape
        layers = np.dstack([photo * ~hole[..., None] / 255, hole]).astype(np.float32)
        padded = np.pad(layers, [(0, _padding(height)), (0, _padding(width)), (0, 0)], mode="symmetric")
        with self._one_at_a_time, torch.no_grad():
            image, mask = torch.from_numpy(padded).permute(2, 0, 1)[None].to(self.device).split([3, 1], dim=1)
            painted = self.model(image, mask)[0, :, :height, :width]
            if not painted.isfinite().all():
                raise RuntimeError("its picture is not finite")
            filling = (painted * 255).round().clamp(0, 255).byte().permute(1, 2, 0).cpu().numpy()
        return np.where(hole[..., None], filling, photo)


def _padding(side: int) -> int:
    """The network reflects its layers at an eighth of the size, which takes two pixels."""
    return max(-side % 8, 16 - side)


def _download() -> Path:
    folder = Path(torch.hub.get_dir()) / "checkpoints"
    with FileLock(folder / "big-lama.lock"):
        download_url(URL, folder, "big-lama.pt", md5=MD5)
    return folder / "big-lama.pt"
