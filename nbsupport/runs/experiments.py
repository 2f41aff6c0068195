"""Names the runs that a notebook compared, so that later notebooks find exactly those."""

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike, atomic, read_document, write_document
from nbsupport.plumbing.texts import check_utf8
from nbsupport.runs import records
from nbsupport.runs.records import Run

VERSION = 1
_LONGEST_NAME = 200  # in bytes


def save_experiment(output_dir: PathLike, name: str, arms: Mapping[str, Sequence[Run]]) -> None:
    """Paths are kept relative, so that the output folder can be moved. Earlier runs stay where they are."""
    folders = {arm: [Path(os.path.relpath(run.folder, output_dir)).as_posix() for run in arms[arm]] for arm in arms}
    write_document(experiment_path(output_dir, name), "experiment", VERSION, {"arms": folders})


def load_experiment(
    output_dir: PathLike, name: str, made_by: str = "03_imagenet_training", arms: Sequence[str] = ()
) -> dict[str, list[Run]]:
    """Each arm's runs, one per seed. It is an error if one of ``arms`` is not among them."""
    if not (path := experiment_path(output_dir, name)).is_file():
        raise InputError(f"There is no experiment {name!r} in {output_dir}. Run {made_by} with that output_dir first.")
    found = read_document(path, "experiment", VERSION)["arms"]
    if missing := [arm for arm in arms if arm not in found]:
        raise InputError(f"The experiment {name!r} has no arm {missing[0]!r}. Run {made_by} with it in arms.")
    return {arm: [Run.open(Path(output_dir) / folder) for folder in folders] for arm, folders in found.items()}


def find_experiments(output_dir: PathLike) -> dict[str, dict[str, list[Run]]]:
    """All experiments in the folder and in those directly under it. A name that two of them use gets its folder's."""
    paths = _experiment_files(Path(output_dir))
    uses = Counter(path.stem for path in paths)
    return {
        f"{path.parents[1].name}/" * (uses[path.stem] > 1) + path.stem: load_experiment(path.parents[1], path.stem)
        for path in paths
    }


def copy_records(output_dir: PathLike, target: PathLike) -> None:
    """Copies all that the report reads of the experiments, and no weights: small enough to share or to commit."""
    out = Path(output_dir)
    files = _experiment_files(out)
    runs = [run for arms in find_experiments(out).values() for arm in arms.values() for run in arm]
    files += [path for run in runs for name in (records.NAME, records.SCORES) if (path := run.folder / name).exists()]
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
    """Only an earlier copy may be replaced. It is known by its single line: an original is indented."""
    if not copy.exists():
        return
    if not copy.is_file() or copy.samefile(source) or not _is_one_line_of_ours(copy.read_bytes()):
        raise InputError(f"Copying the records would replace {copy}, which is no earlier copy. Choose another folder.")


def _is_one_line_of_ours(content: bytes) -> bool:
    return b'"format":"nbsupport.' in content and len(content.splitlines()) == 1


def _experiment_files(out: Path) -> list[Path]:
    return sorted([*out.glob("experiments/[!.]*.json"), *out.glob("*/experiments/[!.]*.json")])


def experiment_path(output_dir: PathLike, name: str) -> Path:
    check_utf8("An experiment's name", str(name))
    if not name or "\0" in name or len(name.encode()) > _LONGEST_NAME:
        raise InputError(
            f"An experiment's name becomes a file's, so {name!r:.80} must be 1 to {_LONGEST_NAME} bytes of text."
        )
    if "/" in name or "\\" in name or name.startswith("."):
        raise InputError(f"An experiment's name becomes a file's, so {name!r} may have no slash or leading full stop.")
    return Path(output_dir) / "experiments" / f"{name}.json"
