"""The object-map explorer."""

import io
from functools import cache, lru_cache

import ipywidgets
import numpy as np

from nbsupport.measure.latent.objects import ObjectIndex, ObjectMap
from nbsupport.photos.names import class_name
from nbsupport.photos.reader import read_image
from nbsupport.plumbing.errors import InputError
from nbsupport.show.canvas import Figure, colour, draw_bars, grid
from nbsupport.show.objects import draw_object_map, draw_patch
from nbsupport.show.widgets import Panel, Picture, react

_CLASS = "a class"
_PAIR = "a confused pair"
_UPLOAD = "my photo"


def object_explorer(index: ObjectIndex) -> ipywidgets.Widget:
    """Returns a widget that shows photos' latent objects. Only an uploaded photo costs a pass of the model."""
    return _Explorer(index).widget


class _Explorer:
    def __init__(self, index: ObjectIndex) -> None:
        self.index = index
        self.names = [class_name(name) for name in index.classes]
        classes = [(self.names[label], label) for label in np.unique(index.labels).tolist()]
        pairs = [
            (f"{self.names[first]} / {self.names[second]} ({count})", (first, second))
            for first, second, count, _ in index.confused_pairs(20).values
        ]
        self.source = ipywidgets.ToggleButtons(options=[_CLASS, _PAIR, _UPLOAD] if pairs else [_CLASS, _UPLOAD])
        self.label = ipywidgets.Dropdown(options=classes, description="class")
        self.pair = ipywidgets.Dropdown(options=pairs, description="pair")
        self.upload = ipywidgets.FileUpload(accept="image/*", description="Upload")
        self.number = ipywidgets.IntSlider(1, 1, 1, description="photo", continuous_update=False)
        self.object = ipywidgets.Dropdown(description="object")
        self.alpha = ipywidgets.FloatSlider(
            index.model.alpha, min=0, max=1, step=0.05, description="alpha", continuous_update=False
        )
        self.maps = Picture()
        self.answers = Picture()
        self.gallery = Picture()
        self._map_of_upload = lru_cache(1)(self._look_at)
        self._gallery_png = cache(lambda number: self._gallery_figure(number)._repr_png_())
        self._drawn: object = None  # what the maps and the gallery show

        status = ipywidgets.HTML()
        photo_controls = [self.label, self.pair, self.upload, self.number]
        react([self.source, *photo_controls, self.object, self.alpha], self._update, status)
        self.widget = Panel(
            [
                ipywidgets.HBox([self.source]),
                ipywidgets.HBox(photo_controls),
                ipywidgets.HBox([self.object, self.alpha]),
                status,
                ipywidgets.HBox([self.maps, self.answers], layout={"flex_flow": "row wrap"}),
                self.gallery,
            ]
        )

    def _look_at(self, name: str, content: bytes) -> ObjectMap:
        return self.index.look_at(read_image(name, io.BytesIO(content)))

    def _update(self) -> str:
        self._show_controls_of_source()
        pictures = (self.maps, self.answers, self.gallery)
        for picture in pictures:
            picture.layout.visibility = "hidden"  # until there is something to show in place of the last photo
        maps = self._uploaded_map() if self.source.value == _UPLOAD else self._indexed_maps()
        self._offer_objects_of(maps)
        number = self.object.value
        to_draw = (number, [(key, object_map.objects.tobytes()) for key, object_map in maps.items()])
        if to_draw != self._drawn:
            self.maps.show(self._maps_figure(maps, number))
            self.gallery.value = self._gallery_png(number)
            self._drawn = to_draw
        alpha = self.alpha.value
        self.answers.show(self._answers_figure(maps, alpha))
        for picture in pictures:
            picture.layout.visibility = None
        verdicts = []
        for key, object_map in maps.items():
            probability, label = object_map.probabilities(alpha).max(0)
            verdicts.append(f"{key} is {self.names[label]}, {probability:.1%}")
        return f"At alpha {alpha:.2f}: {'; '.join(verdicts)}. {self._describe(number)}"

    def _show_controls_of_source(self) -> None:
        sources_of = {self.label: [_CLASS], self.pair: [_PAIR], self.upload: [_UPLOAD], self.number: [_CLASS, _PAIR]}
        for control, sources in sources_of.items():
            control.layout.display = None if self.source.value in sources else "none"

    def _uploaded_map(self) -> dict[str, ObjectMap]:
        if not self.upload.value:
            raise InputError("Upload a photo.")
        file = self.upload.value[0]
        return {file["name"]: self._map_of_upload(file["name"], bytes(file["content"]))}

    def _indexed_maps(self) -> dict[str, ObjectMap]:
        """Returns the chosen photo of the class, or of each class of the pair, by its key."""
        is_pair = self.source.value == _PAIR
        labels = self.pair.value if is_pair else [self.label.value]
        predictions = self.index.predictions
        rows_of_classes = []
        for label in labels:
            of_class = predictions[predictions.label == label]
            rows = of_class.index
            if is_pair:  # the backbone's mistakes come first
                is_right = (of_class.backbone == label).to_numpy()
                rows = rows[np.argsort(is_right, kind="stable")]
            rows_of_classes.append(rows)
        self.number.max = max(map(len, rows_of_classes))
        chosen = [int(rows[(self.number.value - 1) % len(rows)]) for rows in rows_of_classes]
        return {self.index.key(row): self.index[row] for row in chosen}

    def _offer_objects_of(self, maps: dict[str, ObjectMap]) -> None:
        """Lists the objects of these photos, the most frequent first, and keeps the choice if it is among them."""
        numbers, counts = np.unique([object_map.objects for object_map in maps.values()], return_counts=True)
        order = np.argsort(-counts, kind="stable")
        options = [(f"{numbers[i]} ({counts[i]} patches)", int(numbers[i])) for i in order]
        if list(self.object.options) != options:
            chosen = self.object.value
            self.object.options = options
            self.object.value = chosen if chosen in numbers.tolist() else int(numbers[order[0]])

    def _describe(self, number: int) -> str:
        if number not in self.index.table.index:
            return f"Object {number} fires in none of the indexed photos."
        row = self.index.table.loc[number]
        text = f"Object {number} has {row.patches:,} patches"
        if not np.isnan(row.foreground):
            text += f", {row.foreground:.0%} on foregrounds (all patches: {self.index.foreground_area:.0%})"
        return f"{text}."

    def _maps_figure(self, maps: dict[str, ObjectMap], number: int) -> Figure:
        figure, (axes,) = grid(1, len(maps), 4)
        for axis, (key, object_map) in zip(axes, maps.items(), strict=True):
            draw_object_map(axis, object_map, {number: colour(1)}, key, 4)
        return figure

    def _answers_figure(self, maps: dict[str, ObjectMap], alpha: float) -> Figure:
        figure = Figure(2.7, 2.2 * len(maps))
        axes = figure.subplots(len(maps), squeeze=False)
        for axis, (key, object_map) in zip(axes.flat, maps.items(), strict=True):
            top = object_map.probabilities(alpha).topk(min(4, len(self.names)))
            draw_bars(axis, [self.names[label] for label in top.indices], top.values.tolist(), key[-24:])
        return figure

    def _gallery_figure(self, number: int) -> Figure:
        figure = Figure(9.5, 2.5)
        patches, classes = figure.subfigures(1, 2, width_ratios=[5, 2], squeeze=False).flat
        axes = patches.subplots(2, 6, subplot_kw={"xticks": [], "yticks": [], "frame_on": False})
        for axis, (_, patch) in zip(axes.flat, self.index.gallery(number, 12), strict=False):
            draw_patch(axis, patch)
        patches.suptitle(f"patches of object {number}", fontsize=9)
        counts = self.index.counts[:, number]
        top_labels = np.argsort(-counts, kind="stable")[:5]
        shares = counts[top_labels] / max(counts.sum(), 1)
        draw_bars(classes.subplots(), [self.names[label] for label in top_labels], shares.tolist(), "its classes")
        return figure
