"""Pictures of photos and of the scenes made of them, and a widget to reject the bad scenes."""

import html
import io
import math
from collections.abc import Mapping, Sequence
from functools import partial

import ipywidgets
import numpy as np
import pandas as pd
from matplotlib.font_manager import findfont
from matplotlib.patches import Rectangle
from PIL import Image, ImageDraw, ImageFont, ImageOps
from skimage.segmentation import find_boundaries

from nbsupport.measure.bias.leftovers import review_table
from nbsupport.photos.collection import Photos
from nbsupport.photos.names import class_name
from nbsupport.photos.names import plain as plain_name
from nbsupport.plumbing.errors import InputError, some
from nbsupport.segment.candidates import grow
from nbsupport.segment.infills import PLAIN_INFILLS
from nbsupport.segment.separator import Trace
from nbsupport.segment.settings import PAPER_GROWTH
from nbsupport.show.canvas import Figure, colour, draw, grid, picture_sheet, plain, spread
from nbsupport.show.widgets import Panel, Picture, error_html, react
from nbsupport.store import SceneStore
from nbsupport.store.scenes import Scene

_SCENES_ACROSS = 8
_MOST_SCENES = 64  # on one sheet
_SCENES_PER_PAGE = 20
_TILES_ACROSS = 4  # in the picture of a page
_SIDE = 112  # of each of a scene's two pictures, in pixels
_OUTLINE = (255, 225, 0)
_AFTER_A_CHANGE = (
    "A change is saved at once. Models and audits that rest on that store are then out of date: "
    "running their notebooks trains and measures again."
)


def class_photos(photos: Photos, classes: Sequence[str], each: int = 2) -> Figure:
    """Returns the first photos of some classes, a column per class."""
    class_of_photo = np.array(photos.classes)[photos.labels]
    members = [np.flatnonzero(class_of_photo == name).tolist() for name in classes]
    largest_class = max(len(indices) for indices in members)
    figure, axes = grid(min(each, largest_class), len(classes), 1.7)
    for column, name, indices in zip(axes.T, classes, members, strict=True):
        for row, (axis, image) in enumerate(zip(column, photos.readable(indices), strict=False)):
            draw(axis, image, class_name(name) if row == 0 else "")
    return figure


def trace_steps(traces: Sequence[Trace]) -> Figure:
    """Returns a sheet with a row per photo: boxes, mask, cut-out, hole and background."""
    figure, axes = grid(max(len(traces), 1), 5, 2.3)
    for trace, (boxes, mask, cutout, hole, background) in zip(traces, axes, strict=False):
        draw(boxes, trace.photo, "1. boxes" if trace.detections else "1. photo (own mask)")
        for number, detection in enumerate(trace.detections):
            for (left, top, right, bottom), score in zip(detection.boxes, detection.scores, strict=True):
                frame = Rectangle((left, top), right - left, bottom - top, fill=False, ec=colour(number), lw=2)
                frame.set_alpha(max(score / detection.scores.max(), 0.15))
                boxes.add_patch(frame)
        with_boxes = [detection for detection in trace.detections if len(detection.scores)]
        captions = [f"“{detection.prompt}” {detection.scores.max():.2f}" for detection in with_boxes]
        boxes.set_xlabel(plain("\n".join(captions), 32), fontsize=8)
        if trace.separation is None or trace.hole is None:
            draw(mask, trace.photo, f"miss: {trace.miss}")
            continue
        chosen = trace.separation.mask
        draw(mask, trace.photo, f"2. mask: {chosen.mean():.0%}", chosen)
        draw(cutout, np.where(chosen[..., None], trace.photo, 128), "3. cut-out")
        draw(hole, trace.photo * ~trace.hole[..., None], f"4. hole: {trace.hole.mean():.0%}")
        draw(background, trace.separation.background, "5. background")
    return figure


def infill_sheet(store: SceneStore, count: int = 3) -> Figure:
    """Returns a sheet of some scenes' backgrounds: as stored, and under each infill that needs no weights."""
    with_cutouts = store.with_cutouts()
    rows = []
    for index in with_cutouts[spread(len(with_cutouts), count)].tolist():
        scene = store[index]
        assert scene.mask is not None
        hole = grow(scene.mask, store.settings.get("hole_growth", PAPER_GROWTH))
        infilled = [(infill(np.asarray(scene.original), hole), name) for name, infill in PLAIN_INFILLS.items()]
        rows.append([(scene.original, "photo"), (scene.background, "in the store"), *infilled])
    return picture_sheet(rows)


def contact_sheet(store: SceneStore, count: int | None = None, *, scenes: Sequence[str | int] | None = None) -> Figure:
    """Returns a sheet of scenes: photo with its mask, cut-out and background.

    The classes take turns until each is there, or else until there are ``count`` scenes. ``scenes`` chooses them by
    key or by index instead.
    """
    table = store.table()
    if scenes is not None:
        indices = _indices_of(store, [scenes] if isinstance(scenes, str) else scenes)
        return _sheet([store[index] for index in indices], table.key[indices].tolist())
    class_count = table["class"].nunique()
    if count is None:
        count = min(max(class_count, _SCENES_ACROSS), _MOST_SCENES)
    misses_last = table.sample(frac=1, random_state=0).sort_values("miss", na_position="first", kind="stable")
    turns = misses_last.groupby("class").cumcount()
    indices = sorted(turns.sort_values(kind="stable").index[:count])
    figure = _sheet([store[index] for index in indices], [class_name(name) for name in table["class"][indices]])
    if count < class_count:
        figure.suptitle(f"{count} of the {class_count:,} classes", fontsize=9)
    return figure


