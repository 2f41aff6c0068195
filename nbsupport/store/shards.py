"""Immutable Arrow files, each named after its checksum."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import atomic

MAPS_AT_ONCE = 1024  # of work that goes through many shards, such as indexing or merging them

T = TypeVar("T")


class ShardGone(InputError):
    """A shard that was listed is there no more, most often because another process has merged it."""


def list_shards(store: Path) -> dict[str, int]:
    """Returns each shard's name and length.

    A listing during a merge can miss both the merged shard and its parts, so one counts only if none has gone since.
    """
    earlier = _shard_names(store)
    while True:
        names = _shard_names(store)
        with suppress(ShardGone):
            if earlier <= names:
                return {name: _length(store, name) for name in sorted(names)}
        earlier = names


def _shard_names(store: Path) -> set[str]:
    names = os.listdir(store / "shards") if (store / "shards").is_dir() else []
    return {name for name in names if name.endswith(".arrow") and not name.startswith(".")}


def _length(store: Path, name: str) -> int:
    path = os.path.join(store, "shards", name)
    try:
        return os.path.getsize(path)
    except FileNotFoundError:
        raise _missing(Path(path)) from None


def _missing(path: Path) -> InputError:
    if path.is_symlink():
        return damaged(path, "it is a link that leads nowhere")
    return ShardGone(f"{path} is gone: the store was changed after it was opened. Open it again.")


def with_shards(store: Path, read: Callable[[dict[str, int]], T]) -> T:
    """Returns what ``read`` makes of the list of shards. It starts again if a merge takes one away meanwhile."""
    while True:
        with suppress(ShardGone):
            return read(list_shards(store))


def serialise(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    return sink.getvalue()


def write_shard(store: Path, table: pa.Table) -> str:
    content = serialise(table)
    name = _name(content)
    with atomic(store / "shards" / name) as temporary:
        temporary.write_bytes(content)
    return name


def read_shard(store: Path, name: str, *, verify: bool = False) -> pa.Table:
    """Returns the shard, memory-mapped. Only ``verify`` reads all of it."""
    try:
        return pa.ipc.open_file(shard_content(store, name, verify=verify)).read_all()
    except pa.ArrowInvalid as error:
        raise damaged(store / "shards" / name, str(error)) from error


def shard_content(store: Path, name: str, *, verify: bool) -> pa.Buffer:
    path = store / "shards" / name
    try:
        with pa.memory_map(os.fsencode(path)) as file:
            content = file.read_buffer()
    except FileNotFoundError:
        raise _missing(path) from None
    if verify and _name(content) != name:
        raise damaged(path, "its checksum does not match")
    return content


def damaged(path: Path, cause: str) -> InputError:
    return InputError(
        f"The shard {path} is damaged ({cause}). Copy it again, or delete it and rerun 01_segmentation, "
        "which redoes only its photos."
    )


def _name(content: pa.Buffer) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:32]}.arrow"
