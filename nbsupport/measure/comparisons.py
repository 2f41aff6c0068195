"""Run records as tables: mean and deviation over seeds, differences with intervals, ours beside the published."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from nbsupport.measure.bias.kept_scores import Basis, Fingerprints, condition_digest, is_outdated, score_bases
from nbsupport.measure.bias.studies import default_measures
from nbsupport.measure.intervals import seed_difference, share_error
from nbsupport.measure.paper_runs import departure, is_about, paper_setups, store_count
from nbsupport.photos.names import class_name
from nbsupport.plumbing.errors import counted, some
from nbsupport.plumbing.files import PathLike
from nbsupport.plumbing.texts import parse_yaml
from nbsupport.recombine.settings import get_studies
from nbsupport.runs.records import Run, find_experiments

Experiments = Mapping[str, Mapping[str, Sequence[Run]]]
Place = tuple[str, str]  # row, column

_SETUPS = paper_setups()
_RATIOS = {measure.name for measure in default_measures().values() if measure.unit == "ratio"}


@dataclass(frozen=True)
class Layout:
    """An entry of ``published.yaml``, which explains the fields."""

    title: str
    columns: list[str]
    rows: dict[str, list[Any]]
    cell: list[str] = field(default_factory=list)
    preset: str = ""
    keys: dict[str, str] = field(default_factory=dict)
    against: Literal["first_column", "first_row", "previous_row", "nothing"] = "first_column"
    studies: dict[str, dict[str, str]] = field(default_factory=dict)

    def places(self) -> list[Place]:
        return list(product(self.rows, self.columns))

    def address(self, row: str, column: str) -> list[str]:
        """Returns the experiment, the arm and the score that fill a cell."""
        return [part.format(row=self.keys.get(row, row), column=self.keys.get(column, column)) for part in self.cell]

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
    left_out: dict[str, str]  # experiments that have a paper's name, and why they fill no cell

    @property
    def done(self) -> int:
        """How many cells have a result of ours."""
        return int((self.cells.seeds > 0).sum())


@dataclass(frozen=True)
class _Scores:
    """What our runs hold for one cell, in the papers' unit."""

    by_seed: pd.Series
    digits: int = 0
    runs: Sequence[Run] = ()  # those that have the score
    bases: Sequence[Basis | None] = ()  # what each was measured on
    note: str = ""
    photo_error: float = np.nan  # the mean's standard error for the choice of photos, if the records tell it


def paper_layouts() -> dict[str, Layout]:
    """Returns the layouts of the two papers' tables, by name."""
    text = files(__package__).joinpath("published.yaml").read_text(encoding="utf-8")
    return {name: Layout(**entry) for name, entry in parse_yaml(text, "published.yaml").items()}


def published_study(study: str) -> pd.Series:
    """Returns ViT-S's published top-1 for those arms of a built-in study that have one, under its table's title."""
    for layout in paper_layouts().values():
        if study in layout.studies:
            figures = {}
            for place in layout.places():
                experiment, arm, score = layout.address(*place)
                if score == "accuracy" and _SETUPS[experiment].model == "vit_small_patch16_224":
                    figures[layout.studies[study].get(arm, arm)] = layout.published(*place)[0]
            return pd.Series(figures, name=layout.title).filter(get_studies([study])[study])
    return pd.Series(dtype=float)


def result_tables(output_dir: PathLike) -> list[Table]:
    """Returns a table for each experiment that the papers' tables do not show, and then all of those, run or not."""
    experiments = find_experiments(Path(output_dir))
    fingerprints: Fingerprints = {}
    papers = []
    shown: set[str] = set()
    for name, layout in paper_layouts().items():
        ours, taken, left_out = _papers_scores(layout, experiments, Path(output_dir))
        papers.append(_table(name, layout, ours, left_out, fingerprints))
        shown |= taken
    shown -= {name for table in papers for name in table.left_out}
    own = [own_table(name, arms, fingerprints) for name, arms in experiments.items() if name not in shown]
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
        if score in ("photos", "cut_out"):
            ours[place] = _Scores(pd.Series(store_count(out, folder=wanted, split=arm, count=score), dtype=float))
            continue
        ours[place] = _read_scores([], score)
        for name, runs in _runs_named(wanted, arm, experiments).items():
            scores = _read_scores(runs, score)
            if reason := _why_not_the_papers(scores, wanted, arm, experiments):
                left_out[name] = reason
            elif scores.runs and not ours[place].runs:
                ours[place] = scores
                taken.add(name)
    return ours, taken, left_out


