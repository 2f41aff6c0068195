"""Photos inside Hugging Face's parquet files, such as those of ``ILSVRC/imagenet-1k``. Nothing is unpacked."""

import io
import json
import posixpath
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from nbsupport.photos.checksums import Stamp, stamp_of
from nbsupport.photos.collection import Photos
from nbsupport.photos.lists import Layout, read_splits
from nbsupport.photos.names import PHOTO_WORDS, check_spellings, imagenet_lineages, settled, split_in
from nbsupport.photos.reader import UnreadableImage
from nbsupport.photos.tables import LABEL_NAMES, reading
from nbsupport.plumbing.errors import InputError, some

_SHARD = re.compile(r"-\d+-of-(\d+)")
_one_reader = threading.Lock()  # or each thread would read the same row group


class _Place(NamedTuple):
    file: Path
    group: int
    row: int
    file_size: int
    column: str  # of the photo's bytes


@dataclass(frozen=True)
class ParquetPhotos(Photos):
    """A photo costs the reading of its whole row group, so they are best read in :meth:`reading_order`."""

    places: dict[str, _Place] = field(repr=False)

    def content(self, index: int) -> BinaryIO:
        place = self.places[self.keys[index]]
        try:
            with _one_reader:
                images = _row_group(place.file, place.group, place.column, stamp_of(place.file))
                return io.BytesIO(images[place.row].as_py() or b"")
        except (OSError, pa.ArrowException) as error:
            raise UnreadableImage(self.path(index), f"{place.file} is damaged ({error})") from error

    def size(self, index: int) -> int:
        return self.places[self.keys[index]].file_size

    def reading_order(self, indices: Iterable[int]) -> list[int]:
        return sorted(indices, key=lambda index: self.places[self.keys[index]])

    def stamped(self, indices: list[int]) -> tuple[list[str], list[Stamp | None]]:
        places = [self.places[self.keys[index]] for index in indices]
        stamp_of_file = {file: stamp_of(file) for file in {place.file for place in places}}
        return [f"{at.file.name} {at.group} {at.row}" for at in places], [stamp_of_file[at.file] for at in places]


@lru_cache(4)
def _row_group(file: Path, group: int, column: str, stamp: Stamp | None) -> pa.ChunkedArray:
    """Returns the photos of one row group. ``stamp`` keeps the cache from serving those of a replaced file."""
    with file.open("rb") as content, pq.ParquetFile(content) as parquet:
        return parquet.read_row_group(group, [column], use_threads=False).flatten()[column]


def parquet_layout(root: Path, names: list[str]) -> Layout | None:
    """Returns the layout of those of the files under ``root`` that hold photos, or None if none does."""
    files = [root / name for name in sorted(names) if name.endswith(".parquet")]
    files = [file for file in files if _SHARD.search(file.name) or _columns(file).content]
    if not files:
        return None
    words = {
        file: split_in(file.stem) or (None if file.parent == root else split_in(file.parent.name)) for file in files
    }
    meaning = settled(words.values())
    files_of = defaultdict(list)
    for file, word in words.items():
        files_of[meaning[word]].append(file)
    strays = files_of.pop(None, []) if len(files_of) > 1 else []

    def read(split: str | None) -> Photos:
        return _open(files_of[split], split, training=files_of.get("train", files_of[split]))

    return Layout("parquet files", read_splits(files_of, read), dict.fromkeys(map(str, strays), "of no split"))


class _Columns(NamedTuple):
    content: str | None
    name: str | None
    label: str | None
    classes: list[str] | None


def _columns(file: Path) -> _Columns:
    """Returns which columns hold what. Photos go by their type; labels by their name or their declared kind."""
    with reading(file), file.open("rb") as content:
        schema = pq.read_schema(content)
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        classes_of = {name: each["names"] for name, each in features.items() if "names" in each}
    leaves = schema.empty_table().flatten().schema
    binary = [each.name for each in leaves if each.type in (pa.binary(), pa.large_binary())]
    photo = min(binary, key=lambda name: name.partition(".")[0] not in PHOTO_WORDS, default=None)
    name = f"{str(photo).partition('.')[0]}.path"
    label = next((each for each in ["label", *classes_of, *LABEL_NAMES] if each in leaves.names), None)
    return _Columns(photo, name if name in leaves.names else None, label, classes_of.get(label))


