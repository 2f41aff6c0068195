"""Recombined samples, for anyone's DataLoader."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from nbsupport.plumbing.checks import Count, Natural, checked
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.seeds import seeded
from nbsupport.recombine.crops import Crop, Framing
from nbsupport.recombine.plan import Plan, Planner
from nbsupport.recombine.render import render
from nbsupport.recombine.settings import Recombination
from nbsupport.store.scenes import SceneStore


@dataclass(frozen=True)
class Sample:
    """``image`` is uint8 [3, size, size] before any transform; ``mask`` is bool [size, size], or None for a miss."""

    image: Tensor
    label: int
    mask: Tensor | None
    weights: dict[int, float]  # label -> its share of the target
    plan: Plan


class RecombinedDataset(Dataset):
    """One sample per scene: ``data[i]`` is (uint8 [3, size, size], label), and depends on the seed and epoch alone.

    Call :meth:`set_epoch` before each of the ``epochs`` epochs; it reaches persistent workers too. ``crop`` is
    ``random_resized`` or ``simple`` (both with a random flip), or for evaluation ``centre`` or ``whole``.
    ``transform`` gets the uint8 tensor, with PyTorch's, NumPy's and Python's generators seeded for that sample.
    With mixed labels, the label is a vector of class weights.
    """

    def __init__(
        self,
        store: SceneStore,
        recombination: Recombination | None = None,
        *,
        size: int = 224,
        crop: Crop = "random_resized",
        crop_fraction: float = 1.0,
        flip: bool | None = None,
        epochs: int = 300,
        seed: int = 0,
        transform: Callable[[Tensor], Any] | None = None,
    ) -> None:
        self.store, self.classes, self.transform = store, store.classes, transform
        self.recombination = recombination or Recombination()
        self.epochs, self.seed = checked("epochs", epochs, Count), checked("seed", seed, Natural)
        self._framing = Framing(size, crop, crop_fraction, flip)
        self._planner = Planner(store, self.recombination, self._framing, self.epochs, self.seed)
        dropping = self.recombination.misses == "drop"
        self._scenes = np.flatnonzero(store.geometry.ratio > 0) if dropping else np.arange(len(store))
        if not len(self._scenes):
            raise InputError(f"{store.path} has no scene to use.")
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()

    def __len__(self) -> int:
        return len(self._scenes)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._epoch.share_memory_()  # a copy's workers must follow the copy's epoch

    def _leave_out(self, scenes: np.ndarray) -> None:
        """From now on these scenes give neither a sample nor a background."""
        self._scenes = np.setdiff1d(self._scenes, scenes)
        self._planner = Planner(self.store, self.recombination, self._framing, self.epochs, self.seed, scenes)

    def set_epoch(self, epoch: int) -> None:
        self._epoch.fill_(checked("epoch", epoch, Natural))

    def plan(self, index: int, draw: int = 0, epoch: int | None = None) -> Plan:
        """What the sample will be, without decoding anything. ``draw`` tells repeats within an epoch apart."""
        return self._planner.plan(int(self._epoch) if epoch is None else epoch, self._scenes.item(int(index)), draw)

    def sample(self, index: int, draw: int = 0, epoch: int | None = None) -> Sample:
        return self._sample(index, draw, epoch, with_mask=True)

    def __getitem__(self, index: int) -> tuple[Any, int | Tensor]:
        return self._pair(index, 0, None)

    def _pair(self, index: int, draw: int, epoch: int | None) -> tuple[Any, int | Tensor]:
        mixed = self.recombination.label == "mixed"
        sample = self._sample(index, draw, epoch, with_mask=mixed)
        if not mixed:
            return sample.image, sample.label
        target = torch.zeros(len(self.classes))
        target[list(sample.weights)] = torch.tensor(list(sample.weights.values()))
        return sample.image, target

    def _sample(self, index: int, draw: int, epoch: int | None, with_mask: bool) -> Sample:
        epoch = int(self._epoch) if epoch is None else epoch
        plan = self.plan(index, draw, epoch)
        pixels, mask = render(self.store, plan, with_mask)
        image = torch.from_numpy(pixels)
        if self.transform is not None:
            with seeded("transform", self.seed, epoch, plan.scene, draw):
                image = self.transform(image)
        front, behind = self.store.geometry.label.item(plan.scene), self.store.geometry.label.item(plan.background)
        label = behind if self.recombination.label == "background" else front
        weights = {label: 1.0}
        if self.recombination.label == "mixed" and mask is not None and front != behind:
            weights = {front: float(mask.mean()), behind: 1 - float(mask.mean())}
        return Sample(image, label, None if mask is None else torch.from_numpy(mask), weights, plan)
