"""A process's place among those that share one piece of work. Alone, it is rank 0 of 1."""

from collections.abc import Sequence
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

S = TypeVar("S", bound=Sequence)
_GROUP: dict[str, torch.device] = {}


def rank() -> int:
    return dist.get_rank() if joined() else 0


def world() -> int:
    return dist.get_world_size() if joined() else 1


def joined() -> bool:
    """In a process that ``launch`` started. A user's own process group shares no work of ours."""
    return _GROUP.get("device") is not None


def join(device: torch.device) -> None:
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    _GROUP["device"] = device


def share(items: S, part: int | None = None, parts: int | None = None) -> S:
    """One of some runs of neighbours, by default this rank's. Together they hold every item exactly once."""
    part, parts = (rank(), world()) if part is None or parts is None else (part, parts)
    return items[len(items) * part // parts : len(items) * (part + 1) // parts]  # type: ignore[return-value]


def total(values: Tensor) -> Tensor:
    """The sum over the ranks. All must ask for it."""
    if not joined():
        return values
    summed = values.to(_GROUP["device"], copy=True)
    dist.all_reduce(summed)
    return summed.to(values.device)


def wait_for_all() -> None:
    total(torch.zeros(1))


def take_first(tensors: Sequence[Tensor]) -> None:
    """Overwrites these with rank 0's."""
    for tensor in tensors if joined() else ():
        dist.broadcast(dense := tensor.contiguous(), 0)
        tensor.copy_(dense)
