"""Latent objects: where they fire, what they look like, and whose they are."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Rectangle
from PIL import Image, ImageEnhance

from nbsupport.measure.latent.objects import ObjectIndex, ObjectMap
from nbsupport.photos.names import class_name
from nbsupport.show.canvas import Figure, colour, draw, grid, panels, plain
from nbsupport.show.explanations import counted

_TINTS = ["#E000E0", "#00C8C8", "#E8C400", "#FF3000"]  # the rarest in photos first
_DIGIT_INCHES = 0.105  # a digit at 9 points, with room to part one number from the next
_NUMBERS_ON_A_FINE_GRID = 12


def draw_object_map(axis: Axes, object_map: ObjectMap, tints: Mapping[int, str], title: str, inches: float) -> None:
    """Draws the photo under its grid, with its patches' object numbers. ``tints`` has a colour for some objects."""
    objects = object_map.objects
    side = len(objects)
    overlay = np.zeros((side, side, 4))
    overlay[:] = (0, 0, 0, 0.25)  # so that white numbers can be read on anything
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
    for y, x in places:
        text = str(objects[y, x])
        axis.text(x + 0.5, y + 0.55, text, ha="center", va="center", color="white", size=9, bbox=box, in_layout=False)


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


def draw_patch(axis: Axes, patch: Image.Image) -> None:
    """Draws a tile of a gallery, with a frame around the patch in its middle."""
    draw(axis, patch)
    third = patch.width / 3
    axis.add_patch(Rectangle((third - 0.5, third - 0.5), third, third, fill=False, ec="#FFE100", lw=1))


def _tints(index: ObjectIndex, labels: Sequence[int]) -> tuple[dict[int, str], dict[int, str]]:
    """Returns a tint for each class, and the same for each of its typical objects."""
    of_class = dict(zip(labels, cycle(_TINTS)))
    return of_class, {number: of_class[label] for number, label in index.typical_objects(labels).items()}


def object_maps(index: ObjectIndex, labels: Sequence[int], each: int = 2) -> Figure:
    """Returns a row of photos per class, with each class's typical objects tinted.

    Where the patches are too small for their numbers, only a photo's largest objects are numbered.
    """
    class_tints, tints = _tints(index, labels)
    patches_per_side = len(index[0].objects)
    inches = min(max(0.33 * patches_per_side, 3), 6)
    figure, axes = grid(len(labels), each, inches)
    for line, label in zip(axes, labels, strict=True):
        rows = np.flatnonzero(index.labels == label).tolist()
        for axis, row in zip(line, rows, strict=False):
            draw_object_map(axis, index[row], tints, class_name(index.classes[label]), inches)
    counts = Counter(index.typical_objects(labels).values())
    handles = [Rectangle((0, 0), 1, 1, color=tint) for tint in class_tints.values()]
    names = [
        plain(f"{counted(counts[label], 'object')} typical of {class_name(index.classes[label])}", 36)
        for label in class_tints
    ]
    figure.legend(handles, names, loc="outside lower center", ncols=min(each, 2), frameon=False, fontsize=9)
    return figure


def class_histograms(index: ObjectIndex, labels: Sequence[int], count: int = 12) -> Figure:
    """Returns each class's most frequent objects over all its photos, tinted as in :func:`object_maps`."""
    _, tints = _tints(index, labels)
    figure, axes = panels(len(labels), 4.4, 2.8)
    for axis, label in zip(axes, labels, strict=True):
        shares = index.counts[label] / max(index.counts[label].sum(), 1)
        in_use = int(np.count_nonzero(shares))
        top = np.argsort(-shares, kind="stable")[: min(count, in_use)].tolist()
        axis.bar(range(len(top)), shares[top], color=[tints.get(number, "darkgrey") for number in top])
        axis.set_xticks(range(len(top)), map(str, top), fontsize=8, rotation=90 if len(shares) > 1000 else 0)
        axis.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        axis.locator_params("y", steps=[1, 2, 5])
        axis.set(xlabel="object", ylabel="of the class's patches")
        axis.set_title(plain(f"{class_name(index.classes[label])}: {counted(in_use, 'object')}", 44), fontsize=10)
    return figure


def object_galleries(index: ObjectIndex, objects: Sequence[int], count: int = 10) -> Figure:
    """Returns a row per object with random patches of it, each framed in its surround."""
    figure, axes = grid(len(objects), count, 0.95)
    for line, number in zip(axes, objects, strict=True):
        title = f"object {number}"
        foreground = index.table.foreground.get(number, np.nan)
        if not np.isnan(foreground):
            title += f"\n{foreground:.0%} in masks"
        line[0].set_ylabel(title, fontsize=7)
        for axis, (row, patch) in zip(line, index.gallery(int(number), count), strict=False):
            name = class_name(index.classes[index.labels[row]])
            draw_patch(axis, patch)
            axis.set_title(plain(name, 15), fontsize=6, pad=2)
    return figure


def object_statistics(index: ObjectIndex) -> Figure:
    """Returns plots of how evenly objects are used, how many a class has and, with a store, where each one lies."""
    figure, axes = panels(2 if index.store is None else 3, 3.9)
    _draw_use(axes[0], index)
    _draw_objects_per_class(axes[1], index)
    if index.store is not None:
        _draw_foreground_shares(axes[2], index)
    return figure


def _draw_use(axis: Axes, index: ObjectIndex) -> None:
    in_use = len(index.table)
    axis.plot(range(1, in_use + 1), index.table.patches, color=colour(0), marker="." if in_use < 50 else "")
    title = f"{in_use:,} of {index.counts.shape[1]:,} objects in use"
    axis.set(xlabel="objects, most used first", ylabel="patches", yscale="log", title=title)


def _draw_objects_per_class(axis: Axes, index: ObjectIndex) -> None:
    counts = index.counts[np.unique(index.labels)]
    most_used_first = np.sort(counts, axis=1)[:, ::-1]
    falls_short = most_used_first.cumsum(axis=1) < 0.9 * counts.sum(axis=1, keepdims=True)
    needed = np.count_nonzero(falls_short, axis=1) + 1
    span = needed.min() - 0.5, needed.max() + 0.5
    axis.hist(needed, bins=min(20, np.ptp(needed) + 1), range=span, color=colour(0), ec="white")
    axis.locator_params(integer=True)
    axis.set(xlabel="objects that cover 90% of its patches", ylabel="classes", title="Objects per class")


def _draw_foreground_shares(axis: Axes, index: ObjectIndex) -> None:
    table = index.table
    sizes = 4 + 80 * table.patches / table.patches.max()
    axis.scatter(table.foreground, table.class_share, s=sizes, color=colour(0), alpha=0.5, lw=0)
    axis.axvline(index.foreground_area, color="grey", ls="--", lw=1)
    axis.set(xlabel="share inside the masks", ylabel="share in its main class", title="A dot per object")
    axis.set(xlim=(-0.04, 1.04), ylim=(0, 1.04))
