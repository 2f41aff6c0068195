"""t-SNE maps of classes, patches and images."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.path import Path
from matplotlib.transforms import Bbox

from nbsupport.measure.latent.centroids import Centroids
from nbsupport.measure.latent.objects import ObjectIndex
from nbsupport.photos.collection import Photos
from nbsupport.photos.names import class_name
from nbsupport.show.canvas import Figure, colour, draw, grid, panels, plain

_MARKERS = "o^sDvP"
_MOST_NAMED = 30  # a map of more classes is crowded, and names only those in a zoom
_NAMED_IN_ZOOM = 12  # as many names as a map has room for. More classes get numbers, and a key


def _maps(count: int, side: float) -> tuple[Figure, list[Axes]]:
    """Returns empty maps side by side. t-SNE's axes mean nothing, so they carry no numbers."""
    figure, axes = panels(count, side, side + 0.5)
    for axis in axes:
        axis.set(xticks=[], yticks=[])
        axis.spines[:].set(visible=True, color="lightgrey")
    return figure, axes


def _state_projection(axis: Axes, note: str) -> None:
    axis.set_xlabel(plain(note, 45), fontsize=8)


def centroid_maps(centroids: Mapping[str, Centroids], highlighted: Sequence[str]) -> Figure:
    """Returns a map per model, with the same classes marked in each. Under a crowded map is a zoom on the first."""
    classes = sorted({name for of_model in centroids.values() for name in of_model.classes})
    is_crowded = len(classes) > _MOST_NAMED
    has_key = not is_crowded and len(classes) > _NAMED_IN_ZOOM
    texts = {name: str(number) if has_key else class_name(name) for number, name in enumerate(classes, 1)}
    figure = Figure(max(4.2 * len(centroids), 6), 8.5 if is_crowded else 6 if has_key else 4.7)
    rows = 2 if is_crowded else 1
    axes = figure.subplots(rows, len(centroids), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    to_name = []
    for column, (model, of_model) in zip(axes.T, centroids.items(), strict=True):
        marked = [of_model.classes.index(name) for name in highlighted]
        _draw_centroids(column[0], of_model, marked, is_crowded)
        named = list(range(len(of_model.classes)))
        if is_crowded:
            _draw_centroids(column[1], of_model, marked, is_crowded=False)
            named = _zoom(column[1], of_model.points, centre=marked[0])
            column[0].indicate_inset_zoom(column[1], edgecolor="black")
        to_name.append((column[-1], of_model.points, {place: texts[of_model.classes[place]] for place in named}))
        column[0].set_title(plain(model), fontsize=10)
        _state_projection(column[0], of_model.note)
    figure.suptitle(_describe_dots(of_model), fontsize=10)  # all maps are of the same photos
    _add_key(figure, classes if has_key else highlighted, highlighted, is_numbered=has_key)
    figure.draw_without_rendering()  # names are placed by their size on the page
    for axis, points, names in to_name:
        _name_points(axis, points, names)
    return figure


def _add_key(figure: Figure, classes: Sequence[str], highlighted: Sequence[str], is_numbered: bool) -> None:
    colours = {name: colour(number) for number, name in enumerate(highlighted)}
    dots = [Line2D([], [], ls="", marker="o", color=colours.get(name, "darkgrey")) for name in classes]
    names = [class_name(name) for name in classes]
    if is_numbered:
        names = [f"{number} {name}" for number, name in enumerate(names, 1)]
    columns = int(figure.get_figwidth() / 1.65)
    texts = [plain(name, 22) for name in names]
    figure.legend(dots, texts, loc="outside lower center", ncols=columns, frameon=False, fontsize=8, handletextpad=0)


def _draw_centroids(axis: Axes, centroids: Centroids, marked: Sequence[int], is_crowded: bool) -> None:
    x, y = centroids.points.T
    axis.scatter(x, y, s=6 if is_crowded else 30, color="darkgrey", lw=0)
    for number, place in enumerate(marked):
        axis.scatter(x[place], y[place], s=45, color=colour(number))
    axis.margins(0.04 if is_crowded else 0.12)


def _zoom(axis: Axes, points: np.ndarray, centre: int) -> list[int]:
    """Narrows the axis to the points nearest to the one at ``centre``, and returns their places."""
    offsets = abs(points - points[centre]).max(axis=1)
    nearest = offsets.argsort()[:_NAMED_IN_ZOOM].tolist()
    reach = 1.25 * offsets[nearest].max() + 1e-6
    x, y = points[centre]
    axis.set(xlim=(x - reach, x + reach), ylim=(y - reach, y + reach))
    return nearest


def _describe_dots(centroids: Centroids) -> str:
    fewest = centroids.photos.min()
    most = centroids.photos.max()
    if most == 1:
        dot = "a single photo, not a mean"
    elif most == fewest:
        dot = f"the mean of {most} photos"
    else:
        dot = f"the mean of {fewest} to {most} photos"
    return f"{len(centroids.classes):,} classes; each dot is {dot}"


def _name_points(axis: Axes, points: np.ndarray, names: Mapping[int, str]) -> None:
    """Writes the names of some points, each on a line to its dot, at the nearest place where it covers the least."""
    dots = axis.transData.transform(points)  # in pixels
    dot_boxes = [Bbox([dot - 4, dot + 4]) for dot in dots if axis.bbox.contains(*dot)]
    name_boxes: list[Bbox] = []
    lines: list[Path] = []

    def harm(box: Bbox, line: Path) -> int:
        is_inside = axis.bbox.contains(*box.p0) and axis.bbox.contains(*box.p1)
        if not is_inside or box.count_overlaps(dot_boxes + name_boxes):
            return 2
        is_crossed = any(other.intersects_bbox(box) for other in lines)
        return is_crossed or any(line.intersects_bbox(other) for other in name_boxes)

    for place, name in names.items():
        text = axis.text(0, 0, plain(name, 20), ha="center", va="center", fontsize=8, in_layout=False)
        size = np.array(text.get_window_extent().size)
        box, line = min(_places_around(dots[place], size), key=lambda each: harm(*each))
        name_boxes.append(box)
        lines.append(line)
        in_data = axis.transData.inverted().transform
        x, y = in_data((box.p0 + box.p1) / 2)
        text.set_position((x, y))
        axis.add_artist(Line2D(*in_data(line.vertices).T, color="black", lw=0.5))


def _places_around(dot: np.ndarray, size: np.ndarray) -> Iterator[tuple[Bbox, Path]]:
    """Yields boxes for a name of this size, the nearest first, each with its line from the dot. All is in pixels."""
    half = size / 2 + 1
    for gap in (5, 10, 16, 24, 34, 46, 60, 80, 110):
        for angle in np.linspace(0, 2 * np.pi, 16, endpoint=False):
            centre = dot + (half + gap) * [np.sin(angle), np.cos(angle)]
            box = Bbox([centre - half, centre + half])
            yield box, Path([dot, dot.clip(box.p0, box.p1)])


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


def patch_panels(index: ObjectIndex, maps: pd.DataFrame) -> Figure:
    """Returns maps with a dot per patch: the colour is its class, and the shape its photo."""
    figure, axes = _maps(maps.panel.nunique(), 3)
    for axis, (title, panel) in zip(axes, maps.groupby("panel", sort=False), strict=True):
        for number, (label, dots_of_class) in enumerate(panel.groupby("label", sort=False)):
            name = plain(class_name(index.classes[label]))
            for photo, (_, dots) in enumerate(dots_of_class.groupby("row")):
                axis.scatter(
                    dots.x,
                    dots.y,
                    s=9,
                    color=colour(number),
                    marker=_MARKERS[photo % len(_MARKERS)],
                    alpha=0.9 if photo % 2 == 0 else 0.4,
                    lw=0,
                    label=name if photo == 0 else None,
                )
        axis.set_title(f"{title}\nseparation {panel.separation.iloc[0]:.2f}", fontsize=9)
        _state_projection(axis, panel.note.iloc[0])
    handles, labels = axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False, markerscale=2)
    return figure


