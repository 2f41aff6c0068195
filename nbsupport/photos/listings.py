"""What the readers of label lists share."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from nbsupport.photos.collection import Photos
from nbsupport.photos.names import printable
from nbsupport.plumbing.errors import InputError, some

Entry = tuple[str, str]  # key, class


def listed_photos(root: Path, split: str | None, classes: Sequence[str], entries: Iterable[Entry]) -> Photos:
    """Returns the listed photos. ``classes`` are the training split's, so one that is missing here shifts no label."""
    rows = sorted(set(entries))
    label_of = {name: label for label, name in enumerate(classes)}
    if strangers := sorted({name for _, name in rows} - label_of.keys()):
        raise InputError(f"{root} has classes that the training split lacks: {some(strangers)}. Rename or move them.")
    if not any((root / key).is_file() for key, _ in rows):
        example = f", such as {rows[0][0]}" if rows else ""
        raise InputError(f"{root} holds none of the {len(rows):,} photos that are listed{example}. Put them there.")
    return photos_of_files(root, split, classes, [(file, label_of[name]) for file, name in rows])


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
