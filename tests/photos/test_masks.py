"""Masks and deep photos as tools save them, and which stores their corrected reading redoes."""

import json

import cv2
import numpy as np
import pytest
import tifffile
from pictures import COLUMNS, OVAL, ROWS, SIZE, picture, tree
from PIL import Image, ImageFilter
from pycocotools import mask as rle
from scenes import save

from nbsupport import InputError, build_store, open_photos
from nbsupport.cli.export import unlabelled_photos
from nbsupport.photos import checksums, collection, masks
from nbsupport.photos.mask_pixels import read_mask
from nbsupport.photos.masks import find_masks
from nbsupport.photos.reader import read_image

WHITE = Image.fromarray(OVAL).convert("L")
SOFT = WHITE.filter(ImageFilter.GaussianBlur(2))
RIM = (np.asarray(WHITE.filter(ImageFilter.MaxFilter(9))) > 0) & ~OVAL
BOX = (ROWS >= 30) & (ROWS < 38) & (COLUMNS >= 48) & (COLUMNS < 58)


def painted(*colours, labels=OVAL):
    return np.array(colours, np.uint8)[labels.astype(int)]


def with_palette(indices, colours):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette([level for index in range(256) for level in colours.get(index, (0, 0, 0))])
    return image


def cut_out(alpha):
    return Image.merge("RGBA", [*picture("a").split(), alpha])


def iou(mask, truth=OVAL):
    return (mask & truth).sum() / (mask | truth).sum()


EXACT = {
    "white first in the palette": with_palette(~OVAL, {0: (255, 255, 255)}),
    "labels on white": with_palette(OVAL, {0: (255, 255, 255)}),
    "red on white labels": with_palette(OVAL, {0: (255, 255, 255), 1: (200, 0, 0)}),
    "a palette of black": with_palette(OVAL, {}),
    "a shuffled palette": with_palette(OVAL + 4, {5: (0, 90, 0)}),
    "matplotlib, optimised": with_palette(~OVAL, {0: (253, 231, 36), 1: (68, 1, 84)}),
    "green first, on white": with_palette(~OVAL, {0: (0, 200, 0), 1: (255, 255, 255)}),
    "blue 1": painted((0, 0, 0), (0, 0, 1)),
    "orange on white": painted((255, 255, 255), (250, 120, 0)),
    "half clear all over": painted((0, 0, 0, 128), (255, 255, 255, 128)),
    "an overlay": painted((0, 0, 0, 0), (255, 0, 0, 90)),
    "nearly black and white": painted(3, 250),
    "16 bits": OVAL.astype(np.uint16) * 300,
    "void in grey": painted(0, 15, 255, labels=OVAL + 2 * RIM),
    "void around a high label": painted(0, 150, 255, labels=OVAL + 2 * RIM),
    "void in a palette": with_palette(OVAL * 12 + RIM * 255, {12: (64, 0, 128), 255: (224, 224, 192)}),
    "void in colours": painted((0, 0, 0), (64, 0, 128), (224, 224, 192), labels=OVAL + 2 * RIM),
}
BLURRED = {
    "soft.png": SOFT,
    "smoothed.png": WHITE.resize((120, 80), Image.Resampling.BILINEAR).point(lambda v: 255 * (v > 127)).reduce(2),
    "palette.png": SOFT.convert("RGB").quantize(16),
    "alpha.webp": cut_out(SOFT),
    "optimised.png": cut_out(SOFT).quantize(64),
    "scores.tif": np.asarray(SOFT, np.float32) / 260 + 0.01,
    "logits.tif": np.asarray(SOFT, np.float32) / 20 - 6.4,
    "deep.png": np.asarray(SOFT, np.uint16) * 257,
    "grey.jpg": WHITE,
    "red.jpg": painted((0, 0, 0), (255, 0, 0)),
    "matplotlib.jpg": painted((68, 1, 84), (253, 231, 36)),
}


@pytest.mark.parametrize("name", EXACT)
def test_a_mask_however_it_was_painted(tmp_path, name):
    assert np.array_equal(read_mask(save(tmp_path / "m.png", EXACT[name]), SIZE), OVAL)


@pytest.mark.parametrize("name", BLURRED)
def test_a_soft_or_lossy_mask_is_cut_at_half_height(tmp_path, name):
    assert iou(read_mask(save(tmp_path / name, BLURRED[name]), SIZE)) > 0.94


