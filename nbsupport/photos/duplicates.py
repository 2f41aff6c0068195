"""Finds photos with the same bytes in two splits, which flatter a score, or in two classes, where one is wrong."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from nbsupport.photos.collection import Photos

MOST_PHOTOS = 100_000  # among more, nearly all share their length with another, and would have to be read


class Copy(NamedTuple):
    split: str | None
    class_name: str
    key: str
    file: str

    def __str__(self) -> str:
        return f"{self.key} ({self.split})" if self.split else self.key


def identical_photos(splits: Sequence[Photos]) -> list[list[Copy]]:
    """Returns each group of identical photos that lies in several splits or classes."""
    if sum(map(len, splits)) > MOST_PHOTOS:
        return []
    sizes = [[photos.size(index) for index in range(len(photos))] for photos in splits]
    namesakes = Counter(size for each in sizes for size in each)
    copies = defaultdict(list)
    for photos, its_sizes in zip(splits, sizes, strict=True):
        suspects = [index for index, size in enumerate(its_sizes) if size and namesakes[size] > 1]
        for index, checksum in zip(suspects, photos.checksums(suspects), strict=True):
            if checksum:
                file = str(photos.path(index))
                copies[checksum].append(Copy(photos.split, photos.class_of(index), photos.keys[index], file))
    return [group for group in copies.values() if len({(copy.split, copy.class_name) for copy in group}) > 1]


def copies_of_training(groups: list[list[Copy]]) -> list[Copy]:
    trained = [group for group in groups if any(copy.split == "train" for copy in group)]
    return [copy for group in trained for copy in group if copy.split != "train"]


def without_copies_of_training(photos: Photos, groups: list[list[Copy]]) -> Photos:
    """Returns a split without its photos that training has too. One that has no others was meant as a copy."""
    copies = {copy.key for copy in copies_of_training(groups) if copy.split == photos.split}
    rest = [index for index, key in enumerate(photos.keys) if key not in copies]
    return replace(photos.subset(rest), drawn_from=None) if copies and rest else photos
