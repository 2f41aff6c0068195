"""``nbsupport predict`` and ``export``: labels as a table, a model for timm or ONNX, and a store as image folders."""

import argparse
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from platformdirs import user_cache_path
from safetensors.torch import save
from skimage import data

from nbsupport.cli.model_flags import flagged_model
from nbsupport.models import Classifier, load_classifier
from nbsupport.models.classifier import find_outputs
from nbsupport.models.timm_models import without_files
from nbsupport.photos import open_photos
from nbsupport.photos.checksums import file_checksums
from nbsupport.photos.collection import Photos, check_one_scale
from nbsupport.photos.folders import files_under, is_archive, unpacked
from nbsupport.photos.names import printable
from nbsupport.photos.reader import is_photo
from nbsupport.photos.tables import write_table
from nbsupport.plumbing.checks import BatchSize, Draws, checked
from nbsupport.plumbing.devices import pick_device, pick_workers
from nbsupport.plumbing.errors import InputError, from_extra, some
from nbsupport.plumbing.files import atomic, digest
from nbsupport.plumbing.loops import Progress
from nbsupport.recombine import Recombination, RecombinedDataset
from nbsupport.store import SceneStore
from nbsupport.train.photo_cache import photo_batches

_UNLABELLED = "unlabelled"
_STORED = ("originals", "cutouts", "masks", "backgrounds")


def run_predict(arguments: argparse.Namespace) -> None:
    out = arguments.out.expanduser()
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise InputError(f"--out is {out}, but should be a file that ends in .csv.")
    if out.exists() and not _receipt(out).exists():
        raise InputError(f"{out} would be lost: it is no unedited prediction. Give another --out, or remove it.")
    photos = unlabelled_photos(arguments.photos.expanduser())
    model = flagged_model(arguments.model, arguments).to(pick_device(arguments.device))
    table = predict(model, photos, arguments.batch_size)
    if table.empty:
        raise InputError(f"No photo in {printable(arguments.photos)} can be read, so {out} is not written.")
    write_table(out, table)
    with suppress(InputError), atomic(_receipt(out)) as receipt:
        receipt.touch()
    for index in range(len(photos)):
        if index not in table.index:
            print(f"Unreadable, and left out: {printable(photos.keys[index])}")
    print(f"The labels of {len(table):,} of {len(photos):,} photos are in {out}")
    _print_accuracy(table, photos, model.classes)


def _print_accuracy(table: pd.DataFrame, photos: Photos, classes: list[str]) -> None:
    """Scores the photos that have a label, or lie in a folder, which is named like one of the model's classes."""
    root = photos.root.resolve()
    folders = [(root / photos.keys[index]).parent.name for index in table.index]
    names = folders if photos.classes == [_UNLABELLED] else [photos.class_of(index) for index in table.index]
    distinct = sorted(set(names))
    outputs = dict(zip(distinct, find_outputs(distinct, classes), strict=True))
    truth = {name: classes[output] for name, output in outputs.items() if output is not None}
    known = table.assign(truth=[truth.get(name) for name in names]).dropna(subset="truth")
    if len(known):
        is_right = known.label == known.truth
        print(f"Accuracy on the {len(known):,} photos whose class is given: {is_right.mean():.1%}")
        for name, of_class in is_right.groupby(known.truth):
            print(f"  {name}: {of_class.mean():.1%} of {len(of_class):,}")


def _receipt(file: Path) -> Path:
    """Returns the file in the user's cache that exists if this command wrote just these bytes to just this path."""
    checksums = file_checksums(file.parent, [file.name])
    return user_cache_path("nbsupport") / "predictions" / digest([str(file.resolve()), checksums])


def unlabelled_photos(path: Path) -> Photos:
    """Returns one photo, or those in a folder or archive at any depth. Anything else is left to :func:`open_photos`."""
    if not path.exists():
        raise InputError(f"There is no {printable(path)}.")
    path = unpacked(path) if is_archive(path) else path
    root, files = (path, files_under(path)) if path.is_dir() else (path.parent, [path.name])
    keys = [file for file in files if is_photo(file)]
    if not keys:
        return open_photos(path, None)
    if others := [printable(file) for file in files if not is_photo(file)]:
        print(f"Passed over, since their endings are not those of photos: {some(others)}.")
    photos = Photos(root, None, [_UNLABELLED], keys, [0] * len(keys))
    check_one_scale([photos])
    return photos


