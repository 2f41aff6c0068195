"""Reads the CSV files that people type or export, and writes ones that a spreadsheet can open."""

import csv
import io
import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING

from nbsupport.plumbing.errors import InputError, unknown_name
from nbsupport.plumbing.files import atomic
from nbsupport.plumbing.texts import read_text

if TYPE_CHECKING:
    import pandas as pd


def read_table(
    path: Path,
    required: list[str],
    optional: list[str],
    other_names: Mapping[str, str] | None = None,
    more: bool = False,
) -> list[dict[str, str]]:
    """Returns the rows as text, with ``""`` for what is left out. The header is the first line to name ``required``.

    ``other_names`` maps a heading to the column that it can stand in for. ``more`` allows columns that are not read.
    """
    other_names = other_names or {}
    columns = required + optional
    try:
        lines = io.StringIO(read_text(path), newline="").readlines()
        start, delimiter, header = _find_header(lines, required, other_names, path)
        _check_header(header, columns, more, path)
        reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
        numbered = [(start + 1 + reader.line_num, cells) for cells in reader]
    except csv.Error as error:
        raise InputError(f"Cannot read {path}: {error}.") from error
    rows = []
    for number, padded_cells in numbered:
        cells = [cell.strip() for cell in padded_cells]
        if not any(cells) or cells[0].startswith("# ") or _heading(cells, other_names) == header:
            continue  # blank, a comment, or the header again where two files were joined
        if any(cells[len(header) :]):
            raise InputError(f"{path}, line {number} has more cells than the header. Quote text with {delimiter!r}.")
        row = dict.fromkeys(columns, "")
        row.update(zip(header, cells, strict=False))
        if empty := [name for name in required if not row[name]]:
            raise InputError(f"{path}, line {number} has no {empty[0]}.")
        if broken := [name for name in columns if "\n" in row[name]]:
            raise InputError(f"{path}, line {number}: the {broken[0]} runs over several lines. Is a quote unclosed?")
        rows.append(row)
    return rows


def _heading(cells: list[str], other_names: Mapping[str, str]) -> list[str]:
    """Returns the cells as columns' names. Another name stands for a column unless that is there too."""
    names = [re.sub(r"[\s-]+", "_", cell.strip().lstrip("\ufeff").lower()) for cell in cells]
    return [name if other_names.get(name, name) in names else other_names[name] for name in names]


def _find_header(
    lines: list[str], required: list[str], other_names: Mapping[str, str], path: Path
) -> tuple[int, str, list[str]]:
    """Returns the header's line number, its delimiter and its columns."""
    for number, line in enumerate(lines[:20]):
        delimiter = max(",;\t|", key=line.count)
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        header = _heading(cells, other_names)
        if set(required) <= set(header):
            return number, delimiter, header
    raise InputError(f"{path} has no header line with the columns: {', '.join(required)}.")


def _check_header(header: list[str], known: list[str], more: bool, path: Path) -> None:
    absent = [name for name in known if name not in header]
    for name in filter(None, header):
        if name in known and header.count(name) > 1:
            raise InputError(f"{path} has several columns that could be the {name}. Keep one, or call it {name!r}.")
        if name not in known and (not more or get_close_matches(name, absent, cutoff=0.8)):
            raise InputError(f"{path}: {unknown_name('column', name, known)}")


def write_table(path: Path, table: "pd.DataFrame") -> None:
    """Writes the table as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = table.select_dtypes(exclude=["number", "bool"])
    guarded = {name: text[name].astype(str).str.replace(r"^([=+\-@\t\r])", r"'\1", regex=True) for name in text}
    with atomic(path) as temporary:
        table.assign(**guarded).to_csv(temporary, index=False)
