"""Which group each photo belongs to, such as the waterbirds on land. Groups are only ever scored, never trained on."""

import os
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nbsupport.photos.checksums import file_checksums
from nbsupport.photos.collection import Photos
from nbsupport.photos.names import check_spellings, composed
from nbsupport.photos.paths import Matcher, parts_of
from nbsupport.photos.tables import Columns, column_name
from nbsupport.plumbing.errors import InputError, NotCovered, some, unknown_name

MOST_GROUPS = 50
Groups = dict[str, str]  # a photo's key -> the name of its group


class _Row(NamedTuple):
    path: str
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


def _read_rows(table: Path, column: str | None) -> list[_Row]:
    """Returns the rows that have a value."""
    columns = Columns(table)
    paths = [os.path.expanduser(path.replace("\\", "/")) for path in columns.take_paths()]
    splits: Sequence[str | None] = [None] * len(paths)
    with suppress(InputError):  # splits only tell namesakes apart, so they may have any names
        splits = columns.take_splits()
    chosen = [columns.cells[position] for position in _chosen_columns(columns, column)]
    rows = zip(paths, splits, *chosen, strict=True)
    return [_Row(path, split, composed(", ".join(cells))) for path, split, *cells in rows if all(cells)]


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


def _values_of(photos: Photos, table: Path, rows: list[_Row], checksums: list[str] | None) -> dict[int, str]:
    """Returns the value of each photo that the table lists, by the photo's index."""
    rows_at = defaultdict(list)
    for row in rows:
        rows_at[row.path].append(row)
    matcher = Matcher(rows_at, photos.classes)
    values = {}
    photo_of_row: dict[_Row, str] = {}
    for index, key in enumerate(photos.keys):
        # The key alone may be that of a photo in another split, so the folder above it must agree too.
        paths = matcher.agreeing(f"{photos.root}/{key}", depth=len(parts_of(key)) + 1)
        if not paths and (namesakes := matcher.agreeing(key, depth=1)):  # the photos were moved, or are a store's
            checksum = checksums[index] if checksums else photos.checksums([index])[0]
            listed = zip(namesakes, file_checksums(table.parent, namesakes), strict=True)
            paths = [path for path, its_checksum in listed if checksum and its_checksum == checksum]
        matches = [row for path in paths for row in rows_at[path]]
        matches = [row for row in matches if row.split == photos.split] or matches
        matches = [row for row in matches if os.path.basename(row.path) == os.path.basename(key)] or matches
        if len({row.value for row in matches}) > 1:
            raise InputError(f"{table} puts {key} into several groups. Give each photo one row, with its whole path.")
        for row in matches:
            if photo_of_row.setdefault(row, key) != key:
                raise InputError(f"One row of {table} could mean {photo_of_row[row]} or {key}. Give its whole path.")
            values[index] = row.value
    return values
