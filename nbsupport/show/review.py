"""A widget to look through the scenes of some stores, and to reject the bad ones."""

import html
import io
import math
from collections.abc import Mapping
from functools import partial

import ipywidgets
import numpy as np
import pandas as pd
from PIL import Image, ImageOps
from skimage.segmentation import find_boundaries

from nbsupport.measure.bias.leftovers import review_table
from nbsupport.photos.names import class_name, plain
from nbsupport.plumbing.errors import InputError
from nbsupport.show.widgets import Panel, Picture, error_html, react
from nbsupport.store import SceneStore
from nbsupport.store.scenes import Scene

_SCENES_PER_PAGE = 20
_SIDE = 112  # of each of a scene's two pictures, in pixels
_OUTLINE = (255, 225, 0)
_AFTER_A_CHANGE = (
    "A change is saved at once. Models and audits that rest on that store are then out of date: "
    "running their notebooks trains and measures again."
)


def review_widget(
    store: SceneStore | Mapping[str, SceneStore], evidence: pd.DataFrame | None = None
) -> ipywidgets.Widget:
    """Returns a grid of the scenes of a store, or of ``{split: store}``, the most doubted first.

    It filters by split, class, state and key. A click rejects or restores a scene, and is saved at once.
    """
    stores = {store.path.name: store} if isinstance(store, SceneStore) else dict(store)
    return _Review(stores, evidence).widget


class _Review:
    def __init__(self, stores: dict[str, SceneStore], evidence: pd.DataFrame | None) -> None:
        self.stores = stores
        self.as_built = {split: store.without_rejections() for split, store in stores.items()}
        self.scenes = review_table(stores, evidence)
        self.matches = self.scenes
        self.filtered_by: list[object] = []

        classes = sorted((class_name(name), name) for name in self.scenes["class"].unique())
        orders = [("doubt", "doubt")]
        if self.scenes.class_left.notna().any():
            orders.append(("class left", "class_left"))
        self.split = _choice("split", [("all", None), *((split, split) for split in stores)])
        self.class_name = _choice("class", [("all", None), *classes])
        self.rejected = _choice("show", [("all", None), ("kept", False), ("rejected", True)])
        self.order = _choice("order", orders)
        self.key = ipywidgets.Text(description="key", placeholder="any part of it", continuous_update=False)
        self.filters = [self.split, self.class_name, self.rejected, self.order, self.key]

        self.page = ipywidgets.BoundedIntText(1, min=1, max=1, description="page", layout={"width": "12em"})
        self.tiles = ipywidgets.HBox(layout={"flex_flow": "row wrap"})
        self.status = ipywidgets.HTML()
        react([*self.filters, self.page], self._show_page, self.status)
        filters = ipywidgets.HBox(self.filters, layout={"flex_flow": "row wrap"})
        paging = ipywidgets.HBox([self._page_button("Previous", -1), self._page_button("Next", 1), self.page])
        self.widget = Panel([filters, paging, self.status, ipywidgets.HTML(_AFTER_A_CHANGE), self.tiles])

    def _page_button(self, text: str, step: int) -> ipywidgets.Button:
        def turn_page(button: ipywidgets.Button) -> None:
            self.page.value += step

        button = ipywidgets.Button(description=text, layout={"width": "7em"})
        button.on_click(turn_page)
        return button

    def _show_page(self) -> str:
        # The matches are found only when a filter changes, so that rejecting scenes shifts no others past the reader.
        filtered_by = [control.value for control in self.filters]
        if filtered_by != self.filtered_by:
            self.filtered_by = filtered_by
            self.matches = self._find_matches()
            self.page.value = 1
            self.page.max = max(math.ceil(len(self.matches) / _SCENES_PER_PAGE), 1)
        start = (self.page.value - 1) * _SCENES_PER_PAGE
        earlier_tiles = self.tiles.children
        self.tiles.children = [self._tile(row) for _, row in self.matches[start : start + _SCENES_PER_PAGE].iterrows()]
        for tile in earlier_tiles:
            for widget in (*tile.children, tile):
                widget.close()
        return self._summary()

    def _find_matches(self) -> pd.DataFrame:
        scenes = self.scenes
        if self.split.value is not None:
            scenes = scenes[scenes.split == self.split.value]
        if self.class_name.value is not None:
            scenes = scenes[scenes["class"] == self.class_name.value]
        if self.rejected.value is not None:
            rejected = [(split, key) for split, store in self.stores.items() for key in store.rejected]
            is_rejected = pd.MultiIndex.from_frame(scenes[["split", "key"]]).isin(rejected)
            scenes = scenes[is_rejected == self.rejected.value]
        if part := plain(self.key.value):
            scenes = scenes.loc[[part in plain(key) for key in scenes.key]]
        return scenes.sort_values(self.order.value, ascending=False, kind="stable")

    def _summary(self) -> str:
        rejected = sum(len(store.rejected) for store in self.stores.values())
        return (
            f"Matching scenes: {len(self.matches):,}. Page {self.page.value:,} of {self.page.max:,}. "
            f"Rejected: {rejected:,} of {len(self.scenes):,} scenes."
        )

    def _tile(self, row: pd.Series) -> ipywidgets.Widget:
        picture = Picture()
        picture.value = _side_by_side(self.as_built[row.split][row.scene])
        numbers = f"doubt {row.doubt:.0%}"
        if pd.notna(row.class_left):
            numbers += f", class left {row.class_left:.0%}"
        lines = [f"{class_name(row['class'])} ({row.split})", row.key, numbers]
        button = ipywidgets.Button(layout={"width": "auto"})
        button.on_click(partial(self._toggle, self.stores[row.split], row.key))
        _label(button, row.key in self.stores[row.split].rejected)
        layout = {"width": f"{2 * _SIDE + 6}px", "margin": "0 6px 12px 0"}
        return ipywidgets.VBox([picture, *map(_caption, lines), button], layout=layout)

    def _toggle(self, store: SceneStore, key: str, button: ipywidgets.Button) -> None:
        try:
            if key in store.rejected:
                store.restore([key])
            else:
                store.reject([key])
            self.status.value = self._summary()
        except InputError as error:
            self.status.value = error_html(error)
        _label(button, key in store.rejected)


def _choice(description: str, options: list) -> ipywidgets.Dropdown:
    return ipywidgets.Dropdown(description=description, options=options, index=0, layout={"width": "15em"})


def _caption(text: str) -> ipywidgets.HTML:
    style = "font-size: 11px; line-height: 1.2; overflow-wrap: anywhere"
    return ipywidgets.HTML(f'<div style="{style}">{html.escape(text)}</div>', layout={"margin": "0 2px"})


def _label(button: ipywidgets.Button, is_rejected: bool) -> None:
    button.description = "Restore" if is_rejected else "Reject"
    button.button_style = "danger" if is_rejected else ""


def _side_by_side(scene: Scene) -> bytes:
    """Returns a PNG of the photo with its mask's outline, and of the background."""
    assert scene.mask is not None and scene.background is not None
    square = (_SIDE, _SIDE)
    photo = np.array(ImageOps.pad(scene.original, square, color="white"))
    mask = np.asarray(ImageOps.pad(Image.fromarray(scene.mask), square))
    photo[find_boundaries(mask, mode="outer")] = _OUTLINE
    background = np.asarray(ImageOps.pad(scene.background, square, color="white"))
    buffer = io.BytesIO()
    Image.fromarray(np.hstack([photo, background])).save(buffer, format="png")
    return buffer.getvalue()
