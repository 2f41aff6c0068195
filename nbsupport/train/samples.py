"""What a run trains on, in which order, and how it reaches the device; and which photos a model has therefore seen."""

import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from timm.data import Mixup
from timm.data.random_erasing import RandomErasing
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from nbsupport.models.checkpoints import as_numbers
from nbsupport.models.classifier import Classifier, Preprocessing
from nbsupport.photos.collection import Photos
from nbsupport.photos.reader import UnreadableImage
from nbsupport.plumbing.devices import pick_workers
from nbsupport.plumbing.errors import InputError, some
from nbsupport.plumbing.row_cache import Rows
from nbsupport.plumbing.seeds import seeded
from nbsupport.recombine.dataset import RecombinedDataset, Request
from nbsupport.recombine.gpu_colour import Colour, coloured_batches
from nbsupport.recombine.gpu_render import rendered_batches
from nbsupport.recombine.plan import SIMPLE_PADDING
from nbsupport.recombine.settings import Recombination
from nbsupport.store import SceneStore
from nbsupport.store.scenes import local_copy
from nbsupport.train.recipes import Execution, Recipe

Load = Callable[[int, int, int], tuple[Tensor, Any]]  # index, draw, epoch -> input, label; it runs in workers


@dataclass(frozen=True)
class Samples:
    count: int
    load: Load
    photos: np.ndarray  # the checksums of the photos that the samples show
    parts: dict[str, Any]  # of the run's identity
    settings: dict[str, Any]  # for the run's record
    data: RecombinedDataset | None = None  # what ``load`` reads, if that is a store


def training_data(
    store: SceneStore, recombination: Recombination, recipe: Recipe, seed: int = 0, left_out: np.ndarray | None = None
) -> RecombinedDataset:
    """Returns the samples that a run sees, before erasing and mixing."""
    return RecombinedDataset(
        store,
        recombination,
        size=recipe.size,
        crop=recipe.crop,
        crop_fraction=recipe.crop_fraction,
        epochs=recipe.epochs,
        seed=seed,
        transform=colour_transform(recipe),
        left_out=left_out,
    )


def colour_transform(recipe: Recipe) -> Callable[[Tensor], Tensor] | None:
    """Returns the recipe's colour augmentation of a uint8 image [3, H, W], or None if it has none."""
    if recipe.photometric == "none" and not recipe.jitter:
        return None
    from nbsupport.train.colour import apply_steps, colour_steps  # which imports Numba

    return partial(apply_steps, colour_steps(recipe))


def training_samples(
    source: SceneStore | Photos,
    recombination: Recombination | None,
    recipe: Recipe,
    seed: int,
    without: Photos | None = None,
    validation: Photos | None = None,
) -> Samples:
    """Returns the samples of ``source``, but for the photos ``without``.

    If a store does not know its photos' checksums, its scenes are looked for among ``validation``.
    """
    if not isinstance(source, SceneStore):
        if recombination is not None and recombination.originals != 1:
            raise InputError("Recombination needs a scene store, not photos. 01_segmentation makes one.")
        photos = source.without(without)
        return _samples_of(photos, len(photos), partial(_load_photo, photos, _photo_transform(recipe), seed))

    recombination = recombination or Recombination(originals=1)
    held_keys = pa.array(without.keys if without else [], pa.string())
    left_out = np.flatnonzero(pc.is_in(source.column("key"), held_keys).to_numpy())
    data = training_data(source, recombination, recipe, seed, left_out)
    settings: dict[str, Any] = {"store": source, "recombination": recombination}
    parts = {**settings, "held_out": left_out if len(left_out) else None}
    if without is not None:
        settings["without"] = without
    checksums = photos_of_scenes(source, data.scenes, validation)
    return Samples(len(data), data.image_and_label, checksums, parts, settings, data)


def row_samples(rows: Rows, names: list[str], photos: Photos) -> Samples:
    """Returns samples whose inputs are arrays that were cached for ``photos``, [len(names), ...], unaugmented."""
    return _samples_of(photos, len(rows), partial(_load_row, rows, names))


