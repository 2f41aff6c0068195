"""``Photos``, a list of labelled photos on disk, and how a part of it is held out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nbsupport.photos.checksums import MISREAD_PHOTO, Stamp, file_checksum, remembered, stamp_of, stamps_of
from nbsupport.photos.names import printable
from nbsupport.photos.reader import DEEP_EXTENSIONS, UnreadableImage, deep_scale, read_image
from nbsupport.plumbing.checks import Count, Natural, Share, checked
from nbsupport.plumbing.errors import InputError, some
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
        """Returns a photo's path under ``root``, as the file system spells it."""
        key = self.keys[index]
        return self.file_names.get(key, key)

    def class_of(self, index: int) -> str:
        return self.classes[self.labels[index]]

    def content(self, index: int) -> BinaryIO | None:
        """Returns the bytes of a photo that is no file of its own, and otherwise None."""
        return None

    def size(self, index: int) -> int:
        """Returns the length of the file that holds it. A broken link has 0, and is reported when it is read."""
        stamp = stamp_of(self.path(index))
        return stamp.size if stamp else 0

    def reading_order(self, indices: Iterable[int]) -> list[int]:
        """Returns the indices in the order in which their photos are read fastest."""
        return sorted(indices)

    def readable(self, indices: Iterable[int]) -> Iterator[Image.Image]:
        """Yields the images at these indices, and passes over those that cannot be read."""
        for index in indices:
            with suppress(UnreadableImage):
                yield self[index][0]

    def subset(self, indices: Iterable[int]) -> "Photos":
        """Returns the photos at these indices, in key order."""
        indices = sorted(indices)
        keys = [self.keys[index] for index in indices]
        labels = [self.labels[index] for index in indices]
        drawn_from = self.drawn_from if keys == self.keys else self.listing()
        return replace(self, keys=keys, labels=labels, drawn_from=drawn_from)

    def listing(self) -> str:
        """Returns a hash of the keys of the whole split. A subset has the same, and so looks like no removal."""
        return self.drawn_from or digest(self.keys)

    def without(self, others: "Photos | None") -> "Photos":
        """Returns the photos whose keys ``others`` lacks."""
        left_out = set(others.keys if others else ())
        return self.subset(i for i, key in enumerate(self.keys) if key not in left_out) if left_out else self

    def held_out(self, share: float, seed: int = 0) -> "Photos":
        """Returns a seeded ``share`` of each class: at least a photo unless the share is 0, but never the last.

        Near-identical photos are all held out, or none of them.
        """
        share = checked("holdout", share, Share)
        classes = self.shuffled_classes(checked("seed", seed, Natural))
        if not share:
            return self.subset([])
        sizes = Counter(self.labels)
        wanted = {label: min(max(round(share * size), 1), size - 1) for label, size in sizes.items()}
        room = {label: max(wanted[label], size // 2) for label, size in sizes.items()}  # for a burst that overshoots
        bursts = _find_bursts(self.summaries("thumbnails", _thumbnail, range(len(self))), classes)
        taken: Counter[int] = Counter()
        chosen, tried = [], set()
        for index in chain.from_iterable(classes):
            label, burst = self.labels[index], bursts[index]
            if index in tried or taken[label] >= wanted[label]:
                continue
            tried.update(burst)
            counts = Counter(self.labels[member] for member in burst)
            if all(taken[each] + count <= room[each] for each, count in counts.items()):
                chosen += burst
                taken.update(counts)
        if any(wanted.values()) and not chosen:
            raise InputError(
                f"Nothing of {self.root} can be held out, since the photos of each class are near-identical, such as "
                f"{some([self.keys[index] for index in max(bursts, key=len)], 3)}. Add photos of other scenes."
            )
        return self.subset(chosen)

    def folds(self, share: float, seed: int = 0) -> list["Photos"]:
        """Returns parts of about this ``share`` each, to be held out in turn. The first is :meth:`held_out`."""
        folds = [self.held_out(share, seed)]
        rest = self.without(folds[0])
        for parts_left in range(min(round(1 / share), 10) - 1, 1, -1):
            with suppress(InputError):  # only bursts are left
                folds.append(rest.held_out(1 / parts_left, seed))
                rest = rest.without(folds[-1])
        return [fold for fold in [*folds, rest] if fold]

    def shuffled_classes(self, seed: int) -> list[list[int]]:
        """Returns each class's indices in a seeded order that adding a photo does not otherwise change."""
        members = defaultdict(list)
        for index, label in enumerate(self.labels):
            members[label].append(index)

        def lot(index: int) -> str:
            return digest([seed, self.file_name(index)])

        return [sorted(members[label], key=lot) for label in sorted(members)]

    def at_most(self, count: int | None) -> "Photos":
        """Returns a seeded choice of ``count`` photos, spread evenly over the classes. ``None`` keeps all."""
        if count is None or checked("The number of photos", count, Count) >= len(self):
            return self
        turns: list[tuple[int, int]] = []  # the classes take turns in giving a photo
        for members in self.shuffled_classes(seed=-1):
            turns += enumerate(members)
        return self.subset(index for _, index in sorted(turns)[: int(count)])

    def checksums(self, indices: Iterable[int] | None = None) -> list[str]:
        """Returns sixteen hex digits of the SHA-256 of each photo's present bytes, or ``""`` if it cannot be read."""
        indices = range(len(self)) if indices is None else indices
        return self.summaries("checksums", partial(file_checksum, misread=MISREAD_PHOTO), indices)

    def summaries(self, kind: str, summarise: Callable[[BinaryIO], str], indices: Iterable[int]) -> list[str]:
        """Returns a short text about each photo's bytes, or ``""`` if it cannot be read. The texts are remembered."""
        indices = list(indices)
        in_order = self.reading_order(indices)
        names, stamps = self.stamped(in_order)
        names = [name + MISREAD_PHOTO.mark(self.keys[index]) for name, index in zip(names, in_order, strict=True)]

        def read(position: int) -> str:
            index = in_order[position]
            with suppress(OSError, UnreadableImage), self.content(index) or self.path(index).open("rb") as file:
                return summarise(file)
            return ""

        text_of = dict(zip(in_order, remembered(kind, self.root, names, stamps, read), strict=True))
        return [text_of[index] for index in indices]

    def stamped(self, indices: list[int]) -> tuple[list[str], list[Stamp | None]]:
        """Returns where each photo's bytes lie, and the stamp of that file."""
        names = [self.file_name(index) for index in indices]
        return names, stamps_of(self.root, names)

    @property
    def fingerprint(self) -> str:
        """Returns a hash of every photo's key, label and bytes. It asks the disk about each of them."""
        return digest([self.classes, self.keys, self.labels, self.checksums()])

    def identity_parts(self) -> dict[str, int | str]:
        """Returns what a result that was made from these photos records of them."""
        return {"count": len(self), "content": self.fingerprint}


def check_one_scale(splits: Iterable[Photos]) -> None:
    """Refuses photos with over 8 bits that would be scaled differently, so that a dim one could look the brightest."""
    example_of = {}
    for photos in splits:
        suspects = [index for index, key in enumerate(photos.keys) if key.lower().endswith(DEEP_EXTENSIONS)]
        for index, scale in zip(suspects, photos.summaries("scales", deep_scale, suspects), strict=True):
            if scale not in ("", "any") and scale not in example_of:
                example_of[scale] = f"{printable(photos.path(index))} seems to run from {scale}"
    if len(example_of) > 1:
        raise InputError(
            f"Photos with over 8 bits do not say which value is white, and these differ: "
            f"{some(list(example_of.values()), 2)}. Convert them all to 8 bits, on one scale."
        )


# A burst is a set of near-identical photos, such as a camera trap's frames or the copies of one photo.

SIDE = 12  # of a thumbnail
REACH = 5000  # a photo is compared with at least so many that follow it
_BLOCK = 1000
_CLEAR_STEP = 4  # grey levels. Larger steps count the same, so that no one bright object decides
_NEAR = 0.2  # of the usual distance in a class, which is about 1, but less if the camera never moves
_ALWAYS_NEAR = 0.02


def _thumbnail(file: BinaryIO) -> str:
    """Returns a photo's thumbnail in grey, as hex digits."""
    photo = read_image("", file, least_side=8 * SIDE)
    return photo.convert("L").resize((SIDE, SIDE), Image.Resampling.BOX).tobytes().hex()


def _find_bursts(thumbnails: list[str], classes: list[list[int]]) -> list[list[int]]:
    """Returns for each photo the indices of its burst. ``classes`` has the indices of each class, in random order."""
    greys = np.frombuffer(b"".join(bytes.fromhex(each).ljust(SIDE**2, b"\0") for each in thumbnails), np.uint8)
    greys = greys.reshape(-1, SIDE, SIDE)
    limit = max(_NEAR * _usual_distance(greys, classes), _ALWAYS_NEAR)
    burst_of = np.arange(len(greys))
    for start in range(0, len(greys), _BLOCK):
        steps = _steps(greys[start : start + _BLOCK + REACH])
        firsts, seconds = np.nonzero(steps[:_BLOCK] @ steps.T > 1 - limit)
        links = burst_of[start + firsts], burst_of[start + seconds]
        graph = coo_array((np.ones(len(firsts), bool), links), shape=(len(greys), len(greys)))
        burst_of = connected_components(graph, directed=False)[1][burst_of]
    members: dict[int, list[int]] = {}
    for index, burst in enumerate(burst_of.tolist()):
        members.setdefault(burst, []).append(index)
    return [members[burst] for burst in burst_of.tolist()]


def _steps(greys: np.ndarray) -> np.ndarray:
    """Returns unit vectors of the steps between neighbouring pixels, which hardly change with the exposure."""
    down, across = (np.diff(greys.astype(np.float32), axis=axis).reshape(-1, SIDE * (SIDE - 1)) for axis in (1, 2))
    steps = np.hstack([down, across]).clip(-_CLEAR_STEP, _CLEAR_STEP)
    return steps / np.linalg.norm(steps, axis=1, keepdims=True).clip(min=1)


def _usual_distance(greys: np.ndarray, classes: list[list[int]]) -> float:
    """Returns the mean cosine distance of two photos of one class."""
    samples = (_steps(greys[members[:100]]) for members in classes)
    distances = [1 - first @ second for steps in samples for first, second in zip(steps, steps[1:], strict=False)]
    return float(np.mean(distances or [1]))
