"""Goes through a user's folder or archive: down its wrappers, to its splits and their photos."""

import os
import shutil
import tarfile
import warnings
import zipfile
import zlib
from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from nbsupport.photos.checksums import file_checksums
from nbsupport.photos.names import (
    PHOTO_WORDS,
    SPLITS,
    is_only_a_split,
    names_no_class,
    other_words,
    plain,
    printable,
    settled,
    split_in,
    words_of,
)
from nbsupport.photos.paths import masks_among
from nbsupport.photos.reader import is_photo
from nbsupport.plumbing.errors import InputError, some

Entry = tuple[str, str]  # key, class
PassedOver = dict[str, str]  # the whole path of a file or folder -> why, as in "taken for masks"
UNLABELLED = "without a label"

_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
MOST_GROWTH = 50  # photos hardly shrink in an archive
ALWAYS_ALLOWED = 100_000_000  # bytes
_BLOCK = 4096  # even an empty file takes room
_BOTH = ("trainval", "trainvalid", "trainvalidation")  # train, of which val is then held out
_MOST_BESIDE_A_WRAPPER = 10  # more folders are classes


# Archives.


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES) and path.is_file()


def unpacked(archive: Path) -> Path:
    """Returns a folder with the archive's files. It is named after their bytes, so a changed archive gets a new one."""
    (checksum,) = file_checksums(archive.parent, [archive.name])
    folder = user_cache_path("nbsupport") / "archives" / (checksum or "unreadable")
    staging = folder.with_suffix(".partial")
    try:
        with FileLock(folder.with_suffix(".lock")):
            if not folder.is_dir():
                shutil.rmtree(staging, ignore_errors=True)
                staging.mkdir()
                _unpack(archive, staging)
                staging.rename(folder)
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, tarfile.TarError, zlib.error) as error:
        shutil.rmtree(staging, ignore_errors=True)
        raise InputError(f"Cannot unpack {archive} into {folder}: {error}. Unpack it, and give the folder.") from error
    return folder


def _unpack(archive: Path, folder: Path) -> None:
    if archive.suffix.lower() != ".zip":
        with tarfile.open(archive) as tar:
            _announce(archive, folder, (member.size for member in tar))
            tar.extractall(folder, filter="data")
        return
    try:
        file = zipfile.ZipFile(archive, metadata_encoding="utf-8")  # macOS writes that without saying so
    except UnicodeDecodeError:
        file = zipfile.ZipFile(archive)
    with file:
        members = file.infolist()
        _announce(archive, folder, (member.file_size for member in members))
        for member in members:
            member.filename = member.filename.replace("\\", "/")  # as PowerShell writes paths
            file.extract(member, folder)


def _announce(archive: Path, folder: Path, sizes: Iterable[int]) -> None:
    """Says how much will be unpacked and where, or refuses files of these sizes as too large."""
    limit = max(MOST_GROWTH * archive.stat().st_size, ALWAYS_ALLOWED)
    needed = 0
    for size in sizes:
        needed += max(size, _BLOCK)
        if needed > limit:
            raise OSError(f"it grows past the limit of {limit / 1e6:,.0f} MB for an archive of its size")
    if needed > shutil.disk_usage(folder).free:
        raise OSError(f"its {needed:,} bytes do not fit on that disk")
    print(printable(f"Unpacking {archive.name} ({needed / 1e6:,.1f} MB) into {folder.parent}, which you may delete."))


# Listing a folder.


def files_under(folder: Path) -> list[str]:
    """Returns the sorted paths, from ``folder``, of the visible files at any depth.

    Links to folders are followed, but no folder is entered twice: it counts under the path with the fewest links.
    """
    files: list[str] = []
    entered: set[Path] = set()
    passed_over: list[str] = []
    starts = deque([folder])
    while starts:
        for parent, children, names in os.walk(starts.popleft()):
            here = Path(parent)
            prefix = "".join(f"{part}/" for part in here.relative_to(folder).parts)
            is_loop = here != folder and (_leads_to_a_parent(here) or _is_linked_both_ways(here, folder))
            if is_loop or here.resolve() in entered:
                passed_over.append(printable(prefix))
                children.clear()
                continue
            entered.add(here.resolve())
            children[:] = sorted(filter(_visible, children))
            starts.extend(here / child for child in children if (here / child).is_symlink())
            files.extend(prefix + name for name in names if _visible(name))
    if passed_over:
        warnings.warn(
            f"Links in {printable(folder)} lead in a circle, or to a folder that is read already, and are not "
            f"followed: {some(passed_over)}.",
            stacklevel=2,
        )
    return sorted(files)


def subfolders(root: Path) -> list[str]:
    """Returns the names of the visible folders in ``root``, sorted. A link to a parent folder is none of them."""
    _, names, _ = next(os.walk(root), (root, [], []))
    return sorted(name for name in names if _visible(name) and not _leads_to_a_parent(root / name))


def _visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "@eaDir")  # the last holds a NAS's thumbnails


def _leads_to_a_parent(path: Path) -> bool:
    """Returns whether this is a link to a folder that holds it, by the way that it was reached or in fact."""
    if not path.is_symlink():
        return False
    target = path.resolve()
    parents = Path(os.path.abspath(path)).parents
    return any(parent.resolve().is_relative_to(target) for parent in parents)


