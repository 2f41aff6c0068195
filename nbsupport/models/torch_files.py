"""Reads the tensors in a file of ``torch.save`` or safetensors. None of the file's code is imported or run."""

import pickle
import re
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.weights import fetching

SAVE_WEIGHTS = "If you trust the file, load it yourself, and save its weights with torch.save(model.state_dict(), ...)."


class _PassedOver(list):
    """Stands in for an object that was saved beside the weights, such as an ``argparse.Namespace`` of settings."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _PlainDictionary:
    """Stands in for a dictionary of another class, since PyTorch puts items only into plain ones."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


def _is_safetensors(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"  # its header is JSON, after eight bytes that give the length


def read_torch_file(path: Path, remedy: str = "Is it a whole file of PyTorch's weights?") -> Any:
    """Returns the file's dictionaries, lists, numbers and tensors, with an empty stand-in for any other object."""
    with fetching(str(path), remedy):
        if _is_safetensors(path):
            return load_file(path)
        stand_ins: Any = [(_stand_in(name), name) for name in _objects_in(path)]
        try:
            with torch.serialization.safe_globals(stand_ins):
                return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise InputError(f"{path} is no file of weights, or needs code to be run. {SAVE_WEIGHTS}") from error


def _objects_in(path: Path) -> list[str]:
    """Returns the names of the classes and functions that unpickling would call."""
    if not zipfile.is_zipfile(path):  # from before PyTorch 1.6, which it cannot list
        return ["argparse.Namespace", "numpy.dtype", "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar"]
    with zipfile.ZipFile(path) as archive:
        if any(name.endswith("/constants.pkl") for name in archive.namelist()):
            raise InputError(
                f"{path} is a TorchScript program. If you trust it, call load_classifier(torch.jit.load(file), "
                "classes=[...], size=224, mean=(...), std=(...))."
            )
    return torch.serialization.get_unsafe_globals_in_checkpoint(path)


def _stand_in(name: str) -> type:
    return _PlainDictionary if re.search(r"(dict|cfgnode|munch)$", name, re.I) else _PassedOver
