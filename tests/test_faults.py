"""kill -9, a full disk and damaged files lose nothing that was finished."""

import random
import resource
import signal
import time
from contextlib import contextmanager

import pytest
import torch
from forked import PROCESSES
from safetensors.torch import load_file

from nbsupport import InputError, Recombination, SceneStore, build_store, open_photos
from nbsupport.photos.builtin import make_world
from nbsupport.segment import build
from nbsupport.store import files, updates
from nbsupport.store.index import list_rows
from nbsupport.store.scenes import local_copy
from nbsupport.train import Execution, classifiers, get_recipe, new_classifier, train_classifier

KILLS = 6


def logged(function, log, describe):
    def call(*arguments):
        with log.open("a") as file:
            file.write(f"{describe(*arguments)}\n")
        return function(*arguments)

    return call


def segment(world, folder, log):
    updates.SHARD_SECONDS, files.PEERS = 0.01, 2  # so that kills fall into merges too
    build.encode_row = logged(build.encode_row, log, lambda key, *_: key)
    build_store(open_photos(world / "photos"), folder, masks=world / "masks")


def train(world, folder, log=None, epochs=12, **how):
    if log:
        torch.set_num_threads(1)
        classifiers.augment_batch = logged(classifiers.augment_batch, log, lambda *_: "step")
    store, recipe = SceneStore(world / "store"), get_recipe("three_augment", epochs=epochs, size=32, batch_size=8)
    model = new_classifier("small_vit", store.classes, recipe, depth=2, stem=True)
    execution = Execution(device="cpu", checkpoint_minutes=0, evaluate_every=4)
    validation = open_photos(world / "photos", "val")
    return train_classifier(
        model, store, validation, Recombination(), recipe, folder / "run", execution=execution, **how
    )


def lines(log):
    return log.read_text().split() if log.exists() else []


def run(work, world, folder, log, kill_after=None):
    """Runs to the end; or is killed at a random moment after it has logged so many lines."""
    (process := PROCESSES.Process(target=work, args=(world, folder, log))).start()
    while kill_after and process.is_alive():
        time.sleep(0.002)
        if len(lines(log)) >= kill_after:
            time.sleep(random.Random(str(log.name)).uniform(0, 0.03))
            process.kill()
            break
    process.join()
    assert process.exitcode == (-signal.SIGKILL if kill_after else 0)
    return lines(log)


def test_segmentation_survives_kill_9(tmp_path):
    make_world(world := tmp_path / "world", train=60, val=1)
    run(segment, world, whole := tmp_path / "whole", tmp_path / "log")
    folder, saved = tmp_path / "killed", set()
    for attempt, moment in enumerate([*random.Random(0).choices(range(1, 20), k=KILLS), None]):
        assert saved.isdisjoint(run(segment, world, folder, tmp_path / f"log{attempt}", moment))
        before, saved = saved, set(list_rows(folder).table["key"].to_pylist())
        assert attempt < KILLS or len(before) > 10
    assert SceneStore(folder).fingerprint == SceneStore(whole).fingerprint
    SceneStore(folder).verify()


def segment_part(world, folder, part):
    updates.SHARD_SECONDS, files.PEERS = 0, 2
    build_store(open_photos(world / "photos"), folder, masks=world / "masks", part=part)


def test_jobs_write_and_merge_one_store_at_once(world, world_store, tmp_path):
    jobs = [PROCESSES.Process(target=segment_part, args=(world, tmp_path, f"{part}/3")) for part in (1, 2, 3)]
    for job in jobs:
        job.start()
    for job in jobs:
        job.join()
    assert [job.exitcode for job in jobs] == [0, 0, 0] and len(files.list_shards(tmp_path)) < 24
    assert SceneStore(tmp_path).fingerprint == world_store.fingerprint


def test_training_survives_kill_9(world, world_store, tmp_path):
    steps = len(run(train, world, whole := tmp_path / "whole", tmp_path / "log"))
    moments = [*random.Random(0).choices(range(1, 6), k=KILLS), None]
    taken = sum(len(run(train, world, tmp_path / "killed", tmp_path / f"log{n}", m)) for n, m in enumerate(moments))
    assert steps == 72 and steps <= taken <= steps + KILLS  # only the step that was under way is taken again
    weights = [load_file(next(folder.glob("*/model.safetensors"))) for folder in (whole, tmp_path / "killed")]
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    assert not list(tmp_path.glob("killed/*/.*.partial"))


@contextmanager
def room_for(size):
    """No file can grow past this, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        yield lambda *_: resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def interrupt(run):
    raise KeyboardInterrupt


def test_a_full_disk_and_a_damaged_state_keep_the_last_good_one(world, world_store, tmp_path):
    whole = train(world, tmp_path / "whole", epochs=6)
    with room_for(200_000) as fill, pytest.raises(InputError, match="Cannot write .*resume.safetensors"):
        train(world, tmp_path / "hit", epochs=6, on_epoch=fill)
    with pytest.raises(KeyboardInterrupt):
        train(world, tmp_path / "hit", epochs=6, on_epoch=interrupt)
    state = next(tmp_path.glob("hit/*/resume.safetensors"))
    state.write_bytes(state.read_bytes()[:-100] + bytes(100))
    with pytest.raises(InputError, match="resume.safetensors is damaged.*continues from the state before it"):
        train(world, tmp_path / "hit", epochs=6)
    state.unlink()
    resumed = train(world, tmp_path / "hit", epochs=6)
    assert [start["first_step"] for start in resumed.environments] == [0, 6, 11]
    torch.testing.assert_close(*(load_file(r.folder / "model.safetensors") for r in (whole, resumed)), atol=0, rtol=0)


def test_a_full_disk_leaves_a_store_that_can_be_finished(world, world_store, tmp_path):
    arguments = open_photos(world / "photos"), tmp_path
    with room_for(20_000) as fill, pytest.raises(InputError, match="Cannot write .*shards"):
        fill()
        build_store(*arguments, masks=world / "masks")
    assert build_store(*arguments, masks=world / "masks").fingerprint == world_store.fingerprint


def test_a_local_copy_is_made_once_and_a_damaged_shard_is_named(world, tmp_path, monkeypatch):
    store = build_store(open_photos(world / "photos"), tmp_path / "store", masks=world / "masks")
    monkeypatch.setenv("NODE_DISK", str(tmp_path / "disk"))
    copy = local_copy(store, Execution(local_disk="$NODE_DISK").local_disk)
    assert copy.path.parent == tmp_path / "disk" and copy[5].original == store[5].original
    shard = next(store.path.glob("shards/*"))
    content = bytearray(shard.read_bytes())
    content[len(content) // 2] ^= 1
    shard.write_bytes(content)
    assert local_copy(store, tmp_path / "disk").fingerprint == store.fingerprint
    with pytest.raises(InputError, match=f"{shard.name} is damaged"):
        local_copy(store, tmp_path / "other")
    with pytest.raises(InputError, match="variable is not set"):
        local_copy(store, Execution(local_disk="$NO_SUCH_DISK").local_disk)
