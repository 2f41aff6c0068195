"""Reads a list of photos, and tells which of its columns hold the path, the label and the split."""

import json
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from nbsupport.photos.coco import coco_images, is_coco, read_json
from nbsupport.photos.names import words_of
from nbsupport.photos.reader import is_photo
from nbsupport.photos.splits import split_in
from nbsupport.photos.tails import MASK_WORDS, composed
from nbsupport.plumbing.errors import InputError, some, unknown_name
from nbsupport.plumbing.tables import Sheet, check_cell, column_name, read_sheet
from nbsupport.plumbing.texts import read_text

LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl")
PATH_NAMES = ("file", "filename", "file_name", "filepath", "file_path", "image", "image_path")
LABEL_NAMES: tuple[str, ...] = ("class", "class_name", "category")
_USUAL_LABEL_NAMES = LABEL_NAMES
LABEL_NAMES += ("labels", "label_name", "choice", "target", "y", "breed", "species", "diagnosis", "dx")
_PATH_WORDS = {"path", "paths", "filepath", "filepaths", "file", "filename", "filenames", "fname", "url"}
_ID_WORDS = {"image", "images", "img", "photo", "picture", "imageid", "imagename"}
_LABEL_WORDS = {"label", "labels", "class", "classes", "classid", "classname", "category"}
_SPLIT_NAMES = ("set", "subset", "data_set", "dataset", "partition", "usage", "phase", "stage")
_SPLIT_FLAGS = dict.fromkeys(["is_valid", "is_val", "is_validation"], ("train", "val"))  # for no, and for yes
_NO_LABELS = {"", "id", "index", "annotation_id", "annotator", "created_at", "updated_at", "lead_time"}
_NO_LABELS |= {"width", "height", "fold", "text", "caption", "prompt", "description"}
_YES = ("1", "1.0", "true")
_NO = ("0", "0.0", "false", "")


class Listed(NamedTuple):
    """A row of a list. Its ``label`` is empty if the photo is marked as having none."""

    path: str
    label: str
    split: str | None


def read_list(path: Path, any_name: bool = True) -> tuple[list[Listed], str]:
    """Returns the rows of a CSV or JSON file, and in words where the labels are from.

    With ``any_name``, the only column that is left holds the labels, whatever it is called.
    """
    columns = Columns(path)
    paths = columns.take_paths()
    splits = columns.take_splits()
    labels, source = columns.take_labels(any_name)
    return list(map(Listed, paths, map(composed, labels), splits)), source


def _sheet_of(path: Path) -> Sheet:
    if path.suffix.lower() == ".jsonl":
        return _json_sheet(path, _json_lines(path))
    if path.suffix.lower() != ".json":
        return _csv_sheet(path)
    content = read_json(path)
    if not is_coco(content):
        return _json_sheet(path, content)
    rows = [[image.name, image.main_category()] for image in coco_images(path, content)]
    return Sheet(["path", "largest category"], dict(enumerate(rows, 1)))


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


def _json_lines(path: Path) -> list[Any]:
    try:
        return [json.loads(line) for line in read_text(path).split("\n") if line.strip()]
    except ValueError as error:
        raise InputError(f"Cannot read {path} as lines of JSON: {error}.") from error


def _json_sheet(path: Path, records: Any) -> Sheet:
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise InputError(f"{path} is neither COCO's JSON nor a list of records with a path and a label.")
    flat = [_leaves(record) for record in records]
    header = list(dict.fromkeys(name for record in flat for name in record))
    return Sheet(header, {number: [each.get(name, "") for name in header] for number, each in enumerate(flat, 1)})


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
            lambda _, name: name in PATH_NAMES,
            lambda _, name: name.removeprefix("img_").removeprefix("image_") in _PATH_WORDS,
            lambda column, _: is_photo(self.cells[column][0]) and self._words(column).isdisjoint(MASK_WORDS),
            lambda column, _: self._words(column) & (_PATH_WORDS | _ID_WORDS),
            lambda _, name: name == "id",
            lambda column, _: column == min(each for each, name in self.left.items() if name),
        )
        return self._checked("path", column or 0)

    def take_splits(self) -> Sequence[str | None]:
        if (flags := self._take("split", lambda _, name: name in _SPLIT_FLAGS)) is not None:
            name = column_name(self.sheet.header[flags])
            if others := sorted({text for text in self.cells[flags] if text.lower() not in _YES + _NO}):
                raise InputError(f"{self.path} has {some(others)} in its column {name}. Write 1 or 0.")
            return [_SPLIT_FLAGS[name][text.lower() in _YES] for text in self.cells[flags]]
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
        """Returns the labels, which are empty for photos without one, and in words where they are from."""
        column = self.take_named_label()
        self.left = {each: name for each, name in self.left.items() if name not in _NO_LABELS or self._is_ticks(each)}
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
        is_bookkeeping = self.left[column] in ("", "id", "index", "annotation_id", "annotator", "fold")
        return not is_bookkeeping and {text.lower() for text in set(self.cells[column])} <= {*_YES, *_NO}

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
