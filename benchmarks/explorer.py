"""Milliseconds that the explorer takes to answer, in the kernel and from a click to the painted page.

    python benchmarks/explorer.py [MODEL]

MODEL is a timm ViT. It gets random weights, 1,000 classes and the paper's branch with 2,048 objects. The index has
50,000 rows of random numbers, so that nearly every patch of a photo is another object, which is the slowest case.
A photo's tokens are computed once, and timed apart. The clicks need chromium, as the browser tests do.
"""

import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from PIL import Image
from skimage.data import astronaut

from nbsupport import LLB, load_classifier
from nbsupport.measure import ObjectIndex, objects
from nbsupport.models.llb_model import run_whole
from nbsupport.photos.collection import Photos
from nbsupport.photos.names import imagenet_lineages
from nbsupport.plumbing.devices import pick_device
from nbsupport.plumbing.row_cache import cached_rows
from nbsupport.show import object_explorer

sys.path.append(str(Path(__file__).parents[1] / "tests"))

ROWS = 50_000
ROUNDS = 9
AIMING = 0.2  # seconds from a move of the pointer to its click
POINT = "point at a patch"
SELECT = "select an object"
MUTE = "mute an object"
EXPLAIN = "explain another class"
ALPHA = "move alpha"
OPEN = "open a photo, with its effects and gallery"
ANSWER = "open a photo, until its answer"

# Sends an event to an element, and returns the milliseconds until the frame with the kernel's whole answer is painted,
# or the one with the next photo and its classes.
UNTIL_PAINTED = """async (element, [type, untilNextPhoto]) => {
    const root = element.closest(".nbsupport");
    const photo = root.querySelector(".patches image");
    const isWaiting = () => (untilNextPhoto ? photo.isConnected : root.classList.contains("waiting"));
    const started = performance.now();
    element.dispatchEvent(new MouseEvent(type, { bubbles: true }));
    do await new Promise(requestAnimationFrame); while (isWaiting());
    await new Promise((resolve) => setTimeout(resolve));
    return performance.now() - started;
}"""


def large_index(name: str, folder: Path) -> ObjectIndex:
    """Returns an index of ImageNet's size, whose rows are all one photo of ImageNet's usual size."""
    torch.manual_seed(0)
    classes = list(imagenet_lineages())
    model = LLB(load_classifier(name, pretrained=False, classes=classes)).to(pick_device("auto"))
    Image.fromarray(astronaut()).resize((500, 375)).save(folder / "photo.jpg", quality=95)
    photos = Photos(folder, None, classes, ["photo.jpg"] * ROWS, list(range(1000)) * (ROWS // 1000))
    random = np.random.default_rng(0)

    def batches(start: int) -> Iterator[dict[str, np.ndarray]]:
        for first in range(start, ROWS, 1000):
            visual, branch = random.normal(size=(2, 1000, 1000)).astype(np.float32)
            is_right = random.random((2, 1000)) < 0.85  # about the paper's accuracies
            yield {
                "index": first + np.arange(1000),
                "label": np.arange(1000),
                "visual_logits": visual + np.diag(np.float32(9) * is_right[0]),
                "branch_logits": branch + np.diag(np.float32(9) * is_right[1]),
                "objects": random.integers(2048, size=(1000, model.branch.patches), dtype=np.int32),
            }

    with patch.object(objects, "llb_rows", lambda *_: cached_rows(folder / "rows", ROWS, batches, "Writing rows")):
        return ObjectIndex(model, photos, folder)


@torch.no_grad()
def keep_tokens(index: ObjectIndex) -> float:
    """Makes the explorer reuse one pass of the backbone, and returns the milliseconds that such a pass takes."""
    model = index.model
    pixels = model.normalise(model.preprocessing(index.photos[0][0])[None].to(model.device) / 255)
    arguments = model.network.backbone, pixels, [model.network.tap]
    visual = run_whole(*arguments)
    patch.object(objects, "run_whole", lambda *_: visual).start()
    return statistics.median(milliseconds(lambda: run_whole(*arguments).logits.cpu()) for _ in range(3))


def milliseconds(work: Callable[..., object], *arguments: Any) -> float:
    started = time.perf_counter()
    work(*arguments)
    return 1000 * (time.perf_counter() - started)


def in_the_kernel(index: ObjectIndex) -> dict[str, list[float]]:
    (explorer,) = object_explorer(index).children
    times = defaultdict(list)
    for turn in range(1, ROUNDS + 1):
        times[OPEN].append(milliseconds(explorer.act, "go_to", turn))
        number = explorer.effects["rows"][-1]["object"]
        times[SELECT].append(milliseconds(explorer.act, "select", number))
        times[MUTE].append(milliseconds(explorer.act, "mute", [number], True))
        times[EXPLAIN].append(milliseconds(explorer.act, "explain_class", turn))
        times[ALPHA].append(milliseconds(explorer.act, "set_alpha", turn / 20))
        assert not explorer.problem, explorer.problem
    return times


def in_the_browser(name: str, folder: Path) -> dict[str, list[float]]:
    """Actions come a second apart, so the kernel is measuring the photo's objects when the pointer starts to move."""
    from lab import run_in_lab

    set_up = f"""
import pathlib, runpy
benchmark = runpy.run_path({str(Path(__file__).resolve())!r})
index = benchmark["large_index"]({name!r}, pathlib.Path("."))
benchmark["keep_tokens"](index)
benchmark["object_explorer"](index)"""
    times = defaultdict(list)
    with run_in_lab(folder, [set_up], height=1200) as (area,):
        for turn in range(1, ROUNDS + 1):
            area.get_by_label("alpha").evaluate("(slider, alpha) => slider.value = alpha", turn / 20)
            events = {
                ALPHA: (area.get_by_label("alpha"), "change"),
                ANSWER: (area.get_by_label("next"), "click"),
                OPEN: (area.get_by_label("next"), "click"),
                POINT: (area.locator(".patches rect").nth(turn), "pointermove"),
                SELECT: (area.locator(".patches rect").nth(turn), "click"),
                MUTE: (area.locator(".line input").last, "click"),
                EXPLAIN: (area.locator(".classes button[aria-pressed=false]").first, "click"),
            }
            for action, (element, event) in events.items():
                time.sleep(1 - AIMING)
                area.locator(".verdict").dispatch_event("pointermove")
                time.sleep(AIMING)
                times[action].append(element.evaluate(UNTIL_PAINTED, [event, action == ANSWER]))
    return times


def main(name: str = "vit_small_patch16_224") -> None:
    with tempfile.TemporaryDirectory() as temporary:
        index = large_index(name, Path(temporary))
        print(f"{name} on {index.model.device}, {torch.get_num_threads()} threads. Tokens: {keep_tokens(index):.0f} ms")
        times = {"kernel": in_the_kernel(index), "click to paint": in_the_browser(name, Path(temporary))}
    tables = {where: pd.DataFrame(of_actions).agg(["median", "max"]).T for where, of_actions in times.items()}
    print(pd.concat(tables, axis=1).round().to_string(na_rep=""))


if __name__ == "__main__":
    main(*sys.argv[1:])
