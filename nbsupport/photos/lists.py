"""Makes ``Photos`` from files and their labels, and reads those from one list, or from the lists in a folder."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from nbsupport.photos.collection import Photos
from nbsupport.photos.folders import UNLABELLED, Contents, Entry, PassedOver, by_folder, files_under, folder_names
from nbsupport.photos.names import (
    as_a_number,
    check_spellings,
    composed,
    is_only_a_split,
    plain,
    printable,
    settled,
    split_in,
)
from nbsupport.photos.paths import Matcher, masks_among, stem_of
from nbsupport.photos.reader import is_photo
from nbsupport.photos.tables import LIST_SUFFIXES, Columns, reading
from nbsupport.plumbing.errors import InputError, some

Part = tuple[Path, list[Entry]]  # a split: the folder that its keys start from, and its entries
Splits = dict[str | None, Photos | InputError]  # a split that cannot be opened matters only to whoever asks for it

_LIST_FOLDERS = ("annotations", "annotation", "labels", "lists", "meta", "metadata", "splits")
_MOST_LISTS = 20  # of one kind in a folder: more are notes on single photos
_SPLIT_COLUMN = re.compile(r"split|is_(val|train|test)", re.I)


@dataclass(frozen=True)
class Layout:
    """What was understood of a path: its ``splits`` (or None alone), and why a file in none was left out."""

    title: str
    splits: Splits
    passed_over: PassedOver = field(default_factory=dict)
    val_is_test: bool = False


def read_splits(names: Iterable[str | None], read: Callable[[Any], Photos]) -> Splits:
    """Returns what ``read`` gives for each split, or the error that it raises."""
    splits: Splits = {}
    for name in names:
        try:
            splits[name] = read(name)
        except InputError as error:
            splits[name] = error
    return splits


def entries_layout(title: str, parts: Mapping[str | None, Part | InputError], passed_over: PassedOver) -> Layout:
    """Returns a layout whose splits have the classes of training, if there is that. One may be an error instead."""

    def read(split: str | None) -> Photos:
        part = parts[split]
        training = parts.get("train", part)
        if isinstance(part, InputError):
            raise part
        if isinstance(training, InputError):
            raise training
        names = sorted(folder_names(training[1]))
        classes = sorted({composed(name): name for name in names}.values())  # however an accent is encoded
        check_spellings(classes, f"Classes in {training[0]}")
        return listed_photos(part[0], split, classes, part[1], title)

    return Layout(title, read_splits(parts, read), passed_over)


def listed_photos(
    root: Path, split: str | None, classes: Sequence[str], entries: Iterable[Entry], source: str = "its own lists"
) -> Photos:
    """Returns the listed photos. ``classes`` are the training split's, so one that is missing here shifts no label."""
    rows = sorted(set(entries))
    label_of = {name: label for label, name in enumerate(classes)}
    by_spelling = {as_a_number(plain(name)): label for name, label in label_of.items()}
    others = {name: as_a_number(plain(name)) for name in folder_names(rows) - label_of.keys()}
    if strangers := sorted(name for name, spelling in others.items() if spelling not in by_spelling):
        raise InputError(f"{root} has classes that the training split lacks: {some(strangers)}. Rename or move them.")
    label_of |= {name: by_spelling[spelling] for name, spelling in others.items()}
    if not any((root / key).is_file() for key, _ in rows):
        example = f", such as {rows[0][0]}" if rows else ""
        raise InputError(f"{root} holds none of the {len(rows):,} photos that are listed{example}. Put them there.")
    if missing := _missing(root, [key for key, _ in rows]):
        raise InputError(
            f"{root} lacks {len(missing):,} of the {len(rows):,} photos that are listed: {printable(some(missing))}. "
            f"Put them there, or remove their rows ({source})."
        )
    return photos_of_files(root, split, classes, [(file, label_of[name]) for file, name in rows])


def _missing(root: Path, keys: list[str]) -> list[str]:
    """Returns the keys that name no file. It lists folders, since asking a network disk about each file is slow."""
    folders = {os.path.dirname(key) for key in keys}
    names_in = {folder: set(os.listdir(root / folder)) for folder in folders if (root / folder).is_dir()}
    unlisted = [key for key in keys if os.path.basename(key) not in names_in.get(os.path.dirname(key), ())]
    return [key for key in unlisted if not (root / key).exists()]  # some disks ignore case


def photos_of_files(root: Path, split: str | None, classes: Sequence[str], files: list[tuple[str, int]]) -> Photos:
    """Returns the photos with these file names and labels, under keys and class names that are text in any case."""
    rows = sorted((printable(file), file, label) for file, label in files)
    file_names = {key: file for key, file, _ in rows if key != file}
    class_names = [printable(name) for name in classes]
    clashes = [key for key, file, _ in rows if file_names.get(key, file) != file]
    clashes += [text for text, name in zip(class_names, classes, strict=True) if text != name and text in classes]
    if clashes:
        raise InputError(f"Two names in {root} read as {clashes[0]}, since one is not UTF-8. Rename that one.")
    keys = [key for key, _, _ in rows]
    labels = [label for _, _, label in rows]
    return Photos(root, split, class_names, keys, labels, file_names=file_names)


# One list.


class Labelled(NamedTuple):
    label: str
    split: str | None


Files = dict[str, Labelled]  # by each photo's whole path


