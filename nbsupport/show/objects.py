"""Latent objects: where they fire, what they look like, and which count for and against an answer."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke
from PIL import Image, ImageEnhance

from nbsupport.measure.objects import Explanation, ObjectIndex, ObjectMap
from nbsupport.photos.names import class_name
from nbsupport.plumbing.errors import counted
from nbsupport.show.canvas import Figure, draw, grid, plain

_TINTS = ["#E000E0", "#00C8C8", "#E8C400", "#FF3000"]  # the rarest in photos first
_DIGIT_INCHES = 0.105  # a digit at 9 points, with room to part one number from the next
_NUMBERS_ON_A_FINE_GRID = 12
_FOR = "#0077FF"  # as in browser/style.css
_AGAINST = "#FF5500"
_FULL_TINT = 0.6  # an opacity through which the photo still shows


def object_maps(index: ObjectIndex, labels: Sequence[int], each: int = 2) -> Figure:
    """Returns a row of photos per class, with each class's typical objects tinted.

    Where the patches are too small for their numbers, only a photo's largest objects are numbered.
    """
    typical = index.typical_objects(labels)
    class_tints = dict(zip(labels, cycle(_TINTS)))
    object_tints = {number: class_tints[label] for number, label in typical.items()}
    inches = min(max(0.33 * len(index[0].objects), 3), 6)
    figure, axes = grid(len(labels), each, inches)
    names = []
    for line, label in zip(axes, labels, strict=True):
        name = class_name(index.classes[label])
        for axis, row in zip(line, np.flatnonzero(index.labels == label).tolist(), strict=False):
            _draw_object_map(axis, index[row], object_tints, name, inches)
        names.append(plain(f"{counted(list(typical.values()).count(label), 'object')} typical of {name}", 36))
    handles = [Rectangle((0, 0), 1, 1, color=class_tints[label]) for label in labels]
    figure.legend(handles, names, loc="outside lower center", ncols=min(each, 2), frameon=False, fontsize=9)
    return figure


def _draw_object_map(axis: Axes, object_map: ObjectMap, tints: Mapping[int, str], title: str, inches: float) -> None:
    """Draws the photo under its grid, with its patches' object numbers. ``tints`` has a colour for some objects."""
    objects = object_map.objects
    side = len(objects)
    overlay = np.zeros((side, side, 4))
    overlay[:] = (0, 0, 0, 0.25)  # so that the tinted patches stand out
    for (y, x), number in np.ndenumerate(objects):
        if number in tints:
            overlay[y, x] = to_rgba(tints[number], 0.4)
    pale = ImageEnhance.Color(object_map.image).enhance(0.4)  # so that its own colours do not pass for tints
    axis.imshow(pale, extent=(0, side, side, 0))
    axis.imshow(overlay, extent=(0, side, side, 0), interpolation="nearest")
    axis.hlines(range(side), 0, side, color="white", lw=0.3)
    axis.vlines(range(side), 0, side, color="white", lw=0.3)
    axis.set_title(plain(title, 44), fontsize=9)

    patches_per_number = len(str(objects.max())) * _DIGIT_INCHES / (inches / side)
    all_fit = patches_per_number <= 1
    places = np.ndindex(objects.shape) if all_fit else _places_of_largest(objects, patches_per_number)
    box = None if all_fit else {"fc": "black", "alpha": 0.7, "lw": 0, "pad": 1}
    outline = [withStroke(linewidth=2.5, foreground="black")]  # so that white can be read on a light patch
    for y, x in places:
        text = axis.text(x + 0.5, y + 0.55, str(objects[y, x]), ha="center", va="center", color="white", size=9)
        text.set(bbox=box, path_effects=outline, in_layout=False)


def _places_of_largest(objects: np.ndarray, gap: float) -> list[tuple[int, int]]:
    """Returns a patch of each of the photo's largest objects, near its middle and ``gap`` patches from the others."""
    places: list[tuple[int, int]] = []
    numbers, counts = np.unique(objects, return_counts=True)
    for number in numbers[np.argsort(-counts, kind="stable")][:_NUMBERS_ON_A_FINE_GRID]:
        patches = np.argwhere(objects == number)
        from_the_middle = abs(patches - np.median(patches, axis=0)).sum(1).argsort(kind="stable")
        for y, x in patches[from_the_middle].tolist():
            if all(y != other_y or abs(x - other_x) > gap for other_y, other_x in places):
                places.append((y, x))
                break
    return places


def object_galleries(index: ObjectIndex, objects: Sequence[int], count: int = 10, labels: Sequence[int] = ()) -> Figure:
    """Returns a row per object with random patches of it, each in its surround; with ``labels``, of those classes."""
    figure, axes = grid(len(objects), count, 0.95)
    for line, number in zip(axes, objects, strict=True):
        title = f"object {number}"
        foreground = index.table.foreground.get(number, np.nan)
        if not np.isnan(foreground):
            title += f"\n{foreground:.0%} in masks"
        line[0].set_ylabel(title, fontsize=7)
        for axis, (row, patch) in zip(line, index.gallery(int(number), count, labels), strict=False):
            third = patch.width / 3
            axis.imshow(patch)
            axis.add_patch(Rectangle((third - 0.5, third - 0.5), third, third, fill=False, ec="#FFE100", lw=1))
            axis.set_title(plain(class_name(index.classes[index.labels[row]]), 15), fontsize=6, pad=2)
    return figure


def object_parts(images: Sequence[Image.Image], objects: Sequence[np.ndarray], count: int = 2) -> Figure:
    """Returns each photo beside the patches of its ``count`` most frequent objects. ``objects`` are [side, side]."""
    figure, axes = grid((len(images) + 1) // 2, 2 * (1 + count), side=2)  # two photos to a row
    for image, of_image, (photo_axis, *others) in zip(images, objects, axes.reshape(-1, 1 + count), strict=False):
        photo_axis.imshow(image)
        photo_axis.set_title("photo", fontsize=12, weight="bold")
        faded = Image.blend(image.convert("L").convert("RGB"), Image.new("RGB", image.size, "white"), 0.8)
        for axis, (number, _) in zip(others, Counter(of_image.flat).most_common(count), strict=False):
            mask = Image.fromarray(of_image == number).resize(image.size, Image.Resampling.NEAREST)
            axis.imshow(Image.composite(image, faded, mask))
            axis.set_title(f"object {number}", fontsize=12)
    return figure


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
