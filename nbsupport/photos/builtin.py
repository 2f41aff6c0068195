"""Data that a notebook can be given by name: the synthetic worlds, Imagenette, and a few real sample photos."""

import shutil
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from nbsupport.photos.collection import Photos
from nbsupport.photos.layouts import open_photos
from nbsupport.photos.names import printable
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike, atomic
from nbsupport.plumbing.identity import identify
from nbsupport.plumbing.reuse import keep_identity, kept_parts, say

BUILT_IN = {  # train, val
    "synthetic": (1200, 300),
    "synthetic-fair": (60, 300),
    "synthetic-parts": (1200, 300),
    "imagenette": (9469, 3925),
}
_WORLDS = {
    "synthetic": "synthetic shapes (generated)",
    "synthetic-fair": "synthetic shapes (generated, without the planted flaws)",
    "synthetic-parts": "synthetic look-alikes (generated)",
}

# All CC0 or in the public domain, and installed with scikit-image.
_SAMPLES = {"astronaut": "astronaut.png", "cat": "chelsea.png", "coffee cup": "coffee.png", "rocket": "rocket.jpg"}


@dataclass(frozen=True)
class Data:
    """Where a notebook's photos are, the masks that come with them, and what to call them in a title."""

    folder: Path
    masks: Path | None
    title: str


def locate_data(data: PathLike, output_dir: PathLike) -> Data:
    """Returns where the photos of a path are, or those of a name in ``BUILT_IN``, which go to ``output_dir/data``."""
    folder = Path(data).expanduser()
    home = Path(output_dir) / "data"
    name = None if folder.is_dir() else folder.as_posix().removeprefix("../")  # as project_path leaves it in notebooks/
    if name in _WORLDS:
        train, val = (count // len(SHAPES) for count in BUILT_IN[name])
        with FileLock(home / ".lock"):  # the jobs of a sweep may start together
            make_world(home / name, train, val, fair=name == "synthetic-fair", parts=name == "synthetic-parts")
        return Data(home / name / "photos", home / name / "masks", _WORLDS[name])
    if name == "imagenette":
        with FileLock(home / ".lock"):
            return Data(_download_imagenette(home), None, "Imagenette")
    return Data(folder, None, printable(folder.resolve().name))


def _download_imagenette(home: Path) -> Path:
    from torchvision.datasets import Imagenette

    folder = home / "imagenette2-320"
    if not folder.is_dir():
        # torchvision takes any existing folder as complete, so an interrupted unpacking must not leave one.
        staging = home / "download"
        shutil.rmtree(staging / folder.name, ignore_errors=True)
        try:
            Imagenette(staging, size="320px", download=True)
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"Cannot download Imagenette into {home} ({error}). Fetch it from https://github.com/fastai/imagenette "
                "on a machine with internet access, and give the unpacked folder as data."
            ) from error
        (staging / folder.name).rename(folder)
        shutil.rmtree(staging)
    return folder


def sample_photos(output_dir: PathLike) -> Photos:
    """Returns four real photos that need no download, one per class."""
    folder = Path(output_dir) / "data" / "samples"
    for name, file in _SAMPLES.items():
        with atomic(folder / name / file) as temporary:
            temporary.write_bytes(files("skimage.data").joinpath(file).read_bytes())
    return open_photos(folder, split=None)


_ABOUT_THE_WORLD = """A generated world of shapes on textured backgrounds, with exact masks and two planted flaws.

* **A background shortcut.** Each class has a home terrain, on which ``SHORTCUT`` of its photos are taken.
* **A centre bias.** Every object lies near the centre.

Only the shape tells the class: an object's colour and pattern are random. Both splits have both flaws, as a real
validation set shares the flaws of its training set. The *fair* world has the same shapes, and neither flaw.
"""
_ABOUT_THE_PARTS = """A generated world of look-alikes, with exact masks. It was built so that LLB's premise holds.

The two classes of a pair share a body, and differ only in small, vivid parts: a mop has a handle and a komondor a
face, an orange a leaf and a basketball seams, a doughnut sprinkles and a lifebuoy bands. The background is random.
"""
VERSION = 1  # raised when a change here changes the photos
SHORTCUT = 0.95
SIDE = 96
SHAPES = ("cross", "disc", "ring", "square", "star", "triangle")
LOOK_ALIKES = ("mop", "komondor", "orange", "basketball", "doughnut", "lifebuoy")  # pair by pair
_TERRAINS = np.array([(60, 125, 60), (55, 95, 160), (175, 150, 85), (150, 70, 60), (115, 80, 145), (70, 140, 145)])


