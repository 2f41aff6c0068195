"""What a frozen model makes of some photos, kept on disk: crops, features, and the tokens that a branch reads."""

import shutil
from collections.abc import Callable, Iterator, Sequence, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nbsupport.identity import reuse
from nbsupport.identity.parts import Identity, identify
from nbsupport.models.classifier import Classifier, Preprocessing
from nbsupport.models.fast_passes import FastPasses
from nbsupport.models.vit_backbones import run_whole
from nbsupport.photos.collection import Photos
from nbsupport.plumbing import ranks
from nbsupport.plumbing.checks import Checked, Count, Natural, NonNegative
from nbsupport.plumbing.devices import pick_workers
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import digest
from nbsupport.plumbing.launch import launch
from nbsupport.plumbing.row_cache import Rows, cached_rows, is_cached, joined_batches
from nbsupport.train import format_1
from nbsupport.train.evaluate import PhotoBatches

VERSION = 1  # of what the caches compute
Tensors = dict[str, Tensor]
Source = Sized  # photos, scenes or pictures
Batches = Callable[[range], Iterator[Tensors]]  # for the photos with these indices


@dataclass(frozen=True)
class Cache(Checked):
    """Where arrays are kept. One that only saves time is kept if it takes at most ``gigabytes``."""

    folder: Path
    gigabytes: NonNegative = 4
    batch_size: Count = 32
    workers: Natural | None = None
    processes: Count = 1

    def fits(self, size: int) -> bool:
        return size <= self.gigabytes * 1e9

    def rows(self, kind: str, about: Any, photos: Source, batches: Batches, device: torch.device | None = None) -> Rows:
        """Returns the arrays that ``batches`` gives. ``about`` is all that they depend on, besides the photos."""
        identity = self.identify(kind, about, photos)
        self.announce(identity, photos)
        return self.fill(identity, photos, batches, device)

    def identify(self, kind: str, about: Any, photos: Source) -> Identity:
        """Returns the identity of some arrays. If the first release has made them, they move to its place."""
        identity = identify(kind, VERSION, made_with=about, photos=photos)
        folder = self.place(identity)
        unnamed = [other for other in self._others(identity) if reuse.kept_parts(other) is None]
        if unnamed and not folder.exists() and not identity.unknown:
            earlier = self.folder / f"{kind}-{digest(format_1.recorded([about, photos]))}"
            if earlier in unnamed:
                earlier.rename(folder)
                reuse.keep_identity(folder, identity)
                reuse.say(f"Found the cached {kind} {format_1.NOTICE}. Delete {folder} to extract them anew.")
        return identity

    def place(self, identity: Identity) -> Path:
        return self.folder / f"{identity.step}-{identity.digest}"

    def announce(self, identity: Identity, photos: Source) -> None:
        what = f"{identity.step.replace('_', ' ')} of {len(photos):,} photos"
        if is_cached(self.place(identity), len(photos)):
            reuse.say(f"Reusing the cached {what}.")
        elif self.place(identity).exists():
            reuse.say(f"Continuing to extract the {what}.")
        elif reason := reuse.why_new(identity, self._others(identity)):
            reuse.say(f"Extracting the {what}: {reason}.")

    def _others(self, identity: Identity) -> list[Path]:
        return list(self.folder.glob(f"{identity.step}-*"))

    def fill(self, identity: Identity, photos: Source, batches: Batches, device: torch.device | None) -> Rows:
        """Returns the arrays, once all are on disk. Processes share the work if ``batches`` computes on a device."""
        folder = self.place(identity)
        all_indices = range(len(photos))
        description = f"Extracting {identity.step.replace('_', ' ')}"
        if reuse.kept_parts(folder) is None:
            reuse.keep_identity(folder, identity)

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

        def joined(start: int) -> Iterator[dict[str, np.ndarray]]:
            launch(lambda: part(ranks.rank()), torch.device(device.type), parts, count)
            yield from joined_batches([part(number) for number in range(count)], start)
            shutil.rmtree(parts)

        return cached_rows(folder, len(photos), joined, description)

    def read(
        self, photos: Photos, preprocessing: Preprocessing, device: torch.device, indices: Sequence[int]
    ) -> Iterator[Tensors]:
        """Yields ``images`` (uint8), ``label`` and ``index`` of the readable ones of these photos."""
        workers = pick_workers(device, self.workers)
        for batch in PhotoBatches(photos, preprocessing, self.batch_size, workers, indices):
            yield {"images": batch.images.to(device), "label": batch.labels, "index": batch.indices}


def crop_rows(photos: Photos, preprocessing: Preprocessing, cache: Cache) -> Rows:
    return cache.rows(
        "crops",
        preprocessing,
        photos,
        lambda indices: cache.read(photos, preprocessing, torch.device("cpu"), indices),
    )


def feature_rows(model: Classifier, photos: Photos, cache: Cache) -> Rows:
    """Returns rows of ``features``: what enters the model's head, or the output of a model without classes."""

    @torch.no_grad()
    def batches(indices: range) -> Iterator[Tensors]:
        passes = FastPasses(model)
        for batch in cache.read(photos, model.preprocessing, model.device, indices):
            images = batch.pop("images") / 255
            with passes.precision(images):
                batch["features"] = final_features(model, images).float()
            yield batch

    return cache.rows("features", model.eval(), photos, batches, model.device)


def final_features(model: Classifier, images: Tensor) -> Tensor:
    """Returns what enters the model's head, [B, width]."""
    network: Any = model.network
    if not model.classes:
        return model(images)
    if hasattr(network, "forward_head"):
        return network.forward_head(network.forward_features(model.normalise(images)), pre_logits=True).flatten(1)
    linears = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
    heads = [layer for layer in linears if layer.out_features == len(model.classes)]
    if not heads:
        raise InputError(f"{model.source['name']} has no linear head, so it has no final feature to read.")
    seen: list[Tensor] = []
    with heads[-1].register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0])):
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
        fits = cache.fits(4 * len(photos) * len(self.taps) * tokens * vit.embed_dim)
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
        first, last = np.searchsorted(rows["index"], [indices.start, indices.stop]).tolist()
        for piece in rows.pieces(self.cache.batch_size, first, last):
            outputs = ("logits", "features", *(f"tap_{block}" for block in self.taps))
            batch = {name: torch.tensor(rows[name][piece], dtype=torch.float32, device=device) for name in outputs}
            batch["label"] = torch.tensor(rows["label"][piece])
            batch["index"] = torch.tensor(rows["index"][piece])
            yield batch

    @torch.no_grad()
    def _compute(self, indices: Sequence[int]) -> Iterator[Tensors]:
        model = self.backbone
        passes = FastPasses(model)
        for batch in self.cache.read(self.photos, model.preprocessing, model.device, indices):
            images = batch.pop("images") / 255
            with passes.precision(images):
                output = run_whole(model.network, model.normalise(images), self.taps)
            for block, tokens in output.tokens.items():
                batch[f"tap_{block}"] = tokens.half() if self.half else tokens.float()
            batch["logits"] = output.logits.float()
            batch["features"] = output.features.float()
            yield batch
