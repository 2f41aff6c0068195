"""A store of many shards opens within a bound on its maps, and is merged while it is written and read."""

import sys
from pathlib import Path

import pytest
from filelock import FileLock

from nbsupport import SceneStore, build_store, open_photos
from nbsupport.store import files, index, updates
from nbsupport.store.files import list_shards
from nbsupport.store.scenes import local_copy


@pytest.fixture(autouse=True)
def a_shard_per_scene(monkeypatch):
    monkeypatch.setattr(updates, "SHARD_SECONDS", 0)


def build(world, path, **options):
    return build_store(open_photos(world / "photos"), path, masks=world / "masks", **options)


@pytest.fixture
def scattered(world, tmp_path):
    with FileLock(tmp_path / "store" / ".merge.lock"):
        store = build(world, tmp_path / "store")
    assert len(list_shards(store.path)) == 48
    return store


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_open_maps_are_bounded(scattered, world, world_store, tmp_path, monkeypatch):
    maps = []

    def counting(shard_content):
        def read(*arguments, **options):
            maps.append(Path("/proc/self/maps").read_text().count(str(scattered.path / "shards")))
            return shard_content(*arguments, **options)

        return read

    for module, bound in [(index, "MAPS_AT_ONCE"), (files, "MAPS_AT_ONCE"), (files, "OPEN_SHARDS")]:
        monkeypatch.setattr(module, bound, 4)
    monkeypatch.setattr(files, "shard_content", counting(files.shard_content))
    (scattered.path / "index.arrow").unlink()
    store = SceneStore(scattered.path)
    assert [scene.original for scene in store] == [scene.original for scene in world_store]
    store.verify()
    assert local_copy(store, tmp_path / "disk").fingerprint == world_store.fingerprint
    del store
    assert build(world, scattered.path).fingerprint == world_store.fingerprint
    assert len(maps) > 3 * 48 and max(maps) <= 4


@pytest.mark.filterwarnings("ignore:.*unfinished")
def test_parts_merge_as_they_go_and_rewrite_little(world, world_store, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "PEERS", 4)
    next_merge, counts, rewritten = files._next_merge, [], []

    def watched(shards, finished):
        group = next_merge(shards, finished)
        counts.append(len(shards))
        rewritten.extend(shards[name] for name in group)
        return group

    monkeypatch.setattr(files, "_next_merge", watched)
    for part in ("2/2", "1/2"):
        store = build(world, tmp_path, part=part)
    assert store.fingerprint == world_store.fingerprint and max(counts) <= 10
    assert sum(rewritten) < 4 * sum(list_shards(tmp_path).values())


def test_a_reader_follows_a_merge(scattered, world, world_store, tmp_path):
    build(world, scattered.path)
    assert len(list_shards(scattered.path)) == 1
    assert [scene.original for scene in scattered] == [scene.original for scene in world_store]
    scattered.verify()
    assert local_copy(scattered, tmp_path / "disk").fingerprint == world_store.fingerprint


def test_a_store_opens_while_it_is_merged(scattered, world_store, monkeypatch):
    read_shard = index.read_shard

    def merge_first(store, name):
        files.merge_shards(store, finished=True)
        return read_shard(store, name)

    monkeypatch.setattr(index, "read_shard", merge_first)
    (scattered.path / "index.arrow").unlink()
    assert SceneStore(scattered.path).fingerprint == world_store.fingerprint
    assert len(list_shards(scattered.path)) < 48


def test_a_merge_that_stops_before_its_parts_are_deleted_changes_nothing(scattered, world_store):
    parts = {path: path.read_bytes() for path in list(scattered.path.glob("shards/*"))[:20]}
    files.merge_shards(scattered.path, finished=True)
    for path, content in parts.items():
        path.write_bytes(content)
    assert SceneStore(scattered.path).fingerprint == world_store.fingerprint
