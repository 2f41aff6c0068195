"""Run records as tables: mean and deviation over seeds, differences with intervals, ours beside the published."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import scipy

from nbsupport.measure.bias.kept_scores import Basis, Fingerprints, condition_digest, is_outdated, score_bases
from nbsupport.measure.bias.studies import default_measures
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike
from nbsupport.plumbing.texts import parse_yaml
from nbsupport.runs.experiments import find_experiments
from nbsupport.runs.records import Run
from nbsupport.store import SceneStore

Experiments = Mapping[str, Mapping[str, Sequence[Run]]]
Address = tuple[str, str, str]  # experiment, arm, score
Place = tuple[str, str]  # row, column

_STORE_COUNTS = ("photos", "cut_out")  # their address is a folder, a split and one of these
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
    setups: list[str]  # what our runs were, as they need not be at the paper's scale
    cells: pd.DataFrame = field(repr=False)

    @property
    def done(self) -> int:
        """How many cells have a result of ours."""
        return int((self.cells.seeds > 0).sum())


@dataclass(frozen=True)
class _Unit:
    """How a score is shown: in the papers' unit, which is the score times ``factor``."""

    factor: float
    digits: int
    counts_photos: bool = False


_PERCENT = _Unit(factor=100, digits=1, counts_photos=True)
_FINE_PERCENT = _Unit(factor=100, digits=2, counts_photos=True)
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

    @property
    def grain(self) -> float:
        """How many points one photo adds to the score, or 0 if the score does not count photos."""
        photos = [basis.photos if basis else run.epochs[-1]["evaluated"] for run, basis in self.bases]
        fewest = min(photos, default=0)
        return 100 / fewest if fewest and self.unit.counts_photos else 0


def paper_layouts() -> dict[str, Layout]:
    """Returns the layouts of the two papers' tables, by name."""
    text = files(__package__).joinpath("published.yaml").read_text(encoding="utf-8")
    return {name: Layout(**entry) for name, entry in parse_yaml(text, "published.yaml").items()}


def result_tables(output_dir: PathLike) -> list[Table]:
    """Returns a table for each experiment that is in neither paper, and then all of the papers' tables, run or not."""
    out = Path(output_dir)
    experiments = find_experiments(out)
    papers = paper_layouts()
    in_papers = set()
    for layout in papers.values():
        for row, column in layout.places():
            experiment, _, _ = layout.address(row, column)
            in_papers.add(experiment)
    layouts = {f"ours-{name}": _users_layout(name, arms) for name, arms in experiments.items() if name not in in_papers}
    layouts.update(papers)
    fingerprints: Fingerprints = {}
    return [_table(name, layout, experiments, out, fingerprints) for name, layout in layouts.items()]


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
        scores_of_arms.append(set(bases))
    scores = [score for score in wanted if all(score in held for held in scores_of_arms)] or ["accuracy"]
    if len(arms) <= 2:
        return Layout(name, cell=[name, "{column}", "{row}"], columns=list(arms), rows={score: [] for score in scores})
    rows: dict[str, list[Any]] = {arm: [] for arm in arms}
    return Layout(name, cell=[name, "{row}", "{column}"], columns=scores, rows=rows, against="first_row")


def _table(name: str, layout: Layout, experiments: Experiments, out: Path, fingerprints: Fingerprints) -> Table:
    ratios = {measure.name for measure in default_measures().values() if measure.unit == "ratio"}
    ours = {place: _read_scores(layout.address(*place), experiments, out, ratios) for place in layout.places()}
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
    difference = seed_difference(scores.by_seed, baseline.by_seed, scores.grain)
    measured_on = dict.fromkeys(str(basis) for _, basis in scores.bases if basis)
    return {
        "row": row,
        "column": column,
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


def _read_scores(address: Address, experiments: Experiments, out: Path, ratios: set[str]) -> _Scores:
    """Returns what the runs, or the store, at a cell's address hold. ``ratios`` are not shown in percent."""
    experiment, arm, score = address
    if score in _STORE_COUNTS:
        return _Scores(_store_count(out, folder=experiment, split=arm, count=score), _Unit(factor=1, digits=0))
    runs = experiments.get(experiment, {}).get(arm, ())
    scored_runs = [run for run in runs if score in run.scores]
    bases = [(run, score_bases(run)[score]) for run in scored_runs]
    is_of_own_condition = any(condition_digest(basis) for _, basis in bases)
    # The name of a user's condition is any text, so nothing can be read from it.
    unit = _PERCENT if is_of_own_condition else _unit(score, ratios)
    by_seed = pd.Series({run.settings["seed"]: run.scores[score] for run in scored_runs}, dtype=float)
    notes = [run.kept_scores()["notes"].get(score) for run in runs]
    return _Scores(
        by_seed=by_seed * unit.factor,
        unit=unit,
        runs=runs,
        bases=[] if unit is _MILLIONS else bases,  # a count of parameters takes no photos
        note=next(filter(None, notes), ""),
    )


def _unit(score: str, ratios: set[str]) -> _Unit:
    """Returns the unit of one of the package's own scores. Those of an LLB branch are named ``branch/score``."""
    if score in ratios:
        return _RATIO
    if score.endswith("parameters"):
        return _MILLIONS
    is_of_llb = "/" in score or score.startswith("backbone")
    return _FINE_PERCENT if is_of_llb else _PERCENT


def _store_count(out: Path, folder: str, split: str, count: str) -> pd.Series:
    """Returns how many ``photos`` a store has, or how many are ``cut_out``. It is empty without the store."""
    data_folder = out if out.resolve().name == folder else out / folder
    try:
        store = SceneStore(data_folder / "stores" / split)
    except InputError:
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


def seed_difference(values: pd.Series, baseline: pd.Series, grain: float = 0) -> dict[str, float]:
    """Returns the mean difference over the seeds that both have, and Student's 95% interval, which takes two of them.

    A score that counts photos moves in steps of ``grain``, so a few seeds often agree by chance. Their deviation is
    taken to be one step at least. Where seeds agree on a score without steps, there is no interval.
    """
    seeds = values.index.intersection(baseline.index)
    paired = values[seeds] - baseline[seeds]
    mean = paired.mean(skipna=False)
    half_width = np.nan
    if len(paired) > 1 and (grain > 0 or paired.nunique() > 1):
        deviation = max(paired.std(), grain)
        half_width = scipy.stats.t.ppf(0.975, len(paired) - 1) * deviation / np.sqrt(len(paired))
    return {"difference": mean, "low": mean - half_width, "high": mean + half_width}


def _setups(cells: Sequence[_Scores]) -> list[str]:
    """Returns, in words and each once, the trainings and the audits that a table's cells come from."""
    trainings = []
    audits = []
    for scores in cells:
        if len(scores.by_seed):
            trainings += [_describe_training(run) for run in scores.runs]
        audits += [f"audited on {basis}" for _, basis in scores.bases if basis and basis.store]
    return list(dict.fromkeys(trainings + audits))


def _describe_training(run: Run) -> str:
    recipe = run.settings["recipe"]
    model = run.settings.get("model", {}).get("source", {}).get("name", "LLB")
    photos = int(run.epochs[-1]["evaluated"])
    return f"{model} at {recipe['size']} px, {recipe['epochs']:,} epochs, scored on {photos:,} photos"