@torch.no_grad()
def predict(model: Classifier, photos: Photos, batch_size: int = 32) -> pd.DataFrame:
    """Returns the ``path``, likeliest ``label`` and its ``probability`` of each readable photo, by its index."""
    model.check_trained()
    batch_size = checked("batch_size", batch_size, BatchSize)
    indices = photos.reading_order(range(len(photos)))
    batches = photo_batches(photos, model.preprocessing, batch_size, pick_workers(model.device), indices)
    rows = {}
    with Progress("Predicting", len(photos), "photos") as progress:
        for batch in batches:
            logits = model(batch.images.to(model.device) / 255)
            if logits.shape[1] != len(model.classes) or logits.isnan().any():
                raise InputError(f"{model.source['name']} should give {len(model.classes)} logits, none of them NaN.")
            probabilities, outputs = logits.softmax(1).max(1)
            for index, output, probability in zip(batch.indices.tolist(), outputs, probabilities, strict=True):
                rows[index] = printable(photos.keys[index]), model.classes[output], round(float(probability), 6)
            progress.update(len(logits))
    return pd.DataFrame.from_dict(rows, orient="index", columns=["path", "label", "probability"]).sort_index()


# Exports


def run_export(arguments: argparse.Namespace) -> None:
    out = arguments.out.expanduser()
    is_store = (Path(arguments.source).expanduser() / "manifest.json").is_file()
    default = "images" if is_store else "onnx" if out.suffix == ".onnx" else "timm"
    formats = arguments.format or [default]
    if wrong := [name for name in formats if (name in ("timm", "onnx")) == is_store]:
        raise InputError(f"{arguments.source} is {'a' if is_store else 'no'} store, so it gives no {some(wrong)}.")
    formats = list(dict.fromkeys(part for name in formats for part in (_STORED if name == "images" else [name])))
    export = _export_store if is_store else _export_model
    export(formats, out, arguments)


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


# A store as image folders


def _export_store(formats: Sequence[str], out: Path, arguments: argparse.Namespace) -> None:
    """Writes a folder for each format. It holds a folder for each class, and a list of the pictures."""
    store = SceneStore(arguments.source)
    store.check_finished()
    given = {name: vars(arguments)[name] for name in ("size", "draws", "seed") if vars(arguments)[name] is not None}
    scenes = len(store.with_cutouts())
    counts = {}
    with _adding(out, formats) as staging:
        for kind in formats:
            pictures = _recombined(store, **given) if kind == "recombined" else _stored(store, kind)
            total = scenes * given.get("draws", 1) if kind == "recombined" else scenes
            rows = []
            with Progress(f"Writing {kind}", total, "pictures") as progress:
                for picture, row in pictures:
                    path = staging / kind / row["path"]
                    path.parent.mkdir(parents=True, exist_ok=True)
                    if isinstance(picture, Image.Image):
                        picture.save(path)
                    else:
                        path.write_bytes(picture)
                    rows.append(row)
                    progress.update()
            write_table(staging / kind / "pictures.csv", pd.DataFrame(rows))
            counts[kind] = len(rows)
    for kind, count in counts.items():
        print(f"{count:,} pictures are in {out / kind}")
    if misses := len(store) - scenes:
        print(f"Left out, since they have no cut-out: {misses:,} of {len(store):,} photos.")


def _stored(store: SceneStore, kind: str) -> Iterator[tuple[Any, dict[str, str]]]:
    """Yields a picture and its row for each scene with a cut-out. A JPEG comes as bytes, and is not encoded again."""
    names = _file_names(store)
    for index in store.with_cutouts().tolist():
        scene: Any = store[index]
        if kind == "cutouts":
            picture, ending = scene.cutout, ".png"
        elif kind == "masks":
            picture, ending = Image.fromarray(scene.mask).convert("L"), ".png"
        else:
            picture, ending = store.stored_bytes(kind.removesuffix("s"), index), ".jpg"
        yield picture, {"path": names[index] + ending, "label": store.classes[scene.label], "photo": scene.key}


