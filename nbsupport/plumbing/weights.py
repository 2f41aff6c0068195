"""Loading pretrained weights, and the error for those that cannot be had."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from nbsupport.plumbing.errors import InputError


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
