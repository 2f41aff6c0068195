"""The pictures of an audit. A condition is one set of them, such as every cut-out in the top left cell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nbsupport.measure.bias.on_grey import GREY, GreyDataset
from nbsupport.measure.bias.studies.imagenet9 import ImageNet9
from nbsupport.measure.bias.studies.probes import PlacementProbe
from nbsupport.measure.bias.studies.study import Benchmark, Study
from nbsupport.models.classifier import Preprocessing
from nbsupport.photos.collection import Photos
from nbsupport.photos.reader import UnreadableImage
from nbsupport.recombine import Recombination, RecombinedDataset
from nbsupport.recombine.crops import Framing
from nbsupport.store import SceneStore

Item = tuple[Tensor, Tensor, str]  # uint8 [3, S, S]; bool [S, S]; why it cannot be read, or ""

_USUAL_SIZE = 224  # the input for which the width of the edge fade is given


class _SteadyDataset(RecombinedDataset):
    """Rounds as OpenCV does. The compiled steps would save little of an audit's time, and change 4% of its answers."""

    compiled = False


@dataclass(frozen=True)
class Composites:
    """Every draw of some cut-outs under one setting. Item ``i`` is draw ``i % draws`` of scene ``i // draws``."""

    name: str
    store: SceneStore
    recombination: Recombination
    scenes: np.ndarray
    draws: int
    seed: int
    left_out: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # scenes that give no background either

    def __len__(self) -> int:
        return len(self.scenes) * self.draws

    def identity_parts(self) -> dict[str, Any]:
        return {
            "store": self.store,
            "recombination": self.recombination,
            "scenes": self.scenes,
            "draws": self.draws,
            "seed": self.seed,
            **({"left_out": self.left_out} if len(self.left_out) else {}),
        }

    def view(self, preprocessing: Preprocessing) -> Preprocessing:
        """Returns the part of a model's preprocessing that the pictures depend on. Equal views share a rendering."""
        return Preprocessing(preprocessing.size, preprocessing.crop_fraction, preprocessing.squash)

    def dataset(self, view: Preprocessing) -> RecombinedDataset:
        """Returns all of the store's scenes under this condition, framed as a model with this view sees them."""
        recombination = self.recombination
        if recombination.order == "crop_paste":
            # The fade is then in the model's pixels, and at 64 px it would erase a small object.
            recombination = replace(recombination, sigma_max=recombination.sigma_max * view.size / _USUAL_SIZE)
        framing = Framing.of_model(view)
        dataset = _SteadyDataset(
            self.store,
            recombination,
            size=framing.size,
            crop=framing.crop,
            crop_fraction=framing.crop_fraction,
            seed=self.seed,
        )
        if len(self.left_out):
            dataset.leave_out(self.left_out)
        return dataset

    def pictures(self, view: Preprocessing) -> "_Rendered":
        return _Rendered(self.dataset(view), self.scenes, self.draws)


@dataclass(frozen=True)
class OnGrey(Composites):
    """The same with grey in place of each background."""

    def identity_parts(self) -> dict[str, Any]:
        return {**super().identity_parts(), "backdrop": GREY}

    def dataset(self, view: Preprocessing) -> RecombinedDataset:
        return GreyDataset(self.store, self.recombination, size=view.size, crop="whole")

    def labels(self, numbers: list[int]) -> Tensor:
        """Returns the labels of these items' cut-outs."""
        scenes = self.scenes[np.array(numbers) // self.draws]
        return torch.from_numpy(self.store.geometry.label[scenes]).long()


@dataclass(frozen=True)
class _Rendered:
    dataset: RecombinedDataset
    scenes: np.ndarray
    draws: int

    def __getitem__(self, index: int) -> Item:
        place, draw = divmod(index, self.draws)
        sample = self.dataset.sample(int(self.dataset.scenes.searchsorted(self.scenes[place])), draw)
        assert sample.mask is not None
        return sample.image, sample.mask, ""


@dataclass(frozen=True)
class RealPhotos:
    """A benchmark's photos. ImageNet-9's are cropped already, and have nine coarse classes of their own."""

    name: str
    photos: Photos
    is_imagenet9: bool = False

    def __len__(self) -> int:
        return len(self.photos)

    def identity_parts(self) -> dict[str, Any]:
        return {"name": self.name, "photos": self.photos}

    def view(self, preprocessing: Preprocessing) -> Preprocessing:
        """Returns the part of a model's preprocessing that the pictures depend on. Equal views share a reading."""
        view = replace(preprocessing, mean=(0, 0, 0), std=(1, 1, 1))
        return replace(view, crop_fraction=1, squash=True) if self.is_imagenet9 else view

    def pictures(self, view: Preprocessing) -> "_Read":
        return _Read(self.photos, view)


@dataclass(frozen=True)
class _Read:
    photos: Photos
    view: Preprocessing

    def __getitem__(self, index: int) -> Item:
        no_mask = torch.zeros(0, dtype=torch.bool)
        try:
            photo, _ = self.photos[index]
        except UnreadableImage as error:
            blank = torch.zeros(3, self.view.size, self.view.size, dtype=torch.uint8)
            return blank, no_mask, str(error)
        return self.view(photo), no_mask, ""


Condition = Composites | RealPhotos


def audited_scenes(store: SceneStore, count: int | None, max_doubt: float | None, left_out: np.ndarray) -> np.ndarray:
    """Returns up to ``count`` scenes with a cut-out, spread over the classes, of those that are not left out."""
    scenes = np.setdiff1d(store.with_cutouts(None, max_doubt), left_out)
    keys = store.column("key").take(scenes).to_pylist()
    photos = Photos(Path(), None, store.classes, keys, store.geometry.label[scenes].tolist())
    return scenes[np.isin(keys, photos.at_most(count).keys)]


def store_conditions(store: SceneStore, studies: Sequence[Study], left_out: np.ndarray) -> dict[str, Composites]:
    """Returns the studies' conditions on the store's cut-outs, by name. One that two studies share is there once."""
    conditions: dict[str, Composites] = {}
    is_checked = store.column("class_left").null_count < len(store)
    for study in studies:
        max_doubt = study.settings.max_doubt
        available = len(audited_scenes(store, study.settings.max_photos, max_doubt, left_out))
        scenes = audited_scenes(store, study.photos(available), max_doubt, left_out)
        kind = OnGrey if isinstance(study, PlacementProbe) else Composites
        for name, recombination in study.conditions().items():
            recombination = replace(recombination, max_doubt=max_doubt)
            if is_checked:  # the backgrounds that give their class away are the very ones that carry a shortcut
                recombination = replace(recombination, max_class_left=None)
            condition = kind(name, store, recombination, scenes, study.draws(name), study.settings.seed, left_out)
            if name in conditions and not _are_same(conditions[name], condition):
                raise ValueError(f"The study {study.name} and another have different conditions called {name!r}.")
            conditions[name] = condition
    return conditions


def _are_same(first: Composites, second: Composites) -> bool:
    return first.recombination == second.recombination and first.draws == second.draws and len(first) == len(second)


def benchmark_conditions(studies: Sequence[Study], folders: Mapping[str, Path]) -> list[RealPhotos]:
    """Returns a condition for each part of each benchmark among the studies. ``folders`` has them by name."""
    conditions = []
    for study in studies:
        if isinstance(study, Benchmark):
            for part, photos in study.open(folders[study.name]).items():
                conditions.append(RealPhotos(f"{study.name}_{part}", photos, is_imagenet9=isinstance(study, ImageNet9)))
    return conditions
