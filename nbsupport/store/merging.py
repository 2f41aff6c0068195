"""Merges a store's small shards, while other processes go on writing and reading it.

Shards are merged with others of about their size, so that a byte is rewritten twice or so on its way into a full
shard. The merged shard is on disk before its parts are deleted: a kill in between leaves rows twice, never none.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from nbsupport.plumbing.files import remove_partial
from nbsupport.plumbing.progress import Progress
from nbsupport.store.rows import joined
from nbsupport.store.shards import MAPS_AT_ONCE, ShardGone, list_shards, read_shard, write_shard

SHARD_BYTES = 256 * 2**20
PEERS = 32  # so many shards of about one size are merged
LEFTOVERS = 8  # a finished build merges its small shards, whatever their sizes, if there are so many


def merge_shards(store: Path, *, finished: bool = False) -> None:
    """Does the merges that are due, unless another process is at it."""
    with suppress(Timeout, ShardGone), FileLock(store / ".merge.lock", timeout=0):
        remove_partial(store / "shards", seconds=3600)
        while groups := _due(list_shards(store), finished):
            with Progress("Merging", sum(map(len, groups)), "shards") as progress:
                for group in groups:
                    _merge(store, group)
                    progress.update(len(group))


def _due(shards: Mapping[str, int], finished: bool) -> list[list[str]]:
    """Returns the groups of shards that should each become one."""
    full = SHARD_BYTES / 2
    small = {name: size for name, size in shards.items() if size < full}
    if finished and len(small) >= LEFTOVERS:
        return list(_groups(small))
    tiers: dict[int, dict[str, int]] = defaultdict(dict)
    for name, size in small.items():
        tier = int(math.log(full / max(size, 1), PEERS))
        tiers[tier][name] = size
    groups: list[list[str]] = []
    for peers in tiers.values():
        if len(peers) >= PEERS or sum(peers.values()) >= full:
            groups += _groups(peers)
    return groups


def _groups(shards: Mapping[str, int]) -> Iterator[list[str]]:
    """Yields runs of two or more shards, each within a shard's size and the number that may be mapped at once."""
    group: list[str] = []
    group_bytes = 0
    for name, size in shards.items():
        if group_bytes + size > SHARD_BYTES or len(group) == MAPS_AT_ONCE:
            yield group
            group = []
            group_bytes = 0
        group.append(name)
        group_bytes += size
    if len(group) > 1:
        yield group


def _merge(store: Path, group: list[str]) -> None:
    merged = write_shard(store, joined(read_shard(store, name, verify=True) for name in group))
    for name in set(group) - {merged}:
        (store / "shards" / name).unlink(missing_ok=True)
