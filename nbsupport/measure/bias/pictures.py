"""The pictures of an audit. A condition is one set of them, such as every cut-out in the top left cell."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset

from nbsupport.models.classifier import Preprocessing
from nbsupport.photos.collection import Photos
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import digest
from nbsupport.recombine import Recombination, RecombinedDataset
from nbsupport.recombine.dataset import Sample
from nbsupport.recombine.plan import Framing, Paste, Plan
from nbsupport.recombine.render import render
from nbsupport.store import SceneStore
from nbsupport.train.photo_cache import Cache, Tensors

_USUAL_SIZE = 224  # the input for which the width of the edge fade is given
_GREY = (128, 128, 128)


def audited_scenes(store: SceneStore, count: int | None, max_doubt: float | None, left_out: np.ndarray) -> np.ndarray:
    """Returns up to ``count`` scenes with a cut-out, spread over the classes, of those that are not left out."""
    scenes = np.setdiff1d(store.with_cutouts(None, max_doubt), left_out)
    keys = store.column("key").take(scenes).to_pylist()
    photos = Photos(Path(), None, store.classes, keys, store.geometry.label[scenes].tolist())
    return scenes[np.isin(keys, photos.at_most(count).keys)]


@dataclass(frozen=True)
class Composites:
    """Every draw of some cut-outs under one setting. Picture ``i`` is draw ``i % draws`` of scene ``i // draws``."""

    name: str
    store: SceneStore
    recombination: Recombination
    scenes: np.ndarray
    draws: int = 1
    seed: int = 0
    left_out: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # scenes that give no background either
    on_grey: bool = False  # with grey in place of each background

    def __len__(self) -> int:
        return len(self.scenes) * self.draws

    def items(self) -> pd.DataFrame:
        """Returns a row per picture, with its ``key``, ``label``, ``class`` and ``draw``."""
        scenes = self.scenes.repeat(self.draws)
        keys = self.store.column("key").take(scenes).to_pylist()
        return _items(keys, self.store.geometry.label[scenes], self.store.classes, self.draws)

    def view(self, preprocessing: Preprocessing) -> Preprocessing:
        """Returns the part of a model's preprocessing that the pictures depend on. Equal views share a rendering."""
        return Preprocessing(preprocessing.size, preprocessing.crop_fraction, preprocessing.squash)

    def dataset(self, view: Preprocessing) -> RecombinedDataset:
        """Returns all of the store's scenes under this condition, framed as a model with this view sees them."""
        recombination = self.recombination
        if self.on_grey:
            return _GreyDataset(self.store, recombination, size=view.size, crop="whole")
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

    def batches(self, view: Preprocessing, indices: range, cache: Cache, device: torch.device) -> Iterable[Tensors]:
        """Returns the ``images`` (uint8), ``masks``, ``label`` and ``index`` of these pictures, batch by batch."""
        return cache.loader(_Rendered(self.dataset(view), self.scenes, self.draws), view.size, indices, device)


class _SteadyDataset(RecombinedDataset):
    """Rounds as OpenCV does. The compiled steps would save little of an audit's time, and change 4% of its answers."""

    compiled = False


@dataclass(frozen=True)
class _Rendered(Dataset):
    dataset: RecombinedDataset
    scenes: np.ndarray
    draws: int

    def __getitem__(self, index: int) -> dict[str, Any]:
        place, draw = divmod(index, self.draws)
        scene = self.scenes[place]
        sample = self.dataset.sample(int(self.dataset.scenes.searchsorted(scene)), draw)
        label = self.dataset.store.geometry.label.item(scene)
        return {"images": sample.image, "masks": sample.mask, "label": label, "index": index}


@dataclass(frozen=True)
class RealPhotos:
    """A benchmark's photos, with the methods of :class:`Composites`."""

    name: str
    photos: Photos
    is_imagenet9: bool = False  # its photos are cropped already, and have nine coarse classes of their own

    def __len__(self) -> int:
        return len(self.photos)

    def items(self) -> pd.DataFrame:
        return _items(self.photos.keys, np.array(self.photos.labels), self.photos.classes, draws=1)

    def view(self, preprocessing: Preprocessing) -> Preprocessing:
        view = replace(preprocessing, mean=(0, 0, 0), std=(1, 1, 1))
        return replace(view, crop_fraction=1, squash=True) if self.is_imagenet9 else view

    def batches(self, view: Preprocessing, indices: range, cache: Cache, device: torch.device) -> Iterable[Tensors]:
        """Photos that cannot be read are left out, with a warning. There are no masks."""
        for batch in cache.read(self.photos, view, device, indices):
            yield {"images": batch.images, "label": batch.labels, "index": batch.indices}


@dataclass(frozen=True)
class Swapped:
    """The backgrounds of some scenes: alone, or each with the object of another scene."""

    name: str
    store: SceneStore
    backgrounds: list[int]
    objects: list[int] | None

    def __len__(self) -> int:
        return len(self.backgrounds)

    def view(self, preprocessing: Preprocessing) -> Preprocessing:
        return Preprocessing(preprocessing.size, preprocessing.crop_fraction, preprocessing.squash)

    def batches(self, view: Preprocessing, indices: range, cache: Cache, device: torch.device) -> Iterable[Tensors]:
        return cache.loader(_RenderedSwaps(self, view), view.size, indices, device)

    def identity_parts(self) -> dict[str, object]:
        return {"store": self.store, "scenes": digest([self.backgrounds, self.objects])}