def _recombined(store: SceneStore, size: int = 224, draws: int = 1, seed: int = 0) -> Iterator[tuple[Any, dict]]:
    """Yields each cut-out on ``draws`` backgrounds, with its row."""
    draws = checked("draws", draws, Draws)
    always = Recombination(originals=0, misses="drop", order="crop_paste")  # so that no crop cuts the object off
    samples = RecombinedDataset(store, always, size=size, crop="centre", seed=seed)
    names = _file_names(store)
    for index in range(len(samples)):
        for draw in range(draws):
            sample = samples.sample(index, draw)
            row = {"path": f"{names[sample.plan.scene]}-{draw}.png", "label": store.classes[sample.label]}
            row |= {"photo": store[sample.plan.scene].key, "background": store[sample.plan.background].key}
            yield Image.fromarray(sample.image.permute(1, 2, 0).numpy()), row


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


# A model for timm or ONNX


def _export_model(formats: Sequence[str], out: Path, arguments: argparse.Namespace) -> None:
    """Writes the files, and keeps them only if they give the model's logits on a test photo."""
    folder, onnx_name = (out.parent, out.name) if out.suffix == ".onnx" else (out, "model.onnx")
    files = {"timm": ["config.json", "model.safetensors"], "onnx": [onnx_name]}
    photo = Image.fromarray(data.chelsea())
    differences = {}
    with _adding(folder, [file for kind in formats for file in files[kind]]) as staging:
        model = flagged_model(arguments.source, arguments)
        model.check_trained()
        ours = _logits(model, photo)
        for kind in formats:
            if kind == "timm":
                _write_timm_folder(model, staging)
                theirs = _logits(load_classifier(staging), photo)
                what, tolerance = f"The timm folder {folder}", 1e-4
            else:
                session = _write_onnx(model, staging / onnx_name)
                (theirs,) = session.run(["logits"], {"photos": np.asarray(photo)[None]})
                del session  # Windows cannot move an open file
                what, tolerance = str(folder / onnx_name), 0.02  # a few pixels are rounded the other way
            differences[what] = difference = float(np.abs(theirs - ours).max())
            if not difference <= tolerance * np.abs(ours).max(initial=0.1):
                name = model.source["name"]
                raise InputError(
                    f"Exported, {name} gives logits that differ by {difference:.2g}, so nothing is written."
                )
    for what, difference in differences.items():
        print(f"{what} is written. On a test photo, its logits differ from the model's by at most {difference:.2g}.")


@torch.no_grad()
def _logits(model: Classifier, photo: Image.Image) -> np.ndarray:
    return model(model.preprocessing(photo)[None] / 255).numpy()


def _write_timm_folder(model: Classifier, folder: Path) -> None:
    """Writes what ``timm.create_model("local-dir:<folder>", pretrained=True)`` loads."""
    name, preprocessing = model.source["name"], model.preprocessing
    if model.source["library"] != "timm" or name.startswith("small_") or "norm_eps" in model.source["arguments"]:
        raise InputError(f"timm cannot build this {name} by itself. Export it with --format onnx.")
    if model.network.num_classes != len(model.classes):
        raise InputError(
            f"{name} has one output for two classes, so in timm its likeliest class would always be the first. "
            "Export it with --format onnx, which gives two."
        )
    arguments = without_files(model.source["arguments"])
    channels = arguments.get("in_chans", 3)
    published: Any = model.network.pretrained_cfg
    crop_fraction = preprocessing.crop_fraction
    if int(preprocessing.size / crop_fraction) < preprocessing.resize:  # timm allows for no rounding error
        crop_fraction -= 1e-9
    config = {
        "architecture": name,
        "num_classes": arguments.pop("num_classes"),
        "label_names": model.classes,
        "model_args": arguments,
        "pretrained_cfg": {
            "input_size": [channels, preprocessing.size, preprocessing.size],
            "crop_pct": crop_fraction,
            "crop_mode": "squash" if preprocessing.squash else "center",
            "interpolation": preprocessing.interpolation,
            "mean": preprocessing.mean[:channels],
            "std": preprocessing.std[:channels],
            **{key: published.get(key) for key in ("fixed_input_size", "first_conv", "classifier")},
        },
    }
    (folder / "config.json").write_text(json.dumps(config, indent=1) + "\n", encoding="utf-8")
    weights = {key: tensor.contiguous().clone() for key, tensor in model.network.state_dict().items()}
    (folder / "model.safetensors").write_bytes(save(weights))