def pair_panels(index: ObjectIndex, maps: pd.DataFrame) -> Figure:
    """Returns maps with a dot per photo: the colour is a confused pair, the shape its class. Rings mark those fixed."""
    figure, axes = _maps(2, 4.6)
    for axis, (title, panel) in zip(axes, maps.groupby("panel", sort=False), strict=True):
        for (pair, member, label), dots in panel.groupby(["pair", "member", "label"]):
            name = plain(class_name(index.classes[label]))
            fill = colour(pair) if member == 0 else "none"
            axis.scatter(dots.x, dots.y, s=22, marker=_MARKERS[member], ec=colour(pair), fc=fill, label=name)
        fixed = panel[panel.fixed]
        axis.scatter(fixed.x, fixed.y, s=170, fc="none", ec="black")
        axis.set_title(f"{title} features\nseparation {panel.separation.iloc[0]:.2f}", fontsize=10)
        _state_projection(axis, panel.note.iloc[0])
    handles, labels = axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False, fontsize=8)
    return figure


def changed_photos(index: ObjectIndex, count: int = 6) -> Figure:
    """Returns photos that mixing fixed, and photos that it broke, each with its label and the wrong answer."""
    answers = index.predictions
    outcomes = index.outcomes()
    fixed = answers[outcomes.fixed]
    broken = answers[outcomes.broken]
    if fixed.empty and broken.empty:
        figure = Figure(6, 0.5)
        figure.suptitle(f"At alpha {index.model.alpha:g}, mixing fixes no photo and breaks none.", fontsize=10)
        return figure
    columns = min(count, max(len(fixed), len(broken)))
    figure, axes = grid(2, columns, 1.7, [f"{len(fixed):,} fixed", f"{len(broken):,} broken"])
    for line, wrong_answers in zip(axes, [fixed.backbone, broken.mixture], strict=True):
        for axis, (row, wrong_answer) in zip(line, wrong_answers.items(), strict=False):
            right = class_name(index.classes[index.labels[row]])
            wrong = class_name(index.classes[wrong_answer])
            draw(axis, index[row].image, f"{right},\nnot {wrong}")
    return figure
