"""Latent objects: where they fire, what they look like, and whose they are."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter
from PIL import Image

from nbsupport.measure.latent.objects import ObjectIndex, ObjectMap
from nbsupport.photos.names import class_name
from nbsupport.show.canvas import Figure, colour, draw, grid, panels, plain

_TINTS = ["#FF3000", "#E8C400", "#E000E0", "#00B8B8"]  # rare in photos, unlike the plots' blue and green


def draw_object_map(axis: Axes, object_map: ObjectMap, tints: Mapping[int, str], title: str, inches: float) -> None:
    """Draws the photo under its grid, with each patch's object number. ``tints`` has a colour for some objects."""
    objects = object_map.objects
    side = len(objects)
    overlay = np.zeros((side, side, 4))
    overlay[:] = (0, 0, 0, 0.25)  # so that white numbers can be read on anything
    for number, tint in tints.items():
        overlay[objects == number] = to_rgba(tint, 0.6)
    axis.imshow(object_map.image, extent=(0, side, side, 0))
    axis.imshow(overlay, extent=(0, side, side, 0), interpolation="nearest")
    axis.hlines(range(side), 0, side, color="white", lw=0.3)
    axis.vlines(range(side), 0, side, color="white", lw=0.3)
    digits = max(len(str(objects.max())), 3)
    size = min(9, 95 * inches / side / digits)
    for (y, x), number in np.ndenumerate(objects):
        axis.text(x + 0.5, y + 0.55, str(number), ha="center", va="center", color="white", size=size, in_layout=False)
    axis.set_title(plain(title, 44), fontsize=9)


def draw_patch(axis: Axes, patch: Image.Image, title: str = "") -> None:
    """Draws a tile of a gallery, with a frame around the patch in its middle."""
    draw(axis, patch, title)
    third = patch.width / 3
    axis.add_patch(Rectangle((third - 0.5, third - 0.5), third, third, fill=False, ec="#FFE100", lw=1))


def _tints(index: ObjectIndex, labels: Sequence[int]) -> dict[int, str]:
    """Returns a tint for each class's most frequent object that an earlier class has not taken."""
    tints: dict[int, str] = {}
    for position, label in enumerate(labels):
        ranked = np.argsort(-index.counts[label], kind="stable").tolist()
        untaken = [number for number in ranked if number not in tints] or ranked
        tints[untaken[0]] = _TINTS[position % len(_TINTS)]
    return tints


def object_maps(index: ObjectIndex, labels: Sequence[int], each: int = 2) -> Figure:
    """Returns a row of photos per class, with each class's most frequent object tinted."""
    tints = _tints(index, labels)
    patches_per_side = len(index[0].objects)
    inches = min(max(0.33 * patches_per_side, 3), 6)
    figure, axes = grid(len(labels), each, inches)
    for line, label in zip(axes, labels, strict=True):
        rows = np.flatnonzero(index.labels == label).tolist()
        for axis, row in zip(line, rows, strict=False):
            draw_object_map(axis, index[row], tints, class_name(index.classes[label]), inches)
    handles = [Rectangle((0, 0), 1, 1, color=tint) for tint in tints.values()]
    names = [f"object {number}" for number in tints]
    figure.legend(handles, names, loc="outside lower center", ncols=4, frameon=False)
    return figure


def class_histograms(index: ObjectIndex, labels: Sequence[int], count: int = 12) -> Figure:
    """Returns each class's most frequent objects over all its photos, tinted as in :func:`object_maps`."""
    tints = _tints(index, labels)
    figure, axes = panels(len(labels), 4.4, 2.6)
    for axis, label in zip(axes, labels, strict=True):
        shares = index.counts[label] / max(index.counts[label].sum(), 1)
        in_use = np.count_nonzero(shares)
        top = np.argsort(-shares, kind="stable")[: min(count, in_use)].tolist()
        axis.bar(range(len(top)), shares[top], color=[tints.get(number, "darkgrey") for number in top])
        axis.set_xticks(range(len(top)), map(str, top), fontsize=7)
        axis.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axis.locator_params("y", steps=[1, 2, 5])
        axis.set(xlabel="object", ylabel="of the class's patches")
        axis.set_title(plain(f"{class_name(index.classes[label])}: {in_use} objects"), fontsize=10)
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
            axis.set_title(plain(name[:15]), fontsize=6, pad=2)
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