def _open(files: list[Path], split: str | None, training: list[Path]) -> Photos:
    """Returns the photos under the keys ``<class>/<file>``, without the WordNet id that ImageNet's names end in."""
    folder = files[0].parent
    if others := sorted({str(file.parent) for file in files} - {str(folder)}):
        raise InputError(f"Both {folder} and {some(others)} have parquet files of one split. Give one of them.")
    shard = _SHARD.search(files[0].name)
    if shard and len(files) < int(shard[1]):
        raise InputError(f"{folder} has {len(files)} of the {int(shard[1])} {split} files. Finish the download.")
    columns = _columns(files[0])
    if not columns.content or not columns.label:
        raise InputError(f"{files[0]} has no column of photos, or none of labels. Call the latter 'label'.")
    rows = [row for file in files for row in _read_rows(file, columns)]
    values = {row.value for row in rows}
    if not values or None in values or -1 in values:
        raise InputError(f"The {split} split in {folder} has no labels. Use train or val.")

    classes = _declared_classes(columns, rows[0])
    known: Sequence[Any] = range(len(classes))
    if not classes:
        known = sorted({row.value for file in training for row in _read_rows(file, columns)} - {None})
        classes = list(map(str, known))
        check_spellings(classes, f"Classes in {folder}")
    label_of = {value: label for label, value in enumerate(known)}
    if strangers := sorted(map(str, values - label_of.keys())):
        raise InputError(f"{folder} has classes that the training split lacks: {some(strangers)}.")

    plain_keys = [_key(row.name, classes[label_of[row.value]]) for row in rows]
    namesakes = Counter(plain_keys)
    row_of_key = {}
    for number, (key, row) in enumerate(zip(plain_keys, rows, strict=True)):
        is_unique = namesakes[key] == 1 and row.name != ""
        row_of_key[key if is_unique else f"{key}#{number}"] = row
    keys = sorted(row_of_key)
    labels = [label_of[row_of_key[key].value] for key in keys]
    return ParquetPhotos(folder, split, classes, keys, labels, {key: row.place for key, row in row_of_key.items()})


class _Row(NamedTuple):
    name: str
    value: Any  # of the label: a number or a word
    place: _Place


def _read_rows(file: Path, columns: _Columns) -> list[_Row]:
    with reading(file), file.open("rb") as content, pq.ParquetFile(content) as parquet:
        table = parquet.read(list(filter(None, [columns.name, columns.label]))).flatten()
        file_size = file.stat().st_size
        places = [
            _Place(file, group, row, file_size, str(columns.content))
            for group in range(parquet.num_row_groups)
            for row in range(parquet.metadata.row_group(group).num_rows)
        ]
        if pa.types.is_nested(table[columns.label].type):
            raise InputError(f"{file} has several labels for a photo, and only one is read.")
        names = table[columns.name].fill_null("").to_pylist() if columns.name else [""] * len(table)
    return list(map(_Row, names, table[columns.label].to_pylist(), places))


def _declared_classes(columns: _Columns, row: _Row) -> list[str]:
    """Returns WordNet ids if a photo's name ends in that of its label, and else any names in the file's schema."""
    if not isinstance(row.value, int):
        return []
    wnids = list(imagenet_lineages())
    if 0 <= row.value < len(wnids) and posixpath.splitext(row.name)[0].endswith(f"_{wnids[row.value]}"):
        return wnids
    return [str(name) for name in columns.classes or []]


def _key(name: str, class_: str) -> str:
    stem, extension = posixpath.splitext(posixpath.basename(name))
    return f"{class_}/{stem.removesuffix(f'_{class_}')}{extension}"
