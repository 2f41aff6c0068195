"""A store's copy on a node's own disk, where the shared one is slow to read at random."""

import os
from pathlib import Path

from filelock import FileLock

from nbsupport.photos.names import printable
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import atomic
from nbsupport.plumbing.progress import Progress
from nbsupport.store import manifest, pins
from nbsupport.store.scenes import SceneStore
from nbsupport.store.shards import list_shards, shard_content, with_shards


def local_copy(store: SceneStore, disk: Path) -> SceneStore:
    """Returns the copy that a node's processes share. Only shards that it lacks are copied, and each is checked."""
    expanded = os.path.expandvars(disk.expanduser())
    if "$" in expanded:
        raise InputError(f"local_disk is {disk}, but that variable is not set on this node.")
    target = Path(expanded, f"nbsupport-{store.fingerprint}")
    try:
        with FileLock(target / ".lock"):
            _require_unchanged(store, SceneStore(store.path))
            with_shards(store.path, lambda shards: _mirror_shards(store.path, shards, target))
            for name in (pins.NAME, manifest.NAME):
                _mirror_file(store.path / name, target / name)
            copy = SceneStore(target)
    except OSError as error:
        raise InputError(f"Cannot copy the store to local_disk, {target}: {error}") from error
    _require_unchanged(store, copy)
    return copy


def _require_unchanged(opened: SceneStore, now: SceneStore) -> None:
    if now.fingerprint != opened.fingerprint:
        raise InputError(f"The store {opened.path} was changed after it was opened. Open it again.")


def _mirror_shards(store: Path, shards: dict[str, int], target: Path) -> None:
    copied = list_shards(target)
    missing = [name for name, length in shards.items() if copied.get(name) != length]
    with Progress(f"Copying to {printable(target)}", len(missing), "shards") as progress:
        for name in missing:
            content = shard_content(store, name, verify=True)
            with atomic(target / "shards" / name) as temporary:
                temporary.write_bytes(content)
            progress.update()
    for name in copied.keys() - shards.keys():
        (target / "shards" / name).unlink()


def _mirror_file(original: Path, copy: Path) -> None:
    if not original.exists():
        copy.unlink(missing_ok=True)
        return
    content = original.read_bytes()
    if not copy.exists() or copy.read_bytes() != content:
        with atomic(copy) as temporary:
            temporary.write_bytes(content)
