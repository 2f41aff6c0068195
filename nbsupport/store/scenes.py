"""Reads a scene store."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from nbsupport.photos.collection import Photos
from nbsupport.photos.names import printable
from nbsupport.plumbing.errors import InputError, some
from nbsupport.plumbing.files import PathLike, digest
from nbsupport.store import jpeg
from nbsupport.store.changes import in_words, photo_changes
from nbsupport.store.index import load_index
from nbsupport.store.manifest import read_manifest
from nbsupport.store.origins import recognised_checksums, recorded_checksums
from nbsupport.store.pictures import Listing, Pictures
from nbsupport.store.rejections import apply_rejections, record_rejections
from nbsupport.store.rows import NO_OBJECT, NOT_IN_FORNET, Box, cutout_box, unpack_mask
from nbsupport.store.shards import read_shard, with_shards

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Geometry:
    """What a plan needs to know of every scene, as arrays that map the index and cost a worker no memory."""

    label: np.ndarray
    width: np.ndarray
    height: np.ndarray
    left: np.ndarray
    top: np.ndarray
    right: np.ndarray
    bottom: np.ndarray
    ratio: np.ndarray  # mask area over image area; 0 for a miss

    def size(self, index: int) -> tuple[int, int]:
        """Returns a scene's width and height."""
        return self.width.item(index), self.height.item(index)

    def box(self, index: int) -> Box:
        """Returns the left, top, right and bottom of a scene's mask."""
        return self.left.item(index), self.top.item(index), self.right.item(index), self.bottom.item(index)


@dataclass(frozen=True)
class Scene:
    """One photo of a store. Pictures are decoded on first use; a miss has only its original."""

    key: str
    label: int
    miss: str | None
    ratio: float
    prompt: str | None
    _store: "SceneStore" = field(repr=False)
    _index: int = field(repr=False)

    @cached_property
    def original(self) -> Image.Image:
        return Image.fromarray(self._store.decode("original", self._index))

    @cached_property
    def background(self) -> Image.Image | None:
        return None if self.miss else Image.fromarray(self._store.decode("background", self._index))

    @cached_property
    def mask(self) -> np.ndarray | None:
        """Returns the mask as bool [H, W], at the size of the original."""
        if self.miss:
            return None
        left, top, right, bottom = self._store.geometry.box(self._index)
        mask = np.zeros(self._store.geometry.size(self._index)[::-1], bool)
        mask[top:bottom, left:right] = self._store.box_mask(self._index)
        return mask

    @cached_property
    def cutout(self) -> Image.Image | None:
        """Returns the object as RGBA, cropped to the mask's box."""
        if self.miss:
            return None
        box = self._store.geometry.box(self._index)
        left, top, right, bottom = box
        x, y, _, _ = cutout_box(box, *self._store.geometry.size(self._index))
        colour = self._store.decode("cutout", self._index)[top - y : bottom - y, left - x : right - x]
        return Image.fromarray(np.dstack([colour, 255 * self._store.box_mask(self._index)]))


def current_listing(path: Path, successor: Path | None = None) -> Listing:
    """Returns where the scenes of the store at ``path`` lie now. A staged store may have moved to ``successor``."""
    if successor and not path.exists():
        path = successor
    index, shards, _ = load_index(path, read_manifest(path))
    return path, index, shards


