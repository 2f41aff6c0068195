"""Weights as people save them: in a ``.pth``, ``.ckpt`` or safetensors file, under any entry, behind any prefix.

None of a file's code is imported or run.
"""

import math
import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any

import timm
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch._utils import IMPORT_MAPPING, NAME_MAPPING
from torchvision import models

from nbsupport.models.classifier import Classifier
from nbsupport.models.other_libraries import from_torchvision
from nbsupport.models.timm_models import from_timm
from nbsupport.plumbing.errors import InputError, fetching, some, unknown_name

Weights = dict[str, Tensor]
Saved = dict[str, Weights]  # a file's dictionaries of tensors, by the entries that lead to them: "state_dict/"

_AVERAGE = re.compile(r"(?<![a-z])(model)?ema", re.I)
_BUILD_IT = "build the network as it was trained, and call load_classifier(file, architecture=that_module, ...)"
_SAVE_IT = "If you trust the file, load it yourself, and save its weights with torch.save(model.state_dict(), ...)."
_DOWNLOAD_IT = "Download the file from the method's own repository, and give its path after the colon."


def from_state_dict(
    path: Path, architecture: str, arguments: dict[str, Any], size: int | None, entry: str | None
) -> Classifier:
    """Returns timm's or else torchvision's model of that name, with the file's weights, outputs and channels."""
    saved = read_weights(path)
    for build in _builders(architecture, size):
        model = build(arguments)
        if _fitting_sets(saved, model.network):
            break
    weights = _choose(saved, model.network, path, architecture, entry)
    if hasattr(model.network, "transform_input") or architecture == "inception_v3":  # whose weights also fit timm's
        raise InputError(
            f"{path} does not say whether {architecture} had torchvision's transform_input. So {_BUILD_IT}. "
            "If it is timm's Inception, give inception_v3.tv_in1k as the architecture."
        )
    if shape := _other_shape(model.network, weights):
        model = build(arguments | shape)
    fill(model.network, {"": weights}, path, architecture)
    return model


def _builders(name: str, size: int | None) -> list[Callable[[dict[str, Any]], Classifier]]:
    """Returns a way to build it for each library that knows the name. An unknown one is left to timm to refuse."""
    by_timm = partial(from_timm, name, size=size)
    by_torchvision = partial(from_torchvision, name.removeprefix("torchvision:"))
    if name.startswith("torchvision:"):
        return [by_torchvision]
    if name not in models.list_models(module=models):
        return [by_timm]
    return [by_timm, by_torchvision] if timm.is_model(name) else [by_torchvision]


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


def split_name(name: str) -> tuple[str, str]:
    """Returns the prefix ``mae:`` or ``moco:`` of a model's name, or nothing, and the rest of the name."""
    prefix = next((prefix for prefix in ("mae:", "moco:") if name.startswith(prefix)), "")
    return prefix, name.removeprefix(prefix)


