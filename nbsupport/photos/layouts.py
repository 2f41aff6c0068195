"""Opens labelled photos in any of the layouts, with or without splits."""

from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from nbsupport.photos.collection import Photos
from nbsupport.photos.folders import SPLITS, photos_by_class, split_folders
from nbsupport.photos.imagenet_layouts import flat_validation, refuse_tars, splits_home
from nbsupport.photos.listings import Entry, listed_photos
from nbsupport.photos.parquet import open_parquet, parquet_splits
from nbsupport.photos.published import open_published
from nbsupport.photos.tabled import read_photo_table
from nbsupport.plumbing.errors import InputError, unknown_name
from nbsupport.plumbing.files import PathLike

# The splits that a layout has, or None alone; and how to open one of them.
Source = tuple[Collection[str | None], Callable[[Any], Photos]]


def open_photos(path: PathLike, split: str | None = "train", *, holdout: float = 0.2, seed: int = 0) -> Photos:
    """Returns the photos of one split of ``path``: ``<split>/<class>/...``, just ``<class>/...``, or a CSV file.

    Without a validation split, ``"val"`` is a seeded, stratified ``holdout`` share of the training photos and
    ``"train"`` is the rest. ``split=None`` gives every photo of a folder that has no splits. ImageNet and the papers'
    other data sets open as they are distributed; see docs/data.md.
    """
    root = Path(path).expanduser().absolute()
    if split is not None and split not in SPLITS:
        raise unknown_name("split", split, ["train", "val", "test"])
    split = split and SPLITS[split]
    if not root.exists():
        raise InputError(f"{root} does not exist. Give a folder with one subfolder of photos per class, or a CSV file.")
    published = open_published(root, split) if root.is_dir() else None
    if published and published.split:
        return published
    source: Source = ([None], lambda _: published) if published else _source(root, split)
    present, read = source
    named = ", ".join(name for name in present if name)
    if split is None and named:
        raise InputError(f"{root} has splits. Choose one with split=: {named}.")
    if split in present and (split != "train" or "val" in present):
        return read(split)
    if split == "test" or (named and "train" not in present):
        raise InputError(f"{root} has no {split!r} split. It has: {named or 'no splits'}.")
    photos = replace(read("train" if named else None), split=split)
    held = photos.held_out(holdout, seed)
    if split == "val" and not held:
        raise InputError(f"Nothing of {root} can be held out: that takes two photos of a class, and holdout > 0.")
    chosen = held if split == "val" else photos.without(held)
    return replace(chosen, drawn_from=None)


def _source(root: Path, split: str | None) -> Source:
    """Returns the splits of a table, of parquet files or of folders, and a function that opens one."""
    if root.is_file():
        if root.suffix.lower() not in (".csv", ".tsv", ".txt"):
            refuse_tars(root.parent, split)
            raise InputError(f"{root} is neither a folder nor a CSV file. Unpack an archive; save a workbook as CSV.")
        folder, tables = read_photo_table(root)
        return tables, _with_training_classes(tables, lambda _: folder, tables.__getitem__)
    refuse_tars(root, split)
    if files := parquet_splits(root):
        return list(files), lambda part: open_parquet(files[part], part)
    folders: dict[Any, Path] = split_folders(splits_home(root)) or {None: root}
    return folders, _with_training_classes(folders, folders.__getitem__, lambda part: _in_folder(folders[part], part))


def _with_training_classes(
    present: Collection[str | None], folder: Callable[[Any], Path], entries: Callable[[Any], list[Entry]]
) -> Callable[[str | None], Photos]:
    """Returns a function that opens a split, with the classes of the training split if there is one."""

    def read(split: str | None) -> Photos:
        listed = entries(split)
        training = entries("train") if split != "train" and "train" in present else listed
        classes = sorted({name for _, name in training})
        return listed_photos(folder(split), split, classes, listed)

    return read


def _in_folder(folder: Path, split: str | None) -> list[Entry]:
    entries = flat_validation(folder) if split == "val" else None
    if not entries:
        entries = []
        for name, keys in photos_by_class(folder).items():
            entries += [(key, name) for key in keys]
    if split == "test" and {name for _, name in entries} == {"images"}:
        raise InputError(f"The photos in {folder} have no labels. Use split='val'.")
    if not entries:
        raise InputError(
            f"{folder} holds no photos in class folders. Expected, for example, {folder / 'cat' / '1.jpg'}. If their "
            "labels are in a list, give a CSV file with the columns path and label in place of the folder."
        )
    return entries
