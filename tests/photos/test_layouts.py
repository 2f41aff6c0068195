"""Data sets as they are distributed. Where torchvision reads one too, it is the oracle."""

import hashlib
import io
import json
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from scenes import ellipse, save
from scipy.io import savemat
from test_photos import fill
from torchvision import datasets

from nbsupport import InputError, build_store, open_photos
from nbsupport.photos import parquet

TENCH, GOLDFISH, SHARK = "n01440764", "n01443537", "n01484850"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def named(photos):
    return {key: photos.classes[label] for key, label in zip(photos.keys, photos.labels, strict=True)}


@pytest.mark.parametrize(
    ("folder", "classes", "counts"),
    [
        ("imagenette-224", 10, {"train": 2800, "val": 600, "test": 400}),
        ("imagenette-160", 10, {"train": 1070, "val": 234}),
        ("imagenet-one-per-class", 800, {None: 800}),
        ("imagenet-originals", 120, {None: 120}),
        ("oxford-iiit-pet", 3, {"train": 238, "val": 237}),
        ("pets-mixed-breeds", 29, {None: 75}),
        ("flower-photos", 5, {"train": 300, "val": 100}),
        ("tiny-imagenet-200", 5, {"train": 100, "val": 50}),
    ],
)
def test_the_real_folders_open_as_they_are(shared, folder, classes, counts):
    for split, count in counts.items():
        photos = open_photos(shared / folder, split)
        assert (len(photos), len(photos.classes), len(set(photos.labels))) == (count, classes, classes)
        assert all(photos.path(i).is_file() for i in range(count)) and photos[count - 1][0].mode == "RGB"


def test_pets_trimaps_serve_as_masks(shared, tmp_path):
    pets = shared / "oxford-iiit-pet"
    store = build_store(open_photos(pets).at_most(3), tmp_path, masks=pets / "annotations/trimaps", mask_value=1)
    assert np.array_equal(
        store[0].mask, np.array(Image.open(pets / f"annotations/trimaps/{store[0].key[:-3]}png")) == 1
    )


def aircraft(root):
    lists = {"train": "01 F/A-18\n02 Cessna 172\n", "val": "03 F/A-18\n", "test": "04 Cessna 172\n"}
    write(root, {f"fgvc-aircraft-2013b/data/images_variant_{part}.txt": text for part, text in lists.items()})
    write(root, {"fgvc-aircraft-2013b/data/variants.txt": "F/A-18\nCessna 172\n"})
    fill(root / "fgvc-aircraft-2013b/data/images", *(f"0{n}.jpg" for n in range(1, 5)))
    return [datasets.FGVCAircraft(root, part) for part in ("train", "test")]


def cars(root):
    home = fill(root / "stanford_cars", *(f"cars_{part}/0{n}.jpg" for part in ("train", "test") for n in (1, 2)))
    (home / "devkit").mkdir()
    savemat(home / "devkit/cars_meta.mat", {"class_names": np.array(["Volvo 240", "Audi TT"], object)})
    for name, labels in {"devkit/cars_train_annos": (2, 1), "cars_test_annos_withlabels": (1, 1)}.items():
        notes = np.array([(label, f"0{n}.jpg") for n, label in enumerate(labels, 1)], [("class", "O"), ("fname", "O")])
        savemat(home / f"{name}.mat", {"annotations": notes})
    return [datasets.StanfordCars(root, part) for part in ("train", "test")]


def flowers(root):
    home = fill(root / "flowers-102", *(f"jpg/image_0000{n}.jpg" for n in range(1, 7)))
    savemat(home / "imagelabels.mat", {"labels": np.array([77, 1, 5, 102, 77, 3], np.uint8)})
    savemat(home / "setid.mat", {"trnid": [2, 1], "valid": [3, 6], "tstid": [4, 5]})
    unchecked = type("Flowers", (datasets.Flowers102,), {"_check_integrity": lambda self: True})
    return [unchecked(root, part) for part in ("train", "test")]


