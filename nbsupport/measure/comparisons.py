"""Run records as tables: mean and deviation over seeds, differences with intervals, ours beside the published."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.resources import files
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from nbsupport.measure.bias.kept_scores import Basis, Fingerprints, condition_digest, is_outdated, score_bases
from nbsupport.measure.bias.studies import default_measures
from nbsupport.measure.paper_runs import IMAGENET, TINY_IMAGENET, departure, is_about, paper_setups
from nbsupport.photos.names import class_name
from nbsupport.plumbing.errors import InputError, some
from nbsupport.plumbing.files import PathLike
from nbsupport.plumbing.texts import parse_yaml
from nbsupport.runs.experiments import find_experiments
from nbsupport.runs.records import Run, with_seeds
from nbsupport.store import SceneStore

Experiments = Mapping[str, Mapping[str, Sequence[Run]]]
Address = tuple[str, str, str]  # experiment, arm, score
Place = tuple[str, str]  # row, column

_STORE_COUNTS = ("photos", "cut_out")  # their address is a folder, a split and one of these
_STORE_DATA = {"imagenet": IMAGENET, "tiny-imagenet-200": TINY_IMAGENET}  # by that folder
_SETUPS = paper_setups()
_RATIOS = {measure.name for measure in default_measures().values() if measure.unit == "ratio"}
_FIELDS = ("{row}", "{column}")  # in a user's own table, any other braces are part of a name


@dataclass(frozen=True)
class Layout:
    """An entry of ``published.yaml``, which explains the fields."""

    title: str
    cell: list[str]
    columns: list[str]
    rows: dict[str, list[Any]]
    preset: str = ""
    keys: dict[str, str] = field(default_factory=dict)
    against: Literal["first_column", "first_row", "previous_row", "nothing"] = "first_column"

    def places(self) -> list[Place]:
        """Returns the row and column of every cell, row by row."""
        return list(product(self.rows, self.columns))

    def address(self, row: str, column: str) -> Address:
        """Returns the experiment, the arm and the score that fill a cell."""
        parts = []
        for part in self.cell:
            if self.preset or part in _FIELDS:
                part = part.format(row=self.keys.get(row, row), column=self.keys.get(column, column))
            parts.append(part)
        experiment, arm, score = parts
        return experiment, arm, score

    def baseline(self, row: str, column: str) -> Place | None:
        """Returns the cell that this one is compared with, or None if there is none."""
        rows = list(self.rows)
        baselines = {
            "first_column": (row, self.columns[0]),
            "first_row": (rows[0], column),
            "previous_row": (rows[max(rows.index(row) - 1, 0)], column),
            "nothing": None,
        }
        baseline = baselines[self.against]
        return None if baseline == (row, column) else baseline

    def published(self, row: str, column: str) -> tuple[float, float]:
        """Returns the paper's mean and standard deviation for a cell. What it does not give is NaN."""
        entries = self.rows[row]
        position = self.columns.index(column)
        if position >= len(entries) or not entries[position]:
            return np.nan, np.nan
        mean, _, std = str(entries[position]).partition("±")
        return float(mean), float(std or "nan")


@dataclass(frozen=True)
class Table:
    """``cells`` has a row per cell of the table. ``preset`` makes its runs, and is empty if it is in no paper."""

    name: str
    title: str
    preset: str
    setups: list[str]  # what our runs were
    cells: pd.DataFrame = field(repr=False)
    left_out: dict[str, str] = field(default_factory=dict)  # experiments that have a paper's name, and why no cell

    @property
    def done(self) -> int:
        """How many cells have a result of ours."""
        return int((self.cells.seeds > 0).sum())


@dataclass(frozen=True)
class _Unit:
    """How a score is shown: in the papers' unit, which is the score times ``factor``."""

    factor: float
    digits: int


_PERCENT = _Unit(factor=100, digits=1)
_FINE_PERCENT = _Unit(factor=100, digits=2)
_RATIO = _Unit(factor=1, digits=2)
_MILLIONS = _Unit(factor=1e-6, digits=2)


@dataclass(frozen=True)
class _Scores:
    """What our runs hold for one cell."""

    by_seed: pd.Series  # in the papers' unit
    unit: _Unit
    runs: Sequence[Run] = ()
    bases: Sequence[tuple[Run, Basis | None]] = ()  # each run that has the score, with what it was measured on
    note: str = ""
    photo_error: float = np.nan  # the mean's standard error for the choice of photos, if the records tell it


