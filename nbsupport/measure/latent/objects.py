"""Each patch's latent object, for a set of photos: the index that the maps, galleries and explorer answer from."""

import math
import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from nbsupport.llb.loss import mix
from nbsupport.measure.latent.explanations import Explanation, ObjectMap
from nbsupport.models import LLB
from nbsupport.models.classifier import Classifier, Preprocessing
from nbsupport.photos.collection import Photos
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike
from nbsupport.plumbing.row_cache import Rows
from nbsupport.recombine import Recombination, RecombinedDataset
from nbsupport.recombine.crops import Framing
from nbsupport.store import SceneStore
from nbsupport.train.photo_cache import BackbonePasses, Cache, Tensors
from nbsupport.train.unseen import seen_photos, unseen_photos

_MASKS_AT_ONCE = 256


def llb_rows(model: LLB, photos: Photos, cache: Cache) -> Rows:
    """Returns a row per readable photo, with both heads' logits and features, and each patch's object."""
    passes = BackbonePasses(model.eval().backbone, photos, [model.network.tap], cache)

    @torch.no_grad()
    def batches(indices: range) -> Iterator[Tensors]:
        for batch in passes.batches(indices):
            output = model.branch(batch[f"tap_{model.network.tap}"])
            columns = {
                "label": batch["label"],
                "index": batch["index"],
                "visual_logits": batch["logits"],
                "visual_features": batch["features"],
                "branch_logits": output.logits,
                "features": output.features,
            }
            if output.assignment is not None:
                columns["objects"] = output.assignment.argmax(-1).int()
            yield columns

    return cache.rows("objects", model, photos, batches, model.device)


