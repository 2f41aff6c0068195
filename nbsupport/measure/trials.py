"""Before long work: tries the prompts and the model on a few photos, times both, and sees what is done already."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any, TypeVar

import torch
from torch import Tensor

from nbsupport.models.classifier import Classifier
from nbsupport.models.fast_passes import FastPasses
from nbsupport.photos.collection import Photos
from nbsupport.plumbing.devices import autocast, pick_precision
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.identity import identify
from nbsupport.segment import trace_photos
from nbsupport.segment.prompts import class_prompts
from nbsupport.segment.separator import Trace
from nbsupport.store import SceneStore
from nbsupport.train.fitting import check_classes
from nbsupport.train.heads import check_head

Item = TypeVar("Item")
_PHOTOS = 4
_BATCH_SIZE = 8


@dataclass(frozen=True)
class Trial:
    prompts: dict[str, str]  # by class; none if the masks are given
    traces: list[Trace]
    seconds_to_cut: float  # one photo
    seconds_to_learn: float  # from one picture
    seconds_to_classify: float  # one picture


def trial_run(photos: Photos, model: Classifier, finetuning: bool = False, **cutting: Any) -> Trial:
    """Returns what :func:`build_store` makes of four photos with the keywords ``cutting``, and how long things take.

    Photos of one class are refused, and so is a model that cannot be given a new head.
    """
    check_classes(photos)
    check_head(model, photos.classes)
    few = photos.at_most(_PHOTOS)
    traces, seconds_to_cut = _timed(trace_photos(few, range(len(few)), **cutting))
    prompts = {}
    if cutting.get("masks") is None:
        style = cutting.get("prompt", "general")
        of_classes = class_prompts(photos.classes, style, 1, cutting.get("prompts"), cutting.get("object"))
        prompts = {name: prompt for name, (prompt,) in zip(photos.classes, of_classes, strict=True)}

    size = model.preprocessing.size
    images = torch.rand(_BATCH_SIZE, 3, size, size, generator=torch.Generator().manual_seed(0)).to(model.device)
    logits_of = FastPasses(model)
    with torch.no_grad():
        _, seconds_to_classify = _timed(logits_of(images).cpu() for _ in range(3))
    seconds_to_learn = seconds_to_classify
    if finetuning:
        _, seconds_to_learn = _timed(_gradient(model, images) for _ in range(2))
    return Trial(prompts, traces, seconds_to_cut, seconds_to_learn / _BATCH_SIZE, seconds_to_classify / _BATCH_SIZE)


class StepsDone:
    """Notes which steps were finished in a folder, on its present stores, with these photos and settings.

    Only the estimate of the time goes by that. Each step decides for itself what it reuses.
    """

    def __init__(self, folder: Path, photos: Mapping[str, Photos], force: bool, settings: Any) -> None:
        self.folder, self.photos, self.force = folder, photos, force
        self.settings = identify("settings", settings=settings, photos=photos).digest

    def photos_to_cut(self) -> int:
        stores = {} if self.force else self._stores()
        seen = {split: int(store.counts().to_numpy().sum()) for split, store in stores.items()}
        return sum(max(len(photos) - seen.get(split, 0), 0) for split, photos in self.photos.items())

    def __contains__(self, step: str) -> bool:
        return not self.force and self._note(step).exists()

    def add(self, step: str) -> None:
        self._note(step).parent.mkdir(parents=True, exist_ok=True)
        self._note(step).touch()

    def _note(self, step: str) -> Path:
        identity = identify("steps", settings=self.settings, stores=self._stores())
        return self.folder / "cache" / f"steps-{identity.digest}" / step

    def _stores(self) -> dict[str, SceneStore]:
        stores = {}
        for split in self.photos:
            with suppress(InputError):  # there is none yet
                stores[split] = SceneStore(self.folder / "stores" / split)
        return stores


def _timed(items: Iterator[Item]) -> tuple[list[Item], float]:
    """Returns the items, and the seconds that one takes. The first is not timed, since it loads or warms up."""
    made = []
    moments = []
    for item in items:
        made.append(item)
        moments.append(perf_counter())
    return made, (moments[-1] - moments[0]) / (len(made) - 1) if len(made) > 1 else 0


def _gradient(model: Classifier, images: Tensor) -> Tensor:
    """Does the work of a training step, and changes no weight."""
    images = images.clone().requires_grad_()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    with autocast(model.device, pick_precision(model.device)):
        total = model(images).sum()
    return torch.autograd.grad(total, [images, *weights], allow_unused=True)[0].cpu()