def _is_linked_both_ways(link: Path, top: Path) -> bool:
    """Returns whether a link in a class leads out of ``top`` to a folder that links back, as between splits."""
    is_in_a_class = len(link.relative_to(top).parts) >= 2
    if not link.is_symlink() or not is_in_a_class or link.resolve().is_relative_to(top.resolve()):
        return False
    _, names, _ = next(os.walk(link), (link, [], []))
    return any((link / name).resolve() == link.parent.resolve() for name in names)


# Finding its splits and wrappers.


def split_folders(root: Path) -> dict[str, Path]:
    """Returns each split's folder in ``root``, or nothing if its folders are classes (of railway trains, say)."""
    folders = subfolders(root)
    named = {name: split for name in folders if (split := split_in(name))}
    if "train" not in named.values():
        named |= {name: "train" for name in folders if "".join(words_of(name)) in _BOTH}
    with_classes = {name for name in named if _has_class_folders(root / name)}

    def has_a_partner(name: str) -> bool:
        return any(named[other] != named[name] and other_words(other) == other_words(name) for other in named)

    sure = [name for name in named if is_only_a_split(name) or has_a_partner(name)]
    if len({named[name] for name in sure}) < 2 and with_classes.isdisjoint(sure) and sure != folders:
        return {}
    names_of = defaultdict(list)
    meaning = settled(named.values())
    for name in sorted({*sure, *with_classes}):
        names_of[str(meaning[named[name]])].append(name)
    return {split: root / _plainest(root, split, names_of[split]) for split in SPLITS.values() if split in names_of}


def _has_class_folders(folder: Path) -> bool:
    return any(name.lower() not in PHOTO_WORDS or subfolders(folder / name) for name in subfolders(folder))


def _plainest(root: Path, split: str, names: list[str]) -> str:
    """Returns ``train`` rather than ``train_2``, and that rather than ``train_masks``."""
    ranks = {name: (SPLITS.get(name.lower()) != split, len(other_words(name))) for name in names}
    best = [name for name in names if ranks[name] == min(ranks.values())]
    if len(best) > 1:
        raise InputError(f"In {root}, each of {', '.join(best)} could be the {split} split. Rename or merge them.")
    return best[0]


class Contents:
    """Each split, or None alone, has one of the ``folders``, and the ``keys`` of the photos in it.

    ``passed_over`` has every file that was seen, with the reason that holds unless a split takes it.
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
        if len(subfolders(folder)) > 1 and (wrapper := _wrapper_of_splits(folder)):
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
            self._go_down(folder / wrapper, _one_level_down(keys))
        else:
            self.folders[None], self.keys[None] = folder, keys

    def _pass_over_the_rest(self, home: Path, taken: Collection[Path]) -> None:
        _, _, names = next(os.walk(home))
        other_folders = [f"{name}/" for name in subfolders(home) if home / name not in taken]
        self.pass_over(home, [*other_folders, *filter(_visible, names)], "beside the splits")

    def _take_splits(self, home: Path, splits: dict[str, Path]) -> None:
        self._pass_over_the_rest(home, splits.values())
        classes: set[str] = set()
        for split, folder in splits.items():  # training comes first
            keys = self._photos_in(folder)
            while (wrapper := _wrapper_of(keys)) and plain(wrapper) not in classes:
                keys = _one_level_down(keys)
                folder /= wrapper
            classes = classes or set(map(plain, folder_names(by_folder(keys))))
            self.folders[split], self.keys[split] = folder, keys

    def _photos_in(self, folder: Path) -> list[str]:
        names = files_under(folder)
        images = [name for name in names if is_photo(name)]
        masks = masks_among(folder, images)
        self.pass_over(folder, (name for name in names if not is_photo(name)), "in no format that is read")
        self.pass_over(folder, images, UNLABELLED)
        self.pass_over(folder, masks, "taken for masks")
        return [name for name in images if name not in masks]


def _wrapper_of_splits(root: Path) -> str | None:
    """Returns the one folder in ``root`` that leads to training's class folders and another split, if there is that."""

    def leads_to_splits(folder: Path) -> bool:
        while len(inside := subfolders(folder)) == 1:
            folder /= inside[0]
        splits = split_folders(folder)
        return len(splits) > 1 and "train" in splits and len(subfolders(splits["train"])) > 1

    folders = subfolders(root)
    if len(folders) > _MOST_BESIDE_A_WRAPPER or any(split_in(name) == "train" for name in folders):
        return None
    wrappers = [name for name in folders if leads_to_splits(root / name)]
    return wrappers[0] if len(wrappers) == 1 else None


def _wrapper_of(keys: list[str]) -> str | None:
    """Returns the only folder with photos, if most of them lie in folders of their own, which can be the classes."""
    names = folder_names(by_folder(keys))
    if len(names) != 1:
        return None
    below = by_folder(_one_level_down(keys))
    is_a_class = is_a_container(below) and all(key.count("/") == 1 for key, _ in below)  # as in cat/images/1.jpg
    return names.pop() if 2 * len(below) > len(keys) and not is_a_class else None


def _one_level_down(keys: list[str]) -> list[str]:
    return [key.partition("/")[2] for key in keys if "/" in key]


def by_folder(keys: list[str]) -> list[Entry]:
    """Returns each key that lies in a folder, with the topmost one as its class."""
    return [(key, key.partition("/")[0]) for key in keys if "/" in key]


def folder_names(entries: list[Entry]) -> set[str]:
    return {name for _, name in entries}


def is_a_container(entries: list[Entry]) -> bool:
    """Returns whether all lie in one folder, which names no class."""
    names = folder_names(entries)
    return len(names) == 1 and all(map(names_no_class, names))
