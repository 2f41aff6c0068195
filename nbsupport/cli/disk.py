"""What a job needs on disk and what it leaves there, and a signature that changes when any of that does."""

import hashlib
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from nbsupport.cli.jobs import Job
from nbsupport.photos.builtin import BUILT_IN
from nbsupport.photos.folders import files_under
from nbsupport.photos.tabled import read_photo_table
from nbsupport.plumbing.errors import InputError
from nbsupport.runs import load_experiment, project_path, records
from nbsupport.runs.experiments import experiment_path

_PATHS = ("data", "masks", "fornet", "prompts", "class_data", "benchmarks")
_MODELS = ("model", "models", "backbone", "compare", "evidence_model")
_WRITTEN_TO = ("output_dir", "local_disk", "records")
# The backbones that 05_llb trains. A branch's file only points to them.
_BACKBONES = [f"runs/{kind}-*/model.safetensors" for kind in ("small_vit", "finetuned", "head")]


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [text for each in value for text in _texts(each)]
    return [value] if value else []


def model_names(job: Job) -> list[str]:
    return [str(text) for parameter in _MODELS for text in _texts(job[parameter])]


def needs(job: Job) -> list[Path]:
    """The user's files, and the stores and experiments of earlier jobs. Weights that are downloaded are not listed."""
    paths = [Path(str(text)).expanduser() for name in _PATHS for text in _texts(job[name])]
    paths = [path for path in paths if str(path) not in BUILT_IN or path.exists()]
    for name in model_names(job):
        kind, _, rest = name.partition(":")
        if kind == "run":
            paths.append(experiment_path(job.out, rest))
        elif kind in ("mae", "moco") or Path(name).expanduser().exists():
            paths.append(Path(rest if kind in ("mae", "moco") else name).expanduser())
    stores, experiments = _earlier(job)
    paths += [job.out / "stores" / split for split in stores]
    return paths + [experiment_path(job.out, name) for name in experiments if name]


def _earlier(job: Job) -> tuple[list[str], list[str | None]]:
    split, own = job["split"], None if job["model"] or job["models"] else job["experiment"]
    match job.notebook.stem[:2]:
        case "02":
            return ["train", *["val"] * ("position" in [*job["studies"], *job["own_studies"]])], []
        case "03":
            return ["train"], []
        case "04":
            return [], [None if job["models"] else job["pretraining"]]
        case "05":
            stores = ["train"] * ("foraug" in job["arms"]) + [split] * (len(job["arms"]) > 1)
            return stores, [job["backbone_experiment"]]
        case "06":
            return [], [own]
        case "07":
            return [split], [own]
        case "08":
            return [split] * (job.out / "stores" / split).exists(), [own]
    return [], []


def makes(job: Job) -> list[Path]:
    match job.notebook.stem[:2]:
        case "01":
            return [job.out / "stores" / split for split in job["splits"]]
        case "02":
            studies = [*job["studies"], *job["own_studies"]]
            return [experiment_path(job.out, f"{job['experiment']}-{study}") for study in studies]
        case "03" | "04" | "05":
            return [experiment_path(job.out, job["experiment"])]
        case "07":
            return [job.out / "audits" / job["experiment"] / "table.csv"]
    return []


def reads(job: Job) -> list[Path]:
    """Returns what the job needs, and any other file or folder that one of its parameters names."""
    texts = [text for name in job.defaults if name not in _WRITTEN_TO for text in _texts(job[name])]
    named = [Path(os.path.expanduser(text)) for text in texts if isinstance(text, str)]
    # A text such as "/" or "." names a folder only by chance.
    others = [path for path in named if os.path.exists(path) and not Path.cwd().is_relative_to(path.resolve())]
    if Path.cwd().name == "notebooks":  # where the kernel also looks in the folder above
        others += [project_path(path) for path in named if os.path.exists(".." / path) and path.name]
    return list(dict.fromkeys([*needs(job), *others]))


def leaves(job: Job) -> list[Path]:
    """Returns what the job makes for later jobs, and all else in its output folder that its result rests on."""
    patterns = {
        "00": ["tour"],
        "02": ["stores"],  # its arms may vary the store
        "05": _BACKBONES,
        "06": _BACKBONES,
        "08": _BACKBONES,
    }.get(job.notebook.stem[:2], [])
    if isinstance(job["data"], str) and job["data"] in BUILT_IN:
        patterns = [*patterns, "data/imagenette2-320" if job["data"] == "imagenette" else f"data/{job['data']}"]
    paths = makes(job) + sorted(path for pattern in patterns for path in job.out.glob(pattern))
    if job.notebook.stem[:2] in ("05", "07"):
        paths.append(job.out / "audits" / job["experiment"])
    if job.notebook.stem[:2] == "07":
        paths += [folder / records.SCORES for path in needs(job) for folder in _run_folders(path)]
    return paths


def signature(paths: Iterable[Path]) -> str:
    """Returns a hash that changes when a file under the paths is added, removed, written to, or made readable.

    No file is read for it but JSON, which a rerun writes anew. Unlike the time of modification, the time of a file's
    last change of status cannot be set back.
    """
    summary = hashlib.sha256()
    for file in (file for path in paths for file in _files(path)):
        with suppress(OSError):
            status = file.stat()
            marks = (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, os.access(file, os.R_OK))
            state = file.read_bytes() if file.suffix == ".json" and file.is_file() else repr(marks).encode()
            summary.update(os.fsencode(file) + state)
    return summary.hexdigest()[:16]


def _run_folders(path: Path) -> list[Path]:
    """Returns the folders of an experiment's runs, and none for any other path."""
    if path.parent.name == "experiments":
        with suppress(InputError):
            return [run.folder for runs in load_experiment(path.parents[1], path.stem).values() for run in runs]
    return []


def _files(path: Path) -> Iterator[Path]:
    for folder in _run_folders(path):
        yield folder / records.NAME
        yield from sorted(folder.rglob("*.safetensors"))
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        with suppress(InputError):  # a list of photos stands for them too; any other table is no such list
            root, splits = read_photo_table(path)
            yield from (root / key for entries in splits.values() for key, _ in entries)
    if os.path.isdir(path):
        with warnings.catch_warnings(action="ignore"):  # of links that are not followed, which the job itself gives
            names = files_under(path)
        yield from (path / name for name in names)
    else:
        yield path
