"""Brings a run's samples to the device, through the renderer that was asked for."""

import warnings
from collections.abc import Generator, Iterable, Sequence

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from nbsupport.gpu_renderer.colour import Colour
from nbsupport.gpu_renderer.hybrid import coloured_batches
from nbsupport.gpu_renderer.loading import rendered_batches
from nbsupport.plumbing.devices import pick_workers
from nbsupport.store.copies import local_copy
from nbsupport.train.batches import Request, Requests
from nbsupport.train.execution import Execution
from nbsupport.train.recipes import Recipe
from nbsupport.train.samples import Samples


def pick_renderer(samples: Samples, recipe: Recipe, execution: Execution) -> str:
    """Returns the renderer that was asked for; or the CPU's, with a warning, if that one cannot make these samples."""
    if execution.renderer == "cpu":
        return "cpu"
    if samples.data is None:
        obstacle = "takes a scene store, not photos"
    elif recipe.photometric == "torchvision_randaugment":
        obstacle = "has timm's RandAugment, but not torchvision's"
    elif execution.renderer == "gpu" and samples.data.recombination.edit_cutout is not None:
        obstacle = "cannot run edit_cutout"
    else:
        return execution.renderer
    name = "GPU" if execution.renderer == "gpu" else execution.renderer
    warnings.warn(f"The {name} renderer {obstacle}, so this run uses the CPU's.", stacklevel=2)
    return "cpu"


def load_batches(
    samples: Samples,
    requests: Iterable[list[Request]],
    recipe: Recipe,
    renderer: str,
    device: torch.device,
    execution: Execution,
) -> Generator[Sequence[Tensor], None, None]:
    """Yields inputs and labels on the device, for each list of requests."""
    workers = pick_workers(device, execution.workers)
    if samples.data is not None and execution.local_disk:
        samples.data.store = local_copy(samples.data.store, execution.local_disk)
    if renderer == "cpu":
        pinned = device.type == "cuda"
        for batch in DataLoader(Requests(samples.load), batch_sampler=requests, num_workers=workers, pin_memory=pinned):
            yield [tensor.to(device, non_blocking=pinned) for tensor in batch]
        return
    assert samples.data is not None
    colour = device_colour(recipe)
    if renderer == "hybrid":
        yield from coloured_batches(samples.data, requests, colour, device, workers)
    else:
        yield from rendered_batches(samples.data, requests, colour, device, workers, execution.host_decoding)


def device_colour(recipe: Recipe) -> Colour:
    """Returns the recipe's colour augmentation, for the device to apply."""
    return Colour(
        three_augment=recipe.photometric == "three_augment",
        jitter=recipe.jitter,
        rand_augment=recipe.photometric == "randaugment",
    )
