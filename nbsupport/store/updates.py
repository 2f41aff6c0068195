"""Brings a store in step with its photos, and makes only the rows that no earlier build has made.

A killed job loses at most its last minute. It leaves a store that is refused for training, and that the next job
finishes. A forced build grows in a staging folder, and takes the earlier store's place once it is whole.
"""

import json
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nbsupport.photos.collection import Photos
from nbsupport.photos.names import printable
from nbsupport.photos.reader import UnreadableImage
from nbsupport.plumbing import ranks
from nbsupport.plumbing.errors import InputError, differences, some
from nbsupport.plumbing.files import digest
from nbsupport.plumbing.identity import Identity
from nbsupport.plumbing.loops import Progress
from nbsupport.plumbing.reuse import is_forced, provenance, say, staging_folder, swap_in, undo_broken_swap
from nbsupport.store.files import (
    FORMAT,
    MANIFEST,
    SHARD_BYTES,
    Manifest,
    StoredRows,
    editing_manifest,
    empty_manifest,
    list_shards,
    merge_shards,
    read_manifest,
    store_lock,
    write_manifest,
    write_shard,
)
from nbsupport.store.index import carry_rejections, list_rows, load_index
from nbsupport.store.migration import migrate, source_parts
from nbsupport.store.rows import PICTURES, SCHEMA, Row, labelled, recorded_checksums
from nbsupport.store.scenes import SceneStore

SHARD_SECONDS = 60
_WHOLE = (0, 1)  # a part: which, from 0, of how many
_OTHER_SPLIT = {"train": "val", "val": "train"}
_WORDS_FOR_PART = {
    "photo": "with a changed photo",
    "mask": "with a changed mask",
    "finder": "with a changed mask finder",
    "infill": "with a changed infill",
    "version": "made by a corrected step",
}


@dataclass(frozen=True)
class RowMaker:
    """One way to make rows: segmenting, repainting or importing. Its functions take the indices of photos."""

    description: str
    settings: Mapping[str, Any]  # which a whole store shares
    identities: Callable[[list[int]], Iterable[Identity]]  # all else that each row's pixels are made from
    rows: Callable[[list[int]], Iterable[Row | UnreadableImage]]
    old_source: Callable[[int], str]  # for migration.py
    defaults: Mapping[str, Any] = field(default_factory=dict)  # stand in for settings that a manifest lacks
    masks: str | None = None  # the path of the user's own

    def sources(self, indices: list[int]) -> dict[int, str]:
        """Returns each photo's identity as a row holds it."""
        pairs = zip(indices, self.identities(indices), strict=True)
        return {index: json.dumps(identity.parts, sort_keys=True) for index, identity in pairs}

    def setting_changes(self, earlier: Mapping[str, Any]) -> list[str]:
        """Returns how the settings differ from a manifest's. Prompts count for the classes that both sides have."""
        defaults = {name: self.defaults.get(name) for name in {*earlier, *self.settings} - {"prompts"}}
        return differences(earlier, self.settings) or differences(
            {**defaults, **earlier}, {**defaults, **self.settings}
        )


def update_store(
    path: Path,
    photos: Photos,
    maker: RowMaker,
    *,
    part: str | None = None,
    force: bool = False,
    spread: Callable[[Callable[[], None], Path], None] = lambda work, folder: work(),
) -> SceneStore:
    """Returns the store at ``path`` with a row for each photo of ``part``. Other jobs may do other parts meanwhile.

    Rows of photos that are gone are hidden, not deleted, and come back with their photos.
    ``spread`` does the work of making rows, perhaps in several processes that share a folder.
    """
    update = _Update(path, photos, maker, _parse_part(part), force)
    update.survey()
    update.begin()
    writer = _Writer(update.folder, photos, maker, update.sources, update.last_written)
    writer.write("Copying", list(update.donors), update.copied_rows())
    if todo := update.todo():
        spread(partial(writer.make, todo), update.folder)
    return update.finish()


def _parse_part(text: str | None) -> tuple[int, int]:
    if text is None:
        return _WHOLE
    match = re.fullmatch(r"\s*(\d+)\s*(?:/|of)\s*(\d+)\s*", str(text))
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"part is {text!r}, but should be like '3/8', for the third of eight.")
    return int(match[1]) - 1, int(match[2])