def paper_layouts() -> dict[str, Layout]:
    """Returns the layouts of the two papers' tables, by name."""
    text = files(__package__).joinpath("published.yaml").read_text(encoding="utf-8")
    return {name: Layout(**entry) for name, entry in parse_yaml(text, "published.yaml").items()}


def result_tables(output_dir: PathLike) -> list[Table]:
    """Returns a table for each experiment that the papers' tables do not show, and then all of those, run or not."""
    out = Path(output_dir)
    experiments = find_experiments(out)
    fingerprints: Fingerprints = {}
    papers = []
    shown = set()
    for name, layout in paper_layouts().items():
        ours, taken, left_out = _papers_scores(layout, experiments, out)
        papers.append(replace(_table(name, layout, ours, fingerprints), left_out=left_out))
        shown |= taken
    for table in papers:
        shown -= table.left_out.keys()
    own = []
    for name, arms in experiments.items():
        if name not in shown:
            layout = _users_layout(name, arms)
            addresses = {place: layout.address(*place) for place in layout.places()}
            ours = {place: _read_scores(arms[arm], score) for place, (_, arm, score) in addresses.items()}
            own.append(_table(f"ours-{name}", layout, ours, fingerprints))
    return own + papers


def _papers_scores(
    layout: Layout, experiments: Experiments, out: Path
) -> tuple[dict[Place, _Scores], set[str], dict[str, str]]:
    """Returns our scores for each cell, the experiments that gave any, and why others of the same names gave none."""
    ours = {}
    taken = set()
    left_out = {}
    for place in layout.places():
        wanted, arm, score = layout.address(*place)
        if score in _STORE_COUNTS:
            ours[place] = _Scores(_store_count(out, folder=wanted, split=arm, count=score), _Unit(factor=1, digits=0))
            continue
        ours[place] = _read_scores([], score)
        for name in _named(wanted, experiments):
            scores = _read_scores(experiments[name].get(arm, []), score)
            if reason := _why_not_the_papers(scores, wanted, arm, experiments):
                left_out[name] = reason
            elif len(scores.by_seed) and not len(ours[place].by_seed):
                ours[place] = scores
                taken.add(name)
    return ours, taken, left_out


def _named(wanted: str, experiments: Experiments) -> list[str]:
    """Returns the experiments of that name, in whichever folder."""
    return [name for name in experiments if name.rpartition("/")[2] == wanted]


def _why_not_the_papers(scores: _Scores, experiment: str, arm: str, experiments: Experiments) -> str:
    """Returns why the scores may not stand beside the published one, or nothing."""
    setup = _SETUPS[experiment]
    for _, basis in scores.bases:
        if basis and basis.store and not is_about(basis.photos, setup.data.val):
            return f"it was audited on {basis.photos:,} photos, and {setup.data.name} has {setup.data.val:,}"
    for run in scores.runs:
        if reason := departure(run, arm, setup):
            return reason
    if setup.pretraining and scores.runs:
        pretraining = _SETUPS[setup.pretraining]
        runs = [run for name in _named(setup.pretraining, experiments) for run in experiments[name].get(arm, [])]
        if all(not run.finished or departure(run, arm, pretraining) for run in runs):
            return f"{setup.pretraining}, which it starts from, is not here as the paper trained it"
    return ""


def _users_layout(name: str, arms: Mapping[str, Sequence[Run]]) -> Layout:
    """Returns a layout with the main scores that every arm has, and those of the user's own conditions."""
    wanted = ["accuracy", "backbone_accuracy"]
    wanted += [measure.name for measure in default_measures().values() if measure.compares_runs]
    scores_of_arms = []
    for runs in arms.values():
        bases: dict[str, Basis | None] = {}
        for run in runs:
            bases.update(score_bases(run))
        wanted += [score for score, basis in bases.items() if condition_digest(basis) and score not in wanted]
        of_branches = [score for score in bases if score.endswith("/accuracy")]
        wanted += [score for score in of_branches[1:] if score not in wanted]  # the first is the run's accuracy
        scores_of_arms.append(set(bases))
    scores = [score for score in wanted if all(score in held for held in scores_of_arms)] or ["accuracy"]
    if len(arms) <= 2:
        return Layout(name, cell=[name, "{column}", "{row}"], columns=list(arms), rows={score: [] for score in scores})
    rows: dict[str, list[Any]] = {arm: [] for arm in arms}
    return Layout(name, cell=[name, "{row}", "{column}"], columns=scores, rows=rows, against="first_row")


