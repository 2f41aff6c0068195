"""Data that a notebook can be given by name: the synthetic world, Imagenette, and a few real sample photos."""

import shutil
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from filelock import FileLock

from nbsupport.photos.collection import Photos
from nbsupport.photos.layouts import open_photos
from nbsupport.photos.names import printable
from nbsupport.photos.synthetic import SHAPES, make_world
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike, atomic

BUILT_IN = {"synthetic": (1200, 300), "synthetic-fair": (60, 300), "imagenette": (9469, 3925)}  # train, val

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
    if name in ("synthetic", "synthetic-fair"):
        train, val = (count // len(SHAPES) for count in BUILT_IN[name])
        fair = name == "synthetic-fair"
        with FileLock(home / ".lock"):  # the jobs of a sweep may start together
            make_world(home / name, train, val, fair=fair)
        title = "synthetic shapes (generated, without the planted flaws)" if fair else "synthetic shapes (generated)"
        return Data(home / name / "photos", home / name / "masks", title)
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
