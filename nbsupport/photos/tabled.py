"""Photos whose labels are in a list."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from nbsupport.photos.columns import Listed, read_list
from nbsupport.photos.folders import files_under
from nbsupport.photos.listings import Entry, Layout, PassedOver, entries_layout
from nbsupport.photos.mask_names import masks_among
from nbsupport.photos.reader import is_photo
from nbsupport.photos.splits import settled, split_in
from nbsupport.photos.tails import Tails, composed
from nbsupport.plumbing.errors import InputError, some

LIST_FOLDERS = ("annotations", "annotation", "labels", "lists", "meta", "metadata", "splits")  # beside the photos' own


class Labelled(NamedTuple):
    label: str
    split: str | None


Files = dict[str, Labelled]  # by each photo's whole path


def read_photo_table(path: Path) -> tuple[Path, dict[str | None, list[Entry]]]:
    """Returns the folder that keys start from, and each split's entries: under None, if there are no splits."""
    return _by_split(path.parent, listed_files(path)[0])


def table_layout(path: Path) -> Layout:
    """Returns the layout of a list that was given by itself."""
    files, title = listed_files(path)
    root, entries = _by_split(path.parent, files)
    return entries_layout(title, {split: (root, each) for split, each in entries.items()}, not_labelled(files))


def not_labelled(files: Files) -> PassedOver:
    return {file: "without a label" for file, labelled in files.items() if not labelled.label}


def keyed(folder: Path, files: Collection[str]) -> tuple[Path, dict[str, str]]:
    """Returns where keys start, which is ``folder`` if all files lie under it, and each file's key."""
    home = os.path.abspath(folder)
    common = os.path.commonpath([os.path.dirname(file) for file in files])
    root = Path(home if Path(common).is_relative_to(home) else common)
    return root, {file: Path(file).relative_to(root).as_posix() for file in files}


def _by_split(folder: Path, files: Files) -> tuple[Path, dict[str | None, list[Entry]]]:
    root, key_of = keyed(folder, files)
    meaning = settled(split for _, split in files.values())
    entries = defaultdict(list)
    for file, (label, split) in files.items():
        if label:
            entries[meaning[split]].append((key_of[file], label))
    return root, dict(entries)


def listed_files(path: Path, photos: Sequence[str] | None = None, any_name: bool = True) -> tuple[Files, str]:
    """Returns what a list says of each file, and in words where the labels are from.

    Paths are relative to the list, or absolute. If none of them leads to a file, each stands for the one of ``photos``
    that ends like it: by default, of those near the list. ``any_name`` is as for :func:`read_list`.
    """
    rows, source = read_list(path, any_name)
    if not any(row.label for row in rows):
        raise InputError(f"{path} lists no photo with a label.")
    home = os.path.abspath(path.parent)
    typed = [os.path.normpath(os.path.join(home, os.path.expanduser(row.path.replace("\\", "/")))) for row in rows]
    found = _as_spelled_on_disk(typed)
    if not any(map(os.path.isfile, found)):
        matches = _by_tails(path, rows, _photos_near(Path(home)) if photos is None else photos)
        if not matches:
            raise InputError(
                f"{home} holds none of the {len(rows):,} photos that {path.name} lists, such as {rows[0].path}. "
                "Put them there."
            )
        # A photo that is missing keeps its row, and is named when its split is opened.
        found = [matches.get(row) or os.path.join(home, row.path.lstrip("/")) for row in rows]
    files: Files = {}
    for row, file in zip(rows, found, strict=True):
        if files.setdefault(file, Labelled(row.label, row.split)) != (row.label, row.split):
            raise InputError(f"{path} lists {row.path} twice, with another label or split. Keep one row.")
    return files, f"labels from {path.name} ({source})"


def _photos_near(home: Path) -> list[str]:
    folder = home.parent if home.name.lower() in LIST_FOLDERS else home
    images = [name for name in files_under(folder) if is_photo(name)]
    masks = masks_among(folder, images)
    return [os.path.join(folder, name) for name in images if name not in masks]


def _as_spelled_on_disk(files: list[str]) -> list[str]:
    """Returns the paths with the case, the encoding of accents and the extension that their files have."""
    listings: dict[str, dict[str, list[str]]] = {}

    def spelled(path: str) -> str:
        folder, name = os.path.split(path)
        if not name or os.path.lexists(path):
            return path
        folder = spelled(folder)
        if folder not in listings:
            listings[folder] = defaultdict(list)
            for each in os.listdir(folder) if os.access(folder, os.R_OK) and os.path.isdir(folder) else []:
                listings[folder][composed(each).casefold()].append(each)
                if is_photo(each):
                    listings[folder][composed(os.path.splitext(each)[0]).casefold()].append(each)
        names = listings[folder].get(composed(name).casefold(), [])
        return os.path.join(folder, names[0] if len(names) == 1 else name)

    return [spelled(file) for file in files]


def _by_tails(path: Path, rows: list[Listed], photos: Sequence[str]) -> dict[Listed, str]:
    """Returns the file of each row that has one. Among namesakes, the row's split and then its label decide."""
    tails = Tails(photos, classes={row.label for row in rows})
    matches = {}
    for row in rows:
        found, _ = tails.nearest(row.path)
        if len(found) > 1:
            split = row.split or split_in(path.stem) or "train"
            folders = {file: os.path.relpath(file, path.parent).split("/")[:-1] for file in found}
            found = [file for file in found if split in map(split_in, folders[file])] or found
            found = [file for file in found if row.label in folders[file]] or found
        if len(found) > 1:
            raise InputError(f"{path} lists {row.path}, which could be any of {some(found)}. Add its folder.")
        if found:
            matches[row] = found[0]
    return matches
