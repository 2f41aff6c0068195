"""Run records as tables: mean and deviation over seeds, differences with intervals, ours beside the published."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import scipy

from nbsupport.measure.bias.kept_scores import Basis, is_outdated, score_bases
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike
from nbsupport.plumbing.texts import parse_yaml
from nbsupport.runs.experiments import find_experiments
from nbsupport.runs.records import Run
from nbsupport.store import SceneStore

Experiments = Mapping[str, Mapping[str, Sequence[Run]]]
Bases = list[tuple[Run, Basis | None]]
Address = tuple[str, str, str]  # experiment, arm, score

_MAIN_SCORES = [
    *("accuracy", "backbone_accuracy", "accuracy_same", "accuracy_all", "background_gap", "imagenet9_gap"),
    *("counteranimal_gap", "focus_grad_cam", "focus_grad_cam_pp", "focus_integrated_gradients", "centre_bias"),
    *("centre_bias_null", "size_bias"),
]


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

    def address(self, row: str, column: str) -> Address:
        names = {"row": self.keys.get(row, row), "column": self.keys.get(column, column)}
        experiment, arm, score = (
            part.format(**names) if part in _FIELDS or self.preset else part for part in self.cell
        )
        return experiment, arm, score

    def baseline(self, row: str, column: str) -> tuple[str, str] | None:
        rows = list(self.rows)
        other = {
            "first_column": (row, self.columns[0]),
            "first_row": (rows[0], column),
            "previous_row": (rows[max(rows.index(row) - 1, 0)], column),
        }.get(self.against)
        return None if other == (row, column) else other


_FIELDS = ("{row}", "{column}")  # in a user's own table, any other braces are part of a name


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


def paper_layouts() -> dict[str, Layout]:
    entries = parse_yaml(files(__package__).joinpath("published.yaml").read_text(encoding="utf-8"), "published.yaml")
    return {name: Layout(**entry) for name, entry in entries.items()}


def result_tables(output_dir: PathLike) -> list[Table]:
    """A table for each experiment that is in neither paper, and then all of the papers' tables, run or not."""
    out = Path(output_dir)
    experiments, published = find_experiments(out), paper_layouts()
    placed = {each.address(r, c)[0] for each in published.values() for r in each.rows for c in each.columns}
    own = {f"ours-{name}": _own_layout(name, arms) for name, arms in experiments.items() if name not in placed}
    fingerprints: dict[Path, str | None] = {}
    return [_table(name, layout, experiments, out, fingerprints) for name, layout in (own | published).items()]


def _own_layout(name: str, arms: Mapping[str, Sequence[Run]]) -> Layout:
    present = [{score for run in runs for score in run.scores} for runs in arms.values()]
    scores = [score for score in _MAIN_SCORES if all(score in each for each in present)] or ["accuracy"]
    if len(arms) <= 2:
        return Layout(name, [name, "{column}", "{row}"], list(arms), {score: [] for score in scores})
    return Layout(name, [name, "{row}", "{column}"], scores, {arm: [] for arm in arms}, against="first_row")


def _table(
    name: str, layout: Layout, experiments: Experiments, out: Path, fingerprints: dict[Path, str | None]
) -> Table:
    places = [(row, column) for row in layout.rows for column in layout.columns]
    addresses = {place: layout.address(*place) for place in places}
    runs = {place: experiments.get(experiment, {}).get(arm, ()) for place, (experiment, arm, _) in addresses.items()}
    ours = {place: _values(runs[place], addresses[place], out) for place in places}
    theirs = {(row, column): _published(layout.rows[row], layout.columns.index(column)) for row, column in places}
    bases = {place: _bases(runs[place], addresses[place][2]) for place in places}
    cells = []
    for place in places:
        score, values, baseline = addresses[place][2], ours[place], layout.baseline(*place)
        cell = {"row": place[0], "column": place[1], "seeds": len(values)}
        cell |= {"mean": values.mean(skipna=False), "std": values.std(skipna=False), "compared": bool(baseline)}
        cell |= seed_difference(values, ours[baseline] if baseline else values.iloc[:0], _grain(score, runs[place]))
        cell |= dict(zip(("published", "published_std"), theirs[place], strict=True))
        cell["published_difference"] = theirs[place][0] - theirs[baseline][0] if baseline else np.nan
        notes = [run.kept_scores()["notes"].get(score) for run in runs[place]]
        cell |= {"digits": _scale(score)[1], "note": next(filter(None, notes), "")}
        cell["measured_on"] = " or ".join(dict.fromkeys(str(basis) for _, basis in bases[place] if basis))
        cell["caution"] = _caution(bases[place], bases[baseline] if baseline else [], fingerprints)
        cells.append(cell)
    used = [run for place in places if len(ours[place]) for run in runs[place]]
    audits = [f"audited on {basis}" for place in places for _, basis in bases[place] if basis and basis.store]
    setups = _setups(used) + list(dict.fromkeys(audits))
    return Table(name, layout.title, layout.preset, setups, pd.DataFrame(cells))


