"""The one rule for reuse: a stored result is taken only if all that it was made from is the same.

A store's row, a run, a cache, a piece of an audit and a job each name their parts in a call of :func:`identify`.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nbsupport.identity.describing import Describer
from nbsupport.plumbing.files import digest

_HASH = re.compile(r"[0-9a-f]{16}")
_LONGEST_SHOWN = 40


@dataclass(frozen=True)
class Identity:
    """``parts`` is JSON, and is kept beside the result, so that "why was this redone?" has an answer.

    ``unknown`` names values that cannot be compared. An identity that has any equals no other.
    """

    step: str
    parts: dict[str, Any]
    unknown: tuple[str, ...] = ()

    @property
    def digest(self) -> str:
        return digest([self.step, self.parts])

    def changed_parts(self, earlier: Mapping[str, Any]) -> set[str]:
        """Returns the names of the parts that differ from those of an earlier result."""
        return {name for name in {*earlier, *self.parts} if earlier.get(name) != self.parts.get(name)}

    def changes(self, earlier: Mapping[str, Any]) -> list[str]:
        """Returns the differences from the parts of an earlier result, in words: ``recipe.epochs was 20, now 30``."""
        return _changes(earlier, self.parts, prefix="")


def identify(step: str, version: int = 1, **parts: Any) -> Identity:
    """Returns the identity of what ``step`` makes from ``parts``. Raise ``version`` when a correction changes that.

    A part is anything that :class:`Describer` takes. One that is None is left out, as is a setting at its default, so
    that a later release can add either without orphaning a result.
    """
    describer = Describer()
    described = {name: describer.describe(value) for name, value in parts.items() if value is not None}
    return Identity(step, {**described, "version": version}, tuple(describer.unknown))


def _changes(earlier: Mapping[str, Any], now: Mapping[str, Any], prefix: str) -> list[str]:
    changes = []
    for name in sorted({*earlier, *now}):
        before = earlier.get(name, ...)
        after = now.get(name, ...)
        if before == after:
            continue
        if isinstance(before, Mapping) and isinstance(after, Mapping):
            changes += _changes(before, after, prefix=f"{prefix}{name}.")
        elif _is_readable(before) and _is_readable(after):
            changes.append(f"{prefix}{name} was {_shown(before)}, now {_shown(after)}")
        else:
            changes.append(f"{prefix}{name} changed")
    return changes


def _is_readable(value: Any) -> bool:
    text = _shown(value)
    return len(text) <= _LONGEST_SHOWN and not _HASH.search(text)


def _shown(value: Any) -> str:
    return "the default" if value is ... else repr(value)
