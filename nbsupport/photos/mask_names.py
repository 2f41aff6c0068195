"""How masks are named after their photos."""

import posixpath
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from nbsupport.photos.mask_pixels import looks_like_a_mask
from nbsupport.photos.tails import MASK_WORDS, composed, parts_of, stem_of

_WORD = f"(?P<word>(?:{'|'.join(MASK_WORDS)})s?)"
_SUFFIXED = re.compile(rf"(?P<stem>.+?)[-_. ]+{_WORD}[-_ ]?\d*", re.I)
_PREFIXED = re.compile(rf"{_WORD}[-_. ]+(?P<stem>.+)", re.I)
_FOLDER = re.compile(rf"(?:^|/){_WORD}/", re.I)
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


def masks_among(folder: Path, images: list[str]) -> set[str]:
    """Returns those of the images that are the others' masks.

    Such a file has a photo's name, with a word like ``mask`` in it or in its folder, or as a PNG beside it. Since
    ``1_mask.jpg`` may show a face with a mask, a few files of each kind are looked at.
    """
    stems_of_others = {stem_of(name) for name in images if not name.lower().endswith(".png")}
    kinds: dict[str, dict[str, str]] = defaultdict(dict)  # kind -> mask -> its photo
    for name in images:
        if _ANYWHERE.search(name.lower()) and (owner := owner_of(name)):
            kinds[owner.word][name] = owner.name
        elif _ANYWHERE.search(name.lower()) and (match := _FOLDER.search(name)):
            kinds[match[0]][name] = name
        elif name.lower().endswith(".png") and stem_of(name) in stems_of_others:
            kinds[".png"][name] = name
    suspects = {name for members in kinds.values() for name in members}
    photo_of = {parts_of(name): name for name in images if name not in suspects} if suspects else {}
    masks: set[str] = set()
    for members in kinds.values():
        pairs = {name: photo for name, owner in members.items() if (photo := photo_of.get(parts_of(owner)))}
        samples = list(pairs)[:: len(pairs) // _SAMPLES + 1]
        mask_like = [name for name in samples if looks_like_a_mask(folder / name)]
        if members is kinds.get(".png"):  # which may be the same drawing in another format
            mask_like = [name for name in mask_like if not looks_like_a_mask(folder / pairs[name])]
        if 2 * len(mask_like) > len(samples):
            masks.update(name for name in members if name in pairs or looks_like_a_mask(folder / name))
    return masks
