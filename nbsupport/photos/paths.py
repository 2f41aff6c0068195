"""Which photo a path means: lists, groups and masks seldom spell it as it lies on this disk."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from nbsupport.photos.mask_pixels import looks_like_a_mask
from nbsupport.photos.names import PHOTO_WORDS, as_a_number, composed, is_only_a_split, split_in
from nbsupport.photos.reader import is_photo

MASK_WORDS: tuple[str, ...] = ("mask", "seg", "segm", "segmentation", "gt", "groundtruth", "ground_truth", "label")
MASK_WORDS += ("annotation", "anno", "alpha", "matte", "trimap", "segmentationclass", "segmentationobject")
_ROLES = {*PHOTO_WORDS, *MASK_WORDS, *(f"{word}s" for word in MASK_WORDS)}
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # which labelling tools put before a file's name


def stem_of(name: str) -> str:
    """Returns the path without an image's extension. Any other dot is part of the name."""
    return posixpath.splitext(name)[0] if is_photo(name) else name


def parts_of(path: str) -> tuple[str, ...]:
    """Returns the folders and the stem of a path or URL, in one spelling, and without folders such as ``images``."""
    *folders, name = re.split(r"[/\\]|\?\w+=", composed(unquote(path)).casefold())
    folders = [folder for folder in folders if folder not in _ROLES and folder.strip(".")]
    stem = _UPLOAD_PREFIX.sub("", stem_of(name))
    return *(str(split_in(each)) if is_only_a_split(each) else each for each in folders), as_a_number(stem)


class Matcher:
    """Finds among ``paths`` those that end like a given one, in the spelling of :func:`parts_of`."""

    def __init__(self, paths: Iterable[str], classes: Collection[str] = ()) -> None:
        self._classes = {composed(name).casefold() for name in classes}
        self._parts = {path: parts_of(path) for path in paths}
        self._ending_in = defaultdict(list)
        for path, parts in self._parts.items():
            for start in range(len(parts)):
                self._ending_in[parts[start:]].append(path)

    def nearest(self, path: str) -> tuple[list[str], int]:
        """Returns the paths that share the longest tail with this one, and how many parts that has.

        None lies in another class or split.
        """
        parts = parts_of(path)
        for length in range(len(parts), 0, -1):
            if found := self._ending_in.get(parts[-length:]):
                found = [each for each in found if not self._diverge(parts[:-length], self._parts[each][:-length])]
                name = composed(posixpath.basename(path))
                spelled_alike = [each for each in found if name in _names(each)]
                return spelled_alike or found, length
        return [], 0

    def agreeing(self, path: str, depth: int) -> list[str]:
        """Returns the paths that share ``depth`` last parts with this one, or else the longest that it ends in."""
        parts = parts_of(path)
        for length in range(depth, 0, -1):
            found = self._ending_in.get(parts[-length:], [])
            if found := [each for each in found if length in (depth, len(self._parts[each]))]:
                return found
        return []

    def _diverge(self, ours: tuple[str, ...], theirs: tuple[str, ...]) -> bool:
        """Returns whether the folders above a shared tail are two splits, or two classes."""
        if not ours or not theirs:
            return False
        splits = {split_in(ours[-1]), split_in(theirs[-1])} - {None}
        return len(splits) == 2 or {ours[-1], theirs[-1]} <= self._classes


def _names(path: str) -> tuple[str, str]:
    name = composed(posixpath.basename(path))
    return name, stem_of(name)


# How masks are named after their photos.

_WORD = f"(?P<word>(?:{'|'.join(MASK_WORDS)})s?)"
_SUFFIXED = re.compile(rf"(?P<stem>.+?)(?:[-_. ]+|(?<=\d)){_WORD}[-_ ]?\d*", re.I)
_PREFIXED = re.compile(rf"{_WORD}[-_. ]+(?P<stem>.+)", re.I)
_FOLDER = re.compile(rf"(?:^|/){_WORD}/", re.I)
_SUFFIXED_FOLDER = re.compile(rf"(?P<stem>[^/]+?)[-_ ]+{_WORD}(?=/)", re.I)
_ENDING = re.compile(r"[-_. ][^\W\d_][^\W_]*$")  # any last word
_ANYWHERE = re.compile("|".join(MASK_WORDS))
_SAMPLES = 5


