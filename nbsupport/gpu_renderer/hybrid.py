"""Feeds training from the CPU renderer, and leaves colour to the device: half of what a sample costs the workers."""

from collections.abc import Iterable, Iterator
from copy import copy

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate

from nbsupport.gpu_renderer.colour import Colour, Request
from nbsupport.recombine import RecombinedDataset


class Uncoloured(Dataset):
    """For a list of requests: the images without their transform, their labels, and their colour values."""

    def __init__(self, data: RecombinedDataset, colour: Colour) -> None:
        self.data = copy(data)
        self.data.transform = None
        self.colour = colour

    def __getitem__(self, requests: list[Request]) -> tuple[Tensor, Tensor, Tensor]:
        images, labels = default_collate([self.data.image_and_label(*request) for request in requests])
        return images, labels, self.colour.draw(self.data, requests)


def coloured_batches(
    data: RecombinedDataset, requests: Iterable[list[Request]], colour: Colour, device: torch.device, workers: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields what ``data`` gives for each list of requests, on the device."""
    pinned = device.type == "cuda"
    loader = DataLoader(Uncoloured(data, colour), None, sampler=requests, num_workers=workers, pin_memory=pinned)
    for images, labels, values in loader:
        yield colour.apply(images.to(device, non_blocking=pinned), values), labels.to(device, non_blocking=pinned)
