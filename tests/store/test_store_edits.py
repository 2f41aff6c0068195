"""After any edit to photos, labels or masks, a rerun gives the store of a fresh build, and redoes only what it must."""

import json
import os
import shutil
import warnings
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from scenes import save

from nbsupport import InputError, RecombinedDataset, SceneStore, build_store, open_photos
from nbsupport.segment import build, vary_store
from nbsupport.segment.candidates import Candidate
from nbsupport.store.scenes import local_copy
from nbsupport.train import get_recipe, new_classifier, train_classifier

KEYS = [f"{name}/{number}.bmp" for name in ("cat", "dog") for number in range(5)]


class Project:
    """Photos of one length with their masks. ``made`` has the keys that the last build worked on."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.made, self._numbers = folder, [], count()
        self.data, self.split = folder / "photos", None
        self.masks = folder / "masks"
        for key in KEYS:
            self.draw_photo(key)
            self.draw_mask(key)
        encode_row = build.encode_row

        def logged(key, *rest):
            self.made.append(key)
            return encode_row(key, *rest)

        monkeypatch.setattr(build, "encode_row", logged)

    def photo(self, key):
        return self.folder / "photos" / key

    def mask(self, key):
        return self.folder / "masks" / f"{key}.png"

    def draw_photo(self, key):
        save(self.photo(key), np.random.default_rng(next(self._numbers)).integers(0, 255, (32, 32, 3), np.uint8))

    def replace_keeping_length_and_time(self, key):
        before = self.photo(key).stat()
        self.draw_photo(key)
        os.utime(self.photo(key), ns=(before.st_atime_ns, before.st_mtime_ns))

    def draw_mask(self, key, margin=8):
        save(self.mask(key), np.pad(np.full([32 - 2 * margin] * 2, 255, np.uint8), margin))

    def rename(self, key, new_key):
        for path_of in (self.photo, self.mask):
            path_of(new_key).parent.mkdir(exist_ok=True)
            path_of(key).rename(path_of(new_key))

    def list_labels(self, changed):
        self.data = self.folder / "photos" / "list.csv"
        self.data.write_text("path,label\n" + "".join(f"{key},{changed.get(key, key[:3])}\n" for key in KEYS))

    def photos(self):
        return open_photos(self.data, self.split)

    def build(self, name="store", **settings):
        self.made.clear()
        return build_store(self.photos(), self.folder / name, masks=self.masks, **settings)

    def rerun(self, name="store", **settings):
        """The keys that a rerun works on, once its store is known to equal a fresh one."""
        fresh = self.build(f"fresh-{next(self._numbers)}", **settings)
        with warnings.catch_warnings(action="error"):
            store = self.build(name, **settings)
        assert store.fingerprint == fresh.fingerprint and store.unreadable == fresh.unreadable
        assert store.table().equals(fresh.table()) and store.counts().equals(fresh.counts())
        assert store.photo_checksums() == fresh.photo_checksums()
        return sorted(self.made)


@pytest.fixture
def project(tmp_path, monkeypatch):
    return Project(tmp_path, monkeypatch)


@pytest.fixture
def detecting(project, monkeypatch):
    """The project without masks, and with a detector whose mask follows the prompt."""

    def finder(settings, prompts, device):
        def find(traces):
            for trace in traces:
                prompt = prompts[trace.label][0]
                margin = 4 + ord(prompt[2]) % 5
                trace.candidates = [Candidate(np.pad(np.ones([32 - 2 * margin] * 2, bool), margin), prompt)]

        return find

    monkeypatch.setattr(build, "Finder", finder)
    project.masks = None
    return project


def last_line(capsys):
    return capsys.readouterr().out.splitlines()[-1]


def stop_at(monkeypatch, key):
    encode_row = build.encode_row

    def interrupt(row_key, *rest):
        if row_key == key:
            raise KeyboardInterrupt
        return encode_row(row_key, *rest)

    monkeypatch.setattr(build, "encode_row", interrupt)


def test_labels_and_class_names_of_a_list_reach_the_store(project, capsys):
    project.list_labels({})
    project.build()
    project.list_labels({"cat/0.bmp": "dog"})
    assert project.rerun() == [] and last_line(capsys) == "Store store: 9 scenes reused; 1 relabelled"
    project.list_labels(dict.fromkeys(KEYS[:5], "kitten"))
    assert project.rerun() == [] and len(SceneStore(project.folder / "store")) == 10


def test_a_new_class_is_detected_anew_and_a_new_name_is_not(detecting):
    detecting.build()
    detecting.rename("cat/0.bmp", "dog/7.bmp")
    detecting.rename("cat/1.bmp", "cat/8.bmp")
    assert detecting.rerun() == ["dog/7.bmp"]


def test_a_local_weight_file_counts_by_its_bytes(detecting, capsys):
    weights = detecting.folder / "owl" / "model.safetensors"
    weights.parent.mkdir()
    weights.write_bytes(b"one")
    detecting.build(detector_weights=str(weights.parent))
    assert detecting.rerun(detector_weights=str(weights.parent)) == []
    weights.write_bytes(b"two")
    assert detecting.rerun(detector_weights=str(weights.parent)) == KEYS
    assert last_line(capsys).endswith("10 with other weights")


def test_renamed_class_folders_are_the_same_photos(project, capsys):
    project.build()
    for key in KEYS:
        project.rename(key, f"big_{key}")
    assert project.rerun() == [] and last_line(capsys).endswith("0 scenes reused; 10 renamed")


def test_a_photo_of_the_same_length_and_time_is_redone_and_its_return_is_not(project):
    project.build()
    content = project.photo("cat/0.bmp").read_bytes()
    project.replace_keeping_length_and_time("cat/0.bmp")
    assert project.rerun() == ["cat/0.bmp"]
    project.photo("cat/0.bmp").write_bytes(content)
    assert project.rerun() == []


@pytest.mark.parametrize("kind", ["photo", "mask"])
def test_what_was_unreadable_once_comes_back(project, kind):
    project.build()
    path = getattr(project, kind)("cat/0.bmp")
    content = path.read_bytes()
    path.write_bytes(b"")
    project.rerun()
    path.write_bytes(content)
    assert project.rerun() == [] and len(SceneStore(project.folder / "store")) == 10


def test_masks_that_come_change_and_go_count(project, capsys):
    project.mask("cat/0.bmp").unlink()
    project.build()
    project.draw_mask("cat/0.bmp")
    project.draw_mask("cat/1.bmp", margin=4)
    project.mask("cat/2.bmp").unlink()
    project.photo("dog/0.bmp").unlink()
    project.draw_photo("dog/9.bmp")
    assert project.rerun() == [*KEYS[:3], "dog/9.bmp"]
    assert last_line(capsys) == "Store store: 6 scenes reused; 3 with a changed mask, 1 new, 1 removed"


def test_a_photo_that_changes_during_the_build_is_not_stored_under_its_old_checksum(project, monkeypatch):
    content, read = project.photo("dog/4.bmp").read_bytes(), build.Stage.read

    def edit_and_read(stage, index):
        if index == 9:
            project.draw_photo("dog/4.bmp")
        return read(stage, index)

    with monkeypatch.context() as patch:
        patch.setattr(build.Stage, "read", edit_and_read)
        assert "changed during the build" in project.build().unreadable["dog/4.bmp"]
    project.photo("dog/4.bmp").write_bytes(content)
    assert project.rerun() == ["dog/4.bmp"]


def test_a_stopped_rerun_warns_of_its_outdated_scenes(project, monkeypatch):
    project.build()
    project.draw_photo("dog/0.bmp")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_at(patch, "dog/0.bmp")
        project.build()
    with pytest.warns(UserWarning, match="dog/0.bmp may be out of date"):
        SceneStore(project.folder / "store")
    assert project.rerun() == ["dog/0.bmp"]


def test_photos_that_cross_the_hold_out_are_not_segmented_again(project):
    def build_both():
        made = []
        for project.split in ("train", "val"):
            project.build(project.split)
            made += project.made
        return sorted(made), SceneStore(project.folder / "train"), SceneStore(project.folder / "val")

    _, train, _ = build_both()
    trained = list(train.table().key)
    train.reject(trained)
    added = [f"cat/new{number:02}.bmp" for number in range(30)]
    for key in added:
        project.draw_photo(key)
        project.draw_mask(key)
    made, train, val = build_both()
    assert made == added and val.rejected and sorted(train.rejected + val.rejected) == trained
    val.restore(val.rejected)
    assert project.rerun("val") == []


def test_a_rejection_goes_with_its_photo_and_mask(project, capsys):
    project.build().reject(["cat/0.bmp", "cat/1.bmp"])
    project.rename("cat/0.bmp", "dog/7.bmp")
    assert project.build().rejected == ["cat/1.bmp", "dog/7.bmp"]
    project.rename("dog/7.bmp", "cat/0.bmp")
    assert project.build().rejected == ["cat/0.bmp", "cat/1.bmp"]
    project.list_labels({"cat/0.bmp": "dog"})
    assert project.build().rejected == ["cat/0.bmp", "cat/1.bmp"]
    project.draw_mask("cat/1.bmp", margin=4)
    assert project.build().rejected == ["cat/0.bmp"] and "cat/1.bmp has lapsed" in last_line(capsys)


def test_a_rejection_waits_for_its_photo_and_spares_an_equal_one(project):
    shutil.copy(project.photo("cat/0.bmp"), project.photo("cat/1.bmp"))
    project.build().reject("cat/0.bmp")
    project.photo("cat/0.bmp").unlink()
    assert project.build().rejected == []
    shutil.copy(project.photo("cat/1.bmp"), project.photo("cat/0.bmp"))
    assert project.build().rejected == ["cat/0.bmp"]


def test_a_setting_that_the_manifest_lacks_counts_as_its_default(project):
    path = project.build().path / "manifest.json"
    manifest = json.loads(path.read_text())
    del manifest["settings"]["hole_growth"]
    path.write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="hole_growth was 0.035"):
        project.build(hole_growth=0.1)
    assert project.rerun() == []


def test_a_variant_follows_its_store_and_refuses_other_photos(project):
    vary_store(project.build(), project.photos(), infill="grey")
    project.replace_keeping_length_and_time("cat/0.bmp")
    project.list_labels({"cat/1.bmp": "dog"})
    with pytest.raises(InputError, match=r"1 changed \(cat/0.bmp\), 1 relabelled \(cat/1.bmp\)"):
        vary_store(SceneStore(project.folder / "store"), project.photos(), infill="grey")
    fresh, store = project.build("fresh", infill="grey"), project.build()
    project.made.clear()
    assert vary_store(store, project.photos(), infill="grey").fingerprint == fresh.fingerprint
    assert project.made == ["cat/0.bmp"]
    vary_store(store, project.photos(), infill="grey", force=True)
    assert len(project.made) == 11


def test_force_keeps_the_earlier_store_until_the_new_one_is_whole(project, monkeypatch):
    earlier = project.build()
    earlier.reject(["cat/0.bmp", "cat/1.bmp"])
    project.draw_mask("cat/1.bmp", margin=4)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_at(patch, "dog/1.bmp")
        project.build(force=True, infill="grey")
    assert SceneStore(earlier.path).fingerprint == earlier.fingerprint
    store = project.build(force=True, infill="grey")
    assert sorted(project.made) == KEYS[6:] and store.path == earlier.path and store.rejected == ["cat/0.bmp"]
    assert not list(project.folder.glob(".store*"))
    store.restore("cat/0.bmp")
    assert project.rerun(infill="grey") == []
    with pytest.raises(InputError, match="not a scene store"):
        project.build("photos", force=True)


@pytest.mark.parametrize("built_before", [True, False])
def test_the_last_forced_part_puts_the_store_in_place(project, built_before):
    if built_before:
        project.build()
    with pytest.warns(UserWarning, match="unfinished: 5 of 10"):
        half = project.build(force=True, part="2/2", quality=50)
    assert (project.folder / "store").exists() == built_before
    whole = project.build(force=True, part="1/2", quality=50)
    assert half[0].original == whole[5].original
    assert project.rerun(quality=50) == []


def test_a_store_tells_how_its_photos_were_edited(project):
    store = project.build()
    some = build_store(project.photos().at_most(4), project.folder / "some", masks=project.masks)
    with warnings.catch_warnings(action="error"):
        some.check_photos(project.photos())
        store.check_photos(project.photos())
        store.check_photos(project.photos().at_most(4))
    project.replace_keeping_length_and_time("cat/0.bmp")
    project.rename("cat/1.bmp", "cat/8.bmp")
    edits = r"1 changed \(cat/0.bmp\), 1 removed \(cat/1.bmp\), 1 added \(cat/8.bmp\).*rerun 01_segmentation"
    with pytest.raises(InputError, match=edits):
        store.check_photos(project.photos())
    with pytest.raises(InputError, match="10 relabelled"):
        project.build().check_photos(replace(project.photos(), classes=["dog", "cat"]))


def test_a_store_tells_other_photos_from_edited_ones(project):
    store = project.build()
    for key in project.photos().keys:
        project.replace_keeping_length_and_time(key)
    with pytest.raises(InputError, match="made from other photos.*Set data") as refusal:
        store.check_photos(project.photos())
    assert "rerun" not in str(refusal.value)


def test_a_store_tells_that_its_masks_were_edited(project):
    store = project.build()
    project.draw_mask("dog/1.bmp", margin=4)
    with pytest.raises(InputError, match=r"1 with another mask \(dog/1.bmp\)"):
        store.check_photos(project.photos())
    store = project.build()
    store.check_photos(project.photos())
    shutil.rmtree(project.masks)  # the store has all that training needs of them
    store.check_photos(project.photos())


def test_names_that_are_not_utf_8_work(tmp_path, monkeypatch, capsys):
    project = Project(tmp_path / os.fsdecode(b"donn\xe9es"), monkeypatch)
    project.rename("cat/0.bmp", os.fsdecode(b"caf\xe9/th\xe9.bmp"))
    project.photo(os.fsdecode(b"dog/vid\xe9.bmp")).touch()
    project.mask("dog/0.bmp").write_bytes(b"")
    store = project.build(os.fsdecode(b"r\xe9serve"))
    assert (store[0].key, store.classes[0], store[0].miss) == (r"caf\xe9/th\xe9.bmp", r"caf\xe9", None)
    text = store.table().to_csv() + store.counts().to_html() + str(store.unreadable) + capsys.readouterr().out
    assert text.encode().count(b"xe9") >= 5
    assert local_copy(store, project.folder)[0].original == store[0].original


def test_a_local_copy_follows_its_store(project):
    disk = project.folder / "disk"
    first = local_copy(project.build(), disk)
    project.draw_photo("dog/9.bmp")
    project.build()
    project.photo("dog/9.bmp").write_bytes(b"")
    again = local_copy(project.build(), disk)
    assert again.path == first.path and list(again.unreadable) == ["dog/9.bmp"]


@pytest.fixture
def format_1(tmp_path, monkeypatch):
    """The store of format 1 with its photos. Its masks were not kept, so their CRCs stand in."""
    folder = shutil.copytree(Path(__file__).parents[1] / "format_1", tmp_path / "stored")
    project = Project(tmp_path / "unused", monkeypatch)
    project.folder, project.data, project.masks = folder, folder / "photos", folder / "masks"
    store = SceneStore(folder / "store").without_rejections()
    for scene in store:
        if not scene.miss:
            save(project.mask(scene.key), scene.mask)
    recorded = [source.partition(" ") for source in store.column("source").to_pylist()]
    crc_of = {scene.key: crc for scene, (_, _, crc) in zip(store, recorded, strict=True)}

    def segmented_source(photos, masks, index):
        return f"{photos.size(index)} {crc_of[photos.keys[index]]}".strip()

    monkeypatch.setattr(build, "segmented_source", segmented_source)
    return project


def test_rows_of_format_1_are_reused_and_pinned(format_1, capsys):
    project, photos = format_1, format_1.photos()
    before = SceneStore(project.folder / "store")
    shards = list(before.path.glob("shards/*"))
    assert before.photo_checksums() == [""] * 4
    assert before.photo_checksums(among=photos.subset([2])) == ["", "", *photos.checksums([2]), ""]
    store = project.build()
    assert not project.made and store.fingerprint == before.fingerprint and "format 1" in capsys.readouterr().out
    assert store.photo_checksums() == photos.checksums() and list(store.path.glob("shards/*")) == shards
    project.rename("cross/1.png", "disc/7.png")
    project.photo("cross/0.png").write_bytes(project.photo("cross/0.png").read_bytes()[:-1] + b"\0")
    assert project.build().rejected == ["disc/7.png"] and project.made == ["cross/0.png"]


def test_a_photo_that_was_replaced_under_format_1_is_not_pinned(format_1):
    path = format_1.photo("disc/0.png")
    length = path.stat().st_size
    save(path, np.zeros_like(format_1.photos()[2][0]))
    path.write_bytes(path.read_bytes().ljust(length, b"\0"))
    with pytest.raises(InputError, match=r"1 changed \(disc/0.png\)"):
        SceneStore(format_1.folder / "store").check_photos(format_1.photos())
    format_1.build()
    assert format_1.made == ["disc/0.png"]


def leave_out_a_part(project, monkeypatch):
    project.build(part="1/2")


def kill_a_build(project, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_at(patch, "dog/3.bmp")
        project.build()


def build_and_change_the_masks(project):
    project.build()
    for key in KEYS:
        project.draw_mask(key, margin=4)


def kill_an_update(project, monkeypatch):
    build_and_change_the_masks(project)
    kill_a_build(project, monkeypatch)


def update_only_a_part(project, monkeypatch):
    build_and_change_the_masks(project)
    project.build(part="1/2")


@pytest.mark.filterwarnings("ignore:.*unfinished")
@pytest.mark.parametrize("stop", [leave_out_a_part, kill_a_build, kill_an_update, update_only_a_part])
def test_nothing_trains_on_a_half_built_store(project, monkeypatch, stop):
    stop(project, monkeypatch)
    store = SceneStore(project.folder / "store")
    recipe = get_recipe("small", epochs=2, size=32, batch_size=2)
    model = new_classifier("small_cnn", store.classes, recipe)
    with pytest.raises(InputError, match="unfinished.*without part"):
        RecombinedDataset(store)
    with pytest.raises(InputError, match="unfinished"):
        train_classifier(model, store, project.photos(), None, recipe, project.folder / "run")
    with pytest.raises(InputError, match="unfinished"):
        vary_store(store, project.photos(), infill="grey")
    assert len(RecombinedDataset(project.build())) == 10


@pytest.mark.filterwarnings("ignore:.*unfinished")
def test_the_parts_of_an_update_finish_it_and_an_idle_part_spoils_nothing(project):
    project.build()
    project.draw_mask("dog/0.bmp", margin=4)
    project.build(part="1/2")
    project.build(part="2/2").check_finished()
    project.build(part="2/2").check_finished()


@pytest.mark.filterwarnings("ignore:.*unfinished")
def test_parts_of_different_counts_need_a_rerun_without_part(project):
    build_and_change_the_masks(project)
    for part in ("1/2", "3/4", "4/4"):
        store = project.build(part=part)
    with pytest.raises(InputError, match="only some of its parts.*without part"):
        store.check_finished()
    project.build().check_finished()
    assert project.made == []
