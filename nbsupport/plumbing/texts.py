"""Text and YAML as people save them."""

import json
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError, nodes

from nbsupport.plumbing.errors import InputError

MOST_YAML_CHARACTERS = 100_000  # also once its aliases are written out
_MOST_YAML_DEPTH = 20
_TOO_DEEP = f"it is nested more than {_MOST_YAML_DEPTH} levels deep"
_SCALARS = ("timestamp", "int", "float", "bool")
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
        yaml = YAML(typ="safe", pure=True)
        document = yaml.compose(text)
        if document is None:
            return None
        _prepare(document, as_text=_SCALARS if as_typed else ("timestamp",), enclosing=[])
        return json.loads(json.dumps(yaml.constructor.construct_document(document), default=str))
    except RecursionError:
        raise InputError(f"Cannot read {where} as YAML: {_TOO_DEEP}.") from None
    except (YAMLError, ValueError, TypeError, KeyError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", error)
        raise InputError(f"Cannot read {where}{place} as YAML: {problem}.") from None


def _prepare(node: nodes.Node, as_text: tuple[str, ...], enclosing: list[nodes.Node]) -> int:
    """Tags all keys, and the values of the kinds ``as_text``, as text. Returns the length with aliases written out.

    An alias is its anchor's own node, so YAML past the limits is refused before anything large is built.
    """
    if isinstance(node, nodes.ScalarNode):
        if str(node.tag).removeprefix(_TAG) in as_text:
            node.tag = _TAG + "str"
        return max(len(node.value), 1)
    if node in enclosing:
        raise ValueError("an alias stands inside its own anchor")
    if len(enclosing) >= _MOST_YAML_DEPTH:
        raise ValueError(_TOO_DEEP)
    children = [(item, as_text) for item in node.value]
    if isinstance(node, nodes.MappingNode):
        children = [(value, as_text) for _, value in node.value]
        children += [(key, (*_SCALARS, "null")) for key, _ in node.value]
    length = 1
    for child, kinds in children:
        length += _prepare(child, kinds, [*enclosing, node])
        if length > MOST_YAML_CHARACTERS:
            raise ValueError(f"with its aliases written out, it is longer than {MOST_YAML_CHARACTERS:,} characters")
    return length
