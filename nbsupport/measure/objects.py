"""LLB's latent objects: what each does for one photo's answer, and an index of them over many photos."""

import math
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from nbsupport.llb.branch import Branch, branch_losses, mix
from nbsupport.llb.muting import BranchPass, log_odds
from nbsupport.models import LLB
from nbsupport.models.classifier import Classifier, Preprocessing
from nbsupport.models.llb_model import run_whole
from nbsupport.photos.collection import Photos
from nbsupport.photos.reader import MAX_PIXELS
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike
from nbsupport.plumbing.reuse import say
from nbsupport.plumbing.row_cache import Rows
from nbsupport.plumbing.seeds import seeded
from nbsupport.recombine import Recombination, RecombinedDataset
from nbsupport.recombine.plan import Framing
from nbsupport.store import SceneStore
from nbsupport.train.photo_cache import BackbonePasses, Cache, Tensors
from nbsupport.train.samples import seen_photos, unseen_photos

_MASKS_AT_ONCE = 256


@dataclass(frozen=True)
class ObjectMap:
    """One photo as the model saw it. ``objects`` is [side, side]: each patch's most probable object."""

    image: Image.Image
    objects: np.ndarray
    visual_logits: Tensor
    branch_logits: Tensor

    def probabilities(self, alpha: float) -> Tensor:
        """Returns the mixture's probability of each class."""
        return mix(self.visual_logits, self.branch_logits, alpha).exp()

    def agrees_with(self, other: "ObjectMap") -> bool:
        """Returns whether both heads give the same answers in the other map, and probabilities within 0.1."""
        for alpha in (0, 1):
            ours, theirs = self.probabilities(alpha), other.probabilities(alpha)
            if ours.argmax() != theirs.argmax() or (ours - theirs).abs().max() > 0.1:
                return False
        return True


class Explanation:
    """A photo's pass through an LLB model, in which objects can be *muted*: their patches are left out of the branch.

    ``label`` is the true class, if it is known. ``objects`` takes the place of this pass's own map, which may differ
    in a patch or two from an index that was computed in 16 bits.
    """

    def __init__(
        self, model: LLB, photo: Image.Image, label: int | None = None, objects: np.ndarray | None = None
    ) -> None:
        if model.preprocessing.resize**2 * max(photo.size) / min(photo.size) > MAX_PIXELS:
            raise InputError(f"A photo of {photo.width} x {photo.height} pixels is too narrow. Crop it first.")
        self.model = model
        self.photo = photo
        self.label = label
        image = model.preprocessing.crop(photo)
        pixels = torch.tensor(np.asarray(image)).permute(2, 0, 1)[None].to(model.device) / 255
        tap = model.network.tap
        with torch.no_grad():
            visual = run_whole(model.network.backbone, model.normalise(pixels), [tap])
        self._pass = BranchPass(model.branch, visual.tokens[tap])
        if objects is None:
            side = math.isqrt(model.branch.patches)
            objects = self._pass.objects.view(side, side).numpy()
        self.map = ObjectMap(image, objects, visual.logits[0].cpu(), self._pass.logits)
        if self.map.probabilities(0.5).isnan().any():
            raise InputError(
                "The model's logits for this photo are not finite, so there is no answer to explain. "
                "Check its weights, and the mean and std of its preprocessing."
            )
        self._slopes = lru_cache(16)(self._pass.slopes)
        self._logits_without: dict[frozenset[int], Tensor] = {frozenset(): self._pass.logits}

    @property
    def answer(self) -> int:
        """The mixture's class, at the model's alpha and with nothing muted."""
        return int(self.map.probabilities(self.model.alpha).argmax())

    @property
    def seen(self) -> tuple[float, float]:
        """The shares of the photo's width and of its height that the model's centre crop keeps."""
        preprocessing = self.model.preprocessing
        kept = preprocessing.size / preprocessing.resize
        if preprocessing.squash:
            return kept, kept
        short_side = min(self.photo.size)
        return kept * short_side / self.photo.width, kept * short_side / self.photo.height

    @property
    def can_mute(self) -> bool:
        """Whether the branch works without some patches. A subclass with a ``forward`` of its own may not."""
        return self._pass.can_mute

    def muted(self, numbers: Collection[int]) -> ObjectMap:
        """Returns the map with the branch's logits when these objects are muted. The backbone's stay as they are."""
        present = frozenset(numbers).intersection(self.map.objects.flat)
        if present not in self._logits_without:
            is_muted = np.isin(self.map.objects.ravel(), list(present))
            self._logits_without[present] = self._pass.logits_without(torch.from_numpy(is_muted))
        return replace(self.map, branch_logits=self._logits_without[present])

    def effects(self, label: int | None = None, measure: int = 0) -> pd.DataFrame:
        """Returns a row per object in the photo, the strongest first, with its ``patches`` and its ``effect``.

        The effect is how far the branch's log-odds of ``label``, by default the answer, fall when that object alone is
        muted. It is ``measured`` once the object has been muted, and until then estimated from a gradient, or NaN for a
        subclass of ``Branch``. ``measure`` first mutes so many of the strongest that were not, at a pass each.
        """
        label = self.answer if label is None else label
        table = self._effects(label)
        if not measure:
            return table
        for number in table.index[~table.measured][:measure]:
            self.muted([number])
        return self._effects(label)

    def _effects(self, label: int) -> pd.DataFrame:
        patches = pd.Series(self._slopes(label).numpy(), dtype=float).groupby(self.map.objects.ravel())
        # The tokens that are left share the attention of the muted ones, so a large object counts for more.
        left = 1 - patches.size() / (1 + self.map.objects.size)
        estimate = patches.sum(min_count=1) / left
        table = pd.DataFrame({"patches": patches.size(), "effect": estimate}).rename_axis("object")
        table["measured"] = [frozenset([number]) in self._logits_without for number in table.index]
        if table.measured.any():
            without = torch.stack([self._logits_without[frozenset([number])] for number in table.index[table.measured]])
            fall = log_odds(self.map.branch_logits, label) - log_odds(without, label)
            table.loc[table.measured, "effect"] = fall.numpy()
        return table.sort_values(["effect", "patches"], key=abs, ascending=False, kind="stable")


