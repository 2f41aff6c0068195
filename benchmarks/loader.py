"""What a sample costs a loader's worker, in CPU time.

    python benchmarks/loader.py PHOTOS MASKS

The first table recombines every sample, against torchvision's plain ImageFolder. Both give 224 px uint8 with a random
resized crop and a flip. ImageFolder reads the store's own originals (capped at 512 px), so both decode JPEGs of one
size and quality. The others make whole batches of a paper's recipe, against the straightforward way: each sample
decoded anew, OpenCV's steps in the renderer, and then Pillow. The contenders take turns on each batch, and the median
round counts.
"""

import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import torch
from PIL import Image, ImageFilter, ImageOps
from torch.utils.data import default_collate
from torchvision import transforms
from torchvision.datasets import ImageFolder

from nbsupport import Recombination, RecombinedDataset, SceneStore, build_store, open_photos
from nbsupport.recombine import render
from nbsupport.recombine.dataset import Request
from nbsupport.recombine.gpu_colour import Uncoloured, timms_rand_augment
from nbsupport.recombine.gpu_render import pack
from nbsupport.train import Recipe, get_recipe, training_data
from nbsupport.train.samples import batches, device_colour

ROUNDS = 21
BATCH = 30
EVERY = Recombination(originals=0, misses="drop")
Load = Callable[[list[Request]], object]


def colour_steps_in_pillow(recipe: Recipe) -> list[Callable[[Image.Image], Image.Image]]:
    """Returns the colour augmentation of ``three_augment`` or ``deit`` as it is usually written."""

    def three_augment(image: Image.Image) -> Image.Image:
        choice = random.randrange(3)
        if choice == 0:
            return image.convert("L").convert("RGB")
        if choice == 1:
            return ImageOps.solarize(image, 128)
        return image.filter(ImageFilter.GaussianBlur(random.uniform(0.2, 2)))

    if recipe.photometric == "randaugment":
        return [timms_rand_augment()]
    return [three_augment, transforms.ColorJitter(recipe.jitter, recipe.jitter, recipe.jitter)]


def each(load: Callable[[int, int, int], object], requests: list[Request]) -> None:
    for request in requests:
        load(*request)


def collated(data: RecombinedDataset, requests: list[Request]) -> object:
    return default_collate([data.image_and_label(*request) for request in requests])


def with_opencv(load: Load, requests: list[Request]) -> object:
    with patch("nbsupport.recombine.render.COMPILED_FROM", sys.maxsize):
        return load(requests)


def straightforward(data: RecombinedDataset, requests: list[Request]) -> object:
    samples = []
    for request in requests:
        render._last_decoded.clear()  # a repeat decodes its scene again
        samples.append(data.image_and_label(*request))
    return default_collate(samples)


def against_image_folder(store: SceneStore, scratch: Path) -> dict[str, Load]:
    data = RecombinedDataset(store, EVERY)
    simple = RecombinedDataset(store, EVERY, crop="simple")
    originals = RecombinedDataset(store, Recombination(originals=1, misses="drop"))
    for scene in data.scenes.tolist():
        path = scratch / "capped" / str(store[scene].label) / f"{scene}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(store.stored_bytes("original", scene))
    crop = transforms.RandomResizedCrop(224, interpolation=transforms.InterpolationMode.BICUBIC)
    steps = transforms.Compose([crop, transforms.RandomHorizontalFlip(), transforms.PILToTensor()])
    folder = ImageFolder(scratch / "capped", steps)

    def decode_both(index: int, draw: int, epoch: int) -> object:
        return [store.decode(picture, data.scenes[index]) for picture in ("background", "cutout")]

    return {
        "ImageFolder, no recombination": partial(each, lambda index, draw, epoch: folder[index]),
        "every sample recombined": partial(each, data.image_and_label),
        "the same, with OpenCV's steps": partial(with_opencv, partial(each, data.image_and_label)),
        "the same, with the simple crop": partial(each, simple.image_and_label),
        "originals only (the baseline arm)": partial(each, originals.image_and_label),
        "only decoding both JPEGs whole": partial(each, decode_both),
    }


def against_pillow(store: SceneStore, recipe: Recipe) -> dict[str, Load]:
    data = training_data(store, EVERY, recipe)
    plain = training_data(store, EVERY, recipe)
    steps = [transforms.ToPILImage(), *colour_steps_in_pillow(recipe), transforms.PILToTensor()]
    plain.transform = transforms.Compose(steps)
    colour = device_colour(recipe)

    def for_the_gpu(requests: list[Request]) -> object:
        return pack(store, [data.plan(*request) for request in requests], 0.5), colour.draw(data, requests)

    return {
        "OpenCV and Pillow": partial(with_opencv, partial(straightforward, plain)),
        "renderer: cpu": partial(collated, data),
        "renderer: hybrid": Uncoloured(data, colour).__getitem__,
        "renderer: gpu": for_the_gpu,
    }


def compare(title: str, contenders: dict[str, Load], samples: int, repeats: int = 1) -> None:
    """Prints each contender's rate, and its ratio to the first's. A round is an epoch; one more warms up."""
    order = batches(samples, get_recipe("small", epochs=ROUNDS + 1, batch_size=BATCH, repeats=repeats), 0, 0, BATCH)
    steps = samples // BATCH
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS + 1):
        seconds = dict.fromkeys(contenders, 0.0)
        for requests in islice(order, steps):
            for name, load in contenders.items():
                started = time.process_time()
                load(requests)
                seconds[name] += time.process_time() - started
        for name in contenders:
            rates[name].append(steps * BATCH / seconds[name])
    baseline = next(iter(rates.values()))[1:]
    print(f"\n{title}")
    for name, (_, *measured) in rates.items():
        ratio = statistics.median(rate / plain for rate, plain in zip(measured, baseline, strict=True))
        print(f"{name:36}{statistics.median(measured):7.0f} samples/s{ratio:7.2f}x", flush=True)


def main(photos: str, masks: str, scratch: Path) -> None:
    store = build_store(open_photos(photos, None), scratch / "store", masks=masks)
    torch.set_num_threads(1)
    samples = len(store.with_cutouts())
    compare(f"{samples} photos, {ROUNDS} rounds, one core", against_image_folder(store, scratch), samples)
    for name in ("three_augment", "deit"):
        recipe = get_recipe(name)
        compare(f"The recipe {name}", against_pillow(store, recipe), samples, recipe.repeats)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], sys.argv[2], Path(folder))
