"""Runs a frozen model over photos, and keeps the arrays that it makes on disk."""

import shutil
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from nbsupport.models.classifier import Classifier, Preprocessing
from nbsupport.models.fast_passes import FastPasses
from nbsupport.models.llb_model import run_whole
from nbsupport.models.repairs import linear_heads
from nbsupport.photos.collection import Photos
from nbsupport.photos.reader import UnreadableImage
from nbsupport.plumbing import ranks
from nbsupport.plumbing.checks import Checked, Count, Natural, NonNegative
from nbsupport.plumbing.devices import pick_workers
from nbsupport.plumbing.errors import InputError, some
from nbsupport.plumbing.identity import Identity, identify
from nbsupport.plumbing.ranks import launch
from nbsupport.plumbing.reuse import keep_identity, kept_parts, say, why_new
from nbsupport.plumbing.row_cache import Rows, cached_rows, is_cached, joined_batches

VERSION = 1  # of what the caches compute
_PIXELS_ON_A_CPU = 8 * 224**2  # of a batch. A larger one gets fresh memory at each layer, which takes a sixth longer
Tensors = dict[str, Tensor]
Batches = Callable[[range], Iterator[Tensors]]  # for the photos with these indices


class Batch(NamedTuple):
    images: Tensor  # uint8 [B, 3, size, size]
    labels: Tensor
    indices: Tensor  # into the photos


@dataclass
class _Preprocessed(Dataset):
    photos: Photos
    preprocessing: Preprocessing

    def __getitem__(self, index: int) -> tuple[Tensor, int, int, str]:
        try:
            image, label = self.photos[index]
        except UnreadableImage as error:
            size = self.preprocessing.size
            return torch.zeros(3, size, size, dtype=torch.uint8), -1, index, str(error)
        return self.preprocessing(image), label, index, ""


def photo_batches(
    photos: Photos, preprocessing: Preprocessing, batch_size: int, workers: int, indices: Sequence[int]
) -> Iterator[Batch]:
    """Yields every readable photo of ``indices``, once and in order. The others are named in one warning."""
    loader = DataLoader(_Preprocessed(photos, preprocessing), batch_size, sampler=indices, num_workers=workers)
    unreadable: list[str] = []
    for images, labels, numbers, errors in loader:
        unreadable += filter(None, errors)
        readable = labels >= 0
        if readable.any():
            yield Batch(images[readable], labels[readable], numbers[readable])
    if len(unreadable) == len(photos):
        raise InputError(f"None of the photos in {photos.root} can be read. {unreadable[0]}")
    if unreadable:
        warnings.warn(f"{len(unreadable)} photos are left out. {some(unreadable)}", stacklevel=2)


@torch.no_grad()
def infer(
    model: Classifier, batches: Iterable[Batch], compute: Callable[[Tensor], Tensors], exact: bool = False
) -> Iterator[Tensors]:
    """Yields each batch's ``label`` and ``index``, and what ``compute`` makes of its images, which are in [0, 1].

    Unless ``exact``, that runs in 16 bits if the outputs of ``model`` stay the same.
    """
    passes = FastPasses(model)
    for batch in batches:
        images = batch.images.to(model.device) / 255
        with nullcontext() if exact else passes.precision(images):
            outputs = compute(images)
        yield {"label": batch.labels, "index": batch.indices, **outputs}