def _bases(runs: Sequence[Run], score: str) -> Bases:
    """Returns each run that has the score, with what it was measured on. A count of parameters takes no photos."""
    if score.endswith("parameters"):
        return []
    return [(run, bases[score]) for run in runs if score in (bases := score_bases(run))]


def _caution(cell: Bases, baseline: Bases, fingerprints: dict[Path, str | None]) -> str:
    """Returns why a cell's mean or difference may mislead, or nothing."""
    if not cell:
        return ""
    cautions = []
    if any(is_outdated(basis, run, fingerprints) for run, basis in cell):
        cautions.append("Outdated: the store has changed since the audit. Rerun 07_bias_studies.")
    if trained_on := max(basis.trained_on if basis else 0 for _, basis in cell):
        cautions.append(f"A model was trained on {trained_on:,} of the audited photos.")
    if any(basis and basis.photos == 0 for _, basis in cell):
        cautions.append("No validation photo was left that the model had not trained on.")
    bases = [basis for _, basis in cell + baseline]
    if any(basis != bases[0] for basis in bases):
        described = list(dict.fromkeys(str(basis or "photos that were not recorded") for basis in bases))
        different = " and on ".join(described) if len(described) > 1 else f"different sets of {described[0]}"
        cautions.append(f"Not comparable: measured on {different}.")
    return " ".join(cautions)


def seed_difference(values: pd.Series, baseline: pd.Series, grain: float = 0) -> dict[str, float]:
    """The mean difference over the seeds that both have, and Student's 95% interval, which takes two of them.

    A score that counts photos moves in steps of ``grain``, so a few seeds often agree by chance. Their deviation is
    taken to be one step at least. Where seeds agree on a score without steps, there is no interval.
    """
    seeds = values.index.intersection(baseline.index)
    paired = values[seeds] - baseline[seeds]
    mean = paired.mean(skipna=False)
    half = np.nan
    if len(paired) > 1 and (grain > 0 or paired.nunique() > 1):
        deviation = max(paired.std(), grain)
        half = scipy.stats.t.ppf(0.975, len(paired) - 1) * deviation / np.sqrt(len(paired))
    return {"difference": mean, "low": mean - half, "high": mean + half}


def _grain(score: str, runs: Sequence[Run]) -> float:
    """Returns how many points one photo adds to the score, or 0 if the score does not count photos."""
    photos = [basis.photos if basis else run.epochs[-1]["evaluated"] for run, basis in _bases(runs, score)]
    fewest = min(photos, default=0)
    return 100 / fewest if fewest and "focus" not in score else 0


def _scale(score: str) -> tuple[float, int]:
    """The factor that puts a score in the papers' unit, and its decimals."""
    if score in ("photos", "cut_out"):
        return 1, 0
    if score.endswith("parameters"):
        return 1e-6, 2
    return (1, 2) if "focus" in score else (100, 2 if "/" in score or score.startswith("backbone") else 1)


def _values(runs: Sequence[Run], address: Address, out: Path) -> pd.Series:
    """By seed."""
    folder, split, score = address
    if score in ("photos", "cut_out"):
        try:
            store = SceneStore((out if out.resolve().name == folder else out / folder) / "stores" / split)
        except InputError:
            return pd.Series(dtype=float)
        return pd.Series([len(store) if score == "photos" else store.counts().done.sum()], dtype=float)
    found = {run.settings["seed"]: scores[score] for run in runs if score in (scores := run.scores)}
    return pd.Series(found, dtype=float) * _scale(score)[0]


def _published(row: list[Any], column: int) -> tuple[float, float]:
    mean, _, std = str(row[column] if column < len(row) and row[column] else "nan").partition("±")
    return float(mean), float(std or "nan")


def _setups(runs: Iterable[Run]) -> list[str]:
    def describe(run: Run) -> str:
        recipe, model = run.settings["recipe"], run.settings.get("model", {}).get("source", {}).get("name", "LLB")
        photos = int(run.epochs[-1]["evaluated"])
        return f"{model} at {recipe['size']} px, {recipe['epochs']:,} epochs, scored on {photos:,} photos"

    return list(dict.fromkeys(map(describe, runs)))