def _table(name: str, layout: Layout, ours: Mapping[Place, _Scores], fingerprints: Fingerprints) -> Table:
    cells = [_cell(layout, place, ours, fingerprints) for place in layout.places()]
    return Table(name, layout.title, layout.preset, _setups(list(ours.values())), pd.DataFrame(cells))


def _cell(layout: Layout, place: Place, ours: Mapping[Place, _Scores], fingerprints: Fingerprints) -> dict[str, Any]:
    """Returns one row of a table's ``cells``."""
    row, column = place
    scores = ours[place]
    published, published_std = layout.published(row, column)
    baseline_place = layout.baseline(row, column)
    if baseline_place:
        baseline = ours[baseline_place]
        published_baseline, _ = layout.published(*baseline_place)
    else:
        baseline = _Scores(pd.Series(dtype=float), scores.unit)
        published_baseline = np.nan
    difference = seed_difference(scores.by_seed, baseline.by_seed, np.hypot(scores.photo_error, baseline.photo_error))
    measured_on = dict.fromkeys(str(basis) for _, basis in scores.bases if basis)
    return {
        "row": row,
        "column": column,
        "data": " or ".join(dict.fromkeys(_describe_data(run) for run in scores.runs)),
        "backbone": " or ".join(dict.fromkeys(_describe_backbone(run) for run in scores.runs)),
        "seeds": len(scores.by_seed),
        "mean": scores.by_seed.mean(skipna=False),
        "std": scores.by_seed.std(skipna=False),
        "compared": baseline_place is not None,
        "difference": difference["difference"],
        "low": difference["low"],
        "high": difference["high"],
        "published": published,
        "published_std": published_std,
        "published_difference": published - published_baseline,
        "digits": scores.unit.digits,
        "note": scores.note,
        "measured_on": " or ".join(measured_on),
        "caution": _caution(scores, baseline, fingerprints),
    }


def _read_scores(runs: Sequence[Run], score: str) -> _Scores:
    """Returns what the runs hold of a score."""
    scored_runs = [run for run in runs if score in run.scores]
    bases = [(run, score_bases(run)[score]) for run in scored_runs]
    is_of_own_condition = any(condition_digest(basis) for _, basis in bases)
    # The name of a user's condition is any text, so nothing can be read from it.
    unit = _PERCENT if is_of_own_condition else _unit(score)
    by_seed = pd.Series({run.settings["seed"]: run.scores[score] for run in scored_runs}, dtype=float)
    notes = [run.kept_scores()["notes"].get(score) for run in runs]
    return _Scores(
        by_seed=by_seed * unit.factor,
        unit=unit,
        runs=scored_runs,
        bases=[] if unit is _MILLIONS else bases,  # a count of parameters takes no photos
        note=next(filter(None, notes), ""),
        photo_error=unit.factor * _photo_error(bases, score) if bases else np.nan,
    )


def _photo_error(bases: Sequence[tuple[Run, Basis | None]], score: str) -> float:
    """Returns how far the choice of photos moves a mean score, as a standard error. NaN is for any but a count."""
    if score == "background_gap":
        shares = ["accuracy_same", "accuracy_all"]
    elif score.startswith("drop_"):
        shares = ["accuracy_all", score.replace("drop_", "accuracy_", 1)]
    elif re.fullmatch(r"accuracy(_.*)?|.*[/_](accuracy|real)", score):
        shares = [score]
    else:
        return np.nan
    photos = min(basis.photos if basis else run.epochs[-1]["evaluated"] for run, basis in bases)
    means = pd.DataFrame([run.scores for run, _ in bases], columns=shares, dtype=float).mean(skipna=False)
    return math.hypot(*(share_error(mean, photos) for mean in means))


def share_error(share: float, photos: float) -> float:
    """Returns the standard error of a share of photos. A right and a wrong one are added, so that it is never 0."""
    padded = (share * photos + 1) / (photos + 2)  # as Agresti and Caffo do
    return math.sqrt(padded * (1 - padded) / (photos + 2))


