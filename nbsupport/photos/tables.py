"""Reads the CSV and JSON files that people type or export, and writes CSV that a spreadsheet can open."""

import csv
import io
import json
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from nbsupport.photos.names import split_in, words_of
from nbsupport.photos.paths import MASK_WORDS
from nbsupport.photos.reader import is_photo
from nbsupport.plumbing.errors import InputError, some, unknown_name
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
    for name in filter(None, header):
        if name not in columns:
            raise InputError(f"{path}: {unknown_name('column', name, columns)}")
        if header.count(name) > 1:
            raise InputError(f"{path} has several columns that could be the {name}. Keep one, or call it {name!r}.")
    rows = []
    for number, cells in sheet.rows.items():
        row = dict.fromkeys(columns, "") | dict(zip(header, cells, strict=True))
        for name in columns:
            check_cell(path, number, name, row[name], required=name in required)
        rows.append(row)
    return rows


def read_sheet(path: Path, is_header: Callable[[list[str]], bool]) -> Sheet | None:
    """Returns the cells from the first line that ``is_header`` on, or None if none of the first twenty is."""
    if zipfile.is_zipfile(path.expanduser()) or path.suffix.lower() == ".xls":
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


def write_table(path: Path, table: "pd.DataFrame") -> None:
    """Writes the table as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = table.select_dtypes(exclude=["number", "bool"])
    guarded = {name: text[name].astype(str).str.replace(_FORMULA, "'", regex=True) for name in text}
    with atomic(path) as temporary:
        table.assign(**guarded).to_csv(temporary, index=False)


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    """Whatever does not parse inside the block is this label file's fault."""
    try:
        yield path
    except OSError as error:
        raise InputError(f"Cannot read the labels in {path}: {error.strerror or error}.") from error
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} is not the data set's label file ({type(error).__name__}: {error}).") from error


def read_json(path: Path) -> Any:
    """Returns what a JSON file holds. That of a ``.jsonl`` file is the list of its lines."""
    text = read_text(path)
    try:
        if path.suffix.lower() == ".jsonl":
            return [json.loads(line) for line in text.split("\n") if line.strip()]
        return json.loads(text)
    except ValueError as error:
        raise InputError(f"Cannot read {path} as JSON: {error}.") from error


class Annotation(NamedTuple):
    category_id: int
    category: str
    area: float
    outline: Any  # polygons, or run lengths; empty for a mere box


@dataclass
class CocoImage:
    file: Path
    name: str
    size: tuple[int, int] | None
    annotations: list[Annotation] = field(default_factory=list)

    def main_category(self) -> str:
        """Returns the category that covers the most of the photo, or ``""`` if it has none."""
        areas: dict[str, float] = defaultdict(float)
        for annotation in self.annotations:
            areas[annotation.category] += annotation.area
        if len(areas) > 1 and not any(areas.values()):
            raise InputError(f"{self.file} gives {self.name} several categories, and no area or bbox to choose by.")
        return max(sorted(areas), key=areas.__getitem__, default="")


def is_coco(content: Any) -> bool:
    return isinstance(content, dict) and "images" in content and "annotations" in content


def coco_images(path: Path, content: Any) -> list[CocoImage]:
    """Returns the images of a file's ``content``, each with its annotations."""
    with reading(path):
        names = {str(category["id"]): str(category["name"]) for category in content.get("categories", [])}
        images = {}
        for image in content["images"]:
            size = (int(image["width"]), int(image["height"])) if image.get("width") else None
            images[str(image["id"])] = CocoImage(path, str(image["file_name"]), size)
        for note in content["annotations"]:
            category = note.get("category_id", 0)
            name = names.get(str(category), str(category))
            _, _, width, height = (note.get("bbox") or [0] * 4)[:4]
            area = float(note.get("area") or float(width) * float(height))
            annotation = Annotation(category, name, area, note.get("segmentation"))
            if image := images.get(str(note["image_id"])):
                image.annotations.append(annotation)
    return list(images.values())


# A list of photos: which of its columns hold the path, the label and the split.

LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl")
_PATH_NAMES = ("file", "filename", "file_name", "filepath", "file_path", "image", "image_path")
_USUAL_LABEL_NAMES = ("class", "class_name", "category")
_RARER_LABEL_NAMES = ("labels", "label_name", "choice", "target", "y", "breed", "species", "diagnosis", "dx")
LABEL_NAMES = _USUAL_LABEL_NAMES + _RARER_LABEL_NAMES
_PATH_WORDS = {"path", "paths", "filepath", "filepaths", "file", "filename", "filenames", "fname", "url"}
_ID_WORDS = {"image", "images", "img", "photo", "picture", "imageid", "imagename"}
_LABEL_WORDS = {"label", "labels", "class", "classes", "classid", "classname", "category"}
_SPLIT_NAMES = ("set", "subset", "data_set", "dataset", "partition", "usage", "phase", "stage")
_VAL_FLAGS = ("is_valid", "is_val", "is_validation")
_BOOKKEEPING = {"", "id", "index", "annotation_id", "annotator", "fold"}
_NOTES = {"created_at", "updated_at", "lead_time", "width", "height", "text", "caption", "prompt", "description"}
_YES = ("1", "1.0", "true")
_NO = ("0", "0.0", "false", "")


class Columns:
    """The ``cells`` of a list, by the position of their column. Each choice takes its column from those ``left``."""

    def __init__(self, path: Path) -> None:
        sheet = _sheet_of(path)
        if not sheet.rows:
            raise InputError(f"{path} lists no photo.")
        self.path = path
        self.sheet = sheet
        self.cells = list(zip(*sheet.rows.values(), strict=True))
        self.left = {column: column_name(heading) for column, heading in enumerate(sheet.header)}

    def _take(self, role: str, *tests: Callable[[int, str], object]) -> int | None:
        """Returns the column that passes the earliest test, given its position and name."""
        for test in tests:
            passed = [column for column, name in self.left.items() if test(column, name)]
            if len(passed) > 1:
                names = some([self.sheet.header[column] for column in passed])
                raise InputError(
                    f"{self.path} has several columns that could be the {role}: {names}. Call one {role!r}."
                )
            if passed:
                del self.left[passed[0]]
                return passed[0]
        return None

    def _checked(self, role: str, column: int, required: bool = True) -> Sequence[str]:
        for number, text in zip(self.sheet.rows, self.cells[column], strict=True):
            check_cell(self.path, number, role, text, required)
        return self.cells[column]

    def _words(self, column: int) -> set[str]:
        return set(words_of(self.sheet.header[column]))

    def take_paths(self) -> Sequence[str]:
        column = self._take(
            "path",
            lambda _, name: name == "path",
            lambda _, name: name in _PATH_NAMES,
            lambda _, name: name.removeprefix("img_").removeprefix("image_") in _PATH_WORDS,
            lambda column, _: is_photo(self.cells[column][0]) and self._words(column).isdisjoint(MASK_WORDS),
            lambda column, _: self._words(column) & (_PATH_WORDS | _ID_WORDS),
            lambda _, name: name == "id",
            lambda column, _: column == min(each for each, name in self.left.items() if name),
        )
        return self._checked("path", column or 0)

    def take_splits(self) -> Sequence[str | None]:
        if (flags := self._take("split", lambda _, name: name in _VAL_FLAGS)) is not None:
            name = column_name(self.sheet.header[flags])
            if others := sorted({text for text in self.cells[flags] if text.lower() not in _YES + _NO}):
                raise InputError(f"{self.path} has {some(others)} in its column {name}. Write 1 or 0.")
            return ["val" if text.lower() in _YES else "train" for text in self.cells[flags]]
        column = self._take(
            "split",
            lambda _, name: name == "split",
            lambda column, name: name in _SPLIT_NAMES and all(map(split_in, set(self.cells[column]))),
        )
        if column is None and (slips := get_close_matches("split", self.left.values(), cutoff=0.8)):
            raise InputError(f"{self.path}: {unknown_name('column', slips[0], ['path', 'label', 'split'])}")
        if column is None or not any(self.cells[column]):
            return [None] * len(self.sheet.rows)
        split_of = {text: split_in(text) for text in set(self.cells[column])}
        if split_of.keys() == {"0", "1", "2"}:
            split_of = {"0": "train", "1": "val", "2": "test"}
        for number, text in zip(self.sheet.rows, self.cells[column], strict=True):
            if not split_of[text]:
                raise InputError(f"{self.path}, line {number}: {unknown_name('split', text, ['train', 'val', 'test'])}")
        return [split_of[text] for text in self.cells[column]]

    def take_named_label(self) -> int | None:
        """Returns the column whose name leaves no doubt that it is the label."""
        return self._take("label", lambda _, name: name == "label", lambda _, name: name in _USUAL_LABEL_NAMES)

    def take_labels(self, any_name: bool) -> tuple[Sequence[str], str]:
        """Returns the labels, which are empty for photos without one, and in words where they are from.

        With ``any_name``, the only column that is left holds the labels, whatever it is called.
        """
        column = self.take_named_label()
        self.left = {each: name for each, name in self.left.items() if name not in _BOOKKEEPING}
        self.left = {each: name for each, name in self.left.items() if name not in _NOTES or self._is_ticks(each)}
        if column is None and (ticked := self._ticked()):
            return ticked, "a column per class"
        if column is None:
            column = self._take(
                "label",
                lambda _, name: name in LABEL_NAMES,
                lambda column, _: self._words(column) & _LABEL_WORDS,
                lambda column, _: any_name and len(self.left) == 1 and self._repeats(column),
            )
        if column is None:
            raise InputError(
                f"{self.path} has no column with one label for each photo, among: {some(self.sheet.header, 12)}. "
                "Call it 'label'."
            )
        if several := [text for text in self.cells[column] if text.startswith(('{"', '["', "['"))]:
            raise InputError(f"{self.path} has several labels for a photo, as in {several[0]:.80}. Keep one.")
        labels = self._checked("label", column, required=not any(self.cells[column]))
        return labels, f"column {self.sheet.header[column]!r}"

    def _repeats(self, column: int) -> bool:
        """Returns whether the cells can be classes, unlike measurements or notes, which all differ."""
        return len(set(self.cells[column])) <= max(20, len(self.cells[column]) / 2)

    def _is_ticks(self, column: int) -> bool:
        """Returns whether a column is a class's, even if it has a name such as ``text``."""
        return {text.lower() for text in set(self.cells[column])} <= {*_YES, *_NO}

    def _ticked(self) -> list[str] | None:
        """Returns each row's label, if all columns that are left are classes, and no row has a 1 in two."""
        if len(self.left) < 2 or not all(map(self._is_ticks, self.left)):
            return None
        labels = []
        for cells in self.sheet.rows.values():
            ticked = [self.sheet.header[column] for column in self.left if cells[column].lower() in _YES]
            if len(ticked) > 1:
                return None
            labels.append("" if ticked in ([], ["Unlabeled"]) else ticked[0])
        return labels


