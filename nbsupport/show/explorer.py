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
from nbsupport.show.widgets import Picture, react

_SOURCES = ("a class", "a confused pair", "my photo")


def object_explorer(index: ObjectIndex) -> ipywidgets.Widget:
    """Needs a running kernel. Only an uploaded photo costs a pass of the model; all else comes from the index."""
    return _Explorer(index).widget


class _Explorer:
    def __init__(self, index: ObjectIndex) -> None:
        self.index, self.names = index, [class_name(name) for name in index.classes]
        classes = [(self.names[label], label) for label in np.unique(index.labels).tolist()]
        pairs = [(f"{self.names[a]} / {self.names[b]} ({n})", (a, b)) for a, b, n, _ in index.confused_pairs(20).values]
        self.source = ipywidgets.ToggleButtons(options=[s for s in _SOURCES if pairs or s != _SOURCES[1]])
        self.label = ipywidgets.Dropdown(options=classes, description="class")
        self.pair = ipywidgets.Dropdown(options=pairs, description="pair")
        self.upload = ipywidgets.FileUpload(accept="image/*", description="Upload")
        self.number = ipywidgets.IntSlider(1, 1, 1, description="photo", continuous_update=False)
        self.object = ipywidgets.Dropdown(description="object")
        self.alpha = ipywidgets.FloatSlider(index.model.alpha, min=0, max=1, step=0.05, description="alpha")
        self.alpha.continuous_update = False
        self.maps, self.answers, self.gallery, status = Picture(), Picture(), Picture(), ipywidgets.HTML()
        self._uploaded = lru_cache(1)(self._look_at)
        self._gallery = cache(lambda number: self._gallery_figure(number)._repr_png_())
        self._drawn: object = None
        rows = [[self.source], [self.label, self.pair, self.upload, self.number], [self.object, self.alpha]]
        react([control for row in rows for control in row], self._update, status)
        pictures = ipywidgets.HBox([self.maps, self.answers], layout={"flex_flow": "row wrap"})
        self.widget = ipywidgets.VBox([*map(ipywidgets.HBox, rows), status, pictures, self.gallery])

    def _look_at(self, name: str, content: bytes) -> ObjectMap:
        return self.index.look_at(read_image(name, io.BytesIO(content)))

    def _photos(self) -> dict[str, ObjectMap]:
        source = _SOURCES.index(self.source.value)
        for control, sources in {self.label: [0], self.pair: [1], self.upload: [2], self.number: [0, 1]}.items():
            control.layout.display = None if source in sources else "none"
        if source == 2:
            if not self.upload.value:
                raise InputError("Upload a photo.")
            file = self.upload.value[0]
            return {file["name"]: self._uploaded(file["name"], bytes(file["content"]))}
        answers = self.index.predictions
        members = []
        for label in self.pair.value if source else [self.label.value]:
            own = answers[answers.label == label]
            # In a pair, the backbone's mistakes come first.
            members.append(own.index[np.argsort((own.backbone == label).to_numpy() * source, kind="stable")])
        self.number.max = max(map(len, members))
        rows = [int(own[(self.number.value - 1) % len(own)]) for own in members]
        return {self.index.key(row): self.index[row] for row in rows}

    def _update(self) -> str:
        for picture in (self.maps, self.answers, self.gallery):
            picture.layout.visibility = "hidden"  # until there is something to show in place of the last photo
        photos = self._photos()
        numbers, counts = np.unique([found.objects for found in photos.values()], return_counts=True)
        options = [(f"{numbers[i]} ({counts[i]} patches)", int(numbers[i])) for i in np.argsort(-counts, kind="stable")]
        if list(self.object.options) != options:
            kept, self.object.options = self.object.value, options
            self.object.value = kept if kept in numbers.tolist() else options[0][1]
        number, alpha = self.object.value, self.alpha.value
        if (state := ([(key, found.objects.tobytes()) for key, found in photos.items()], number)) != self._drawn:
            self.maps.show(self._maps_figure(photos, number))
            self.gallery.value, self._drawn = self._gallery(number), state
        self.answers.show(self._answers_figure(photos, alpha))
        for picture in (self.maps, self.answers, self.gallery):
            picture.layout.visibility = None
        said = [(key, *found.probabilities(alpha).max(0)) for key, found in photos.items()]
        verdicts = "; ".join(f"{key} is {self.names[label]}, {chance:.1%}" for key, chance, label in said)
        return f"At alpha {alpha:.2f}: {verdicts}. {self._describe(number)}"

    def _describe(self, number: int) -> str:
        if number not in self.index.table.index:
            return f"Object {number} fires in none of the indexed photos."
        row, area = self.index.table.loc[number], self.index.foreground_area
        text = f"Object {number} has {row.patches:,} patches"
        masks = f", {row.foreground:.0%} on foregrounds (all patches: {area:.0%})"
        return f"{text}{'' if np.isnan(row.foreground) else masks}."

    def _maps_figure(self, photos: dict[str, ObjectMap], number: int) -> Figure:
        figure, (axes,) = grid(1, len(photos), 4)
        for axis, (key, found) in zip(axes, photos.items(), strict=True):
            draw_object_map(axis, found, {number: colour(1)}, key, 4)
        return figure

    def _answers_figure(self, photos: dict[str, ObjectMap], alpha: float) -> Figure:
        figure = Figure(2.7, 2.2 * len(photos))
        for axis, (key, found) in zip(figure.subplots(len(photos), squeeze=False).flat, photos.items(), strict=True):
            top = found.probabilities(alpha).topk(min(4, len(self.names)))
            draw_bars(axis, [self.names[i] for i in top.indices], top.values.tolist(), key[-24:])
        return figure

    def _gallery_figure(self, number: int) -> Figure:
        figure = Figure(9.5, 2.5)
        patches, classes = figure.subfigures(1, 2, width_ratios=[5, 2], squeeze=False).flat
        axes = patches.subplots(2, 6, subplot_kw={"xticks": [], "yticks": [], "frame_on": False})
        for axis, (_, patch) in zip(axes.flat, self.index.gallery(number, 12), strict=False):
            draw_patch(axis, patch)
        patches.suptitle(f"patches of object {number}", fontsize=9)
        counts = self.index.counts[:, number]
        top = np.argsort(-counts, kind="stable")[:5]
        shares = (counts[top] / max(counts.sum(), 1)).tolist()
        draw_bars(classes.subplots(), [self.names[i] for i in top], shares, "its classes")
        return figure
