"""Weights as people save them: under any entry of a ``.pth`` or ``.ckpt`` file, behind any prefix."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torchvision import models

from nbsupport.models.classifier import Classifier
from nbsupport.models.timm_models import from_timm
from nbsupport.models.torch_files import SAVE_WEIGHTS, read_torch_file
from nbsupport.models.torchvision_models import from_torchvision
from nbsupport.plumbing.errors import InputError, some, unknown_name

Weights = dict[str, Tensor]
_AVERAGE = re.compile(r"(?<![a-z])(model)?ema", re.I)
_BUILD_IT = "build the network as it was trained, and call load_classifier(file, architecture=that_module, ...)"


def from_state_dict(
    path: Path, architecture: str, size: int | None, arguments: dict[str, Any], entry: str | None
) -> Classifier:
    """Returns timm's or else torchvision's model of that name, with the file's weights, outputs and channels."""
    saved = _read(path)
    misfits = []
    for build in _builders(architecture, size, arguments):
        model = build({})
        if found := _find(saved, model.network):
            break
        misfits.append(_misfit(saved, model.network))
    else:
        raise _does_not_fit(path, architecture, misfits[0])
    if hasattr(model.network, "transform_input") or architecture == "inception_v3":  # whose weights also fit timm's
        raise InputError(
            f"{path} does not say whether {architecture} had torchvision's transform_input. So {_BUILD_IT}. "
            "If it is timm's Inception, give inception_v3.tv_in1k as the architecture."
        )
    weights = _choose(found, saved, path, entry)
    if shape := _other_shape(model.network, weights):
        model = build(shape)
    _load(model.network, weights, path, architecture)
    return model


def fill_from_file(network: nn.Module, path: Path, entry: str | None) -> None:
    """Puts the file's weights into a user's own network."""
    saved, name = _read(path), type(network).__name__
    found = _find(saved, network)
    if not found:
        raise _does_not_fit(path, name, _misfit(saved, network))
    _load(network, _choose(found, saved, path, entry), path, name)


def _builders(name: str, size: int | None, arguments: dict[str, Any]) -> list[Callable[[dict[str, int]], Classifier]]:
    """Returns a way to build it for each library that knows the name. An unknown one is left to timm to refuse."""

    def by_timm(shape: dict[str, int]) -> Classifier:
        return from_timm(name, False, None, size, arguments | shape)

    def by_torchvision(shape: dict[str, int]) -> Classifier:
        return from_torchvision(name.removeprefix("torchvision:"), False, arguments | shape)

    if name.startswith("torchvision:"):
        return [by_torchvision]
    if name not in models.list_models(module=models):
        return [by_timm]
    return [by_timm, by_torchvision] if timm.is_model(name) else [by_torchvision]


def _read(path: Path) -> dict[str, Weights]:
    """Returns each dictionary of tensors in the file, by the entries that lead to it."""
    saved = dict(_dictionaries(read_torch_file(path)))
    if not saved:
        raise InputError(f"{path} holds no state_dict. A whole pickled model is code, and is not run. {SAVE_WEIGHTS}")
    return saved


def _dictionaries(content: Any, place: str = "", depth: int = 3) -> Iterator[tuple[str, Weights]]:
    if not isinstance(content, Mapping) or not depth:
        return
    named = {name: value for name, value in content.items() if isinstance(name, str)}
    if weights := {name: value for name, value in named.items() if isinstance(value, Tensor)}:
        yield place, weights
    for name, value in named.items():
        yield from _dictionaries(value, f"{place}{name}/", depth - 1)


def _plain(name: str) -> str:
    """Returns a tensor's name without what ``torch.compile`` adds to it."""
    return name.replace("_orig_mod.", "")


def _names(weights: Mapping[str, Any]) -> set[str]:
    """Returns the names that must agree. Old files lack batch norm's counter, which changes no answer."""
    return {_plain(name) for name in weights if not name.endswith("num_batches_tracked")}