@pytest.mark.parametrize(("name", "values"), [("m.tif", OVAL * 1.0), ("m.png", np.dstack([OVAL] * 3).astype("u2"))])
def test_a_mask_that_is_too_deep_for_pillow(tmp_path, name, values):
    cv2.imwrite(tmp_path / name, values)
    assert np.array_equal(read_mask(tmp_path / name, SIZE), OVAL)
    assert np.array_equal(read_mask(tmp_path / name, SIZE, 1), OVAL)


@pytest.mark.parametrize("image", [painted((68, 1, 84), (68, 1, 84)), cut_out(Image.new("L", SIZE)), 0 * painted(0, 1)])
def test_an_empty_mask_stays_empty(tmp_path, image):
    assert not read_mask(save(tmp_path / "m.png", image), SIZE).any()


@pytest.mark.parametrize(
    ("image", "value"),
    [
        (painted(0, 1, 2, labels=OVAL + 2 * BOX), 1),
        (painted(0, 128, 255, labels=OVAL + 2 * BOX), 128),
        (painted(0, 255, 128, labels=OVAL + 2 * RIM), 255),
        (painted((0, 0, 0), (3, 0, 0), (9, 0, 0), labels=OVAL + 2 * BOX), 3),
        (painted((0, 0, 0), (128, 0, 0), (0, 128, 0), labels=OVAL + 2 * BOX), 38),
        (with_palette(OVAL + 2 * BOX, {1: (128, 0, 0), 2: (0, 128, 0)}), 1),
        (with_palette(OVAL + 2 * BOX, {1: (0, 0, 40), 2: (255, 255, 0)}), 1),
    ],
)
def test_several_labels_need_the_objects_value(tmp_path, image, value):
    with pytest.raises(InputError, match="m.png.*mask_value"):
        read_mask(save(tmp_path / "m.png", image), SIZE)
    assert np.array_equal(read_mask(tmp_path / "m.png", SIZE, value), OVAL)


def test_a_photo_or_a_doubtful_palette_is_no_mask(tmp_path):
    with pytest.raises(InputError, match="looks like a photo"):
        read_mask(save(tmp_path / "m.jpg", picture("a")), SIZE)
    with pytest.raises(InputError, match="looks like a photo"):
        read_mask(save(tmp_path / "m.png", np.asarray(picture("a")) * OVAL[..., None]), SIZE)
    with pytest.raises(InputError, match="palette"):
        read_mask(save(tmp_path / "m.png", with_palette(COLUMNS > 40, {0: (255, 255, 255)})), SIZE)


STANDING = OVAL | ((ROWS > 18) & (abs(COLUMNS - 27) < 14))  # the photo's lower edge cuts it off
BLACK = Image.fromarray(~STANDING)


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("a.png", BLACK),
        ("a.jpg", BLACK.convert("L")),
        ("a.bmp", BLACK.convert("RGB")),
        ("a.png", BLACK.convert("L").filter(ImageFilter.GaussianBlur(2))),
        ("a.png", with_palette(~STANDING, {1: (255, 255, 255)})),
    ],
)
def test_black_on_white_is_refused_until_it_is_named(tmp_path, name, image):
    photos = open_photos(tree(tmp_path / "p", "ant/a.jpg"), None)
    save(tmp_path / "m/ant" / name, image)
    with pytest.raises(InputError, match=f"inverted.*{name}.*mask_value=0"):
        build_store(photos, tmp_path / "store", masks=tmp_path / "m")
    assert iou(build_store(photos, tmp_path / "store", masks=tmp_path / "m", mask_value=0)[0].mask, STANDING) > 0.95
    if image.mode != "P":
        assert iou(masks.MaskFiles(photos, tmp_path / "m", 255).read(0, SIZE), ~STANDING) > 0.95


def test_one_inverted_mask_among_others_is_skipped(tmp_path):
    photos = open_photos(tree(tmp_path / "p", "ant/a.jpg ant/b.jpg ant/c.jpg"), None)
    for name, mask in {"a": OVAL, "b": ~OVAL, "c": np.ones_like(OVAL)}.items():
        save(tmp_path / f"m/ant/{name}.png", mask)
    assert list(build_store(photos, tmp_path / "store", masks=tmp_path / "m").unreadable) == ["ant/b.jpg"]


