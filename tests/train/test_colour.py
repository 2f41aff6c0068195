"""Colour augmentation, compiled for the CPU and batched for the device, against Pillow, timm and torchvision."""

import random

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter, ImageOps
from scenes import ellipse, store_of
from skimage import data
from torchvision import transforms
from torchvision.transforms.functional import pil_to_tensor

from nbsupport import Recombination
from nbsupport.plumbing.seeds import seeded
from nbsupport.recombine import gpu_colour
from nbsupport.recombine.gpu_colour import coloured_batches, timms_rand_augment
from nbsupport.train import get_recipe, training_data
from nbsupport.train.samples import colour_transform, device_colour

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
PHOTO = Image.fromarray(data.astronaut()[:288:3, 100:388:3] // 2 + 40)  # dull, so that autocontrast has work to do


def three_augment(image):
    choice = random.randrange(3)
    if choice == 0:
        return image.convert("L").convert("RGB")
    if choice == 1:
        return ImageOps.solarize(image, 128)
    return image.filter(ImageFilter.GaussianBlur(random.uniform(0.2, 2)))


IN_PILLOW = {
    "three_augment": transforms.Compose([three_augment, transforms.ColorJitter(0.3, 0.3, 0.3)]),
    "deit": timms_rand_augment(),
    "llb": transforms.RandAugment(num_ops=3, magnitude=9),
}


@pytest.mark.parametrize("recipe", IN_PILLOW)
def test_the_cpu_gives_pillows_pixels(recipe):
    ours, differing = colour_transform(get_recipe(recipe)), []
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(9, 14, 3), dtype=np.uint8))
    for seed in range(150):
        photo = [PHOTO, noise, noise.crop((0, 0, 2, 1))][seed % 3]
        image = pil_to_tensor(photo)
        with seeded("test", seed):
            expected = pil_to_tensor(IN_PILLOW[recipe](photo))
        with seeded("test", seed):
            differing.append((ours(image) != expected).flatten())
        assert torch.equal(image, pil_to_tensor(photo))
    assert torch.cat(differing).float().mean() < 1e-3  # a processor that fuses Pillow's products rounds otherwise
    assert max(pixels.float().mean() for pixels in differing) < 0.2


@pytest.mark.gpu
@pytest.mark.parametrize("operation", timms_rand_augment().ops, ids=lambda operation: operation.name)
def test_the_device_does_each_of_timms_operations(operation):
    number = list(gpu_colour._OPERATIONS).index(operation.name)
    images, values, expected = pil_to_tensor(PHOTO).repeat(6, 1, 1, 1), [], []
    for level in (0, 3, 7, 9, 9.5, 10):
        with seeded("test", round(2 * level)):
            amount = operation.level_fn(level, operation.hparams) if operation.level_fn else ()
        values.append([-1, -1, number, *(amount or [0])])
        expected.append(pil_to_tensor(operation.aug_fn(PHOTO, *amount, **operation.kwargs)))
    found = gpu_colour.apply_operations(images.to(DEVICE), torch.tensor(values, dtype=torch.float32)).cpu()
    difference = (found.float() - torch.stack(expected)).abs().mean((1, 2, 3)).max()
    print(f"{operation.name}: {difference:.2f}")
    assert difference < (1 if operation.name.startswith(("Rotate", "Shear", "Translate")) else 0.1)


@pytest.mark.gpu
@pytest.mark.parametrize(("recipe", "changes"), [("three_augment", {}), ("deit", {}), ("deit", {"jitter": 0.3})])
def test_the_hybrid_renderer_gives_each_sample_its_own_colour(tmp_path, recipe, changes):
    photos = {"a/1": data.coffee(), "a/2": data.chelsea(), "b/1": data.astronaut(), "b/2": data.rocket()}
    store = store_of(
        tmp_path, {key: (photo[:300:3, :300:3], ellipse((100, 100), 0.5)) for key, photo in photos.items()}
    )
    recipe = get_recipe(recipe, size=64, **changes)
    samples = training_data(store, Recombination(originals=0.2, label="mixed"), recipe, seed=5)
    samples.leave_out(np.array([0]))
    requests = [[(index, draw, epoch) for index in range(3) for draw in range(10)] for epoch in range(2)]
    found = coloured_batches(samples, requests, device_colour(recipe), DEVICE, workers=1)
    for (images, targets), batch in zip(found, requests, strict=True):
        expected = torch.utils.data.default_collate([samples.image_and_label(*request) for request in batch])
        # The median, since solarising and posterising turn a difference of 1 into none or into a large one.
        assert (images.cpu().float() - expected[0]).abs().flatten(1).median(1).values.max() <= 2
        assert torch.equal(targets.cpu(), expected[1])