def _behind_prefixes(saved: Mapping[str, Weights], network: nn.Module) -> Iterator[tuple[tuple[str, str], Weights]]:
    """Yields the tensors behind each place and prefix at which the network's first one is found."""
    first = _plain(next(iter(network.state_dict()), ""))
    for place, weights in saved.items():
        plain = {_plain(name): tensor for name, tensor in weights.items()}
        for prefix in [name.removesuffix(first) for name in plain if f".{name}".endswith(f".{first}")]:
            yield (place, prefix), {name.removeprefix(prefix): plain[name] for name in plain if name.startswith(prefix)}


def _find(saved: Mapping[str, Weights], network: nn.Module) -> dict[tuple[str, str], Weights]:
    """Returns the sets of tensors that have just the network's names, by their place and prefix."""
    wanted = _names(network.state_dict())
    return {where: weights for where, weights in _behind_prefixes(saved, network) if _names(weights) == wanted}


def _choose(
    found: Mapping[tuple[str, str], Weights], saved: Mapping[str, Weights], path: Path, entry: str | None
) -> Weights:
    """Returns the set that ``entry`` names, or else the only one that is no moving average."""
    sets = {place + prefix or "/": weights for (place, prefix), weights in found.items()}
    if entry is not None:
        if entry not in sets:
            raise unknown_name("entry", entry, sets)
        return sets[entry]
    trained = [name for name in sets if not _AVERAGE.search(name)] or list(sets)
    first = sets[trained[0]]
    if any(not torch.equal(first[key], sets[name][key]) for name in trained for key in _names(first)):
        raise InputError(f"{path} has several sets of weights: {some(trained)}. Name one with entry= (--entry).")
    for place in {place for place, _ in found}:
        prefixes = tuple(prefix for its_place, prefix in found if its_place == place)
        layers = [name for name, tensor in saved[place].items() if tensor.ndim > 1]
        if others := [name for name in layers if not _plain(name).startswith(prefixes)]:
            raise InputError(
                f"{path} has {some(others, 3)} beside the network. If its answers depend on that, {_BUILD_IT}. "
                f"If not, give entry={trained[0]!r} (--entry)."
            )
    if averages := [name for name in sets if name not in trained]:
        print(f"In {path}, {trained[0]} is read. For its moving average, give entry={averages[0]!r} (--entry).")
    return first


def _other_shape(network: nn.Module, weights: Weights) -> dict[str, int]:
    """Returns the arguments that give a network as many outputs and input channels as the weights have."""
    shape = {}
    for name, built in network.named_parameters():
        saved = weights[name]
        if built.ndim == saved.ndim == 4 and (built.shape[1], saved.shape[1]) == (3, 1):
            shape["in_chans"] = 1
        elif built.ndim > 1 and built.shape[1:] == saved.shape[1:] and len(built) != len(saved):
            shape["num_classes"] = len(saved)
    return shape


def _load(network: nn.Module, weights: Weights, path: Path, name: str) -> None:
    try:
        network.load_state_dict({key: weights.get(_plain(key), own) for key, own in network.state_dict().items()})
    except RuntimeError as error:
        raise _does_not_fit(path, name, str(error).split("\n\t")[1].removesuffix(".")) from error


def _misfit(saved: Mapping[str, Weights], network: nn.Module) -> str:
    """Returns in words how the nearest set of tensors differs from the network's."""
    wanted = _names(network.state_dict())
    sets = [weights for _, weights in _behind_prefixes(saved, network)] or saved.values()
    nearest = min(map(_names, sets), key=lambda names: len(names ^ wanted))
    parts = {"lacks": sorted(wanted - nearest), "also has": sorted(nearest - wanted)}
    return "it " + ", and ".join(f"{verb} {some(names, 3)}" for verb, names in parts.items() if names)


def _does_not_fit(path: Path, name: str, cause: str) -> InputError:
    return InputError(f"{path} does not fit {name}: {cause}. Name another architecture or size, or {_BUILD_IT}.")
