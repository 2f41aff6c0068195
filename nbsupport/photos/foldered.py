"""Labels the photos in a folder: by their class folders where there are any, and else by the lists beside them."""

import os
from collections import Counter, defaultdict
from pathlib import Path

from nbsupport.photos.contents import Contents, by_folder, folder_names, is_a_container, names_no_class
from nbsupport.photos.found_lists import FoundLists
from nbsupport.photos.imagenet_layouts import flat_validation
from nbsupport.photos.listings import Entry, Layout, Part, entries_layout
from nbsupport.photos.parquet import parquet_layout
from nbsupport.photos.splits import is_only_a_split, settled, split_in
from nbsupport.plumbing.errors import InputError, some


def folder_layout(root: Path) -> Layout:
    """Returns what ``root`` holds."""
    contents = Contents(root)
    if not any(contents.keys.values()) and (layout := parquet_layout(contents.root, list(contents.passed_over))):
        return layout
    entries_of = {split: _in_class_folders(contents, split) for split in contents.folders}
    classes = folder_names(next(iter(entries_of.values())))  # of training, which comes first
    unlabelled = [split for split, entries in entries_of.items() if not _has_classes(entries, classes)]
    lists = FoundLists(contents, [split for split in unlabelled if contents.keys[split]])
    listed_splits = {contents.split_of(file) for file, labelled in lists.files.items() if labelled.label}
    parts: dict[str | None, Part | InputError] = {}
    for split, entries in entries_of.items():
        folder, keys = contents.folders[split], contents.keys[split]
        if split in listed_splits:
            contents.pass_over(folder, (key for key in keys if f"{folder}/{key}" not in lists.files), "in no list")
        elif entries and not (is_a_container(entries) and (split or lists.faults)):
            contents.pass_over(folder, set(keys) - {key for key, _ in entries}, "in no class folder")
            parts[split] = folder, entries
        else:
            contents.pass_over(folder, keys, "without a label")
            parts[split] = _no_labels(contents, split, lists.faults)
    if lists.files:
        return entries_layout(some(sorted(set(lists.titles)), 3), {**parts, **lists.parts()}, contents.passed_over)
    if None in entries_of and (inner := _splits_inside_classes(contents.folders[None], entries_of[None])):
        return entries_layout("class folders, each with its splits", inner, contents.passed_over)
    _refuse_a_wrapper(next(iter(contents.folders.values())), next(iter(entries_of.values())))
    below = [folder for folder in contents.folders.values() if folder != contents.root]
    places = [f"{folder.relative_to(contents.root)}/" for folder in below]
    title = "class folders" + (f" in {some(places)}" if places else "")
    if deeper := _deeper_folders(next(iter(entries_of.values()))):
        title += f"; deeper folders are no classes: {some(deeper, 3)}"
    return entries_layout(title, parts, contents.passed_over)


def _in_class_folders(contents: Contents, split: str | None) -> list[Entry]:
    folder = contents.folders[split]
    if split == "val" and (entries := flat_validation(folder)):
        contents.passed_over.pop(str(folder / "val_annotations.txt"), None)
        return entries
    if copy := _nested_copy(by_folder(contents.keys[split])):
        contents.pass_over(folder, [f"{copy}/"], "holding the classes once more")
        contents.keys[split] = [key for key in contents.keys[split] if not key.startswith(f"{copy}/")]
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
