"""Opens labelled photos in any of the layouts, with or without splits."""

from dataclasses import replace
from pathlib import Path

from nbsupport.photos.archives import is_archive, unpacked
from nbsupport.photos.collection import Photos, check_one_scale
from nbsupport.photos.columns import LIST_SUFFIXES
from nbsupport.photos.duplicates import identical_photos, without_copies_of_training
from nbsupport.photos.foldered import folder_layout
from nbsupport.photos.imagenet_layouts import refuse_tars, splits_home
from nbsupport.photos.listings import Layout
from nbsupport.photos.parquet import parquet_layout
from nbsupport.photos.published import published_layout
from nbsupport.photos.splits import SPLITS
from nbsupport.photos.summary import Splits, opened_splits, report
from nbsupport.photos.tabled import table_layout
from nbsupport.plumbing.errors import InputError, unknown_name
from nbsupport.plumbing.files import PathLike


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
    named = ", ".join(name for name in layout.splits if name)
    if split is None and named:
        raise InputError(f"{root} has splits. Choose one with split=: {named}.")
    splits = _read_all(layout, split)
    check_one_scale(opened_splits(splits))
    copies = identical_photos(opened_splits(splits))
    splits |= {photos.split: without_copies_of_training(photos, copies) for photos in opened_splits(splits)}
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
    report(root, layout, splits, is_held_out, copies)
    return photos


def open_test_photos(path: PathLike) -> Photos | None:
    """Returns the labelled ``test`` split, if ``path`` has one that is not also its ``val``."""
    layout = _layout(Path(path).expanduser().absolute())
    if layout.val_is_test or not isinstance(_read_all(layout, "test").get("test"), Photos):
        return None
    return open_photos(path, "test")


def _layout(root: Path) -> Layout:
    if is_archive(root):
        inside = _layout(unpacked(root))
        return replace(inside, title=f"unpacked into your cache folder; {inside.title}")
    if root.is_dir():
        nearby = [str(file.relative_to(root)) for file in [*root.glob("*.parquet"), *root.glob("data/*.parquet")]]
        return published_layout(root) or parquet_layout(root, nearby) or folder_layout(splits_home(root))
    if root.suffix.lower() in LIST_SUFFIXES:
        return table_layout(root)
    if layout := parquet_layout(root.parent, [root.name]):
        return layout
    raise InputError(f"{root} is neither a folder nor a CSV file. Unpack an archive; save a workbook as CSV.")


def _read_all(layout: Layout, wanted: str | None) -> Splits:
    """Returns each split, or why it cannot be opened: that matters only to whoever asks for it."""
    splits: Splits = {}
    twin = ("val" if wanted == "test" else "test") if layout.val_is_test else ""
    for split in layout.splits:
        try:
            if split != twin:
                splits[split] = layout.read(split)
        except InputError as error:
            splits[split] = error
    return splits


def _with_hold_out(splits: Splits, holdout: float, seed: int) -> Splits:
    whole = splits["train" if "train" in splits else None]
    others: Splits = {split: photos for split, photos in splits.items() if split == "test"}
    if not isinstance(whole, Photos):
        return {"train": whole, "val": whole, **others}
    held = whole.held_out(holdout, seed)
    train = replace(whole.without(held), split="train", drawn_from=None)
    return {"train": train, "val": replace(held, split="val", drawn_from=None), **others}
