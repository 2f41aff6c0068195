"""Errors that a user can mend, the wording that they share, and those for weights or extras that cannot be had."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from typing import Any


class InputError(Exception):
    """Something is wrong with a file, a folder or a setting. The message says what, and how to mend it."""


class NotCovered(InputError):
    """A folder of masks, or a file of groups, has nothing for any of the photos."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Returns the error for a name that is not among ``known``, with the nearest one suggested."""
    known = list(known)
    nearest = get_close_matches(str(name), known, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {some(known, 40)}.")


def counted(count: int, noun: str) -> str:
    """Returns ``1 patch`` or ``2 patches``."""
    ending = "" if count == 1 else "es" if noun.endswith("tch") else "s"
    return f"{count:,} {noun}{ending}"


def some(names: Sequence[str], most: int = 5) -> str:
    """Returns the first few names, and how many more there are."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Returns in words what changed between two nested settings. A name that only one side knows is no change."""
    changes = []
    for name in sorted(before.keys() & now.keys()):
        if isinstance(before[name], Mapping) and isinstance(now[name], Mapping):
            changes += [f"{name}.{change}" for change in differences(before[name], now[name])]
        elif before[name] != now[name]:
            changes.append(f"{name} was {before[name]!r}, now {now[name]!r}")
    return changes


@contextmanager
def fetching(name: str, remedy: str) -> Iterator[None]:
    """Wraps the loading of ``name``. Hubs and their clients fail in many ways; the user's next step is the same."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot load the weights {name!r} ({type(error).__name__}: {cause}). {remedy}") from error


def from_extra(module: str, extra: str, user: str) -> Any:
    """Returns a module that the default install lacks, or raises an error that says how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{user} needs the extra {extra!r} ({error}). In a clone, run: pip install '.[{extra}]'. "
            "See docs/segmentation.md."
        ) from error


def from_hub(model_class: Any, name: str, **arguments: Any) -> Any:
    """Returns a transformers model in float32, without the bar that would give a batch log a line per tensor."""
    from transformers.utils import logging

    logging.disable_progress_bar()
    return model_class.from_pretrained(name, dtype="float32", **arguments)
