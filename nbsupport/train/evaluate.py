"""Source photos in batches, through a model's own preprocessing."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from nbsupport.models.classifier import Classifier, Preprocessing
from nbsupport.models.fast_passes import FastPasses
from nbsupport.photos.collection import Photos
from nbsupport.photos.reader import UnreadableImage
from nbsupport.plumbing import ranks
from nbsupport.plumbing.devices import pick_workers
from nbsupport.plumbing.errors import InputError, some
from nbsupport.store import SceneStore
from nbsupport.train.execution import Execution
from nbsupport.train.recipes import Recipe

_KEEP_BYTES = 512 * 2**20


class Batch(NamedTuple):
    images: Tensor  # uint8 [B, 3, size, size]
    labels: Tensor
    indices: Tensor  # into the photos


class _Preprocessed(Dataset):
    def __init__(self, photos: Photos, preprocessing: Preprocessing) -> None:
        self.photos, self.preprocessing = photos, preprocessing

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, index: int) -> tuple[Tensor, int, int, str]:
        try:
            image, label = self.photos[index]
        except UnreadableImage as error:
            size = self.preprocessing.size
            return torch.zeros(3, size, size, dtype=torch.uint8), -1, index, str(error)
        return self.preprocessing(image), label, index, ""


class PhotoBatches:
    """Every readable photo of ``indices``, once and in order. The others are named in one warning."""

    def __init__(
        self, photos: Photos, preprocessing: Preprocessing, batch_size: int, workers: int, indices: Sequence[int]
    ) -> None:
        self.photos = photos
        self._loader = DataLoader(
            _Preprocessed(photos, preprocessing), batch_size, sampler=indices, num_workers=workers
        )
        self._small = len(indices) * 3 * preprocessing.size**2 <= _KEEP_BYTES  # then it stays in memory
        self._kept: list[Batch] = []

    def __iter__(self) -> Iterator[Batch]:
        return iter(self._kept) if self._kept else self._read()

    def _read(self) -> Iterator[Batch]:
        kept: list[Batch] = []
        unreadable: list[str] = []
        for images, labels, indices, errors in self._loader:
            unreadable += filter(None, errors)
            readable = labels >= 0
            if readable.any():
                batch = Batch(images[readable], labels[readable], indices[readable])
                if self._small:
                    kept.append(batch)
                yield batch
        if len(unreadable) == len(self.photos):
            raise InputError(f"None of the photos in {self.photos.root} can be read. {unreadable[0]}")
        if unreadable:
            warnings.warn(f"{len(unreadable)} photos are left out. {some(unreadable)}", stacklevel=2)
        self._kept = kept


@dataclass
class Top1:
    """Calling it returns the model's accuracy. Each rank scores its share of the photos, and none counts twice."""

    model: Classifier
    photos: Photos
    execution: Execution

    @cached_property
    def _batches(self) -> PhotoBatches:
        workers = pick_workers(self.model.device, self.execution.workers)
        indices = ranks.share(self.photos.reading_order(range(len(self.photos))))
        return PhotoBatches(self.photos, self.model.preprocessing, self.execution.device_batch_size, workers, indices)

    @torch.no_grad()
    def __call__(self) -> dict[str, float]:
        if not len(self.photos):
            return {"accuracy": math.nan, "evaluated": 0}
        counts = torch.zeros(2, dtype=torch.int64)
        logits_of = self.model if self.execution.precision == "float32" else FastPasses(self.model)
        for batch in self._batches:
            guesses = logits_of(batch.images.to(self.model.device) / 255).argmax(1).cpu()
            counts += torch.tensor([(guesses == batch.labels).sum(), len(guesses)])
        right, evaluated = ranks.total(counts).tolist()
        if not evaluated:
            raise InputError(f"None of the photos in {self.photos.root} can be read.")
        return {"accuracy": right / evaluated, "evaluated": evaluated}


def check_inputs(model: Classifier, source: SceneStore | Photos, validation: Photos, recipe: Recipe) -> None:
    """Refuses a model, photos and a recipe that do not belong together."""
    if not isinstance(model, Classifier):
        raise InputError(
            f"A {type(model).__name__} does not say what it expects. Pass it through load_classifier first: "
            "load_classifier(network, classes=..., size=..., mean=..., std=...)."
        )
    if isinstance(source, SceneStore):
        source.check_finished()
    check_classes(source)
    for what, classes in {"model": model.classes, "validation photos": validation.classes}.items():
        if classes != source.classes:
            raise InputError(
                f"{_where(source)} has the classes {some(source.classes)}, but those of the {what} are "
                f"{some(classes)}. Use the same data at every stage."
            )
    if model.preprocessing.size != recipe.size:
        raise InputError(f"The model takes {model.preprocessing.size} px, but the recipe's size is {recipe.size}.")


def check_classes(source: SceneStore | Photos) -> None:
    """Refuses to train on photos of one class, on which any model would score 100%."""
    labels = source.geometry.label.tolist() if isinstance(source, SceneStore) else source.labels
    if len(set(labels)) == 1:
        raise InputError(
            f"{_where(source)} has photos of one class only, {source.classes[labels[0]]}, and training takes two. "
            "Give the folder that holds a subfolder for each class."
        )


def _where(source: SceneStore | Photos) -> str:
    return f"The store {source.path}" if isinstance(source, SceneStore) else str(source.root)
