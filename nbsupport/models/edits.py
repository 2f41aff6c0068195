"""Notices what a user has changed in a network since it was built from its name: its layers, and its weights."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import nn

from nbsupport.identity.describing import AS_BUILT, Describer, layer_parts
from nbsupport.identity.user_code import is_users
from nbsupport.models.tensor_files import checksum
from nbsupport.plumbing.files import digest


class _Layer(NamedTuple):
    kind: str
    digest: str


@dataclass(frozen=True)
class _AsBuilt:
    source: str
    layers: dict[str, _Layer]


@dataclass(frozen=True)
class Origin:
    """Names start weights by their seed, for as long as ``checksum`` is theirs.

    The same seed gives weights that differ in the last bit on another kind of CPU, and a job that is requeued there
    must still find its run. ``loaded`` is the checksum of those weights that came from a file.
    """

    name: str
    checksum: int
    loaded: int | None = None


def name_weights(network: nn.Module, origin: Origin | None) -> Any:
    """Returns what stands for the weights in an identity: their origin until they are edited, then their checksum."""
    present = checksum(network.state_dict())
    if origin is None or origin.checksum != present:
        return digest(present)
    return origin.name if origin.loaded is None else digest([origin.name, origin.loaded])


def mark_as_built(network: nn.Module, source: Mapping[str, Any]) -> None:
    """Notes the layers as ``source`` builds them. The note is kept on the network, so that its copies have it too."""
    vars(network)[AS_BUILT] = _AsBuilt(_source_digest(source), _layers(network))


def edited_layers(network: nn.Module, source: Mapping[str, Any]) -> dict[str, nn.Module | None]:
    """Returns the layers that are not as ``source`` builds them (of a user's own, all), with None if removed."""
    built, now = _built_layers(network, source), _layers(network)
    modules = dict(network.named_modules(remove_duplicate=False))
    return {name: modules.get(name) for name in sorted({*built, *now}) if built.get(name) != now.get(name)}


def replaced_layers(network: nn.Module, source: Mapping[str, Any]) -> list[str]:
    """Returns the names at which a network that was built from ``source`` now has another kind of layer, or none."""
    built, now = _built_layers(network, source), _layers(network)
    if not built:
        return []
    kinds_before = {name: layer.kind for name, layer in built.items()}
    kinds_now = {name: layer.kind for name, layer in now.items()}
    return [name for name in sorted({*built, *now}) if kinds_before.get(name, "") != kinds_now.get(name, "")]


def has_users_layers(network: nn.Module) -> bool:
    """Whether any layer is of a class that the user wrote."""
    return any(is_users(type(layer)) for layer in network.modules())


def layer_kind(layer: nn.Module | None) -> str:
    """Returns the name of its class, or nothing for a layer that is absent or does nothing outside training."""
    name = type(layer).__name__
    return "" if layer is None or name.startswith(("Identity", "Dropout", "DropPath")) else name


@contextmanager
def rebuilding(network: nn.Module, source: Mapping[str, Any], new_source: Mapping[str, Any]) -> Iterator[None]:
    """Inside, the package changes a network into what ``new_source`` builds. The user's edits still count as such."""
    built, edited = _built_layers(network, source), edited_layers(network, source)
    yield
    if built:
        layers = {name: layer for name, layer in _layers(network).items() if name not in edited}
        layers |= {name: built[name] for name in edited if name in built}
        vars(network)[AS_BUILT] = _AsBuilt(_source_digest(new_source), layers)


def _built_layers(network: nn.Module, source: Mapping[str, Any]) -> dict[str, _Layer]:
    note = vars(network).get(AS_BUILT)
    return note.layers if note and note.source == _source_digest(source) else {}


def _layers(network: nn.Module) -> dict[str, _Layer]:
    describer = Describer()
    return {
        name: _Layer(layer_kind(layer), digest(describer.describe(layer_parts(layer))))
        for name, layer in network.named_modules(remove_duplicate=False)
    }


def _source_digest(source: Mapping[str, Any]) -> str:
    return digest(Describer().describe(source))
