"""What all figures share: a figure that shows itself in a notebook, and grids of pictures."""

import io
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from torch import Tensor

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]


class Figure(matplotlib.figure.Figure):
    """A figure that is shown once as a cell's value, and is never kept alive by pyplot."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), dpi=90, layout="constrained")

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def plain(text: object, width: int = 0) -> str:
    """Returns text in which matplotlib reads no ``$...$`` as mathematics, wrapped if ``width`` is given."""
    lines = str(text).split("\n")
    if width:
        lines = [textwrap.fill(line, width, max_lines=2, placeholder="…") for line in lines]
    return "\n".join(lines).replace("$", r"\$")


def panels(count: int, width: float = 4.2, height: float = 3.2) -> tuple[Figure, list[Axes]]:
    """Returns a figure and its plots, which stand side by side."""
    figure = Figure(width * count, height)
    axes = list(figure.subplots(1, count, squeeze=False)[0])
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes


def grid(rows: int, columns: int, side: float = 1.6, row_titles: Sequence[str] = ()) -> tuple[Figure, np.ndarray]:
    """Returns a figure and its empty picture frames, [rows, columns]."""
    figure = Figure(side * columns + 0.4, (side + 0.2) * rows + 0.2)
    axes = figure.subplots(rows, columns, squeeze=False)
    for axis in axes.flat:
        axis.set(xticks=[], yticks=[], frame_on=False)
    for axis, title in zip(axes[:, 0], row_titles, strict=False):
        axis.set_ylabel(plain(title, 18), fontsize=9)
    return figure, axes


def draw(axis: Axes, picture: Any, title: str = "", outline: Any = None) -> None:
    """Draws a PIL image, an array [H, W, C] or a tensor [3, H, W], with the outline of a mask."""
    if picture is not None:
        axis.imshow(picture.permute(1, 2, 0).numpy() if isinstance(picture, Tensor) else picture)
    if outline is not None and outline.any() and min(outline.shape) > 1:
        axis.contour(np.asarray(outline).astype(float), [0.5], colors="#FFE100", linewidths=1)
    axis.set_title(plain(title, 22), fontsize=8)


def picture_sheet(rows: Sequence[Sequence[tuple[Any, str]]], row_titles: Sequence[str] = ()) -> Figure:
    """Returns a sheet from rows of (picture, title). The rows may differ in length."""
    figure, axes = grid(len(rows), max(1, *map(len, rows)), row_titles=row_titles)
    for line, row in zip(axes, rows, strict=True):
        for axis, (picture, title) in zip(line, row, strict=False):
            draw(axis, picture, title)
    return figure


def draw_bars(axis: Axes, names: Sequence[str], shares: Sequence[float], title: str) -> None:
    """Draws a named bar for each share, from the top down."""
    axis.barh(range(len(names)), shares, color=colour(0))
    axis.set_yticks(range(len(names)), [plain(name, 18) for name in names], fontsize=8)
    axis.set(xlim=(0, 1), xticks=[0, 0.5, 1], ylim=(len(names) - 0.5, -0.5), frame_on=True)
    axis.xaxis.set_major_formatter(PercentFormatter(1))
    axis.set_title(plain(title), fontsize=9)


def spread(length: int, count: int) -> list[int]:
    """Returns up to ``count`` indices, evenly spaced. Keys are sorted by class, so these cover the classes."""
    count = min(count, length)
    return [int((i + 0.5) * length / count) for i in range(count)]
