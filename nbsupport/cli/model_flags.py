"""The flags that say what a model's file does not. All commands that take a model share them."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nbsupport.plumbing.errors import InputError

if TYPE_CHECKING:
    from nbsupport.models import Classifier

_PASSED_ON = ("architecture", "entry", "size", "mean", "std", "crop_fraction", "squash", "interpolation")


def add_model_flags(command: argparse.ArgumentParser) -> None:
    flags = command.add_argument_group("what a model's file does not say")
    flags.add_argument("--architecture", metavar="NAME", help="of a file of weights, as timm or torchvision calls it")
    flags.add_argument("--entry", metavar="NAME", help="which set of weights, if the file has several")
    flags.add_argument(
        "--classes", nargs="+", metavar="NAME", help="in the order of the outputs; or a file with one on each line"
    )
    flags.add_argument("--size", type=int, metavar="PIXELS", help="the side of its input")
    flags.add_argument("--mean", nargs="+", type=float, metavar="X", help="of its normalisation: one value, or RGB")
    flags.add_argument("--std", nargs="+", type=float, metavar="X", help="likewise")
    flags.add_argument("--crop-fraction", type=float, metavar="X", help="0.875 for a crop of 224 from 256")
    flags.add_argument("--squash", action=argparse.BooleanOptionalAction, help="resize both sides, not the short one")
    flags.add_argument("--interpolation", metavar="NAME", help="nearest, bilinear, bicubic or lanczos")


def flagged_model(name: str, arguments: argparse.Namespace) -> "Classifier":
    """Returns the named model, as the flags describe it."""
    from nbsupport.models import load_classifier

    return load_classifier(name, **model_options(arguments))


def model_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns the flags that were given, as keywords of :func:`load_classifier`."""
    options = {flag: vars(arguments)[flag] for flag in _PASSED_ON} | {"classes": _classes(arguments.classes)}
    return {name: value for name, value in options.items() if value is not None}


def _classes(words: list[str] | None) -> list[str] | str | None:
    """Returns the names that were typed. One word is ``imagenet``, a file of names, or names between commas."""
    from nbsupport.plumbing.texts import read_text

    if words is None or len(words) > 1:
        return words
    (word,) = words
    if word == "imagenet":
        return word
    names = read_text(Path(word)).splitlines() if Path(word).suffix == ".txt" else word.split(",")
    names = [name.strip() for name in names if name.strip()]
    if len(names) < 2:
        raise InputError(f"--classes is {word!r}, but should be several names, or a .txt file with one on each line.")
    return names