@pytest.mark.parametrize(
    ("values", "photometric"), [(OVAL, None), (OVAL, "minisblack"), (np.asarray(WHITE), "miniswhite")]
)
def test_a_tiff_mask_goes_by_its_stored_values(tmp_path, values, photometric):
    path = tmp_path / "m/ant/a.tif"
    path.parent.mkdir(parents=True)
    tifffile.imwrite(path, values, photometric=photometric)
    for value in (None, int(values.max())):
        assert np.array_equal(read_mask(path, SIZE, value), OVAL)
    with path.open("rb") as file:
        assert masks.misread_mask(None).test(file) == (photometric != "minisblack")
    with pytest.raises(InputError, match="inverted"):  # the value that made up for the earlier reading
        masks.MaskFiles(open_photos(tree(tmp_path / "p", "ant/a.jpg"), None), tmp_path / "m", 0)


@pytest.mark.parametrize(
    "name",
    [
        "m/ant/a_segmentation.tif",
        "m/ant/a.jpg_mask.png",
        "m/val/ant/a-GT.gif",
        "m/export/validation/ant/mask_a.bmp",
        "m/a.png",
        "m/ant/a_lesion.png",
        "m/ant_masks/a.png",
        "p/val/ant/a_mask.png",
        "p/val/ant/a.png",
        "p/val/ant/masks/a.png",
    ],
)
def test_a_mask_is_found_under_its_usual_names(tmp_path, name):
    save(tmp_path / name, WHITE)
    photos = open_photos(tree(tmp_path / "p", "train/ant/x.jpg train/bee/y.jpg val/ant/a.jpg val/bee/b.png"), "val")
    assert find_masks(photos, tmp_path / name[0]) == [[tmp_path / name], []]


@pytest.mark.parametrize(
    ("name", "cause"), [("1.png", "several photos"), ("train/ant/1.png", "no mask"), ("x/cow/1.png", "no mask")]
)
def test_a_photo_never_gets_its_namesakes_mask(tmp_path, name, cause):
    tree(tmp_path / "p", "train/ant/1.jpg train/bee/1.jpg train/cow/1.jpg val/ant/1.jpg val/bee/1.jpg")
    save(tmp_path / "m" / name, WHITE)
    with pytest.raises(InputError, match=cause):
        find_masks(open_photos(tmp_path / "p", "val").subset([0]), tmp_path / "m")


def test_the_masks_of_several_objects_are_joined(tmp_path):
    photos = open_photos(tree(tmp_path, "ant/a.png"), None)
    save(tmp_path / "ant/a_mask.png", OVAL)
    assert iou(build_store(photos, tmp_path / ".store", masks=tmp_path)[0].mask) == 1
    save(tmp_path / "ant/a_mask_1.png", BOX)
    assert iou(build_store(photos, tmp_path / ".store", masks=tmp_path)[0].mask, OVAL | BOX) == 1
    with pytest.raises(InputError, match="Keep one"):
        find_masks(photos, save(tmp_path / "ant/a_trimap.png", OVAL).parents[1])


def coco(path, notes, size=SIZE):
    """``notes`` are (file, category, segmentation)."""
    names = list(dict.fromkeys(name for name, _, _ in notes))
    content = {
        "images": [{"id": i, "file_name": name, "width": size[0], "height": size[1]} for i, name in enumerate(names)],
        "categories": [{"id": 1, "name": "Ant"}, {"id": 2, "name": "leaf"}],
        "annotations": [{"image_id": names.index(n), "category_id": c, "segmentation": s} for n, c, s in notes],
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content), encoding="utf-8-sig")
    return path


POLYGON = [[48, 30, 58, 30, 58, 38, 48, 38], [1, 1, 9, 9]]
PACKED = {"size": [40, 60], "counts": rle.encode(np.asfortranarray(OVAL))["counts"].decode()}
RUNS = {"size": [40, 60], "counts": np.diff([-1, *np.flatnonzero(np.diff(OVAL.ravel("F"))), OVAL.size - 1]).tolist()}


