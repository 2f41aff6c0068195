"""``open_photos``: tells the layout of a path, holds out a validation split, and says what was understood."""

import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from nbsupport.photos.collection import Photos, check_one_scale
from nbsupport.photos.folders import (
    Contents,
    Entry,
    PassedOver,
    by_folder,
    folder_names,
    is_a_container,
    is_archive,
    unpacked,
)
from nbsupport.photos.lists import FoundLists, Layout, Part, Splits, entries_layout, table_layout
from nbsupport.photos.names import SPLITS, is_only_a_split, names_no_class, printable, settled, split_in
from nbsupport.photos.parquet import parquet_layout
from nbsupport.photos.published import flat_validation, published_layout, refuse_tars, splits_home
from nbsupport.photos.tables import LIST_SUFFIXES
from nbsupport.plumbing.errors import InputError, some, unknown_name
from nbsupport.plumbing.files import PathLike

MOST_PHOTOS = 100_000  # among more, nearly all share their length with another, and would have to be read
_OTHER_IMAGES: tuple[str, ...] = (".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".pef")
_OTHER_IMAGES += (".dcm", ".dicom", ".nii", ".nii.gz", ".svs", ".czi", ".nd2", ".fits", ".exr", ".hdr", ".pfm")
_OTHER_IMAGES += (".jxl", ".psd", ".xcf", ".svg", ".eps", ".ico", ".pcx")
_CLUTTER = ("thumbs.db", "desktop.ini")
_printed: dict[Path, set[str]] = defaultdict(set)


def open_photos(path: PathLike, split: str | None = "train", *, holdout: float = 0.2, seed: int = 0) -> Photos:
    """Returns the photos of one split of ``path``: ``<split>/<class>/...``, just ``<class>/...``, or a list.

    Without a validation split, ``"val"`` is a seeded, stratified ``holdout`` share of the training photos and
    ``"train"`` is the rest. ``split=None`` gives every photo of a folder that has no splits. ImageNet and the papers'
    other data sets open as they are distributed; see docs/data.md. What was understood is printed, once.
    """
    root = Path(path).expanduser().absolute()
    if split is not None and SPLITS.get(split) not in ("train", "val", "test"):
        raise unknown_name("split", split, ["train", "val", "test"])
    split = split and SPLITS[split]
    if not root.exists():
        raise InputError(f"{root} does not exist. Give a folder with one subfolder of photos per class, or a CSV file.")
    refuse_tars(root, split)
    layout = _layout(root)
    splits = dict(layout.splits)
    named = ", ".join(filter(None, splits))
    if split is None and named:
        raise InputError(f"{root} has splits. Choose one with split=: {named}.")
    if split == "test" and layout.val_is_test:
        val = splits.pop("val")
        splits["test"] = replace(val, split="test") if isinstance(val, Photos) else val

    check_one_scale(_opened(splits))
    identical = _identical_photos(_opened(splits))
    splits |= {photos.split: _without_copies_of_training(photos, identical) for photos in _opened(splits)}
    is_held_out = split is not None and "val" not in layout.splits and ("train" in splits or None in splits)
    if is_held_out:
        splits = _with_hold_out(splits, holdout, seed)

    if split not in splits:
        raise InputError(f"{root} has no {split!r} split. It has: {named or 'no splits'}.")
    photos = splits[split]
    if isinstance(photos, InputError):
        raise photos
    if not photos:
        raise InputError(f"Nothing of {root} can be held out: that takes two photos of a class, and holdout > 0.")
    _report(root, layout, splits, is_held_out, identical)
    return photos


def open_test_photos(path: PathLike) -> Photos | None:
    """Returns the labelled ``test`` split, if ``path`` has one that is not also its ``val``."""
    test = _layout(Path(path).expanduser().absolute()).splits.get("test")
    return open_photos(path, "test") if isinstance(test, Photos) else None


def _layout(root: Path) -> Layout:
    if is_archive(root):
        inside = _layout(unpacked(root))
        return replace(inside, title=f"unpacked into your cache folder; {inside.title}")
    if root.is_dir():
        nearby = [str(file.relative_to(root)) for file in [*root.glob("*.parquet"), *root.glob("data/*.parquet")]]
        return published_layout(root) or parquet_layout(root, nearby) or _folder_layout(splits_home(root))
    if root.suffix.lower() in LIST_SUFFIXES:
        return table_layout(root)
    if layout := parquet_layout(root.parent, [root.name]):
        return layout
    raise InputError(f"{root} is neither a folder nor a CSV file. Unpack an archive; save a workbook as CSV.")


def _with_hold_out(splits: Splits, holdout: float, seed: int) -> Splits:
    whole = splits["train" if "train" in splits else None]
    others: Splits = {split: photos for split, photos in splits.items() if split == "test"}
    if not isinstance(whole, Photos):
        return {"train": whole, "val": whole, **others}
    held = whole.held_out(holdout, seed)
    train = replace(whole.without(held), split="train", drawn_from=None)
    return {"train": train, "val": replace(held, split="val", drawn_from=None), **others}


def _opened(splits: Splits) -> list[Photos]:
    return [photos for photos in splits.values() if isinstance(photos, Photos) and photos]


# A folder: class folders where there are any, and else the lists beside the photos.


def _folder_layout(root: Path) -> Layout:
    """Returns what ``root`` holds."""
    contents = Contents(root)
    if not any(contents.keys.values()) and (layout := parquet_layout(contents.root, list(contents.passed_over))):
        return layout
    entries_of = {split: _in_class_folders(contents, split) for split in contents.folders}
    first = next(iter(entries_of))  # training, if there are splits
    classes = folder_names(entries_of[first])
    unlabelled = [split for split, entries in entries_of.items() if not _has_classes(entries, classes)]
    lists = FoundLists(contents, [split for split in unlabelled if contents.keys[split]])
    listed_splits = {contents.split_of(file) for file, labelled in lists.files.items() if labelled.label}
    parts: dict[str | None, Part | InputError] = {}
    for split, entries in entries_of.items():
        if split in listed_splits:
            continue
        if entries and not (is_a_container(entries) and (split or lists.faults)):
            parts[split] = contents.folders[split], entries
        else:
            parts[split] = _no_labels(contents, split, lists.faults)
    if lists.files:
        return entries_layout(some(sorted(set(lists.titles)), 3), {**parts, **lists.parts()}, contents.passed_over)
    if None in entries_of and (inner := _splits_inside_classes(contents.folders[None], entries_of[None])):
        return entries_layout("class folders, each with its splits", inner, contents.passed_over)
    _refuse_a_wrapper(contents.folders[first], entries_of[first])
    below = [folder for folder in contents.folders.values() if folder != contents.root]
    places = [f"{folder.relative_to(contents.root)}/" for folder in below]
    title = "class folders" + (f" in {some(places)}" if places else "")
    if deeper := _deeper_folders(entries_of[first]):
        title += f"; deeper folders are no classes: {some(deeper, 3)}"
    return entries_layout(title, parts, contents.passed_over)


def _in_class_folders(contents: Contents, split: str | None) -> list[Entry]:
    folder = contents.folders[split]
    if split == "val" and (entries := flat_validation(folder)):
        contents.passed_over.pop(str(folder / "val_annotations.txt"), None)
        return entries
    if copy := _nested_copy(by_folder(contents.keys[split])):
        repeated = {key for key in contents.keys[split] if key.startswith(f"{copy}/")}
        contents.pass_over(folder, repeated, f"since {copy}/ holds the classes once more")
        contents.keys[split] = [key for key in contents.keys[split] if key not in repeated]
    return by_folder(contents.keys[split])


def _has_classes(entries: list[Entry], training_classes: set[str]) -> bool:
    """Returns whether the folders are surely classes. A single one may be just where the photos lie."""
    names = {name for name in folder_names(entries) if not names_no_class(name)}
    known = {name for name in training_classes if not names_no_class(name)}
    return len(names) > 1 or (len(known) > 1 and not names.isdisjoint(known))


def _second_folder(key: str) -> str:
    _, *folders, _ = key.split("/")
    return folders[0] if folders else ""


def _deeper_folders(entries: list[Entry]) -> list[str]:
    """Returns the folders inside class folders, which the user may have meant to be the classes."""
    folders = {(name, _second_folder(key)) for key, name in entries}
    return sorted(f"{name}/{inner}/" for name, inner in folders if inner and not names_no_class(inner))


def _refuse_a_wrapper(folder: Path, entries: list[Entry]) -> None:
    """Refuses a class that has most of the photos, and is alone in being divided into folders."""
    divided = Counter(path.partition("/")[0] for path in _deeper_folders(entries))
    suspects = [name for name, count in divided.items() if count > 1]
    in_folders = sum(name in suspects and bool(_second_folder(key)) for key, name in entries)
    if len(suspects) == 1 < len(folder_names(entries)) and in_folders > max(len(entries) / 2, divided[suspects[0]]):
        raise InputError(
            f"{folder / suspects[0]} could be a class, or hold the classes. If its folders are the classes, give it as "
            "the data. If it is a class, move its photos out of those folders."
        )


def _nested_copy(entries: list[Entry]) -> str | None:
    """Returns a folder whose own folders are named as all that lie beside it: an archive that was unpacked twice."""
    inside = defaultdict(set)
    for key, name in entries:
        inside[name].add(_second_folder(key))
    large_enough = [name for name, below in inside.items() if len(below) == len(inside) - 1 > 1]
    return next((name for name in large_enough if inside[name] == inside.keys() - {name}), None)


def _splits_inside_classes(folder: Path, entries: list[Entry]) -> dict[str | None, Part]:
    """Returns the splits of ``<class>/<split>/...``, and nothing for any other layout."""
    names = {_second_folder(key) for key, _ in entries}
    if not all(map(is_only_a_split, names)) or "train" not in map(split_in, names):
        return {}
    meaning = settled(map(split_in, names))
    split_of = {name: meaning[split_in(name)] for name in names}
    entries_of = defaultdict(list)
    for key, name in entries:
        entries_of[split_of[_second_folder(key)]].append((key, name))
    return {split: (folder, each) for split, each in entries_of.items()}


def _no_labels(contents: Contents, split: str | None, faults: list[str]) -> InputError:
    folder = contents.folders[split]
    others = {os.path.splitext(file)[1] for file in contents.passed_over if file.startswith(f"{folder}/")} - {""}
    found = "its photos have no labels" if contents.keys[split] else f"it has {some(sorted(others)) or 'no'} files"
    advice = " ".join(faults) or "Sort them so, or put a CSV file with the columns path and label beside them."
    return InputError(f"{folder} holds no photos in class folders, such as cat/1.jpg: {found}. {advice}")


# Photos with the same bytes. In two splits they flatter a score, and in two classes one label is wrong.


class _Copy(NamedTuple):
    split: str | None
    class_name: str
    key: str
    file: str

    def __str__(self) -> str:
        return f"{self.key} ({self.split})" if self.split else self.key


def _identical_photos(splits: Sequence[Photos]) -> list[list[_Copy]]:
    """Returns each group of identical photos that lies in several splits or classes."""
    if sum(map(len, splits)) > MOST_PHOTOS:
        return []
    sizes = [[photos.size(index) for index in range(len(photos))] for photos in splits]
    namesakes = Counter(size for each in sizes for size in each)
    copies = defaultdict(list)
    for photos, its_sizes in zip(splits, sizes, strict=True):
        suspects = [index for index, size in enumerate(its_sizes) if size and namesakes[size] > 1]
        for index, checksum in zip(suspects, photos.checksums(suspects), strict=True):
            if checksum:
                file = str(photos.path(index))
                copies[checksum].append(_Copy(photos.split, photos.class_of(index), photos.keys[index], file))
    return [group for group in copies.values() if len({(copy.split, copy.class_name) for copy in group}) > 1]


def _copies_of_training(groups: list[list[_Copy]]) -> list[_Copy]:
    trained = [group for group in groups if any(copy.split == "train" for copy in group)]
    return [copy for group in trained for copy in group if copy.split != "train"]


def _without_copies_of_training(photos: Photos, groups: list[list[_Copy]]) -> Photos:
    """Returns a split without its photos that training has too. One that has no others was meant as a copy."""
    copies = {copy.key for copy in _copies_of_training(groups) if copy.split == photos.split}
    rest = [index for index, key in enumerate(photos.keys) if key not in copies]
    return replace(photos.subset(rest), drawn_from=None) if copies and rest else photos


# The summary.


def _report(root: Path, layout: Layout, splits: Splits, is_held_out: bool, identical: list[list[_Copy]]) -> None:
    """Prints the summary of all splits, unless this process has printed it before, and warns of what needs mending."""
    opened = _opened(splits)
    copies = [" = ".join(map(str, group[:3])) for group in identical]
    left_out = {copy.file: "copies of training photos" for copy in _copies_of_training(identical)}
    passed_over = layout.passed_over | left_out
    for photos in opened:
        for index in range(len(photos)):
            passed_over.pop(f"{photos.root}/{photos.file_name(index)}", None)
    lines = [
        f"{root.resolve().name}: {layout.title}",
        _classes(opened),
        "; ".join(_split(split, photos, is_held_out) for split, photos in splits.items()),
        *_passed_over(passed_over),
    ]
    if copies:
        lines.append(f"{_counted(len(copies), 'photo')} in several splits or classes: {some(copies, 2)}")
    if sum(map(len, opened)) > MOST_PHOTOS:
        lines.append(f"identical photos are not looked for among more than {MOST_PHOTOS:,}")
    text = printable("\n  ".join(lines))
    if text not in _printed[root]:
        _printed[root].add(text)
        print(text, flush=True)
    if copies:
        _warn(
            f"Identical photos lie in several splits or classes of {root.name}: {some(copies, 20)}. Keep one of each."
        )
    if others := [os.path.basename(file) for file in passed_over if file.lower().endswith(_OTHER_IMAGES)]:
        _warn(f"{root.name} has images in a format that is not read: {some(others)}. Convert them to JPEG or PNG.")


def _warn(text: str) -> None:
    warnings.warn(printable(text), stacklevel=1)  # always from this line, so that Python shows each text once


def _counted(count: int, noun: str, plural: str = "s") -> str:
    return f"{count:,} {noun}{plural if count != 1 else ''}"


def _classes(opened: list[Photos]) -> str:
    counts = Counter(photos.classes[label] for photos in opened for label in photos.labels)
    classes = [f"{name} ({counts[name]:,})" for name in opened[0].classes]
    return f"{_counted(len(classes), 'class', 'es')}: {some(classes, 6)}"


def _split(split: str | None, photos: Photos | InputError, is_held_out: bool) -> str:
    if isinstance(photos, InputError):
        return f"{split}: cannot be opened, and split={split!r} says why"
    count = _counted(len(photos), "photo")
    if split is None:
        return f"{count}, in no splits"
    return f"{split}: {count}" + (", held out of train" if is_held_out and split == "val" else "")


def _passed_over(passed_over: PassedOver) -> list[str]:
    names_for = defaultdict(list)
    for path, reason in passed_over.items():
        name = os.path.basename(path.rstrip("/")) + "/" * path.endswith("/")
        if name.lower() not in _CLUTTER:
            names_for[reason].append(name)
    return [f"passed over, {reason}: {some(names, 3)}" for reason, names in sorted(names_for.items())]