def _sheet_of(path: Path) -> Sheet:
    if path.suffix.lower() not in (".json", ".jsonl"):
        return _csv_sheet(path)
    content = read_json(path)
    if is_coco(content):
        content = [{"path": each.name, "largest category": each.main_category()} for each in coco_images(path, content)]
    if not isinstance(content, list) or not all(isinstance(record, dict) for record in content):
        raise InputError(f"{path} is neither COCO's JSON nor a list of records with a path and a label.")
    records = [_leaves(record) for record in content]
    header = list(dict.fromkeys(name for record in records for name in record))
    return Sheet(header, {number: [each.get(name, "") for name in header] for number, each in enumerate(records, 1)})


def _csv_sheet(path: Path) -> Sheet:
    """The header is the first line to name a photo and a label, or else to name either. Titles may stand above it."""

    def names(words: set[str], cells: list[str]) -> bool:
        is_a_row = any(map(is_photo, cells)) or sum(map(bool, cells)) < 2
        return not is_a_row and any(column_name(cell) in words or words & set(words_of(cell)[-1:]) for cell in cells)

    photo_words, label_words = {*_PATH_WORDS, *_ID_WORDS, "id", "name"}, {*_LABEL_WORDS, *LABEL_NAMES}
    sheet = read_sheet(path, lambda cells: names(photo_words, cells) and names(label_words, cells))
    sheet = sheet or read_sheet(path, lambda cells: names(photo_words | label_words, cells))
    if sheet is None:
        raise InputError(f"{path} has no header line with the columns: path, label.")
    return sheet


def _leaves(value: Any, name: str = "") -> dict[str, str]:
    """Returns a record's values by their innermost names, the outer ones first. Only a list of one item counts."""
    if isinstance(value, list):
        return _leaves(value[0], name) if len(value) == 1 else {}
    if not isinstance(value, dict):
        return {} if value is None else {"choice" if name == "choices" else name: str(value)}
    leaves: dict[str, str] = {}
    for key in sorted(value.keys() - {"predictions", "drafts"}, key=lambda key: isinstance(value[key], dict | list)):
        leaves = _leaves(value[key], key) | leaves
    return leaves