def food(root):
    home = fill(root / "food-101", "images/waffles/1.jpg", "images/waffles/2.jpg", "images/apple_pie/3.jpg")
    training = {"waffles": ["waffles/1"], "apple_pie": ["apple_pie/3"]}
    test = {"waffles": ["waffles/2"], "apple_pie": []}
    write(home, {"meta/train.json": json.dumps(training), "meta/test.json": json.dumps(test)})
    return [datasets.Food101(root, part) for part in ("train", "test")]


def pets(root):
    home = fill(root / "oxford-iiit-pet", "images/Bengal_1.jpg", "images/Bengal_2.jpg", "images/american_bulldog_1.jpg")
    lists = {"trainval": "Bengal_1 2 1 1\namerican_bulldog_1 1 2 1\n", "test": "Bengal_2 2 1 1\n", "list": "#Image\n"}
    write(home, {f"annotations/{part}.txt": text for part, text in lists.items()})
    return [datasets.OxfordIIITPet(root, part) for part in ("trainval", "test")]


@pytest.mark.parametrize("make", [aircraft, cars, flowers, food, pets])
def test_the_downstream_sets_have_torchvisions_splits_and_labels(tmp_path, make):
    for split, theirs in zip(("train", "val"), make(tmp_path), strict=True):
        files = getattr(theirs, "_image_files", None) or getattr(theirs, "_images", None)
        expected = dict(zip(map(str, files), theirs._labels, strict=True) if files else theirs._samples)
        for root in (tmp_path, next(tmp_path.iterdir())):
            ours = open_photos(root, split)
            assert {str(ours.path(i)): ours.labels[i] for i in range(len(ours))} == expected


def test_faults_in_a_published_set_are_named(tmp_path):
    food(tmp_path)
    cars(tmp_path)
    with pytest.raises(InputError, match="several data sets.*food-101"):
        open_photos(tmp_path)
    (tmp_path / "stanford_cars/devkit/cars_meta.mat").write_bytes(b"")
    with pytest.raises(InputError, match="cars_meta.mat is not"):
        open_photos(tmp_path / "stanford_cars")
    shutil.rmtree(tmp_path / "food-101/images")
    with pytest.raises(InputError, match="food-101/images holds none of the 2 photos"):
        open_photos(tmp_path / "food-101")


def test_places365(tmp_path):
    fill(tmp_path, "data_256/a/airfield/1.jpg", "val_256/v1.jpg")
    lists = {"categories_places365": "/a/airfield 0\n/c/church/indoor 1\n", "places365_val": "v1.jpg 1\n"}
    lists["places365_train_standard"] = "/a/airfield/1.jpg 0\n"
    write(tmp_path, {f"{name}.txt": text for name, text in lists.items()})
    assert named(open_photos(tmp_path)) == {"a/airfield/1.jpg": "airfield"}
    assert named(open_photos(tmp_path, "val")) == {"v1.jpg": "church-indoor"}


def test_inaturalist_pairs_labels_by_id_not_by_position(tmp_path):
    fill(tmp_path, "p/1.jpg", "p/2.jpg")
    content = {
        "categories": [{"id": 1, "name": "Bufo"}, {"id": 0, "name": "Rana"}],
        "images": [{"id": 7, "file_name": "p/1.jpg"}, {"id": 8, "file_name": "p/2.jpg"}],
        "annotations": [{"image_id": 8, "category_id": 0}, {"image_id": 7, "category_id": 1}],
    }
    write(tmp_path, {"val2018.json": json.dumps(content)})
    photos = open_photos(tmp_path, "val")
    assert (photos.classes, photos.labels) == (["Rana", "Bufo"], [1, 0])


