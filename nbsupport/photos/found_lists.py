"""Finds the lists that label the photos in a folder, for where there are no class folders."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path

from nbsupport.photos.columns import LIST_SUFFIXES
from nbsupport.photos.contents import Contents, by_folder, folder_names
from nbsupport.photos.listings import Part, reading
from nbsupport.photos.names import as_a_number
from nbsupport.photos.splits import is_only_a_split, settled, split_in
from nbsupport.photos.tabled import LIST_FOLDERS, Files, Labelled, keyed, listed_files, not_labelled
from nbsupport.photos.tails import stem_of
from nbsupport.plumbing.errors import InputError

_MOST_LISTS = 20  # of one kind in a folder: more are notes on single photos
_SPLIT_COLUMN = re.compile(r"split|is_(val|train|test)", re.I)


class FoundLists:
    """What the lists say of the ``files`` in the ``unlabelled`` splits, their ``titles``, and the ``faults`` of others.

    A list may also overrule folders that look like classes: see :meth:`_overrules_folders`.
    """

    def __init__(self, contents: Contents, unlabelled: Collection[str | None]) -> None:
        self._contents = contents
        self._unlabelled = unlabelled
        self._batches = _numbered_folders(next(iter(contents.keys.values())))
        self.files: Files = {}
        self.titles: list[str] = []
        self.faults: list[str] = []
        self._used: set[Path] = set()
        candidates = self._candidates()
        self._split_lists = _lists_of_splits(candidates) if None in contents.folders else []
        for path in candidates:
            if path.suffix.lower() != ".txt":  # which is seldom meant as a list
                contents.passed_over[str(path)] = "not read for labels, since there are class folders"
            if unlabelled or _is_metadata(path) or self._batches or "val" not in contents.folders:
                self._read(path)
        if "val" not in contents.folders and len({each.split for each in self.files.values()}) < 2:
            self._refuse_unread_splits([path for path in candidates if path not in self._used])

    def _refuse_unread_splits(self, unread: list[Path]) -> None:
        """A hold-out of our own would train on the photos that such a file sets apart."""
        paths = self.files or self._contents.files()
        names = {os.path.basename(path).split()[-1] for path in paths}
        stems = set(map(stem_of, names))
        for path in filter(Path.is_file, unread):
            with reading(path):
                text = path.read_text("utf-8", errors="ignore").replace("\0", "")
            split = _split_of_list(path)
            sets_apart = split is not None and split != "train" and split not in self._contents.folders
            has_splits = None in self._contents.folders and _SPLIT_COLUMN.search(f"{path.stem} {text[:200]}")
            if (sets_apart or has_splits) and _mentions(text, names, stems):
                raise InputError(
                    f"{path} seems to divide the photos into splits, but is no list that is read. Give the splits in "
                    "one CSV file with the columns path, label and split. To do without them, move it elsewhere."
                )

    def _candidates(self) -> list[Path]:
        """Returns the files that may be lists: in a split's folder, above it, or in a folder of lists there."""
        contents = self._contents
        places = {each for folder in contents.folders.values() for each in (folder, *folder.parents)}
        places = {place for place in places if place.is_relative_to(contents.root)}
        places |= {child for place in places for child in place.iterdir() if child.name.lower() in LIST_FOLDERS}
        paths = [path for place in places for path in place.glob("[!.]*") if path.suffix.lower() in LIST_SUFFIXES]
        alike = Counter((path.parent, path.suffix) for path in paths)
        paths = [path for path in paths if alike[path.parent, path.suffix] <= _MOST_LISTS]
        return sorted(path for path in paths if "submission" not in path.name.lower())  # whose labels are made up

    def _read(self, path: Path) -> None:
        contents = self._contents
        photos = contents.files()
        photos = [file for file in photos if file.startswith(f"{path.parent}/")] or photos
        try:
            files, title = listed_files(path, photos, any_name=bool(self._unlabelled))
        except InputError as error:
            if self._unlabelled and path.suffix.lower() != ".txt":
                self.faults.append(str(error))
                fault = str(error).replace(f"{path.parent}/", "").rstrip(".")
                contents.passed_over[str(path)] = f"giving no labels ({fault})"
            return
        if not self._overrules_folders(path, files):
            files = {file: each for file, each in files.items() if contents.split_of(file) in self._unlabelled}
        for file, (label, split) in files.items():
            named = contents.split_of(file) if None not in contents.folders else None
            labelled = Labelled(label, split or named or split_in(path.stem))
            known = self.files.setdefault(file, labelled)
            if known.label != label or (known.split and labelled.split and known.split != labelled.split):
                raise InputError(f"{path} and another list differ on {file}. Give one list in place of the folder.")
            self.files[file] = Labelled(label, known.split or labelled.split)
        if files:
            contents.passed_over.pop(str(path), None)
            self.titles.append(title)
            self._used.add(path)

    def _overrules_folders(self, path: Path, files: Files) -> bool:
        """A list that adds splits does; ``metadata`` if it divides them; and any, if they are numbered batches."""
        if path in self._split_lists:
            return True
        splits = {each.split for each in files.values()}
        if len(splits) > 1 and not splits <= self._contents.folders.keys():
            return "val" not in self._contents.folders
        if _is_metadata(path):
            return _mixes_labels(files)
        are_no_labels = self._batches.isdisjoint(as_a_number(each.label) for each in files.values())
        return bool(self._batches) and are_no_labels and _mixes_labels(files)

    def parts(self) -> dict[str | None, Part]:
        """Returns each split's photos. If some have a split, those without one are for training."""
        contents = self._contents
        contents.passed_over.update(not_labelled(self.files))
        meaning = settled(each.split for each in self.files.values())
        if any(meaning):
            meaning[None] = "train"
        files_of: dict[str | None, Files] = defaultdict(dict)
        for file, each in self.files.items():
            if each.label:
                files_of[meaning[each.split]][file] = each
        parts = {}
        for split, files in files_of.items():
            common = Path(os.path.commonpath(list(files)))
            home = next(filter(common.is_relative_to, contents.folders.values()), contents.root)
            root, key_of = keyed(home, files)
            parts[split] = root, [(key_of[file], each.label) for file, each in files.items()]
        return parts


