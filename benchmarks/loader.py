"""Samples per second on one core: recombining every sample, against torchvision's plain ImageFolder.

    python benchmarks/loader.py PHOTOS MASKS

Both give 224 px uint8 with a random resized crop and a flip. ImageFolder reads the store's own originals (capped at
512 px), so both decode JPEGs of one size and quality. The contenders take turns, and the median round counts.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torchvision import transforms
from torchvision.datasets import ImageFolder

from nbsupport import Recombination, RecombinedDataset, build_store, open_photos

ROUNDS = 21


def main(photos: str, masks: str, scratch: Path) -> None:
    store = build_store(open_photos(photos, None), scratch / "store", masks=masks)
    torch.set_num_threads(1)
    every = Recombination(originals=0, misses="drop")
    data = RecombinedDataset(store, every)
    simple = RecombinedDataset(store, every, crop="simple")
    originals = RecombinedDataset(store, Recombination(originals=1, misses="drop"))
    scenes = [data.plan(index).scene for index in range(len(data))]
    for scene in scenes:
        path = scratch / "capped" / str(store[scene].label) / f"{scene}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(store.stored_bytes("original", scene))
    crop = transforms.RandomResizedCrop(224, interpolation=transforms.InterpolationMode.BICUBIC)
    steps = transforms.Compose([crop, transforms.RandomHorizontalFlip(), transforms.PILToTensor()])
    contenders: dict[str, Callable[[int], object]] = {
        "ImageFolder, no recombination": ImageFolder(scratch / "capped", steps).__getitem__,
        "every sample recombined": data.__getitem__,
        "the same, with the simple crop": simple.__getitem__,
        "originals only (the baseline arm)": originals.__getitem__,
        "limit: only decoding both JPEGs": lambda i: [store.decode(p, scenes[i]) for p in ("background", "cutout")],
    }
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for epoch in range(ROUNDS):
        for dataset in (data, simple, originals):
            dataset.set_epoch(epoch)
        for name, load in contenders.items():
            started = time.perf_counter()
            for index in range(len(scenes)):
                load(index)
            rates[name].append(len(scenes) / (time.perf_counter() - started))
    baseline = next(iter(rates.values()))
    print(f"{len(scenes)} photos, {ROUNDS} rounds, one core")
    for name, measured in rates.items():
        ratio = statistics.median(rate / plain for rate, plain in zip(measured, baseline, strict=True))
        print(f"{name:36}{statistics.median(measured):7.0f} samples/s{ratio:7.2f}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], sys.argv[2], Path(folder))
