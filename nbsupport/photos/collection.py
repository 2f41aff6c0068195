"""A list of labelled photos on disk."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

from PIL import Image

from nbsupport.checks import Count, Natural, Share, checked
from nbsupport.files import digest
from nbsupport.photos.checksums import file_checksums
from nbsupport.photos.reader import UnreadableImage, read_image


@dataclass(frozen=True)
class Photos:
    """``photos[i]`` is (RGB image, label). Keys are paths under ``root``, sorted; labels index ``classes``."""

    root: Path
    split: str | None
    classes: list[str] = field(repr=False)
    keys: list[str] = field(repr=False)
    labels: list[int] = field(repr=False)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        return read_image(self.path(index), self.content(index)), self.labels[index]

    def path(self, index: int) -> Path:
        return self.root / self.keys[index]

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
        return replace(self, keys=[self.keys[i] for i in indices], labels=[self.labels[i] for i in indices])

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
        return [sorted(members[label], key=lambda i: digest([seed, self.keys[i]])) for label in sorted(members)]

    def at_most(self, count: int | None) -> "Photos":
        """A seeded choice of ``count`` photos, spread evenly over the classes. ``None`` keeps all."""
        if count is None or checked("The number of photos", count, Count) >= len(self):
            return self
        turns = sorted((turn, i) for members in self.shuffled_classes(seed=-1) for turn, i in enumerate(members))
        return self.subset(index for _, index in turns[: int(count)])

    def checksums(self, indices: Iterable[int] | None = None) -> list[str]:
        """Sixteen hex digits of the SHA-256 of each photo's bytes as they are now, or ``""`` if they cannot be read."""
        keys = self.keys if indices is None else [self.keys[index] for index in indices]
        return file_checksums(self.root, keys)

    @property
    def fingerprint(self) -> str:
        """Changes when a photo is added, removed, renamed, relabelled or edited. It asks the disk about every photo."""
        return digest([self.classes, self.keys, self.labels, self.checksums()])

    def identity_parts(self) -> dict[str, int | str]:
        """What a result that was made from these photos records of them."""
        return {"count": len(self), "content": self.fingerprint}