def _is_metadata(path: Path) -> bool:
    return "metadata" in path.stem.lower()


def _lists_of_splits(paths: list[Path]) -> list[Path]:
    """Returns lists such as ``train.csv`` and ``val.csv``, if there is one for training and one for something else."""
    lists = list(filter(_split_of_list, paths))
    splits = set(map(_split_of_list, lists))
    return lists if "train" in splits and len(splits) > 1 else []


def _split_of_list(path: Path) -> str | None:
    """Returns ``val`` for ``val.txt`` and ``valid_labels.csv``, but nothing for ``val_predictions.csv``."""
    name = re.sub("list|labels?|ids|names|split", "", path.stem, flags=re.I)
    return split_in(name) if is_only_a_split(name) else None


def _mentions(text: str, names: set[str], stems: set[str]) -> bool:
    """Returns whether a text has one of the file names anywhere, or one without its extension to begin a line."""
    words = re.findall(r"[^\s,;|\"/\\]+", text)
    firsts = re.findall(r"(?m)^(?:[^\s,;|]*/)?([^\s,;|]+)", text)
    return not names.isdisjoint(words) or not stems.isdisjoint(firsts)


def _numbered_folders(keys: list[str]) -> set[str]:
    """Returns the topmost folders if they differ only in a small number, as ``part_1`` and ``part_2`` do."""
    names = folder_names(by_folder(keys))
    patterns = {re.sub(r"(?<!\d)\d{1,3}(?!\d)", "0", name) for name in names}
    return set(map(as_a_number, names)) if len(patterns) == 1 < len(names) else set()


def _mixes_labels(files: Files) -> bool:
    folders = {(os.path.dirname(file), each.label) for file, each in files.items() if each.label}
    return len(folders) > len({folder for folder, _ in folders})
