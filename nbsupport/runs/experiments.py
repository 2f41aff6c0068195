"""Names the runs that a notebook compared, so that later notebooks find exactly those."""

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from nbsupport.identity import reuse
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike, atomic, read_document, write_document
from nbsupport.plumbing.texts import check_utf8
from nbsupport.runs import records
from nbsupport.runs.records import Run

VERSION = 1
_LONGEST_NAME = 200  # in bytes


def save_experiment(output_dir: PathLike, name: str, arms: Mapping[str, Sequence[Run]], data: str = "") -> None:
    """Notes each arm's runs under the experiment's name. Earlier runs stay where they are.

    ``data`` is what the report calls the photos. Paths are kept relative, so that the output folder can be moved.
    """
    folders = {}
    for arm, runs in arms.items():
        folders[arm] = [Path(os.path.relpath(run.folder, output_dir)).as_posix() for run in runs]
    write_document(experiment_path(output_dir, name), "experiment", VERSION, {"arms": folders, "data": data})


def load_experiment(
    output_dir: PathLike, name: str, made_by: str = "03_imagenet_training", arms: Sequence[str] = ()
) -> dict[str, list[Run]]:
    """Returns each arm's runs, one per seed. It is an error if one of ``arms`` is not among them."""
    path = experiment_path(output_dir, name)
    if not path.is_file():
        raise InputError(f"There is no experiment {name!r} in {output_dir}. Run {made_by} with that output_dir first.")
    experiment = read_document(path, "experiment", VERSION)
    folders_by_arm = experiment["arms"]
    for arm in arms:
        if arm not in folders_by_arm:
            raise InputError(f"The experiment {name!r} has no arm {arm!r}. Run {made_by} with it in arms.")
    runs = {}
    for arm, folders in folders_by_arm.items():
        runs[arm] = [
            replace(Run.open(Path(output_dir) / folder), data=experiment.get("data", "")) for folder in folders
        ]
    return runs


def find_experiments(output_dir: PathLike) -> dict[str, dict[str, list[Run]]]:
    """Returns all experiments in the folder and in those directly under it.

    A name that occurs in two folders gets its folder's name before it.
    """
    paths = _experiment_files(Path(output_dir))
    uses = Counter(path.stem for path in paths)
    experiments = {}
    for path in paths:
        folder = path.parents[1]
        name = f"{folder.name}/{path.stem}" if uses[path.stem] > 1 else path.stem
        experiments[name] = load_experiment(folder, path.stem)
    return experiments


def run_folders(path: Path) -> list[Path]:
    """Returns the folders of the runs that an experiment's file names, and none if the path is no whole experiment."""
    if path.parent.name != "experiments":
        return []
    try:
        return [run.folder for run in _all_runs(path)]
    except InputError:
        return []


def _all_runs(path: Path) -> list[Run]:
    arms = load_experiment(path.parents[1], path.stem)
    return list(chain.from_iterable(arms.values()))


def copy_records(output_dir: PathLike, target: PathLike) -> None:
    """Copies all that the report reads of the experiments, and no weights: small enough to share or to commit."""
    out = Path(output_dir)
    files = []
    for experiment in _experiment_files(out):
        files.append(experiment)
        for run in _all_runs(experiment):
            names = (records.NAME, records.SCORES, reuse.NAME)
            files += [run.folder / name for name in names if (run.folder / name).exists()]
    copies = {}
    for path in files:
        if not path.resolve().is_relative_to(out.resolve()):
            raise InputError(f"The run {path.parent} lies outside {out}, so its record has no place in the copy.")
        copies[path] = Path(target) / path.resolve().relative_to(out.resolve())
        _check_is_a_copy(copies[path], path)
    for path, copy in copies.items():
        with atomic(copy) as temporary:
            temporary.write_text(json.dumps(json.loads(path.read_bytes()), separators=(",", ":")) + "\n")


def _check_is_a_copy(copy: Path, source: Path) -> None:
    """Refuses to replace anything but an earlier copy, which is known by its single line: an original is indented."""
    if not copy.exists():
        return
    if not copy.is_file() or copy.samefile(source) or not _is_one_line_of_ours(copy.read_bytes()):
        raise InputError(f"Copying the records would replace {copy}, which is no earlier copy. Choose another folder.")


def _is_one_line_of_ours(content: bytes) -> bool:
    return b'"format":"nbsupport.' in content and len(content.splitlines()) == 1


def _experiment_files(out: Path) -> list[Path]:
    return sorted([*out.glob("experiments/[!.]*.json"), *out.glob("*/experiments/[!.]*.json")])


def experiment_path(output_dir: PathLike, name: str) -> Path:
    """Returns the path of the experiment's file, and refuses a name that no file can have."""
    check_utf8("An experiment's name", str(name))
    if not name or "\0" in name or len(name.encode()) > _LONGEST_NAME:
        raise InputError(
            f"An experiment's name becomes a file's, so {name!r:.80} must be 1 to {_LONGEST_NAME} bytes of text."
        )
    if "/" in name or "\\" in name or name.startswith("."):
        raise InputError(f"An experiment's name becomes a file's, so {name!r} may have no slash or leading full stop.")
    return Path(output_dir) / "experiments" / f"{name}.json"
