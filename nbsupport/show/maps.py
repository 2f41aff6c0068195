"""t-SNE maps of classes, patches and photos: as figures, and as widgets that browser/maps.js draws."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

import ipywidgets
import numpy as np
import pandas as pd
import traitlets
from matplotlib.axes import Axes
from PIL import Image

from nbsupport.measure.embeddings import Centroids
from nbsupport.measure.objects import ObjectIndex
from nbsupport.photos.collection import Photos
from nbsupport.photos.names import class_name
from nbsupport.photos.reader import capped
from nbsupport.plumbing.errors import InputError, counted, some
from nbsupport.show.canvas import Figure, colour, panels, plain
from nbsupport.show.widgets import Interactive, Panel, inline

Card = tuple[list[str], list[Image.Image]]  # what is said of a dot, and its pictures
_SHAPES = "s^vDP*X<>phd"  # tell a few grey classes apart
_PHOTOS_OF_A_CLASS = 4


def centroid_maps(centroids: Mapping[str, Centroids], highlighted: Sequence[str]) -> Figure:
    """Returns a map per model, with the same classes coloured in each. If the others are few, each has a shape."""
    figure, axes = panels(len(centroids), 4.2, 4.7)
    for axis, (model, of_model) in zip(axes, centroids.items(), strict=True):
        points, note = of_model.projection
        point_of = dict(zip(of_model.classes, points, strict=True))
        others = [name for name in point_of if name not in highlighted]
        styles: dict[str, dict[str, Any]] = {name: {"color": colour(number)} for number, name in enumerate(highlighted)}
        if len(others) <= len(_SHAPES):
            styles |= {name: {"color": "grey", "marker": shape} for name, shape in zip(others, _SHAPES, strict=False)}
        else:
            axis.scatter(points[:, 0], points[:, 1], s=6 if len(points) > 100 else 30, color="darkgrey", lw=0)
        for name, style in styles.items():
            x, y = point_of[name]
            axis.scatter(x, y, s=45, label=plain(class_name(name), 22), **style)
        _frame(axis, model, note)
    fewest, most = of_model.photos.min(), of_model.photos.max()  # all maps are of the same photos
    photos = counted(most, "photo") if fewest == most else f"{fewest} to {most} photos"
    figure.suptitle(f"{len(of_model.classes):,} classes; each dot is the mean of {photos}", fontsize=10)
    _add_legend(figure, axes[0])
    return figure


def map_panels(index: ObjectIndex, maps: pd.DataFrame) -> Figure:
    """Returns the maps of ``patch_maps`` or ``pair_maps``: the colour is a dot's group, and the shape its member.

    Rings mark the photos that mixing fixed.
    """
    count = maps.panel.nunique()
    side = 4.6 if count <= 2 else 3
    figure, axes = panels(count, side, side + 0.5)
    for axis, (title, panel) in zip(axes, maps.groupby("panel", sort=False), strict=True):
        for (group, member, label), dots in panel.groupby(["group", "member", "label"]):
            marker, fill = ("o", colour(group)) if member == 0 else ("^", "none")
            name = plain(class_name(index.classes[label]))
            axis.scatter(dots.x, dots.y, s=side**2, marker=marker, ec=colour(group), fc=fill, lw=0.7, label=name)
        if "fixed" in panel:
            axis.scatter(panel.x[panel.fixed], panel.y[panel.fixed], s=170, fc="none", ec="black")
        _frame(axis, f"{title}\nseparation {panel.separation.iloc[0]:.2f}", panel.note.iloc[0])
    _add_legend(figure, axes[0])
    return figure


def _frame(axis: Axes, title: str, note: str) -> None:
    """t-SNE's axes mean nothing, so they carry no numbers."""
    axis.set(xticks=[], yticks=[])
    axis.spines[:].set(visible=True, color="lightgrey")
    axis.set_title(plain(title), fontsize=10)
    axis.set_xlabel(plain(note, 45), fontsize=8)


def _add_legend(figure: Figure, axis: Axes) -> None:
    figure.legend(*axis.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False, fontsize=8)


