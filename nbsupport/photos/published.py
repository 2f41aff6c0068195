"""Published data sets and benchmarks, read as their archives unpack."""

import json
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from nbsupport.photos.collection import Photos
from nbsupport.photos.folders import Entry, by_folder, files_under, folder_names, subfolders
from nbsupport.photos.lists import Layout, listed_photos, photos_of_files, read_splits
from nbsupport.photos.names import imagenet_lineages
from nbsupport.photos.reader import is_photo
from nbsupport.photos.tables import read_table, reading
from nbsupport.plumbing.errors import InputError, some

# Data sets with their own label lists.


def _read_columns(path: Path, count: int, splits: int = -1) -> list[list[str]]:
    """Returns the first ``count`` words of each line but blanks and comments, cut in at most ``splits`` places."""
    with reading(path):
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    rows = []
    for number, line in enumerate(lines, 1):
        words = line.strip().split(maxsplit=splits)
        if not words or line.startswith("#"):
            continue
        if len(words) < count:
            raise InputError(f"{path}, line {number}: expected {count} columns, not {line[:80]!r}.")
        rows.append(words[:count])
    return rows


def _aircraft(root: Path, split: str) -> Photos:
    with reading(root / "data/variants.txt") as path:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    classes = [line.strip() for line in lines if line.strip()]
    part = "train" if split == "train" else "test"
    rows = _read_columns(root / f"data/images_variant_{part}.txt", count=2, splits=1)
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
            rows = [(int(number), f"{stem}.jpg", stem.rpartition("_")[0]) for stem, number in _read_columns(path, 2)]
        present = [(number, key, breed) for number, key, breed in rows if (root / "images" / key).is_file()]
        return sorted(present or rows)

    training = entries("trainval.txt" if split else "list.txt")
    chosen = entries("test.txt") if split == "val" else training
    classes = list(dict.fromkeys(name for _, _, name in training))
    return listed_photos(root / "images", split, classes, [(key, name) for _, key, name in chosen])


# As the archives unpack, and as torchvision renames them.
_PLACES_FOLDERS = {
    "train": ("data_256", "data_256_standard", "data_large", "data_large_standard"),
    "val": ("val_256", "val_large"),
}


def _places365(root: Path, split: str) -> Photos:
    with reading(root / "categories_places365.txt") as path:
        names = {int(number): name[3:].replace("/", "-") for name, number in _read_columns(path, 2)}  # from /a/airfield
    with reading(root / ("places365_train_standard.txt" if split == "train" else "places365_val.txt")) as path:
        entries = [(key.lstrip("/"), names[int(number)]) for key, number in _read_columns(path, 2)]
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
    splits: tuple[str | None, ...] = ("train", "val")
    val_is_test: bool = True  # the papers score on test


_DATA_SETS = [
    _DataSet("FGVC-Aircraft", "fgvc-aircraft-2013b", ("data/images_variant_train.txt",), _aircraft),
    _DataSet("Stanford Cars", "stanford_cars", ("devkit/cars_meta.mat",), _cars),
    _DataSet("Flowers-102", "flowers-102", ("imagelabels.mat", "setid.mat"), _flowers),
    _DataSet("Food-101", "food-101", ("meta/train.json",), _food),
    _DataSet("Oxford-IIIT Pet", "oxford-iiit-pet", ("annotations/trainval.txt",), _pets),
    _DataSet("Oxford-IIIT Pet", "oxford-iiit-pet", ("annotations/list.txt",), _pets, (None,), val_is_test=False),
    _DataSet("Places365", "places365", ("categories_places365.txt",), _places365, val_is_test=False),
    _DataSet("iNaturalist 2018", "inaturalist", ("train2018.json", "val2018.json"), _inaturalist, val_is_test=False),
]


def published_layout(root: Path) -> Layout | None:
    """Returns None if ``root`` is none of these data sets, nor the folder that one was unpacked in."""
    found: dict[Path, _DataSet] = {}
    for data_set in _DATA_SETS:
        for folder in (root, root / data_set.unpacks_to):
            if any((folder / sign).is_file() for sign in data_set.signs):
                found.setdefault(folder, data_set)
    if not found:
        return None
    if root not in found and len(found) > 1:
        raise InputError(f"{root} holds several data sets. Give one of: {some([path.name for path in found], 10)}.")
    folder = root if root in found else next(iter(found))
    splits = read_splits(found[folder].splits, partial(found[folder].read, folder))
    return Layout(found[folder].name, splits, val_is_test=found[folder].val_is_test)


# ImageNet and TinyImageNet, where a split is not in class folders.

_KAGGLE = "ILSVRC/Data/CLS-LOC"


def splits_home(root: Path) -> Path:
    """Returns the folder that holds the splits: Kaggle's lie three levels down."""
    places = (_KAGGLE, _KAGGLE.removeprefix("ILSVRC/"), "tiny-imagenet-200")
    return next((root / place for place in places if (root / place / "val").is_dir()), root)


