"""What training leaves behind: each run's record, and the experiments that name the runs which a notebook compared.

A record holds the run's resolved settings, versions, and metrics per epoch. Later notebooks find runs by experiment.
"""

import json
import math
import os
import platform
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy
from numpy.typing import ArrayLike

from nbsupport.plumbing import reuse
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike, atomic, read_document, write_document
from nbsupport.runs.parameters import experiment_path

VERSION = 1
NAME = "record.json"
SCORES = "scores.json"
SCORES_VERSION = 2
EXPERIMENT_VERSION = 1
_PACKAGES = ("torch", "torchvision", "timm", "numpy", "pillow", "simplejpeg", "opencv-python-headless")


@dataclass(frozen=True)
class Run:
    """A run's folder and record. ``load_classifier(run.folder)`` gives its model."""

    folder: Path
    settings: dict[str, Any] = field(repr=False)  # all that decides the result
    environments: list[dict[str, Any]] = field(repr=False)  # versions and hardware, at each start
    epochs: list[dict[str, float]] = field(repr=False)
    finished: bool
    data: str = field(default="", compare=False, repr=False)  # what its experiment calls the photos

    @classmethod
    def open(cls, folder: PathLike) -> "Run":
        """Returns the run whose record lies in the folder."""
        path = Path(folder) / NAME
        if not path.is_file():
            raise InputError(f"There is no run record at {path}. 03_imagenet_training makes one.")
        record = read_document(path, "run_record", VERSION)
        return cls(Path(folder), record["settings"], record["environments"], record["epochs"], record["finished"])

    @property
    def model_name(self) -> str:
        """The name of the model, or of an LLB model's backbone."""
        return self.settings.get("backbone") or self.settings["model"]["source"]["name"]

    @property
    def history(self) -> pd.DataFrame:
        return pd.DataFrame(self.epochs)

    @property
    def accuracy(self) -> float:
        """Top-1 after the last epoch. The best epoch would be a choice made on the split that is reported."""
        if not self.finished:
            raise InputError(f"The run in {self.folder} is unfinished. Rerun its notebook to continue it.")
        return self.epochs[-1]["accuracy"]

    def kept_scores(self) -> dict[str, Any]:
        """Returns what ``scores.json`` holds. A file may lack all but the ``scores``."""
        kept: dict[str, Any] = {"scores": {}, "notes": {}, "measured_on": {}, "earlier": []}
        path = self.folder / SCORES
        if path.exists():
            kept.update(read_document(path, "run_scores", SCORES_VERSION))
        return kept

    @property
    def scores(self) -> dict[str, float | None]:
        """The last epoch's metrics, and what later notebooks measured of the model. None is undefined."""
        if not self.finished:
            return {}
        return self.epochs[-1] | self.kept_scores()["scores"]


def add_scores(
    run: Run,
    scores: Mapping[str, float],
    notes: Mapping[str, str] | None = None,
    measured_on: Mapping[str, Mapping[str, Any]] | None = None,
    outdated: Sequence[str] = (),
) -> None:
    """Keeps measures of the trained model beside its record, for the report. A note warns against reading one.

    The scores that these replace, and the ``outdated`` ones, move to the file's list of ``earlier`` scores.
    """
    kept = run.kept_scores()
    values = {name: None if math.isnan(value) else float(value) for name, value in scores.items()}
    measured_on = measured_on or {}
    replaced = [name for name in kept["scores"] if name in values or name in outdated]
    for name in replaced:
        earlier = {
            "score": name,
            "value": kept["scores"].pop(name),
            "note": kept["notes"].pop(name, ""),
            "measured_on": kept["measured_on"].pop(name, None),
        }
        same_value = name in values and earlier["value"] == values[name]
        unchanged = same_value and earlier["measured_on"] == measured_on.get(name)
        if not unchanged and earlier not in kept["earlier"]:
            kept["earlier"].append(earlier)
    kept["scores"].update(values)
    kept["notes"].update(notes or {})
    kept["measured_on"].update(measured_on)
    write_document(run.folder / SCORES, "run_scores", SCORES_VERSION, kept)


def write_record(run: Run) -> None:
    """Writes what :meth:`Run.open` reads."""
    content = {name: getattr(run, name) for name in ("finished", "settings", "environments", "epochs")}
    write_document(run.folder / NAME, "run_record", VERSION, content)


def versions() -> dict[str, str]:
    """Returns the versions of Python, the system, this package with its commit, and the libraries that it rests on."""
    libraries = {name: version(name) for name in _PACKAGES}
    return {"python": platform.python_version(), "platform": platform.platform(), **reuse.provenance(), **libraries}


