"""The widgets, driven in JupyterLab in Chromium. Screenshots go to outputs/screenshots."""

import base64
import io
import re
import shutil
from pathlib import Path

import nbformat
import numpy as np
import pytest
import torch
from lab import CHROMIUM, run_all, run_in_lab
from PIL import Image
from playwright.sync_api import expect
from vits import explorable

from nbsupport import SceneStore, open_photos
from nbsupport.measure import ObjectIndex, class_centroids, pair_maps

SHOTS = Path(__file__).parents[2] / "outputs" / "screenshots"
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH, or its path in CHROMIUM")

SET_UP = """
import torch
from nbsupport import LLB, SceneStore, load_classifier, open_photos
from nbsupport.measure import ObjectIndex, class_centroids, pair_maps
from nbsupport.show import bias_widget, recombination_widget, review_widget
from nbsupport.show import centroid_explorer, object_explorer, pair_explorer
from nbsupport.train import get_recipe, new_classifier
from vits import explorable

torch.manual_seed(0)
store, photos = SceneStore("store"), open_photos("photos", "train")
vit = new_classifier("small_vit", store.classes, get_recipe("small"))
llb = LLB(vit, objects=16, blocks=2, alpha=0.8).eval()
index = ObjectIndex(explorable(photos.classes), photos, ".", store)
centroids = {"ViT": class_centroids(index.model, photos, ".", visual=True)}
centroids["<b>LLB</b>"] = class_centroids(index.model, photos, ".")
"""
WIDGETS = {
    "explorer": "object_explorer(index)",
    "classes": 'centroid_explorer(centroids, photos, ["disc"])',
    "pairs": "pair_explorer(index, pair_maps(index, index.confused_pairs(1)))",
    "bias": 'bias_widget({"ViT": vit, "<b>LLB</b>": llb}, store)',
    "review": "review_widget(store)",
    "recombination": "recombination_widget(store)",
}