def _turning_weight(own_logits: Tensor, other_logits: Tensor) -> Tensor:
    """Returns the other head's least weight in the mixture at which a class draws level with this head's answer.

    The logits are [B, C], and the weights [B]. It is 1 where both heads give the same answer.
    """
    own = own_logits.softmax(1)
    other = other_logits.softmax(1)
    answer = own_logits.argmax(1, keepdim=True)
    lead = own.gather(1, answer) - own
    deficit = other - other.gather(1, answer)
    return torch.where(deficit > 0, lead / (lead + deficit), 1).amin(1)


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
        if store is not None:
            store.check_photos(photos)
        if seen_photos(photos, model.trained_on).all():  # someone has asked to look at the training split
            warnings.warn("The model was trained on all of these photos, so its answers here flatter it.", stacklevel=2)
        else:
            photos = unseen_photos(photos, model.trained_on, use="indexed")
        self.model = model
        self.photos = photos
        self.classes = model.classes
        self.store = store
        self._cache = Cache(Path(output_dir) / "cache", processes=processes)
        self._rows = llb_rows(model, photos, self._cache)
        self.labels = np.array(self._rows["label"])
        self._objects = self._rows["objects"]  # [rows, patches]
        self._object_count = model.branch.settings.objects
        self._side = math.isqrt(model.branch.patches)
        self._image = lru_cache(256)(self._read_image)
        self._answers = lru_cache(32)(self._mix_answers)

    def __len__(self) -> int:
        return len(self._rows)

    def key(self, row: int) -> str:
        return self.photos.keys[self._rows["index"].item(row)]

    def __getitem__(self, row: int) -> ObjectMap:
        return ObjectMap(
            image=self._image(row),
            objects=self._objects_of(row),
            visual_logits=torch.tensor(self._rows["visual_logits"][row]),
            branch_logits=torch.tensor(self._rows["branch_logits"][row]),
        )

    def _objects_of(self, row: int) -> np.ndarray:
        return np.array(self._objects[row]).reshape(self._side, self._side)

    def _read_image(self, row: int) -> Image.Image:
        photo, _ = self.photos[self._rows["index"].item(row)]
        return self.model.preprocessing.crop(photo)

    def features(self, rows: list[int], visual: bool) -> np.ndarray:
        """Returns the final features of some rows, [rows, D]: the backbone's if ``visual``, and else the branch's."""
        return self._rows["visual_features" if visual else "features"][rows]

    def look_at(self, image: Image.Image) -> ObjectMap:
        """Returns the map of a photo that is not in the index, which costs one pass of the model."""
        return self.explain(image).map

    def explain(self, photo: int | Image.Image) -> Explanation:
        """Returns what each object does for the answer to a row or to any photo, which costs one pass of the model."""
        if isinstance(photo, Image.Image):
            return Explanation(self.model, photo)
        image, label = self.photos[self._rows["index"].item(photo)]
        return Explanation(self.model, image, label, self._objects_of(photo))

    @cached_property
    def counts(self) -> np.ndarray:
        """How many patches of each class's photos went to each object, [classes, objects]."""
        counts = np.zeros((len(self.classes), self._object_count), np.int32)
        for piece in self._rows.pieces():
            np.add.at(counts, (self.labels[piece, None], self._objects[piece]), 1)
        return counts

    def typical_objects(self, labels: Sequence[int]) -> dict[int, int]:
        """Returns the class, among ``labels``, of each object that is typical of one.

        A class's typical objects are its most frequent ones, up to half of its patches, of those that no other of
        these classes uses more.
        """
        counts = self.counts[list(labels)]
        shares = counts / counts.sum(1, keepdims=True).clip(1)
        typical = {}
        for place, label in enumerate(labels):
            own_shares = np.where(shares.argmax(0) == place, shares[place], 0)
            ranked = np.argsort(-own_shares, kind="stable")[: np.count_nonzero(own_shares)]
            enough = np.searchsorted(own_shares[ranked].cumsum(), 0.5) + 1
            typical.update(dict.fromkeys(ranked[:enough].tolist(), label))
        return typical

    def classes_of(self, number: int) -> pd.Series:
        """Returns each class's share of an object's patches, by label, the largest first, if it has any."""
        counts = pd.Series(self.counts[:, number])
        return (counts[counts > 0] / counts.sum()).sort_values(ascending=False, kind="stable")

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per object in use, the most used first: its patches, its main class, and its share on foregrounds."""
        patches = self.counts.sum(0)
        covered, with_mask = self._mask_counts
        columns = {
            "patches": patches,
            "main_class": np.array(self.classes)[self.counts.argmax(0)],
            "class_share": self.counts.max(0) / patches.clip(1),
            "foreground": covered / np.where(with_mask > 0, with_mask, np.nan),
        }
        table = pd.DataFrame(columns).rename_axis("object")
        return table[patches > 0].sort_values("patches", ascending=False, kind="stable")

    @property
    def foreground_area(self) -> float:
        """The masks' share of all patches: what an object that is blind to them would get. NaN without a store."""
        covered, with_mask = self._mask_counts
        return covered.sum() / with_mask.sum() if with_mask.any() else np.nan

    @cached_property
    def _mask_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """For each object, how many of its patches the masks cover, and how many are in photos that have a mask."""
        covered = np.zeros(self._object_count)
        with_mask = np.zeros(self._object_count)
        if self.store is None:
            return covered, with_mask
        masks = self._mask_rows(self.store)
        for piece in masks.pieces():
            rows = np.searchsorted(self._rows["index"], masks["index"][piece])
            objects = self._objects[rows].ravel()
            covered += np.bincount(objects, weights=masks["cover"][piece].ravel(), minlength=self._object_count)
            with_mask += np.bincount(objects, minlength=self._object_count)
        return covered, with_mask

    def _mask_rows(self, store: SceneStore) -> Rows:
        """Returns a row per photo with a mask. Its ``cover`` is the share of each patch inside that, after the crop."""
        cut_out = store.table().query("ratio > 0")
        scene_of_key = dict(zip(cut_out.key, cut_out.index, strict=True))
        keys = self.photos.keys
        masked = [index for index in self._rows["index"].tolist() if keys[index] in scene_of_key]
        if not masked:
            raise InputError(f"{store.path} has no mask for any photo in {self.photos.root}. Use the same split.")
        preprocessing = self.model.preprocessing
        framing = Framing.of_model(preprocessing)
        untouched = RecombinedDataset(
            store, Recombination(originals=1), size=framing.size, crop=framing.crop, crop_fraction=framing.crop_fraction
        )

        def cover(photo: int) -> Tensor:
            mask = untouched.sample(scene_of_key[keys[photo]]).mask
            assert mask is not None
            return F.adaptive_avg_pool2d(mask[None].float(), self._side).flatten()

        def batches(indices: range) -> Iterator[Tensors]:
            already_done = int(np.searchsorted(masked, indices.start))
            for start in range(already_done, len(masked), _MASKS_AT_ONCE):
                photos = masked[start : start + _MASKS_AT_ONCE]
                yield {"cover": torch.stack([cover(photo) for photo in photos]), "index": torch.tensor(photos)}

        crop = Preprocessing(preprocessing.size, preprocessing.crop_fraction, preprocessing.squash)
        return self._cache.rows("masks", [store.fingerprint, repr(crop), self._side], self.photos, batches)

    def gallery(self, number: int, count: int = 12) -> list[tuple[int, Image.Image]]:
        """Returns random patches of an object, each as its row and its picture with a surround of one patch.

        Each is from another photo, while those last.
        """
        patches_per_photo = self._side**2
        places = np.random.default_rng(number).permutation(np.flatnonzero(self._objects.ravel() == number))
        rows = pd.Series(places // patches_per_photo)
        turn_in_photo = rows.groupby(rows).cumcount().to_numpy()
        chosen = places[turn_in_photo.argsort(kind="stable")[:count]]

        patch_size = self.model.preprocessing.size // self._side
        tiles = []
        for place in chosen.tolist():
            row, patch = divmod(place, patches_per_photo)
            y, x = divmod(patch, self._side)
            box = (x - 1) * patch_size, (y - 1) * patch_size, (x + 2) * patch_size, (y + 2) * patch_size
            tiles.append((row, self._image(row).crop(box)))
        return tiles

    @property
    def predictions(self) -> pd.DataFrame:
        """A row per photo: the backbone's answer, the mixture's at the model's alpha, and its label."""
        return self._answers(self.model.alpha)

    @cached_property
    def _heads(self) -> pd.DataFrame:
        """A row per photo: each head's own answer, and the other's weight below which the mixture keeps that answer."""
        tables = []
        for piece in self._rows.pieces():
            visual_logits = torch.tensor(self._rows["visual_logits"][piece])
            branch_logits = torch.tensor(self._rows["branch_logits"][piece])
            columns = {
                "backbone": visual_logits.argmax(1),
                "branch": branch_logits.argmax(1),
                "backbone_limit": _turning_weight(visual_logits, branch_logits),
                "branch_limit": _turning_weight(branch_logits, visual_logits),
            }
            tables.append(pd.DataFrame({name: column.numpy() for name, column in columns.items()}))
        return pd.concat(tables, ignore_index=True)

    def _mix_answers(self, alpha: float) -> pd.DataFrame:
        """Mixes only the photos on which neither head has its way, so that moving alpha is quick with many classes."""
        heads = self._heads
        keeps_backbone = (1 - alpha < heads.backbone_limit).to_numpy()
        keeps_branch = (alpha < heads.branch_limit).to_numpy()
        mixture = np.where(keeps_backbone, heads.backbone, heads.branch)
        for piece in self._rows.pieces():
            disputed = piece.start + np.flatnonzero(~keeps_backbone[piece] & ~keeps_branch[piece])
            visual_logits = torch.tensor(self._rows["visual_logits"][disputed])
            branch_logits = torch.tensor(self._rows["branch_logits"][disputed])
            mixture[disputed] = mix(visual_logits, branch_logits, alpha).argmax(1).numpy()
        return pd.DataFrame({"backbone": heads.backbone, "mixture": mixture, "label": self.labels})

    def outcomes(self, alpha: float | None = None) -> pd.DataFrame:
        """Returns a row per photo: whether the mixture is ``wrong``, and whether it is ``fixed`` or ``broken``.

        ``alpha`` is the model's by default.
        """
        answers = self._answers(self.model.alpha if alpha is None else alpha)
        was_right = answers.backbone == answers.label
        is_right = answers.mixture == answers.label
        return pd.DataFrame({"wrong": ~is_right, "fixed": is_right & ~was_right, "broken": was_right & ~is_right})

    def mistakes(self) -> pd.DataFrame:
        """Returns how many ``photos`` of a ``label`` the ``backbone`` took for each other class, the most first."""
        wrong = self.predictions.query("backbone != label")
        counts = wrong.groupby(["label", "backbone"]).size().reset_index(name="photos")
        return counts.sort_values("photos", ascending=False, kind="stable", ignore_index=True)

    def confused_pairs(self, count: int = 5) -> pd.DataFrame:
        """Returns the pairs of classes that the backbone confuses most, with its mistakes and the ``mixture``'s.

        Mistakes count both ways. Ties, and pairs without one, go by the probability that it gives the other class.
        """
        answers = self.predictions
        confusion = np.zeros((len(self.classes), len(self.classes)), np.float32)  # [label, answer]
        for piece in self._rows.pieces():
            probabilities = torch.tensor(self._rows["visual_logits"][piece]).softmax(1)
            np.add.at(confusion, self.labels[piece], probabilities.numpy())
        confusion *= 0.4 / confusion.max()  # so that the probabilities of both ways weigh less than one mistake
        np.add.at(confusion, (self.labels, answers.backbone), 1)

        present = np.unique(self.labels)
        both_ways = (confusion + confusion.T)[np.ix_(present, present)]
        remaining = np.triu(both_ways + 1, k=1)  # every pair once, and above 0 until it is taken
        pairs = []
        for _ in range(min(count, math.comb(len(present), 2))):
            place = np.unravel_index(remaining.argmax(), remaining.shape)
            remaining[place] = 0
            first, second = present[list(place)].tolist()
            of_pair = answers[answers.label.isin([first, second])]
            other_class = np.where(of_pair.label == first, second, first)
            backbone_mistakes = int((of_pair.backbone == other_class).sum())
            mixture_mistakes = int((of_pair.mixture == other_class).sum())
            pairs.append((first, second, backbone_mistakes, mixture_mistakes))
        return pd.DataFrame(pairs, columns=["first", "second", "backbone", "mixture"])
