"""A process's place among those that share one piece of work. Alone, it is rank 0 of 1."""

from collections.abc import Sequence
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

S = TypeVar("S", bound=Sequence)
_GROUP: dict[str, torch.device] = {}
# NCCL gives up after ten minutes, but a rank may wait longer for a node that copies ImageNet to its own disk.
# A rank that dies does not cost this wait, since torchrun then ends the others.
PATIENCE = timedelta(hours=4)


def rank() -> int:
    """Returns this process's number."""
    return dist.get_rank() if joined() else 0


def world() -> int:
    """Returns how many processes share the work."""
    return dist.get_world_size() if joined() else 1


def joined() -> bool:
    """Returns whether ``launch`` started this process. A user's own process group shares no work of ours."""
    return _GROUP.get("device") is not None


def join(device: torch.device) -> None:
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
    _GROUP["device"] = device


def share(items: S, part: int | None = None, parts: int | None = None) -> S:
    """Returns one of ``parts`` consecutive slices, by default this rank's. Together they hold each item once."""
    if part is None or parts is None:
        part = rank()
        parts = world()
    start = len(items) * part // parts
    stop = len(items) * (part + 1) // parts
    return items[start:stop]  # type: ignore[return-value]


def total(values: Tensor) -> Tensor:
    """Returns the sum over the ranks. All must ask for it."""
    if not joined():
        return values
    summed = values.to(_GROUP["device"], copy=True)
    dist.all_reduce(summed)
    return summed.to(values.device)


def wait_for_all() -> None:
    total(torch.zeros(1))


def take_first(tensors: Sequence[Tensor]) -> None:
    """Overwrites these with rank 0's."""
    if not joined():
        return
    for tensor in tensors:
        dense = tensor.contiguous()
        dist.broadcast(dense, src=0)
        tensor.copy_(dense)
