"""Reads the CSV files that people type or export, and writes ones that a spreadsheet can open."""

import csv
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from zipfile import is_zipfile

from nbsupport.plumbing.errors import InputError, unknown_name
from nbsupport.plumbing.files import atomic
from nbsupport.plumbing.texts import read_text

if TYPE_CHECKING:
    import pandas as pd


_FORMULA = re.compile(r"^(?='*[=+\-@\t\r])")  # the start of a cell that needs a guarding apostrophe
_GUARD = re.compile(r"^'(?='*[=+\-@\t\r])")


class Sheet(NamedTuple):
    """The ``header`` as it was typed, and by line number the ``rows``, each with as many cells."""

    header: list[str]
    rows: dict[int, list[str]]


def read_table(path: Path, required: list[str], optional: list[str]) -> list[dict[str, str]]:
    """Returns the rows as text, with ``""`` for what is left out. The header is the first line to name ``required``."""
    columns = required + optional
    sheet = read_sheet(path, lambda cells: set(required) <= set(map(column_name, cells)))
    if sheet is None:
        raise InputError(f"{path} has no header line with the columns: {', '.join(required)}.")
    header = list(map(column_name, sheet.header))
    _check_header(header, columns, path)
    rows = []
    for number, cells in sheet.rows.items():
        row = dict.fromkeys(columns, "")
        row.update(zip(header, cells, strict=True))
        for name in columns:
            check_cell(path, number, name, row[name], required=name in required)
        rows.append(row)
    return rows


def read_sheet(path: Path, is_header: Callable[[list[str]], bool]) -> Sheet | None:
    """Returns the cells from the first line that ``is_header`` on, or None if none of the first twenty is."""
    if is_zipfile(path.expanduser()) or path.suffix.lower() == ".xls":
        raise InputError(f"{path} is a workbook. Save it as CSV.")
    text = read_text(path)
    lines = io.StringIO(text.rstrip("\x1a"), newline="").readlines()  # some programs end a file with that character
    try:
        for start, line in enumerate(lines[:20]):
            delimiter = max(",;\t|", key=re.sub(r'"[^"]*"', "", line).count)
            header = _cleaned(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
            if is_header(header):
                return Sheet(header, _rows_below(path, lines, start + 1, delimiter, header))
    except csv.Error as error:
        raise InputError(f"Cannot read {path}: {error}.") from error
    return None


def _rows_below(path: Path, lines: list[str], start: int, delimiter: str, header: list[str]) -> dict[int, list[str]]:
    rows = {}
    names = list(map(column_name, header))
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    for cells in map(_cleaned, reader):
        number = start + reader.line_num
        if not any(cells) or cells[0].startswith("# ") or list(map(column_name, cells)) == names:
            continue  # blank, a comment, or the header again where two files were joined
        if any(cells[len(header) :]):
            raise InputError(f"{path}, line {number} has more cells than the header. Quote text with {delimiter!r}.")
        rows[number] = cells[: len(header)] + [""] * (len(header) - len(cells))
    return rows


def _cleaned(cells: list[str]) -> list[str]:
    """Returns the cells without invisible marks or the guard of :func:`write_table`, and ``="007"`` as ``007``."""
    stripped = (cell.strip().strip("\ufeff\u200b\u200e\u200f").strip() for cell in cells)
    return [cell[2:-1] if cell.startswith('="') and cell.endswith('"') else _GUARD.sub("", cell) for cell in stripped]


def check_cell(path: Path, number: int, column: str, text: str, required: bool = True) -> None:
    """Refuses a cell that runs over several lines, or is empty though ``required``."""
    if required and not text:
        raise InputError(f"{path}, line {number} has no {column}.")
    if "\n" in text or "\r" in text:
        raise InputError(f"{path}, line {number}: the {column} runs over several lines. Is a quote unclosed?")


def column_name(heading: str) -> str:
    """Returns ``file_name`` for ``File name``, and nothing for the heading that pandas gives a column without one."""
    name = "_".join(heading.lower().replace("-", " ").split())
    return "" if name.startswith("unnamed:_") else name


def _check_header(header: list[str], known: list[str], path: Path) -> None:
    for name in filter(None, header):
        if name not in known:
            raise InputError(f"{path}: {unknown_name('column', name, known)}")
        if header.count(name) > 1:
            raise InputError(f"{path} has several columns that could be the {name}. Keep one, or call it {name!r}.")


def write_table(path: Path, table: "pd.DataFrame") -> None:
    """Writes the table as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = table.select_dtypes(exclude=["number", "bool"])
    guarded = {name: text[name].astype(str).str.replace(_FORMULA, "'", regex=True) for name in text}
    with atomic(path) as temporary:
        table.assign(**guarded).to_csv(temporary, index=False)
