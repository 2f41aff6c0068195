"""Recombined samples, for anyone's DataLoader."""

import math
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
from nbsupport.plumbing.user_code import function_name
from nbsupport.recombine.plan import Crop, Framing, Key, Plan
from nbsupport.recombine.planner import Planner, RandomNumbers, generator_for, random_numbers
from nbsupport.recombine.render import render, steps_for
from nbsupport.recombine.settings import Recombination
from nbsupport.store.scenes import SceneStore

Request = tuple[int, int, int]  # index, draw, epoch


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

    Call :meth:`set_epoch` before each epoch; it reaches persistent workers too. A schedule of originals, as the default
    is, needs the number of ``epochs``. ``crop`` is ``random_resized`` or ``simple`` (both with a random flip), or for
    evaluation ``centre`` or ``whole``. With a crop for training, reading an epoch over and over is refused.
    ``transform`` gets the uint8 tensor, with PyTorch's, NumPy's and Python's generators seeded for that sample.
    With mixed labels, the label is a vector of class weights. ``scenes`` has each sample's index in the store, and
    ``left_out`` goes to :meth:`leave_out`.
    """

    compiled = True  # whether large samples are rendered by the compiled steps

    def __init__(
        self,
        store: SceneStore,
        recombination: Recombination | None = None,
        *,
        size: int = 224,
        crop: Crop = "random_resized",
        crop_fraction: float = 1.0,
        flip: bool | None = None,
        epochs: int | None = None,
        seed: int = 0,
        transform: Callable[[Tensor], Any] | None = None,
        left_out: np.ndarray | None = None,
    ) -> None:
        store.check_finished()
        self.store = store
        self.classes = store.classes
        self.recombination = recombination or Recombination()
        self.transform = transform
        self.epochs = checked("epochs", epochs, Count | None)
        self.seed = checked("seed", seed, Natural)
        self._framing = Framing(size, crop, crop_fraction, flip)
        steps_for(self._framing.size, self.compiled)  # loaded now, or each worker of each loader would have to
        self._epoch = torch.tensor(-1).share_memory_()  # until it is set
        self._reads = torch.tensor(0).share_memory_()  # of all workers, since set_epoch
        self.leave_out(np.empty(0, int) if left_out is None else left_out)

    def leave_out(self, scenes: np.ndarray) -> None:
        """From now on the scenes with these indices, and no others, give neither a sample nor a background."""
        self._planner = Planner(self.store, self.recombination, self._framing, self.epochs or 1, scenes)
        used = np.ones(len(self.store), bool)
        if self.recombination.misses == "drop":
            used &= self._planner.has_cutout
        used[scenes] = False
        self.scenes = np.flatnonzero(used)
        if not len(self.scenes):
            raise InputError(f"{self.store.path} has no scene to use.")

    def __len__(self) -> int:
        return len(self.scenes)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "recombination": None}  # the planner knows how to pickle it

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, recombination=state["_planner"].settings)
        self._epoch.share_memory_()  # a copy's workers must follow the copy's epoch
        self._reads.share_memory_()

    def set_epoch(self, epoch: int) -> None:
        self._check_schedule()
        self._epoch.fill_(checked("epoch", epoch, Natural))
        self._reads.zero_()

    def plan(self, index: int, draw: int = 0, epoch: int | None = None) -> Plan:
        """Returns what the sample will be, without decoding anything. ``draw`` tells repeats within an epoch apart."""
        return self._planner.plan(self._key(index, draw, epoch))

    def random_numbers(self, index: int, draw: int = 0, epoch: int | None = None) -> RandomNumbers:
        """Returns the uniform numbers from which that plan's size, position and fade are worked out."""
        return random_numbers(self._key(index, draw, epoch), self.recombination.eta)

    def sample(self, index: int, draw: int = 0, epoch: int | None = None) -> Sample:
        """Returns the sample together with its mask, its plan and the weights of its labels."""
        return self._sample(self._key(index, draw, epoch), with_mask=True)

    def __getitem__(self, index: int) -> tuple[Any, int | Tensor]:
        image_and_label = self.image_and_label(index)
        self._count_read()
        return image_and_label

    def image_and_label(self, index: int, draw: int = 0, epoch: int | None = None) -> tuple[Any, int | Tensor]:
        """Returns ``data[index]`` for any draw and epoch."""
        is_mixed = self.recombination.label == "mixed"
        sample = self._sample(self._key(index, draw, epoch), with_mask=is_mixed)
        if not is_mixed:
            return sample.image, sample.label
        target = torch.zeros(len(self.classes))
        for label, weight in sample.weights.items():
            target[label] = weight
        return sample.image, target

    def _key(self, index: int, draw: int, epoch: int | None) -> Key:
        epoch = max(int(self._epoch), 0) if epoch is None else epoch
        if epoch > 0:
            self._check_schedule()
        return self.seed, epoch, self.scenes.item(int(index)), draw

    def _sample(self, key: Key, with_mask: bool) -> Sample:
        plan = self._planner.plan(key)
        edit = self.recombination.edit_cutout
        rgba = self._edited_cutout(edit, plan.scene, key) if edit is not None and plan.paste else None
        pixels, mask = render(self.store, plan, with_mask, rgba, self.compiled)

        image = torch.from_numpy(pixels)
        if self.transform is not None:
            with seeded("transform", *key):
                image = self.transform(image)

        object_label = self.store.geometry.label.item(plan.scene)
        background_label = self.store.geometry.label.item(plan.background)
        label = background_label if self.recombination.label == "background" else object_label
        weights = {label: 1.0}
        if self.recombination.label == "mixed" and mask is not None and object_label != background_label:
            visible_share = float(mask.mean())
            weights = {object_label: visible_share, background_label: 1 - visible_share}
        return Sample(image, label, None if mask is None else torch.from_numpy(mask), weights, plan)

    def _edited_cutout(self, edit: Callable[..., Any], scene: int, key: Key) -> np.ndarray:
        """Returns what the user's function makes of a scene's cut-out: uint8 [h, w, 4]."""
        with generator_for("edit_cutout", key) as rng:
            result = edit(np.array(self.store[scene].cutout), rng)
        rgba = np.asarray(result)
        if rgba.dtype != np.uint8 or rgba.ndim != 3 or rgba.shape[2] != 4:
            given = "None" if result is None else f"{rgba.dtype} {list(rgba.shape)}"
            raise InputError(
                f"edit_cutout ({function_name(edit)}) must return uint8 [height, width, 4], with alpha last, "
                f"but gave {given} for {self.store[scene].key}."
            )
        return rgba

    def _check_schedule(self) -> None:
        """Refuses a schedule without a length. Only its first epoch is the same for any length."""
        originals = self.recombination.originals
        if self.epochs is None and isinstance(originals, str):
            raise InputError(
                f"The share of untouched photos follows the schedule {originals!r}, which needs the length of the "
                "training. Give RecombinedDataset epochs=, or a fixed share such as Recombination(originals=0.33)."
            )

    def _count_read(self) -> None:
        """Refuses a training loop that reads one epoch over and over, and so shows the same pictures in each pass."""
        self._reads += 1
        epoch = max(int(self._epoch), 0)
        # The half leaves room for a look at some batches. An epoch that was set may also be read again, to score it.
        most_passes = 2.5 if int(self._epoch) >= 0 else 1.5
        is_last_epoch = epoch + 1 >= (self.epochs or math.inf)
        if int(self._reads) / len(self) > most_passes and self._framing.training and not is_last_epoch:
            raise InputError(
                f"Epoch {epoch} of this RecombinedDataset is read again, with the same pictures. Call its "
                "set_epoch(epoch) before each pass. To evaluate on fixed pictures, give it crop='centre'."
            )