def accuracy_table(arms: Mapping[str, Sequence[Run]], intervals: bool = False) -> pd.DataFrame:
    """Returns a row per arm, in percent: mean and standard deviation over seeds, and the gain over the first arm.

    ``intervals`` adds the number of ``photos`` that were scored, and the 95% interval for their choice and for the
    luck of several seeds, from ``accuracy_low`` to ``accuracy_high``.
    """
    rows: list[dict[str, float]] = []
    for runs in arms.values():
        scores = pd.Series([run.accuracy for run in runs], dtype=float)
        accuracy = scores.mean(skipna=False)
        photos = min(int(run.epochs[-1]["evaluated"]) for run in runs)
        low, high = _exact_interval(accuracy, photos)
        low, high = with_seeds(accuracy, low, high, scores)
        first_arm = rows[0]["accuracy"] if rows else 100 * accuracy
        row = {
            "seeds": len(runs),
            "accuracy": 100 * accuracy,
            "std": 100 * scores.std(skipna=False),
            "gain": 100 * accuracy - first_arm,
            "accuracy_low": 100 * np.maximum(low, 0),
            "accuracy_high": 100 * np.minimum(high, 1),
            "photos": photos,
        }
        rows.append(row)
    table = pd.DataFrame(rows, index=list(arms))
    return table if intervals else table.filter(["seeds", "accuracy", "std", "gain"])


def with_seeds(mean: float, low: float, high: float, by_seed: ArrayLike) -> tuple[float, float]:
    """Returns a mean's 95% interval for the choice of photos, widened by Student's interval over its seeds.

    The two are independent, so their margins add as squares. One seed tells nothing of others, and widens nothing.
    """
    values = np.asarray(by_seed, float)
    if len(values) < 2:
        return low, high
    margin = scipy.stats.t.ppf(0.975, len(values) - 1) * values.std(ddof=1) / math.sqrt(len(values))
    return mean - math.hypot(mean - low, margin), mean + math.hypot(high - mean, margin)


def _exact_interval(accuracy: float, photos: int) -> tuple[float, float]:
    """Returns Clopper and Pearson's 95% interval. A mean over seeds varies no more than one seed's accuracy does."""
    right = accuracy * photos
    wrong = (1 - accuracy) * photos
    low = 0 if right == 0 else scipy.stats.beta.ppf(0.025, right, wrong + 1)
    high = 1 if wrong == 0 else scipy.stats.beta.ppf(0.975, right + 1, wrong)
    return low, high


def save_experiment(output_dir: PathLike, name: str, arms: Mapping[str, Sequence[Run]], data: str = "") -> None:
    """Notes each arm's runs under the experiment's name. Earlier runs stay where they are.

    ``data`` is what the report calls the photos. Paths are kept relative, so that the output folder can be moved.
    An experiment of that name on other photos is kept under another name.
    """
    path = experiment_path(output_dir, name)
    with suppress(InputError):  # there is none, or it cannot be read
        earlier = read_document(path, "experiment", EXPERIMENT_VERSION).get("data")
        if earlier and data and earlier != data:
            words = "-".join(re.findall(r"\w+", earlier))[:40]
            kept = path.replace(path.with_stem(f"{name}-on-{words}"))
            reuse.say(f"The experiment {name!r} is now on {data}. The earlier one, on {earlier}, is now {kept.stem!r}.")
    folders = {}
    for arm, runs in arms.items():
        folders[arm] = [Path(os.path.relpath(run.folder, output_dir)).as_posix() for run in runs]
    write_document(experiment_path(output_dir, name), "experiment", EXPERIMENT_VERSION, {"arms": folders, "data": data})


def load_experiment(
    output_dir: PathLike, name: str, made_by: str = "03_imagenet_training", arms: Sequence[str] = ()
) -> dict[str, list[Run]]:
    """Returns each arm's runs, one per seed. It is an error if one of ``arms`` is not among them."""
    path = experiment_path(output_dir, name)
    if not path.is_file():
        raise InputError(f"There is no experiment {name!r} in {output_dir}. Run {made_by} with that output_dir first.")
    experiment = read_document(path, "experiment", EXPERIMENT_VERSION)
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


def copy_records(output_dir: PathLike, target: PathLike) -> None:
    """Copies all that the report reads of the experiments, and no weights: small enough to share or to commit."""
    out = Path(output_dir)
    files = []
    for experiment in _experiment_files(out):
        files.append(experiment)
        arms = load_experiment(experiment.parents[1], experiment.stem)
        for run in chain.from_iterable(arms.values()):
            names = (NAME, SCORES, reuse.NAME)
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
