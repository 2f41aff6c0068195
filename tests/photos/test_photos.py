import hashlib
import os
from collections import Counter

import numpy as np
import pytest
from pictures import picture
from PIL import Image
from scenes import save
from timm.data import ImageNetInfo

from nbsupport import InputError, open_photos
from nbsupport.photos import checksums, class_name, locate_data
from nbsupport.photos.builtin import make_world
from nbsupport.photos.mask_pixels import read_mask
from nbsupport.photos.masks import find_masks
from nbsupport.photos.names import imagenet_lineages
from nbsupport.photos.reader import read_image

RED = Image.new("RGB", (12, 8), (200, 30, 30))


def fill(root, *keys):
    for key in keys:
        save(root / key, picture(f"{root.name}/{key}"), format="PNG")
    return root


def test_validation_takes_its_classes_from_training(tmp_path):
    fill(tmp_path, "train/ant/1.jpg", "train/bee/1.jpg", "val/bee/2.jpg")
    photos = open_photos(tmp_path, "val")
    assert (photos.classes, photos.keys, photos[0][1]) == (["ant", "bee"], ["bee/2.jpg"], 1)
    fill(tmp_path, "val/cow/1.jpg")
    with pytest.raises(InputError, match="cow"):
        open_photos(tmp_path, "val")


def test_hold_out_is_stratified_seeded_and_disjoint(tmp_path):
    fill(tmp_path, *(f"{name}/{i}.jpg" for name, n in [("a", 20), ("b", 10), ("c", 2), ("d", 1)] for i in range(n)))
    train, val = open_photos(tmp_path, "train"), open_photos(tmp_path, "val")
    assert Counter(val.labels) == {0: 4, 1: 2, 2: 1}
    assert sorted(train.keys + val.keys) == open_photos(tmp_path, None).keys
    assert open_photos(tmp_path, "val").keys == val.keys != open_photos(tmp_path, "val", seed=1).keys
    fill(tmp_path, "a/new.jpg")
    assert len(set(val.keys) - set(open_photos(tmp_path, "val").keys)) <= 1


def test_a_class_may_be_called_train(tmp_path):
    fill(tmp_path, "train/1.jpg", "bus/1.jpg")
    assert open_photos(tmp_path, None).classes == ["bus", "train"]


def test_clutter_is_ignored_and_odd_names_are_not(tmp_path):
    fill(tmp_path, "café au lait/A b.JPG", "café au lait/._A b.JPG", "café au lait/.ipynb_checkpoints/x.png")
    fill(tmp_path, ".ipynb_checkpoints/x.png", "__MACOSX/a/x.jpg", "café au lait/Thumbs.db", ".DS_Store")
    assert open_photos(tmp_path, None).keys == ["café au lait/A b.JPG"]


@pytest.mark.parametrize(
    ("keys", "split", "message"),
    [
        (["1.jpg"], "train", "no photos in class folders"),
        (["train/a/1.jpg"], None, "has splits"),
        (["train/a/1.jpg"], "test", "no 'test' split"),
        (["a/1.jpg"], "trian", "Did you mean 'train'"),
        (["a/1.jpg"], "val", "held out"),
    ],
)
def test_wrong_layouts_are_explained(tmp_path, keys, split, message):
    with pytest.raises(InputError, match=message):
        open_photos(fill(tmp_path, *keys), split)


def test_at_most_covers_the_classes(world):
    assert Counter(open_photos(world / "photos").at_most(12).labels) == dict.fromkeys(range(6), 2)


