"""Reads the tensors in a file of ``torch.save`` or safetensors. None of the file's code is imported or run."""

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import torch
from safetensors.torch import load_file
from torch._utils import IMPORT_MAPPING, NAME_MAPPING

from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.weights import fetching

SAVE_WEIGHTS = "If you trust the file, load it yourself, and save its weights with torch.save(model.state_dict(), ...)."


class _PassedOver(list):
    """Stands in for an object that was saved beside the weights, such as an ``argparse.Namespace`` of settings."""

    __hash__ = object.__hash__  # type: ignore[assignment]  # it may be a dictionary's key

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _PlainDictionary:
    """Stands in for a dictionary of another class, since PyTorch puts items only into plain ones."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


class _Survey(pickle.Unpickler):
    """Reads a pickle with a dummy for every class and function in it, to learn which stand-in each one needs."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.stand_ins: dict[str, type] = {}

    def find_class(self, module: str, name: str) -> type:
        as_in_python_3 = NAME_MAPPING.get((module, name), (IMPORT_MAPPING.get(module, module), name))
        full_name, stand_ins = ".".join(as_in_python_3), self.stand_ins
        stand_ins.setdefault(full_name, _PassedOver)

        class Dummy(_PassedOver):
            def __setitem__(self, key: Any, value: Any) -> None:
                stand_ins[full_name] = _PlainDictionary

        return Dummy

    def persistent_load(self, storage: Any) -> None:
        """Leaves a tensor's values unread."""


def _is_safetensors(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"  # its header is JSON, after eight bytes that give the length


def read_torch_file(path: Path, remedy: str = "Is it a whole file of PyTorch's weights?") -> Any:
    """Returns the file's dictionaries, lists, numbers and tensors, with an empty stand-in for any other object."""
    with fetching(str(path), remedy):
        if _is_safetensors(path):
            return load_file(path)
        try:
            stand_ins: Any = [(stand_in, name) for name, stand_in in _stand_ins(path).items()]
            with torch.serialization.safe_globals(stand_ins):  # what PyTorch itself allows takes precedence
                return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise InputError(f"{path} is no file of weights, or needs code to be run. {SAVE_WEIGHTS}") from error


def _stand_ins(path: Path) -> dict[str, type]:
    """Returns a stand-in for each class and function that unpickling would call, by its name."""
    if not zipfile.is_zipfile(path):  # from before PyTorch 1.6: three pickles about the file, and then its content
        with path.open("rb") as file:
            return [_surveyed(file) for _ in range(4)][-1]
    with zipfile.ZipFile(path) as archive:
        members = {name.partition("/")[2]: name for name in archive.namelist()}
        if "constants.pkl" in members:
            raise InputError(
                f"{path} is a TorchScript program. If you trust it, call load_classifier(torch.jit.load(file), "
                "classes=[...], size=224, mean=(...), std=(...))."
            )
        if "data.pkl" not in members:
            raise InputError(f"{path} is an archive, and no file of PyTorch's weights. If it holds one, unpack it.")
        with archive.open(members["data.pkl"]) as member:
            return _surveyed(member)


def _surveyed(file: IO[bytes]) -> dict[str, type]:
    survey = _Survey(file)
    survey.load()
    return survey.stand_ins