@pytest.fixture(scope="module")
def folder(world, world_store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    shutil.copytree(world_store.path, folder / "store")
    shutil.copytree(world / "photos", folder / "photos")
    shutil.copy(Path(__file__).parents[1] / "vits.py", folder)
    return folder


@pytest.fixture(scope="module")
def outputs(folder):
    """Each widget's output area, once all cells have run."""
    with run_in_lab(folder, [SET_UP, *WIDGETS.values()]) as areas:
        yield dict(zip(WIDGETS, areas[1:], strict=True))


@pytest.fixture(scope="module")
def index(folder, tmp_path_factory):
    """The same index as the notebook's."""
    photos = open_photos(folder / "photos", "train")
    return ObjectIndex(explorable(photos.classes), photos, tmp_path_factory.mktemp("index"))


@pytest.fixture
def explorer(outputs, index):
    """The explorer on the first photo, whatever an earlier test has left."""
    area = outputs["explorer"]
    area.get_by_label("photos", exact=True).select_option("all classes")
    area.get_by_role("button", name=f"all: {len(index)}").click()
    expect(area.locator(".nbsupport")).not_to_have_class(re.compile("waiting"))
    expect(area.locator(".name")).to_have_text(index.key(0))
    return area


def slide(area, name, keys):
    handle = area.locator(".widget-slider", has_text=name).locator(".noUi-handle").first
    for key in keys:
        handle.press(key)


def changes(picture, action):
    before = picture.get_attribute("src")
    action()
    expect(picture).not_to_have_attribute("src", before)


def upload(area, path, content):
    path.write_bytes(content)
    with area.page.expect_file_chooser() as chooser:
        area.get_by_role("button", name="Upload a photo").click()
    chooser.value.set_files(path)


def is_outlined(area, mark):
    """Whether each patch lies inside the drawn outline, by the number of its edges that lie to the patch's left."""
    edges = re.findall(r"M(\d+) (\d+)v1", area.locator(f"path.{mark}").get_attribute("d"))
    crossings = np.zeros((4, 5), int)
    for x, y in edges:
        crossings[int(y), int(x)] += 1
    return crossings.cumsum(1)[:, :4] % 2 == 1


def test_pointing_at_a_patch_names_its_object_and_a_click_selects_it(explorer, index):
    objects = index[0].objects
    selected_at_first = int(explorer.get_by_label("object number").input_value())
    number = max(set(objects.flat) - {selected_at_first}, key=objects.ravel().tolist().index)
    count = np.sum(objects == number)
    patch = explorer.locator(".patches rect").nth(objects.ravel().tolist().index(number))
    patch.hover()
    expect(explorer.locator(".tip")).to_contain_text(f"object {number}: {count} patch")
    assert np.array_equal(is_outlined(explorer, "pointed"), objects == number)
    assert np.array_equal(is_outlined(explorer, "selected"), objects == selected_at_first)

    patch.click()
    expect(explorer.get_by_label("object number")).to_have_value(str(number))
    assert np.array_equal(is_outlined(explorer, "selected"), objects == number)
    expect(explorer).to_contain_text(f"In this photo: {count} patch")
    expect(explorer).to_contain_text(f"48 indexed photos: {index.table.patches[number]} patches")
    expect(explorer).to_contain_text("on foregrounds")
    expect(explorer.locator(".shares span").first).to_have_text(index.table.main_class[number])
    explorer.screenshot(path=SHOTS / "explorer.png")


def test_an_object_is_looked_up_and_its_gallery_opens_photos(explorer, index):
    number = next(number for number in index.table.index if number not in index[0].objects)
    explorer.get_by_label("object number").fill(str(number))
    explorer.get_by_label("object number").press("Enter")
    expect(explorer).to_contain_text("In this photo: 0 patches")
    row, _ = index.gallery(number)[0]
    explorer.locator(".gallery button").first.click()
    expect(explorer.locator(".name")).to_have_text(index.key(row))
    expect(explorer.get_by_label("object number")).to_have_value(str(number))
    assert np.array_equal(is_outlined(explorer, "selected"), index[row].objects == number)
    explorer.get_by_label("object number").fill("9999")
    explorer.get_by_label("object number").press("Enter")
    expect(explorer.get_by_role("alert")).to_contain_text("There is no object 9999")
    expect(explorer.get_by_label("object number")).to_have_value(str(number))


def test_any_class_is_explained_and_tab_follows_its_objects_as_they_are_shown(explorer, index):
    listed = explorer.locator(".classes button").all_inner_texts()
    other = next(name for name in index.classes if name not in listed)
    explorer.get_by_label("class to explain").select_option(other)
    expect(explorer.locator(".classes [aria-pressed=true]")).to_have_text(other)
    expect(explorer).to_contain_text(f"log-odds of {other}")
    expect(explorer.locator(".measured")).not_to_contain_text("estimated")
    effects = [abs(float(text.replace("−", "-"))) for text in explorer.locator(".line .value").all_inner_texts()]
    assert effects == sorted(effects, reverse=True)
    explorer.locator(".line input").first.press("Tab")
    expect(explorer.locator(".line button").nth(1)).to_be_focused()


def test_the_pager_stays_within_its_list(explorer, index):
    place = explorer.get_by_label("photo", exact=True)
    explorer.get_by_label("previous").click()
    expect(explorer.locator(".name")).to_have_text(index.key(len(index) - 1))
    expect(place).to_have_value(str(len(index)))
    explorer.get_by_label("photos", exact=True).select_option(explorer.get_by_text(": 1 photo").last.inner_text())
    expect(explorer.get_by_label("previous")).to_be_disabled()
    expect(explorer.get_by_label("next")).to_be_disabled()
    expect(place).to_have_value("1")


def test_muting_changes_the_answer_as_the_list_says(explorer, index):
    explanation = index.explain(0)
    count = len(explanation.effects())
    expect(explorer.locator(".measured")).to_have_text(f"{count} of {count} measured")
    number = explanation.effects(measure=count).index[0]
    said = float(explorer.locator(f".line[data-object='{number}'] .value").inner_text().replace("−", "-"))
    explorer.get_by_label(f"mute object {number}", exact=True).check()
    expect(explorer.locator("rect.muted")).to_have_count(int(np.sum(index[0].objects == number)))
    before, after = map(float, re.findall(r"[+-]\d+\.\d+", explorer.locator(".muting").inner_text()))
    assert before - after == pytest.approx(said, abs=0.002) and abs(said) > 0.05

    def percents(object_map):
        shares = [object_map.probabilities(alpha)[explanation.answer] for alpha in (1, 0, index.model.alpha)]
        return [re.compile(f"{share:.1%}$") for share in shares]

    cells = explorer.locator("tr:has([aria-pressed=true]) td:not(:first-child)")
    expect(cells).to_have_text(percents(explanation.muted([number])))
    explorer.screenshot(path=SHOTS / "explorer-muted.png")
    explorer.locator("rect.muted").first.click(modifiers=["Shift"])
    expect(explorer.locator("rect.muted")).to_have_count(0)
    expect(cells).to_have_text(percents(explanation.map))

    explorer.get_by_role("button", name="all against").click()
    expect(cells).to_have_text(percents(explanation.muted(explanation.effects().query("effect < 0").index)))
    explorer.get_by_role("button", name="none").click()
    expect(explorer.locator(".line input:checked")).to_have_count(0)


def test_the_lists_lead_to_what_llb_fixed_broke_and_got_wrong(explorer, index):
    words = {"wrong": "Wrong: ", "fixed": "The backbone alone says", "broken": "The backbone alone is right"}
    for outcome, has_it in index.outcomes().items():
        explorer.get_by_role("button", name=f"{outcome}: {has_it.sum()}").click()
        expect(explorer.locator(".name")).to_have_text(index.key(has_it.idxmax()))
        expect(explorer.locator(".verdict")).to_contain_text(words[outcome])
    explorer.get_by_label("alpha").fill("1")
    expect(explorer.get_by_role("button", name="broken: 0")).to_be_disabled()
    expect(explorer.get_by_text("of 0 at this alpha", exact=True)).to_be_visible()
    expect(explorer.get_by_label("next")).to_be_disabled()
    expect(explorer.locator(".verdict")).to_contain_text("Right: ")
    expect(explorer.get_by_text("the branch has no say")).to_be_visible()
    explorer.get_by_label("alpha").fill(str(index.model.alpha))

    explorer.get_by_role("button", name="all: 48").click()
    expect(explorer.locator(".name")).to_have_text("cross/0000.jpg")
    explorer.get_by_label("next").click()
    expect(explorer.locator(".name")).to_have_text("cross/0001.jpg")
    explorer.get_by_label("photo", exact=True).fill("4")
    explorer.get_by_label("photo", exact=True).press("Enter")
    expect(explorer.locator(".name")).to_have_text("cross/0003.jpg")
    explorer.get_by_label("photos", exact=True).select_option("ring")
    explorer.get_by_label("next").press_sequentially("dd")  # to JupyterLab, this means: delete the cell
    expect(explorer.locator(".name")).to_have_text("ring/0000.jpg")


def test_a_photo_of_20_megabytes_is_uploaded_and_a_bad_one_leaves_no_answer(explorer, index, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(1900, 3800, 3), dtype=np.uint8)
    pixels[:, 1500:] //= 3
    photo = Image.fromarray(pixels)
    file = io.BytesIO()
    photo.save(file, format="png", compress_level=0)
    assert file.tell() > 20e6
    with torch.no_grad():
        probability, label = index.model(index.model.preprocessing(photo)[None] / 255)[0].exp().max(0)
    upload(explorer, tmp_path / "<i>wide.png", file.getvalue())
    expect(explorer.locator(".name")).to_have_text("<i>wide.png")
    expect(explorer.locator(".verdict")).to_contain_text(f"answers {index.classes[label]} ({probability:.1%})")
    expect(explorer).to_contain_text("sees only the centre of this 3800 × 1900 photo")
    explorer.screenshot(path=SHOTS / "explorer-upload.png")

    upload(explorer, tmp_path / "notes.jpg", b"text")
    expect(explorer.get_by_role("alert")).to_have_text("Cannot read notes.jpg: the file is empty or not an image")
    expect(explorer.locator(".verdict")).to_be_hidden()
    upload(explorer, tmp_path / "notes.jpg", index.photos.path(9).read_bytes())
    expect(explorer.locator(".name")).to_have_text("notes.jpg")
    explorer.get_by_role("button", name="Back to 1 of 48").click()
    expect(explorer.locator(".name")).to_have_text(index.key(0))


def point_at(area, panel, points, dot):
    """Moves the pointer to where a figure would draw the dot, and returns that place."""
    box = area.locator("svg.dots").nth(panel).bounding_box()
    across, up = ((points - points.min(0)) / np.ptp(points, axis=0))[dot].tolist()
    place = box["x"] + box["width"] * (0.05 + across) / 1.1, box["y"] + box["height"] * (1.05 - up) / 1.1
    area.page.mouse.move(*place)
    return place


def test_pointing_at_a_class_shows_its_photos_and_neighbours(outputs, index, tmp_path):
    area = outputs["classes"]
    expect(area.locator(".card b")).to_have_text("disc")
    expect(area.locator(".legend > *")).to_have_text(["disc", "another class"])
    centroids = class_centroids(index.model, index.photos, tmp_path)
    place = point_at(area, 1, centroids.projection.points, centroids.classes.index("star"))
    expect(area.locator(".tip").nth(1)).to_have_text("star")
    expect(area.locator(".card")).to_contain_text(f"<b>LLB</b>: {centroids.nearest('star').index[0]}")
    expect(area.locator(".card img[alt=star]")).to_have_count(4)
    area.page.mouse.click(*place)
    area.screenshot(path=SHOTS / "classes.png")
    area.locator(".card").hover()
    expect(area.locator(".card b")).to_have_text("star")


def test_pointing_at_a_photo_shows_it_with_its_answers(outputs, index):
    area = outputs["pairs"]
    dots = pair_maps(index, index.confused_pairs(1)).query("panel == 'visual'")
    dot = dots.iloc[11]
    point_at(area, 0, dots[["x", "y"]].to_numpy(), 11)
    expect(area.locator(".card img")).to_have_attribute("alt", index.key(dot.row))
    expect(area.locator(".card")).to_contain_text(f"The true class is {index.classes[dot.label]}.")
    expect(area.locator(".card")).to_contain_text(f"The backbone answers {index.classes[dot.backbone]}")
    assert {index.classes[label] for label in dots.label} <= set(area.locator(".legend > *").all_inner_texts())
    area.screenshot(path=SHOTS / "pairs.png")


def test_the_bias_widget(outputs):
    area = outputs["bias"]
    picture = area.locator(".widget-vbox img")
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
    expect(area).to_contain_text("Page 2 of 3. Rejected: 0")
    area.get_by_role("button", name="Reject").first.click()
    expect(area).to_contain_text("Rejected: 1 of 48")
    (key,) = SceneStore(folder / "store").rejected
    expect(area).to_contain_text(key)
    area.screenshot(path=SHOTS / "review.png")
    area.get_by_role("button", name="Restore").click()
    expect(area).to_contain_text("Rejected: 0 of 48")
    assert SceneStore(folder / "store").rejected == []
    for choice in ("star", "all"):
        area.get_by_label("class").select_option(choice)
        expect(area).to_contain_text(f"Matching scenes: {8 if choice == 'star' else 48}.")
    expect(area.get_by_label("class")).to_have_value("all")


def test_the_recombination_widget(outputs):
    area = outputs["recombination"]
    picture = area.locator(".widget-vbox img")
    changes(picture, lambda: area.get_by_label("background").select_option("original"))
    changes(picture, lambda: slide(area, "eta", ["End"]))
    expect(area).to_contain_text('recombination = {"background": "original", "eta": 5')
    area.get_by_label("pruning").select_option("0.6")
    expect(area).to_contain_text("has no effect on these samples")
    expect(area.get_by_label("cell")).to_have_value("None")
    area.screenshot(path=SHOTS / "recombination.png")


def test_without_its_kernel_a_saved_notebook_shows_each_widgets_last_state(explorer, outputs, folder):
    page = explorer.page
    stills = {name: area.locator(".jp-RenderedImage img") for name, area in outputs.items()}
    page.wait_for_timeout(1500)  # until the earlier changes have been drawn
    actions = {
        "explorer": lambda area: area.locator(".line input").first.check(),
        "classes": lambda area: area.get_by_label("find a class").select_option("ring"),
        "pairs": lambda area: area.get_by_label("find a photo").select_option(index=3),
        "bias": lambda area: area.get_by_label("cut-out").select_option("ring"),
        "review": lambda area: area.get_by_role("button", name="Reject").first.click(),
        "recombination": lambda area: slide(area, "draw", ["End"]),
    }
    for name, action in actions.items():
        expect(stills[name]).to_be_hidden()
        expect(outputs[name].locator(".nbsupport-still")).to_be_hidden()
        changes(stills[name], lambda name=name, action=action: action(outputs[name]))
    live = (
        outputs["recombination"]
        .locator(".widget-vbox img")
        .evaluate("async (image) => [...new Uint8Array(await (await fetch(image.src)).arrayBuffer())]")
    )
    page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    explorer.get_by_label("next").click()
    expect(explorer.get_by_text("The kernel does not answer")).to_be_visible()

    cells = nbformat.read(folder / "widgets.ipynb", 4).cells[1:]
    saved = {name: cell.outputs[-1].data["image/png"] for name, cell in zip(WIDGETS, cells, strict=True)}
    assert base64.b64decode(saved["recombination"]) == bytes(live)
    page.on("dialog", lambda dialog: dialog.accept())
    page.reload()
    for name, area in outputs.items():
        expect(stills[name]).to_be_visible()
        assert stills[name].get_attribute("src").endswith(saved[name].strip())
        expect(area.get_by_text("Loading widget")).to_have_count(0)
        expect(area.get_by_text("model not found")).to_be_hidden()
        area.screenshot(path=SHOTS / f"reopened-{name}.png")

    store = SceneStore(folder / "store")
    store.restore(store.rejected)
    run_all(page)  # as the notice advises; and other tests may follow
    for still in stills.values():
        expect(still).to_be_hidden()
