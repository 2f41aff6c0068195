"""Which group each photo belongs to, such as the waterbirds on land. Groups are only ever scored, never trained on."""

import os
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from nbsupport.photos.checksums import file_checksums
from nbsupport.photos.collection import Photos
from nbsupport.photos.columns import Columns
from nbsupport.photos.names import check_spellings
from nbsupport.photos.tails import composed, parts_of
from nbsupport.plumbing.errors import InputError, NotCovered, some, unknown_name
from nbsupport.plumbing.tables import column_name

MOST_GROUPS = 50
Groups = dict[str, str]  # a photo's key -> the name of its group
Parts = tuple[str, ...]  # of a path


@dataclass(frozen=True)
class _Row:
    file: Path  # where the listed photo is, if its path leads from the table's folder
    parts: Parts
    split: str | None
    value: str  # in the chosen columns


def file_and_column(text: str) -> tuple[str, str | None]:
    """Returns the two parts of ``FILE:COLUMN``. A file's own name may hold a colon."""
    file, colon, column = text.rpartition(":")
    return (file, column) if colon and not os.path.exists(os.path.expanduser(text)) else (text, None)


def groups_of(photos: Photos, table: Path, column: str | None = None, checksums: list[str] | None = None) -> Groups:
    """Returns the group of each photo that the table lists: its class, together with its value in ``column``.

    Without a ``column``, that is ``group``, or else all but ``path``, ``label`` and ``split``. Where this gives more
    than ``MOST_GROUPS``, the value alone is the group. ``checksums`` are for photos that are not where they seem.
    """
    values = _values_of(photos, table, _read_rows(table, column), checksums)
    if not values:
        raise NotCovered(f"{table} gives a group to none of the photos in {photos.root}, such as {photos.keys[0]}.")
    check_spellings(values.values(), f"Groups in {table}")
    if left_out := [key for index, key in enumerate(photos.keys) if index not in values]:
        warnings.warn(f"{table} has no group for {len(left_out):,} photos: {some(left_out)}.", stacklevel=3)

    by_class = {photos.keys[index]: f"{photos.class_of(index)}, {value}" for index, value in values.items()}
    by_value = {photos.keys[index]: value for index, value in values.items()}
    for groups in (by_class, by_value):
        if len(set(groups.values())) <= MOST_GROUPS:
            return groups
    raise InputError(
        f"{table} gives {len(set(values.values())):,} groups, and the limit is {MOST_GROUPS}. Name the one column "
        f"that makes the groups, as in {table.name}:place"
    )


def _read_rows(table: Path, column: str | None) -> dict[str, list[_Row]]:
    """Returns the rows that have a value, by their file's name without its extension."""
    columns = Columns(table)
    paths = columns.take_paths()
    splits: Sequence[str | None] = [None] * len(paths)
    with suppress(InputError):  # splits only tell namesakes apart, so they may have any names
        splits = columns.take_splits()
    chosen = [columns.cells[position] for position in _chosen_columns(columns, column)]
    rows = defaultdict(list)
    for path, split, *cells in zip(paths, splits, *chosen, strict=True):
        if all(cells):
            listed = os.path.expanduser(path.replace("\\", "/"))
            row = _Row(table.parent / listed, _parts(listed), split, composed(", ".join(cells)))
            rows[row.parts[-1]].append(row)
    return rows


def _chosen_columns(columns: Columns, wanted: str | None) -> list[int]:
    """Returns the positions of the columns that make the groups."""
    names = list(map(column_name, columns.sheet.header))
    name = column_name("group" if wanted is None else wanted)
    if names.count(name) > 1:
        raise InputError(f"{columns.path} has several columns called {name}. Keep one.")
    if name in names:
        return [names.index(name)]
    if wanted is not None:
        raise InputError(f"{columns.path}: {unknown_name('column', wanted, filter(None, names))}")
    columns.take_named_label()
    others = [position for position, other in columns.left.items() if other]
    if not others:
        raise InputError(f"{columns.path} gives no groups. It needs a path and one more column, such as place.")
    return others


def _parts(path: str) -> Parts:
    """Returns the names along a path, in one spelling. Lists often lack a picture's extension, or its leading zeros."""
    folders = PurePosixPath(composed(path).casefold()).parent.parts
    return *(folder for folder in folders if folder != ".."), parts_of(path)[-1]


def _values_of(photos: Photos, table: Path, rows: dict[str, list[_Row]], checksums: list[str] | None) -> dict[int, str]:
    """Returns the value of each photo that the table lists, by the photo's index."""
    values = {}
    photo_of_row: dict[_Row, str] = {}
    for index, key in enumerate(photos.keys):
        path = _parts((photos.root / key).as_posix())
        namesakes = rows.get(path[-1], [])
        matches = [row for row in namesakes if _leads_to(row.parts, path, len(_parts(key)))]
        if namesakes and not matches:
            matches = _with_content(namesakes, checksums[index] if checksums else photos.checksums([index])[0])
        if len(matches) > 1:
            matches = [row for row in matches if row.split == photos.split] or matches
            matches = [row for row in matches if row.file.name == PurePosixPath(key).name] or matches
        if len({row.value for row in matches}) > 1:
            raise InputError(f"{table} puts {key} into several groups. Give each photo one row, with its whole path.")
        for row in matches:
            if photo_of_row.setdefault(row, key) != key:
                raise InputError(f"One row of {table} could mean {photo_of_row[row]} or {key}. Give its whole path.")
            values[index] = row.value
    return values


def _leads_to(listed: Parts, path: Parts, key_length: int) -> bool:
    """Returns whether a listed path means this photo. The key alone may be that of a photo in another split."""
    compared = min(len(listed), key_length + 1)
    return listed[-compared:] == path[-compared:]


def _with_content(rows: list[_Row], checksum: str) -> list[_Row]:
    """Returns the rows whose file has this checksum."""
    listed = file_checksums(Path(), [str(row.file) for row in rows])
    return [row for row, its_checksum in zip(rows, listed, strict=True) if checksum and its_checksum == checksum]
