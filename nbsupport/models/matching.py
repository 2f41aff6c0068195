"""Finds a data set's classes among a model's outputs: by WordNet id or by name, never by position."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from nbsupport.photos.names import class_name
from nbsupport.plumbing.errors import InputError, some


def find_outputs(classes: Sequence[str], outputs: Sequence[str]) -> list[int | None]:
    """Returns for each class the only output of the same name, or else with the same words, or else None."""
    by_name, by_words = defaultdict(list), defaultdict(list)
    for index, name in enumerate(outputs):
        by_name[name].append(index)
        by_words[class_name(name).casefold()].append(index)

    indices: list[int | None] = []
    for name in classes:
        namesakes = by_name[name] or by_words[class_name(name).casefold()]
        indices.append(namesakes[0] if len(namesakes) == 1 else None)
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
    uses = Counter(indices)
    if sharing := [name for name, index in zip(classes, indices, strict=True) if uses[index] > 1]:
        raise InputError(f"{model} has one output for several of the classes {some(sharing)}. Merge or rename them.")
    return [index for index in indices if index is not None]
