"""Data sets that come with their own label lists, read as their archives unpack."""

import json
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from nbsupport.photos.collection import Photos
from nbsupport.photos.listings import Layout, listed_photos, read_columns, reading
from nbsupport.plumbing.errors import InputError


def _aircraft(root: Path, split: str) -> Photos:
    with reading(root / "data/variants.txt") as path:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    classes = [line.strip() for line in lines if line.strip()]
    part = "train" if split == "train" else "test"
    rows = read_columns(root / f"data/images_variant_{part}.txt", count=2, splits=1)
    return listed_photos(root / "data/images", split, classes, [(f"{stem}.jpg", name) for stem, name in rows])


def _matlab(path: Path, name: str) -> Any:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    try:
        return loadmat(path, squeeze_me=True)[name].reshape(-1)
    except MatReadError as error:
        raise ValueError(error) from error


def _cars(root: Path, split: str) -> Photos:
    with reading(root / "devkit/cars_meta.mat") as path:
        classes = _matlab(path, "class_names").tolist()
    labels = "devkit/cars_train_annos.mat" if split == "train" else "cars_test_annos_withlabels.mat"
    with reading(root / labels) as path:
        entries = [(str(note["fname"]), classes[int(note["class"]) - 1]) for note in _matlab(path, "annotations")]
    return listed_photos(root / ("cars_train" if split == "train" else "cars_test"), split, classes, entries)


def _flowers(root: Path, split: str) -> Photos:
    from torchvision.datasets import Flowers102

    with reading(root / "setid.mat") as path:
        numbers = _matlab(path, "trnid" if split == "train" else "tstid").tolist()
    with reading(root / "imagelabels.mat") as path:
        labels = _matlab(path, "labels").tolist()
        entries = [(f"image_{number:05d}.jpg", Flowers102.classes[labels[number - 1] - 1]) for number in numbers]
    return listed_photos(root / "jpg", split, Flowers102.classes, entries)


def _food(root: Path, split: str) -> Photos:
    def stems(part: str) -> dict[str, list[str]]:
        with reading(root / f"meta/{part}.json") as path:
            return dict(json.loads(path.read_bytes()))

    training = stems("train")
    chosen = training if split == "train" else stems("test")
    entries = []
    for name, class_stems in chosen.items():
        entries += [(f"{stem}.jpg", name) for stem in class_stems]
    return listed_photos(root / "images", split, sorted(training), entries)


def _pets(root: Path, split: str | None) -> Photos:
    """Returns those of the listed photos that are there, since a subset keeps the whole set's lists."""

    def entries(name: str) -> list[tuple[int, str, str]]:
        with reading(root / "annotations" / name) as path:
            rows = [(int(number), f"{stem}.jpg", stem.rpartition("_")[0]) for stem, number in read_columns(path, 2)]
        present = [(number, key, breed) for number, key, breed in rows if (root / "images" / key).is_file()]
        return sorted(present or rows)

    training = entries("trainval.txt" if split else "list.txt")
    chosen = entries("test.txt") if split in ("val", "test") else training
    classes = list(dict.fromkeys(name for _, _, name in training))
    return listed_photos(root / "images", split, classes, [(key, name) for _, key, name in chosen])


# As the archives unpack, and as torchvision renames them.
_PLACES_FOLDERS = {
    "train": ("data_256", "data_256_standard", "data_large", "data_large_standard"),
    "val": ("val_256", "val_large"),
}


def _places365(root: Path, split: str) -> Photos:
    with reading(root / "categories_places365.txt") as path:
        names = {int(number): name[3:].replace("/", "-") for name, number in read_columns(path, 2)}  # from /a/airfield
    with reading(root / ("places365_train_standard.txt" if split == "train" else "places365_val.txt")) as path:
        entries = [(key.lstrip("/"), names[int(number)]) for key, number in read_columns(path, 2)]
    folders = [root / name for name in _PLACES_FOLDERS[split]]
    classes = [names[number] for number in sorted(names)]
    folder = next(filter(Path.is_dir, folders), folders[0])
    return listed_photos(folder, split, classes, entries)


def _inaturalist(root: Path, split: str) -> Photos:
    with reading(root / f"{split}2018.json") as path:
        content = json.loads(path.read_bytes())
        names = dict(sorted((category["id"], str(category["name"])) for category in content["categories"]))
        namesakes = Counter(names.values())
        names = {number: name if namesakes[name] == 1 else f"{name} {number}" for number, name in names.items()}
        class_of = {note["image_id"]: names[note["category_id"]] for note in content["annotations"]}
        entries = [(image["file_name"], class_of[image["id"]]) for image in content["images"]]
    return listed_photos(root, split, list(names.values()), entries)


class _DataSet(NamedTuple):
    name: str
    unpacks_to: str
    signs: tuple[str, ...]  # any of these files gives it away
    read: Callable[[Path, Any], Photos]
    splits: tuple[str | None, ...] = ("train", "val", "test")  # the papers score on test, so val is that too


_DATA_SETS = [
    _DataSet("FGVC-Aircraft", "fgvc-aircraft-2013b", ("data/images_variant_train.txt",), _aircraft),
    _DataSet("Stanford Cars", "stanford_cars", ("devkit/cars_meta.mat",), _cars),
    _DataSet("Flowers-102", "flowers-102", ("imagelabels.mat", "setid.mat"), _flowers),
    _DataSet("Food-101", "food-101", ("meta/train.json",), _food),
    _DataSet("Oxford-IIIT Pet", "oxford-iiit-pet", ("annotations/trainval.txt",), _pets),
    _DataSet("Oxford-IIIT Pet", "oxford-iiit-pet", ("annotations/list.txt",), _pets, (None,)),
    _DataSet("Places365", "places365", ("categories_places365.txt",), _places365, ("train", "val")),
    _DataSet("iNaturalist 2018", "inaturalist", ("train2018.json", "val2018.json"), _inaturalist, ("train", "val")),
]


def published_layout(root: Path) -> Layout | None:
    """Returns None if ``root`` is none of these data sets, nor the folder that one was unpacked in."""
    layout_of = _recognise(root, inside=False) or _recognise(root, inside=True)
    if not layout_of:
        return None
    if len(layout_of) > 1:
        raise InputError(f"{root} holds several data sets. Give one of: {', '.join(path.name for path in layout_of)}.")
    ((folder, layout),) = layout_of.items()
    return Layout(layout.name, layout.splits, partial(layout.read, folder), val_is_test=True)


def _recognise(root: Path, inside: bool) -> dict[Path, _DataSet]:
    """Returns the layout of ``root``, or of each data set's folder ``inside`` it. The first that fits counts."""
    layout_of = {}
    for layout in reversed(_DATA_SETS):
        folder = root / layout.unpacks_to if inside else root
        if any((folder / sign).is_file() for sign in layout.signs):
            layout_of[folder] = layout
    return layout_of
