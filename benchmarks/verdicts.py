"""How often is the verdict wrong? Models with a planted, known reliance are judged on generated photos.

    python benchmarks/verdicts.py --worlds 100 --seed 1

Each world draws its classes, photos, class shares and leftover objects at random. An object is two-coloured: its
class's colour and, to a varying degree, a rival's. A model's truth is its accuracy in each group (class and ground)
of 200 fresh, unpasted photos.
"""

import argparse
import colorsys
import contextlib
import io
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor, nn

from nbsupport import build_store, load_classifier, open_photos
from nbsupport.measure import background_verdicts

SIDE = 48
Y, X = np.mgrid[:SIDE, :SIDE]


@dataclass(frozen=True)
class World:
    classes: int
    photos: int
    ratio: int  # of the first class's photos to the last one's
    at_home: float  # the share of photos on their class's own ground; 0 for any ground alike
    leftovers: float  # the share of photos with a second object, which the mask misses


def palette(classes: int, brightness: float) -> np.ndarray:
    return np.array([colorsys.hsv_to_rgb(label / classes, 1, brightness) for label in range(classes)])


def scene(classes: int, label: int, ground: int, is_twice: bool, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Returns a photo in [0, 1], and the mask of its first object."""
    bright = palette(classes, 1)
    photo = np.tile(palette(classes, 0.45)[ground], (SIDE, SIDE, 1))
    if is_twice:
        photo[np.hypot(X - 8, Y - rng.uniform(8, 40)) < 7] = bright[label]
    x, y, radius = rng.uniform(26, 34), rng.uniform(14, 34), rng.uniform(9, 13)
    mask = np.hypot(X - x, Y - y) < radius
    rival = (label + rng.integers(1, classes)) % classes
    is_rivals = (X - x + radius) / (2 * radius) < rng.beta(1.2, 6)
    photo[mask] = np.where(is_rivals[mask, None], bright[rival], bright[label])
    return (photo + rng.normal(0, 0.01, photo.shape)).clip(0, 1), mask


class Planted(nn.Module):
    """Counts the objects' colours, and those of the grounds with ``strengths``. ``noise`` is new for each picture."""

    def __init__(self, strengths: np.ndarray, noise: float) -> None:
        super().__init__()
        colours = np.vstack([palette(len(strengths), 1), palette(len(strengths), 0.45)])
        self.colours = nn.Parameter(torch.tensor(colours, dtype=torch.float32))
        self.strengths = nn.Parameter(torch.tensor(strengths, dtype=torch.float32))
        self.noise = noise

    def forward(self, images: Tensor) -> Tensor:
        pixels = images[..., ::2, ::2].flatten(2).mT
        distances, nearest = torch.cdist(pixels, self.colours[None]).min(2)
        shares = (nn.functional.one_hot(nearest, len(self.colours)) * (distances < 0.2)[..., None]).float().mean(1)
        objects, grounds = shares.chunk(2, dim=1)
        luck = torch.sin(1e3 * images.flatten(1)[:, 7 :: SIDE * 2].unfold(1, 4, 3).sum(2))[:, : len(self.strengths)]
        return 30 * objects + self.strengths * grounds + self.noise * luck


def planted_models(classes: int) -> dict[str, Planted]:
    everywhere, first_only = np.ones(classes), np.eye(classes)[0]
    models = {"fair": Planted(0 * everywhere, 0), "fair, noisy": Planted(0 * everywhere, 0.3)}
    models |= {f"every ground, {each}": Planted(each * everywhere, 0) for each in (1, 2, 3, 5, 30)}
    return models | {f"one ground, {each}": Planted(each * first_only, 0) for each in (2, 4)}


@torch.no_grad()
def true_gaps(classes: int) -> dict[str, float]:
    """Returns each model's best group's accuracy minus its worst. By symmetry, these groups stand for all."""
    accuracies: dict[str, list[float]] = {}
    for label, ground in ((0, 0), (1, 1), (1, 0), (0, 1)):
        rng = np.random.default_rng(0)
        photos = np.stack([scene(classes, label, ground, False, rng)[0] for _ in range(200)])
        for name, model in planted_models(classes).items():
            answers = model(torch.tensor(photos, dtype=torch.float32).permute(0, 3, 1, 2)).argmax(1)
            accuracies.setdefault(name, []).append(float((answers == label).float().mean()))
    return {name: max(values) - min(values) for name, values in accuracies.items()}


def verdicts_in(world: World, folder: Path, rng: np.random.Generator) -> dict[str, str]:
    weights = np.geomspace(world.ratio, 1, world.classes)
    for label, count in enumerate(np.maximum(np.round(world.photos * weights / weights.sum()), 1).astype(int)):
        for number in range(count):
            ground = label if rng.random() < world.at_home else int(rng.integers(world.classes))
            photo, mask = scene(world.classes, label, ground, rng.random() < world.leftovers, rng)
            for kind, pixels in {"photos": np.uint8(255 * photo), "masks": mask}.items():
                (folder / kind / f"c{label:02}").mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(folder / kind / f"c{label:02}" / f"{number}.png")
    store = build_store(open_photos(folder / "photos", None), folder / "store", masks=folder / "masks")
    models = {}
    for name, network in planted_models(world.classes).items():
        models[name] = load_classifier(network, classes=store.classes, size=SIDE, mean=0, std=1)
    return {name: verdict.outcome for name, verdict in background_verdicts(models, [store], folder).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--worlds", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()

    rng = np.random.default_rng(arguments.seed)
    gaps = {classes: true_gaps(classes) for classes in (2, 3, 5, 10, 20)}
    options: list[list] = [list(gaps), [60, 150, 300, 300, 600], [1, 1, 1, 9, 99], [0, 0.95], [0, 0, 0, 0.1, 0.3, 1]]
    rows = []
    for _ in range(arguments.worlds):
        world = World(*(each[rng.integers(len(each))] for each in options))
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            outcomes = verdicts_in(world, Path(folder), rng)
        for name, outcome in outcomes.items():
            rows.append({**asdict(world), "model": name, "gap": gaps[world.classes][name], "verdict": outcome})

    table = pd.DataFrame(rows)
    is_fair = table.model.str.startswith("fair")
    table["truth"] = np.select([is_fair, table.gap >= 0.1], ["fair", "gap of 10 points or more"], "smaller gap")
    usual = table.query("photos == 300 and ratio == 1")
    print("All worlds", pd.crosstab(table.truth, table.verdict, margins=True), sep="\n")
    print("300 photos in equal classes", pd.crosstab(usual.truth, usual.verdict, margins=True), sep="\n")
    print("The same, by leftovers", pd.crosstab(usual.leftovers, usual.verdict), sep="\n")
    print("The same, by classes", pd.crosstab(usual.classes, usual.verdict), sep="\n")
    print("True gaps, by classes", pd.DataFrame(gaps).round(2), sep="\n")


if __name__ == "__main__":
    main()