class _Update:
    """One job's work on the store at ``path``. It happens in ``folder``, which differs only for a forced build."""

    def __init__(self, path: Path, photos: Photos, maker: RowMaker, part: tuple[int, int], force: bool) -> None:
        self.path = path
        self.photos = photos
        self.maker = maker
        self.part = part
        self.folder = self._folder_to_build_in(force)
        self.removed_before = set(self._earlier_manifest()["removed"])
        self.sources = maker.sources(ranks.share(photos.reading_order(range(len(photos))), *part))
        self.keys = {photos.keys[index] for index in self.sources}
        self.reasons: dict[int, str] = {}  # why each photo that needs a row does, in the words of the summary
        self.donors: dict[int, tuple[StoredRows, int]] = {}  # for those among them whose pixels are stored already
        self.renamed: set[str] = set()  # the earlier keys
        self.borrowed_rejections: dict[str, str] = {}

    def _folder_to_build_in(self, force: bool) -> Path:
        """Returns ``path``, or the staging folder of these settings. All the jobs of one build get the same answer."""
        path = self.path
        undo_broken_swap(path.resolve())
        # Listed once: another job may make the store at any moment.
        names = [entry.name for entry in path.iterdir() if not entry.name.startswith(".")] if path.is_dir() else []
        if path.is_file() or (names and MANIFEST not in names):
            raise InputError(
                f"{path} exists and is not a scene store (it has no {MANIFEST}). Choose a new or empty folder."
            )
        settings = {name: value for name, value in self.maker.settings.items() if name != "prompts"}
        staging = staging_folder(path.resolve(), digest([self.photos.split, settings]))
        if (path / MANIFEST).exists():
            is_staged = is_forced(force, path / MANIFEST) or (force and staging.exists())
        else:
            # A forced job that came later would take the first job's store for the one to replace.
            is_staged = staging.exists() or (force and self.part != _WHOLE)
        return staging if is_staged else path

    def _earlier_manifest(self) -> Manifest:
        """Returns the manifest so far. Other settings than its own are refused, once there are rows."""
        if not (self.folder / MANIFEST).exists():
            return empty_manifest()
        manifest = read_manifest(self.folder)
        changes = self.maker.setting_changes(manifest["settings"])
        if not list_shards(self.folder):
            return empty_manifest() | {"rejected": manifest["rejected"]} if changes else manifest
        if changes := differences({"split": manifest["split"]}, {"split": self.photos.split}) + changes:
            raise InputError(
                f"The store {self.folder} was built with other settings: {some(changes)}. "
                "Use those settings or another folder, or build it anew with force."
            )
        return manifest

    def survey(self) -> None:
        """Decides for each photo whether its row is there, can be copied from another, or must be made."""
        photos = self.photos
        stored = self._stored_rows(self.folder, self.sources)
        self.latest = stored.latest()
        self.last_written: int = pc.max(stored.table["written"]).as_py() or 0
        has_other_keys = self.latest and self.latest.keys().isdisjoint(photos.keys)
        if has_other_keys and (set(recorded_checksums(stored.table)) - {""}).isdisjoint(photos.checksums()):
            raise InputError(
                f"The store {self.folder} holds other photos than {photos.root}. "
                "Use another folder, or build it anew with force."
            )

        keys, classes, sources = (stored.table[name].to_pylist() for name in ("key", "class", "source"))
        for index, source in self.sources.items():
            row = self.latest.get(photos.keys[index])
            if row is None:
                self.reasons[index] = "new"
            elif classes[row] != photos.class_of(index):
                self.reasons[index] = "relabelled"
            elif sources[row] != source:
                self.reasons[index] = _what_changed(source_parts(sources[row]), source_parts(source))

        present = set(photos.keys)
        for index, row in self._take_donors(stored).items():
            if self.reasons[index] == "new" and keys[row] in present:
                self.reasons[index] = "copied from an equal photo"
            elif self.reasons[index] == "new":
                self.reasons[index] = "renamed"
                self.renamed.add(keys[row])
        if self.latest and self.folder == self.path and self.path.name in _OTHER_SPLIT:
            self._borrow_from(self.path.with_name(_OTHER_SPLIT[self.path.name]))

    def todo(self) -> list[int]:
        return [index for index in self.reasons if index not in self.donors]

    def _stored_rows(self, store: Path, sources: Mapping[int, str]) -> StoredRows:
        stored = StoredRows(list_rows(store), partial(list_rows, store))
        if migrate(stored, self.photos, sources, self.maker.old_source):
            return StoredRows(list_rows(store), partial(list_rows, store))
        return stored

    def _take_donors(self, stored: StoredRows) -> dict[int, int]:
        """Looks for a row with the identity of each photo that is still to do, and returns those that it finds."""
        row_of = {source: row for row, source in enumerate(stored.table["source"].to_pylist())}
        found = {index: row_of[self.sources[index]] for index in self.todo() if self.sources[index] in row_of}
        self.donors.update({index: (stored, row) for index, row in found.items()})
        return found

    def _borrow_from(self, other_split: Path) -> None:
        """Takes over the scenes and the rejections of photos that an edit has moved across the hold-out."""
        if not (other_split / MANIFEST).exists():
            return
        manifest = read_manifest(other_split)
        if self.maker.setting_changes(manifest["settings"]):
            return
        crossed = self.keys & self.removed_before
        if wanted := {index: self.sources[index] for index in self.todo()}:
            for index in self._take_donors(self._stored_rows(other_split, wanted)):
                self.reasons[index] = "taken over from the other split"
                crossed.add(self.photos.keys[index])
        self.borrowed_rejections = {key: scene for key, scene in manifest["rejected"].items() if key in crossed}

    def begin(self) -> None:
        """Writes the manifest as it is while this job works, and says what is to be done."""
        with store_lock(self.folder):
            manifest = self._manifest_after(self._earlier_manifest())
            write_manifest(self.folder, manifest)
        counts = Counter(
            "unreadable before" if self.photos.keys[index] in manifest["unreadable"] else reason
            for index, reason in self.reasons.items()
        )
        counts["removed"] = len(set(manifest["removed"]) - self.removed_before - self.renamed)
        work = ", ".join(f"{count:,} {reason}" for reason, count in counts.most_common() if count)
        reused = len(self.sources) - len(self.reasons)
        title = f"Store {printable(self.path.name)}"
        if self.part != _WHOLE:
            title += f", part {self.part[0] + 1} of {self.part[1]}"
        if self.folder != self.path:
            title += ", forced"
        say(f"{title}: {reused:,} {'scene' if reused == 1 else 'scenes'} reused; {work or 'nothing to do'}")

    def _manifest_after(self, earlier: Manifest) -> Manifest:
        photos = self.photos
        class_of = {key: photos.class_of(index) for index, key in enumerate(photos.keys)}
        reasons = {photos.keys[index]: reason for index, reason in self.reasons.items()}
        current = self.keys - reasons.keys()
        unreadable = {
            key: {**entry, "class": class_of[key]}
            for key, entry in earlier["unreadable"].items()
            if key in class_of and key not in current
        }
        rejected = self.borrowed_rejections | earlier["rejected"]
        pending = dict.fromkeys(earlier["removed"], "back again")
        pending.update({key: reason for key, reason in reasons.items() if rejected or key in self.latest})
        pending.update(earlier["pending"])
        # A setting that the store did not know is at its default, and would only rename the store's variants.
        known = earlier.get("settings", self.maker.settings)
        manifest = {
            **earlier,
            "version": FORMAT,
            "made_by": provenance(),
            "classes": photos.classes,
            "split": photos.split,
            "photos": len(class_of),
            "listing": photos.listing(),
            "subset": photos.drawn_from is not None,
            "settings": {name: value for name, value in self.maker.settings.items() if name in known},
            "masks": self.maker.masks,
            "unreadable": unreadable,
            "removed": sorted(self.latest.keys() - class_of.keys()),
            "rejected": rejected,
            "pending": {key: reason for key, reason in pending.items() if key in class_of},
            "finished_parts": [part for part in earlier["finished_parts"] if part != list(self.part)],
        }
        if self.folder != self.path:
            manifest["replaces"] = self.path.resolve().name
        elif self.part != _WHOLE and reasons.keys() & self.latest.keys():
            manifest["awaits_parts"] = True
        return manifest

    def copied_rows(self) -> Iterable[Row]:
        """Yields each donor's row, as a fresh build would make it for the photo's key and class."""
        for index, (stored, position) in self.donors.items():
            (row,) = stored.table.slice(position, 1).to_pylist()
            for picture in ["original"] if row["miss"] else PICTURES:
                row[picture] = bytes(stored.read(picture, position))
            yield labelled(row, self.photos.keys[index], self.photos.class_of(index))

    def finish(self) -> SceneStore:
        """Moves the rejections to the scenes that they now belong to, marks this part as done, and opens the store."""
        merge_shards(self.folder, finished=self.part == _WHOLE)
        with store_lock(self.folder):
            with editing_manifest(self.folder) as manifest:
                scenes = load_index(self.folder, manifest).table
                pending = manifest["pending"]
                newcomers = {key for key, reason in pending.items() if reason != "relabelled"}
                manifest["rejected"] = carry_rejections(manifest["rejected"], self.folder, scenes, newcomers, self.keys)
                manifest["pending"] = {key: reason for key, reason in pending.items() if key not in self.keys}
                manifest["finished_parts"].append(list(self.part))
                _, count = self.part
                is_last = all([number, count] in manifest["finished_parts"] for number in range(count))
                if is_last and self.folder == self.path:
                    manifest.update(finished_parts=[], awaits_parts=False)
            if not len(scenes) and manifest["unreadable"]:
                key, entry = next(iter(manifest["unreadable"].items()))
                raise InputError(
                    f"None of the {len(self.keys):,} photos in {printable(self.photos.root)} could be used. "
                    f"{key}: {entry['reason']}"
                )
            if self.folder != self.path:
                if not is_last or len(scenes) + len(manifest["unreadable"]) < manifest["photos"]:
                    say(f"The new store takes the place of {self.path.name} when its other parts are done.")
                    return SceneStore(self.folder)
                self._replace_earlier_store(scenes)
        return SceneStore(self.path)

    def _replace_earlier_store(self, scenes: pa.Table) -> None:
        """Puts the staged store with these scenes in place. It inherits the rejections that still apply."""
        with store_lock(self.path):
            earlier = read_manifest(self.path) if (self.path / MANIFEST).exists() else empty_manifest()
            with editing_manifest(self.folder) as manifest:
                if earlier["rejected"]:
                    keys = set(scenes["key"].to_pylist())
                    newcomers = keys - set(load_index(self.path, earlier).table["key"].to_pylist())
                    inherited = carry_rejections(earlier["rejected"], self.path, scenes, newcomers, finished=keys)
                    manifest["rejected"] = inherited | manifest["rejected"]
                manifest["finished_parts"] = []
                del manifest["replaces"]
            swap_in(self.folder, self.path.resolve())


