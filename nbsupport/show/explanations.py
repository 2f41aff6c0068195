"""One photo's answer in words, and a figure of the objects that count for and against it."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from nbsupport.measure.latent.explanations import Explanation
from nbsupport.photos.names import class_name
from nbsupport.show.canvas import Figure, draw, plain

_FOR = "#0077FF"  # as in browser/style.css
_AGAINST = "#FF5500"
_FULL_TINT = 0.6  # an opacity through which the photo still shows


def verdict(explanation: Explanation, alpha: float, muted: tuple[int, ...] = ()) -> str:
    """Returns the mixture's answer as a sentence, which says whether it is right if the true class is known."""
    classes = explanation.model.classes
    object_map = explanation.muted(muted)
    probabilities = object_map.probabilities(alpha)
    answer = int(probabilities.argmax())
    who = "the backbone alone (alpha is 1)" if alpha == 1 else "the mixture"
    said = f"{who} answers {class_name(classes[answer])} ({probabilities[answer]:.1%})"
    if explanation.label is None:
        return f"The true class is not known; {said}."
    backbone = int(object_map.visual_logits.argmax())
    if answer == explanation.label:
        alone = "" if backbone == answer else f" The backbone alone says {class_name(classes[backbone])}."
        return f"Right: {said}, the true class.{alone}"
    alone = " The backbone alone is right." if backbone == explanation.label else ""
    return f"Wrong: {said}, but the true class is {class_name(classes[explanation.label])}.{alone}"


def crop_note(explanation: Explanation) -> str:
    """Returns in words how much of the photo the model sees."""
    width, height = explanation.photo.size
    across, down = explanation.seen
    if across * down > 0.995:
        return f"The model sees all of this {width} × {height} photo."
    return f"The model sees only the centre of this {width} × {height} photo: {across * down:.0%} of it."


def tints(effects: pd.DataFrame) -> pd.Series:
    """Returns the opacity of each object's tint, by its effect per patch. It is negative for one that counts against.

    The strongest twentieth of the patches get the full tint, so that a single strong patch does not pale all others.
    """
    per_patch = (effects.effect / effects.patches).fillna(0)
    strengths = per_patch.abs().repeat(effects.patches)
    strong = strengths.quantile(0.95) or strengths.max() or 1
    return _FULL_TINT * (per_patch / strong).clip(-1, 1)


def explanation_figure(explanation: Explanation, count: int = 10) -> Figure:
    """Returns the photo, where it counts for and against the mixture's answer, and its ``count`` strongest objects.

    Each of those costs a pass of the branch. The tint of the others is an estimate.
    """
    figure = Figure(10, 3.6)
    photo, tinted, bars = figure.subplots(1, 3, width_ratios=[1, 1, 1.05])
    figure.suptitle(plain(verdict(explanation, explanation.model.alpha), 120), fontsize=10)
    draw(photo, explanation.map.image)
    photo.set_xlabel(plain(crop_note(explanation), 40), fontsize=8)
    for axis in (photo, tinted):
        axis.set(xticks=[], yticks=[], frame_on=False)
    if not explanation.can_mute:
        bars.set_axis_off()
        tinted.set_title("This branch cannot mute objects.", fontsize=9)
        return figure

    effects = explanation.effects()
    while not (effects.measured[effects.effect.isna()].all() and effects.measured.head(count).all()):
        effects = explanation.effects(measure=1)
    name = class_name(explanation.model.classes[explanation.answer])
    _draw_tints(tinted, explanation, effects)
    tinted.set_xlabel(plain(f"for {name} in blue, against it in orange", 40), fontsize=8)
    _draw_effects(bars, effects.head(count))
    bars.set_xlabel(plain(f"what it adds to the branch's log-odds of {name}", 40), fontsize=8)
    return figure


def _draw_tints(axis: Axes, explanation: Explanation, effects: pd.DataFrame) -> None:
    """Draws the photo in grey, with each object's effect shared among its patches."""
    objects = explanation.map.objects
    patch_tints = tints(effects)[objects.ravel()].to_numpy().reshape(objects.shape)
    overlay = np.where(patch_tints[..., None] > 0, to_rgba(_FOR), to_rgba(_AGAINST))
    overlay[..., 3] = abs(patch_tints)
    axis.imshow(explanation.map.image.convert("L").convert("RGB"), extent=(0, 1, 1, 0))
    axis.imshow(overlay, extent=(0, 1, 1, 0), interpolation="nearest")


def _draw_effects(axis: Axes, effects: pd.DataFrame) -> None:
    places = range(len(effects))
    axis.barh(places, effects.effect, color=[_FOR if effect > 0 else _AGAINST for effect in effects.effect])
    names = [f"object {number} ({counted(count, 'patch')})" for number, count in effects.patches.items()]
    axis.set_yticks(places, names)
    axis.tick_params(labelsize=8)
    axis.locator_params("x", nbins=4)
    axis.axvline(0, color="black", lw=0.6)
    axis.invert_yaxis()
    axis.spines[["top", "right", "left"]].set_visible(False)


def counted(count: int, noun: str) -> str:
    """Returns ``1 patch`` or ``2 patches``."""
    ending = "" if count == 1 else "es" if noun.endswith("ch") else "s"
    return f"{count:,} {noun}{ending}"
