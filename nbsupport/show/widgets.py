"""What the widgets share: their pictures, their reaction to controls, and what they show without a kernel."""

import base64
import html
import io
import re
import textwrap
from collections.abc import Callable, Iterable
from importlib.resources import files
from typing import Any

import anywidget
import ipywidgets
import traitlets
from huggingface_hub.utils import disable_progress_bars
from IPython import get_ipython
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

from nbsupport.photos.names import printable
from nbsupport.plumbing.errors import InputError
from nbsupport.show.canvas import Figure

STILL_NOTICE = "This is a picture of a widget, which is live in a running notebook."
_PAGE_WIDTH = 960  # pixels
_GAP = 8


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

    def still(self) -> Figure | None:
        """Returns the figure that stands in for the widget where there is no kernel, or None if it shows nothing."""
        raise NotImplementedError


def inline(image: Image.Image) -> str:
    """Returns a picture as an address that holds the picture itself."""
    buffer = io.BytesIO()
    image.save(buffer, format="jpeg", quality=92, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


class Panel(ipywidgets.VBox):
    """A widget's outer box. Where no kernel can answer it, it shows a picture of itself."""

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        still = {"text/plain": STILL_NOTICE, "image/png": self.still_picture()}
        if is_unattended():
            return still  # JupyterLab and nbconvert would prefer the dead widget to its picture
        return {**super()._repr_mimebundle_(**options), **still}

    def still_picture(self) -> bytes:
        """Returns a PNG of the widget as it is now, with its controls in words."""
        page = _arrange([_text(STILL_NOTICE, "#0072B2"), _still(self)], side_by_side=False)
        buffer = io.BytesIO()
        page.save(buffer, format="png")
        return buffer.getvalue()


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
            status.value = error_html(error)
        finally:
            busy = False

    for control in controls:
        control.observe(refresh, "value")
    refresh()


def error_html(error: InputError) -> str:
    return f"<b>{html.escape(str(error))}</b>"


def _still(widget: ipywidgets.Widget) -> Image.Image | None:
    """Returns a picture of a widget and of all inside it, or None if it shows nothing."""
    if widget.layout.display == "none" or widget.layout.visibility == "hidden":
        return None
    if isinstance(widget, ipywidgets.Box):
        parts = [_still(child) for child in widget.children]
        return _arrange(parts, side_by_side=not isinstance(widget, ipywidgets.VBox))
    if isinstance(widget, Picture):
        return Image.open(io.BytesIO(widget.value)).convert("RGB") if widget.value else None
    if isinstance(widget, Interactive):
        figure = widget.still()
        return Image.open(io.BytesIO(figure._repr_png_())).convert("RGB") if figure else _text(widget.problem)
    if isinstance(widget, ipywidgets.HTML):
        without_tags = re.sub("<[^>]*>", "", widget.value)
        return _text(html.unescape(without_tags), "#555555")
    if isinstance(widget, ipywidgets.Button):
        return _text(f"[{widget.description}]")
    value = getattr(widget, "label", widget.value)  # a dropdown shows the label of its value
    return _text(f"{widget.description}: {value}" if widget.description else str(value))


def _text(text: str, colour: str = "black") -> Image.Image | None:
    if not text:
        return None
    font = ImageFont.truetype(findfont("DejaVu Sans"), 13)
    lines = textwrap.fill(text, 125)
    _, _, width, _ = ImageDraw.Draw(Image.new("RGB", (1, 1))).textbbox((0, 0), lines, font)
    picture = Image.new("RGB", (int(width) + 2 * _GAP, 18 * len(lines.splitlines())), "white")
    ImageDraw.Draw(picture).text((_GAP, 0), lines, colour, font)
    return picture


def _arrange(parts: list[Image.Image | None], side_by_side: bool) -> Image.Image:
    """Returns the pictures one under another, or side by side in as many rows as the page needs."""
    pictures = [part for part in parts if part is not None]
    corners: list[tuple[int, int]] = []
    left = top = width = height = 0
    for picture in pictures:
        if corners and (not side_by_side or left + picture.width > _PAGE_WIDTH):
            left = 0
            top = height + (_GAP if side_by_side else 2)
        corners.append((left, top))
        width = max(width, left + picture.width)
        height = max(height, top + picture.height)
        left += picture.width + _GAP
    page = Image.new("RGB", (width, height), "white")
    for picture, corner in zip(pictures, corners, strict=True):
        page.paste(picture, corner)
    return page