def _samples_of(photos: Photos, count: int, load: Load) -> Samples:
    parts = {"photos": {"count": len(photos), "content": photos.fingerprint}}
    return Samples(count, load, as_numbers(photos.checksums()), parts, {"photos": photos})


def _load_row(rows: Rows, names: list[str], index: int, draw: int, epoch: int) -> tuple[Tensor, int]:
    return torch.from_numpy(np.stack([rows[name][index] for name in names])), rows["label"].item(index)


def _load_photo(photos: Photos, transform: Any, seed: int, index: int, draw: int, epoch: int) -> tuple[Tensor, int]:
    """An unreadable photo is named, and the next takes its place: one bad file must not end a night's run."""
    for step in range(len(photos)):
        try:
            image, label = photos[(index + step) % len(photos)]
        except UnreadableImage as error:
            warnings.warn(f"Left out of training. {error}", stacklevel=1)
            continue
        with seeded("transform", seed, epoch, index, draw):
            return transform(image), label
    raise InputError(f"None of the photos in {photos.root} can be read.")


def _photo_transform(recipe: Recipe) -> transforms.Compose:
    """Returns the recipe's crop, flip and colour for a photo that is in no store."""
    bicubic = transforms.InterpolationMode.BICUBIC
    if recipe.crop == "random_resized":
        steps = [transforms.RandomResizedCrop(recipe.size, interpolation=bicubic), transforms.RandomHorizontalFlip()]
    elif recipe.crop == "simple":
        window = transforms.RandomCrop(recipe.size, SIMPLE_PADDING, padding_mode="reflect")
        steps = [transforms.Resize(recipe.size, bicubic), window, transforms.RandomHorizontalFlip()]
    else:  # bilinear, as in LLB's recipe
        steps = [Preprocessing(recipe.size, recipe.crop_fraction, squash=False, interpolation="bilinear").crop]
    steps.append(transforms.PILToTensor())
    if colour := colour_transform(recipe):
        steps.append(colour)
    return transforms.Compose(steps)


# From samples to batches. Their order is a function of the seed and the step, so a run can resume anywhere.