def table_layout(path: Path) -> Layout:
    """Returns the layout of a list that was given by itself."""
    files, title = _listed_files(path)
    root = _root_of(path.parent, files)
    parts = {split: (root, _entries(root, its_files)) for split, its_files in _by_split(files).items()}
    folders = sorted(set(map(os.path.dirname, files)))
    neighbours = [str(file) for folder in folders for file in sorted(Path(folder).glob("[!.]*")) if is_photo(file.name)]
    return entries_layout(title, parts, dict.fromkeys(neighbours, UNLABELLED))


def _by_split(files: Files) -> dict[str | None, Files]:
    """Returns the labelled files of each split. If some have a split, those without one are for training."""
    meaning = settled(each.split for each in files.values())
    if any(meaning):
        meaning[None] = "train"
    files_of: dict[str | None, Files] = defaultdict(dict)
    for file, each in files.items():
        if each.label:
            files_of[meaning[each.split]][file] = each
    return files_of


def _root_of(folder: Path, files: Files) -> Path:
    """Returns where keys start, which is ``folder`` if all files lie under it."""
    home = Path(os.path.abspath(folder))
    common = Path(os.path.commonpath([os.path.dirname(file) for file in files]))
    return home if common.is_relative_to(home) else common


def _entries(root: Path, files: Files) -> list[Entry]:
    return [(Path(file).relative_to(root).as_posix(), each.label) for file, each in files.items()]


def _listed_files(path: Path, photos: Sequence[str] | None = None, any_name: bool = True) -> tuple[Files, str]:
    """Returns what a list says of each file, and in words where the labels are from.

    Paths are relative to the list, or absolute. If none of them leads to a file, each stands for the one of ``photos``
    that ends like it: by default, of those near the list. ``any_name`` is as for :meth:`Columns.take_labels`.
    """
    columns = Columns(path)
    paths = columns.take_paths()
    splits = columns.take_splits()
    labels, source = columns.take_labels(any_name)
    if not any(labels):
        raise InputError(f"{path} lists no photo with a label.")
    rows = list(zip(paths, map(Labelled, map(composed, labels), splits), strict=True))
    home = os.path.abspath(path.parent)
    typed = [os.path.normpath(os.path.join(home, os.path.expanduser(each.replace("\\", "/")))) for each in paths]
    found = _as_spelled_on_disk(typed)
    if not any(map(os.path.isfile, found)):
        matcher = Matcher(_photos_near(Path(home)) if photos is None else photos, classes=set(labels))
        matches = [_match(path, matcher, listed, labelled) for listed, labelled in rows]
        if not any(matches):
            raise InputError(
                f"{home} holds none of the {len(rows):,} photos that {path.name} lists, such as {paths[0]}. "
                "Put them there."
            )
        # A photo that is missing keeps its row, and is named when its split is opened.
        found = [match or os.path.join(home, each.lstrip("/")) for match, each in zip(matches, paths, strict=True)]
    files: Files = {}
    for (listed, labelled), file in zip(rows, found, strict=True):
        if files.setdefault(file, labelled) != labelled:
            raise InputError(f"{path} lists {listed} twice, with another label or split. Keep one row.")
    return files, f"labels from {path.name} ({source})"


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


def _photos_near(home: Path) -> list[str]:
    folder = home.parent if home.name.lower() in _LIST_FOLDERS else home
    images = [name for name in files_under(folder) if is_photo(name)]
    masks = masks_among(folder, images)
    return [os.path.join(folder, name) for name in images if name not in masks]


def _match(path: Path, matcher: Matcher, listed: str, labelled: Labelled) -> str | None:
    """Returns the file that a row of the list ``path`` means. Among namesakes, its split and then its label decide."""
    found, _ = matcher.nearest(listed)
    if len(found) > 1:
        split = labelled.split or split_in(path.stem) or "train"
        folders = {file: os.path.relpath(file, path.parent).split("/")[:-1] for file in found}
        found = [file for file in found if split in map(split_in, folders[file])] or found
        found = [file for file in found if labelled.label in folders[file]] or found
    if len(found) > 1:
        raise InputError(f"{path} lists {listed}, which could be any of {some(found)}. Add its folder.")
    return found[0] if found else None


# The lists in a folder.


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

    def parts(self) -> dict[str | None, Part]:
        """Returns each split's photos, with keys that start in the split's folder if all of them lie there."""
        parts = {}
        for split, files in _by_split(self.files).items():
            common = Path(os.path.commonpath(list(files)))
            home = next(filter(common.is_relative_to, self._contents.folders.values()), self._contents.root)
            root = _root_of(home, files)
            parts[split] = root, _entries(root, files)
        return parts

    def _candidates(self) -> list[Path]:
        """Returns the files that may be lists: in a split's folder, above it, or in a folder of lists there."""
        contents = self._contents
        places = {each for folder in contents.folders.values() for each in (folder, *folder.parents)}
        places = {place for place in places if place.is_relative_to(contents.root)}
        places |= {child for place in places for child in place.iterdir() if child.name.lower() in _LIST_FOLDERS}
        paths = [path for place in places for path in place.glob("[!.]*") if path.suffix.lower() in LIST_SUFFIXES]
        alike = Counter((path.parent, path.suffix) for path in paths)
        paths = [path for path in paths if alike[path.parent, path.suffix] <= _MOST_LISTS]
        return sorted(path for path in paths if "submission" not in path.name.lower())  # whose labels are made up

    def _read(self, path: Path) -> None:
        contents = self._contents
        photos = contents.files()
        photos = [file for file in photos if file.startswith(f"{path.parent}/")] or photos
        try:
            files, title = _listed_files(path, photos, any_name=bool(self._unlabelled))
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
