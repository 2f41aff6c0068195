"""ImageNet-9 and CounterAnimal: real photos of objects on usual and unusual backgrounds."""

import re
from pathlib import Path

from nbsupport.photos.collection import Photos
from nbsupport.photos.folders import photos_by_class, subfolders
from nbsupport.photos.listings import photos_of_files
from nbsupport.photos.names import imagenet_lineages
from nbsupport.plumbing.errors import InputError, some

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
        keys_of_class = photos_by_class(root) if root.is_dir() else {}
        if not keys_of_class:
            raise InputError(f"{folder} is not all of ImageNet-9: there are no photos in {root / '00_dog'} and so on.")
        if strangers := [name for name in keys_of_class if not re.match(r"0[0-8](?!\d)", name)]:
            raise InputError(f"{root} has folders that do not begin with 00 to 08: {some(strangers)}.")
        files = []
        for name, keys in keys_of_class.items():
            label = int(name[:2])
            files += [(key, label) for key in keys]
        variants[variant] = photos_of_files(root, "val", list(_IMAGENET9), files)
    return variants


def imagenet9_object(key: str) -> str:
    """Returns what the variants of one photo have in common: a mixed one is named ``fg_<object>_bg_<background>``."""
    return re.sub(r"^fg_(.*?)_bg_.*", r"\1", Path(key).stem)


def open_counteranimal(folder: Path) -> dict[str, Photos]:
    """Returns ``common`` and ``counter``, from ``[LAION-final/]<ImageNet index> <name>/<either>-<background>/``."""
    root = _inside(folder, "LAION-final")
    wnids = list(imagenet_lineages())
    labels: dict[str, int] = {}
    for name, keys in photos_by_class(root).items():
        index = re.match(r"\d{1,3}(?!\d)", name)
        if not index:
            raise InputError(f"{root / name} is no CounterAnimal class, such as '100 black swan'.")
        labels |= dict.fromkeys(keys, int(index[0]))
    groups = {}
    for group in ("common", "counter"):
        keys = sorted(key for key in labels if key.split("/")[1].lower().startswith(group))
        if not keys:
            raise InputError(f"{root} is not CounterAnimal: it has no photos in folders named <class>/{group}-*.")
        groups[group] = photos_of_files(root, None, wnids, [(key, labels[key]) for key in keys])
    return groups


def _inside(folder: Path, unpacked: str) -> Path:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Unpack the benchmark, and give its {unpacked} folder.")
    return folder / unpacked if unpacked in subfolders(folder) else folder
