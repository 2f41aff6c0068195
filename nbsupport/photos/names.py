"""What names mean: ImageNet's classes, the spellings of one class, and the words for a split."""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

from nbsupport.plumbing.errors import InputError, some

SPLITS = dict.fromkeys(["train", "training", "trn"], "train")
SPLITS |= dict.fromkeys(["val", "valid", "validation", "validate", "validating", "dev", "development"], "val")
SPLITS |= dict.fromkeys(["test", "testing", "tst"], "test")
SPLITS |= dict.fromkeys(["eval", "evaluation", "holdout"], "eval")  # val, or test if there is another val
# Words that say what a folder holds, and so name neither a class nor a data set.
PHOTO_WORDS = ("images", "image", "imgs", "img", "photos", "pictures", "pics", "jpegimages", "jpg", "data", "files")
_FILLERS = ("set", "sets", "dataset", "split", "dir", "folder", *PHOTO_WORDS)


@cache
def imagenet_lineages() -> dict[str, tuple[str, ...]]:
    """Returns each WordNet id's name, parent, grandparent and great-grandparent, in ImageNet-1k's label order."""
    return {wnid: tuple(names) for wnid, *names, _ in _table()}


@cache
def imagenet_groups() -> dict[str, str]:
    """Returns each WordNet id's most general ancestor that has at most 250 ImageNet classes, such as mammal."""
    return {wnid: group for wnid, *_, group in _table()}


def _table() -> list[list[str]]:
    lines = files("nbsupport.photos").joinpath("imagenet.tsv").read_text(encoding="utf-8").splitlines()
    return list(csv.reader(lines[1:], delimiter="\t"))


def class_name(name: str) -> str:
    """Returns a class in words: ``n02389026`` gives ``sorrel``, and ``golden_retriever`` gives ``golden retriever``."""
    lineage = imagenet_lineages().get(name)
    return lineage[0] if lineage else " ".join(name.replace("_", " ").split())


def printable(name: object) -> str:
    """Returns a name or path as text that any terminal takes: a byte that is not UTF-8 is spelled like ``\\xe9``."""
    return str(name).encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def composed(name: str) -> str:
    """Returns the name with each accent and its letter as one character."""
    return unicodedata.normalize("NFC", name)


def plain(name: str) -> str:
    """Returns what the spellings of a name share, which differ in case, underscores or the encoding of accents."""
    return " ".join(composed(name).replace("_", " ").casefold().split())


def as_a_number(name: str) -> str:
    """Returns ``7`` for ``007`` and ``7.0``, which spreadsheets turn into each other. Any other name stays."""
    digits = name.removesuffix(".0")
    return (digits.lstrip("0") or "0") if digits.isdecimal() else name


def check_spellings(names: Iterable[str], what: str) -> None:
    """Refuses names such as ``Cat`` and ``cat``, which are most often one class or group that was typed in two ways."""
    spellings = defaultdict(list)
    for name in sorted(set(names)):
        spellings[as_a_number(plain(name))].append(repr(name))
    if alike := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
        raise InputError(
            f"{printable(what)} differ only in case or spelling: {some(alike)}. Spell them alike if they are one, "
            "and else give them other names."
        )


def words_of(name: str) -> list[str]:
    """Returns the words of a name in lower case, without numbers: ``trainSet_2`` gives ``train`` and ``set``."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_in(name: str) -> str | None:
    """Returns the split of which a name holds a word, as ``seg_train`` and ``ValSet`` do, or None."""
    splits = {_split_of_word(word) for word in words_of(name)} - {None}
    return splits.pop() if len(splits) == 1 else None


def _split_of_word(word: str) -> str | None:
    return next((SPLITS[stem] for filler in ("", *_FILLERS) if (stem := word.removesuffix(filler)) in SPLITS), None)


def other_words(name: str) -> list[str]:
    """Returns the words of a name that say more than its split: ``seg`` for ``seg_train_set``."""
    return [word for word in words_of(name) if word not in _FILLERS and not _split_of_word(word)]


def is_only_a_split(name: str) -> bool:
    """Returns whether a name says no more than its split, unlike ``bullet_train``."""
    return split_in(name) is not None and not other_words(name)


def names_no_class(name: str) -> bool:
    """Returns whether a folder has a name like ``images`` or ``train``, which is seldom a class's."""
    return name.lower() in PHOTO_WORDS or is_only_a_split(name)


def settled(splits: Iterable[str | None]) -> dict[str | None, str | None]:
    """Returns what each of these splits counts as. ``eval`` takes the place that is free."""
    meaning = {split: split for split in splits}
    if "eval" in meaning:
        meaning["eval"] = "test" if "val" in meaning else "val"
    return meaning
