"""Images a second on one GPU: each loader alone, and training ViT-S on it. It makes its own photos.

    python benchmarks/gpu.py [--tiny]

Every loader does the recipe ``three_augment``, and ours recombine every sample. The step is the training loop's:
CutMix, mixed precision, ``torch.compile``, clipping and LAMB. ``--tiny`` only shows that all of it runs, and
without a GPU needs ``TRITON_INTERPRET=1``.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import skimage.data
import torch
from PIL import Image, ImageDraw
from timm.data import create_loader
from torch import Tensor
from torch.nn import functional as F
from torchvision.datasets import ImageFolder

from nbsupport import Recombination, build_store, open_photos
from nbsupport.plumbing.devices import autocast, pick_device, pick_precision, pick_workers
from nbsupport.train import Execution, get_recipe, new_classifier
from nbsupport.train.optimisers import make_optimizer
from nbsupport.train.samples import augment_batch, batches, load_batches, training_samples

Stream = Generator[Sequence[Tensor], None, None]
PLAIN, SYNTHETIC = "timm's loader, without ForAug", "synthetic tensors"


def write_photos(folder: Path, count: int) -> None:
    """Crops of scikit-image's photos at ImageNet's usual 500 x 375 px, with ellipses for masks."""
    random = np.random.default_rng(0)
    sources = [Image.fromarray(load()) for load in (skimage.data.astronaut, skimage.data.coffee, skimage.data.chelsea)]
    for number in range(count):
        source, (left, top) = sources[number % 3], random.integers(60, size=2)
        photo, mask = source.resize((500, 375), box=(left, top, *source.size)), Image.new("L", (500, 375))
        ImageDraw.Draw(mask).ellipse([2 * left, 2 * top, *random.integers((330, 250), (480, 360))], 255)
        for kind, image, suffix in (("photos", photo, "jpg"), ("masks", mask, "png")):
            (path := folder / kind / str(number % 2) / f"{number}.{suffix}").parent.mkdir(parents=True, exist_ok=True)
            image.save(path, quality=85)


def main(scratch: Path, tiny: bool) -> None:
    device = pick_device()
    if device.type != "cuda" and not tiny:
        sys.exit("This benchmark needs a CUDA GPU.")
    recipe = get_recipe("three_augment", epochs=10_000, batch_size=2 if tiny else 256, size=32 if tiny else 224)
    workers, part = pick_workers(device), recipe.batch_size
    # Workers fill their queues while a run warms up. The timed steps must far outnumber those batches.
    warm_up, steps = (1, 1) if tiny else (2 * workers + 10, 200)
    write_photos(scratch, 2 * part)
    photos = open_photos(scratch / "photos", None)
    store = build_store(photos, scratch / "store", masks=scratch / "masks", max_side=64 if tiny else 512)
    samples = training_samples(store, Recombination(originals=0), recipe, 0)

    def ours(renderer: str, host_decoding: float = 0) -> Stream:
        requests, execution = batches(samples.count, recipe, 0, 0, part), Execution(host_decoding=host_decoding)
        return load_batches(samples, requests, recipe, renderer, device, execution)

    def plain() -> Stream:
        data = ImageFolder(scratch / "photos")
        data.samples *= 1000  # so that no epoch ends
        simple_crop = {"train_crop_mode": "rkrr", "scale": (1, 1), "ratio": (1, 1), "interpolation": "bicubic"}
        colour = {"auto_augment": "3a", "color_jitter": recipe.jitter, "mean": (0, 0, 0), "std": (1 / 255,) * 3}
        machine = {"num_workers": max(workers, 1), "device": device, "pin_memory": device.type == "cuda"}
        for images, labels in create_loader(
            data, (3, recipe.size, recipe.size), part, True, **simple_crop, **colour, **machine
        ):
            yield images.round().to(torch.uint8), labels

    def synthetic() -> Stream:
        images = torch.randint(256, (part, 3, recipe.size, recipe.size), dtype=torch.uint8, device=device)
        while True:
            yield images, torch.arange(part, device=device) % 2

    model: Any = new_classifier("small_vit" if tiny else "vit_small_patch16_224", store.classes, recipe)
    model.to(device, memory_format=torch.channels_last).train()
    compiled, optimizer = model if tiny else torch.compile(model), make_optimizer(model.network, recipe, device)

    def train(number: int, batch: Sequence[Tensor]) -> None:
        images, targets = augment_batch(batch[0], batch[1], recipe, model)
        with autocast(device, pick_precision(device)):
            F.cross_entropy(compiled(images).float(), targets, label_smoothing=0.1).backward()
        if number % 8 == 0:  # the recipe's batch is 2048
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            optimizer.zero_grad()

    def rate(stream: Callable[[], Stream], step: Callable[[int, Sequence[Tensor]], None]) -> float:
        with closing(stream()) as parts:
            for count in (warm_up, steps):
                started = time.perf_counter()
                for number, batch in enumerate(islice(parts, count)):
                    step(number, batch)
                batch[0].sum().item()  # waits for the device
            return steps * part / (time.perf_counter() - started)

    streams: dict[str, Callable[[], Stream]] = {
        SYNTHETIC: synthetic,
        PLAIN: plain,
        "CPU renderer": partial(ours, "cpu"),
        "hybrid renderer": partial(ours, "hybrid"),
    }
    for share in [0.5] if tiny else [0, 0.5, 1]:
        streams[f"GPU renderer, host_decoding {share}"] = partial(ours, "gpu", share)
    rows = {}
    for name, stream in streams.items():
        print(f"Measuring: {name}", flush=True)
        rows[name] = {"loading": np.nan if name == SYNTHETIC else rate(stream, lambda *_: None)}
        rows[name]["training"] = rate(stream, train)
    table = pd.DataFrame(rows).T
    table = table.assign(x_plain=table.training / table.training[PLAIN])
    table = table.assign(x_synthetic=table.training / table.training[SYNTHETIC])
    print(
        f"\nImages a second on {torch.cuda.get_device_name() if device.type == 'cuda' else device}, {workers} workers"
    )
    print(table.round({"loading": 0, "training": 0}).round(2).to_string(na_rep="-"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), "--tiny" in sys.argv)
