"""Finds a data set's classes among a model's outputs: by WordNet id or by name, never by position."""

from collections import defaultdict
from collections.abc import Sequence

from nbsupport.photos.names import class_name
from nbsupport.plumbing.errors import InputError, some


def find_outputs(classes: Sequence[str], outputs: Sequence[str]) -> list[int | None]:
    """For each class, the output of the same name; failing that, the only output with the same words."""
    exact = {name: index for index, name in enumerate(outputs)}
    by_words = defaultdict(list)
    for index, name in enumerate(outputs):
        by_words[class_name(name).casefold()].append(index)
    found: list[int | None] = []
    for name in classes:
        namesakes = by_words[class_name(name).casefold()]
        found.append(exact.get(name, namesakes[0] if len(namesakes) == 1 else None))
    return found


def match_outputs(classes: Sequence[str], outputs: Sequence[str], model: str) -> list[int]:
    found = find_outputs(classes, outputs)
    if strangers := [name for name, index in zip(classes, found, strict=True) if index is None]:
        raise InputError(
            f"{model} has no output, or several, for the classes {some(strangers)}. Its classes are {some(outputs)}. "
            "Name the class folders as the model does (for ImageNet, by WordNet id), or use a model trained on them."
        )
    return [index for index in found if index is not None]
