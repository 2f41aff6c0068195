"""Recognises splits under the names that people give them."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from nbsupport.photos.folders import subfolders
from nbsupport.photos.names import words_of
from nbsupport.plumbing.errors import InputError

SPLITS = dict.fromkeys(["train", "training", "trn"], "train")
SPLITS |= dict.fromkeys(["val", "valid", "validation", "validate", "validating", "dev", "development"], "val")
SPLITS |= dict.fromkeys(["test", "testing", "tst"], "test")
SPLITS |= dict.fromkeys(["eval", "evaluation", "holdout"], "eval")  # val, or test if there is another val
_BOTH = ("trainval", "trainvalid", "trainvalidation")  # train, of which val is then held out

# Words that say what a folder holds, and so name neither a class nor a data set.
PHOTO_WORDS = ("images", "image", "imgs", "img", "photos", "pictures", "pics", "jpegimages", "jpg", "data", "files")
_FILLERS = ("set", "sets", "dataset", "split", "dir", "folder", *PHOTO_WORDS)
_MOST_BESIDE_A_WRAPPER = 10  # more folders are classes


def split_in(name: str) -> str | None:
    """Returns the split of which a name holds a word, as ``seg_train`` and ``ValSet`` do, or None."""
    splits = {_split_of_word(word) for word in words_of(name)} - {None}
    return splits.pop() if len(splits) == 1 else None


def _split_of_word(word: str) -> str | None:
    return next((SPLITS[stem] for filler in ("", *_FILLERS) if (stem := word.removesuffix(filler)) in SPLITS), None)


def _other_words(name: str) -> list[str]:
    return [word for word in words_of(name) if word not in _FILLERS and not _split_of_word(word)]


def is_only_a_split(name: str) -> bool:
    """Returns whether a name says no more than its split, unlike ``bullet_train``."""
    return split_in(name) is not None and not _other_words(name)


def settled(splits: Iterable[str | None]) -> dict[str | None, str | None]:
    """Returns what each of these splits counts as. ``eval`` takes the place that is free."""
    meaning = {split: split for split in splits}
    if "eval" in meaning:
        meaning["eval"] = "test" if "val" in meaning else "val"
    return meaning


def split_folders(root: Path) -> dict[str, Path]:
    """Returns each split's folder in ``root``, or nothing if its folders are classes (of railway trains, say)."""
    folders = subfolders(root)
    named = {name: split for name in folders if (split := split_in(name))}
    if "train" not in named.values():
        named |= {name: "train" for name in folders if "".join(words_of(name)) in _BOTH}
    with_classes = {name for name in named if _has_class_folders(root / name)}

    def has_a_partner(name: str) -> bool:
        return any(named[other] != named[name] and _other_words(other) == _other_words(name) for other in named)

    sure = [name for name in named if is_only_a_split(name) or has_a_partner(name)]
    if len({named[name] for name in sure}) < 2 and with_classes.isdisjoint(sure) and sure != folders:
        return {}
    names_of = defaultdict(list)
    meaning = settled(named.values())
    for name in sorted({*sure, *with_classes}):
        names_of[str(meaning[named[name]])].append(name)
    return {split: root / _plainest(root, split, names_of[split]) for split in SPLITS.values() if split in names_of}


def wrapper_of_splits(root: Path) -> str | None:
    """Returns the one folder in ``root`` that leads to training's class folders and another split, if there is that."""

    def leads_to_splits(folder: Path) -> bool:
        while len(inside := subfolders(folder)) == 1:
            folder /= inside[0]
        splits = split_folders(folder)
        return len(splits) > 1 and "train" in splits and len(subfolders(splits["train"])) > 1

    folders = subfolders(root)
    if len(folders) > _MOST_BESIDE_A_WRAPPER or any(split_in(name) == "train" for name in folders):
        return None
    wrappers = [name for name in folders if leads_to_splits(root / name)]
    return wrappers[0] if len(wrappers) == 1 else None


def _has_class_folders(folder: Path) -> bool:
    return any(name.lower() not in PHOTO_WORDS or subfolders(folder / name) for name in subfolders(folder))


def _plainest(root: Path, split: str, names: list[str]) -> str:
    """Returns ``train`` rather than ``train_2``, and that rather than ``train_masks``."""
    ranks = {name: (SPLITS.get(name.lower()) != split, len(_other_words(name))) for name in names}
    best = [name for name in names if ranks[name] == min(ranks.values())]
    if len(best) > 1:
        raise InputError(f"In {root}, each of {', '.join(best)} could be the {split} split. Rename or merge them.")
    return best[0]
