"""Finds photos with the same bytes in two splits, which flatter a score, or in two classes, where one is wrong."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from nbsupport.photos.collection import Photos

MOST_PHOTOS = 100_000  # among more, nearly all share their length with another, and would have to be read


class Copy(NamedTuple):
    split: str | None
    class_name: str
    key: str

    def __str__(self) -> str:
        return f"{self.key} ({self.split})" if self.split else self.key


def identical_photos(splits: Sequence[Photos]) -> list[list[Copy]]:
    """Returns each group of identical photos that lies in several splits or classes."""
    sizes = [[photos.size(index) for index in range(len(photos))] for photos in splits]
    namesakes = Counter(size for each in sizes for size in each)
    copies = defaultdict(list)
    for photos, its_sizes in zip(splits, sizes, strict=True):
        suspects = [index for index, size in enumerate(its_sizes) if size and namesakes[size] > 1]
        for index, checksum in zip(suspects, photos.checksums(suspects), strict=True):
            if checksum:
                copies[checksum].append(Copy(photos.split, photos.class_of(index), photos.keys[index]))
    return [group for group in copies.values() if len({(copy.split, copy.class_name) for copy in group}) > 1]
