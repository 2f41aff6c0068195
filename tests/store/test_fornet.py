"""The ForNet importer, on files made here by the format's description."""

import gzip
import io
import pickle
import zipfile

import numpy as np
import pytest
from PIL import Image
from scenes import ellipse, save
from skimage import data

from nbsupport import InputError, RecombinedDataset, open_photos
from nbsupport.store import fornet, import_fornet

WNID = "n01440764"


def truth(image):
    """The photo at ForNet's size, a background, and a mask that is off centre."""
    photo = np.array(image.convert("RGB").resize((256, 170), Image.Resampling.BICUBIC))
    mask = np.zeros(photo.shape[:2], bool)
    mask[20:100, 130:230] = np.array(ellipse((100, 80), 1)) > 0
    return photo, np.where(mask[..., None], np.uint8([30, 200, 90]), photo), mask


def patch(image):
    photo, background, mask = truth(image)
    inside = mask[20:100, 130:230, None].astype(np.int64)
    return {"bg_diff": background.astype(np.int64) - photo, "fg_mask": inside, "fg_off": (np.int64(130), 20)}


def pictures(image):
    photo, background, mask = truth(image)
    Image.fromarray(np.dstack([photo, mask * np.uint8(255)])[20:100, 130:230]).save(front := io.BytesIO(), "WEBP")
    Image.fromarray(background).save(behind := io.BytesIO(), "JPEG")
    return front.getvalue(), behind.getvalue()


def write_zip(path, members):
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.fixture
def photos(tmp_path):
    """``b`` lies on its side, with an EXIF tag that says so."""
    exif = Image.Exif()
    exif[0x0112] = 6
    for stem, options in {"a": {}, "b": {"exif": exif}, "c": {}}.items():
        save(tmp_path / f"imagenet/train/{WNID}/{stem}.JPEG", data.coffee(), format="JPEG", **options)
    save(tmp_path / f"imagenet/val/{WNID}/v.JPEG", data.coffee(), format="JPEG")
    return open_photos(tmp_path / "imagenet")


def release(form, root, image):
    if form == "patches":
        old = pickle.dumps(patch(image), 2).replace(b"numpy._core", b"numpy.core")
        write_zip(root / "train_0.zip", {f"x/train/{WNID}/a.pkl": old})
        write_zip(root / "train_11.zip", {f"{WNID}/b.pkl.gz": gzip.compress(pickle.dumps(patch(image), 5))})
        return
    for kind, extension, content in zip(("foregrounds", "backgrounds"), ("WEBP", "JPEG"), pictures(image), strict=True):
        members = {f"train/{kind}/{WNID}/{stem}.{extension}": content for stem in "ab"}
        if form == "zips":
            write_zip(root / f"{kind}_train.zip", members)
        for name in members if form == "folders" else ():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)


@pytest.mark.parametrize("form", ["patches", "zips", "folders"])
def test_every_form_gives_the_scenes_and_is_left_untouched(photos, tmp_path, form):
    release(form, tmp_path / "fornet", photos[0][0])
    before = {path: path.is_file() and path.read_bytes() for path in (tmp_path / "fornet").rglob("*")}
    store = import_fornet(tmp_path / "fornet", photos, tmp_path / "store")
    for scene, turns in zip(store, (0, -1), strict=False):
        photo, background, mask = (np.rot90(layer, turns) for layer in truth(photos[0][0]))
        assert np.array_equal(scene.mask, mask) and scene.ratio == mask.mean()
        for ours, theirs in [(scene.original, photo), (scene.background, background)]:
            assert np.abs(np.asarray(ours, float) - theirs).mean() < 6
    assert (store[2].mask, store[2].original.size) == (None, (512, 341))
    assert before == {path: path.is_file() and path.read_bytes() for path in (tmp_path / "fornet").rglob("*")}