def test_coco_gives_a_photo_the_outlines_of_its_class_or_else_all(tmp_path, capsys):
    photos = open_photos(tree(tmp_path / "p", "ant/a.jpg ant/b.jpg bee/a.jpg bee/d.jpg"), None)
    notes = [("ant/a.jpg", 1, PACKED), ("ant/a.jpg", 2, POLYGON), ("images\\0badcafe-b.jpg", 1, [])]
    notes += [("/old/bee/a.jpg", 2, RUNS), ("/old/bee/a.jpg", 2, POLYGON)]
    store = build_store(photos, tmp_path / "store", masks=coco(tmp_path / "c.json", notes))
    assert iou(store[0].mask) == iou(store[2].mask, OVAL | BOX) == 1
    assert store[1].miss == store[3].miss == "it has no outline"
    build_store(photos, tmp_path / "store", masks=coco(tmp_path / "c.json", [("d.jpg", 2, POLYGON), *notes]))
    assert "3 scenes reused; 1 with a changed mask" in capsys.readouterr().out
    assert iou(build_store(photos, tmp_path / "leaves", masks=tmp_path / "c.json", mask_value=2)[0].mask, BOX) == 1


def test_a_folder_of_coco_files_gives_each_split_its_own(tmp_path):
    tree(tmp_path / "p", "train/ant/a.jpg val/ant/a.jpg")
    coco(tmp_path / "m/instances_train.json", [("a.jpg", 1, PACKED)])
    coco(tmp_path / "m/instances_val.json", [("a.jpg", 1, POLYGON)])
    for split, truth in {"train": OVAL, "val": BOX}.items():
        store = build_store(open_photos(tmp_path / "p", split), tmp_path / split, masks=tmp_path / "m")
        assert iou(store[0].mask, truth) == 1


@pytest.mark.parametrize(
    ("outline", "size", "cause"),
    [(None, SIZE, "boxes alone"), (POLYGON, (40, 60), "40 x 60"), ({**RUNS, "counts": [5]}, SIZE, "damaged")],
)
def test_a_faulty_coco_file_is_explained(tmp_path, outline, size, cause):
    photos = open_photos(tree(tmp_path / "p", "ant/a.jpg"), None)
    with pytest.raises(InputError, match=f"c.json.*{cause}"):
        build_store(photos, tmp_path / "store", masks=coco(tmp_path / "c.json", [("a.jpg", 1, outline)], size))


RAMP = COLUMNS / 59


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((f"{bits}.tif", (RAMP * (2**bits - 1)).astype(np.uint16)) for bits in (8, 10, 12, 14, 16)),
        ("12.png", (RAMP * 4095).astype(np.uint16)),
        ("12.pnm", (RAMP * 4095).astype(np.uint16)),
        ("signed.tif", (RAMP * 3000 - 1000).astype(np.int16)),
        *((f"float {white}.tif", (RAMP * white).astype(np.float32)) for white in (1, 1.2, 255, 4095)),
    ],
)
def test_a_deep_photo_keeps_its_brightness(tmp_path, name, values, channels):
    cv2.imwrite(tmp_path / name, values if channels == 1 else np.dstack([0 * values, 0 * values, values]))
    assert np.abs(np.asarray(read_image(tmp_path / name))[..., 0] - 255 * RAMP).max() < 2


def test_a_deep_photo_may_be_dark_turned_or_damaged(tmp_path):
    dark = (RAMP * 12).astype(np.uint16)
    assert np.array_equal(np.asarray(read_image(save(tmp_path / "a.png", dark * 257)))[..., 0], dark)
    exif = Image.Exif()
    exif[0x0112] = 6
    for name in ("a.tif", "a.png"):
        path = save(tmp_path / name, np.rot90(OVAL.astype(np.uint16) * 4095), exif=exif)
        assert np.array_equal(np.asarray(read_image(path))[..., 0], OVAL * 255)
        for length in (30, 100):
            (tmp_path / "cut").write_bytes(path.read_bytes()[:length])
            with pytest.raises(InputError, match="Cannot read .*cut"):
                read_image(tmp_path / "cut")


@pytest.mark.parametrize(
    ("name", "kind", "bright", "dim"), [("a.tif", "f4", 200, 20), ("a.png", "u2", 4000, 1000), ("a.tif", "i2", -9, -5)]
)
def test_deep_photos_must_share_one_scale(tmp_path, name, kind, bright, dim):
    for folder, white in {"train/bright": bright, "train/black": 0, "val/bright": dim}.items():
        (tmp_path / folder).mkdir(parents=True)
        cv2.imwrite(tmp_path / folder / name, (RAMP * white).astype(kind))
    assert len(open_photos(tmp_path / "train", None)) == 2
    for opening in (open_photos, unlabelled_photos):
        with pytest.raises(InputError, match=f"train/bright/{name} seems to run from.*val/bright.*to 8 bits"):
            opening(tmp_path)