def _runs_named(wanted: str, arm: str, experiments: Experiments) -> dict[str, Sequence[Run]]:
    """Returns an arm's runs in each experiment of that name, in whichever folder."""
    return {name: arms.get(arm, []) for name, arms in experiments.items() if name.rpartition("/")[2] == wanted}


def _why_not_the_papers(scores: _Scores, experiment: str, arm: str, experiments: Experiments) -> str:
    """Returns why the scores may not stand beside the published one, or nothing."""
    setup = _SETUPS[experiment]
    for basis in scores.bases:
        if basis and basis.store and not is_about(basis.photos, setup.data.val):
            return f"it was audited on {basis.photos:,} photos, and {setup.data.name} has {setup.data.val:,}"
    for run in scores.runs:
        if reason := departure(run, arm, setup):
            return reason
    if setup.pretraining and scores.runs:
        starts = [run for runs in _runs_named(setup.pretraining, arm, experiments).values() for run in runs]
        if all(not run.finished or departure(run, arm, _SETUPS[setup.pretraining]) for run in starts):
            return f"{setup.pretraining}, which it starts from, is not here as the paper trained it"
    return ""


def own_table(name: str, arms: Mapping[str, Sequence[Run]], fingerprints: Fingerprints) -> Table:
    """Returns a table of the main scores that every arm has, and those of the user's own conditions."""
    held = [{score: basis for run in runs for score, basis in score_bases(run).items()} for runs in arms.values()]
    wanted = ["accuracy", "backbone_accuracy"]
    wanted += [measure.name for measure in default_measures().values() if measure.compares_runs]
    for bases in held:
        wanted += [score for score, basis in bases.items() if condition_digest(basis)]
        wanted += [score for score in bases if score.endswith("/accuracy")][1:]  # the first branch's is the run's
    scores = [score for score in dict.fromkeys(wanted) if all(score in bases for bases in held)] or ["accuracy"]

    ours = {(arm, score): _read_scores(arms[arm], score) for arm, score in product(arms, scores)}
    layout = Layout(name, columns=scores, rows={arm: [] for arm in arms}, against="first_row")
    if len(arms) <= 2:  # they fit side by side
        ours = {(score, arm): cell for (arm, score), cell in ours.items()}
        layout = Layout(name, columns=list(arms), rows={score: [] for score in scores})
    return _table(f"ours-{name}", layout, ours, {}, fingerprints)


def _read_scores(runs: Sequence[Run], score: str) -> _Scores:
    scored = [run for run in runs if score in run.scores]
    bases = [score_bases(run)[score] for run in scored]
    # The name of a user's condition is any text, so no unit can be read from it.
    factor, digits = (100, 1) if any(map(condition_digest, bases)) else _unit(score, runs)
    notes = [run.kept_scores()["notes"].get(score) for run in runs]
    return _Scores(
        by_seed=factor * pd.Series({run.settings["seed"]: run.scores[score] for run in scored}, dtype=float),
        digits=digits,
        runs=scored,
        bases=[] if factor < 1 else bases,  # a count of parameters takes no photos
        note=next(filter(None, notes), ""),
        photo_error=factor * _photo_error(scored, bases, score) if scored else np.nan,
    )


def _unit(score: str, runs: Sequence[Run]) -> tuple[float, int]:
    """Returns the factor and the digits with which the papers show a score. A branch's is named ``branch/score``."""
    if score in _RATIOS:
        return 1, 2
    if score.endswith("parameters"):
        return 1e-6, 2
    is_of_llb = "/" in score or score.startswith("backbone") or any("branches" in run.settings for run in runs)
    return 100, 2 if is_of_llb else 1


def _photo_error(runs: Sequence[Run], bases: Sequence[Basis | None], score: str) -> float:
    """Returns how far the choice of photos moves a mean score, as a standard error. NaN is for any but a count."""
    if score == "background_gap":
        shares = ["accuracy_same", "accuracy_all"]
    elif score.startswith("drop_"):
        shares = ["accuracy_all", score.replace("drop_", "accuracy_", 1)]
    elif re.fullmatch(r"accuracy(_.*)?|.*[/_](accuracy|real)", score):
        shares = [score]
    else:
        return np.nan
    photos = min(basis.photos if basis else run.epochs[-1]["evaluated"] for run, basis in zip(runs, bases, strict=True))
    means = pd.DataFrame([run.scores for run in runs], columns=shares, dtype=float).mean(skipna=False)
    return math.hypot(*(share_error(mean, photos) for mean in means))


