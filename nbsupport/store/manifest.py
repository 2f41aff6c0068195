"""A store's manifest: its format version, classes and settings, and the photos that have no row."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

from filelock import FileLock

from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import read_document, write_document

VERSION = 3
NAME = "manifest.json"


def read_manifest(store: Path) -> dict[str, Any]:
    if not (store / NAME).is_file():
        raise InputError(f"There is no scene store at {store}. 01_segmentation (or build_store) makes one.")
    return read_document(store / NAME, "scene_store", VERSION)


def write_manifest(store: Path, manifest: dict[str, Any]) -> None:
    """Writes the manifest with the version that it was read with. Only a build raises that."""
    write_document(store / NAME, "scene_store", manifest.get("version", VERSION), manifest)


@contextmanager
def store_lock(store: Path) -> Iterator[None]:
    """Keeps other processes from changing the manifest. Its holder may take it again."""
    lock = FileLock(store.resolve() / ".lock", is_singleton=True)
    try:
        lock.acquire()
    except OSError as error:
        raise InputError(f"Cannot write to the store {store}: {error}") from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def editing_manifest(store: Path) -> Iterator[dict[str, Any]]:
    """Yields the manifest under the store's lock, and saves it if the block has changed it."""
    with store_lock(store):
        before = read_manifest(store)
        manifest = deepcopy(before)
        yield manifest
        if manifest != before:
            write_manifest(store, manifest)