@pytest.mark.parametrize(
    ("image", "kind", "colour"),
    [
        (RED.convert("CMYK"), "JPEG", (200, 30, 30)),
        (RED.quantize(), "GIF", (200, 30, 30)),
        (RED, "WEBP", (200, 30, 30)),
        (RED, "BMP", (200, 30, 30)),
        (Image.new("L", (4, 4), 90), "JPEG", (90, 90, 90)),
        (Image.fromarray(np.full((4, 4), 90 * 257, np.uint16)), "PNG", (90, 90, 90)),
        (Image.fromarray(np.full((4, 4), 90 * 257, np.uint16)), "TIFF", (90, 90, 90)),
        (Image.new("RGBA", (4, 4), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
    ],
)
def test_reader_gives_rgb_whatever_the_file(tmp_path, image, kind, colour):
    found = read_image(save(tmp_path / "a.jpg", image, format=kind))
    assert found.mode == "RGB" and found.getpixel((1, 1)) == pytest.approx(colour, abs=4)


def test_reader_applies_exif_rotation(tmp_path):
    upright = np.random.default_rng(0).integers(0, 255, (6, 4, 3), np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6
    assert np.array_equal(read_image(save(tmp_path / "a.png", np.rot90(upright), exif=exif)), upright)


def test_reader_names_a_bad_file(tmp_path, monkeypatch):
    path = save(tmp_path / "a.jpg", np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8))
    whole = path.read_bytes()
    for content, cause in [(b"", "empty"), (whole[:1500], "truncated")]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=f"a.jpg.*{cause}"):
            read_image(path)
    monkeypatch.setattr("nbsupport.photos.reader.MAX_PIXELS", 1000)
    with pytest.raises(InputError, match="past the limit"):  # not "truncated": it was never decoded
        read_image(path)


@pytest.mark.parametrize("values", [np.zeros((1, 60_000), np.uint8), np.zeros((9_000, 2), np.uint16)])
def test_reader_refuses_a_sliver(tmp_path, values):
    with pytest.raises(InputError, match="a.png.*too narrow: the limit is 200 to 1"):
        read_image(save(tmp_path / "a.png", values))


def test_masks_are_found_under_either_name_unless_ambiguous(tmp_path):
    photos = open_photos(fill(tmp_path / "p", "a/1.jpg", "a/2.jpg", "a/3.jpg"), None)
    masks = fill(tmp_path / "m", "a/1.png", "a/2.jpg.png")
    assert find_masks(photos, masks) == [[masks / "a/1.png"], [masks / "a/2.jpg.png"], []]
    with pytest.raises(InputError, match="several photos"):
        find_masks(open_photos(fill(tmp_path / "p", "a/1.png"), None), masks)
    with pytest.raises(InputError, match="Keep one"):
        find_masks(photos, fill(masks, "a/2.png"))


def test_mask_values(tmp_path):
    truth = np.eye(4, dtype=np.uint8)
    palette = Image.fromarray(truth, "P")
    palette.putpalette([255, 255, 255, 0, 0, 0])
    clear = np.dstack([truth * 0] * 3 + [truth * 255])
    for image in (truth, truth * 255, truth > 0, palette, np.dstack([truth * 255] * 3), clear):
        assert np.array_equal(read_mask(save(tmp_path / "m.png", image), (4, 4)), truth)
    trimap = save(tmp_path / "t.png", 2 - truth)
    assert np.array_equal(read_mask(trimap, (4, 4), foreground=1), truth)
    with pytest.raises(InputError, match=r"t.png.*\[1, 2\].*mask_value"):
        read_mask(trimap, (4, 4))
    with pytest.raises(InputError, match="4 x 4.*5 x 4"):
        read_mask(trimap, (5, 4))


def test_wordnet_table_is_in_imagenet_order():
    assert list(imagenet_lineages()) == ImageNetInfo().label_names()
    assert class_name("n02099601") == class_name("golden_retriever") == "golden retriever"


def test_imagenette_is_unpacked_by_torchvision(tmp_path, monkeypatch):
    def unpack(url, root, md5):
        fill(root / "imagenette2-320", "train/n01440764/1.JPEG", "val/n01440764/2.JPEG")

    def refuse(url, root, md5):
        fill(root / "imagenette2-320", "train/n01440764/half.JPEG")
        raise OSError("no route")

    monkeypatch.setattr("torchvision.datasets.imagenette.download_and_extract_archive", refuse)
    with pytest.raises(InputError, match="no route.*give the unpacked folder"):
        locate_data("imagenette", tmp_path)
    monkeypatch.setattr("torchvision.datasets.imagenette.download_and_extract_archive", unpack)
    assert open_photos(locate_data("imagenette", tmp_path).folder).keys == ["n01440764/1.JPEG"]


def two_classes(root):
    for number, key in enumerate(["cat/0.png", "cat/1.png", "dog/0.png"]):
        save(root / key, picture(f"{root.name} {number}"))
    return open_photos(root, None)


@pytest.mark.filterwarnings("ignore:Links in")
@pytest.mark.parametrize(
    "links",
    [
        {"train/cat/again": "train/cat"},
        {"train/cat/up": "train"},
        {"train/cat/up": "."},
        {"train/cat/up": ".."},
        {"train/all": "train"},
        {"train/all": "."},
        {"train/cat/dogs": "train/dog", "train/dog/cats": "train/cat"},
        {"train/cat/more": "val/cat", "val/cat/more": "train/cat"},
        {"train/cat/itself": "train/cat/itself", "train/itself": "train/itself"},
    ],
)
def test_links_in_a_loop_add_no_photo_and_no_class(tmp_path, links):
    root = tmp_path / "data"
    before = two_classes(root / "train")
    two_classes(root / "val")
    for link, target in links.items():
        (root / link).symlink_to(root / target)
    for split in ("train", "val"):
        after = open_photos(root, split)
        assert (after.keys, after.classes) == (before.keys, before.classes)


def test_links_to_folders_elsewhere_are_followed(tmp_path):
    two_classes(tmp_path / "data")
    two_classes(tmp_path / "elsewhere")
    (tmp_path / "data/fox").symlink_to(tmp_path / "elsewhere/dog")
    (tmp_path / "data/cat/more").symlink_to(tmp_path / "elsewhere/cat")
    (tmp_path / "elsewhere/cat/back").symlink_to(tmp_path / "data")
    with pytest.warns(UserWarning, match="not followed: cat/more/back"):
        keys = open_photos(tmp_path / "data", None).keys
    assert keys == ["cat/0.png", "cat/1.png", "cat/more/0.png", "cat/more/1.png", "dog/0.png", "fox/0.png"]


def test_checksums_are_remembered_only_for_files_that_have_not_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(checksums, "user_cache_path", lambda name: tmp_path / "cache")
    photos, reads, file_digest = two_classes(tmp_path / "data"), [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda *arguments: reads.append(1) or file_digest(*arguments))

    def files_read():
        reads.clear()
        assert photos.checksums() == [hashlib.sha256(photos.path(i).read_bytes()).hexdigest()[:16] for i in range(3)]
        return len(reads)

    monkeypatch.setattr(checksums, "SETTLING_SECONDS", 3600)
    assert [files_read(), files_read()] == [3, 3]
    monkeypatch.setattr(checksums, "SETTLING_SECONDS", -1)
    assert [files_read(), files_read()] == [3, 0]
    fingerprint, before = photos.fingerprint, photos.path(0).stat()
    while photos.path(0).stat().st_ctime_ns == before.st_ctime_ns:
        photos.path(0).write_bytes(bytes(before.st_size))
        os.utime(photos.path(0), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [files_read(), files_read()] == [1, 0] and photos.fingerprint != fingerprint
    assert not list(tmp_path.glob("cache/checksums/*"))  # so few files are remembered only in this process
    monkeypatch.setattr(checksums, "MEMO_FILES", 1)
    for expected in (3, 0):
        checksums._memos.clear()
        assert files_read() == expected
    (memo,) = tmp_path.glob("cache/checksums/*")
    memo.write_bytes(b"rubbish")
    checksums._memos.clear()
    assert files_read() == 3
    photos.path(1).unlink()
    assert photos.checksums([1]) == [""]


def test_a_world_that_was_generated_otherwise_is_generated_again(tmp_path):
    make_world(tmp_path / "world", train=2, val=1)
    make_world(tmp_path / "world", train=1, val=1, fair=True)
    make_world(tmp_path / "fresh", train=1, val=1, fair=True)
    again, fresh = (open_photos(tmp_path / name / "photos") for name in ("world", "fresh"))
    assert again.fingerprint == fresh.fingerprint
