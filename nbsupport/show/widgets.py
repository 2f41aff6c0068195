"""What the widgets share: their pictures, their reaction to controls, and what they show without a kernel."""

import base64
import html
import io
import warnings
from collections.abc import Callable, Iterable
from importlib.resources import files
from typing import Any

import anywidget
import ipywidgets
import traitlets
from huggingface_hub.utils import disable_progress_bars
from IPython import get_ipython
from IPython.display import DisplayHandle, display
from PIL import Image

from nbsupport.photos.names import printable
from nbsupport.plumbing.errors import InputError
from nbsupport.show.canvas import Figure

STILL_NOTICE = "A widget, which is live in a running notebook."
# Given its saved widget but no kernel, JupyterLab shows an error and ignores any picture in the same output. So this
# notice, the widget and the picture are three outputs, and the style shows either the widget or the other two.
_EITHER_OR = """<small class="nbsupport-still">The widget's last state. Run the notebook to use the widget.</small>
<style>
.jp-OutputArea-child:has(.nbsupport-still) + :not(:has(.widget-vbox)),
.jp-OutputArea-child:has(.nbsupport-still):has(+ * .widget-vbox),
.jp-OutputArea-child:has(.nbsupport-still) + :has(.widget-vbox) + * { display: none !important; }
</style>"""


def is_unattended() -> bool:
    """Returns whether a program such as papermill runs the notebook. Unlike a browser, it offers no keyboard."""
    request = getattr(get_ipython(), "parent_header", None) or {}
    return request.get("content", {}).get("allow_stdin") is False


if is_unattended():
    disable_progress_bars()  # those of a model's download are widgets too, and would be saved as dead ones


class Picture(ipywidgets.Image):
    """A figure inside a widget."""

    def __init__(self) -> None:
        layout = {"max_width": "100%", "object_fit": "contain", "align_self": "flex-start"}
        super().__init__(format="png", layout=layout)

    def show(self, figure: Figure) -> None:
        self.value = figure._repr_png_()


class Interactive(anywidget.AnyWidget):
    """A widget that a script draws in the browser, from the traits. The script asks for the methods in ``actions``."""

    problem = traitlets.Unicode().tag(sync=True)  # why the last action failed
    snapshot = traitlets.Unicode().tag(sync=True, echo_update=False)  # a PNG in base64, which the browser makes

    def __init__(self, script: str, actions: Iterable[Callable[..., None]]) -> None:
        folder = files(__package__) / "browser"
        self._esm = "\n".join((folder / name).read_text(encoding="utf-8") for name in ("shared.js", script))
        self._css = (folder / "style.css").read_text(encoding="utf-8")
        super().__init__()
        self._actions = {action.__name__: action for action in actions}
        self.on_msg(self._answer)

    def _answer(self, widget: object, message: dict[str, Any], buffers: list[memoryview]) -> None:
        try:
            self.act(message["action"], *message["arguments"], *buffers)
        finally:
            self.send({"answered": message["id"]})

    def act(self, action: str, *arguments: Any) -> None:
        """Does what the browser asks, and shows what goes wrong. JupyterLab would hide an error."""
        try:
            self._actions[action](*arguments)
            self.problem = ""
        except InputError as error:
            self.problem = str(error)
        except Exception as error:
            self.problem = printable(f"{type(error).__name__}: {error}")
            raise


def inline(image: Image.Image) -> str:
    """Returns a picture as an address that holds the picture itself."""
    buffer = io.BytesIO()
    image.save(buffer, format="jpeg", quality=92, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


class Panel(ipywidgets.VBox):
    """A widget's outer box. It keeps a picture of its last state in the notebook, for where no kernel can answer it.

    That is the browser's snapshot of a child, or the PNG which ``still`` returns, or the :class:`Picture` of a child.
    """

    def __init__(self, children: list[ipywidgets.Widget], still: Callable[[], bytes | None] = lambda: None) -> None:
        super().__init__(children)
        self._still = still
        self._output: DisplayHandle | None = None
        for child in children:
            child.observe(self._renew_picture, ["value", "children", "snapshot"])

    def _picture(self) -> dict[str, str]:
        snapshots = [child.snapshot for child in self.children if isinstance(child, Interactive) and child.snapshot]
        pictures = [child.value for child in self.children if isinstance(child, Picture)]
        png = snapshots[0] if snapshots else base64.b64encode(self._still() or b"".join(pictures)).decode()
        return {"text/plain": STILL_NOTICE} | ({"image/png": png} if png else {})

    def _renew_picture(self, change: object) -> None:
        if self._output:
            self._output.update(self._picture(), raw=True)

    def _ipython_display_(self) -> None:
        if not is_unattended():
            display({"text/html": _EITHER_OR}, self._repr_mimebundle_() | {"text/plain": ""}, raw=True)
        self._output = self._output or DisplayHandle()
        self._output.display(self._picture(), raw=True)


def react(controls: Iterable[ipywidgets.Widget], update: Callable[[], str], status: ipywidgets.HTML) -> None:
    """Calls ``update`` now and on every change, and shows the text it returns. JupyterLab would hide any problem."""
    busy = False

    def refresh(change: object = None) -> None:
        nonlocal busy
        if busy:  # ``update`` is setting a control itself
            return
        busy = True
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", UserWarning)
                lines = update().splitlines()
            lines += dict.fromkeys(f"Warning: {warning.message}" for warning in caught)
            status.value = "<br>".join(map(html.escape, lines))
        except InputError as error:
            status.value = error_html(error)
        finally:
            busy = False

    for control in controls:
        control.observe(refresh, "value")
    refresh()


def error_html(error: InputError) -> str:
    return f"<b>{html.escape(str(error))}</b>"