_OPSET = 18  # the first whose Resize can antialias
_AS_PILLOW = {
    "bilinear": 'mode = "linear", antialias = 1, exclude_outside = 1',
    "bicubic": 'mode = "cubic", antialias = 1, exclude_outside = 1, cubic_coeff_a = -0.5',
}

# Preprocessing.crop in ONNX's text format. Pillow resizes across and then down, and rounds to bytes after each.
_CROP = """
<ir_version: {ir_version}, opset_import: ["" : {opset}]>
crop (uint8[batch, height, width, 3] photos) => (float[batch, 3, {size}, {size}] crops)
<int64[1] resize = {{{resize}}}, int64[1] size = {{{size}}}, int64[2] side_axes = {{2, 3}},
 float black = {{0}}, float white = {{255}}, float half = {{0.5}}>
{{
    planes = Transpose <perm = [0, 3, 1, 2]> (photos)
    pixels = Cast <to = 1> (planes)
    sides = Shape <start = 2> (pixels)
    short_side = ReduceMin (sides)
    stretched = Mul (sides, resize)
    new_sides = Div (stretched, {divisor})
    new_height, new_width = Split <num_outputs = 2> (new_sides)

    across = Resize <axes = [3], {resampling}> (pixels, , , new_width)
    across_rounded = Round (across)
    across_bytes = Clip (across_rounded, black, white)
    down = Resize <axes = [2], {resampling}> (across_bytes, , , new_height)
    down_rounded = Round (down)
    resized = Clip (down_rounded, black, white)

    spare = Sub (new_sides, size)
    spare_float = Cast <to = 1> (spare)
    margin = Mul (spare_float, half)
    margin_rounded = Round (margin)
    starts = Cast <to = 7> (margin_rounded)
    ends = Add (starts, size)
    centre = Slice (resized, starts, ends, side_axes)
    crops = Div (centre, white)
}}
"""


def _write_onnx(model: Classifier, path: Path) -> Any:
    """Writes a file that resizes, crops and normalises by itself, and returns a session that runs it.

    It takes ``photos``, RGB as uint8 [B, H, W, 3] of any size, and gives ``logits``. Its metadata has the ``classes``.
    """
    onnx, runtime, _ = (from_extra(name, "onnx", "ONNX") for name in ("onnx", "onnxruntime", "onnxscript"))
    preprocessing = model.preprocessing
    if preprocessing.interpolation not in _AS_PILLOW:
        raise InputError(f"ONNX lacks Pillow's {preprocessing.interpolation}. Give --interpolation bicubic.")
    try:
        program: Any = torch.onnx.export(
            model,
            (torch.zeros(2, 3, preprocessing.size, preprocessing.size),),
            input_names=["images"],
            output_names=["logits"],
            dynamic_shapes=[{0: "batch"}],
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(f"PyTorch cannot export {model.source['name']} to ONNX: {cause}") from error
    network = program.model_proto
    crop_text = _CROP.format(
        ir_version=network.ir_version,
        opset=_OPSET,
        size=preprocessing.size,
        resize=preprocessing.resize,
        divisor="sides" if preprocessing.squash else "short_side",
        resampling=_AS_PILLOW[preprocessing.interpolation],
    )
    crop = onnx.compose.add_prefix(onnx.parser.parse_model(crop_text), "crop/", rename_inputs=False)
    whole = onnx.compose.merge_models(crop, network, io_map=[("crop/crops", "images")])
    onnx.helper.set_model_props(whole, {"classes": json.dumps(model.classes)})
    onnx.save(whole, path, format="protobuf")
    return runtime.InferenceSession(path, providers=["CPUExecutionProvider"])
