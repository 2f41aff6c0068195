"""A list of labelled photos on disk."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

from PIL import Image

from nbsupport.photos.checksums import file_checksums
from nbsupport.photos.reader import UnreadableImage, read_image
from nbsupport.plumbing.checks import Count, Natural, Share, checked
from nbsupport.plumbing.files import digest


@dataclass(frozen=True)
class Photos:
    """``photos[i]`` is (RGB image, label). Keys are paths under ``root``, sorted; labels index ``classes``.

    Keys are always text. ``file_names`` has the name on disk for those in which a byte had to be spelled out.
    ``drawn_from`` is the :meth:`listing` of the whole split, if these are only some of its photos.
    """

    root: Path
    split: str | None
    classes: list[str] = field(repr=False)
    keys: list[str] = field(repr=False)
    labels: list[int] = field(repr=False)
    file_names: dict[str, str] = field(default_factory=dict, repr=False, kw_only=True)
    drawn_from: str | None = field(default=None, repr=False, compare=False, kw_only=True)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        return read_image(self.path(index), self.content(index)), self.labels[index]

    def path(self, index: int) -> Path:
        return self.root / self.file_name(index)

    def file_name(self, index: int) -> str:
        """A photo's path under ``root``, as the file system spells it."""
        key = self.keys[index]
        return self.file_names.get(key, key)

    def class_of(self, index: int) -> str:
        return self.classes[self.labels[index]]

    def content(self, index: int) -> BinaryIO | None:
        """The bytes of a photo that is no file of its own."""
        return None

    def size(self, index: int) -> int:
        """The length of the file that holds it. A broken link has 0 here, and is reported when it is read."""
        try:
            return self.path(index).stat().st_size
        except OSError:
            return 0

    def reading_order(self, indices: Iterable[int]) -> list[int]:
        """The order in which many photos are read fastest."""
        return sorted(indices)

    def readable(self, indices: Iterable[int]) -> Iterator[Image.Image]:
        for index in indices:
            with suppress(UnreadableImage):
                yield self[index][0]

    def subset(self, indices: Iterable[int]) -> "Photos":
        indices = sorted(indices)
        keys, labels = [self.keys[i] for i in indices], [self.labels[i] for i in indices]
        drawn_from = self.drawn_from if keys == self.keys else self.listing()
        return replace(self, keys=keys, labels=labels, drawn_from=drawn_from)

    def listing(self) -> str:
        """A hash of the keys of the whole split. A subset has the same, so that it is not taken for a removal."""
        return self.drawn_from or digest(self.keys)

    def without(self, others: "Photos | None") -> "Photos":
        left_out = set(others.keys if others else ())
        return self.subset(i for i, key in enumerate(self.keys) if key not in left_out) if left_out else self

    def held_out(self, share: float, seed: int = 0) -> "Photos":
        """A seeded ``share`` of each class: one photo at least, unless the share is 0, and never a class's last."""
        share, chosen = checked("holdout", share, Share), []
        for members in self.shuffled_classes(checked("seed", seed, Natural)):
            chosen += members[: min(max(round(share * len(members)), 1 if share else 0), len(members) - 1)]
        return self.subset(chosen)

    def shuffled_classes(self, seed: int) -> list[list[int]]:
        """Each class's indices in a seeded order that adding a photo does not otherwise change."""
        members = defaultdict(list)
        for index, label in enumerate(self.labels):
            members[label].append(index)
        return [sorted(members[label], key=lambda i: digest([seed, self.file_name(i)])) for label in sorted(members)]

    def at_most(self, count: int | None) -> "Photos":
        """A seeded choice of ``count`` photos, spread evenly over the classes. ``None`` keeps all."""
        if count is None or checked("The number of photos", count, Count) >= len(self):
            return self
        turns = sorted((turn, i) for members in self.shuffled_classes(seed=-1) for turn, i in enumerate(members))
        return self.subset(index for _, index in turns[: int(count)])

    def checksums(self, indices: Iterable[int] | None = None) -> list[str]:
        """Sixteen hex digits of the SHA-256 of each photo's bytes as they are now, or ``""`` if they cannot be read."""
        indices = range(len(self)) if indices is None else indices
        return file_checksums(self.root, [self.file_name(index) for index in indices])

    @property
    def fingerprint(self) -> str:
        """Changes when a photo is added, removed, renamed, relabelled or edited. It asks the disk about every photo."""
        return digest([self.classes, self.keys, self.labels, self.checksums()])

    def identity_parts(self) -> dict[str, int | str]:
        """What a result that was made from these photos records of them."""
        return {"count": len(self), "content": self.fingerprint}
