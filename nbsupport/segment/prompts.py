"""What the detector is asked to find."""

import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

from nbsupport.photos.names import class_name, imagenet_lineages
from nbsupport.plumbing.errors import InputError, some
from nbsupport.plumbing.files import PathLike
from nbsupport.plumbing.tables import read_table

Lineages = Mapping[str, str | Sequence[str]] | PathLike


def class_prompts(classes: Sequence[str], style: str, count: int, table: Lineages | None = None) -> list[list[str]]:
    """Up to ``count`` prompts per class: for the class, its parent and its grandparent, as far as these are known.

    ``table`` gives a class's ancestors, nearest first, as a mapping or as a CSV file with the columns ``class`` and
    any of ``name``, ``parent``, ``grandparent`` and ``great_grandparent``. It overrides WordNet.
    """
    own = {} if table is None else _own_lineages(table, classes)
    lineages = [own.get(_plain(c)) or imagenet_lineages().get(c) or [class_name(c)] for c in classes]
    return [[_prompt(lineage[step:], style) for step in range(min(count, len(lineage)))] for lineage in lineages]


def _prompt(lineage: Sequence[str], style: str) -> str:
    name, *ancestors = (class_name(word).lower().rstrip(".") for word in lineage)
    article = "an" if name.startswith(tuple("aeiou")) else "a"
    return f"{article} {name}, a type of {ancestors[0]}." if ancestors and style == "general" else f"{article} {name}."


def _plain(name: str) -> str:
    """A class as typed in a table need not match its folder in case, underscores or the encoding of accents."""
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").casefold().split())


def _own_lineages(table: Lineages, classes: Sequence[str]) -> dict[str, list[str]]:
    if isinstance(table, Mapping):
        rows = [(str(c), [class_name(str(c)), *([a] if isinstance(a, str) else a)]) for c, a in table.items()]
    else:
        ancestors = ["parent", "grandparent", "great_grandparent"]
        rows = [
            (row["class"], [row["name"] or class_name(row["class"]), *filter(None, (row[a] for a in ancestors))])
            for row in read_table(Path(table), required=["class"], optional=["name", *ancestors])
        ]
    where = "The prompt table" if isinstance(table, Mapping) else str(table)
    lineages: dict[str, list[str]] = {}
    for name, lineage in rows:
        if lineages.setdefault(_plain(name), lineage) != lineage:
            raise InputError(f"{where} has two different rows for the class {name!r}. Keep one.")
    known = {_plain(name) for name in classes}
    if strangers := [name for name, _ in rows if _plain(name) not in known]:
        raise InputError(f"{where} names classes that the photos lack: {some(strangers)}. They have: {some(classes)}.")
    return lineages