def from_mae(path: Path) -> Classifier:
    """Returns a fine-tuned MAE, which classifies the mean of its patch tokens, or a pre-trained one without classes."""
    saved = read_weights(path, _DOWNLOAD_IT)
    weights = saved.get("model/") or saved.get("", {})
    weights = {name: tensor for name, tensor in weights.items() if not name.startswith(("decoder_", "mask_token"))}
    if not {"patch_embed.proj.weight", "pos_embed"} <= weights.keys():
        raise InputError(f"{path} is not an MAE checkpoint. {_DOWNLOAD_IT}")
    if "head.weight" not in weights:  # MAE's fine-tuning moves the final norm behind the pooling
        weights = {re.sub(r"^norm\.", "fc_norm.", name): tensor for name, tensor in weights.items()}
    width, _, patch, _ = weights["patch_embed.proj.weight"].shape
    arguments = {
        "patch_size": patch,
        "embed_dim": width,
        "depth": sum(name.endswith("attn.qkv.weight") for name in weights),
        "num_heads": 16 if width == 1280 else max(width // 64, 1),
        "global_pool": "avg" if "fc_norm.weight" in weights else "token",
        "num_classes": len(weights.get("head.weight", ())),
    }
    model = from_timm("vit_base_patch16_224.mae", arguments, size=patch * math.isqrt(weights["pos_embed"].shape[1]))
    fill(model.network, {"": weights}, path, "MAE")
    return model.changed(crop_fraction=0.875, interpolation="bicubic")


def from_moco(path: Path) -> Classifier:
    """Returns MoCo v2's query encoder, a ResNet-50. It has classes only if a linear head was trained on it."""
    saved = read_weights(path, _DOWNLOAD_IT)
    weights = saved.get("state_dict/") or saved.get("", {})
    weights = {name.removeprefix("module."): tensor for name, tensor in weights.items()}
    if query := [name for name in weights if name.startswith("encoder_q.") and ".fc." not in name]:
        weights = {name.removeprefix("encoder_q."): weights[name] for name in query}
    model = from_timm("resnet50.tv_in1k", {"num_classes": len(weights.get("fc.weight", ()))})
    fill(model.network, {"": weights}, path, "MoCo v2")
    return model.changed(crop_fraction=0.875, interpolation="bilinear")


# Finding a network's weights among a file's


def fill(network: nn.Module, saved: Saved, path: Path, name: str, entry: str | None = None) -> None:
    """Puts into the network the set of weights that fits it."""
    weights = _choose(saved, network, path, name, entry)
    try:
        network.load_state_dict({key: weights.get(_plain(key), own) for key, own in network.state_dict().items()})
    except RuntimeError as error:
        raise _does_not_fit(path, name, str(error).split("\n\t")[1].removesuffix(".")) from error


def with_keys_of(path: Path, network: nn.Module, entry: str | None = None) -> Weights:
    """Returns the state dict that :func:`fill` took from a file, with its keys and types, but the network's values."""
    saved = _as_saved(path)
    labels = {place + prefix or "/": (place, prefix) for place, prefix in _fitting_sets(_plainly(saved), network)}
    place, prefix = labels[entry or min(labels, key=lambda label: bool(_AVERAGE.search(label)))]
    values = {prefix + name: tensor for name, tensor in network.state_dict().items()}
    theirs = saved[place]
    return {key: values.get(_plain(key), old).to("cpu", old.dtype).contiguous() for key, old in theirs.items()}


def _choose(saved: Saved, network: nn.Module, path: Path, name: str, entry: str | None) -> Weights:
    """Returns the fitting set that ``entry`` names, or else the only one that is no moving average."""
    found = _fitting_sets(saved, network)
    if not found:
        raise _does_not_fit(path, name, _misfit(saved, network))
    sets = {place + prefix or "/": weights for (place, prefix), weights in found.items()}
    if entry is not None:
        if entry not in sets:
            raise unknown_name("entry", entry, sets)
        return sets[entry]

    trained = [label for label in sets if not _AVERAGE.search(label)] or list(sets)
    first = sets[trained[0]]
    if any(not torch.equal(first[key], sets[label][key]) for label in trained[1:] for key in _names(first)):
        raise InputError(f"{path} has several sets of weights: {some(trained)}. Name one with entry= (--entry).")
    for place in {place for place, _ in found}:
        prefixes = tuple(prefix for its_place, prefix in found if its_place == place)
        if others := [key for key, tensor in saved[place].items() if tensor.ndim > 1 and not key.startswith(prefixes)]:
            raise InputError(
                f"{path} has {some(others, 3)} beside the network. If its answers depend on that, {_BUILD_IT}. "
                f"If not, give entry={trained[0]!r} (--entry)."
            )
    if averages := [label for label in sets if label not in trained]:
        print(f"In {path}, {trained[0]} is read. For its moving average, give entry={averages[0]!r} (--entry).")
    return first


def _fitting_sets(saved: Saved, network: nn.Module) -> dict[tuple[str, str], Weights]:
    """Returns the sets of tensors that have just the network's names, by their place and prefix."""
    wanted = _names(network.state_dict())
    return {where: weights for where, weights in _behind_prefixes(saved, network) if _names(weights) == wanted}


def _behind_prefixes(saved: Saved, network: nn.Module) -> Iterator[tuple[tuple[str, str], Weights]]:
    """Yields the tensors behind each place and prefix at which the network's first one is found."""
    first = _plain(next(iter(network.state_dict()), ""))
    for place, weights in saved.items():
        for prefix in [key.removesuffix(first) for key in weights if f".{key}".endswith(f".{first}")]:
            yield (place, prefix), {key.removeprefix(prefix): weights[key] for key in weights if key.startswith(prefix)}


def _plain(name: str) -> str:
    """Returns a tensor's name without what ``torch.compile`` adds to it."""
    return name.replace("_orig_mod.", "")


def _names(weights: Mapping[str, Any]) -> set[str]:
    """Returns the names that must agree. Old files lack batch norm's counter, which changes no answer."""
    return {_plain(name) for name in weights if not name.endswith("num_batches_tracked")}


def _misfit(saved: Saved, network: nn.Module) -> str:
    """Returns in words how the nearest set of tensors differs from the network's."""
    wanted = _names(network.state_dict())
    sets = [weights for _, weights in _behind_prefixes(saved, network)] or saved.values()
    nearest = min(map(_names, sets), key=lambda names: len(names ^ wanted))
    parts = {"lacks": sorted(wanted - nearest), "also has": sorted(nearest - wanted)}
    return "it " + ", and ".join(f"{verb} {some(names, 3)}" for verb, names in parts.items() if names)


def _does_not_fit(path: Path, name: str, cause: str) -> InputError:
    return InputError(f"{path} does not fit {name}: {cause}. Name another architecture or size, or {_BUILD_IT}.")


# Reading a file without running its code


def read_weights(path: Path, remedy: str = "Is it a whole file of PyTorch's weights?") -> Saved:
    """Returns each dictionary of tensors in the file. Any other object is passed over."""
    return _plainly(_as_saved(path, remedy))


def _plainly(saved: Saved) -> Saved:
    return {place: {_plain(name): tensor for name, tensor in saved[place].items()} for place in saved}


def _as_saved(path: Path, remedy: str = "") -> Saved:
    with fetching(str(path), remedy), path.open("rb") as file:
        if file.read(9)[8:] == b"{":  # safetensors: JSON, after eight bytes that give its length
            content = load_file(path)
        else:
            try:
                with torch.serialization.safe_globals(_stand_ins(path)):  # what PyTorch itself allows takes precedence
                    content = torch.load(path, map_location="cpu", weights_only=True)
            except pickle.UnpicklingError as error:
                raise InputError(f"{path} is no file of weights, or needs code to be run. {_SAVE_IT}") from error
    if not (saved := dict(_dictionaries(content))):
        raise InputError(f"{path} holds no state_dict. A whole pickled model is code, and is not run. {_SAVE_IT}")
    return saved


def _dictionaries(content: Any, place: str = "", depth: int = 3) -> Iterator[tuple[str, Weights]]:
    if not isinstance(content, Mapping) or not depth:
        return
    named = {name: value for name, value in content.items() if isinstance(name, str)}
    if weights := {name: value for name, value in named.items() if isinstance(value, Tensor)}:
        yield place, weights
    for name, value in named.items():
        yield from _dictionaries(value, f"{place}{name}/", depth - 1)


def _stand_ins(path: Path) -> list[Any]:
    """Returns a stand-in, and the name, for each class and function that unpickling would call."""
    if not zipfile.is_zipfile(path):  # from before PyTorch 1.6: three pickles about the file, and then its content
        with path.open("rb") as file:
            return [_Survey(file).run() for _ in range(4)][-1]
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
            return _Survey(member).run()


class _Survey(pickle.Unpickler):
    """Reads a pickle with a dummy for every class and function in it, to learn which stand-in each one needs."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.stand_ins: dict[str, type] = {}

    def run(self) -> list[tuple[type, str]]:
        self.load()
        return [(stand_in, name) for name, stand_in in self.stand_ins.items()]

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
