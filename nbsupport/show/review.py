"""What is left of the objects in a store's backgrounds, and a widget to reject bad scenes."""

import html
import math
from functools import partial

import ipywidgets
import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from nbsupport.measure.bias.leftovers import doubtful_scenes
from nbsupport.photos.names import class_name
from nbsupport.plumbing.errors import InputError
from nbsupport.show.canvas import Figure, colour, draw, grid, panels
from nbsupport.show.widgets import Panel, Picture, error_html, react
from nbsupport.store import SceneStore

_SCENES_PER_PAGE = 4
_TITLES = {"original": "original", "background": "infilled", "grey": "grey"}


def evidence_plot(evidence: pd.DataFrame) -> Figure:
    """Returns a plot of the class's probability on each kind of picture, sorted: the area under a curve is the mean."""
    figure, (axis,) = panels(1, 6.5, 3)
    shares = (np.arange(len(evidence)) + 0.5) / len(evidence)
    for number, (column, title) in enumerate(_TITLES.items()):
        label = f"{title}: {evidence[column].mean():.1%} on average"
        axis.plot(shares, evidence[column].sort_values(ascending=False), color=colour(number), label=label)
    axis.set(xlabel=f"of {len(evidence):,} scenes, sorted", ylabel="probability of the class", xlim=(0, 1), ylim=(0, 1))
    for scale in (axis.xaxis, axis.yaxis):
        scale.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    return figure


def review_widget(store: SceneStore, evidence: pd.DataFrame | None = None) -> ipywidgets.Widget:
    """Returns a widget that pages through the scenes, the most doubtful first.

    A click rejects or restores a scene, and is saved at once.
    """
    return _Review(store, evidence).widget


class _Review:
    def __init__(self, store: SceneStore, evidence: pd.DataFrame | None) -> None:
        self.store = store
        self.as_built = store.without_rejections()
        self.doubts = list(doubtful_scenes(self.as_built, evidence).items())
        pages = max(math.ceil(len(self.doubts) / _SCENES_PER_PAGE), 1)
        self.page = ipywidgets.BoundedIntText(1, min=1, max=pages, description="page")
        self.rows = ipywidgets.VBox()
        self.status = ipywidgets.HTML()
        react([self.page], self._show_page, self.status)
        paging = ipywidgets.HBox([self._page_button("Previous", -1), self._page_button("Next", 1), self.page])
        self.widget = Panel([paging, self.status, self.rows])

    def _page_button(self, text: str, step: int) -> ipywidgets.Button:
        def turn_page(button: ipywidgets.Button) -> None:
            self.page.value += step

        button = ipywidgets.Button(description=text, layout={"width": "7em"})
        button.on_click(turn_page)
        return button

    def _show_page(self) -> str:
        start = (self.page.value - 1) * _SCENES_PER_PAGE
        self.rows.children = [self._row(index, doubt) for index, doubt in self.doubts[start : start + _SCENES_PER_PAGE]]
        return self._summary()

    def _summary(self) -> str:
        rejected = len(self.store.rejected)
        return f"Page {self.page.value:,} of {self.page.max:,}. Rejected: {rejected:,} of {len(self.doubts):,} scenes."

    def _row(self, index: int, doubt: str) -> ipywidgets.Widget:
        scene = self.as_built[index]
        figure, ((photo, background),) = grid(1, 2, 2)
        draw(photo, scene.original, class_name(self.store.classes[scene.label]), scene.mask)
        draw(background, scene.background, doubt)
        picture = Picture()
        picture.show(figure)
        button = ipywidgets.Button()
        button.on_click(partial(self._toggle, scene.key))
        self._label_button(button, scene.key)
        return ipywidgets.HBox([picture, ipywidgets.VBox([ipywidgets.HTML(html.escape(scene.key)), button])])

    def _toggle(self, key: str, button: ipywidgets.Button) -> None:
        try:
            if key in self.store.rejected:
                self.store.restore([key])
            else:
                self.store.reject([key])
            self.status.value = self._summary()
        except InputError as error:
            self.status.value = error_html(error)
        self._label_button(button, key)

    def _label_button(self, button: ipywidgets.Button, key: str) -> None:
        is_rejected = key in self.store.rejected
        button.description = "Restore" if is_rejected else "Reject"
        button.button_style = "danger" if is_rejected else ""
