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


def draw_object_map(axis: Axes, found: ObjectMap, tints: Mapping[int, str], title: str, inches: float) -> None:
    """The photo under its grid, with each patch's object number."""
    side = len(found.objects)
    overlay = np.zeros((side, side, 4))
    overlay[:] = (0, 0, 0, 0.25)  # so that white numbers can be read on anything
    for number, tint in tints.items():
        overlay[found.objects == number] = to_rgba(tint, 0.6)
    for layer in (found.image, overlay):
        axis.imshow(layer, extent=(0, side, side, 0), interpolation="nearest" if layer is overlay else None)
    axis.hlines(range(side), 0, side, color="white", lw=0.3)
    axis.vlines(range(side), 0, side, color="white", lw=0.3)
    size = min(9, 95 * inches / side / max(len(str(found.objects.max())), 3))
    for (y, x), number in np.ndenumerate(found.objects):
        axis.text(x + 0.5, y + 0.55, str(number), ha="center", va="center", color="white", size=size, in_layout=False)
    axis.set_title(plain(title, 44), fontsize=9)


def draw_patch(axis: Axes, patch: Image.Image, title: str = "") -> None:
    draw(axis, patch, title)
    third = patch.width / 3
    axis.add_patch(Rectangle((third - 0.5, third - 0.5), third, third, fill=False, ec="#FFE100", lw=1))


def _dominant(index: ObjectIndex, labels: Sequence[int]) -> dict[int, str]:
    """Each class's most frequent object that an earlier class has not taken."""
    tints: dict[int, str] = {}
    for number, label in enumerate(labels):
        ranked = np.argsort(-index.counts[label], kind="stable").tolist()
        tints[next((one for one in ranked if one not in tints), ranked[0])] = _TINTS[number % len(_TINTS)]
    return tints


def object_maps(index: ObjectIndex, labels: Sequence[int], each: int = 2) -> Figure:
    """A row per class, with each class's most frequent object tinted."""
    tints, inches = _dominant(index, labels), min(max(len(index[0].objects) * 0.33, 3), 6)
    figure, axes = grid(len(labels), each, inches)
    for line, label in zip(axes, labels, strict=True):
        for axis, row in zip(line, np.flatnonzero(index.labels == label).tolist(), strict=False):
            draw_object_map(axis, index[row], tints, class_name(index.classes[label]), inches)
    handles = [Rectangle((0, 0), 1, 1, color=tint) for tint in tints.values()]
    figure.legend(handles, [f"object {one}" for one in tints], loc="outside lower center", ncols=4, frameon=False)
    return figure


def class_histograms(index: ObjectIndex, labels: Sequence[int], count: int = 12) -> Figure:
    """Per class, its most frequent objects over all its photos, tinted as in :func:`object_maps`."""
    tints = _dominant(index, labels)
    figure, axes = panels(len(labels), 4.4, 2.6)
    for axis, label in zip(axes, labels, strict=True):
        shares = index.counts[label] / max(index.counts[label].sum(), 1)
        top = [one for one in np.argsort(-shares, kind="stable")[:count].tolist() if shares[one]]
        axis.bar(range(len(top)), shares[top], color=[tints.get(one, "darkgrey") for one in top])
        axis.set_xticks(range(len(top)), map(str, top), fontsize=7)
        axis.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axis.locator_params("y", steps=[1, 2, 5])
        axis.set(xlabel="object", ylabel="of the class's patches")
        axis.set_title(plain(f"{class_name(index.classes[label])}: {np.count_nonzero(shares)} objects"), fontsize=10)
    return figure


def object_galleries(index: ObjectIndex, objects: Sequence[int], count: int = 10) -> Figure:
    """A row per object: random patches of it, each framed in its surround."""
    figure, axes = grid(len(objects), count, 0.95)
    for line, number in zip(axes, objects, strict=True):
        foreground = index.table.foreground.get(number, np.nan)
        line[0].set_ylabel(f"object {number}" + f"\n{foreground:.0%} in masks" * (not np.isnan(foreground)), fontsize=7)
        for axis, (row, patch) in zip(line, index.gallery(int(number), count), strict=False):
            draw_patch(axis, patch)
            axis.set_title(plain(class_name(index.classes[index.labels[row]])[:15]), fontsize=6, pad=2)
    return figure


def object_statistics(index: ObjectIndex) -> Figure:
    """How evenly objects are used, how many a class has, and with a store, how much of each lies on foregrounds."""
    table = index.table
    figure, axes = panels(2 + (index.store is not None), 3.9)
    axes[0].plot(range(1, len(table) + 1), table.patches, color=colour(0), marker="." * (len(table) < 50))
    in_use = f"{len(table):,} of {index.counts.shape[1]:,} objects in use"
    axes[0].set(xlabel="objects, most used first", ylabel="patches", yscale="log", title=in_use)
    counts = -np.sort(-index.counts[np.unique(index.labels)], axis=1)
    needed = (counts.cumsum(1) < 0.9 * counts.sum(1, keepdims=True)).sum(1) + 1
    span = needed.min() - 0.5, needed.max() + 0.5
    axes[1].hist(needed, bins=min(20, np.ptp(needed) + 1), range=span, color=colour(0), ec="white")
    axes[1].locator_params(integer=True)
    axes[1].set(xlabel="objects that cover 90% of its patches", ylabel="classes", title="Objects per class")
    if index.store is not None:
        sizes = 4 + 80 * table.patches / table.patches.max()
        axes[2].scatter(table.foreground, table.class_share, s=sizes, color=colour(0), alpha=0.5, lw=0)
        axes[2].axvline(index.foreground_area, color="grey", ls="--", lw=1)
        axes[2].set(xlabel="share inside the masks", ylabel="share in its main class", title="A dot per object")
        axes[2].set(xlim=(-0.04, 1.04), ylim=(0, 1.04))
    return figure