@dataclass(frozen=True)
class _RenderedSwaps(Dataset):
    swapped: Swapped
    view: Preprocessing

    def __getitem__(self, index: int) -> dict[str, Any]:
        store, backgrounds, objects = self.swapped.store, self.swapped.backgrounds, self.swapped.objects
        image = swapped_picture(store, self.view, backgrounds[index], objects[index] if objects else None)
        return {"images": image, "index": index}


def swapped_picture(store: SceneStore, view: Preprocessing, background: int, scene: int | None) -> Tensor:
    """Returns a background with the object of ``scene``, at the place and size that it has in its own photo."""
    framing = Framing.of_model(view)
    window = framing.window(*store.geometry.size(background), key=())
    plan = Plan(background, background, not store.is_empty[background], None, window, framing.size, flip=False)
    if scene is not None and not store.is_empty[scene]:
        window_left, window_top, window_right, window_bottom = framing.window(*store.geometry.size(scene), key=())
        across = framing.size / (window_right - window_left)
        down = framing.size / (window_bottom - window_top)
        left, top, right, bottom = store.geometry.box(scene)
        paste = Paste(
            left=round((left - window_left) * across),
            top=round((top - window_top) * down),
            width=max(round((right - left) * across), 1),
            height=max(round((bottom - top) * down), 1),
            sigma=2 * framing.size / _USUAL_SIZE,
            after_crop=True,
        )
        plan = replace(plan, scene=scene, paste=paste)
    pixels, _ = render(store, plan, compiled=False)
    return torch.from_numpy(pixels)


Condition = Composites | RealPhotos | Swapped


def _items(keys: list[str], labels: np.ndarray, classes: list[str], draws: int) -> pd.DataFrame:
    draw = np.arange(len(keys)) % draws
    return pd.DataFrame({"key": keys, "label": labels, "class": np.array(classes)[labels], "draw": draw})


@dataclass(frozen=True)
class Place:
    """An ``edit_plan`` that centres the cut-out's box at (``x``, ``y``), with its longer side ``side`` long.

    All three are shares of the picture's side.
    """

    side: float
    x: float = 0.5
    y: float = 0.5

    def __call__(self, plan: Plan, store: SceneStore, rng: np.random.Generator) -> Plan:
        left, top, right, bottom = box = store.geometry.box(plan.scene)
        scale = int(self.side * plan.size) / max(right - left, bottom - top)
        # No fade, which would take more from a small object than from a large one.
        return replace(plan, paste=_centred(box, scale, self.x * plan.size, self.y * plan.size, sigma=0))


class _GreyDataset(RecombinedDataset):
    """Its :meth:`sample` has grey in place of the plan's background.

    On a photo's background, an object in the centre hides what is left of that photo's own object, and a large one
    hides more than a small one. A model would gain from both without minding place or size. Grey has nothing to hide.
    """

    def sample(self, index: int, draw: int = 0, epoch: int | None = None) -> Sample:
        plan = self.plan(index, draw, epoch)
        scene = self.store[plan.scene]
        cutout, paste = scene.cutout, plan.paste
        assert cutout is not None and paste is not None
        layer = Image.new("RGBA", (plan.size, plan.size))
        layer.paste(cutout.resize((paste.width, paste.height), Image.Resampling.BILINEAR), (paste.left, paste.top))
        picture = Image.new("RGB", layer.size, _GREY)
        picture.paste(layer, mask=layer)

        image = torch.from_numpy(np.array(picture)).permute(2, 0, 1).contiguous()
        mask = torch.from_numpy(np.array(layer.getchannel("A")) > 127)
        return Sample(image, scene.label, mask, {scene.label: 1.0}, plan)


def placed_by_hand(
    store: SceneStore, preprocessing: Preprocessing, cutout: int, background: int, x: float, y: float, area: float
) -> tuple[Tensor, Tensor]:
    """Returns the image and mask of ``cutout`` on ``background``, centred at (``x``, ``y``) and covering ``area``.

    All three are shares of the model's input.
    """
    for scene in (cutout, background):
        if store[scene].miss:
            raise InputError(f"{store[scene].key} has neither cut-out nor background: {store[scene].miss}.")
    framing = Framing.of_model(preprocessing)
    size, geometry = framing.size, store.geometry
    mask_pixels = geometry.ratio.item(cutout) * math.prod(geometry.size(cutout))
    scale = size * math.sqrt(area / mask_pixels)
    paste = _centred(geometry.box(cutout), scale, x * size, y * size, sigma=2 * size / _USUAL_SIZE)
    window = framing.window(*geometry.size(background), key=())
    plan = Plan(cutout, background, infilled=True, paste=paste, window=window, size=size, flip=False)
    image, mask = map(torch.from_numpy, render(store, plan, with_mask=True))
    return image, mask


def _centred(box: tuple[int, ...], scale: float, x: float, y: float, sigma: float) -> Paste:
    """Returns the paste that scales a cut-out's box and centres it on the pixel (``x``, ``y``)."""
    left, top, right, bottom = box
    width = max(1, round((right - left) * scale))
    height = max(1, round((bottom - top) * scale))
    return Paste(
        left=round(x - width / 2), top=round(y - height / 2), width=width, height=height, sigma=sigma, after_crop=True
    )