def flat_validation(folder: Path) -> list[Entry] | None:
    """Returns the labels of a validation folder without class folders, from where Kaggle or TinyImageNet has them."""
    inside = subfolders(folder)
    notes = folder / "val_annotations.txt"
    if notes.is_file() and inside == ["images"] and not subfolders(folder / "images"):
        return [(f"images/{file}", wnid) for file, wnid in _read_columns(notes, 2)]
    solutions = [home / "LOC_val_solution.csv" for home in folder.parents[:4]]
    solution = next(filter(Path.is_file, solutions), None)
    if inside or solution is None:
        return None
    rows = read_table(solution, ["imageid", "predictionstring"], [])
    return [(f"{row['imageid']}.JPEG", row["predictionstring"].split()[0]) for row in rows]


def refuse_tars(root: Path, split: str | None) -> None:
    """Raises an error if ``root`` is one of ImageNet's tars, or has them and the split is not unpacked beside them."""
    pattern = "ILSVRC2012_img_*.tar"
    tar = root if root.match(pattern) else next(root.glob(pattern), None)
    if tar and not (root / (split or "train")).is_dir():
        raise InputError(
            f"{tar} must be unpacked first. Put ILSVRC2012_img_train.tar, ILSVRC2012_img_val.tar and "
            "ILSVRC2012_devkit_t12.tar.gz, which has the validation labels, in one folder, and run there: "
            "python -c \"from torchvision.datasets import ImageNet; ImageNet('.', 'val'); ImageNet('.', 'train')\""
        )


# ImageNet-9 and CounterAnimal: real photos of objects on usual and unusual backgrounds.

IMAGENET9_VARIANTS = ("original", "mixed_same", "mixed_rand")
# The benchmark's own grouping of ImageNet-1k's labels. WordNet would give other sets.
_IMAGENET9 = {
    "dog": "151-170 173-268",
    "bird": "7-24 87-100 127-146",
    "wheeled vehicle": "407-408 428 436 444 468 511 547 555 561 565 569 573 586 603 609 612 627 656 661 665 670-671 "
    "675 690 705 717 734 751 757 791 802-803 817 820 829 847 864 866-867 870 880",
    "reptile": "33-68",
    "carnivore": "269-280 286-299 356-362 387-388",
    "insect": "300-326",
    "musical instrument": "401-402 420 432 486 494 513 541 546 558 566 577 579 593-594 641-642 683-684 687 699 776 "
    "822 875 881 889",
    "primate": "365-384",
    "fish": "0-6 389-397",
}


def imagenet9_groups() -> dict[str, str]:
    """Returns the ImageNet-9 class of each of the 370 WordNet ids that have one."""
    wnids = list(imagenet_lineages())
    groups: dict[str, str] = {}
    for name, spans in _IMAGENET9.items():
        for span in spans.split():
            first, _, last = span.partition("-")
            groups |= dict.fromkeys(wnids[int(first) : int(last or first) + 1], name)
    return groups


def open_imagenet9(folder: Path) -> dict[str, Photos]:
    """Returns the three variants that the gaps need, from ``[bg_challenge/]<variant>/val/00_dog/...``."""
    folder = _inside(folder, "bg_challenge")
    variants = {}
    for variant in IMAGENET9_VARIANTS:
        root = folder / variant / "val"
        entries = by_folder(list(filter(is_photo, files_under(root))))
        if not entries:
            raise InputError(f"{folder} is not all of ImageNet-9: there are no photos in {root / '00_dog'} and so on.")
        if strangers := sorted(name for name in folder_names(entries) if not re.match(r"0[0-8](?!\d)", name)):
            raise InputError(f"{root} has folders that do not begin with 00 to 08: {some(strangers)}.")
        files = [(key, int(name[:2])) for key, name in entries]
        variants[variant] = photos_of_files(root, "val", list(_IMAGENET9), files)
    return variants


def imagenet9_object(key: str) -> str:
    """Returns what the variants of one photo have in common: a mixed one is named ``fg_<object>_bg_<background>``."""
    return re.sub(r"^fg_(.*?)_bg_.*", r"\1", Path(key).stem)


def open_counteranimal(folder: Path) -> dict[str, Photos]:
    """Returns ``common`` and ``counter``, from ``[LAION-final/]<ImageNet index> <name>/<either>-<background>/``."""
    root = _inside(folder, "LAION-final")
    labels = {}
    for key, name in by_folder(list(filter(is_photo, files_under(root)))):
        if not (index := re.match(r"\d{1,3}(?!\d)", name)):
            raise InputError(f"{root / name} is no CounterAnimal class, such as '100 black swan'.")
        labels[key] = int(index[0])
    groups = {}
    for group in ("common", "counter"):
        files = [(key, label) for key, label in labels.items() if key.split("/")[1].lower().startswith(group)]
        if not files:
            raise InputError(f"{root} is not CounterAnimal: it has no photos in folders named <class>/{group}-*.")
        groups[group] = photos_of_files(root, None, list(imagenet_lineages()), files)
    return groups


def _inside(folder: Path, unpacked: str) -> Path:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Unpack the benchmark, and give its {unpacked} folder.")
    return folder / unpacked if unpacked in subfolders(folder) else folder