def batches(samples: int, recipe: Recipe, seed: int, first_step: int, part: int) -> Iterator[list[Request]]:
    """Yields every batch from ``first_step`` on, in parts of ``part`` samples, without an epoch's partial last one.

    With repeated augmentation an epoch keeps its length, and so sees only a part of the photos.
    """
    steps = samples // recipe.batch_size
    for epoch in range(first_step // steps, recipe.epochs):
        order = np.random.RandomState([seed % 2**32, epoch]).permutation(samples)  # its stream is frozen for good
        steps_done = max(first_step - epoch * steps, 0)
        for start in range(steps_done * recipe.batch_size, steps * recipe.batch_size, part):
            places = (divmod(place, recipe.repeats) for place in range(start, start + part))
            yield [(order.item(place), draw, epoch) for place, draw in places]


@dataclass
class Requests(Dataset):
    """The epoch travels with each request, so workers can read ahead across the end of an epoch."""

    load: Load

    def __getitem__(self, request: Request) -> Any:
        return self.load(*request)


def pick_renderer(samples: Samples, recipe: Recipe, execution: Execution) -> str:
    """Returns the renderer that was asked for; or the CPU's, with a warning, if that one cannot make these samples."""
    if execution.renderer == "cpu":
        return "cpu"
    if samples.data is None:
        obstacle = "takes a scene store, not photos"
    elif recipe.photometric == "torchvision_randaugment":
        obstacle = "has timm's RandAugment, but not torchvision's"
    elif execution.renderer == "gpu" and samples.data.recombination.edit_cutout is not None:
        obstacle = "cannot run edit_cutout"
    else:
        return execution.renderer
    name = "GPU" if execution.renderer == "gpu" else execution.renderer
    warnings.warn(f"The {name} renderer {obstacle}, so this run uses the CPU's.", stacklevel=2)
    return "cpu"


def load_batches(
    samples: Samples,
    requests: Iterable[list[Request]],
    recipe: Recipe,
    renderer: str,
    device: torch.device,
    execution: Execution,
) -> Generator[Sequence[Tensor], None, None]:
    """Yields inputs and labels on the device, for each list of requests."""
    workers = pick_workers(device, execution.workers)
    if samples.data is not None and execution.local_disk:
        samples.data.store = local_copy(samples.data.store, execution.local_disk)
    if renderer == "cpu":
        pinned = device.type == "cuda"
        for batch in DataLoader(Requests(samples.load), batch_sampler=requests, num_workers=workers, pin_memory=pinned):
            yield [tensor.to(device, non_blocking=pinned) for tensor in batch]
        return
    assert samples.data is not None
    colour = device_colour(recipe)
    if renderer == "hybrid":
        yield from coloured_batches(samples.data, requests, colour, device, workers)
    else:
        yield from rendered_batches(samples.data, requests, colour, device, workers, execution.host_decoding)


def device_colour(recipe: Recipe) -> Colour:
    """Returns the recipe's colour augmentation, for the device to apply."""
    return Colour(
        three_augment=recipe.photometric == "three_augment",
        jitter=recipe.jitter,
        rand_augment=recipe.photometric == "randaugment",
    )


def augment_batch(images: Tensor, labels: Tensor, recipe: Recipe, model: Classifier) -> tuple[Tensor, Tensor]:
    """Returns the uint8 images as floats in [0, 1], erased and mixed, and their class weights [B, C], unsmoothed."""
    images = images / 255
    targets = labels if labels.ndim == 2 else F.one_hot(labels, len(model.classes)).float()
    if recipe.erasing:
        erase = RandomErasing(recipe.erasing, mode="pixel", device=images.device)
        images = erase(model.normalise(images)) * model.std + model.mean  # the noise is N(0, 1) after normalisation
    if recipe.mixup or recipe.cutmix:
        # timm mixes only hard labels. Labelling each sample with its position returns the mixing matrix instead.
        mix = Mixup(recipe.mixup, recipe.cutmix, label_smoothing=0, num_classes=len(images))
        images, shares = mix(images, torch.arange(len(images), device=images.device))
        targets = shares @ targets
    return images, targets


# A model is never scored on a photo that it was trained on. Photos are told by their content, since keys change.


def unseen_photos(photos: Photos, trained_on: np.ndarray, use: str = "validation") -> Photos:
    """Returns those of ``photos`` that are not among ``trained_on``. A warning names the others."""
    seen = seen_photos(photos, trained_on)
    if not seen.any():
        return photos
    keys = [key for key, is_seen in zip(photos.keys, seen, strict=True) if is_seen]
    ending = "None is left, so there is no score." if seen.all() else f"The other {(~seen).sum():,} are used."
    warnings.warn(
        f"{len(keys):,} of the {len(photos):,} {use} photos in {photos.root} are left out, because the model is "
        f"trained on them, or on copies of them: {some(keys)}. {ending}",
        stacklevel=3,
    )
    return photos.subset(np.flatnonzero(~seen).tolist())


def seen_photos(photos: Photos, trained_on: np.ndarray) -> np.ndarray:
    """Returns for each photo whether it is among ``trained_on``."""
    if not len(trained_on):
        return np.zeros(len(photos), bool)
    return np.isin(as_numbers(photos.checksums()), trained_on)


def seen_scenes(store: SceneStore, trained_on: np.ndarray) -> np.ndarray:
    """Returns for each scene whether its photo is among ``trained_on``."""
    if not len(trained_on):
        return np.zeros(len(store), bool)
    return np.isin(as_numbers(store.photo_checksums()), trained_on) | np.isin(_scene_digests(store), trained_on)


def photos_of_scenes(store: SceneStore, scenes: np.ndarray, among: Photos | None) -> np.ndarray:
    """Returns the checksums of these scenes' photos. Where a store has none, the scene's stands in."""
    checksums = as_numbers(store.photo_checksums(among))
    if checksums.all():
        return checksums[scenes]
    return np.where(checksums, checksums, _scene_digests(store))[scenes]


def _scene_digests(store: SceneStore) -> np.ndarray:
    return as_numbers(digest[:8].hex() for digest in store.column("digest").to_pylist())
