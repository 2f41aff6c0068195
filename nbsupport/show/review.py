"""What is left of the objects in a store's backgrounds, and a widget to reject bad scenes."""

import html
from functools import partial

import ipywidgets
import pandas as pd
from matplotlib.ticker import PercentFormatter

from nbsupport.measure.bias.leftovers import doubtful_scenes
from nbsupport.photos.names import class_name
from nbsupport.plumbing.errors import InputError
from nbsupport.show.canvas import Figure, colour, draw, grid, panels
from nbsupport.show.widgets import Picture, react
from nbsupport.store import SceneStore

_PAGE = 4


def evidence_plot(evidence: pd.DataFrame) -> Figure:
    """The class's probability on each kind of picture, sorted: the area under a curve is the mean."""
    figure, (axis,) = panels(1, 6.5, 3)
    shares = [(number + 0.5) / len(evidence) for number in range(len(evidence))]
    for number, (name, title) in enumerate({"original": "original", "background": "infilled", "grey": "grey"}.items()):
        label = f"{title}: {evidence[name].mean():.1%} on average"
        axis.plot(shares, evidence[name].sort_values(ascending=False), color=colour(number), label=label)
    axis.set(xlabel=f"of {len(evidence):,} scenes, sorted", ylabel="probability of the class", xlim=(0, 1), ylim=(0, 1))
    for scale in (axis.xaxis, axis.yaxis):
        scale.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    return figure


def review_widget(store: SceneStore, evidence: pd.DataFrame | None = None) -> ipywidgets.Widget:
    """Pages through the scenes, the most doubtful first. A click rejects or restores one, and is saved at once."""
    built = store.without_rejections()
    doubtful = list(doubtful_scenes(built, evidence).items())
    page = ipywidgets.BoundedIntText(1, min=1, max=max(-(-len(doubtful) // _PAGE), 1), description="page")
    back, forth = (ipywidgets.Button(description=text, layout={"width": "7em"}) for text in ("Previous", "Next"))
    back.on_click(lambda _: setattr(page, "value", page.value - 1))
    forth.on_click(lambda _: setattr(page, "value", page.value + 1))
    rows, status = ipywidgets.VBox(), ipywidgets.HTML()

    def count() -> str:
        return f"Page {page.value:,} of {page.max:,}. Rejected: {len(store.rejected):,} of {len(doubtful):,} scenes."

    def dress(button: ipywidgets.Button, key: str) -> None:
        button.description, button.button_style = ("Restore", "danger") if key in store.rejected else ("Reject", "")

    def toggle(key: str, button: ipywidgets.Button) -> None:
        try:
            (store.restore if key in store.rejected else store.reject)([key])
            status.value = count()
        except InputError as error:
            status.value = f"<b>{html.escape(str(error))}</b>"
        dress(button, key)

    def row(index: int, why: str) -> ipywidgets.Widget:
        scene, picture, button = built[index], Picture(), ipywidgets.Button()
        figure, ((photo, background),) = grid(1, 2, 2)
        draw(photo, scene.original, class_name(store.classes[scene.label]), scene.mask)
        draw(background, scene.background, why)
        picture.show(figure)
        button.on_click(partial(toggle, scene.key))
        dress(button, scene.key)
        return ipywidgets.HBox([picture, ipywidgets.VBox([ipywidgets.HTML(html.escape(scene.key)), button])])

    def update() -> str:
        rows.children = [row(*each) for each in doubtful[(page.value - 1) * _PAGE : page.value * _PAGE]]
        return count()

    react([page], update, status)
    return ipywidgets.VBox([ipywidgets.HBox([back, forth, page]), status, rows])
