"""A hash of files that changes when any of them does, and is quick even for a large data set."""

import hashlib
import json
import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from nbsupport.photos.columns import LIST_SUFFIXES
from nbsupport.photos.folders import files_under
from nbsupport.photos.tabled import read_photo_table
from nbsupport.plumbing.errors import InputError
from nbsupport.runs import records
from nbsupport.runs.experiments import run_folders


def signature(path: Path) -> str:
    """Returns a hash that changes when a file that the path stands for is added, removed, written or made readable.

    An experiment stands for its runs too, a list of photos for those photos, and an LLB branch for its backbone.
    """
    summary = hashlib.sha256()
    for file in _files_behind(path):
        for part in [file, *_backbone_files(file)]:
            with suppress(OSError):
                summary.update(os.fsencode(part) + _state(part))
    return summary.hexdigest()[:16]


def _state(file: Path) -> bytes:
    """Returns the content of JSON, which a rerun writes anew, and the status of any other file."""
    if file.suffix == ".json" and file.is_file():
        return file.read_bytes()
    status = file.stat()
    # Unlike the time of modification, the time of the last change of status cannot be set back.
    marks = (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, os.access(file, os.R_OK))
    return repr(marks).encode()


def _files_behind(path: Path) -> Iterator[Path]:
    for folder in run_folders(path):
        yield folder / records.NAME
        yield from sorted(folder.rglob("*.safetensors"))
    if path.suffix.lower() in LIST_SUFFIXES:
        with suppress(InputError):  # the table may list something other than photos
            root, splits = read_photo_table(path)
            for entries in splits.values():
                yield from (root / key for key, _ in entries)
    yield from _files_at(path)


def _files_at(path: Path) -> list[Path]:
    if not os.path.isdir(path):
        return [path]
    with warnings.catch_warnings(action="ignore"):  # the job itself warns of links that are not followed
        return [path / name for name in files_under(path)]


def _backbone_files(file: Path) -> list[Path]:
    """Returns the files of the backbone that a branch's checkpoint points to, and none for any other file."""
    if file.suffix != ".safetensors":
        return []
    try:
        with safe_open(file, "np") as checkpoint:
            backbone = json.loads(checkpoint.metadata()["nbsupport"])["backbone_nearby"]
    except (OSError, SafetensorError, ValueError, KeyError, TypeError):
        return []
    return _files_at(file.resolve().parent / backbone) if backbone else []
