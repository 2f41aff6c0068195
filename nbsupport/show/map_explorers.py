"""t-SNE maps on which pointing at a dot shows its class or its photo. browser/maps.js draws them."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

import ipywidgets
import numpy as np
import pandas as pd
import traitlets
from PIL import Image

from nbsupport.measure.latent.centroids import Centroids
from nbsupport.measure.latent.objects import ObjectIndex
from nbsupport.photos.collection import Photos
from nbsupport.photos.names import class_name
from nbsupport.photos.reader import capped
from nbsupport.plumbing.errors import InputError, some
from nbsupport.show.canvas import Figure, colour, draw, grid, plain
from nbsupport.show.explanations import counted
from nbsupport.show.widgets import Interactive, Panel, inline

Card = tuple[list[str], list[Image.Image]]  # what is said of a dot, and its pictures
_PHOTOS_OF_A_CLASS = 4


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

    dots = [{"name": class_name(name), "colour": colours.get(name)} for name in classes]
    points = {model: of_model.points for model, of_model in centroids.items()}
    start = classes.index(next(iter(colours), classes[0]))
    return Panel([_Maps("class", dots, points, card, start)])


def pair_explorer(index: ObjectIndex, maps: pd.DataFrame) -> ipywidgets.Widget:
    """Returns :func:`pair_panels` as a widget. Pointing at a dot shows its photo, its true class and its answers."""
    panels = {f"{title} features": panel for title, panel in maps.groupby("panel", sort=False)}
    photos = list(next(iter(panels.values())).itertuples())

    def card(dot: int) -> Card:
        photo = photos[dot]
        lines = [f"The true class is {class_name(index.classes[photo.label])}."]
        for model, answer in {"backbone": photo.backbone, "mixture": photo.mixture}.items():
            outcome = "right" if answer == photo.label else "wrong"
            lines.append(f"The {model} answers {class_name(index.classes[answer])}: {outcome}.")
        return lines, [index[photo.row].image]

    dots = [
        {"name": index.key(photo.row), "colour": colour(photo.pair), "is_open": photo.member, "is_ringed": photo.fixed}
        for photo in photos
    ]
    points = {title: panel[["x", "y"]].to_numpy() for title, panel in panels.items()}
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
        panels = [{"title": str(title), "points": _on_screen(places).tolist()} for title, places in points.items()]
        self.maps = {"noun": noun, "dots": dots, "panels": panels}

        @lru_cache(64)
        def small_card(dot: int) -> Card:
            lines, pictures = card(dot)
            return lines, [capped(picture, 256) for picture in pictures]

        self._card_of = small_card
        self.act("describe", start)

    def describe(self, dot: int) -> None:
        lines, pictures = self._card_of(dot)
        self.card = {"dot": dot, "lines": lines, "pictures": [inline(picture) for picture in pictures]}

    def still(self) -> Figure | None:
        """Returns the card alone, since the maps have a figure of their own."""
        if not self.card:
            return None
        dot = self.card["dot"]
        lines, pictures = self._card_of(dot)
        figure, (axes,) = grid(1, _PHOTOS_OF_A_CLASS + 1, 1.5)
        figure.set_figheight(2 + 0.2 * len(lines))
        for axis, picture in zip(axes, pictures, strict=False):
            draw(axis, picture)
        text = "\n".join([self.maps["dots"][dot]["name"], *lines])
        figure.suptitle(plain(text, 110), fontsize=9, x=0.01, ha="left")
        return figure


def _on_screen(points: np.ndarray) -> np.ndarray:
    """Returns the points within a unit square whose y runs downwards, so that they lie as in a figure."""
    span = np.ptp(points, axis=0)
    centred = (points - points.min(axis=0) - span / 2) / np.where(span > 0, span, 1)
    return (0.5 + centred * [1, -1]).round(5)
