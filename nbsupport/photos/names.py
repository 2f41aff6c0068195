"""Class names in words, file names as text, and the WordNet ancestors of ImageNet's classes."""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

from nbsupport.plumbing.errors import InputError, some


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


def plain(name: str) -> str:
    """Returns what the spellings of a name share, which differ in case, underscores or the encoding of accents."""
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").casefold().split())


def as_a_number(name: str) -> str:
    """Returns ``7`` for ``007`` and ``7.0``, which spreadsheets turn into each other. Any other name stays."""
    digits = name.removesuffix(".0")
    return (digits.lstrip("0") or "0") if digits.isdecimal() else name


def words_of(name: str) -> list[str]:
    """Returns the words of a name in lower case, without numbers: ``trainSet_2`` gives ``train`` and ``set``."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def printable(name: object) -> str:
    """Returns a name or path as text that any terminal takes: a byte that is not UTF-8 is spelled like ``\\xe9``."""
    return str(name).encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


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
