"""One composite at a time, placed by hand: what the bias widget shows."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from nbsupport.measure.bias.attribution import Attribution, foreground_focus
from nbsupport.plumbing.errors import InputError
from nbsupport.recombine.crops import Framing
from nbsupport.recombine.plan import Paste, Plan
from nbsupport.recombine.render import render
from nbsupport.store import SceneStore


@dataclass(frozen=True)
class Response:
    image: Tensor  # uint8 [3, S, S]
    mask: Tensor  # bool [S, S]
    probabilities: Tensor  # over the model's classes
    importance: Tensor  # [S, S], for the predicted class
    focus: float


def probe(
    attribution: Attribution, store: SceneStore, cutout: int, background: int, x: float, y: float, area: float
) -> Response:
    """Centres ``cutout`` at (``x``, ``y``), in shares of the model's input, with its mask covering ``area`` of that."""
    model, geometry = attribution.model, store.geometry
    for scene in (cutout, background):
        if store[scene].miss:
            raise InputError(f"{store[scene].key} has neither cut-out nor background: {store[scene].miss}.")
    size, crop = model.preprocessing.size, model.preprocessing
    left, top, right, bottom = geometry.box(cutout)
    scale = size * math.sqrt(area / (geometry.ratio.item(cutout) * math.prod(geometry.size(cutout))))
    width, height = max(1, round((right - left) * scale)), max(1, round((bottom - top) * scale))
    paste = Paste(round(x * size - width / 2), round(y * size - height / 2), width, height, size / 112, True)
    framing = Framing(size, "whole" if crop.squash else "centre", crop.crop_fraction)
    plan = Plan(cutout, background, True, paste, framing.window(*geometry.size(background), ()), size, False)
    image, mask = map(torch.from_numpy, render(store, plan, with_mask=True))
    images = image[None].to(model.device) / 255
    with torch.no_grad():
        probabilities = model(images).softmax(1)
    importance = attribution(images, probabilities.argmax(1))[attribution.methods[0]].cpu()
    return Response(image, mask, probabilities[0].cpu(), importance[0], float(foreground_focus(importance, mask[None])))
