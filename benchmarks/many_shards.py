"""A store of more shards than Linux lets a process map, with one tiny scene in each. It reads /proc.

    python benchmarks/many_shards.py [SHARDS]

First the shards are all there, as a long build without merging leaves them. Then as many are closed by a writer that
merges as it goes.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from nbsupport import SceneStore
from nbsupport.store.files import list_shards, merge_shards, write_manifest, write_shard
from nbsupport.store.rows import SCHEMA, Separation, encode_row, labelled

PICTURE = np.full((24, 24, 3), 90, np.uint8)
ROW = encode_row("", "", PICTURE, Separation(np.pad(np.ones((12, 12), bool), 6), PICTURE), 85)


def start_store(path: Path, scenes: int) -> None:
    about = {"classes": ["a"], "split": "train", "photos": scenes, "settings": {}, "unreadable": {}, "removed": []}
    write_manifest(path, about)


def add_shard(path: Path, number: int) -> None:
    row = labelled(ROW, f"a/{number:06}.jpg", "a") | {"source": "{}", "written": number}
    write_shard(path, pa.Table.from_pylist([row], SCHEMA))


def unmerged(path: Path, count: int) -> str:
    start_store(path, count)
    for number in range(count):
        add_shard(path, number)

    for opening in ("first", "second"):
        started = time.perf_counter()
        store = SceneStore(path)
        print(f"{len(list_shards(path)):,} shards open in {time.perf_counter() - started:.1f} s, the {opening} time")

    most_maps = 0
    for number in range(count):
        assert store[number].original.size == (24, 24)
        if number % 1000 == 0:
            most_maps = max(most_maps, Path("/proc/self/maps").read_text().count(str(path / "shards")))
    print(f"Reading every scene keeps at most {most_maps:,} shards mapped")
    return store.fingerprint


def merged_on_the_way(path: Path, count: int) -> str:
    start_store(path, count)
    most_shards = 0
    for number in range(count):
        add_shard(path, number)
        most_shards = max(most_shards, len(list_shards(path)))
        merge_shards(path)
    merge_shards(path, finished=True)
    print(
        f"A writer that closes {count:,} shards has at most {most_shards} on disk, and leaves {len(list_shards(path))}"
    )
    return SceneStore(path).fingerprint


if __name__ == "__main__":
    shards = int(sys.argv[1]) if sys.argv[1:] else 70_000
    with tempfile.TemporaryDirectory() as folder:
        fingerprints = unmerged(Path(folder, "unmerged"), shards), merged_on_the_way(Path(folder, "merged"), shards)
    assert fingerprints[0] == fingerprints[1], "the two stores differ"
