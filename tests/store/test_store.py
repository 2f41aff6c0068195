import json
import pickle
import shutil

import numpy as np
import pytest
from PIL import Image
from scenes import ellipse, save, write_scenes

from nbsupport import InputError, SceneStore, build_store, open_photos
from nbsupport.segment import build
from nbsupport.store import updates
from nbsupport.store.rows import decode_jpeg, encode_jpeg


@pytest.fixture
def folder(tmp_path):
    write_scenes(tmp_path)
    return tmp_path


def make(folder, name="store", **settings):
    return build_store(open_photos(folder / "photos", None), folder / name, masks=folder / "masks", **settings)


@pytest.fixture
def encoded(monkeypatch):
    """The keys that a build has worked on."""
    keys, encode = [], build.encode_row
    monkeypatch.setattr(build, "encode_row", lambda key, *rest: keys.append(key) or encode(key, *rest))
    return keys


def test_a_scene_holds_its_photo_taken_apart(store):
    folder, scene = store.path.parent, store[8]
    photo = np.asarray(Image.open(folder / "photos" / "bee/2.jpg"), float)
    assert (scene.key, scene.label) == ("bee/2.jpg", 1)
    assert np.array_equal(scene.mask, np.asarray(Image.open(folder / "masks" / "bee/2.png")) > 0)
    assert scene.ratio == scene.mask.mean()
    assert abs(np.asarray(scene.original) - photo).mean() < 4
    changed = abs(np.asarray(scene.background) - photo).mean(2)
    assert changed[scene.mask].mean() > 20 and changed[:20].mean() < 4
    cutout = np.asarray(scene.cutout)
    assert abs(cutout[cutout[..., 3] > 0][:, :3] - np.asarray(scene.original, float)[scene.mask]).mean() < 0.1


def test_an_empty_mask_is_a_miss(store):
    assert (store[-1].mask, store[-1].background, store[-1].miss) == (None, None, "the mask is empty")
    assert store.counts().loc["cow"].tolist() == [5, 1, 0]
    assert len(list(store)) == len(store) == 18


def test_large_photos_are_capped_with_their_masks(folder):
    scene = make(folder, max_side=100)[2]
    assert scene.original.size == (100, 96) and scene.mask.shape == (96, 100)
    assert scene.ratio == pytest.approx(np.pi / 16, abs=0.01)


def test_an_interrupted_build_continues_to_the_same_store(folder, store, encoded, monkeypatch):
    monkeypatch.setattr(updates, "SHARD_SECONDS", 0)
    encode = build.encode_row

    def interrupt(key, *rest):
        if key == "bee/4.jpg":
            raise KeyboardInterrupt
        return encode(key, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(build, "encode_row", interrupt)
        make(folder)
    with pytest.warns(UserWarning, match="unfinished: 8 of 18"):
        SceneStore(folder / "store")
    encoded.clear()
    assert make(folder).fingerprint == store.fingerprint
    assert len(encoded) == 8
    assert len(list((folder / "store" / "shards").iterdir())) == 1


def test_a_rerun_follows_the_photos(folder, encoded):
    before = make(folder)
    encoded.clear()
    assert make(folder).fingerprint == before.fingerprint and not encoded
    for kind, extension in [("photos", "jpg"), ("masks", "png")]:
        (folder / kind / "aardvark").mkdir()
        shutil.copy(folder / kind / f"ant/1.{extension}", folder / kind / "aardvark")
    save(folder / "masks/bee/0.png", ellipse(before[6].original.size, 0.6))
    (folder / "photos/cow/0.jpg").rename(folder / "away.jpg")
    after = make(folder)
    assert encoded == ["bee/0.jpg"]  # the aardvark is copied from the ant with its photo and mask
    assert after.fingerprint == make(folder, "fresh").fingerprint != before.fingerprint
    assert [(s.key, s.label) for s in (after[0], after[1])] == [("aardvark/1.jpg", 0), ("ant/0.jpg", 1)]
    (folder / "away.jpg").rename(folder / "photos/cow/0.jpg")
    encoded.clear()
    assert len(make(folder)) == 19 and not encoded


def test_other_settings_photos_or_folders_are_refused(folder, world):
    fingerprint = make(folder).fingerprint
    with pytest.raises(InputError, match="infill was 'mirror', now 'grey'"):
        make(folder, infill="grey")
    with pytest.raises(InputError, match="other photos"):
        build_store(open_photos(world / "photos" / "val", None), folder / "store", masks=world / "masks" / "val")
    with pytest.raises(InputError, match="not a scene store"):
        make(folder, "photos")
    assert SceneStore(folder / "store").fingerprint == fingerprint


def test_unreadable_files_are_counted_and_tried_again(folder):
    path = folder / "photos/ant/3.jpg"
    whole = path.read_bytes()
    path.write_bytes(whole[:2000])
    (folder / "masks/bee/1.png").unlink()
    store = make(folder)
    assert len(store) == 17 and "truncated" in store.unreadable["ant/3.jpg"]
    assert store.counts().values.tolist() == [[5, 0, 1], [5, 1, 0], [5, 1, 0]]
    path.write_bytes(whole)
    assert make(folder).unreadable == {}


def test_the_index_is_only_a_cache(folder):
    fingerprint = make(folder).fingerprint
    (folder / "store/index.arrow").unlink()
    (folder / "store/index.arrow").write_bytes(b"rubbish")
    assert SceneStore(folder / "store").fingerprint == fingerprint


def test_damage_is_named(folder):
    store = make(folder)
    (shard,) = (folder / "store/shards").iterdir()
    content = bytearray(shard.read_bytes())
    content[content.index(store.stored_bytes("original", 3)) + 3000] ^= 1
    shard.unlink()
    shard.write_bytes(content)
    for use in (lambda s: s[3].original, SceneStore.verify):
        with pytest.raises(InputError, match=f"{shard.name} is damaged"):
            use(SceneStore(folder / "store"))
    shard.unlink()
    assert make(folder).fingerprint == store.fingerprint


def test_a_later_format_or_no_store_is_explained(folder):
    with pytest.raises(InputError, match="01_segmentation"):
        SceneStore(folder / "store")
    manifest = make(folder).path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 99}))
    with pytest.raises(InputError, match="version 99.*Upgrade"):
        SceneStore(folder / "store")


def test_a_store_travels_to_workers_by_its_path(store):
    sent = pickle.dumps(store)
    assert len(sent) < 500 and pickle.loads(sent)[4].original == store[4].original


@pytest.mark.parametrize("reduction", [1, 2, 4, 8])
@pytest.mark.parametrize("quality", [1, 85, 100])
def test_stopping_early_gives_the_same_rows(store, reduction, quality):
    data = memoryview(encode_jpeg(np.asarray(store[0].original), quality))
    whole, top = decode_jpeg(data, reduction), decode_jpeg(data, reduction, rows=104)
    assert len(top) == 104 // reduction and np.array_equal(top[:-1], whole[: len(top) - 1])
