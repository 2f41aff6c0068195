"""A store's pictures, or recombined samples, in a folder for each class."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import pandas as pd
from PIL import Image

from nbsupport.plumbing.checks import Draws, checked
from nbsupport.plumbing.progress import Progress
from nbsupport.plumbing.tables import write_table
from nbsupport.recombine import Recombination, RecombinedDataset
from nbsupport.store import SceneStore

STORED = ("originals", "cutouts", "masks", "backgrounds")
_LIST = "pictures.csv"


def write_stored(store: SceneStore, kind: str, folder: Path) -> int:
    """Writes one of ``STORED`` for each scene that has a cut-out, and returns how many. No JPEG is encoded again."""
    store.check_finished()
    names = _file_names(store)
    rows = []
    for index in _with_progress(store.with_cutouts().tolist(), kind):
        scene = store[index]
        file = names[index] + (".png" if kind in ("cutouts", "masks") else ".jpg")
        path = _prepared(folder / file)
        if kind == "cutouts" and scene.cutout is not None:
            scene.cutout.save(path)
        elif kind == "masks" and scene.mask is not None:
            Image.fromarray(scene.mask).convert("L").save(path)
        else:
            path.write_bytes(store.stored_bytes(kind.removesuffix("s"), index))
        rows.append({"path": file, "label": store.classes[scene.label], "photo": scene.key})
    write_table(folder / _LIST, pd.DataFrame(rows))
    return len(rows)


def write_recombined(store: SceneStore, folder: Path, size: int = 224, draws: int = 1, seed: int = 0) -> int:
    """Writes each cut-out on ``draws`` backgrounds, and returns how many pictures that makes."""
    draws = checked("draws", draws, Draws)
    always = Recombination(originals=0, misses="drop", order="crop_paste")  # so that no crop cuts the object off
    samples = RecombinedDataset(store, always, size=size, crop="centre", seed=seed)
    names = _file_names(store)
    rows = []
    for index in _with_progress(range(len(samples)), "recombined samples"):
        for draw in range(draws):
            sample = samples.sample(index, draw)
            file = f"{names[sample.plan.scene]}-{draw}.png"
            Image.fromarray(sample.image.permute(1, 2, 0).numpy()).save(_prepared(folder / file))
            photo, background = store[sample.plan.scene].key, store[sample.plan.background].key
            rows.append({"path": file, "label": store.classes[sample.label], "photo": photo, "background": background})
    write_table(folder / _LIST, pd.DataFrame(rows))
    return len(rows)


def _file_names(store: SceneStore) -> list[str]:
    """Returns ``<class>/<photo's name>`` for each scene, without an ending."""
    classes = _distinct([_safe(name) for name in store.classes])
    stems = [PurePosixPath(key).stem for key in store.column("key").to_pylist()]
    folders = [classes[label] for label in store.geometry.label]
    return _distinct([f"{folder}/{_safe(stem)}" for folder, stem in zip(folders, stems, strict=True)])


def _safe(name: str) -> str:
    """Returns a name that is one visible file or folder on any system."""
    return re.sub(r'^\.|^$|[<>:"/\\|?*\x00-\x1f]', "_", name)


def _distinct(names: Sequence[str]) -> list[str]:
    """Returns the names, with its position added to any that repeats an earlier one, in whichever case."""
    distinct: dict[str, str] = {}
    for position, name in enumerate(names):
        while name.casefold() in distinct:
            name = f"{name}_{position}"
        distinct[name.casefold()] = name
    return list(distinct.values())


def _prepared(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _with_progress(indices: Sequence[int], what: str) -> Iterator[int]:
    with Progress(f"Writing {what}", len(indices), "scenes") as progress:
        for index in indices:
            yield index
            progress.update()
