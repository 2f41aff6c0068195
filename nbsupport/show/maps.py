"""t-SNE maps of classes, patches and images."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from nbsupport.measure.latent.centroids import Centroids
from nbsupport.measure.latent.objects import ObjectIndex
from nbsupport.photos.collection import Photos
from nbsupport.photos.names import class_name
from nbsupport.show.canvas import Figure, colour, draw, grid, panels, plain

_MARKERS = "o^sDvP"


def _maps(count: int, side: float) -> tuple[Figure, list[Axes]]:
    """t-SNE's axes mean nothing, so they carry no numbers."""
    figure, axes = panels(count, side, side + 0.5)
    for axis in axes:
        axis.set(xticks=[], yticks=[])
        axis.spines[:].set(visible=True, color="lightgrey")
    return figure, axes


def _state_projection(axis: Axes, note: str) -> None:
    axis.set_xlabel(plain(note, 45), fontsize=8)


def centroid_maps(centroids: Mapping[str, Centroids], highlighted: Sequence[str]) -> Figure:
    """A map per model, with the same classes marked in each. Under a crowded map, a zoom on the first of them."""
    crowded = any(len(own.classes) > 30 for own in centroids.values())
    figure = Figure(max(3.8 * len(centroids), 6), 4.3 + 3.4 * crowded)
    axes = figure.subplots(1 + crowded, len(centroids), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for column, (name, own) in zip(axes.T, centroids.items(), strict=True):
        marked = [own.classes.index(one) for one in highlighted]
        for axis in column:
            axis.scatter(*own.points.T, s=6 if crowded else 30, color="darkgrey", lw=0)
            for number, place in enumerate(marked):
                axis.scatter(
                    *own.points[place], s=45, color=colour(number), label=plain(class_name(own.classes[place]))
                )
            axis.margins(0.2 if not crowded else 0.04)
        named = list(range(len(own.classes)))
        if crowded:
            offsets = abs(own.points - own.points[marked[0]]).max(1)
            named = offsets.argsort()[:12].tolist()
            (x, y), reach = own.points[marked[0]], 1.25 * offsets[named].max() + 1e-6
            column[1].set(xlim=(x - reach, x + reach), ylim=(y - reach, y + reach))
            column[0].indicate_inset_zoom(column[1], edgecolor="black")
        _name_points(column[-1], own.points[named], [class_name(own.classes[place]) for place in named])
        column[0].set_title(plain(name), fontsize=10)
        _state_projection(column[0], own.note)
    fewest, most = own.photos.min(), own.photos.max()
    each = (
        "a single photo, not a mean"
        if most == 1
        else f"the mean of {fewest}{f' to {most}' * bool(most > fewest)} photos"
    )
    figure.suptitle(f"{len(own.classes):,} classes; each dot is {each}", fontsize=10)
    figure.legend(
        *axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False, fontsize=8
    )
    return figure


def _name_points(axis: Axes, points: np.ndarray, names: Sequence[str]) -> None:
    """Each name above its point, and higher still, on a thin line, where it would cover another."""
    low, high = np.transpose([axis.get_xlim(), axis.get_ylim()])
    taken: list[tuple[float, float, float]] = []
    for place in points[:, 1].argsort():
        (x, y), half = (points[place] - low) / (high - low) + (0, 0.02), 0.008 * len(names[place])
        while any(abs(x - u) < half + other and abs(y - v) < 0.04 for u, v, other in taken):
            y += 0.01
        taken.append((x, y, half))
        line = {"arrowstyle": "-", "color": "lightgrey", "lw": 0.5, "shrinkA": 0}
        style: dict[str, Any] = {"textcoords": "axes fraction", "ha": "center", "fontsize": 7, "arrowprops": line}
        axis.annotate(plain(names[place]), points[place], (x, y), **style)


def class_photos(photos: Photos, classes: Sequence[str], each: int = 2) -> Figure:
    """The first photos of some classes."""
    members = [[i for i, label in enumerate(photos.labels) if photos.classes[label] == name] for name in classes]
    figure, axes = grid(min(each, max(map(len, members))), len(classes), 1.7)
    for column, name, indices in zip(axes.T, classes, members, strict=True):
        for row, (axis, image) in enumerate(zip(column, photos.readable(indices), strict=False)):
            draw(axis, image, "" if row else class_name(name))
    return figure


def patch_panels(index: ObjectIndex, maps: pd.DataFrame) -> Figure:
    """A dot per patch: the colour is its class, and the shape its photo."""
    figure, axes = _maps(maps.panel.nunique(), 3)
    for axis, (title, panel) in zip(axes, maps.groupby("panel", sort=False), strict=True):
        for number, (label, own) in enumerate(panel.groupby("label", sort=False)):
            for shape, (_, dots) in enumerate(own.groupby("row")):
                name = None if shape else plain(class_name(index.classes[label]))
                style = {"marker": _MARKERS[shape % len(_MARKERS)], "alpha": 0.4 if shape % 2 else 0.9}
                axis.scatter(dots.x, dots.y, s=9, color=colour(number), lw=0, label=name, **style)  # type: ignore[arg-type]
        axis.set_title(f"{title}\nseparation {panel.separation.iloc[0]:.2f}", fontsize=9)
        _state_projection(axis, panel.note.iloc[0])
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False, markerscale=2
    )
    return figure


def pair_panels(index: ObjectIndex, maps: pd.DataFrame) -> Figure:
    """A dot per photo: the colour is a confused pair, the shape the class in it. Rings mark what mixing fixed."""
    figure, axes = _maps(2, 4.6)
    for axis, (title, panel) in zip(axes, maps.groupby("panel", sort=False), strict=True):
        for (pair, member, label), dots in panel.groupby(["pair", "member", "label"]):
            name, inside = plain(class_name(index.classes[label])), "none" if member else colour(pair)
            axis.scatter(dots.x, dots.y, s=22, marker=_MARKERS[member], ec=colour(pair), fc=inside, label=name)
        axis.scatter(panel.x[panel.fixed], panel.y[panel.fixed], s=170, fc="none", ec="black")
        axis.set_title(f"{title} features\nseparation {panel.separation.iloc[0]:.2f}", fontsize=10)
        _state_projection(axis, panel.note.iloc[0])
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False, fontsize=8)
    return figure


def changed_photos(index: ObjectIndex, count: int = 6) -> Figure:
    """Photos that mixing fixed, and photos that it broke, each with its label and the wrong answer."""
    answers = index.predictions
    changed = answers[answers.backbone != answers.mixture]
    kinds = {"fixed": changed[changed.mixture == changed.label], "broken": changed[changed.backbone == changed.label]}
    if all(rows.empty for rows in kinds.values()):
        figure = Figure(6, 0.5)
        figure.suptitle(f"At alpha {index.model.alpha:g}, mixing fixes no photo and breaks none.", fontsize=10)
        return figure
    count = min(count, max(map(len, kinds.values())))
    figure, axes = grid(2, count, 1.7, [f"{len(rows):,} {kind}" for kind, rows in kinds.items()])
    for line, rows in zip(axes, kinds.values(), strict=True):
        for axis, row in zip(line, rows.itertuples(), strict=False):
            right, wrong = (class_name(index.classes[i]) for i in (row.label, row.backbone + row.mixture - row.label))
            draw(axis, index[row.Index].image, f"{right},\nnot {wrong}")
    return figure
