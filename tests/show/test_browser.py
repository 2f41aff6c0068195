"""The widgets, driven in JupyterLab in Chromium. Screenshots go to outputs/screenshots."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

from nbsupport import SceneStore

SHOTS = Path(__file__).parents[2] / "outputs" / "screenshots"
CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH, or its path in CHROMIUM")

SET_UP = """
import torch
from nbsupport import LLB, SceneStore, load_classifier, open_photos
from nbsupport.measure import ObjectIndex
from nbsupport.show import bias_widget, object_explorer, recombination_widget, review_widget
from nbsupport.train import get_recipe, new_classifier

torch.manual_seed(0)
store, photos = SceneStore("store"), open_photos("photos", "train")
vit = new_classifier("small_vit", store.classes, get_recipe("small"))
llb = LLB(vit, objects=16, blocks=2, alpha=0.8).eval()
"""
CELLS = [
    SET_UP,
    'object_explorer(ObjectIndex(llb, photos, ".", store))',
    'bias_widget({"ViT": vit, "<b>LLB</b>": llb}, store)',
    "review_widget(store)",
    "recombination_widget(store)",
]


@pytest.fixture(scope="module")
def folder(world, world_store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    shutil.copytree(world_store.path, folder / "store")
    shutil.copytree(world / "photos", folder / "photos")
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    cells = [nbformat.v4.new_code_cell(source) for source in CELLS]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), folder / "widgets.ipynb")
    return folder


@pytest.fixture(scope="module")
def address(folder):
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


@pytest.fixture(scope="module")
def outputs(address):
    """Each widget's output area, once all cells have run."""
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET).new_page(
            viewport={"width": 1400, "height": 4000}
        )
        page.goto(address)
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'", timeout=120_000
        )
        page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
        areas = page.locator(".jp-Cell .jp-OutputArea")
        expect(areas.last.locator("img")).to_be_visible(timeout=180_000)
        yield dict(zip(("explorer", "bias", "review", "recombination"), areas.all()[1:], strict=True))


def slide(area, name, keys):
    handle = area.locator(".widget-slider", has_text=name).locator(".noUi-handle").first
    for key in keys:
        handle.press(key)


def changes(picture, action):
    before = picture.get_attribute("src")
    action()
    expect(picture).not_to_have_attribute("src", before)


def test_the_explorer(outputs, folder):
    area = outputs["explorer"]
    maps, answers, gallery = (area.locator("img").nth(number) for number in range(3))
    expect(area).to_contain_text("At alpha 0.80: cross/0000.jpg")
    changes(maps, lambda: area.get_by_label("class").select_option("ring"))
    expect(area).to_contain_text("ring/0000.jpg")
    changes(gallery, lambda: area.get_by_label("object").select_option(index=1))
    number = area.get_by_label("object").input_value().split()[0]
    expect(area).to_contain_text(f"Object {number} has")
    expect(area).to_contain_text("on foregrounds")
    slide(area, "alpha", ["ArrowLeft"])
    expect(area).to_contain_text("At alpha 0.75")
    # One step may move an untrained model's bars by less than a pixel.
    changes(answers, lambda: slide(area, "alpha", ["Home"]))
    expect(area).to_contain_text("At alpha 0.00")
    changes(maps, area.get_by_role("button", name="a confused pair").click)
    expect(area).to_contain_text("; ")
    area.screenshot(path=SHOTS / "explorer.png")

    area.get_by_role("button", name="my photo").click()
    expect(area).to_contain_text("Upload a photo.")
    photo = (folder / "photos/val/star/0001.jpg").read_bytes()
    for name, content, answer in [("notes.jpg", b"text", "not an image"), ("<i>mine.jpg", photo, "<i>mine.jpg is")]:
        with area.page.expect_file_chooser() as chooser:
            area.get_by_role("button", name="Upload").click()
        chooser.value.set_files({"name": name, "mimeType": "image/jpeg", "buffer": content})
        expect(area).to_contain_text(answer)
    expect(maps).to_be_visible()
    area.screenshot(path=SHOTS / "explorer-upload.png")


def test_the_bias_widget(outputs):
    area = outputs["bias"]
    picture = area.locator("img")
    expect(area).to_contain_text("cross/0000.jpg on the background of disc/0000.jpg: ViT says")
    changes(picture, lambda: area.get_by_label("cut-out").select_option("star"))
    changes(picture, lambda: area.get_by_label("background").select_option("square"))
    for name, key in {"across": "Home", "down": "End", "area": "PageDown"}.items():
        changes(picture, lambda name=name, key=key: slide(area, name, [key]))
    changes(picture, lambda: area.get_by_label("method").select_option("Integrated Gradients"))
    changes(picture, lambda: area.get_by_label("model").select_option(index=1))
    expect(area).to_contain_text("star/0000.jpg on the background of square/0000.jpg: <b>LLB</b> says")
    area.screenshot(path=SHOTS / "bias.png")


def test_the_review_widget(outputs, folder):
    area = outputs["review"]
    area.get_by_role("button", name="Next").click()
    expect(area).to_contain_text("Page 2 of 12. Rejected: 0")
    area.get_by_role("button", name="Reject").first.click()
    expect(area).to_contain_text("Rejected: 1 of 48")
    (key,) = SceneStore(folder / "store").rejected
    expect(area).to_contain_text(key)
    area.screenshot(path=SHOTS / "review.png")
    area.get_by_role("button", name="Restore").click()
    expect(area).to_contain_text("Rejected: 0 of 48")
    assert SceneStore(folder / "store").rejected == []


def test_the_recombination_widget(outputs):
    area = outputs["recombination"]
    changes(area.locator("img"), lambda: area.get_by_label("background").select_option("original"))
    changes(area.locator("img"), lambda: slide(area, "eta", ["End"]))
    expect(area).to_contain_text('recombination = {"background": "original", "eta": 5')
    expect(area).to_contain_text("no effect while background is original")
    expect(area.get_by_label("cell")).to_have_value("None")
    area.screenshot(path=SHOTS / "recombination.png")
