"""Finds a file by the end of its path, since lists and masks seldom spell out the folders as they lie on this disk."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from urllib.parse import unquote

from nbsupport.photos.names import as_a_number
from nbsupport.photos.reader import is_photo
from nbsupport.photos.splits import PHOTO_WORDS, is_only_a_split, split_in

MASK_WORDS: tuple[str, ...] = ("mask", "seg", "segm", "segmentation", "gt", "groundtruth", "ground_truth", "label")
MASK_WORDS += ("annotation", "anno", "alpha", "matte", "trimap", "segmentationclass", "segmentationobject")
_ROLES = {*PHOTO_WORDS, *MASK_WORDS, *(f"{word}s" for word in MASK_WORDS)}
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # which labelling tools put before a file's name


def composed(name: str) -> str:
    """Returns the name with each accent and its letter as one character."""
    return unicodedata.normalize("NFC", name)


def stem_of(name: str) -> str:
    """Returns the path without an image's extension. Any other dot is part of the name."""
    return posixpath.splitext(name)[0] if is_photo(name) else name


def parts_of(path: str) -> tuple[str, ...]:
    """Returns the folders and the stem of a path or URL, in one spelling, and without folders such as ``images``."""
    *folders, name = re.split(r"[/\\]|\?\w+=", composed(unquote(path)).casefold())
    folders = [folder for folder in folders if folder not in _ROLES and folder.strip(".")]
    stem = _UPLOAD_PREFIX.sub("", stem_of(name))
    return *(str(split_in(each)) if is_only_a_split(each) else each for each in folders), as_a_number(stem)


class Tails:
    """Paths, by each of their tails. Those that go on into another split or another of ``classes`` never match."""

    def __init__(self, paths: Iterable[str], classes: Collection[str] = ()) -> None:
        self._classes = {composed(name).casefold() for name in classes}
        self._parts = {path: parts_of(path) for path in paths}
        self._ending_in = defaultdict(list)
        for path, parts in self._parts.items():
            for start in range(len(parts)):
                self._ending_in[parts[start:]].append(path)

    def nearest(self, path: str) -> tuple[list[str], int]:
        """Returns the paths that share the longest tail with this one, and how many parts that has."""
        parts = parts_of(path)
        for length in range(len(parts), 0, -1):
            if found := self._ending_in.get(parts[-length:]):
                found = [each for each in found if not self._diverge(parts[:-length], self._parts[each][:-length])]
                name = composed(posixpath.basename(path))
                spelled_alike = [each for each in found if name in _names(each)]
                return spelled_alike or found, length
        return [], 0

    def _diverge(self, ours: tuple[str, ...], theirs: tuple[str, ...]) -> bool:
        if not ours or not theirs:
            return False
        splits = {split_in(ours[-1]), split_in(theirs[-1])} - {None}
        return len(splits) == 2 or {ours[-1], theirs[-1]} <= self._classes


def _names(path: str) -> tuple[str, str]:
    name = composed(posixpath.basename(path))
    return name, stem_of(name)