@pytest.mark.parametrize("given", ["", "ILSVRC", "ILSVRC/Data/CLS-LOC"])
def test_kaggles_flat_validation_folder(tmp_path, given):
    fill(
        tmp_path / "ILSVRC/Data/CLS-LOC", f"train/{TENCH}/a.JPEG", f"train/{SHARK}/b.JPEG", "val/v1.JPEG", "test/t.JPEG"
    )
    write(tmp_path, {"LOC_val_solution.csv": f"ImageId,PredictionString\nv1,{SHARK} 1 2 3 4 {SHARK} 5 6 7 8 \n"})
    photos = open_photos(tmp_path / given, "val")
    assert (photos.keys, photos.labels, len(open_photos(tmp_path / given))) == (["v1.JPEG"], [1], 2)


def test_tiny_imagenet(tmp_path):
    fill(tmp_path, f"train/{TENCH}/images/a.JPEG", f"train/{SHARK}/images/b.JPEG", "val/images/v.JPEG")
    write(fill(tmp_path, "test/images/t.JPEG"), {"val/val_annotations.txt": f"v.JPEG\t{SHARK}\t0\t1\t2\t3\n"})
    assert named(open_photos(tmp_path, "val")) == {"images/v.JPEG": SHARK}
    with pytest.raises(InputError, match="no labels"):
        open_photos(tmp_path, "test")


def test_tars_get_the_command_that_unpacks_them(tmp_path):
    write(tmp_path, {"ILSVRC2012_img_train.tar": "", "ILSVRC2012_img_val.tar": ""})
    for path in (tmp_path, tmp_path / "ILSVRC2012_img_val.tar"):
        with pytest.raises(InputError, match="unpacked first.*torchvision.datasets import ImageNet"):
            open_photos(path)
    assert len(open_photos(fill(tmp_path, f"val/{TENCH}/1.JPEG"), "val")) == 1


def write_parquet(path, rows, names=None):
    """Each photo's grey level is 20 times its row number."""
    images = []
    for number, (name, _) in enumerate(rows):
        Image.new("L", (24, 16), 20 * number).save(content := io.BytesIO(), "PNG")
        images.append({"bytes": content.getvalue(), "path": name})
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    about = names and {"huggingface": json.dumps({"info": {"features": {"label": {"names": names}}}})}
    path.parent.mkdir(exist_ok=True)
    table = pa.table({"image": pa.array(images, kind), "label": [label for _, label in rows]}, metadata=about)
    pq.write_table(table, path, row_group_size=2)


