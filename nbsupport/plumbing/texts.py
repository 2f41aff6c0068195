"""Text and YAML as people save them."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError, events, nodes

from nbsupport.plumbing.errors import InputError

MOST_YAML_CHARACTERS = 100_000  # also once its aliases are written out
_MOST_YAML_DEPTH = 20
_TAG = "tag:yaml.org,2002:"


def read_text(path: Path, most_bytes: int | None = None) -> str:
    """Returns the text of a file in UTF-8 or UTF-16. A file longer than ``most_bytes`` is refused."""
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(None if most_bytes is None else most_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if most_bytes is not None and len(content) > most_bytes:
        raise InputError(f"{path} is too large: the limit is {most_bytes:,} bytes.")
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not encoded as UTF-8. Save it as UTF-8: in Excel, as 'CSV UTF-8'.") from None


def check_utf8(name: str, text: str) -> None:
    """Refuses a path or word with bytes that are not UTF-8, which a notebook cannot hold."""
    if re.search("[\ud800-\udfff]", text):
        shown = ascii(text).replace(r"\udc", r"\x")
        raise InputError(f"{name} is {shown}, which is not UTF-8, so a notebook cannot hold it. Rename it.")


def parse_yaml(text: str, where: object, as_typed: bool = False) -> Any:
    """Returns what the text says in YAML 1.2, in which ``1e-4`` is a number and a key may not occur twice.

    Keys and dates stay text, as they were typed. With ``as_typed``, so does every value but ``null``.
    """
    if len(text) > MOST_YAML_CHARACTERS:
        raise InputError(f"Cannot read {where}: it is longer than {MOST_YAML_CHARACTERS:,} characters.")
    # Pasted from a page or a chat, indentation and the space after a colon are often no-break spaces.
    text = re.sub(r"(?m)(^|:)[ \xa0]+", lambda spaces: spaces[0].replace("\xa0", " "), text)
    try:
        _check_extent(text)
        yaml = YAML(typ="safe", pure=True)
        document = yaml.compose(text)
        if document is None:
            return None
        _mark_text(document, kinds=("timestamp", "int", "float", "bool") if as_typed else ("timestamp",))
        return json.loads(json.dumps(yaml.constructor.construct_document(document), default=str))
    except (YAMLError, ValueError, TypeError, KeyError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", error)
        raise InputError(f"Cannot read {where}{place} as YAML: {problem}.") from None


@dataclass
class _Extent:
    """How long and how deep a value is with its aliases written out."""

    characters: int = 1
    depth: int = 0
    complete: bool = True


def _check_extent(text: str) -> None:
    """Raises a ``ValueError`` for YAML past the limits. It only counts, so it builds nothing large."""
    anchored: dict[str, _Extent] = {}
    enclosing = [_Extent()]  # the document, and the lists and mappings that are open
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, events.CollectionStartEvent):
            anchored[event.anchor] = _Extent(depth=1, complete=False)
            enclosing.append(anchored[event.anchor])
            value = _Extent(characters=0)
        elif isinstance(event, events.CollectionEndEvent):
            value = enclosing.pop()
            value.complete = True
        elif isinstance(event, events.ScalarEvent):
            value = anchored[event.anchor] = _Extent(characters=max(len(event.value), 1))
        elif isinstance(event, events.AliasEvent):
            value = anchored.get(event.anchor, _Extent())  # the composer names an alias without an anchor
        else:
            continue
        if not value.complete:
            raise ValueError("an alias stands inside its own anchor")
        parent = enclosing[-1]
        parent.characters += value.characters
        parent.depth = max(parent.depth, value.depth + 1)
        if parent.characters > MOST_YAML_CHARACTERS:
            raise ValueError(f"with its aliases written out, it is longer than {MOST_YAML_CHARACTERS:,} characters")
        if len(enclosing) - 1 + value.depth > _MOST_YAML_DEPTH:
            raise ValueError(f"it is nested more than {_MOST_YAML_DEPTH} levels deep")


def _mark_text(node: nodes.Node, kinds: tuple[str, ...]) -> None:
    """Tags all keys, and the values of these kinds, as text."""
    if isinstance(node, nodes.MappingNode):
        for key, value in node.value:
            _mark_text(key, kinds=("timestamp", "int", "float", "bool", "null"))
            _mark_text(value, kinds)
    elif isinstance(node, nodes.SequenceNode):
        for item in node.value:
            _mark_text(item, kinds)
    elif str(node.tag).removeprefix(_TAG) in kinds:
        node.tag = _TAG + "str"