class Owner(NamedTuple):
    """The photo that a mask is named after, with or without its extension, and the ``word`` that was added."""

    name: str
    word: str


def owner_of(mask: str) -> Owner | None:
    """Returns ``cat/1`` and ``mask`` for ``cat/1_mask.png``, ``cat/1-mask2.png`` or ``cat/mask_1.png``."""
    folder, name = posixpath.split(composed(stem_of(mask)))
    match = _SUFFIXED.fullmatch(name) or _PREFIXED.fullmatch(name)
    return Owner(posixpath.join(folder, match["stem"]), match["word"].lower()) if match else None


def in_plain_folders(path: str, folders: Collection[str]) -> str:
    """Returns ``cat/1`` for ``cat_masks/1``, if ``cat`` is one of the ``folders``. ``with_mask`` may be a class."""
    return _SUFFIXED_FOLDER.sub(lambda match: match["stem"] if match["stem"] in folders else match[0], path)


def ending_of(name: str) -> str:
    """Returns the last word of a file's name, such as ``_lesion``, or ``""``."""
    match = _ENDING.search(stem_of(name))
    return match[0] if match else ""


def without_ending(name: str) -> str:
    return stem_of(name).removesuffix(ending_of(name))


def masks_among(folder: Path, images: list[str]) -> set[str]:
    """Returns those of the images that are the others' masks.

    Such a file has a photo's name, with a word like ``mask`` in it or in its folder, or as a PNG beside it with any
    word or none. Since ``1_mask.jpg`` may show a face with a mask, a few files of each kind are looked at.
    """
    stems_of_others = {stem_of(name) for name in images if not name.lower().endswith(".png")}
    folders = {part for path in set(map(posixpath.dirname, images)) for part in path.split("/")}
    stems = set(map(stem_of, images))
    kinds: dict[str, dict[str, str]] = defaultdict(dict)  # kind -> mask -> its photo
    for name in images:
        if _ANYWHERE.search(name.lower()) and (owner := owner_of(name)):
            kinds[owner.word][name] = owner.name
        elif _ANYWHERE.search(name.lower()) and (match := _FOLDER.search(name)):
            kinds[match[0]][name] = name
        elif _ANYWHERE.search(name.lower()) and (moved := in_plain_folders(name, folders)) != name:
            kinds["folder"][name] = moved
        elif name.lower().endswith(".png") and stem_of(name) in stems_of_others:
            kinds[".png"][name] = name
        elif name.lower().endswith(".png") and ending_of(name) and without_ending(name) in stems:
            kinds[f"{ending_of(name)}.png"][name] = without_ending(name)
    suspects = {name for members in kinds.values() for name in members}
    photos = [name for name in images if name not in suspects] if suspects else []
    photo_of = {parts_of(without_ending(name)): name for name in photos}  # 1_rgb.jpg may go with 1_mask.png
    photo_of |= {parts_of(name): name for name in photos}
    masks: set[str] = set()
    for kind, members in kinds.items():
        pairs = {name: photo for name, owner in members.items() if (photo := photo_of.get(parts_of(owner)))}
        samples = list(pairs)[:: len(pairs) // _SAMPLES + 1]
        mask_like = [name for name in samples if looks_like_a_mask(folder / name)]
        if kind.endswith(".png"):  # which may be another version of a drawing
            mask_like = [name for name in mask_like if not looks_like_a_mask(folder / pairs[name])]
        if 2 * len(mask_like) > len(samples):
            masks.update(name for name in members if name in pairs or looks_like_a_mask(folder / name))
    return masks