def test_photos_may_end_in_their_wordnet_id_as_hugging_faces_do(tmp_path):
    for split, stem in {"train": f"{WNID}_18", "val": "ILSVRC2012_val_00000293"}.items():
        save(tmp_path / f"imagenet/{split}/{WNID}/{stem}_{WNID}.JPEG", data.coffee(), format="JPEG")
        write_zip(tmp_path / f"fornet/{split}.zip", {f"{WNID}/{stem}.pkl": pickle.dumps(patch(Image.new("L", (9, 9))))})
    for split in ("train", "val"):
        store = import_fornet(tmp_path / "fornet", open_photos(tmp_path / "imagenet", split), tmp_path / split)
        assert store.counts().done.item() == 1


def test_a_rerun_does_only_what_is_new(photos, tmp_path, monkeypatch):
    release("patches", tmp_path / "fornet", photos[0][0])
    import_fornet(tmp_path / "fornet", photos, tmp_path / "store")
    done, row = [], fornet._row
    monkeypatch.setattr(fornet, "_row", lambda photos, index, *rest: done.append(index) or row(photos, index, *rest))
    write_zip(tmp_path / "fornet/train_2.zip", {f"{WNID}/c.pkl": pickle.dumps(patch(photos[0][0]), 4)})
    assert import_fornet(tmp_path / "fornet", photos, tmp_path / "store").counts().done.item() == 3 and done == [2]


def test_an_opaque_cutout_fills_its_box_and_a_strange_one_is_a_miss(photos, tmp_path):
    photo = truth(photos[0][0])[0]
    for stem, front in {"a": photo, "c": data.astronaut()[:90, 150:300]}.items():
        save(tmp_path / f"fornet/train/foregrounds/{WNID}/{stem}.WEBP", front)
        save(tmp_path / f"fornet/train/backgrounds/{WNID}/{stem}.JPEG", photo)
    store = import_fornet(tmp_path / "fornet", photos, tmp_path / "store")
    assert store[0].ratio == 1 and "not a part of this photo" in store[2].miss


def test_a_patch_that_is_more_than_arrays_is_named_and_not_run(photos, tmp_path, monkeypatch):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    whole = patch(photos[0][0])
    cases = {
        "only NumPy's arrays": pickle.dumps({"bg_diff": Touch()}),
        "only numbers": pickle.dumps({"bg_diff": np.array([None])}),
        "no ForNet patch": pickle.dumps(whole)[:500],
        "do not fit": pickle.dumps(whole | {"fg_off": (200, 20)}),
        "more than the limit": bytes(2_000_001),
    }
    monkeypatch.setattr(fornet, "MAX_BYTES", 2_000_000)
    for message, content in cases.items():
        half = pickle.dumps({"bg_diff": whole["bg_diff"]})
        write_zip(tmp_path / "fornet/train_0.zip", {f"{WNID}/a.pkl": content, f"{WNID}/c.pkl": half})
        store = import_fornet(tmp_path / "fornet", photos, tmp_path / "store")
        assert message in (reason := store.unreadable[f"{WNID}/a.JPEG"]) and "train_0.zip" in reason
    assert not (tmp_path / "touched").exists() and "no cut-out" in store[1].miss


def test_wrong_folders_are_explained(photos, world_val, tmp_path):
    with pytest.raises(InputError, match="not ForNet's train split"):
        import_fornet(tmp_path, photos, tmp_path / "store")
    write_zip(tmp_path / "val.zip", {f"{WNID}/v.pkl": b""})
    with pytest.raises(InputError, match="Is that ImageNet"):
        import_fornet(tmp_path, world_val, tmp_path / "store")
    (tmp_path / "train_3.zip").write_bytes(b"PK")
    with pytest.raises(InputError, match="train_3.zip.*download complete"):
        import_fornet(tmp_path, photos, tmp_path / "store")


def test_half_of_fornet_is_refused_for_training_until_the_rest_is_there(photos, tmp_path):
    release("folders", tmp_path / "fornet", photos[0][0])
    lost = next((tmp_path / "fornet").rglob("b.*"))
    lost.rename(tmp_path / "aside")
    with pytest.warns(UserWarning, match="unfinished"):
        store = import_fornet(tmp_path / "fornet", photos, tmp_path / "store")
    with pytest.raises(InputError, match="lacks 2 of the 3 photos.*Add the missing files"):
        RecombinedDataset(store)
    (tmp_path / "aside").rename(lost)
    import_fornet(tmp_path / "fornet", photos, tmp_path / "store").check_finished()
