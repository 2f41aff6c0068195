"""How masks are named after their photos."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from nbsupport.photos.mask_pixels import looks_like_a_mask
from nbsupport.photos.tails import MASK_WORDS, composed, parts_of, stem_of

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


def photo_paths(masks: list[str], classes: Collection[str]) -> dict[str, str]:
    """Returns the path that each mask gives for its photo: its own, without words like ``mask``."""
    paths = {mask: owner.name if (owner := owner_of(mask)) else stem_of(mask) for mask in masks}
    return {mask: _in_plain_folders(path, classes) for mask, path in paths.items()}


def _in_plain_folders(path: str, folders: Collection[str]) -> str:
    """Returns ``cat/1`` for ``cat_masks/1``, if ``cat`` is one of the ``folders``. ``with_mask`` may be a class."""
    return _SUFFIXED_FOLDER.sub(lambda match: match["stem"] if match["stem"] in folders else match[0], path)


def without_their_ending(masks: list[str]) -> dict[str, str]:
    """Returns each mask's path without the last word of its name, if they all have the same, such as ``_lesion``."""
    endings = {_ending(mask) for mask in masks}
    return {mask: _without_ending(mask) for mask in masks} if len(endings) == 1 else {}


def _ending(name: str) -> str:
    match = _ENDING.search(stem_of(name))
    return match[0] if match else ""


def _without_ending(name: str) -> str:
    return stem_of(name).removesuffix(_ending(name))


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
        elif _ANYWHERE.search(name.lower()) and (moved := _in_plain_folders(name, folders)) != name:
            kinds["folder"][name] = moved
        elif name.lower().endswith(".png") and stem_of(name) in stems_of_others:
            kinds[".png"][name] = name
        elif name.lower().endswith(".png") and _ending(name) and _without_ending(name) in stems:
            kinds[f"{_ending(name)}.png"][name] = _without_ending(name)
    suspects = {name for members in kinds.values() for name in members}
    photos = [name for name in images if name not in suspects] if suspects else []
    photo_of = {parts_of(_without_ending(name)): name for name in photos}  # 1_rgb.jpg may go with 1_mask.png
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
