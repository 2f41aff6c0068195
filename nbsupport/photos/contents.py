"""Goes through a folder: down its wrappers, to its splits and their photos."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from nbsupport.photos.folders import files_under, subfolders
from nbsupport.photos.listings import Entry, PassedOver
from nbsupport.photos.mask_names import masks_among
from nbsupport.photos.names import plain
from nbsupport.photos.reader import is_photo
from nbsupport.photos.splits import PHOTO_WORDS, is_only_a_split, split_folders, wrapper_of_splits

_NO_PHOTOS = "in no format that is read"


class Contents:
    """Each split, or None alone, has one of the ``folders``, and the ``keys`` of the photos in it.

    ``passed_over`` has every other file, with the reason.
    """

    def __init__(self, root: Path) -> None:
        self.root = Path(os.path.abspath(root))
        self.folders: dict[str | None, Path] = {}
        self.keys: dict[str | None, list[str]] = {}
        self.passed_over: PassedOver = {}
        self._go_down(self.root, keys=None)

    def pass_over(self, folder: Path, names: Iterable[str], reason: str) -> None:
        self.passed_over.update({os.path.join(folder, name): reason for name in sorted(names)})

    def split_of(self, file: str) -> str | None:
        """Returns the split in whose folder a file lies."""
        return next((split for split, folder in self.folders.items() if file.startswith(f"{folder}/")), None)

    def files(self) -> list[str]:
        """Returns the whole path of every photo."""
        return [os.path.join(self.folders[split], key) for split, keys in self.keys.items() for key in keys]

    def _go_down(self, folder: Path, keys: list[str] | None) -> None:
        if len(subfolders(folder)) > 1 and (wrapper := wrapper_of_splits(folder)):
            self._pass_over_the_rest(folder, [folder / wrapper])
            self._go_down(folder / wrapper, keys=None)
            return
        splits = split_folders(folder)
        only_wraps_them = len(splits) == 1 and len(split_folders(*splits.values())) > 1  # as training_data/ may
        if splits and not only_wraps_them:
            self._take_splits(folder, splits)
            return
        keys = self._photos_in(folder) if keys is None else keys
        if wrapper := _wrapper_of(keys):
            self._go_down(folder / wrapper, self._one_level_down(folder, keys))
        else:
            self.folders[None], self.keys[None] = folder, keys

    def _pass_over_the_rest(self, home: Path, taken: Collection[Path]) -> None:
        _, _, files = next(os.walk(home))
        files = [name for name in files if not name.startswith(".")]
        other_folders = [f"{name}/" for name in subfolders(home) if home / name not in taken]
        self.pass_over(home, (name for name in files if not is_photo(name)), _NO_PHOTOS)
        self.pass_over(home, [*other_folders, *filter(is_photo, files)], "beside the splits")

    def _take_splits(self, home: Path, splits: dict[str, Path]) -> None:
        self._pass_over_the_rest(home, splits.values())
        classes: set[str] = set()
        for split, folder in splits.items():  # training comes first
            keys = self._photos_in(folder)
            while (wrapper := _wrapper_of(keys)) and plain(wrapper) not in classes:
                keys = self._one_level_down(folder, keys)
                folder /= wrapper
            classes = classes or set(map(plain, folder_names(by_folder(keys))))
            self.folders[split], self.keys[split] = folder, keys

    def _photos_in(self, folder: Path) -> list[str]:
        names = files_under(folder)
        images = [name for name in names if is_photo(name)]
        masks = masks_among(folder, images)
        self.pass_over(folder, (name for name in names if not is_photo(name)), _NO_PHOTOS)
        self.pass_over(folder, masks, "taken for masks")
        return [name for name in images if name not in masks]

    def _one_level_down(self, folder: Path, keys: list[str]) -> list[str]:
        self.pass_over(folder, (key for key in keys if "/" not in key), "in no class folder")
        return [key.partition("/")[2] for key in keys if "/" in key]


def by_folder(keys: list[str]) -> list[Entry]:
    """Returns each key that lies in a folder, with the topmost one as its class."""
    return [(key, key.partition("/")[0]) for key in keys if "/" in key]


def folder_names(entries: list[Entry]) -> set[str]:
    return {name for _, name in entries}


def names_no_class(name: str) -> bool:
    """Returns whether a folder has a name like ``images`` or ``train``, which is seldom a class's."""
    return name.lower() in PHOTO_WORDS or is_only_a_split(name)


def is_a_container(entries: list[Entry]) -> bool:
    """Returns whether all lie in one folder, which names no class."""
    names = folder_names(entries)
    return len(names) == 1 and all(map(names_no_class, names))


def _wrapper_of(keys: list[str]) -> str | None:
    """Returns the only folder with photos, if most of them lie in folders of their own, which can be the classes."""
    names = folder_names(by_folder(keys))
    if len(names) != 1:
        return None
    below = by_folder([key.partition("/")[2] for key in keys])
    is_a_class = is_a_container(below) and all(key.count("/") == 1 for key, _ in below)  # as in cat/images/1.jpg
    return names.pop() if 2 * len(below) > len(keys) and not is_a_class else None