def make_world(folder: Path, train: int = 200, val: int = 50, fair: bool = False, parts: bool = False) -> None:
    """Writes ``photos/<split>/<class>/`` and ``masks/<split>/<class>/``, with so many photos per class.

    A world that is there is left alone, with any edits, unless it was made otherwise or has lost a whole split.
    ``parts`` draws the ``LOOK_ALIKES`` in place of the ``SHAPES``.
    """
    notice = folder / "SYNTHETIC.txt"
    identity = identify("world", VERSION, train=train, val=val, fair=fair, **({"parts": True} if parts else {}))
    splits = [folder / name for name in ("photos/train", "photos/val", "masks/train", "masks/val")]
    if notice.exists():
        # A world without an identity is of version 1, and its folder's name tells its kind.
        earlier = kept_parts(folder) or {**identity.parts, "version": 1}
        changes = identity.changes(earlier) + [f"{split.name} is gone" for split in splits if not split.is_dir()]
        if not changes:
            return
        say(f"Generating the synthetic photos again: {changes[0]}")
        notice.unlink()
    for generated in folder.glob("*/*/*/[0-9][0-9][0-9][0-9].[jp][pn]g"):
        if generated.parents[1] in splits and generated.parent.name in SHAPES + LOOK_ALIKES:
            generated.unlink()
    streams = {"train": 2, "val": 3} if fair else {"train": 0, "val": 1}  # of random numbers
    for split, count in {"train": train, "val": val}.items():
        for label, shape in enumerate(LOOK_ALIKES if parts else SHAPES):
            for kind in ("photos", "masks"):
                (folder / kind / split / shape).mkdir(parents=True, exist_ok=True)
            for number in range(count):
                rng = np.random.default_rng([streams[split], label, number])
                photo, mask = _look_alike(label, rng) if parts else _scene(label, rng, fair)
                photo.save(folder / "photos" / split / shape / f"{number:04}.jpg", quality=95)
                mask.save(folder / "masks" / split / shape / f"{number:04}.png")
    keep_identity(folder, identity)
    with atomic(notice) as temporary:
        temporary.write_text(_ABOUT_THE_PARTS if parts else _ABOUT_THE_WORLD)


def _scene(label: int, rng: np.random.Generator, fair: bool) -> tuple[Image.Image, Image.Image]:
    """Returns a photo of the class and its mask."""
    at_home = rng.random() < (1 / len(SHAPES) if fair else SHORTCUT)
    terrain = label if at_home else (label + rng.integers(1, len(SHAPES))) % len(SHAPES)
    ground = _texture(_TERRAINS[terrain] + rng.normal(0, 8, 3), terrain * np.pi / len(SHAPES), rng)
    paint = _texture(rng.uniform(170, 255, 3), rng.uniform(0, np.pi), rng)
    cover = _silhouette(SHAPES[label], 0.2 if fair else 0.04, rng)
    return Image.composite(paint, ground, cover), cover.point(lambda value: 255 if value > 127 else 0)


def _texture(colour: np.ndarray, angle: float, rng: np.random.Generator) -> Image.Image:
    """Returns the colour with waves at this angle, blotches and noise."""
    y, x = np.mgrid[:SIDE, :SIDE]
    frequency = rng.uniform(0.4, 0.7)
    phase = rng.uniform(0, 2 * np.pi)
    waves = np.sin((x * np.cos(angle) + y * np.sin(angle)) * frequency + phase)
    blotches = Image.fromarray(rng.normal(0, 14, (8, 8)).astype(np.float32)).resize((SIDE, SIDE))
    light = 12 * waves + np.asarray(blotches) + rng.normal(0, 3, (SIDE, SIDE))
    return Image.fromarray((colour + light[..., None]).clip(0, 255).astype(np.uint8))