class SampleObjects(NamedTuple):
    images: list[Image.Image]  # as the ViT saw them
    tokens: np.ndarray  # [photos, P, D], the patches at the tap
    objects: np.ndarray  # [photos, side, side]
    untrained: np.ndarray  # the same, before training


def sample_objects(vit: Classifier, photos: Photos, objects: int = 12, steps: int = 30) -> SampleObjects:
    """Trains a one-block branch to classify a few photos, all in one batch, and returns its objects on those photos."""
    with seeded("sample branch"):
        model = LLB(vit, objects=objects, blocks=1, entry_blocks=0)
    branch: Branch = model.branch
    pictures = [photos[index][0] for index in range(len(photos))]
    images = [model.preprocessing.crop(picture) for picture in pictures]
    tokens = model.tokens(torch.stack([model.preprocessing(picture) for picture in pictures]).to(model.device) / 255)
    patches = tokens[:, -branch.patches :]
    side = math.isqrt(branch.patches)

    def assigned() -> np.ndarray:
        return branch.assign(patches).argmax(-1).view(-1, side, side).cpu().numpy()

    untrained = assigned()
    optimizer = torch.optim.Adam(branch.parameters(), 3e-3)
    for _ in range(steps):
        optimizer.zero_grad()
        branch_losses(branch(tokens), torch.tensor(photos.labels).to(model.device), branch.settings)["loss"].backward()
        optimizer.step()
    return SampleObjects(images, patches.cpu().numpy(), assigned(), untrained)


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


class ObjectIndex:
    """Built once per model and photos, and kept under ``output_dir``. A *row* is a readable photo's place in it.

    With a ``store`` of the same photos, it also knows how much of each object lies on foregrounds. A store that has no
    mask for any of them is left aside, and ``store`` is then None.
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
        given = photos
        if seen_photos(photos, model.trained_on).all():  # someone has asked to look at the training split
            warnings.warn("The model was trained on all of these photos, so its answers here flatter it.", stacklevel=2)
        else:
            photos = unseen_photos(photos, model.trained_on, use="indexed")
        if store is not None and not _has_masks(store, photos):
            say(f"{store.path} has no mask for these photos, so the objects are not compared with masks.")
            store = None
        if store is not None:
            store.check_photos(given)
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

    def features(self, rows: list[int], visual: bool = False) -> np.ndarray:
        """Returns the final features of some rows, [rows, D]: the backbone's if ``visual``, and else the branch's."""
        return self._rows["visual_features" if visual else "features"][rows]

    def first_photos(self, labels: Sequence[int], each: int) -> pd.DataFrame:
        """Returns the ``row`` and the :attr:`predictions` of the first photos of some classes, class by class."""
        rows = np.concatenate([np.flatnonzero(self.labels == label)[:each] for label in labels])
        return self.predictions.iloc[rows].reset_index(names="row")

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

    def gallery(self, number: int, count: int = 12, labels: Sequence[int] = ()) -> list[tuple[int, Image.Image]]:
        """Returns random patches of an object, each as its row and its picture with a surround of one patch.

        Each is from another photo, while those last. With ``labels``, only the photos of these classes count.
        """
        patches_per_photo = self._side**2
        places = np.random.default_rng(number).permutation(np.flatnonzero(self._objects.ravel() == number))
        if len(labels):
            places = places[np.isin(self.labels[places // patches_per_photo], labels)]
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
        shape = len(self.classes), len(self.classes)  # label, answer
        backbone, mixture, probability = np.zeros((3, *shape), np.float32)
        np.add.at(backbone, (self.labels, answers.backbone), 1)
        np.add.at(mixture, (self.labels, answers.mixture), 1)
        for piece in self._rows.pieces():
            logits = torch.tensor(self._rows["visual_logits"][piece])
            np.add.at(probability, self.labels[piece], logits.softmax(1).numpy())

        present = np.unique(self.labels)
        first, second = present[np.array(np.triu_indices(len(present), k=1))]
        by_backbone, by_mixture, closeness = (
            matrix[first, second] + matrix[second, first] for matrix in (backbone, mixture, probability)
        )
        pairs = pd.DataFrame({"first": first, "second": second, "backbone": by_backbone, "mixture": by_mixture})
        most_confused = np.lexsort((-closeness, -by_backbone))[:count]
        return pairs.iloc[most_confused].astype(int).reset_index(drop=True)


def _has_masks(store: SceneStore, photos: Photos) -> bool:
    """Returns whether the store has cut out any of the photos. Other photos may have the same names."""
    recorded = store.photo_checksums()
    checksum_of = {key: recorded[scene] for scene, key in store.table().query("ratio > 0").key.items()}
    pairs = zip(photos.keys, photos.checksums(), strict=True)
    return any(checksum_of.get(key) in ("", checksum) for key, checksum in pairs)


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
