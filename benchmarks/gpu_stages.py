"""Segmentation, an audit and an LLB step on one GPU. The photos are generated, and the weights are random.

    python benchmarks/gpu_stages.py [--tiny]

The networks have their real sizes, and nothing is downloaded. ``--tiny`` only shows that all of it runs.
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
from gpu import write_photos
from llb import stepper
from torch import Tensor

from nbsupport import audit, build_store, load_classifier, open_photos
from nbsupport.llb import get_branches
from nbsupport.photos.collection import Photos
from nbsupport.plumbing.devices import autocast, pick_device, pick_precision
from nbsupport.train import new_branches
from nbsupport.train.branches import Branches


def photos_an_hour(photos: Photos, scratch: Path) -> float:
    """Builds a store with the preset ``fast``. Loading its networks is timed too."""
    transformers.OwlViTForObjectDetection(transformers.OwlViTConfig()).save_pretrained(scratch / "detector")
    transformers.CLIPTokenizer({"<|startoftext|>": 0, "<|endoftext|>": 1}, []).save_pretrained(scratch / "detector")
    transformers.Sam2Model(transformers.Sam2Config()).save_pretrained(scratch / "segmenter")
    weights: dict[str, Any] = {f"{part}_weights": str(scratch / part) for part in ("detector", "segmenter")}
    started = time.perf_counter()
    store = build_store(photos, scratch / "detected", object="thing", threshold=0, **weights)
    print(f"{store.has_cutout().sum()} of {len(store)} photos got a mask, and so an infill.")
    return 3600 * len(store) / (time.perf_counter() - started)


def seconds_to_audit(photos: Photos, scratch: Path, size: int) -> float:
    """The four studies of a ResNet-50, without the verdict, which would download DINOv2."""
    store = build_store(photos, scratch / "store", masks=scratch / "masks")
    classes = [*store.classes, *(f"other {number}" for number in range(998))]
    model = load_classifier("resnet50", pretrained=False, size=size).changed(classes)
    started = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):  # that a random model is near chance
        audit(model, store, with_verdicts=False)
    return time.perf_counter() - started


def seconds_for_an_llb_step(device: torch.device, batch: int, steps: int) -> float:
    """The paper's branch on ViT-B, with the backbone's pass."""
    backbone = load_classifier("vit_base_patch16_224", pretrained=False).to(device)
    branches = Branches(new_branches(backbone, get_branches()))

    def loss(images: Tensor, labels: Tensor) -> Tensor:
        with autocast(device, pick_precision(device)):
            return branches(images, labels)["loss"]

    step = stepper(branches, loss, device)
    images, labels = torch.rand(batch, 3, 224, 224, device=device), torch.randint(1000, [batch], device=device)
    step(images, labels)
    started = time.perf_counter()
    for _ in range(steps):
        step(images, labels)  # which waits for the device
    return (time.perf_counter() - started) / steps


def main(scratch: Path, tiny: bool) -> None:
    device = pick_device()
    if device.type != "cuda" and not tiny:
        sys.exit("This benchmark needs a CUDA GPU.")
    torch.manual_seed(0)
    count, size, batch, steps = (2, 32, 2, 1) if tiny else (400, 224, 128, 20)
    write_photos(scratch, count)
    photos = open_photos(scratch / "photos", None)
    print(f"Segmentation with fast: {photos_an_hour(photos, scratch):,.0f} photos an hour", flush=True)
    print(f"An audit of {count} photos: {seconds_to_audit(photos, scratch, size):.0f} s", flush=True)
    print(f"An LLB step on {batch} images: {seconds_for_an_llb_step(device, batch, steps):.3f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), "--tiny" in sys.argv)
