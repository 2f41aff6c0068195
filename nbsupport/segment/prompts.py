"""What the detector is asked to find."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from nbsupport.photos.names import as_a_number, class_name, imagenet_lineages, plain
from nbsupport.photos.tables import read_table
from nbsupport.plumbing.checks import checked
from nbsupport.plumbing.errors import InputError, some
from nbsupport.plumbing.files import PathLike

Lineages = Mapping[str, str | Sequence[str]] | PathLike

_NOT_THE_OBJECT = {"side", "front", "rear", "view", "views", "photo", "photos", "image", "images"}  # at a name's end


def class_prompts(
    classes: Sequence[str],
    style: str,
    count: int,
    table: Lineages | None = None,
    object: str | None = None,
    tidy: bool = False,
) -> list[list[str]]:
    """Returns up to ``count`` prompts per class: for it, its parent and its grandparent, as far as these are known.

    ``table`` gives a class's ancestors, nearest first, as a mapping or as a CSV file with the columns ``class`` and
    any of ``name``, ``parent``, ``grandparent`` and ``great_grandparent``. It overrides WordNet.
    ``object`` stands for a table that gives every class this ``name``. ``tidy`` makes words of folders' names.
    """
    if object is not None and table is not None:
        raise InputError("Give either object, which names what to cut out for every class, or prompts, not both.")
    given: dict[str, list[str]] = {}
    if object is not None:
        given = _object_lineages(object, classes)
    elif table is not None:
        given = _given_lineages(table, classes)
    prompts = []
    for name in classes:
        own = _tidy_lineage(name) if tidy else [class_name(name)]
        lineage = given.get(plain(name)) or imagenet_lineages().get(name) or own
        if tidy and lineage[0] == class_name(name):  # a table's row that gives no name has the folder's
            lineage = [own[0], *lineage[1:]]
        generations = range(min(count, len(lineage)))
        prompts.append([_prompt(lineage[generation:], style, tidy) for generation in generations])
    return prompts


def without_parent(prompt: str) -> str:
    """Returns ``a sorrel.`` for ``a sorrel, a type of horse.``"""
    return re.sub(", a type of .*", ".", prompt)


def _tidy_lineage(folder: str) -> Sequence[str]:
    """Returns what a folder's name stands for: ``007.RedFox_side`` gives ``red fox``."""
    if lineage := imagenet_lineages().get(folder[:9]):  # such as n02085620-Chihuahua
        return lineage
    unnumbered = re.sub(r"^\d+[\s._-]+(?=[^\W\d_])", "", folder)
    parted = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])|[_-]", " ", unnumbered)
    words = parted.lower().split() or [folder]
    while len(words) > 1 and words[-1] in _NOT_THE_OBJECT:
        words.pop()
    return [" ".join(words)]


def _object_lineages(object: str, classes: Sequence[str]) -> dict[str, list[str]]:
    """Returns the same lineage for every class: the object's name, without an article or a full stop."""
    words = checked("object", object, str).strip().strip(".").split()
    name = re.sub(r"(?i)^(a|an|the) ", "", " ".join(words))
    if not name:
        raise InputError(f"object is {object!r}, but should say what to cut out, such as 'bird'.")
    return {plain(each): [name] for each in classes}


def _prompt(lineage: Sequence[str], style: str, tidy: bool) -> str:
    name, *ancestors = (class_name(word).lower().rstrip(".") for word in lineage)
    article = "an " if name.startswith(tuple("aeiou")) else "a "
    if tidy and name.endswith("s") and not name.endswith(("ss", "us", "is")):  # a plural, such as roses
        article = ""
    if ancestors and style == "general":
        return f"{article}{name}, a type of {ancestors[0]}."
    return f"{article}{name}."


def _rows(table: Lineages) -> list[tuple[str, list[str]]]:
    """Returns each class of the table with its lineage: its name in words, and then its ancestors."""
    rows = []
    if isinstance(table, Mapping):
        for name, given in table.items():
            ancestors = [given] if isinstance(given, str) else list(given)
            rows.append((str(name), [class_name(str(name)), *ancestors]))
    else:
        columns = ["parent", "grandparent", "great_grandparent"]
        for row in read_table(Path(table), required=["class"], optional=["name", *columns]):
            ancestors = [row[column] for column in columns if row[column]]
            rows.append((row["class"], [row["name"] or class_name(row["class"]), *ancestors]))
    return rows


def _given_lineages(table: Lineages, classes: Sequence[str]) -> dict[str, list[str]]:
    """Returns the table's lineages by plain class name, once it is known to fit the classes."""
    with_zeros = {as_a_number(name): name for name in classes}
    with_zeros |= {name: name for name in classes}
    rows = [(with_zeros.get(name) or with_zeros.get(as_a_number(name), name), each) for name, each in _rows(table)]
    where = "The prompt table" if isinstance(table, Mapping) else str(table)
    lineages: dict[str, list[str]] = {}
    for name, lineage in rows:
        if lineages.setdefault(plain(name), lineage) != lineage:
            raise InputError(f"{where} has two different rows for the class {name!r}. Keep one.")
    known = {plain(name) for name in classes}
    if strangers := [name for name, _ in rows if plain(name) not in known]:
        raise InputError(f"{where} names classes that the photos lack: {some(strangers)}. They have: {some(classes)}.")
    return lineages
