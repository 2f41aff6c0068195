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
from itertools import accumulate, chain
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
                images = _row_group(place.file, place.group, stamp_of(place.file))
                return io.BytesIO(images[place.row].as_py() or b"")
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
        files = {place.file for place in places}
        stamp_of_file = {file: stamp_of(file) for file in files}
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
    """Returns the photos of one row group. ``stamp`` keeps the cache from serving those of a replaced file."""
    with file.open("rb") as content, pq.ParquetFile(content) as parquet:
        return parquet.read_row_group(group, ["image.bytes"], use_threads=False).flatten()["image.bytes"]


def parquet_splits(root: Path) -> dict[str, list[Path]]:
    """Returns each split's files, in ``root`` or its ``data`` folder; or nothing, for any other layout."""
    files_of_split: dict[str, list[Path]] = {}
    for path in sorted([*root.glob("*.parquet"), *root.glob("data/*.parquet")]):
        if match := _FILE.fullmatch(path.name):
            split = match[1].replace("validation", "val")
            files_of_split.setdefault(split, []).append(path)
    return files_of_split


class _Row(NamedTuple):
    name: str
    label: int
    place: _Place


def open_parquet(files: list[Path], split: str) -> Photos:
    """Returns the photos under the keys ``<class>/<file>``, without the WordNet id that ImageNet's names end in."""
    folder = files[0].parent
    _, file_count, _ = _FILE.findall(files[0].name)[0]
    if len(files) < int(file_count):
        raise InputError(f"{folder} has {len(files)} of the {int(file_count)} {split} files. Finish the download.")
    rows = list(chain.from_iterable(map(_rows, files)))
    if not rows or min(row.label for row in rows) < 0:
        raise InputError(f"The {split} split in {folder} has no labels. Use train or val.")
    classes = _classes(files[0], rows[0].name, rows[0].label)
    plain_keys = [_key(row, classes) for row in rows]
    namesakes = Counter(plain_keys)
    row_of_key = {}
    for number, (key, row) in enumerate(zip(plain_keys, rows, strict=True)):
        is_unique = namesakes[key] == 1 and row.name != ""
        row_of_key[key if is_unique else f"{key}#{number}"] = row
    keys = sorted(row_of_key)
    labels = [row_of_key[key].label for key in keys]
    places = {key: row.place for key, row in row_of_key.items()}
    return ParquetPhotos(folder, split, classes, keys, labels, places)


def _key(row: _Row, classes: list[str]) -> str:
    if row.label >= len(classes):
        raise InputError(f"{row.place.file} has the label {row.label}, but only {len(classes)} classes.")
    class_name = classes[row.label]
    stem, extension = posixpath.splitext(posixpath.basename(row.name))
    stem = stem.removesuffix(f"_{class_name}")
    return f"{class_name}/{stem}{extension}"


def _rows(file: Path) -> Iterator[_Row]:
    with reading(file), file.open("rb") as content, pq.ParquetFile(content) as parquet:
        table = parquet.read(["image.path", "label"]).flatten()
        names = table["image.path"].to_pylist()
        labels = table["label"].to_pylist()
        file_size = file.stat().st_size
        group_lengths = [parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups)]
        starts = [0, *accumulate(group_lengths)]
        for row, (name, label) in enumerate(zip(names, labels, strict=True)):
            group = bisect_right(starts, row) - 1
            yield _Row(name or "", int(label), _Place(file, group, row - starts[group], file_size))


def _classes(file: Path, name: str, label: int) -> list[str]:
    """Returns WordNet ids if a photo's name ends in that of its label, and else the names in the file's schema."""
    wnids = list(imagenet_lineages())
    if label < len(wnids) and posixpath.splitext(name)[0].endswith(f"_{wnids[label]}"):
        return wnids
    with reading(file), file.open("rb") as content:
        about = json.loads((pq.read_schema(content).metadata or {})[b"huggingface"])
        return [str(name) for name in about["info"]["features"]["label"]["names"]]
