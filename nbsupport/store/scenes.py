"""Reads a scene store, checks it against its photos, and copies it to a node's own disk."""

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from filelock import FileLock
from PIL import Image

from nbsupport.photos.checksums import stamps_of
from nbsupport.photos.collection import Photos
from nbsupport.photos.masks import open_masks
from nbsupport.photos.names import printable
from nbsupport.plumbing.errors import InputError, some
from nbsupport.plumbing.files import PathLike, atomic, digest
from nbsupport.plumbing.loops import Progress
from nbsupport.store.files import (
    MANIFEST,
    Listing,
    StoredRows,
    changed_meanwhile,
    editing_manifest,
    list_shards,
    read_manifest,
    shard_content,
    with_shards,
)
from nbsupport.store.index import apply_rejections, load_index, rows_with
from nbsupport.store.migration import PINS, changed_without_checksum, recognised_checksums, source_parts
from nbsupport.store.rows import NO_OBJECT, NOT_IN_FORNET, Box, cutout_box, decode_jpeg, recorded_checksums, unpack_mask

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
        listing = load_index(self.path, manifest)
        self._built = StoredRows(listing, partial(_list_again, self.path, manifest.get("replaces")))
        self._apply(manifest["rejected"])
        if unfinished := self._why_unfinished():
            warnings.warn(unfinished, stacklevel=2)

    def _apply(self, rejected: Mapping[str, str]) -> None:
        self._index, self.rejected = apply_rejections(self._built.table, rejected)
        content = self._built.table.schema.metadata[b"fingerprint"].decode()
        self.fingerprint: str = digest([content, self.rejected]) if self.rejected else content
        self.geometry = Geometry(**{name: self._index[name].to_numpy() for name in Geometry.__annotations__})
        self.is_empty: np.ndarray = pc.equal(self._index["miss"], NO_OBJECT).fill_null(False).to_numpy()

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
            raise changed_meanwhile(self.path)

    def identity_parts(self) -> dict[str, int | str]:
        """Returns what a result that was made from this store records of it."""
        return {"scenes": len(self), "content": self.fingerprint}

    def stored_bytes(self, picture: str, index: int) -> memoryview:
        """Returns a scene's ``original``, ``background`` or ``cutout`` as a JPEG, or its ``mask`` as packed bits."""
        return self._built.read(picture, index)

    def decode(self, picture: str, index: int, reduction: int = 1, rows: int | None = None) -> np.ndarray:
        """Returns that JPEG, or its first ``rows``, as uint8 [H, W, 3], smaller by ``reduction`` (1, 2, 4 or 8)."""
        return decode_jpeg(self.stored_bytes(picture, index), reduction, rows)

    def box_mask(self, index: int) -> np.ndarray:
        """Returns the part of a scene's mask that lies inside its box, as uint8 zeros and ones."""
        return unpack_mask(self.stored_bytes("mask", index), self.geometry.box(index))

    def column(self, name: str) -> pa.ChunkedArray:
        """Returns one field of every scene, such as its ``key`` or ``digest``, without copying it."""
        return self._index[name]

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
        unreadable = [entry["class"] for entry in self._manifest["unreadable"].values()]
        counts = {
            "done": np.bincount(label[done], minlength=len(self.classes)),
            "missed": np.bincount(label[~done], minlength=len(self.classes)),
            "unreadable": [unreadable.count(name) for name in self.classes],
        }
        return pd.DataFrame(counts, index=pd.Index(self.classes, name="class"))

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

    def photo_checksums(self, among: Photos | None = None) -> list[str]:
        """Returns the checksum of each scene's photo. One that is not recorded is sought ``among`` these, or ``""``."""
        recognised = {} if among is None else recognised_checksums(self._built, among)
        return [recognised.get(row, checksum) for row, checksum in enumerate(recorded_checksums(self._index))]

    def reject(self, keys: Iterable[str]) -> None:
        """Makes these scenes misses, here and whenever the store is opened, without changing a shard."""
        self._review(keys, rejecting=True)

    def restore(self, keys: Iterable[str]) -> None:
        """Takes rejections back."""
        self._review(keys, rejecting=False)

    def _review(self, keys: Iterable[str], rejecting: bool) -> None:
        keys = [keys] if isinstance(keys, str) else list(keys)
        digests = {row["key"]: row["digest"] for row in rows_with(self._built.table, "key", keys)}
        if strangers := [key for key in keys if key not in digests]:
            raise InputError(f"The store {self.path} has no photo {some(strangers)}.")
        with editing_manifest(self.path) as manifest:
            others = {key: scene for key, scene in manifest["rejected"].items() if key not in digests}
            manifest["rejected"] = others | digests if rejecting else others
        self._apply(manifest["rejected"])

    def without_rejections(self) -> "SceneStore":
        """Returns the store as it was built, in which the rejected scenes still have their cut-outs."""
        other = object.__new__(SceneStore)
        vars(other).update(vars(self))
        other._apply({})
        return other

    def verify(self) -> None:
        """Reads every shard, and names the first that does not match its checksum."""
        with_shards(self.path, lambda shards: [shard_content(self.path, name, verify=True).size for name in shards])
        present = load_index(self.path, read_manifest(self.path)).table
        if not pc.all(pc.is_in(self.column("digest"), present["digest"]), min_count=0).as_py():
            raise changed_meanwhile(self.path)

    def check_finished(self) -> None:
        """Refuses a store that a build, an update or an import has left half done. It can still be looked at."""
        if unfinished := self._why_unfinished():
            raise InputError(unfinished)

    def _why_unfinished(self) -> str:
        """Returns what the store lacks and how to finish it, or nothing if it is whole."""
        manifest = self._manifest
        missing = manifest["photos"] - len(self) - len(self.unreadable)
        not_in_fornet = pc.sum(pc.equal(self._built.table["miss"], NOT_IN_FORNET)).as_py() or 0
        if missing > 0:
            reason = f"{missing:,} of {manifest['photos']:,} photos have no scene yet"
        elif manifest["pending"]:
            reason = f"the scenes of {some(list(manifest['pending']))} may be out of date"
        elif manifest["awaits_parts"]:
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

    def check_photos(self, photos: Photos) -> None:
        """Refuses the store if photos were changed, relabelled, removed or added after it was built, or their masks.

        A store that was built from only some of the photos is not blamed for the others.
        """
        self.check_finished()
        latest = self._built.latest()
        row_of = {index: latest[key] for index, key in enumerate(photos.keys) if key in latest}
        classes = self.column("class").to_pylist()
        edits = {
            "changed": self._changed(photos, row_of),
            "relabelled": [
                photos.keys[index] for index, row in row_of.items() if classes[row] != photos.class_of(index)
            ],
        }
        if photos.split == self._manifest["split"] and photos.listing() != self._manifest["listing"]:
            if photos.drawn_from is None:
                edits["removed"] = sorted(latest.keys() - set(photos.keys))
            edits["added"] = self._added(photos, row_of)
        if not any(edits.values()):
            edits["with another mask"] = self._with_other_masks(photos, row_of)
        if words := [f"{len(keys):,} {kind} ({some(keys, 2)})" for kind, keys in edits.items() if keys]:
            if len(edits["changed"]) >= len(row_of):
                raise InputError(
                    f"The store {printable(self.path)} was made from other photos than those in "
                    f"{printable(photos.root)}: {', '.join(words)}. Set data to the photos that it was made from, or "
                    "output_dir to a folder of these photos' own, in which 01_segmentation has made their stores."
                )
            raise InputError(
                f"The store {printable(self.path)} is older than its photos in {printable(photos.root)}: "
                f"{', '.join(words)}. To take that in, rerun 01_segmentation (or build_store) on them."
            )

    def _changed(self, photos: Photos, row_of: Mapping[int, int]) -> list[str]:
        """Returns the keys of the photos whose bytes are not those that the store saw."""
        checksums = self.photo_checksums()
        seen = {index: checksums[row] for index, row in row_of.items() if checksums[row]}
        unreadable = self._manifest["unreadable"]
        for index, key in enumerate(photos.keys):
            if "checksum" in unreadable.get(key, ()):
                seen[index] = unreadable[key]["checksum"]
        changed = {index for index, now in zip(seen, photos.checksums(seen), strict=True) if now != seen[index]}
        changed |= changed_without_checksum(self._built, photos, row_of)
        return [photos.keys[index] for index in sorted(changed)]

    def _added(self, photos: Photos, row_of: Mapping[int, int]) -> list[str]:
        """Returns the keys of the photos that the store should have, and has not seen."""
        unseen = [index for index, key in enumerate(photos.keys) if index not in row_of and key not in self.unreadable]
        if self._manifest["subset"]:  # it lacks photos on purpose, so only those count that are younger than it
            built_at = pc.max(self.column("written")).as_py() or 0
            stamps = stamps_of(photos.root, [photos.file_name(index) for index in unseen])
            unseen = [index for index, stamp in zip(unseen, stamps, strict=True) if stamp and stamp.modified > built_at]
        return [photos.keys[index] for index in unseen]

    def _with_other_masks(self, photos: Photos, row_of: Mapping[int, int]) -> list[str]:
        """Returns the keys whose mask files were edited. That can be told while they lie where the build found them."""
        path = self._manifest["masks"]
        if not path or not os.path.exists(path):
            return []
        present = open_masks(photos, Path(path), self.settings.get("mask_value")).checksums(list(row_of))
        seen = [source_parts(source).get("mask") for source in self.column("source").to_pylist()]
        return [photos.keys[index] for index, row in row_of.items() if seen[row] != present.get(index)]


