"""Decides for each photo whether its row is there, can be copied from another, or must be made."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nbsupport.identity.parts import Identity
from nbsupport.photos.collection import Photos
from nbsupport.photos.reader import UnreadableImage
from nbsupport.store.origins import replaced_photos
from nbsupport.store.pins import is_format_1
from nbsupport.store.rows import Row
from nbsupport.store.stored import StoredRows

RELABELLED = "relabelled"
_RENAMED = "renamed"
_WORDS_FOR_PART = {
    "photo": "with a changed photo",
    "mask": "with a changed mask",
    "finder": "with a changed mask finder",
    "infill": "with a changed infill",
    "version": "made by a corrected step",
}


@dataclass(frozen=True)
class RowMaker:
    """One way to make rows. Its functions take the indices of photos.

    ``identities`` names all that each row's pixels are made from, besides the ``settings``, which a whole store shares.
    ``format_1_source`` is what format 1 recorded instead. ``rows`` makes the rows, in order. ``defaults`` stand in for
    settings that an older manifest lacks. ``masks`` is the path of the user's own.
    """

    description: str
    settings: Mapping[str, Any]
    identities: Callable[[list[int]], Iterable[Identity]]
    format_1_source: Callable[[int], str]
    rows: Callable[[list[int]], Iterable[Row | UnreadableImage]]
    defaults: Mapping[str, Any] = field(default_factory=dict)
    masks: str | None = None

    def sources(self, indices: list[int]) -> list[str]:
        """Returns each identity as a row holds it. Two rows have the same identity if these are equal."""
        return [json.dumps(identity.parts, sort_keys=True) for identity in self.identities(indices)]


class Donor(NamedTuple):
    """A stored row that has the pixels which a photo needs."""

    rows: StoredRows
    position: int


class Survey:
    """What a build has to do for the photos at ``indices``.

    ``reasons`` says why each photo that needs a row does. ``donors`` has those that can be copied, and ``todo`` the
    rest. ``pins`` gives the rows of format 1 that were accepted, by position, their identities.
    """

    def __init__(self, photos: Photos, indices: list[int], maker: RowMaker, stored: StoredRows) -> None:
        self._photos = photos
        self._maker = maker
        self._stored = stored
        self.sources = dict(zip(indices, maker.sources(indices), strict=True))
        matched = self._match_format_1(stored, indices)
        self.pins = {position: self.sources[index] for index, position in matched.items()}
        without_row = [index for index in indices if index not in matched and not self._is_current(index)]
        self.reasons = {index: self._reason(index) for index in without_row}
        self.donors: dict[int, Donor] = {}
        self._renamed_keys: set[str] = set()
        self._find_own_donors()

    @property
    def todo(self) -> list[int]:
        return [index for index in self.reasons if index not in self.donors]

    def _latest(self, index: int) -> int | None:
        return self._stored.latest.get(self._photos.keys[index])

    def _is_current(self, index: int) -> bool:
        position = self._latest(index)
        if position is None:
            return False
        same_class = self._stored.classes[position] == self._photos.class_of(index)
        return same_class and self._stored.sources[position] == self.sources[index]

    def _match_format_1(self, stored: StoredRows, indices: list[int]) -> dict[int, int]:
        """Returns each photo's row by that release's rule and the class. A file touched since must look the same."""
        matched = {}
        for index in indices:
            position = stored.latest.get(self._photos.keys[index])
            if position is None or not is_format_1(stored.sources[position]):
                continue
            same_class = stored.classes[position] == self._photos.class_of(index)
            if same_class and stored.sources[position] == self._maker.format_1_source(index):
                matched[index] = position
        replaced = replaced_photos(
            self._photos, matched, stored.table, stored.pictures, self._maker.settings, "changed"
        )
        return {index: position for index, position in matched.items() if index not in replaced}

    def _reason(self, index: int) -> str:
        """Returns why a photo needs a row, in the words of the summary."""
        position = self._latest(index)
        if position is None:
            return "new"
        if self._stored.classes[position] != self._photos.class_of(index):
            return RELABELLED
        if is_format_1(self._stored.sources[position]):
            return "with a changed photo or mask"
        wanted = Identity("row", json.loads(self.sources[index]))
        changed = wanted.changed_parts(json.loads(self._stored.sources[position]))
        part = "photo" if "photo" in changed else min(changed)
        return _WORDS_FOR_PART.get(part, f"with other {part}")

    def _with_wanted_sources(self, stored: StoredRows) -> dict[int, int]:
        """Returns a row with its identity for each photo that is still to do, where there is one."""
        wanted = {self.sources[index] for index in self.todo}
        position_of = {source: position for position, source in enumerate(stored.sources) if source in wanted}
        if stored is self._stored:
            position_of.update({source: position for position, source in self.pins.items()})
        return {index: position_of[self.sources[index]] for index in self.todo if self.sources[index] in position_of}

    def _find_own_donors(self) -> None:
        present = set(self._photos.keys)
        for index, position in self._with_wanted_sources(self._stored).items():
            self.donors[index] = Donor(self._stored, position)
            earlier_key = self._stored.keys[position]
            if self.reasons[index] == "new" and earlier_key in present:
                self.reasons[index] = "copied from an equal photo"
            elif self.reasons[index] == "new":
                self.reasons[index] = _RENAMED
                self._renamed_keys.add(earlier_key)

    def borrow_from(self, other_split: StoredRows) -> list[str]:
        """Finds donors for photos that have crossed the hold-out, and returns their keys."""
        positions = self._match_format_1(other_split, self.todo) | self._with_wanted_sources(other_split)
        for index, position in positions.items():
            self.donors[index] = Donor(other_split, position)
            self.reasons[index] = "taken over from the other split"
        return [self._photos.keys[index] for index in positions]

    def summary(self, removed: set[str], unreadable: Mapping[str, Any]) -> str:
        """Returns text such as ``290 scenes reused; 10 new, 1 relabelled, 1 removed``."""
        counts = Counter(
            "unreadable before" if self._photos.keys[index] in unreadable else reason
            for index, reason in self.reasons.items()
        )
        counts["removed"] = len(removed - self._renamed_keys)
        reused = len(self.sources) - len(self.reasons)
        changes = ", ".join(f"{count:,} {reason}" for reason, count in counts.most_common() if count)
        noun = "scene" if reused == 1 else "scenes"
        return f"{reused:,} {noun} reused; {changes or 'nothing to do'}"