def test_deep_colours_in_planes_are_refused_and_not_scrambled(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.ones((3, 40, 60), np.uint16), photometric="rgb", planarconfig="separate")
    with pytest.raises(InputError, match="a.tif.*separate planes"):
        read_image(tmp_path / "a.tif")


def test_deep_photos_that_would_turn_black_or_negative_are_refused(tmp_path):
    twelve_bits = np.asarray(picture("a")).astype(np.uint16) * 16
    tifffile.imwrite(tmp_path / "negative.tif", twelve_bits[..., 0], photometric="miniswhite")
    with pytest.raises(InputError, match="negative.tif.*white as 0"):
        read_image(tmp_path / "negative.tif")
    opaque = np.full(twelve_bits.shape[:2], 65535, np.uint16)
    for name, values in {
        "black.tif": twelve_bits,
        "dark.tif": (np.asarray(picture("a")) // 8).astype(np.uint16) * 257,
    }.items():
        tifffile.imwrite(tmp_path / name, np.dstack([values, opaque]), photometric="rgb", extrasamples=["unassalpha"])
    with pytest.raises(InputError, match="black.tif.*only some of its 16 bits"):
        read_image(tmp_path / "black.tif")
    assert np.array_equal(read_image(tmp_path / "dark.tif"), np.asarray(picture("a")) // 8)


@pytest.mark.parametrize("name", ["a.HEIC", "a.ppm", "a.jp2"])
def test_more_formats_are_read(tmp_path, name):
    save(tmp_path / "ant" / name, picture("a"), quality=95)
    image, _ = open_photos(tmp_path, None)[0]
    assert np.abs(np.asarray(image, int) - picture("a")).mean() < 4


def test_a_mask_s_checksum_does_not_depend_on_what_was_asked_before(tmp_path, monkeypatch):
    monkeypatch.setattr(checksums, "SETTLING_SECONDS", -1)
    photos = open_photos(tree(tmp_path / "p", "ant/a.jpg"), None)
    save(tmp_path / "m/ant/a.jpg", WHITE.convert("RGB"))
    plain, named = (masks.MaskFiles(photos, tmp_path / "m", value) for value in (None, 7))
    in_turn = plain.checksums([0]), named.checksums([0])
    checksums._memos.clear()
    assert named.checksums([0]) == in_turn[1] != in_turn[0]


def test_only_what_was_read_wrongly_is_redone(tmp_path, monkeypatch, capsys):
    """The earlier store is made with plain checksums, which the memo keeps."""
    monkeypatch.setattr(checksums, "user_cache_path", lambda name: tmp_path / "cache")
    monkeypatch.setattr(checksums, "MEMO_FILES", 1)
    monkeypatch.setattr(checksums, "SETTLING_SECONDS", -1)
    monkeypatch.setattr(collection, "DEEP_EXTENSIONS", ())  # so that one set may have two scales
    tree(tmp_path / "p", "ant/inverted.jpg ant/labels.jpg ant/red.png")
    for name, white in {"12": 4095, "16": 65535}.items():
        save(tmp_path / f"p/ant/{name}.tif", (RAMP * white).astype(np.uint16))
        save(tmp_path / f"m/ant/{name}.png", cut_out(WHITE))
    save(tmp_path / "m/ant/inverted.png", EXACT["white first in the palette"])
    save(tmp_path / "m/ant/labels.png", EXACT["labels on white"])
    save(tmp_path / "m/ant/red.png", EXACT["blue 1"])
    photos = open_photos(tmp_path / "p", None)
    with monkeypatch.context() as earlier:
        earlier.setattr(collection, "MISREAD_PHOTO", checksums.Misread("nothing", lambda file: False))
        earlier.setattr(masks, "misread_mask", lambda value: None)
        build_store(photos, tmp_path / "store", masks=tmp_path / "m")
        fingerprint = photos.fingerprint
    build_store(photos, tmp_path / "store", masks=tmp_path / "m")
    assert capsys.readouterr().out.endswith("2 scenes reused; 2 with a changed mask, 1 with a changed photo\n")
    assert photos.fingerprint != fingerprint
    files = masks.MaskFiles(photos, tmp_path / "m", None)
    assert ["corrected" in files.format_1_source(index) for index in range(5)] == [False, False, True, False, True]