def _list_again(path: Path, replaces: str | None) -> Listing:
    """Returns where the scenes lie now. The store of a forced build may have moved to the place that it replaces."""
    if replaces and not path.exists():
        path = path.with_name(replaces)
    return load_index(path, read_manifest(path))


def local_copy(store: SceneStore, disk: Path) -> SceneStore:
    """Returns the copy that a node's processes share. Only shards that it lacks are copied, and each is checked."""
    expanded = os.path.expandvars(disk.expanduser())
    if "$" in expanded:
        raise InputError(f"local_disk is {disk}, but that variable is not set on this node.")
    target = Path(expanded, f"nbsupport-{store.fingerprint}")
    try:
        with FileLock(target / ".lock"):
            if SceneStore(store.path).fingerprint != store.fingerprint:
                raise changed_meanwhile(store.path)
            with_shards(store.path, partial(_copy_files, store.path, target))
            copy = SceneStore(target)
    except OSError as error:
        raise InputError(f"Cannot copy the store to local_disk, {target}: {error}") from error
    if copy.fingerprint != store.fingerprint:
        raise changed_meanwhile(store.path)
    return copy


def _copy_files(store: Path, target: Path, shards: dict[str, int]) -> None:
    copied = list_shards(target)
    missing = [name for name, length in shards.items() if copied.get(name) != length]
    with Progress(f"Copying to {printable(target)}", len(missing), "shards") as progress:
        for name in missing:
            with atomic(target / "shards" / name) as temporary:
                temporary.write_bytes(shard_content(store, name, verify=True))
            progress.update()
    for name in copied.keys() - shards.keys():
        (target / "shards" / name).unlink()
    for name in (PINS, MANIFEST):
        if (store / name).exists():
            with atomic(target / name) as temporary:
                temporary.write_bytes((store / name).read_bytes())