def _indices_of(store: SceneStore, scenes: Sequence[str | int]) -> list[int]:
    if not 1 <= len(scenes) <= _MOST_SCENES:
        raise InputError(f"A contact sheet takes 1 to {_MOST_SCENES} scenes, but got {len(scenes):,}.")
    index_of: dict[str | int, int] = {index: index for index in range(len(store))}
    index_of.update({key: index for index, key in enumerate(store.column("key").to_pylist())})
    if strangers := [str(scene) for scene in scenes if scene not in index_of]:
        raise InputError(f"The store {store.path} has no scene {some(strangers)}.")
    return [index_of[scene] for scene in scenes]


def _sheet(scenes: list[Scene], titles: list[str]) -> Figure:
    """Returns the scenes in bands of three rows."""
    bands = max(math.ceil(len(scenes) / _SCENES_ACROSS), 1)
    across = math.ceil(len(scenes) / bands)
    figure, axes = grid(3 * bands, across, 1.45, ["photo and mask", "cut-out", "background"] * bands)
    frames = np.hstack(np.split(axes, bands)).T  # [scenes, 3]
    for scene, title, (photo, cutout, background) in zip(scenes, titles, frames, strict=False):
        draw(photo, scene.original, title, scene.mask)
        cutout.set(frame_on=scene.cutout is not None, facecolor="grey")
        draw(cutout, scene.cutout)
        draw(background, scene.background)
    return figure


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
        # No choice is None, since a dropdown takes that for no choice and goes blank.
        self.split = _choice("split", [("all", ""), *((split, split) for split in stores)])
        self.class_name = _choice("class", [("all", ""), *classes])
        self.rejected = _choice("show", ["all", "kept", "rejected"])
        self.order = _choice("order", orders)
        self.key = ipywidgets.Text(description="key", placeholder="any part of it", continuous_update=False)
        self.filters = [self.split, self.class_name, self.rejected, self.order, self.key]

        self.page = ipywidgets.BoundedIntText(1, min=1, max=1, description="page", layout={"width": "12em"})
        self.tiles = ipywidgets.HBox(layout={"flex_flow": "row wrap"})
        self.status = ipywidgets.HTML()
        react([*self.filters, self.page], self._show_page, self.status)
        filters = ipywidgets.HBox(self.filters, layout={"flex_flow": "row wrap"})
        paging = ipywidgets.HBox([self._page_button("Previous", -1), self._page_button("Next", 1), self.page])
        self.widget = Panel([filters, paging, self.status, ipywidgets.HTML(_AFTER_A_CHANGE), self.tiles], self._still)

    def _still(self) -> bytes | None:
        """Returns a PNG of the page. It is drawn after every click, for which a figure would take too long."""
        rows = self._page_rows()
        if not rows:
            return None
        width, height = 2 * _SIDE + 8, _SIDE + 50
        sheet = Image.new("RGB", (_TILES_ACROSS * width, math.ceil(len(rows) / _TILES_ACROSS) * height), "white")
        font = ImageFont.truetype(findfont("DejaVu Sans"), 11)
        for place, (row, tile) in enumerate(zip(rows, self.tiles.children, strict=True)):
            is_rejected = row.key in self.stores[row.split].rejected
            text = "\n".join(_about(row)) + (", rejected" if is_rejected else "")
            card = Image.new("RGB", (2 * _SIDE, height), "white")
            card.paste(Image.open(io.BytesIO(tile.children[0].value)))
            ImageDraw.Draw(card).text((0, _SIDE + 2), text, "red" if is_rejected else "black", font, spacing=2)
            sheet.paste(card, (place % _TILES_ACROSS * width, place // _TILES_ACROSS * height))
        return _png(sheet)

    def _page_rows(self) -> list[pd.Series]:
        start = (self.page.value - 1) * _SCENES_PER_PAGE
        return [row for _, row in self.matches[start : start + _SCENES_PER_PAGE].iterrows()]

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
        earlier_tiles = self.tiles.children
        self.tiles.children = [self._tile(row) for row in self._page_rows()]
        for tile in earlier_tiles:
            for widget in (*tile.children, tile):
                widget.close()
        return self._summary()

    def _find_matches(self) -> pd.DataFrame:
        scenes = self.scenes
        if self.split.value:
            scenes = scenes[scenes.split == self.split.value]
        if self.class_name.value:
            scenes = scenes[scenes["class"] == self.class_name.value]
        if self.rejected.value != "all":
            rejected = [(split, key) for split, store in self.stores.items() for key in store.rejected]
            is_rejected = pd.MultiIndex.from_frame(scenes[["split", "key"]]).isin(rejected)
            scenes = scenes[is_rejected == (self.rejected.value == "rejected")]
        if part := plain_name(self.key.value):
            scenes = scenes.loc[[part in plain_name(key) for key in scenes.key]]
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
        button = ipywidgets.Button(layout={"width": "auto"})
        button.on_click(partial(self._toggle, self.stores[row.split], row.key))
        _label(button, row.key in self.stores[row.split].rejected)
        layout = {"width": f"{2 * _SIDE + 6}px", "margin": "0 6px 12px 0"}
        return ipywidgets.VBox([picture, *map(_caption, _about(row)), button], layout=layout)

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


def _about(row: pd.Series) -> list[str]:
    class_left = f", class left {row.class_left:.0%}" if pd.notna(row.class_left) else ""
    return [f"{class_name(row['class'])} ({row.split})", row.key, f"doubt {row.doubt:.0%}{class_left}"]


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
    return _png(Image.fromarray(np.hstack([photo, background])))


def _png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, format="png", compress_level=2)
    return buffer.getvalue()