class SceneStore:
    """The scenes under ``path``: one per readable photo, in key order. ``store[i]`` is a :class:`Scene`.

    ``rejected`` lists the keys of the scenes that :meth:`reject` has made misses.

    ``geometry`` has every scene's label, size, box and ratio as arrays, and costs no decoding.
    ``is_empty`` marks the scenes of the classes that were declared to have no object. Each is a background as it is.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser().absolute()
        manifest = read_manifest(self.path)
        self._manifest = manifest
        self.classes: list[str] = manifest["classes"]
        self.settings: dict[str, Any] = manifest["settings"]
        self.unreadable: dict[str, str] = {key: entry["reason"] for key, entry in manifest["unreadable"].items()}
        self._unreadable_classes = Counter(entry["class"] for entry in manifest["unreadable"].values())
        self._built, shards, self._content = load_index(self.path, manifest)
        self._apply(manifest.get("rejected", {}))
        successor = self.path.with_name(manifest["replaces"]) if "replaces" in manifest else None
        list_again = partial(current_listing, self.path, successor)
        self._pictures = Pictures((self.path, self._built, shards), list_again)
        if unfinished := self._why_unfinished():
            warnings.warn(unfinished, stacklevel=2)

    def check_finished(self) -> None:
        """Refuses a store that a build, an update or an import has left half done. It can still be looked at."""
        if unfinished := self._why_unfinished():
            raise InputError(unfinished)

    def _why_unfinished(self) -> str:
        """Returns what the store lacks and how to finish it, or nothing if it is whole."""
        manifest = self._manifest
        missing = manifest["photos"] - len(self) - len(self.unreadable)
        not_in_fornet = pc.sum(pc.equal(self._built["miss"], NOT_IN_FORNET)).as_py() or 0
        if missing > 0:
            reason = f"{missing:,} of {manifest['photos']:,} photos have no scene yet"
        elif manifest.get("pending"):
            reason = f"the scenes of {some(list(manifest['pending']))} may be out of date"
        elif manifest.get("awaits_parts"):
            reason = "only some of its parts were brought up to date"
        elif not_in_fornet > 1 + 0.05 * len(self):
            reason = (
                f"the ForNet folder lacks {not_in_fornet:,} of the {len(self):,} photos, where the release lacks 0.5%. "
                "Add the missing files"
            )
        else:
            return ""
        return (
            f"{printable(self.path)} is unfinished: {reason}. "
            "Rerun 01_segmentation (or build_store, or import_fornet) without part to finish it."
        )

    def _apply(self, rejected: Mapping[str, str]) -> None:
        self._index, self.rejected = apply_rejections(self._built, rejected)
        self.fingerprint = digest([self._content, self.rejected]) if self.rejected else self._content
        self.geometry = Geometry(**{name: self._index[name].to_numpy() for name in Geometry.__annotations__})
        self.is_empty: np.ndarray = pc.equal(self._index["miss"], NO_OBJECT).fill_null(False).to_numpy()

    def without_rejections(self) -> "SceneStore":
        """Returns the store as it was built, in which the rejected scenes still have their cut-outs."""
        other = object.__new__(SceneStore)
        vars(other).update(vars(self))
        other._apply({})
        return other

    def reject(self, keys: Iterable[str]) -> None:
        """Makes these scenes misses, here and whenever the store is opened, without changing a shard."""
        self._review(keys, rejecting=True)

    def restore(self, keys: Iterable[str]) -> None:
        """Takes rejections back."""
        self._review(keys, rejecting=False)

    def _review(self, keys: Iterable[str], rejecting: bool) -> None:
        keys = [keys] if isinstance(keys, str) else list(keys)
        rows = self._built.filter(pc.is_in(self._built["key"], pa.array(keys, pa.string())))
        digests = dict(zip(rows["key"].to_pylist(), rows["digest"].to_pylist(), strict=True))
        if strangers := [key for key in keys if key not in digests]:
            raise InputError(f"The store {self.path} has no photo {some(strangers)}.")
        changes = {key: digests[key].hex() if rejecting else None for key in digests}
        record_rejections(self.path, changes)
        self._apply(read_manifest(self.path)["rejected"])

    def __len__(self) -> int:
        return len(self._index)

    def __repr__(self) -> str:
        return f"SceneStore({self.path.name!r}: {len(self):,} scenes, {len(self.classes):,} classes)"

    def __getitem__(self, index: int) -> Scene:
        index = range(len(self))[index]
        key, label, miss, ratio, prompt = (
            self._index[name][index].as_py() for name in ("key", "label", "miss", "ratio", "prompt")
        )
        return Scene(key, label, miss, ratio, prompt, self, index)

    def __getstate__(self) -> tuple[Path, str]:
        """Returns only the path and the fingerprint, since a spawned worker maps the files itself."""
        return self.path, self.fingerprint

    def __setstate__(self, state: tuple[Path, str]) -> None:
        path, fingerprint = state
        SceneStore.__init__(self, path)
        if self.fingerprint != fingerprint:
            raise InputError(f"The store {self.path} was changed after it was opened. Open it again.")

    def identity_parts(self) -> dict[str, int | str]:
        """Returns what a result that was made from this store records of it."""
        return {"scenes": len(self), "content": self.fingerprint}

    def photo_checksums(self, among: Photos | None = None) -> list[str]:
        """Returns the checksum of the photo that each scene was made from, or ``""`` where that is unknown.

        Format 1 recorded none. Such a scene gets that of a photo of ``among`` with its file length and its pixels.
        """
        checksums = recorded_checksums(self._index)
        if among is not None:
            for row, checksum in recognised_checksums(self._index, among, self.settings).items():
                checksums[row] = checksum
        return checksums

    def check_photos(self, photos: Photos) -> None:
        """Refuses the store if photos were changed, relabelled, removed or added after it was built, or their masks.

        A store that was built from only some of the photos is not blamed for the others.
        """
        if changes := photo_changes(self, photos):
            raise InputError(
                f"The store {printable(self.path)} is older than its photos in {printable(photos.root)}: "
                f"{in_words(changes)}. To take that in, rerun 01_segmentation (or build_store) on them."
            )

    def table(self) -> "pd.DataFrame":
        """Returns a row per scene: key, class, size, ratio, prompt, scores, and the reason for a miss.

        ``doubt`` is the chance that the mask is wrong, and ``class_left`` the probability of the class in the
        background, where the build has checked that.
        """
        columns = ["key", "class", "width", "height", "ratio", "prompt", "detection_score", "choice_score", "miss"]
        return self._index.select([*columns, "doubt", "class_left"]).to_pandas()

    def counts(self) -> "pd.DataFrame":
        """Returns a row per class: how many photos are done, missed and unreadable."""
        import pandas as pd

        label = self.geometry.label
        done = self.geometry.ratio > 0
        counts = {
            "done": np.bincount(label[done], minlength=len(self.classes)),
            "missed": np.bincount(label[~done], minlength=len(self.classes)),
            "unreadable": [self._unreadable_classes[name] for name in self.classes],
        }
        return pd.DataFrame(counts, index=pd.Index(self.classes, name="class"))

    def verify(self) -> None:
        """Reads every shard, and names the first that does not match its checksum."""

        def read_all(shards: Iterable[str]) -> None:
            for name in shards:
                read_shard(self.path, name, verify=True)

        with_shards(self.path, read_all)
        _, rows, _ = current_listing(self.path)
        if not pc.all(pc.is_in(self._built["digest"], rows["digest"]), min_count=0).as_py():
            raise InputError(f"The store {self.path} was changed after it was opened. Open it again.")

    def column(self, name: str) -> pa.ChunkedArray:
        """Returns one field of every scene, such as its ``key`` or ``digest``, without copying it."""
        return self._index[name]

    def has_cutout(self, max_doubt: float | None = None) -> np.ndarray:
        """Returns for each scene whether it has a cut-out, and one that is doubted no more than ``max_doubt``."""
        is_cut_out = self.geometry.ratio > 0
        if max_doubt is None or not is_cut_out.any():
            return is_cut_out
        doubt = self.column("doubt").to_numpy()
        is_trusted = is_cut_out & (doubt <= max_doubt)
        if not is_trusted.any():
            least = doubt[is_cut_out].min()
            raise InputError(f"max_doubt={max_doubt} leaves {self.path} no cut-out: its least doubt is {least:.3g}.")
        return is_trusted

    def with_cutouts(self, count: int | None = None, max_doubt: float | None = None) -> np.ndarray:
        """Returns the indices of the scenes that have a cut-out, or of ``count`` of them, spread over the classes.

        A smaller choice is a part of a larger one.
        """
        done = np.flatnonzero(self.has_cutout(max_doubt))
        if not len(done):
            raise InputError(f"{self.path} has no cut-out: every photo is a miss.")
        if count is None:
            return done
        keys = self.column("key").take(done).to_pylist()
        photos = Photos(Path(), None, self.classes, keys, self.geometry.label[done].tolist())
        return done[np.isin(keys, photos.at_most(count).keys)]

    def stored_bytes(self, picture: str, index: int) -> memoryview:
        """Returns a scene's ``original``, ``background`` or ``cutout`` as a JPEG, or its ``mask`` as packed bits."""
        return self._pictures.read(picture, index)

    def decode(self, picture: str, index: int, reduction: int = 1, rows: int | None = None) -> np.ndarray:
        """Returns that JPEG, or its first ``rows``, as uint8 [H, W, 3], smaller by ``reduction`` (1, 2, 4 or 8)."""
        return jpeg.decode(self.stored_bytes(picture, index), reduction, rows)

    def box_mask(self, index: int) -> np.ndarray:
        """Returns the part of a scene's mask that lies inside its box, as uint8 zeros and ones."""
        return unpack_mask(self.stored_bytes("mask", index), self.geometry.box(index))
