"""Scores a preset's masks against Oxford-IIIT Pet's trimaps, with the classes named by breed and by species.

    python benchmarks/masks.py PETS [setting=value ...]

PETS holds images/ and annotations/trimaps/. Border pixels are ignored, and a miss counts 0.
"""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from nbsupport import build_store, open_photos
from nbsupport.plumbing.texts import parse_yaml
from nbsupport.segment.candidates import iou

NAMINGS: dict[str, Callable[[str], str]] = {
    "breed": lambda stem: stem.rpartition("_")[0],
    "species": lambda stem: "cat" if stem[0].isupper() else "dog",  # the data set's own convention
}


def score(pets: Path, naming: str, **settings: Any) -> tuple[np.ndarray, int]:
    """Each photo's IoU, and the number of misses."""
    with tempfile.TemporaryDirectory() as scratch:
        for path in (pets / "images").glob("*.jpg"):
            folder = Path(scratch, "photos", NAMINGS[naming](path.stem))
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / path.name)
        store = build_store(open_photos(Path(scratch, "photos"), None), Path(scratch, "store"), **settings)
        scores = np.zeros(len(store))
        for index in range(len(store)):
            if (mask := (scene := store[index]).mask) is not None:
                trimap = Image.open(pets / "annotations" / "trimaps" / f"{Path(scene.key).stem}.png")
                truth = np.asarray(trimap.resize(mask.shape[::-1], Image.Resampling.NEAREST))
                scores[index] = iou(mask & (truth != 3), truth == 1)
        return scores, int(store.counts()["missed"].sum())


if __name__ == "__main__":
    changes = {name: parse_yaml(text, name) for name, _, text in (word.partition("=") for word in sys.argv[2:])}
    for naming in NAMINGS:
        started = time.perf_counter()
        scores, misses = score(Path(sys.argv[1]), naming, **changes)
        print(
            f"named by {naming}: mean IoU {scores.mean():.3f}, median {np.median(scores):.3f}, "
            f"{(scores < 0.5).sum()} of {len(scores)} below 0.5, {misses} missed, "
            f"{(time.perf_counter() - started) / len(scores):.2f} s a photo"
        )
