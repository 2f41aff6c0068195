"""Arrays with a row per photo, computed once, kept on disk and read through a memory map."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
from filelock import FileLock

from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import read_document, write_document
from nbsupport.plumbing.loops import Progress

VERSION = 1
_STATE = "rows.json"
Batches = Callable[[int], Iterator[Mapping[str, np.ndarray]]]


class Rows:
    """``rows[name]`` is an array, [len(rows), ...]. ``rows["index"]`` says which photo each row belongs to."""

    def __init__(self, folder: Path, state: Mapping[str, Any]) -> None:
        self.folder = folder
        self._state = state
        self._mapped: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return self._state["rows"]

    def __contains__(self, name: str) -> bool:
        return name in self._state["arrays"]

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._mapped:
            dtype, shape = self._state["arrays"][name]
            self._mapped[name] = np.memmap(self.folder / f"{name}.bin", dtype, "r", shape=(len(self), *shape))
        return self._mapped[name]

    def __reduce__(self) -> tuple[type, tuple[Path, Mapping[str, Any]]]:
        """Returns what to pickle, without the maps: a spawned worker maps the files itself."""
        return Rows, (self.folder, self._state)

    def pieces(self, size: int = 1024, start: int = 0, stop: int | None = None) -> Iterator[slice]:
        """Returns slices of at most ``size`` rows that cover those from ``start`` to ``stop``."""
        stop = len(self) if stop is None else stop
        return (slice(first, min(first + size, stop)) for first in range(start, stop, size))


def cached_rows(folder: Path, photos: int, batches: Batches, description: str) -> Rows:
    """Returns the rows in ``folder``, after computing those that are missing.

    ``batches(start)`` yields arrays for the photos from ``start`` on, each with their rising ``index``.
    ``folder`` must be named after their identity. An interruption loses half a minute at most.
    """
    with FileLock(folder / ".lock"):
        state = _read_state(folder)
        if state["next"] < photos:
            try:
                _extend(folder, state, photos, batches, description)
            except OSError as error:
                raise InputError(f"Cannot write to {folder}: {error}. A rerun continues from here.") from error
    return Rows(folder, state)


def is_cached(folder: Path, photos: int) -> bool:
    """Returns whether the folder has the rows of all photos."""
    return _read_state(folder)["next"] >= photos


def joined_batches(parts: Sequence[Rows], start: int) -> Iterator[dict[str, np.ndarray]]:
    """Yields the rows of several caches, one after the other, for the photos from ``start`` on."""
    for rows in filter(len, parts):
        first_row = int(np.searchsorted(rows["index"], start))
        for piece in rows.pieces(size=64, start=first_row):
            yield {name: rows[name][piece] for name in rows._state["arrays"]}


def _lengths(folder: Path, state: Mapping[str, Any]) -> dict[Path, int]:
    """Returns how many bytes of each file the state vouches for."""
    lengths = {}
    for name, (dtype, shape) in state["arrays"].items():
        row_bytes = np.dtype(dtype).itemsize * int(np.prod(shape))
        lengths[folder / f"{name}.bin"] = row_bytes * state["rows"]
    return lengths


def _read_state(folder: Path) -> dict[str, Any]:
    """Returns how far the cache has come. One that has lost part of a file starts again."""
    if (folder / _STATE).exists():
        state = read_document(folder / _STATE, "row_cache", VERSION)
        if all(path.exists() and path.stat().st_size >= length for path, length in _lengths(folder, state).items()):
            return state
    return {"rows": 0, "next": 0, "arrays": {}}


def _extend(folder: Path, state: dict[str, Any], photos: int, batches: Batches, description: str) -> None:
    def commit() -> None:
        for path in _lengths(folder, state):
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        write_document(folder / _STATE, "row_cache", VERSION, state)

    lengths = _lengths(folder, state)
    committed = monotonic()
    for path in folder.glob("*.bin"):
        os.truncate(path, lengths.get(path, 0))
    with Progress(description, photos, "photos", done=state["next"]) as progress:
        for batch in batches(state["next"]):
            for name, array in batch.items():
                with (folder / f"{name}.bin").open("ab") as file:
                    file.write(array.tobytes())
                state["arrays"][name] = [array.dtype.str, list(array.shape[1:])]
            state["rows"] += len(batch["index"])
            state["next"] = int(batch["index"][-1]) + 1
            progress.update(state["next"] - progress.n)
            if monotonic() - committed > 30:
                commit()
                committed = monotonic()
    state["next"] = photos
    commit()
