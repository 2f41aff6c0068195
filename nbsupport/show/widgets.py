"""What the widgets share."""

import html
from collections.abc import Callable, Iterable

import ipywidgets

from nbsupport.plumbing.errors import InputError
from nbsupport.show.canvas import Figure


class Picture(ipywidgets.Image):
    def __init__(self) -> None:
        super().__init__(
            format="png", layout={"max_width": "100%", "object_fit": "contain", "align_self": "flex-start"}
        )

    def show(self, figure: Figure) -> None:
        self.value = figure._repr_png_()


def react(controls: Iterable[ipywidgets.Widget], update: Callable[[], str], status: ipywidgets.HTML) -> None:
    """Calls ``update`` now and on every change, and shows the text it returns. JupyterLab would hide an error."""
    busy = False

    def refresh(change: object = None) -> None:
        nonlocal busy
        if busy:  # ``update`` is setting a control itself
            return
        busy = True
        try:
            status.value = html.escape(update())
        except InputError as error:
            status.value = f"<b>{html.escape(str(error))}</b>"
        finally:
            busy = False

    for control in controls:
        control.observe(refresh, "value")
    refresh()
