"""Photos listed in a CSV file, with the columns ``path``, ``label`` and perhaps ``split``."""

import os
import unicodedata
import warnings
from collections import defaultdict
from pathlib import Path

from nbsupport.photos.folders import SPLITS
from nbsupport.photos.listings import Entry
from nbsupport.plumbing.errors import InputError, some, unknown_name
from nbsupport.plumbing.tables import read_table

_OTHER_NAMES = dict.fromkeys(["file", "filename", "file_name", "filepath", "file_path", "image", "image_path"], "path")
_OTHER_NAMES |= dict.fromkeys(["class", "class_name", "category"], "label")


def read_photo_table(path: Path) -> tuple[Path, dict[str | None, list[Entry]]]:
    """Returns the folder that keys start from, and each split's entries: under None, if there are no splits.

    Paths are relative to the table, or absolute. Keys start from the table's folder if all photos lie under it.
    """
    rows = read_table(path, ["path", "label"], ["split"], other_names=_OTHER_NAMES, more=True)
    if not rows:
        raise InputError(f"{path} lists no photo.")
    home = os.path.abspath(path.parent)
    with_splits = any(row["split"] for row in rows)
    files: dict[str, tuple[str, str | None]] = {}
    for row in rows:
        label = unicodedata.normalize("NFC", row["label"])
        split = SPLITS.get(row["split"].lower())
        if with_splits and split is None:
            raise InputError(f"{path}, {row['path']}: {unknown_name('split', row['split'], ['train', 'val', 'test'])}")
        listed_path = os.path.expanduser(row["path"].replace("\\", "/"))
        file = os.path.normpath(os.path.join(home, listed_path))
        if files.setdefault(file, (label, split)) != (label, split):
            raise InputError(f"{path} lists {row['path']} twice, with another label or split. Keep one row.")
    _warn_of_spellings(path, {label for label, _ in files.values()})
    common = os.path.commonpath([os.path.dirname(file) for file in files])
    root = Path(home if Path(common).is_relative_to(home) else common)
    entries = defaultdict(list)
    for file, (label, split) in files.items():
        entries[split].append((Path(file).relative_to(root).as_posix(), label))
    return root, dict(entries)


def _warn_of_spellings(path: Path, labels: set[str]) -> None:
    """Warns of labels that differ only in case. They stay apart: among letters, ``A`` and ``a`` are two classes."""
    spellings = defaultdict(list)
    for label in sorted(labels):
        spellings[label.casefold()].append(label)
    if alike := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
        warnings.warn(f"{path} has labels that differ only in case, and count apart: {some(alike)}.", stacklevel=4)
