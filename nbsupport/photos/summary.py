"""Says what was understood of a user's photos, and what was left out."""

import os
import warnings
from collections import Counter, defaultdict
from pathlib import Path

from nbsupport.photos.collection import Photos
from nbsupport.photos.duplicates import MOST_PHOTOS, Copy, copies_of_training
from nbsupport.photos.listings import Layout, PassedOver
from nbsupport.photos.names import printable
from nbsupport.photos.reader import is_photo
from nbsupport.plumbing.errors import InputError, some

Splits = dict[str | None, Photos | InputError]

_OTHER_IMAGES: tuple[str, ...] = (".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".pef")
_OTHER_IMAGES += (".dcm", ".dicom", ".nii", ".nii.gz", ".svs", ".czi", ".nd2", ".fits", ".exr", ".hdr", ".pfm")
_OTHER_IMAGES += (".jxl", ".psd", ".xcf", ".svg", ".eps", ".ico", ".pcx")
_CLUTTER = ("thumbs.db", "desktop.ini")
_printed: dict[Path, set[str]] = defaultdict(set)


def opened_splits(splits: Splits) -> list[Photos]:
    return [photos for photos in splits.values() if isinstance(photos, Photos) and photos]


def report(root: Path, layout: Layout, splits: Splits, is_held_out: bool, identical: list[list[Copy]]) -> None:
    """Prints the summary of all splits, unless this process has printed it before, and warns of what needs mending."""
    opened = opened_splits(splits)
    copies = [" = ".join(map(str, group[:3])) for group in identical]
    passed_over = _unlisted_neighbours(opened) | layout.passed_over
    for copy in copies_of_training(identical):
        if copy.file in passed_over:
            passed_over[copy.file] = "copies of training photos"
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


def _unlisted_neighbours(opened: list[Photos]) -> PassedOver:
    """Returns the images that no split has, though they lie in one folder with photos that are listed."""
    used = defaultdict(set)
    for photos in opened:
        for index in range(len(photos)):
            folder, _, name = f"{photos.root}/{photos.file_name(index)}".rpartition("/")
            used[folder].add(name)
    unlisted = {}
    for folder, listed in used.items():
        _, _, names = next(os.walk(folder), (folder, [], []))
        images = sorted(name for name in set(names) - listed if is_photo(name) and not name.startswith("."))
        unlisted.update({f"{folder}/{name}": "in no list" for name in images})
    return unlisted


def _passed_over(passed_over: PassedOver) -> list[str]:
    names_for = defaultdict(list)
    for path, reason in passed_over.items():
        name = os.path.basename(path.rstrip("/")) + "/" * path.endswith("/")
        if name.lower() not in _CLUTTER:
            names_for[reason].append(name)
    return [f"passed over, {reason}: {some(_varied(names), 3)}" for reason, names in sorted(names_for.items())]


def _varied(names: list[str]) -> list[str]:
    """Returns the names with one of each extension first, so that a thousand notes hide no photo."""
    first_of = {os.path.splitext(name)[1].lower(): position for position, name in reversed(list(enumerate(names)))}
    firsts = set(first_of.values())
    return [names[position] for position in sorted(range(len(names)), key=lambda position: position not in firsts)]