@dataclass(frozen=True)
class Cache(Checked):
    """Where arrays are kept. Tokens that only save time are kept if they take at most ``gigabytes``."""

    folder: Path
    gigabytes: NonNegative = 4
    batch_size: Count = 32
    workers: Natural | None = None
    processes: Count = 1

    def identify(self, kind: str, about: Any, photos: Sized) -> Identity:
        """Returns the identity of some arrays. ``about`` is all that they depend on, besides the photos or scenes."""
        return identify(kind, VERSION, made_with=about, photos=photos)

    def place(self, identity: Identity) -> Path:
        return self.folder / f"{identity.step}-{identity.digest}"

    def rows(self, kind: str, about: Any, photos: Sized, batches: Batches, device: torch.device | None = None) -> Rows:
        """Returns the arrays that ``batches`` gives, and says whether they are reused, or why not."""
        identity = self.identify(kind, about, photos)
        self.announce(identity, photos)
        return self.fill(identity, photos, batches, device)

    def announce(self, identity: Identity, photos: Sized) -> None:
        what = f"{identity.step.replace('_', ' ')} of {len(photos):,} photos"
        if is_cached(self.place(identity), len(photos)):
            say(f"Reusing the cached {what}.")
        elif self.place(identity).exists():
            say(f"Continuing to extract the {what}.")
        elif reason := why_new(identity, list(self.folder.glob(f"{identity.step}-*"))):
            say(f"Extracting the {what}: {reason}.")

    def fill(self, identity: Identity, photos: Sized, batches: Batches, device: torch.device | None) -> Rows:
        """Returns the arrays, once all are on disk. Processes share the work if ``batches`` computes on a device."""
        folder = self.place(identity)
        all_indices = range(len(photos))
        description = f"Extracting {identity.step.replace('_', ' ')}"
        if kept_parts(folder) is None:
            keep_identity(folder, identity)

        def extract(place: Path, indices: range) -> Rows:
            def arrays(start: int) -> Iterator[dict[str, np.ndarray]]:
                for batch in batches(range(max(start, indices.start), indices.stop)):
                    yield {name: tensor.cpu().numpy() for name, tensor in batch.items()}

            return cached_rows(place, indices.stop, arrays, description)

        if self.processes == 1 or device is None or ranks.joined() or is_cached(folder, len(photos)):
            return extract(folder, all_indices)
        parts = folder / "parts"
        count = self.processes

        def part(number: int) -> Rows:
            return extract(parts / f"{number}-of-{count}", ranks.share(all_indices, number, count))

        def from_all_parts(start: int) -> Iterator[dict[str, np.ndarray]]:
            launch(lambda: part(ranks.rank()), torch.device(device.type), parts, count)
            yield from joined_batches([part(number) for number in range(count)], start)
            shutil.rmtree(parts)

        return cached_rows(folder, len(photos), from_all_parts, description)

    def pictures_at_once(self, side: int, device: torch.device) -> int:
        return min(self.batch_size, max(_PIXELS_ON_A_CPU // side**2, 1)) if device.type == "cpu" else self.batch_size

    def loader(self, pictures: Dataset, side: int, indices: range, device: torch.device) -> DataLoader:
        workers = pick_workers(device, self.workers)
        return DataLoader(pictures, self.pictures_at_once(side, device), sampler=indices, num_workers=workers)

    def read(
        self, photos: Photos, preprocessing: Preprocessing, device: torch.device, indices: Sequence[int]
    ) -> Iterator[Batch]:
        batch_size = self.pictures_at_once(preprocessing.size, device)
        return photo_batches(photos, preprocessing, batch_size, pick_workers(device, self.workers), indices)

    def infer(
        self, model: Classifier, photos: Photos, compute: Callable[[Tensor], Tensors], indices: Sequence[int]
    ) -> Iterator[Tensors]:
        """Runs :func:`infer` on these photos, through the model's own preprocessing."""
        return infer(model, self.read(photos, model.preprocessing, model.device, indices), compute)


def feature_rows(model: Classifier, photos: Photos, cache: Cache) -> Rows:
    """Returns rows of ``features``: what enters the model's head, or the output of a model without classes."""

    def batches(indices: range) -> Iterator[Tensors]:
        return cache.infer(model, photos, lambda images: {"features": final_features(model, images).float()}, indices)

    return cache.rows("features", model.eval(), photos, batches, model.device)


def final_features(model: Classifier, images: Tensor) -> Tensor:
    """Returns what enters the model's head, [B, width]."""
    network: Any = model.network
    if not model.classes:
        return model(images)
    if hasattr(network, "forward_head"):
        return network.forward_head(network.forward_features(model.normalise(images)), pre_logits=True).flatten(1)
    seen: list[Tensor] = []
    with linear_heads(model)[0].register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0])):
        model(images)
    return seen[-1].flatten(1)


class BackbonePasses:
    """A backbone's ``tap_<block>``, ``logits`` and ``features`` for some photos: from the cache, if they fit it.

    The tokens are kept in float32. ``half`` keeps them in float16, whatever their size.
    """

    def __init__(self, backbone: Classifier, photos: Photos, taps: Sequence[int], cache: Cache, half: bool = False):
        self.backbone, self.photos, self.cache, self.half = backbone, photos, cache, half
        self.taps = sorted(set(taps))
        vit: Any = backbone.network
        tokens = (backbone.preprocessing.size // vit.patch_embed.patch_size[0]) ** 2 + vit.num_prefix_tokens
        self._identity = cache.identify("tokens", [backbone, self.taps, half], photos)
        self._rows: Rows | None = None
        fits = 4 * len(photos) * len(self.taps) * tokens * vit.embed_dim <= cache.gigabytes * 1e9
        self.kept = half or fits or cache.place(self._identity).exists()

    def rows(self) -> Rows:
        if self._rows is None:
            self.cache.announce(self._identity, self.photos)
            self._rows = self.cache.fill(self._identity, self.photos, self._compute, self.backbone.device)
        return self._rows

    def own_share(self) -> Iterator[Tensors]:
        """Returns the batches of this rank's share of the photos, in the order that is read fastest."""
        indices = range(len(self.photos))
        if self.kept or not indices:
            return self.batches(ranks.share(indices))
        return self._compute(ranks.share(self.photos.reading_order(indices)))

    def batches(self, indices: range) -> Iterator[Tensors]:
        if not len(self.photos):
            return
        if not self.kept:
            yield from self._compute(indices)
            return
        rows = self.rows()
        device = self.backbone.device
        outputs = ("logits", "features", *(f"tap_{block}" for block in self.taps))
        first, last = np.searchsorted(rows["index"], [indices.start, indices.stop]).tolist()
        for piece in rows.pieces(self.cache.batch_size, first, last):
            batch = {name: torch.tensor(rows[name][piece], dtype=torch.float32, device=device) for name in outputs}
            yield batch | {name: torch.tensor(rows[name][piece]) for name in ("label", "index")}

    def _compute(self, indices: Sequence[int]) -> Iterator[Tensors]:
        return self.cache.infer(self.backbone, self.photos, self._outputs, indices)

    def _outputs(self, images: Tensor) -> Tensors:
        output = run_whole(self.backbone.network, self.backbone.normalise(images), self.taps)
        dtype = torch.float16 if self.half else torch.float32
        taps = {f"tap_{block}": tokens.to(dtype) for block, tokens in output.tokens.items()}
        return {**taps, "logits": output.logits.float(), "features": output.features.float()}