def _what_changed(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    changed = {name for name in {*earlier, *now} if earlier.get(name) != now.get(name)}
    part = "photo" if "photo" in changed else min(changed)
    return _WORDS_FOR_PART.get(part, f"with other {part}")


@dataclass(frozen=True)
class _Writer:
    """Adds rows to the store in ``folder``. It is sent to each process of a build, so it holds no stored rows."""

    folder: Path
    photos: Photos
    maker: RowMaker
    sources: Mapping[int, str]
    last_written: int  # new rows count as later than this, whatever the machine's clock says

    def make(self, todo: list[int]) -> None:
        """Makes and writes this process's share of the rows."""
        share = ranks.share(todo)
        title = self.maker.description
        if ranks.joined():
            title += f", in the first of {ranks.world()} processes"
        self.write(title, share, self.maker.rows(share), done=(len(self.sources) - len(todo)) // ranks.world())

    def write(self, title: str, indices: list[int], rows: Iterable[Row | UnreadableImage], done: int = 0) -> None:
        """Writes the photos' rows as they come: a shard every minute, and one more at the end or on an error."""
        batch: dict[int, Row | UnreadableImage] = {}
        size = 0
        opened = time.monotonic()
        try:
            with Progress(title, done + len(indices), "photos", done) as progress:
                for index, row in zip(indices, rows, strict=True):
                    batch[index] = row
                    if isinstance(row, dict):
                        size += sum(len(row.get(picture, b"")) for picture in PICTURES)
                    if size > SHARD_BYTES or time.monotonic() - opened > SHARD_SECONDS:
                        self._save(batch)
                        batch, size, opened = {}, 0, time.monotonic()
                        merge_shards(self.folder)
                    progress.update()
        finally:
            if batch:
                self._save(batch)

    def _save(self, batch: Mapping[int, Row | UnreadableImage]) -> None:
        sources_now = self.maker.sources([index for index, row in batch.items() if isinstance(row, dict)])
        written = max(time.time_ns(), self.last_written + 1)
        rows = []
        unreadable = {}
        for index, row in batch.items():
            if isinstance(row, UnreadableImage):
                reason = row.reason if row.path == self.photos.path(index) else f"{row.path}: {row.reason}"
                entry = {"reason": printable(reason), "checksum": source_parts(self.sources[index])["photo"]}
            elif sources_now[index] != self.sources[index]:
                entry = {"reason": "it or its mask was changed during the build; rerun", "checksum": ""}
            else:
                rows.append({**row, "source": self.sources[index], "written": written})
                continue
            unreadable[self.photos.keys[index]] = {"class": self.photos.class_of(index), **entry}
        if rows:
            write_shard(self.folder, pa.Table.from_pylist(rows, SCHEMA))
        with editing_manifest(self.folder) as manifest:
            manifest["unreadable"].update(unreadable)
            for row in rows:
                manifest["unreadable"].pop(row["key"], None)
