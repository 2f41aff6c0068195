"""A notebook that has been run in a JupyterLab of its own, in Chromium; and what a widget puts into a notebook."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import nbformat
from playwright.sync_api import expect, sync_playwright

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def shown(widget, monkeypatch, in_a_browser):
    """Returns the outputs of a cell that shows the widget. Each later update of one is appended."""
    outputs = []
    shell = SimpleNamespace(parent_header={"content": {"allow_stdin": in_a_browser}})
    monkeypatch.setattr("nbsupport.show.widgets.get_ipython", lambda: shell)
    for module in ("nbsupport.show.widgets", "IPython.core.display_functions"):
        monkeypatch.setattr(f"{module}.display", lambda *bundles, **options: outputs.extend(bundles))
    widget._ipython_display_()
    return outputs


@contextmanager
def _server(folder):
    """Yields the address of the folder's notebook."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, token = free.getsockname()[1], secrets.token_hex()
    options = [f"--port={port}", "--ip=127.0.0.1", "--no-browser", "--allow-root", "--expose-app-in-browser"]
    options += ["--LabApp.news_url=", "--LabApp.extension_manager=readonly"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    own = {name: str(folder / ".jupyter") for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR")}
    command = [sys.executable, "-m", "jupyterlab", *options]
    with subprocess.Popen(command, cwd=folder, env=os.environ | own | {"JUPYTER_TOKEN": token}) as server:
        try:
            while server.poll() is None and not list(folder.glob(".jupyter/jpserver-*-open.html")):
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/lab/tree/widgets.ipynb?token={token}"
        finally:
            server.terminate()


def run_all(page):
    """Returns each cell's output area, once the last one shows a widget with a picture."""
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'", timeout=120_000
    )
    page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
    areas = page.locator(".jp-Cell .jp-OutputArea")
    expect(areas.last.locator(".widget-vbox img").first).to_be_visible(timeout=180_000)
    return areas.all()


@contextmanager
def run_in_lab(folder, sources, height=6500):
    """Yields each cell's output area, once all have run."""
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), folder / "widgets.ipynb")
    expect.set_options(timeout=60_000)
    with _server(folder) as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        page = browser.new_page(viewport={"width": 1400, "height": height})
        page.goto(address)
        yield run_all(page)
