"""Each patch's latent object, for a set of photos: the index that the maps, galleries and explorer answer from."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from nbsupport.llb.loss import mix
from nbsupport.measure.bias.conditions import Composites
from nbsupport.models import LLB
from nbsupport.models.classifier import Classifier
from nbsupport.models.vit_backbones import run_whole
from nbsupport.photos.collection import Photos
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike
from nbsupport.plumbing.row_cache import Rows
from nbsupport.recombine import Recombination
from nbsupport.store import SceneStore
from nbsupport.train.photo_cache import BackbonePasses, Cache, Tensors
from nbsupport.train.unseen import seen_photos


@dataclass(frozen=True)
class ObjectMap:
    """One photo as the model saw it. ``objects`` is [side, side]: each patch's most probable object."""

    image: Image.Image
    objects: np.ndarray
    visual_logits: Tensor
    branch_logits: Tensor

    def probabilities(self, alpha: float) -> Tensor:
        return mix(self.visual_logits, self.branch_logits, alpha).exp()


def llb_rows(model: LLB, photos: Photos, cache: Cache) -> Rows:
    """Both heads' logits and features, and each patch's object."""
    passes = BackbonePasses(model.eval().backbone, photos, [model.network.tap], cache)

    @torch.no_grad()
    def batches(indices: range) -> Iterator[Tensors]:
        for batch in passes.batches(indices):
            output = model.branch(batch[f"tap_{model.network.tap}"])
            found = {name: batch[name] for name in ("label", "index")}
            found |= {"visual_logits": batch["logits"], "visual_features": batch["features"]}
            found |= {"branch_logits": output.logits, "features": output.features}
            yield found | ({} if output.assignment is None else {"objects": output.assignment.argmax(-1).int()})

    return cache.rows("objects", model, photos, batches, model.device)


