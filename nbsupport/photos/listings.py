"""What the readers of layouts share."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from nbsupport.photos.collection import Photos
from nbsupport.photos.names import as_a_number, check_spellings, plain, printable
from nbsupport.plumbing.errors import InputError, some

Entry = tuple[str, str]  # key, class
Part = tuple[Path, list[Entry]]  # a split: the folder that its keys start from, and its entries
PassedOver = dict[str, str]  # the whole path of a file or folder -> why, as in "in no list"


@dataclass(frozen=True)
class Layout:
    """What was understood of a path: its ``splits`` (or None alone), how to ``read`` one, and what is left out."""

    title: str
    splits: Sequence[str | None]
    read: Callable[[str | None], Photos]
    passed_over: PassedOver = field(default_factory=dict)
    val_is_test: bool = False


def entries_layout(title: str, parts: Mapping[str | None, Part | InputError], passed_over: PassedOver) -> Layout:
    """Returns a layout whose splits have the classes of training, if there is that. One may be an error instead."""

    def read(split: str | None) -> Photos:
        part = parts[split]
        training = parts.get("train", part)
        if isinstance(part, InputError):
            raise part
        if isinstance(training, InputError):
            raise training
        classes = classes_of(training[1])
        check_spellings(classes, f"Classes in {training[0]}")
        return listed_photos(part[0], split, classes, part[1], title)

    return Layout(title, list(parts), read, passed_over)


def listed_photos(
    root: Path,
    split: str | None,
    classes: Sequence[str],
    entries: Iterable[Entry],
    source: str = "the data set's own lists",
) -> Photos:
    """Returns the listed photos. ``classes`` are the training split's, so one that is missing here shifts no label."""
    rows = sorted(set(entries))
    label_of = _labels_of({name for _, name in rows}, classes)
    if strangers := sorted({name for _, name in rows} - label_of.keys()):
        raise InputError(f"{root} has classes that the training split lacks: {some(strangers)}. Rename or move them.")
    if not any((root / key).is_file() for key, _ in rows):
        example = f", such as {rows[0][0]}" if rows else ""
        raise InputError(f"{root} holds none of the {len(rows):,} photos that are listed{example}. Put them there.")
    if missing := _missing(root, [key for key, _ in rows]):
        raise InputError(
            f"{root} lacks {len(missing):,} of the {len(rows):,} photos that are listed: {printable(some(missing))}. "
            f"Put them there, or remove their rows ({source})."
        )
    return photos_of_files(root, split, classes, [(file, label_of[name]) for file, name in rows])


def _missing(root: Path, keys: list[str]) -> list[str]:
    """Returns the keys that name no file. It lists folders, since asking a network disk about each file is slow."""
    folders = {os.path.dirname(key) for key in keys}
    names_in = {folder: set(os.listdir(root / folder)) for folder in folders if (root / folder).is_dir()}
    unlisted = [key for key in keys if os.path.basename(key) not in names_in.get(os.path.dirname(key), ())]
    return [key for key in unlisted if not (root / key).exists()]  # some disks ignore case


def classes_of(entries: Iterable[Entry]) -> list[str]:
    """Returns the sorted classes. Two that differ only in how an accent is encoded are one."""
    spellings = {unicodedata.normalize("NFC", name): name for name in sorted({name for _, name in entries})}
    return sorted(spellings.values())


def _labels_of(names: set[str], classes: Sequence[str]) -> dict[str, int]:
    """Returns the label of each name that is a class, or another spelling of just one."""
    label_of = {unicodedata.normalize("NFC", name): label for label, name in enumerate(classes)}
    alike = defaultdict(list)
    for label, name in enumerate(classes):
        alike[as_a_number(plain(name))].append(label)
    labels = {}
    for name in names:
        if (composed := unicodedata.normalize("NFC", name)) in label_of:
            labels[name] = label_of[composed]
        elif len(candidates := alike[as_a_number(plain(name))]) == 1:
            labels[name] = candidates[0]
    return labels


def photos_of_files(root: Path, split: str | None, classes: Sequence[str], files: list[tuple[str, int]]) -> Photos:
    """Returns the photos with these file names and labels, under keys and class names that are text in any case."""
    rows = sorted((printable(file), file, label) for file, label in files)
    file_names = {key: file for key, file, _ in rows if key != file}
    class_names = [printable(name) for name in classes]
    clashes = [key for key, file, _ in rows if file_names.get(key, file) != file]
    clashes += [text for text, name in zip(class_names, classes, strict=True) if text != name and text in classes]
    if clashes:
        raise InputError(f"Two names in {root} read as {clashes[0]}, since one is not UTF-8. Rename that one.")
    keys = [key for key, _, _ in rows]
    labels = [label for _, _, label in rows]
    return Photos(root, split, class_names, keys, labels, file_names=file_names)


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    """Whatever does not parse inside the block is this label file's fault."""
    try:
        yield path
    except OSError as error:
        raise InputError(f"Cannot read the labels in {path}: {error.strerror or error}.") from error
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} is not the data set's label file ({type(error).__name__}: {error}).") from error


def read_columns(path: Path, count: int, splits: int = -1) -> list[list[str]]:
    """Returns the first ``count`` words of each line but blanks and comments, cut in at most ``splits`` places."""
    with reading(path):
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    rows = []
    for number, line in enumerate(lines, 1):
        words = line.strip().split(maxsplit=splits)
        if not words or line.startswith("#"):
            continue
        if len(words) < count:
            raise InputError(f"{path}, line {number}: expected {count} columns, not {line[:80]!r}.")
        rows.append(words[:count])
    return rows
