"""Brings a store in step with its photos, doing only those that are new or changed."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nbsupport.identity.provenance import provenance
from nbsupport.identity.reuse import say, undo_broken_swap
from nbsupport.photos.collection import Photos
from nbsupport.photos.names import printable
from nbsupport.photos.reader import UnreadableImage
from nbsupport.plumbing import ranks
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.progress import Progress
from nbsupport.store.admission import (
    require_same_photos,
    require_same_settings,
    require_store_or_nothing,
    setting_changes,
)
from nbsupport.store.index import load_index
from nbsupport.store.manifest import NAME, VERSION, editing_manifest, read_manifest, store_lock, write_manifest
from nbsupport.store.merging import merge_shards
from nbsupport.store.pins import add_pins
from nbsupport.store.rejections import carry_rejections
from nbsupport.store.replacing import WHOLE, Part, cover_all_photos, finish_staged, folder_to_build_in
from nbsupport.store.scenes import SceneStore
from nbsupport.store.shards import list_shards
from nbsupport.store.stored import StoredRows
from nbsupport.store.survey import RELABELLED, RowMaker, Survey
from nbsupport.store.writer import Shards

Spread = Callable[[Callable[[], None], Path], None]  # does the work, perhaps in several processes that share a folder
_OTHER_SPLIT = {"train": "val", "val": "train"}


def parse_part(text: str | None) -> Part:
    """Returns the part that text such as ``3/8`` names, or the whole for None."""
    if text is None:
        return WHOLE
    match = re.fullmatch(r"\s*(\d+)\s*(?:/|of)\s*(\d+)\s*", str(text))
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"part is {text!r}, but should be like '3/8', for the third of eight.")
    return int(match[1]) - 1, int(match[2])


def update_store(
    path: Path,
    photos: Photos,
    maker: RowMaker,
    *,
    part: Part = WHOLE,
    force: bool = False,
    spread: Spread = lambda work, folder: work(),
) -> SceneStore:
    """Returns the store at ``path`` with a row for each photo of ``part``. Other jobs may do other parts meanwhile.

    Rows of photos that are gone are hidden, not deleted, and come back with their photos.
    """
    undo_broken_swap(path.resolve())
    require_store_or_nothing(path)
    folder = folder_to_build_in(path, photos.split, maker, part, force)
    update = _Update(folder, path, photos, maker, part)
    update.begin()
    update.copy_rows()
    update.make_rows(spread)
    update.finish()
    return SceneStore(path) if folder == path else finish_staged(folder, path, part)


class _Update:
    """One job's work in ``folder``, which is the store's ``path`` or else its staging folder.

    The manifest's ``pending`` lists the keys whose scenes or rejections may be out of date until a job has finished
    with them, so that a killed job leaves a store that is refused for training, and that the next job can finish. A job
    looks only at its own part, so once it has found an edit, the store ``awaits_parts`` until all have been looked at.
    """

    def __init__(self, folder: Path, path: Path, photos: Photos, maker: RowMaker, part: Part) -> None:
        self.folder = folder
        self.path = path
        self.photos = photos
        self.maker = maker
        self.part = part
        self.indices = ranks.share(photos.reading_order(range(len(photos))), *part)
        self.keys = {photos.keys[index] for index in self.indices}
        returning = self.keys.intersection(self._earlier_manifest().get("removed", []))
        self.stored = StoredRows(folder)
        require_same_photos(folder, self.stored, photos, maker)
        self.survey = Survey(photos, self.indices, maker, self.stored)
        self.borrowed_rejections = self._borrow_from_other_split(returning)

    def _earlier_manifest(self) -> dict[str, Any]:
        """Returns the manifest so far. Its settings bind only once there are rows."""
        if not (self.folder / NAME).exists():
            return {}
        manifest = read_manifest(self.folder)
        if list_shards(self.folder):
            require_same_settings(self.folder, manifest, self.photos, self.maker)
        elif setting_changes(manifest["settings"], self.maker):
            return {"rejected": manifest.get("rejected", {})}
        return manifest

    def _borrow_from_other_split(self, returning: set[str]) -> dict[str, str]:
        """Takes over the scenes of photos that an edit has moved across the hold-out, and returns their rejections."""
        is_rerun = self.folder == self.path and bool(self.stored.latest)
        if not is_rerun or self.path.name not in _OTHER_SPLIT:
            return {}
        other = self.path.with_name(_OTHER_SPLIT[self.path.name])
        if not (other / NAME).exists():
            return {}
        manifest = read_manifest(other)
        if setting_changes(manifest["settings"], self.maker):
            return {}
        rejected = manifest.get("rejected", {})
        borrowed = self.survey.borrow_from(StoredRows(other)) if self.survey.todo else []
        return {key: rejected[key] for key in [*borrowed, *returning] if key in rejected}

    def begin(self) -> None:
        """Writes the manifest and the pins, and says what is to be done."""
        with store_lock(self.folder):
            earlier = self._earlier_manifest()
            manifest = self._manifest_after(earlier)
            write_manifest(self.folder, manifest)
            if self.survey.pins:
                digests = self.stored.table["digest"].take(list(self.survey.pins))
                add_pins(self.folder, digests, list(self.survey.pins.values()))
        title = f"Store {printable(self.path.name)}"
        if self.part != WHOLE:
            title += f", part {self.part[0] + 1} of {self.part[1]}"
        if self.folder != self.path:
            title += ", forced"
        newly_removed = set(manifest["removed"]) - set(earlier.get("removed", []))
        say(f"{title}: {self.survey.summary(newly_removed, manifest['unreadable'])}")
        if self.survey.pins:
            say(
                f"{len(self.survey.pins):,} of these scenes are of format 1, which recorded no checksums, and were "
                "matched by that release's rule. From now on they go by their checksums."
            )

    def _manifest_after(self, earlier: dict[str, Any]) -> dict[str, Any]:
        """Returns the manifest as it is while this job works."""
        photos = self.photos
        stored = self.stored
        class_of = {key: photos.class_of(index) for index, key in enumerate(photos.keys)}
        reasons = {photos.keys[index]: reason for index, reason in self.survey.reasons.items()}
        current = self.keys - reasons.keys()
        unreadable = {
            key: {**entry, "class": class_of[key]}
            for key, entry in earlier.get("unreadable", {}).items()
            if key in class_of and key not in current
        }
        rejected = self.borrowed_rejections | earlier.get("rejected", {})
        pending = dict.fromkeys(earlier.get("removed", []), "back again")
        pending.update({key: reason for key, reason in reasons.items() if rejected or key in stored.latest})
        pending.update(earlier.get("pending", {}))
        # A setting that the store did not know is at its default, and would only rename the store's variants.
        known = earlier.get("settings", self.maker.settings)
        manifest = {
            **earlier,
            "version": VERSION,
            "made_by": provenance(),
            "classes": photos.classes,
            "split": photos.split,
            "photos": len(class_of),
            "listing": photos.listing(),
            "subset": photos.drawn_from is not None,
            "settings": {name: value for name, value in self.maker.settings.items() if name in known},
            "masks": self.maker.masks,
            "unreadable": unreadable,
            "removed": sorted(stored.latest.keys() - class_of.keys()),
            "rejected": rejected,
            "pending": {key: reason for key, reason in pending.items() if key in class_of},
        }
        if self.folder != self.path:
            manifest["replaces"] = self.path.resolve().name
            manifest["finished_parts"] = [part for part in earlier.get("finished_parts", []) if part != list(self.part)]
        elif self.part != WHOLE and reasons.keys() & stored.latest.keys():
            manifest["awaits_parts"] = True
        return manifest

    def _new_shards(self) -> Callable[[], Shards]:
        """Returns a call that opens the store for writing. It holds no stored rows, so other processes can take it."""
        folder = self.folder
        after = self.stored.last_written
        maker = self.maker
        index_of = {self.photos.keys[index]: index for index in self.survey.reasons}
        return lambda: Shards(folder, after, lambda keys: maker.sources([index_of[key] for key in keys]))

    def copy_rows(self) -> None:
        """Writes the rows whose pixels are stored already."""
        donors = self.survey.donors
        open_shards = self._new_shards()
        if not donors:
            return
        with open_shards() as shards, Progress("Copying", len(donors), "scenes") as progress:
            for index, donor in donors.items():
                row = donor.rows.copy(donor.position, self.photos.keys[index], self.photos.class_of(index))
                shards.add(row, self.survey.sources[index])
                progress.update()

    def make_rows(self, spread: Spread) -> None:
        """Makes and writes the rows that are still to do."""
        # ``work`` may be sent to other processes, so it holds these and not ``self``.
        photos = self.photos
        maker = self.maker
        todo = self.survey.todo
        open_shards = self._new_shards()
        sources = {index: self.survey.sources[index] for index in todo}
        done_before = len(self.indices) - len(todo)

        def work() -> None:
            share = ranks.share(todo)
            done = done_before // ranks.world()
            title = maker.description
            if ranks.joined():
                title += f", in the first of {ranks.world()} processes"
            with open_shards() as shards, Progress(title, done + len(share), "photos", done) as progress:
                for index, row in zip(share, maker.rows(share), strict=True):
                    if isinstance(row, UnreadableImage):
                        reason = row.reason if row.path == photos.path(index) else f"{row.path}: {row.reason}"
                        checksum = json.loads(sources[index])["photo"]
                        shards.add_unreadable(photos.keys[index], photos.class_of(index), reason, checksum)
                    else:
                        shards.add(row, sources[index])
                    progress.update()

        if todo:
            spread(work, self.folder)

    def finish(self) -> None:
        """Merges what is due, and moves the rejections to the scenes that they now belong to."""
        merge_shards(self.folder, finished=self.part == WHOLE)
        with editing_manifest(self.folder) as manifest:
            scenes, _, _ = load_index(self.folder, manifest)
            pending = manifest["pending"]
            newcomers = {key for key, reason in pending.items() if reason != RELABELLED}
            manifest["rejected"] = carry_rejections(manifest["rejected"], self.folder, scenes, newcomers, self.keys)
            manifest["pending"] = {key: reason for key, reason in pending.items() if key not in self.keys}
            if self.folder == self.path:
                manifest.setdefault("finished_parts", []).append(list(self.part))
                if cover_all_photos(manifest["finished_parts"]):
                    del manifest["finished_parts"]
                    manifest.pop("awaits_parts", None)
        if not len(scenes) and manifest["unreadable"]:
            key, entry = next(iter(manifest["unreadable"].items()))
            raise InputError(
                f"None of the {len(self.indices):,} photos in {printable(self.photos.root)} could be used. "
                f"{key}: {entry['reason']}"
            )
