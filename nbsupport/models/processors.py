"""Turns a Hugging Face image processor into our preprocessing, by its settings and by what it does to test pictures."""

from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from nbsupport.models.adapters import Channels
from nbsupport.models.classifier import Preprocessing
from nbsupport.models.descriptions import per_channel
from nbsupport.plumbing.errors import InputError

_SIDES = (640, 400)  # of the test pictures


def read_processor(processor: Any, grey: bool, name: str, check_crop: bool) -> tuple[Preprocessing, Channels]:
    """Returns the preprocessing and the order of channels. A crop that ours cannot repeat is refused."""

    def processed(picture: Image.Image) -> np.ndarray:
        pixels = processor(picture.convert("L" if grey else "RGB"), return_tensors="pt").pixel_values[0]
        return pixels.double().expand(3, -1, -1).numpy()

    def centre(colour: str) -> np.ndarray:
        pixels = processed(Image.new("RGB", _SIDES, colour))
        return pixels[:, pixels.shape[1] // 2, pixels.shape[2] // 2]

    # However it rescales and normalises, two colours fix the straight line that comes of it.
    black, white = centre("black"), centre("white")
    std = 1 / (white - black)
    mean = -black * std
    channels: Channels = "grey" if grey else "rgb"
    if not grey and (centre("red") * std + mean).argmax() == 2:
        channels, mean, std = "bgr", mean[::-1], std[::-1]
    mean = _as_stated(mean, getattr(processor, "image_mean", None))
    std = _as_stated(std, getattr(processor, "image_std", None))
    preprocessing = replace(_stated_crop(processor), mean=mean, std=std)
    if not check_crop:
        return preprocessing, channels

    down = Image.linear_gradient("L")
    for ramp in (down.resize(_SIDES), down.rotate(90).resize(_SIDES)):  # their range shows how much a crop keeps
        theirs = (processed(ramp) - black[:, None, None]) / (white - black)[:, None, None]
        ours = np.asarray(preprocessing.crop(ramp)) / 255
        if theirs.shape[1] != theirs.shape[2]:
            raise InputError(
                f"The processor of {name} gives pictures that are not square, and all here are. Wrap the network in "
                "a module that resizes a square picture, and give that to load_classifier with squash=True."
            )
        if theirs.shape[1:] != ours.shape or abs(np.ptp(theirs[0]) - np.ptp(ours)) > 0.02:
            raise InputError(
                f"The {type(processor).__name__} of {name} resizes or crops by a rule of its own. Give the nearest "
                "that there is here, as size, crop_fraction and squash."
            )
    return preprocessing, channels


def _as_stated(measured: np.ndarray, stated: Any) -> Any:
    """Returns the stated values if they are what was measured, so that no rounding error enters a model's identity."""
    is_as_stated = stated is not None and np.allclose(measured, stated, atol=1e-5)
    return per_channel(stated if is_as_stated else measured.round(7) + 0.0, "A processor's normalisation")


def _stated_crop(processor: Any) -> Preprocessing:
    sides = processor.size or {}
    short_side = sides.get("shortest_edge")
    size = resize = short_side or sides.get("height") or Preprocessing.size
    squash = short_side is None
    crop_fraction = getattr(processor, "crop_pct", None)
    is_cropped = getattr(processor, "do_center_crop", False)
    if crop_fraction:  # ConvNeXt and ResNet squash from 384 px up
        squash = size >= 384 and not is_cropped
        resize = size if squash else int(size / crop_fraction)
    elif is_cropped:
        size = processor.crop_size["height"]
    interpolation: Any = Image.Resampling(processor.resample).name.lower()
    return Preprocessing(size, min(size / resize, 1), squash, interpolation)
