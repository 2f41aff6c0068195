"""An audit's folder: the newest audit lies directly in it, and each different one before it under ``earlier``."""

import hashlib
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from nbsupport.measure.bias import verdicts
from nbsupport.measure.bias.studies import study_names
from nbsupport.measure.bias.studies.by_group import ByGroup
from nbsupport.measure.bias.studies.own_conditions import OwnConditions
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import atomic, digest, read_document, write_document
from nbsupport.plumbing.tables import write_table
from nbsupport.runs.records import versions

VERSION = 2
NAME = "audit.json"
PAGE = "report.html"
_TABLES = ("table", "predictions", "focus", "differences", "classes")


def save_audit(folder: Path, tables: Mapping[str, pd.DataFrame], about: Mapping[str, Any]) -> None:
    """Writes the tables that have rows, and ``about`` beside them, once any other audit in the folder is safe."""
    tables = {name: table for name, table in tables.items() if len(table)}
    contents = {name: int(pd.util.hash_pandas_object(table).sum()) for name, table in tables.items()}
    checksum = digest([about, contents])
    if _saved_checksum(folder) != checksum:
        _keep_earlier(folder)
    # This comes first, so that a save that was stopped halfway is not taken for another audit.
    write_document(folder / NAME, "audit", VERSION, {**about, "checksum": checksum, "versions": versions()})
    for name, table in tables.items():
        write_table(folder / f"{name}.csv", table)


def _saved_checksum(folder: Path) -> str | None:
    """Returns the checksum of the audit in the folder. One of format 1, or one that cannot be read, has none."""
    try:
        return read_document(folder / NAME, "audit", VERSION).get("checksum")
    except InputError:
        return None


def _files_of_audit(folder: Path) -> list[Path]:
    """Returns the tables, figures and settings in the folder that have the names which an audit gives its own."""
    figures = ["conditions", *study_names(), OwnConditions.name, ByGroup.name, "leaning-[0-9]*", "attribution-[0-9]*"]
    patterns = [f"{name}.csv" for name in _TABLES]
    patterns += [f"figures/{name}.png" for name in figures]
    files = []
    for pattern in [*patterns, PAGE, verdicts.NAME, NAME]:
        files += sorted(folder.glob(pattern))
    return files


def _keep_earlier(folder: Path) -> None:
    """Moves the files of the audit in the folder to one that is named after their content, and says so."""
    files = _files_of_audit(folder)
    if not files:
        return
    try:
        checksums = [hashlib.sha256(path.read_bytes()).hexdigest() for path in files]
        earlier = folder / "earlier" / digest(checksums)[:8]
        for path in files:
            with atomic(earlier / path.relative_to(folder)) as temporary:
                shutil.copy2(path, temporary)
        if (folder / NAME).exists():  # without it these are the user's own files, which stay unless they are replaced
            for path in files:
                path.unlink()
    except OSError as error:
        raise InputError(f"Cannot set aside the earlier audit in {folder}: {error}. Nothing of it is lost.") from error
    print(f"The earlier audit in {folder} is kept in {earlier}")