def test_imagenet_in_parquet_files(tmp_path):
    rows = [(f"ILSVRC2012_val_0000000{n}_{(SHARK, TENCH)[n % 2]}.JPEG", (2, 0)[n % 2]) for n in range(6)]
    write_parquet(tmp_path / "data/validation-00000-of-00001.parquet", rows)
    write_parquet(tmp_path / "data/test-00000-of-00001.parquet", [("t.JPEG", -1)])
    write_parquet(tmp_path / "data/train-00000-of-00294.parquet", [(f"{GOLDFISH}_1_{GOLDFISH}.JPEG", 1)])
    photos = pickle.loads(pickle.dumps(open_photos(tmp_path, "val")))
    assert photos.keys[2:4] == [f"{TENCH}/ILSVRC2012_val_00000005.JPEG", f"{SHARK}/ILSVRC2012_val_00000000.JPEG"]
    assert [(image.getpixel((0, 0))[0] // 20, label) for image, label in photos.subset([0, 2, 5])] == [
        (1, 0),
        (5, 0),
        (4, 2),
    ]
    with pytest.raises(InputError, match="1 of the 294 train files"):
        open_photos(tmp_path, "train")
    with pytest.raises(InputError, match="no labels"):
        open_photos(tmp_path, "test")
    for key in photos.keys:
        save(tmp_path / "masks" / f"{key}.png", ellipse((24, 16), 0.5))
    parquet._row_group.cache_clear()
    store = build_store(photos, tmp_path / "store", masks=tmp_path / "masks")
    assert [scene.key for scene in store] == photos.keys and parquet._row_group.cache_info().misses == 3
    assert store[2].original.getpixel((0, 0)) == pytest.approx((100,) * 3, abs=2)


def test_other_parquet_sets_name_their_classes_and_may_lack_file_names(tmp_path):
    write_parquet(tmp_path / "train-00000-of-00001.parquet", [(None, n % 2) for n in range(10)], ["pug", "cat"])
    train, val = (open_photos(tmp_path, split) for split in ("train", "val"))
    assert train.classes == ["pug", "cat"] and len({*train.keys, *val.keys}) == 10 and sorted(val.labels) == [0, 1]
    (tmp_path / "train-00000-of-00001.parquet").write_bytes(b"half")
    with pytest.raises(InputError, match="train-00000-of-00001.parquet is not"):
        open_photos(tmp_path)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("path,label\npics/1.jpg,bête\npics/a b.jpg,NA\n", "utf-8"),
        (
            "My list\r\n\r\n;Label ; File name;notes\r\n0;NA;pics\\a b.jpg;\r\n1;bête; ./pics/1.jpg;x\r\n;;;\r\n",
            "utf-8",
        ),
        ('"path"\t"label"\n{0}/pics/1.jpg\tbête\npath\tlabel\npics/a b.jpg\tNA\npics/a b.jpg\tNA', "utf-16"),
        ("sep=,\rpath,label\rpics/1.jpg,be\u0302te\rpics/a b.jpg,NA\r", "utf-8-sig"),
    ],
)
def test_a_csv_however_it_was_saved(tmp_path, text, encoding):
    (fill(tmp_path, "pics/1.jpg", "pics/a b.jpg") / "list.csv").write_bytes(text.format(tmp_path).encode(encoding))
    assert named(open_photos(tmp_path / "list.csv", None)) == {"pics/1.jpg": "bête", "pics/a b.jpg": "NA"}


def test_a_csv_with_splits_takes_its_classes_from_training(tmp_path):
    fill(tmp_path, "pics/1.jpg", "pics/2.jpg", "pics/3.jpg")
    rows = "../pics/1.jpg,ant,train\n../pics/2.jpg,bee,Train\n../pics/3.jpg,bee,validation\n"
    write(tmp_path, {"lists/all.csv": "path,label,split\n" + rows})
    photos = open_photos(tmp_path / "lists/all.csv", "val")
    assert (photos.root, photos.keys, photos.labels) == (tmp_path / "pics", ["3.jpg"], [1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.jpg,ant", "list.csv has no header"),
        ("path,label\n", "list.csv lists no photo"),
        ("path,label\n1.jpg,", "list.csv, line 2 has no label"),
        ("path,label\n1.jpg,ant\n./1.jpg,bee", "list.csv lists ./1.jpg twice"),
        ("path,label,spilt\n1.jpg,ant,val", "list.csv.*Did you mean 'split'"),
        ("path,label,split\n1.jpg,ant,trian", "list.csv.*Did you mean 'train'"),
        ("file,image,label\n1.jpg,1.jpg,ant", "list.csv has several columns"),
        ("path,label\ngone.jpg,ant", "none of the 1 photos.*gone.jpg"),
    ],
)
def test_a_faulty_csv_is_explained(tmp_path, text, message):
    write(fill(tmp_path, "1.jpg"), {"list.csv": text})
    with pytest.raises(InputError, match=message):
        open_photos(tmp_path / "list.csv")


def test_photos_in_parquet_files_have_the_checksums_of_their_bytes(tmp_path):
    write_parquet(tmp_path / "train-00000-of-00001.parquet", [(f"{n}.jpg", n % 2) for n in range(10)], ["pug", "cat"])
    photos = open_photos(tmp_path)
    expected = [hashlib.sha256(photos.content(index).read()).hexdigest()[:16] for index in (5, 0, 3)]
    assert photos.checksums([5, 0, 3]) == expected
    (tmp_path / "train-00000-of-00001.parquet").write_bytes(b"half")
    assert photos.checksums([5]) == [""]
