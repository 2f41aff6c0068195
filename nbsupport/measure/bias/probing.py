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
    """Returns a model's response to ``cutout``, centred at (``x``, ``y``) and with a mask that covers ``area``.

    All three are shares of the model's input.
    """
    for scene in (cutout, background):
        if store[scene].miss:
            raise InputError(f"{store[scene].key} has neither cut-out nor background: {store[scene].miss}.")
    model = attribution.model
    framing = Framing.of_model(model.preprocessing)
    plan = Plan(
        scene=cutout,
        background=background,
        infilled=True,
        paste=_paste(store, cutout, framing.size, x, y, area),
        window=framing.window(*store.geometry.size(background), key=()),
        size=framing.size,
        flip=False,
    )
    image, mask = map(torch.from_numpy, render(store, plan, with_mask=True))

    images = image[None].to(model.device) / 255
    with torch.no_grad():
        probabilities = model(images).softmax(1)
    maps = attribution(images, probabilities.argmax(1))
    importance = maps[attribution.methods[0]].cpu()
    focus = float(foreground_focus(importance, mask[None]))
    return Response(image, mask, probabilities[0].cpu(), importance[0], focus)


def _paste(store: SceneStore, cutout: int, size: int, x: float, y: float, area: float) -> Paste:
    """Returns where the cut-out's box goes in a picture of ``size`` pixels a side."""
    geometry = store.geometry
    mask_pixels = geometry.ratio.item(cutout) * math.prod(geometry.size(cutout))
    scale = size * math.sqrt(area / mask_pixels)
    left, top, right, bottom = geometry.box(cutout)
    width = max(1, round((right - left) * scale))
    height = max(1, round((bottom - top) * scale))
    return Paste(
        left=round(x * size - width / 2),
        top=round(y * size - height / 2),
        width=width,
        height=height,
        sigma=size / 112,  # two pixels at 224
        after_crop=True,
    )