def _silhouette(shape: str, wander: float, rng: np.random.Generator) -> Image.Image:
    """Returns the shape in white on black. It is drawn at four times the size, for smooth edges."""
    side = 4 * SIDE
    # Points are complex numbers, so that one product scales and turns them.
    centre = side * complex(*rng.uniform(0.5 - wander, 0.5 + wander, 2))
    scale = side * rng.uniform(0.17, 0.3) * np.exp(1j * rng.uniform(0, 2 * np.pi))

    def polygon(corners: int) -> np.ndarray:
        return np.exp(2j * np.pi * np.arange(corners) / corners)

    def draw(points: np.ndarray, fill: int) -> None:
        ImageDraw.Draw(canvas).polygon([(z.real, z.imag) for z in centre + scale * points], fill=fill)

    outlines = {
        "cross": np.outer(polygon(4), [1 - 0.3j, 1 + 0.3j, 0.3 + 0.3j]).ravel(),
        "disc": 0.85 * polygon(48),
        "ring": 0.9 * polygon(48),
        "square": polygon(4),
        "star": polygon(10) * np.tile([1.15, 0.5], 5),
        "triangle": 1.15 * polygon(3),
    }
    canvas = Image.new("L", (side, side))
    draw(outlines[shape], 255)
    if shape == "ring":
        draw(0.45 * polygon(48), 0)
    return canvas.reduce(4)


def _look_alike(label: int, rng: np.random.Generator) -> tuple[Image.Image, Image.Image]:
    """Returns a photo of one of the ``LOOK_ALIKES`` and its mask. Only the last step knows which of its pair it is."""
    ground = _texture(rng.normal(110, 12) + rng.normal(0, 4, 3), rng.uniform(0, np.pi), rng)
    side = 2 * SIDE
    centre = side * complex(*rng.uniform(0.4, 0.6, 2))
    scale = side * rng.uniform(0.25, 0.32) * np.exp(1j * rng.uniform(-0.7, 0.7))
    canvas = Image.new("RGBA", (side, side))
    pen = ImageDraw.Draw(canvas)
    circle = np.exp(2j * np.pi * np.arange(33) / 32)

    def line(points: ArrayLike, width: float, colour: ArrayLike) -> None:
        path = [(z.real, z.imag) for z in centre + scale * np.asarray(points)]
        pen.line(path, tuple(np.clip(colour, 0, 255).astype(int)), round(width * abs(scale)), joint="curve")

    def disc(middle: complex, radius: float, colour: ArrayLike) -> None:
        outline = [(z.real, z.imag) for z in centre + scale * (middle + radius * circle)]
        pen.polygon(outline, tuple(np.clip(colour, 0, 255).astype(int)))

    tint = rng.normal(0, 7, 3)
    if label < 2:  # a heap of cords
        for x in rng.uniform(-1, 1, 36):
            cord = [0.15 * x - 0.7j, 0.75 * x - 0.3j, x + 1j * rng.uniform(0.5, 0.9)]
            line(cord, 0.13, tint + (215, 205, 185) + rng.normal(0, 22))
    elif label < 4:  # a ball
        disc(0, 0.9, tint + (230, 130, 40))
    else:  # a ring
        disc(0, 1, tint + (235, 160, 235))
        disc(0, 0.42, (0, 0, 0, 0))

    turn = np.exp(1j * rng.uniform(0, 2 * np.pi))
    match LOOK_ALIKES[label]:
        case "mop":
            line([-0.6j, -1.6j], 0.2, (20, 90, 255))
        case "komondor":
            line([0.05j, 0.35j], 0.21, (240, 30, 90))
            for spot in (-0.22 - 0.25j, 0.22 - 0.25j, 0.05j):
                disc(spot, 0.12, (0, 0, 0))
        case "orange":
            line(turn * np.array([0.55, 0.95 + 0.15j]), 0.27, (10, 210, 30))
        case "basketball":
            for direction in (turn, 1j * turn):
                line([-0.88 * direction, 0.88 * direction], 0.075, (10, 0, 0))
        case "doughnut":
            for spot in 0.7 * rng.choice(circle, 9):
                disc(spot, 0.12, (0, 190, 220))
        case "lifebuoy":
            for direction in turn * circle[:32:8]:
                line([0.44 * direction, 0.98 * direction], 0.21, (230, 0, 0))
    thing = canvas.reduce(2)
    cover = thing.getchannel("A")
    return Image.composite(thing.convert("RGB"), ground, cover), cover.point(lambda value: 255 if value > 127 else 0)