class ObjectIndex:
    """Built once per model and photos, and kept under ``output_dir``. A *row* is a readable photo's place in it.

    With a ``store`` of the same photos, it also knows how much of each object lies on foregrounds.
    """

    def __init__(
        self,
        model: Classifier,
        photos: Photos,
        output_dir: PathLike,
        store: SceneStore | None = None,
        processes: int = 1,
    ) -> None:
        if not isinstance(model, LLB) or not model.branch.settings.disconnect:
            raise InputError(f"This {model.source['name']} model has no latent objects. 05_llb trains one that has.")
        model.check_classes(photos)
        if seen := seen_photos(photos, model.trained_on).sum():
            warnings.warn(
                f"The model was trained on {seen:,} of these {len(photos):,} photos, so its answers here flatter it.",
                stacklevel=2,
            )
        self.model, self.photos, self.classes, self.store = model, photos, model.classes, store
        self._cache = Cache(Path(output_dir) / "cache", processes=processes)
        self._rows = llb_rows(model, photos, self._cache)
        self._side, self._count = math.isqrt(model.branch.patches), model.branch.settings.objects
        self.labels, self._objects = np.array(self._rows["label"]), self._rows["objects"]
        self._image = lru_cache(256)(lambda row: model.preprocessing.crop(photos[self._rows["index"].item(row)][0]))

    def __len__(self) -> int:
        return len(self._rows)

    def key(self, row: int) -> str:
        return self.photos.keys[self._rows["index"].item(row)]

    def __getitem__(self, row: int) -> ObjectMap:
        logits = (torch.tensor(self._rows[name][row]) for name in ("visual_logits", "branch_logits"))
        return ObjectMap(self._image(row), np.array(self._objects[row]).reshape(self._side, -1), *logits)

    @torch.no_grad()
    def look_at(self, image: Image.Image) -> ObjectMap:
        """The same for any other photo, which costs one pass of the model."""
        model, block = self.model, self.model.network.tap
        pixels = model.normalise(model.preprocessing(image)[None].to(model.device) / 255)
        visual = run_whole(model.network.backbone, pixels, [block])
        output = model.branch(visual.tokens[block])
        objects = output.assignment.argmax(-1).view(self._side, -1).cpu().numpy()
        return ObjectMap(model.preprocessing.crop(image), objects, visual.logits[0].cpu(), output.logits[0].cpu())

    @cached_property
    def counts(self) -> np.ndarray:
        """[classes, objects]: the patches of each class's photos that went to each object."""
        counts = np.zeros((len(self.classes), self._count), np.int32)
        for piece in self._rows.pieces():
            np.add.at(counts, (self.labels[piece, None], self._objects[piece]), 1)
        return counts

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per object in use, the most used first: its patches, its main class, and its share on foregrounds."""
        patches = self.counts.sum(0)
        columns = {
            "patches": patches,
            "main_class": np.array(self.classes)[self.counts.argmax(0)],
            "class_share": self.counts.max(0) / patches.clip(1),
            "foreground": self._foreground[0],
        }
        table = pd.DataFrame(columns).rename_axis("object")
        return table[patches > 0].sort_values("patches", ascending=False, kind="stable")

    @property
    def foreground_area(self) -> float:
        """The masks' share of all patches: what an object that is blind to them would get. NaN without a store."""
        return self._foreground[1]

    @cached_property
    def _foreground(self) -> tuple[np.ndarray, float]:
        covered, seen = np.zeros(self._count), np.zeros(self._count)
        if self.store is not None:
            cover = self._mask_rows(self.store)
            for piece in cover.pieces():
                objects = self._objects[np.searchsorted(self._rows["index"], cover["index"][piece])].ravel()
                covered += np.bincount(objects, cover["cover"][piece].ravel(), self._count)
                seen += np.bincount(objects, minlength=self._count)
        return covered / np.where(seen, seen, np.nan), covered.sum() / (seen.sum() or np.nan)

    def _mask_rows(self, store: SceneStore) -> Rows:
        """``cover``: the share of each patch that its photo's mask covers, after the model's crop."""
        table = store.table()
        scene_of = dict(zip(table.key[table.ratio > 0], table.index[table.ratio > 0], strict=True))
        masked = [index for index in self._rows["index"].tolist() if self.photos.keys[index] in scene_of]
        if not masked:
            raise InputError(f"{store.path} has no mask for any photo in {self.photos.root}. Use the same split.")
        scenes = np.array([scene_of[self.photos.keys[index]] for index in masked])
        untouched = Composites("untouched", store, Recombination(originals=1), scenes, 1, 0)
        view = untouched.view(self.model.preprocessing)
        pictures = untouched.pictures(view)

        def batches(indices: range) -> Iterator[Tensors]:
            for first in range(int(np.searchsorted(masked, indices.start)), len(masked), 256):
                numbers = range(first, min(first + 256, len(masked)))
                masks = torch.stack([pictures[number][1] for number in numbers]).float()
                cover = F.adaptive_avg_pool2d(masks, self._side).flatten(1)
                yield {"cover": cover, "index": torch.tensor(masked[first : first + 256])}

        return self._cache.rows("masks", [store.fingerprint, repr(view), self._side], self.photos, batches)

    def gallery(self, number: int, count: int = 12) -> list[tuple[int, Image.Image]]:
        """Random patches of an object, each from another photo while those last: (row, the patch and its surround)."""
        places = np.random.default_rng(number).permutation(np.flatnonzero(self._objects.ravel() == number))
        rows = pd.Series(places // self._side**2)
        found = []
        for place in places[rows.groupby(rows).cumcount().to_numpy().argsort(kind="stable")[:count]].tolist():
            row, patch = divmod(place, self._side**2)
            (y, x), step = divmod(patch, self._side), self.model.preprocessing.size // self._side
            found.append((row, self._image(row).crop(((x - 1) * step, (y - 1) * step, (x + 2) * step, (y + 2) * step))))
        return found

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row per photo: its label, the backbone's answer, and the mixture's."""
        parts = []
        for piece in self._rows.pieces():
            visual, branch = (torch.tensor(self._rows[name][piece]) for name in ("visual_logits", "branch_logits"))
            parts.append(torch.stack([visual.argmax(1), mix(visual, branch, self.model.alpha).argmax(1)], 1))
        return pd.DataFrame(torch.cat(parts).numpy(), columns=["backbone", "mixture"]).assign(label=self.labels)

    def confused_pairs(self, count: int = 5) -> pd.DataFrame:
        """The pairs of classes that the backbone confuses most, both ways, with the ``mixture``'s mistakes beside.

        Ties, and pairs without a mistake, go by the probability that the backbone gives the other class.
        """
        classes, answers = len(self.classes), self.predictions
        doubt = np.zeros((classes, classes), np.float32)
        for piece in self._rows.pieces():
            np.add.at(doubt, self.labels[piece], torch.tensor(self._rows["visual_logits"][piece]).softmax(1).numpy())
        doubt *= 0.4 / doubt.max()
        np.add.at(doubt, (self.labels, answers.backbone), 1)
        present = np.unique(self.labels)
        both_ways = np.triu((doubt + doubt.T)[np.ix_(present, present)] + 1, 1)
        pairs = []
        for _ in range(min(count, math.comb(len(present), 2))):
            place = np.unravel_index(both_ways.argmax(), both_ways.shape)
            both_ways[place], (a, b) = 0, present[list(place)].tolist()
            own = answers[answers.label.isin([a, b])]
            mistakes = {head: int((own[head] == a + b - own.label).sum()) for head in ("backbone", "mixture")}
            pairs.append({"first": a, "second": b, **mistakes})
        return pd.DataFrame(pairs, columns=["first", "second", "backbone", "mixture"])
