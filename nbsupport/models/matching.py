"""Finds a data set's classes among a model's outputs: by WordNet id or by name, never by position."""

from collections import defaultdict
from collections.abc import Sequence

from nbsupport.photos.names import class_name
from nbsupport.plumbing.errors import InputError, some


def find_outputs(classes: Sequence[str], outputs: Sequence[str]) -> list[int | None]:
    """Returns for each class the output of the same name, or else the only one with the same words, or else None."""
    by_name = {name: index for index, name in enumerate(outputs)}
    by_words = defaultdict(list)
    for index, name in enumerate(outputs):
        by_words[class_name(name).casefold()].append(index)

    indices: list[int | None] = []
    for name in classes:
        namesakes = by_words[class_name(name).casefold()]
        indices.append(by_name.get(name, namesakes[0] if len(namesakes) == 1 else None))
    return indices


def match_outputs(classes: Sequence[str], outputs: Sequence[str], model: str) -> list[int]:
    """Returns each class's output, or raises an error that names the classes which the model lacks."""
    indices = find_outputs(classes, outputs)
    unknown = [name for name, index in zip(classes, indices, strict=True) if index is None]
    if unknown:
        raise InputError(
            f"{model} has no output, or several, for the classes {some(unknown)}. Its classes are {some(outputs)}. "
            "Name the class folders as the model does (for ImageNet, by WordNet id), or use a model trained on them."
        )
    return [index for index in indices if index is not None]
