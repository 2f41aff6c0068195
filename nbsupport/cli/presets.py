"""Reads presets: YAML files of a notebook's parameters, perhaps with variants, under a comment that states the cost."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.texts import MOST_YAML_CHARACTERS, parse_yaml, read_text

_MOST_VARIANTS = 1000


@dataclass(frozen=True)
class Variant:
    file: Path
    name: str  # empty for a file without variants
    values: dict[str, Any]
    texts: dict[str, Any]  # the same, with every value as it was typed


def preset_files(path: Path) -> list[Path]:
    """Returns the presets in a folder, in order, or else the file itself."""
    if not path.exists():
        raise InputError(f"There is no {path} in {Path.cwd()}. `nbsupport init` copies the presets into a folder.")
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.glob("[!.]*") if file.suffix.lower() in (".yaml", ".yml"))
    if not files:
        raise InputError(f"{path} holds no .yaml file.")
    return files


def read_params(path: Path, as_typed: bool = False) -> dict[str, Any]:
    """Returns what the preset says. With ``as_typed``, every value stays the text that was typed."""
    text = read_text(path, most_bytes=MOST_YAML_CHARACTERS)
    parameters = parse_yaml(text, path, as_typed) or {}
    if not isinstance(parameters, dict):
        raise InputError(f"{path} should hold lines of the form 'name: value'.")
    return parameters


def read_variants(file: Path) -> list[Variant]:
    """Returns the preset's variants. A file without any has one, whose name is empty."""
    values = _by_variant(file, read_params(file))
    texts = _by_variant(file, read_params(file, as_typed=True))
    return [Variant(file, name, values[name], texts[name]) for name in values]


def stated_cost(file: Path) -> str:
    """Returns the sentence after ``Cost:`` in the comment at the top of the preset, or says that there is none."""
    lines = read_text(file, most_bytes=MOST_YAML_CHARACTERS).strip().splitlines()
    for line in takewhile(lambda line: line.startswith("#"), lines):
        if "Cost:" in line:
            following = line.partition("Cost:")[2].strip()
            return following.partition(". ")[0].removesuffix(".")
    return f"not stated ({file.name} does not open with a comment that has 'Cost: ...')"


def merged(parameters: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the parameters with the changes made. A dictionary adds to a dictionary, and does not replace it."""
    result = dict(parameters)
    for name, change in changes.items():
        if isinstance(change, dict) and isinstance(result.get(name), dict):
            result[name] = merged(result[name], change)
        else:
            result[name] = change
    return result


def _by_variant(file: Path, common: dict[str, Any]) -> dict[str, dict[str, Any]]:
    variants = common.pop("variants", None)
    if variants is None:
        return {"": common}
    is_named = isinstance(variants, dict) and len(variants) > 0
    if not is_named or not all(isinstance(changes, dict | None) for changes in variants.values()):
        raise InputError(f"{file}: variants should give each a name and its changes, as in 'long: {{epochs: 600}}'.")
    if len(variants) > _MOST_VARIANTS:
        raise InputError(f"{file} has {len(variants):,} variants, and the limit is {_MOST_VARIANTS:,}.")
    for name in variants:
        if not re.fullmatch(r"\w[\w .,=+-]*", name):
            raise InputError(f"{file}: the variant {name!r} names a file, so use letters, digits and _ . , = + -.")
    return {name: merged(common, changes or {}) for name, changes in variants.items()}
