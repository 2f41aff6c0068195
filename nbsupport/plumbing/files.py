"""Atomic writes, and the versioned JSON documents that users keep."""

import hashlib
import json
import os
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from nbsupport.plumbing.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a temporary path that replaces ``path`` once it is whole and on disk."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error}. What was saved before is unchanged.") from error


def remove_partial(folder: Path, seconds: float = 0) -> None:
    """Deletes what killed writers left behind, if it is at least so old."""
    for path in folder.glob(".*.partial"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime >= seconds:
                path.unlink()


def check_format(document: Any, kind: str, version: int, path: Path) -> None:
    """Refuses a document of another kind, or one from a later release."""
    if not isinstance(document, Mapping) or document.get("format") != f"nbsupport.{kind}":
        raise InputError(f"{path} is not an nbsupport {kind.replace('_', ' ')}.")
    if document["version"] > version:
        raise InputError(
            f"{path} has format version {document['version']}, and this release reads up to {version}. "
            "Upgrade nbsupport."
        )


def write_document(path: Path, kind: str, version: int, content: Mapping[str, Any]) -> None:
    """Writes the content as JSON, marked with its kind and the version of its format."""
    document = {**content, "format": f"nbsupport.{kind}", "version": version}
    with atomic(path) as temporary:
        temporary.write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")


def read_document(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Returns a document of that kind, in that version of its format or an earlier one."""
    try:
        document = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    check_format(document, kind, version, path)
    return document


def digest(value: Any) -> str:
    """Returns a short, stable hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