def _unit(score: str) -> _Unit:
    """Returns the unit of one of the package's own scores. Those of an LLB branch are named ``branch/score``."""
    if score in _RATIOS:
        return _RATIO
    if score.endswith("parameters"):
        return _MILLIONS
    is_of_llb = "/" in score or score.startswith("backbone")
    return _FINE_PERCENT if is_of_llb else _PERCENT


def _store_count(out: Path, folder: str, split: str, count: str) -> pd.Series:
    """Returns how many ``photos`` a store has, or how many are ``cut_out``. It is empty without the paper's store."""
    data_folder = out if out.resolve().name == folder else out / folder
    try:
        store = SceneStore(data_folder / "stores" / split)
        store.check_finished()
    except InputError:
        return pd.Series(dtype=float)
    data = _STORE_DATA[folder]
    has_its_photos = len(store.classes) == data.classes and is_about(len(store), getattr(data, split))
    has_its_masks = store.settings.get("imported") or store.settings.get("detector", "").startswith("grounding")
    if not (has_its_photos and has_its_masks):
        return pd.Series(dtype=float)
    return pd.Series([len(store) if count == "photos" else store.counts().done.sum()], dtype=float)


def _caution(scores: _Scores, baseline: _Scores, fingerprints: Fingerprints) -> str:
    """Returns why a cell's mean or difference may mislead, or nothing."""
    if not scores.bases:
        return ""
    cautions = []
    if any(is_outdated(basis, run, fingerprints) for run, basis in scores.bases):
        cautions.append("Outdated: the store has changed since the audit. Rerun 07_bias_studies.")
    trained_on = max(basis.trained_on if basis else 0 for _, basis in scores.bases)
    if trained_on:
        cautions.append(f"A model was trained on {trained_on:,} of the audited photos.")
    if any(basis and basis.photos == 0 for _, basis in scores.bases):
        cautions.append("No validation photo was left that the model had not trained on.")
    compared = [basis for _, basis in [*scores.bases, *baseline.bases]]
    if any(basis != compared[0] for basis in compared):
        described = list(dict.fromkeys(str(basis or "photos that were not recorded") for basis in compared))
        different = " and on ".join(described) if len(described) > 1 else f"different sets of {described[0]}"
        cautions.append(f"Not comparable: measured on {different}.")
    return " ".join(cautions)


def seed_difference(values: pd.Series, baseline: pd.Series, photo_error: float = 0) -> dict[str, float]:
    """Returns the mean difference over the seeds that both have, and its 95% interval, which takes two of them.

    ``photo_error`` is the difference's standard error for the choice of photos, which all seeds share.
    """
    seeds = values.index.intersection(baseline.index)
    paired = values[seeds] - baseline[seeds]
    mean = paired.mean(skipna=False)
    if len(paired) < 2:
        return {"difference": mean, "low": np.nan, "high": np.nan}
    low, high = with_seeds(mean, mean - 1.96 * photo_error, mean + 1.96 * photo_error, paired)
    return {"difference": mean, "low": low, "high": high}


def _setups(cells: Sequence[_Scores]) -> list[str]:
    """Returns, in words and each once, the trainings and the audits that a table's cells come from."""
    trainings = []
    audits = []
    for scores in cells:
        trainings += [_describe_training(run) for run in scores.runs]
        audits += [f"audited on {basis}" for _, basis in scores.bases if basis and basis.store]
    return list(dict.fromkeys(trainings + audits))


def _describe_training(run: Run) -> str:
    recipe = run.settings["recipe"]
    model = f"LLB on {_describe_backbone(run)}" if "branches" in run.settings else run.model_name
    photos = int(run.epochs[-1]["evaluated"])
    training = f"{model} at {recipe['size']} px, {recipe['epochs']:,} epochs"
    return f"{training}, scored on {photos:,} photos of {_describe_data(run)}"


def _describe_backbone(run: Run) -> str:
    return run.settings.get("backbone_weights") or run.model_name


def _describe_data(run: Run) -> str:
    """Returns the name of the run's photos. An experiment that was saved without one has only their classes."""
    classes = [class_name(name) for name in run.settings.get("model", {}).get("classes", [])]
    return run.data or (f"the classes {some(classes, 3)}" if classes else "unnamed data")
