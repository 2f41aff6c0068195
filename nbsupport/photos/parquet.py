"""Photos inside Hugging Face's parquet files, such as those of ``ILSVRC/imagenet-1k``. Nothing is unpacked."""

import io
import json
import posixpath
import re
import threading
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from nbsupport.photos.checksums import Stamp, bytes_checksum, remembered_checksums, stamp_of
from nbsupport.photos.collection import Photos
from nbsupport.photos.listings import reading
from nbsupport.photos.names import imagenet_lineages
from nbsupport.photos.reader import UnreadableImage
from nbsupport.plumbing.errors import InputError

_FILE = re.compile(r"(train|validation|val|test)-\d+-of-(\d+)(-\w+)?\.parquet")
_one_reader = threading.Lock()  # or each thread would read the same row group


class _Place(NamedTuple):
    file: Path
    group: int
    row: int
    file_size: int


@dataclass(frozen=True)
class ParquetPhotos(Photos):
    """A photo costs the reading of its whole row group, so they are best read in :meth:`reading_order`."""

    places: dict[str, _Place] = field(repr=False)

    def content(self, index: int) -> BinaryIO:
        place = self.places[self.keys[index]]
        try:
            with _one_reader:
                return io.BytesIO(_row_group(place.file, place.group, stamp_of(place.file))[place.row].as_py() or b"")
        except (OSError, pa.ArrowException) as error:
            raise UnreadableImage(self.path(index), f"{place.file} is damaged ({error})") from error

    def size(self, index: int) -> int:
        return self.places[self.keys[index]].file_size

    def reading_order(self, indices: Iterable[int]) -> list[int]:
        return sorted(indices, key=lambda index: self.places[self.keys[index]])

    def checksums(self, indices: Iterable[int] | None = None) -> list[str]:
        indices = list(range(len(self)) if indices is None else indices)
        in_order = self.reading_order(indices)
        places = [self.places[self.keys[index]] for index in in_order]
        stamp_of_file = {file: stamp_of(file) for file in {place.file for place in places}}
        names = [f"{place.file.name} {place.group} {place.row}" for place in places]
        stamps = [stamp_of_file[place.file] for place in places]

        def read(position: int) -> str:
            try:
                return bytes_checksum(self.content(in_order[position]).read())
            except UnreadableImage:
                return ""

        checksum_of = dict(zip(in_order, remembered_checksums(self.root, names, stamps, read), strict=True))
        return [checksum_of[index] for index in indices]


@lru_cache(4)
def _row_group(file: Path, group: int, stamp: Stamp | None) -> pa.ChunkedArray:
    """The photos of one row group. ``stamp`` keeps those of a file that was replaced from being served again."""
    with file.open("rb") as content, pq.ParquetFile(content) as parquet:
        return parquet.read_row_group(group, ["image.bytes"], use_threads=False).flatten()["image.bytes"]


def parquet_splits(root: Path) -> dict[str, list[Path]]:
    """Each split's files, in ``root`` or its ``data`` folder. Empty for any other layout."""
    found: dict[str, list[Path]] = {}
    for path in sorted([*root.glob("*.parquet"), *root.glob("data/*.parquet")]):
        if name := _FILE.fullmatch(path.name):
            found.setdefault(name[1].replace("validation", "val"), []).append(path)
    return found


def open_parquet(files: list[Path], split: str) -> Photos:
    """Keys are those of the class folders: ``<class>/<file>``, without the WordNet id that ImageNet's names end in."""
    if len(files) < (expected := int(_FILE.findall(files[0].name)[0][1])):
        raise InputError(f"{files[0].parent} has {len(files)} of the {expected} {split} files. Finish the download.")
    rows = [row for file in files for row in _rows(file)]
    if not rows or min(label for _, label, _ in rows) < 0:
        raise InputError(f"The {split} split in {files[0].parent} has no labels. Use train or val.")
    classes, keys = _classes(files[0], *rows[0][:2]), []
    for name, label, place in rows:
        if label >= len(classes):
            raise InputError(f"{place.file} has the label {label}, but only {len(classes)} classes.")
        stem, extension = posixpath.splitext(posixpath.basename(name))
        keys.append(f"{classes[label]}/{stem.removesuffix(f'_{classes[label]}')}{extension}")
    namesakes = Counter(keys)
    keys = [key if namesakes[key] == 1 and rows[i][0] else f"{key}#{i}" for i, key in enumerate(keys)]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    places = {key: place for key, (_, _, place) in zip(keys, rows, strict=True)}
    return ParquetPhotos(files[0].parent, split, classes, [keys[i] for i in order], [rows[i][1] for i in order], places)


def _rows(file: Path) -> Iterator[tuple[str, int, _Place]]:
    with reading(file), file.open("rb") as content, pq.ParquetFile(content) as parquet:
        table, size = parquet.read(["image.path", "label"]).flatten(), file.stat().st_size
        starts = [0, *accumulate(parquet.metadata.row_group(i).num_rows for i in range(parquet.num_row_groups))]
        for row, (name, label) in enumerate(zip(*(table[c].to_pylist() for c in ("image.path", "label")), strict=True)):
            group = bisect_right(starts, row) - 1
            yield name or "", int(label), _Place(file, group, row - starts[group], size)


def _classes(file: Path, name: str, label: int) -> list[str]:
    wnids = list(imagenet_lineages())
    if label < len(wnids) and posixpath.splitext(name)[0].endswith(f"_{wnids[label]}"):
        return wnids
    with reading(file), file.open("rb") as content:
        about = json.loads((pq.read_schema(content).metadata or {})[b"huggingface"])
        return [str(name) for name in about["info"]["features"]["label"]["names"]]
