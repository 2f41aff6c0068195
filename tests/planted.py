"""A world in which colour tells the class twice, and models that read it in a known way.

An object is bright in its class's channel, and a background dim in its class's channel.
"""

import numpy as np
import torch
from scenes import ellipse, store_of
from torch import nn

from nbsupport import load_classifier

CLASSES = ["red", "green", "blue"]


def planted_store(folder, each=30, infill="smooth"):
    scenes = {}
    for channel, name in enumerate(CLASSES):
        for number in range(each):
            mask = np.asarray(ellipse((96, 96), 0.5 + 0.005 * number))
            photo = np.zeros((96, 96, 3), np.uint8)
            photo[..., channel] = np.where(mask, 255, 100)
            scenes[f"{name}/{number:02}"] = photo, mask
    return store_of(folder, scenes, infill=infill)


class Reader(nn.Module):
    """Votes by the pixels that ``reads`` picks, and answers "nothing" if there are fewer than ``least``."""

    def __init__(self, reads, least=0.001, noise=0.0):
        super().__init__()
        self.reads, self.least, self.noise = reads, least, noise

    def forward(self, images):
        votes = self.reads(images).float().mean((2, 3))
        logits = torch.cat([votes, torch.full_like(votes[:, :1], self.least)], 1)
        if self.noise:  # errs on this share of the pictures
            logits[luck(images) < self.noise, -1] = 2
        return logits


class Doubter(nn.Module):
    """Reads the objects' colours, and is less sure of them by a known amount.

    Its logit falls by ``centre`` at a quarter of the side from the centre, by ``size`` when the object's side is
    halved, by ``peak`` at half and at twice a middling side, and by up to 1 at random. It rises by ``background`` for
    the background's colour.
    """

    def __init__(self, centre=0.0, size=0.0, peak=0.0, background=0.0):
        super().__init__()
        self.centre, self.size, self.peak, self.background = centre, size, peak, background

    def forward(self, images):
        bright = objects(images).float()
        shape = bright.amax(1)
        area = shape.mean((1, 2)).clamp(min=1e-6)
        steps = (torch.arange(shape.shape[-1]) + 0.5) / shape.shape[-1] - 0.5
        x = (shape * steps).mean((1, 2)) / area
        y = (shape * steps[:, None]).mean((1, 2)) / area
        quarters = 4 * torch.maximum(x.abs(), y.abs())
        halvings = torch.log2(0.38 / area) / 2  # 0 for a disc of 0.7 of the side
        doubt = self.centre * quarters + self.size * halvings + self.peak * (halvings - 0.55).abs()
        sureness = 3 - doubt - luck(images)

        colours = bright.mean((2, 3)) / area[:, None]
        is_pure = images.median(1, keepdim=True).values < 0.1  # grey is no class's background
        ground = (backgrounds(images) & is_pure).float().mean((2, 3))
        logits = sureness[:, None] * colours + self.background * ground
        return torch.cat([logits, torch.ones_like(logits[:, :1])], 1)


def luck(images):
    """A number in [0, 1) for each picture, from a hash of its pixels."""
    weights = torch.arange(images[0].numel()) ** 2 % 1009
    return ((images * 255).round().long().flatten(1) * weights).sum(1) % 1013 / 1013


def objects(images):
    return images > 0.7


def backgrounds(images):
    return (images > 0.3) & (images < 0.5)


def central_objects(images):
    third = images.shape[-1] // 3
    return objects(images)[..., third + 2 : -third - 2, third + 2 : -third - 2]


def classifier(module, classes=(*CLASSES, "nothing"), size=96, **options):
    return load_classifier(module, classes=list(classes), size=size, mean=(0, 0, 0), std=(1, 1, 1), **options)
