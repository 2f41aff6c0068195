"""Feeds training from the GPU renderer. Workers plan and read; a thread renders one batch ahead, on its own stream."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset

from nbsupport.gpu_renderer.colour import apply_colour, draw_colour
from nbsupport.gpu_renderer.packing import Packed, pack
from nbsupport.gpu_renderer.render import check_renderer, render_batch
from nbsupport.plumbing.devices import numbered
from nbsupport.plumbing.seeds import seeded
from nbsupport.plumbing.threads import ahead
from nbsupport.recombine import RecombinedDataset
from nbsupport.train.batches import Request
from nbsupport.train.recipes import Recipe


class _Order(NamedTuple):
    packed: Packed
    colour: Tensor
    labels: Tensor  # [B, 2]: the cut-out's and the background's


@dataclass
class _Orders(Dataset):
    data: RecombinedDataset
    recipe: Recipe
    host_decoding: float

    def __getitem__(self, requests: list[Request]) -> _Order:
        data, colour = self.data, []
        plans, label = [data.plan(*request) for request in requests], data.store.geometry.label
        for plan, (_, draw, epoch) in zip(plans, requests, strict=True):
            with seeded("transform", data.seed, epoch, plan.scene, draw):
                colour.append(draw_colour(self.recipe))
        return _Order(
            pack(data.store, plans, self.host_decoding, with_masks=data.recombination.label == "mixed"),
            torch.tensor(colour, dtype=torch.float32),
            torch.tensor([[label.item(plan.scene), label.item(plan.background)] for plan in plans]),
        )


def rendered_batches(
    data: RecombinedDataset,
    requests: Iterable[list[Request]],
    recipe: Recipe,
    device: torch.device,
    workers: int,
    host_decoding: float,
) -> Iterator[tuple[Tensor, Tensor]]:
    """What ``data`` gives for each list of requests, on the device. The first is checked against the CPU renderer."""
    requests = iter(requests)
    first, cuda, device = next(requests), device.type == "cuda", numbered(device)
    stream = torch.cuda.Stream(device) if cuda else None

    def finish(order: _Order) -> tuple[Tensor, Tensor]:
        with torch.cuda.device(device) if cuda else nullcontext(), torch.cuda.stream(stream):
            images, masks = render_batch(order.packed, device)
            colour, labels = (tensor.to(device, non_blocking=True) for tensor in order[1:])
            batch = apply_colour(images, colour, recipe), _targets(data, labels, masks)
        if stream:
            stream.synchronize()  # only this thread waits
        return batch

    with torch.cuda.device(device) if cuda else nullcontext():
        check_renderer(data.store, [data.plan(*request) for request in first], device, host_decoding)
    orders = _Orders(data, recipe, host_decoding)
    loader = DataLoader(orders, None, sampler=chain([first], requests), num_workers=workers, pin_memory=cuda)
    with ThreadPoolExecutor(1) as thread:
        for batch in ahead(thread, finish, loader, 1):
            for tensor in batch if cuda else ():
                tensor.record_stream(torch.cuda.current_stream(device))  # or its memory would be reused too early
            yield batch


def _targets(data: RecombinedDataset, labels: Tensor, masks: Tensor | None) -> Tensor:
    if masks is None:
        return labels[:, int(data.recombination.label == "background")].contiguous()
    front, behind = F.one_hot(labels, len(data.classes)).float().unbind(1)
    return torch.lerp(behind, front, masks.float().mean((1, 2))[:, None])