def centroid_explorer(
    centroids: Mapping[str, Centroids], photos: Photos, highlighted: Sequence[str] = ()
) -> ipywidgets.Widget:
    """Returns :func:`centroid_maps` as a widget. Pointing at a class shows its ``photos`` and its nearest classes."""
    first = next(iter(centroids.values()))
    classes = first.classes
    if any(other.classes != classes for other in centroids.values()) or not set(classes) <= set(photos.classes):
        raise InputError(f"The maps are not all of the classes in {photos.root}: {some(photos.classes)}.")
    labels = np.array(photos.labels)
    colours = {name: colour(number) for number, name in enumerate(first.find(highlighted))}

    def card(dot: int) -> Card:
        size = counted(first.photos[dot], "photo")
        lines = [f"The mean of {size}. Its nearest classes, by distance before projection (1 is typical):"]
        for model, of_model in centroids.items():
            nearest = of_model.nearest(classes[dot])
            neighbours = [f"{class_name(name)} {distance:.2f}" for name, distance in nearest.items()]
            lines.append(f"{model}: {', '.join(neighbours)}")
        members = np.flatnonzero(labels == photos.classes.index(classes[dot])).tolist()
        return lines, list(islice(photos.readable(members), _PHOTOS_OF_A_CLASS))

    legend = {name: class_name(name) for name in colours}
    dots = [{"name": class_name(name), "colour": colours.get(name), "legend": legend.get(name)} for name in classes]
    points = {model: of_model.projection.points for model, of_model in centroids.items()}
    start = classes.index(next(iter(colours), classes[0]))
    return Panel([_Maps("class", dots, points, card, start)])


def pair_explorer(index: ObjectIndex, maps: pd.DataFrame) -> ipywidgets.Widget:
    """Returns :func:`map_panels` as a widget. Pointing at a dot shows its photo, its true class and its answers."""
    panel_of = {f"{title} features": panel for title, panel in maps.groupby("panel", sort=False)}
    photos = list(next(iter(panel_of.values())).itertuples())

    def card(dot: int) -> Card:
        photo = photos[dot]
        lines = [f"The true class is {class_name(index.classes[photo.label])}."]
        for model, answer in {"backbone": photo.backbone, "mixture": photo.mixture}.items():
            outcome = "right" if answer == photo.label else "wrong"
            lines.append(f"The {model} answers {class_name(index.classes[answer])}: {outcome}.")
        return lines, [index[photo.row].image]

    dots = [
        {
            "name": index.key(photo.row),
            "legend": class_name(index.classes[photo.label]),
            "colour": colour(photo.group),
            "is_open": photo.member,
            "is_ringed": photo.fixed,
        }
        for photo in photos
    ]
    points = {title: panel[["x", "y"]].to_numpy() for title, panel in panel_of.items()}
    return Panel([_Maps("photo", dots, points, card, start=0)])


class _Maps(Interactive):
    maps = traitlets.Dict().tag(sync=True)
    card = traitlets.Dict().tag(sync=True)

    def __init__(
        self,
        noun: str,
        dots: list[dict[str, Any]],
        points: Mapping[str, np.ndarray],
        card: Callable[[int], Card],
        start: int,
    ) -> None:
        super().__init__("maps.js", [self.describe])
        placed = [{"title": str(title), "points": _on_screen(places).tolist()} for title, places in points.items()]
        self.maps = {"noun": noun, "dots": dots, "panels": placed}

        @lru_cache(64)
        def card_of(dot: int) -> dict[str, Any]:
            lines, pictures = card(dot)
            return {"dot": dot, "lines": lines, "pictures": [inline(capped(picture, 256)) for picture in pictures]}

        self._card_of = card_of
        self.act("describe", start)

    def describe(self, dot: int) -> None:
        self.card = self._card_of(dot)


def _on_screen(points: np.ndarray) -> np.ndarray:
    """Returns the points within a unit square whose y runs downwards, so that they lie as in a figure."""
    span = np.ptp(points, axis=0)
    centred = (points - points.min(axis=0) - span / 2) / np.where(span > 0, span, 1)
    return (0.5 + centred * [1, -1]).round(5)