def _table(
    name: str, layout: Layout, ours: Mapping[Place, _Scores], left_out: dict[str, str], fingerprints: Fingerprints
) -> Table:
    cells = [_cell(layout, place, ours, fingerprints) for place in layout.places()]
    in_order = [ours[place] for place in layout.places()]
    setups = [_training(run) for scores in in_order for run in scores.runs]
    if audits := [basis for scores in in_order for basis in scores.bases if basis and basis.store]:
        setups.append(_audits(audits))
    return Table(name, layout.title, layout.preset, list(dict.fromkeys(setups)), pd.DataFrame(cells), left_out)


def _cell(layout: Layout, place: Place, ours: Mapping[Place, _Scores], fingerprints: Fingerprints) -> dict[str, Any]:
    """Returns one row of a table's ``cells``."""
    scores = ours[place]
    published, published_std = layout.published(*place)
    against = layout.baseline(*place)
    baseline = ours[against] if against else _Scores(pd.Series(dtype=float))
    return {
        "row": place[0],
        "column": place[1],
        "data": " or ".join(dict.fromkeys(map(_data, scores.runs))),
        "backbone": " or ".join(dict.fromkeys(map(_backbone, scores.runs))),
        "seeds": len(scores.by_seed),
        "mean": scores.by_seed.mean(skipna=False),
        "std": scores.by_seed.std(skipna=False),
        "compared": against is not None,
        **seed_difference(scores.by_seed, baseline.by_seed, np.hypot(scores.photo_error, baseline.photo_error)),
        "published": published,
        "published_std": published_std,
        "published_difference": published - layout.published(*against)[0] if against else np.nan,
        "digits": scores.digits,
        "note": scores.note,
        "measured_on": " or ".join(dict.fromkeys(str(basis) for basis in scores.bases if basis)),
        "caution": _caution(scores, baseline, fingerprints) if scores.bases else "",
    }


def _caution(scores: _Scores, baseline: _Scores, fingerprints: Fingerprints) -> str:
    """Returns why a cell's mean or difference may mislead, or nothing."""
    cautions = []
    if any(is_outdated(basis, run, fingerprints) for run, basis in zip(scores.runs, scores.bases, strict=True)):
        cautions.append("Outdated: the store has changed since the audit. Rerun 07_bias_studies.")
    if trained_on := max(basis.trained_on if basis else 0 for basis in scores.bases):
        cautions.append(f"A model was trained on {trained_on:,} of the audited photos.")
    if any(basis and basis.photos == 0 for basis in scores.bases):
        cautions.append("No validation photo was left that the model had not trained on.")
    compared = [*scores.bases, *baseline.bases]
    if any(basis != compared[0] for basis in compared):
        described = list(dict.fromkeys(str(basis or "photos that were not recorded") for basis in compared))
        different = " and on ".join(described) if len(described) > 1 else f"different sets of {described[0]}"
        cautions.append(f"Not comparable: measured on {different}.")
    return " ".join(cautions)


def _audits(bases: Sequence[Basis]) -> str:
    """Returns what the scores of one table were measured on, with nothing said twice."""
    if len(set(map(str, bases))) == 1:
        return f"audited on {bases[0]}"
    most, *fewer = sorted({basis.photos for basis in bases}, reverse=True)
    details = dict.fromkeys(filter(None, (str(basis).partition(", ")[2] for basis in bases)))
    exceptions = [f"on {photos:,}" for photos in fewer] + [f"with {detail}" for detail in details]
    return f"audited on {counted(most, 'photo')}, some scores {' or '.join(exceptions)}"


def _training(run: Run) -> str:
    recipe = run.settings["recipe"]
    model = f"LLB on {_backbone(run)}" if "branches" in run.settings else run.model_name
    epochs, photos = counted(recipe["epochs"], "epoch"), counted(int(run.epochs[-1]["evaluated"]), "photo")
    return f"{model} at {recipe['size']} px, {epochs}, scored on {photos} of {_data(run)}"


def _backbone(run: Run) -> str:
    return run.settings.get("backbone_weights") or run.model_name


def _data(run: Run) -> str:
    """Returns the name of the run's photos. An experiment that was saved without one has only their classes."""
    classes = [class_name(name) for name in run.settings.get("model", {}).get("classes", [])]
    return run.data or (f"the classes {some(classes, 3)}" if classes else "unnamed data")
