"""``nbsupport export``: a model for timm or ONNX, or a store as image folders."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from nbsupport.cli.model_flags import flagged_model
from nbsupport.export import timm_folder
from nbsupport.export.image_folders import STORED, write_recombined, write_stored
from nbsupport.export.onnx_file import write_onnx
from nbsupport.plumbing.errors import InputError, some
from nbsupport.store import SceneStore, manifest

_MODEL_FORMATS = {"timm", "onnx"}


def run_export(arguments: argparse.Namespace) -> None:
    out = arguments.out.expanduser()
    is_store = (Path(arguments.source).expanduser() / manifest.NAME).is_file()
    default = "images" if is_store else "onnx" if out.suffix == ".onnx" else "timm"
    formats = arguments.format or [default]
    if wrong := [name for name in formats if (name in _MODEL_FORMATS) == is_store]:
        raise InputError(f"{arguments.source} is {'a' if is_store else 'no'} store, so it gives no {some(wrong)}.")
    formats = list(dict.fromkeys(part for name in formats for part in (STORED if name == "images" else [name])))
    if is_store:
        _export_store(SceneStore(arguments.source), formats, out, arguments)
    else:
        _export_model(formats, out, arguments)


def _export_store(store: SceneStore, formats: Sequence[str], out: Path, arguments: argparse.Namespace) -> None:
    given = {name: vars(arguments)[name] for name in ("size", "draws", "seed") if vars(arguments)[name] is not None}
    counts = {}
    with _adding(out, formats) as staging:
        for name in formats:
            if name == "recombined":
                counts[name] = write_recombined(store, staging / name, **given)
            else:
                counts[name] = write_stored(store, name, staging / name)
    for name, count in counts.items():
        print(f"{count:,} pictures are in {out / name}")
    if misses := len(store) - len(store.with_cutouts()):
        print(f"Left out, since they have no cut-out: {misses:,} of {len(store):,} photos.")


def _export_model(formats: Sequence[str], out: Path, arguments: argparse.Namespace) -> None:
    folder, onnx_name = (out.parent, out.name) if out.suffix == ".onnx" else (out, "model.onnx")
    files = {"timm": timm_folder.FILES, "onnx": [onnx_name]}
    differences = {}
    with _adding(folder, [file for name in formats for file in files[name]]) as staging:
        model = flagged_model(arguments.source, arguments)
        if "timm" in formats:
            differences[f"The timm folder {folder}"] = timm_folder.write_timm_folder(model, staging)
        if "onnx" in formats:
            differences[str(folder / onnx_name)] = write_onnx(model, staging / onnx_name)
    for what, difference in differences.items():
        print(f"{what} is written. On a test photo, its logits differ from the model's by at most {difference:.2g}.")


@contextmanager
def _adding(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """Yields a temporary folder, from which ``names`` move into ``folder`` once all are whole. Nothing is replaced."""
    if taken := [name for name in names if (folder / name).exists()]:
        raise InputError(f"{folder} already holds {some(taken)}. Remove that, or give another --out.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".", suffix=".partial", dir=folder) as staging:
            yield Path(staging)
            for name in names:
                Path(staging, name).rename(folder / name)
    except OSError as error:
        raise InputError(f"Cannot write into {folder}: {error}.") from error
