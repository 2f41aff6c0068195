"""The pictures of an audit. A condition is one set of them, such as every cut-out in the top left cell."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nbsupport.measure.bias.settings import AuditSettings
from nbsupport.models.classifier import Preprocessing
from nbsupport.photos.collection import Photos
from nbsupport.photos.reader import UnreadableImage
from nbsupport.recombine import Recombination, RecombinedDataset
from nbsupport.store import SceneStore

Item = tuple[Tensor, Tensor, str]  # uint8 [3, S, S]; bool [S, S]; why it cannot be read, or ""


@dataclass(frozen=True)
class Composites:
    """Every draw of some cut-outs under one setting. Item ``i`` is draw ``i % draws`` of scene ``i // draws``."""

    name: str
    store: SceneStore
    recombination: Recombination
    scenes: np.ndarray
    draws: int
    seed: int

    def __len__(self) -> int:
        return len(self.scenes) * self.draws

    def identity_parts(self) -> dict[str, Any]:
        return {
            "store": self.store,
            "recombination": self.recombination,
            "scenes": self.scenes,
            "draws": self.draws,
            "seed": self.seed,
        }

    def view(self, preprocessing: Preprocessing) -> Preprocessing:
        """Models with the same view share one rendering."""
        return Preprocessing(preprocessing.size, preprocessing.crop_fraction, preprocessing.squash)

    def pictures(self, view: Preprocessing) -> "_Rendered":
        crop: Any = "whole" if view.squash else "centre"
        how = self.recombination
        if how.order == "crop_paste":  # the fade is then in the model's pixels, and at 64 px would erase a small object
            how = replace(how, sigma_max=how.sigma_max * view.size / 224)
        data = RecombinedDataset(
            self.store, how, size=view.size, crop=crop, crop_fraction=view.crop_fraction, seed=self.seed
        )
        return _Rendered(data, self.scenes, self.draws)


@dataclass(frozen=True)
class _Rendered:
    data: RecombinedDataset
    scenes: np.ndarray
    draws: int

    def __getitem__(self, index: int) -> Item:
        sample = self.data.sample(self.scenes.item(index // self.draws), index % self.draws)
        assert sample.mask is not None
        return sample.image, sample.mask, ""


@dataclass(frozen=True)
class RealPhotos:
    """A benchmark's photos. ``uncropped`` ones are only stretched to the model's size."""

    name: str
    photos: Photos
    uncropped: bool = False

    def __len__(self) -> int:
        return len(self.photos)

    def identity_parts(self) -> dict[str, Any]:
        return {"name": self.name, "photos": self.photos}

    def view(self, preprocessing: Preprocessing) -> Preprocessing:
        view = replace(preprocessing, mean=(0, 0, 0), std=(1, 1, 1))
        return replace(view, crop_fraction=1, squash=True) if self.uncropped else view

    def pictures(self, view: Preprocessing) -> "_Read":
        return _Read(self.photos, view)


@dataclass(frozen=True)
class _Read:
    photos: Photos
    view: Preprocessing

    def __getitem__(self, index: int) -> Item:
        no_mask = torch.zeros(0, dtype=torch.bool)
        try:
            return self.view(self.photos[index][0]), no_mask, ""
        except UnreadableImage as error:
            return torch.zeros(3, self.view.size, self.view.size, dtype=torch.uint8), no_mask, str(error)


Condition = Composites | RealPhotos


def recombinations(settings: AuditSettings) -> dict[str, dict[str, Recombination]]:
    """Each study's conditions. They differ in one setting, and so share every other random draw."""
    base = Recombination(originals=0, order=settings.order)
    backgrounds = {"untouched": Recombination(originals=1), "same": replace(base, background="same"), "all": base}
    return {
        "background": backgrounds,
        "focus": {"focus": backgrounds[settings.focus_on]},
        "centre": {f"cell_{cell}": replace(base, cell=cell) for cell in range(9)},
        "size": {f"size_{factor:g}": replace(base, size="mean", size_factor=factor) for factor in settings.factors},
    }


def store_conditions(store: SceneStore, settings: AuditSettings) -> dict[str, Composites]:
    scenes, conditions = store.with_cutouts(settings.max_photos), {}
    for study, named in recombinations(settings).items():
        if study in settings.studies:
            chosen = (
                store.with_cutouts(min(settings.focus_photos or len(scenes), len(scenes)))
                if study == "focus"
                else scenes
            )
            for name, how in named.items():
                draws = 1 if study == "focus" or how.originals == 1 else settings.draws
                conditions[name] = Composites(name, store, how, chosen, draws, settings.seed)
    return conditions
