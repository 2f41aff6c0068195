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

from nbsupport.gpu_renderer.colour import Colour, Request
from nbsupport.gpu_renderer.packing import Packed, pack
from nbsupport.gpu_renderer.render import check_renderer, render_batch
from nbsupport.plumbing.devices import numbered
from nbsupport.plumbing.threads import ahead
from nbsupport.recombine import RecombinedDataset


class _Order(NamedTuple):
    """What a worker hands over for one batch."""

    packed: Packed
    colour_values: Tensor
    labels: Tensor  # [B, 2]: the cut-out's and the background's


@dataclass
class _Orders(Dataset):
    data: RecombinedDataset
    colour: Colour
    host_decoding: float

    def __getitem__(self, requests: list[Request]) -> _Order:
        data = self.data
        label_of = data.store.geometry.label
        plans, labels = [], []
        for index, draw, epoch in requests:
            plan = data.plan(index, draw, epoch)
            plans.append(plan)
            labels.append([label_of.item(plan.scene), label_of.item(plan.background)])
        packed = pack(data.store, plans, self.host_decoding, with_masks=data.recombination.label == "mixed")
        return _Order(packed, self.colour.draw(data, requests), torch.tensor(labels))


def rendered_batches(
    data: RecombinedDataset,
    requests: Iterable[list[Request]],
    colour: Colour,
    device: torch.device,
    workers: int,
    host_decoding: float,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields what ``data`` gives for each list of requests, on the device. The first is checked against the CPU."""
    device = numbered(device)
    is_cuda = device.type == "cuda"
    stream = torch.cuda.Stream(device) if is_cuda else None

    def finish(order: _Order) -> tuple[Tensor, Tensor]:
        with torch.cuda.device(device) if is_cuda else nullcontext(), torch.cuda.stream(stream):
            images, masks = render_batch(order.packed, device)
            images = colour.apply(images, order.colour_values)
            targets = _targets(data, order.labels.to(device, non_blocking=True), masks)
        if stream:
            stream.synchronize()  # only this thread waits
        return images, targets

    requests = iter(requests)
    first = next(requests)
    with torch.cuda.device(device) if is_cuda else nullcontext():
        check_renderer(data.store, [data.plan(*request) for request in first], device, host_decoding)

    orders = _Orders(data, colour, host_decoding)
    loader = DataLoader(orders, None, sampler=chain([first], requests), num_workers=workers, pin_memory=is_cuda)
    with ThreadPoolExecutor(1) as thread:
        for images, targets in ahead(thread, finish, loader, 1):
            if is_cuda:  # or their memory would be reused too early
                images.record_stream(torch.cuda.current_stream(device))
                targets.record_stream(torch.cuda.current_stream(device))
            yield images, targets


def _targets(data: RecombinedDataset, labels: Tensor, masks: Tensor | None) -> Tensor:
    """Returns class indices; or with ``masks``, the two labels' weights by visible area."""
    if masks is None:
        column = 1 if data.recombination.label == "background" else 0
        return labels[:, column].contiguous()
    front, behind = F.one_hot(labels, len(data.classes)).float().unbind(1)
    return torch.lerp(behind, front, masks.float().mean((1, 2))[:, None])
