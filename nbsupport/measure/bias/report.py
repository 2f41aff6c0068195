"""What an audit found: every image's result, the measures and intervals that follow, and the folder that keeps them."""

import hashlib
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nbsupport.measure.bias.answers import Arrays
from nbsupport.measure.bias.pictures import Composites
from nbsupport.measure.bias.settings import STUDY_NAMES, AuditSettings
from nbsupport.measure.bias.studies import EXPLAINED, Answers, Measure, Study, class_gaps, swap_table
from nbsupport.measure.bias.verdicts import Verdict, save_verdicts
from nbsupport.measure.intervals import Estimate, summary
from nbsupport.models.classifier import Preprocessing
from nbsupport.photos.tables import write_table
from nbsupport.plumbing.errors import InputError, unknown_name
from nbsupport.plumbing.files import PathLike, atomic, digest, read_document, write_document
from nbsupport.runs.records import versions
from nbsupport.store import SceneStore

VERSION = 2  # of audit.json
NAME = "audit.json"
PAGE = "report.html"
_SIGNIFICANT = 0.05
_CLEAR_OF_CHANCE = 0.1
_EXAMPLES = 6


def example_scenes(scenes: np.ndarray) -> np.ndarray:
    """Returns a few evenly spread scenes of the focus study, whose maps are kept to be shown."""
    return scenes[sorted({int((example + 0.5) * len(scenes) / _EXAMPLES) for example in range(_EXAMPLES)})]


@dataclass(frozen=True, eq=False)
class FocusExample:
    """One picture of the focus study. ``importance`` and ``focus`` have an entry for each method."""

    key: str
    class_name: str
    image: Tensor  # uint8 [3, S, S]
    mask: Tensor  # bool [S, S]
    output: int  # the model's output that was explained: its prediction
    importance: dict[str, Tensor]  # [S, S]
    focus: dict[str, float]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Report:
    """What :func:`audit` returns. Start at :attr:`table` or :meth:`overview`."""

    store: SceneStore
    settings: AuditSettings
    predictions: pd.DataFrame  # a row per model, condition, photo and draw
    focus: pd.DataFrame  # a row per model, method and photo
    studies: dict[str, Study]  # those that were run, with the benchmarks, the user's conditions and the groups
    conditions: dict[str, Composites]  # those that were made from the store, by name
    preprocessing: dict[str, Preprocessing]  # by model
    cam_layers: dict[str, str]  # model -> the layer that Grad-CAM read
    trained_on: dict[str, int]  # model -> its training photos in the store, all left out
    verdicts: dict[str, Verdict]  # by model, if the background study was run
    examples: dict[str, Arrays]  # by model: the answers and maps behind focus_examples

    def __repr__(self) -> str:
        return f"Report({', '.join(self.models)}: {', '.join(self.studies)})"

    @property
    def models(self) -> list[str]:
        return list(self.preprocessing)

    @cached_property
    def measures(self) -> dict[str, Measure]:
        """How each measure is to be read, by its name. Where two studies give the same one, the first is taken."""
        measures: dict[str, Measure] = {}
        for study in self.studies.values():
            for measure in study.measures:
                measures.setdefault(measure.name, measure)
        return measures

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per model and measure: ``value``, its 95% interval from ``low`` to ``high``, and a ``note``."""
        rows = []
        for model in self.models:
            for measure, (estimate, note) in self._results[model].items():
                notes = "; ".join(filter(None, [self.near_chance(model, measure), note]))
                rows.append({"model": model, "measure": measure, **summary(estimate), "note": notes})
        return pd.DataFrame(rows)

    def scores(self, model: str) -> pd.DataFrame:
        """Returns one model's rows of :attr:`table`, indexed by measure."""
        self._check_model(model)
        return self.table[self.table.model == model].drop(columns="model").set_index("measure")

    def overview(self, measures: Sequence[str] | None = None) -> pd.DataFrame:
        """Returns the headline measures as text, with a column per model. All but focus are in percent."""
        wanted = measures or [name for name, measure in self.measures.items() if measure.headline]
        shown = [name for name in wanted if name in self.measures]
        columns = {}
        for model in self.models:
            scores = self.scores(model)
            columns[model] = [_as_text(self.measures[name], scores.loc[name]) for name in shown]
        return pd.DataFrame(columns, index=shown)

    def difference(self, model: str, baseline: str) -> pd.DataFrame:
        """Returns ``model`` minus ``baseline``, a row per measure. Both get the same resamples, so it is paired."""
        self._check_model(model)
        self._check_model(baseline)
        rows = []
        for measure, (estimate, _) in self._results[model].items():
            if not self.measures[measure].describes_chance:
                difference = estimate - self._results[baseline][measure][0]
                rows.append({"model": model, "baseline": baseline, "measure": measure, **summary(difference)})
        return pd.DataFrame(rows)

    def near_chance(self, model: str, measure: str) -> str:
        """Returns a warning if the measure is a ratio to an accuracy that may be near chance, and otherwise nothing."""
        self._check_model(model)
        if measure not in self.measures:
            raise unknown_name("measure", measure, self.measures)
        divisor = self.measures[measure].divided_by
        if divisor is None:
            return ""
        chance = 1 / max(len(self.store.classes), 2)
        accuracy = summary(self._results[model][divisor][0])
        if accuracy["low"] >= chance + _CLEAR_OF_CHANCE:
            return ""
        value = f"{accuracy['value']:.0%} and may be {accuracy['low']:.0%}"
        return f"{divisor} is {value}, too near chance ({chance:.1%}) to divide by"

    def centre_verdict(self, model: str) -> str:
        """Returns, in words, whether the model's centre bias is more than chance gives, at the 5% level."""
        self.require("centre")
        p_value = self.scores(model).value["centre_bias_p"]
        if pd.isna(p_value):
            return "undefined"
        verdict = "more than chance gives" if p_value <= _SIGNIFICANT else "not told from chance"
        return f"{verdict} (p = {p_value:.2g})"

    def verdict(self, model: str) -> Verdict:
        """Returns whether the model relies on the background, with the evidence for each class."""
        self.require("background", model)
        return self.verdicts[model]

    def has_shortcut(self, model: str) -> bool:
        """Returns whether the verdict is ``shortcut``. False does not clear the model: it may be ``undecided``."""
        return self.verdict(model).outcome == "shortcut"

    def background_verdict(self, model: str) -> str:
        """Returns the verdict in words."""
        return self.verdict(model).sentence(model)

    def swaps(self, model: str) -> pd.DataFrame:
        """Returns a row per cut-out and draw, with the answers ``on_own``, ``on_other`` and ``alone``."""
        self.require("background", model)
        return swap_table(self.predictions[self.predictions.model == model], self.settings)

    def leaning_classes(self, model: str) -> pd.DataFrame:
        """Returns a row per class. Those that lose most on other classes' backgrounds come first."""
        self.require("background", model)
        return class_gaps(self._answers(model, self.studies["background"]))

    def picture(self, model: str, condition: str, key: str, draw: int = 0) -> tuple[Tensor, Tensor]:
        """Returns what a row of ``predictions`` showed the model, uint8 [3, S, S], and the object's mask, [S, S]."""
        self._check_model(model)
        if condition not in self.conditions:
            raise unknown_name("condition", condition, self.conditions)
        scene = self.store.column("key").index(key).as_py()
        if scene < 0:
            raise InputError(f"{self.store.path} has no photo {key!r}.")
        dataset = self.conditions[condition].dataset(self.preprocessing[model])
        if scene not in dataset.scenes or self.store[scene].miss:
            raise InputError(f"{key!r} has no cut-out in {self.store.path}, or was trained on, so it was not audited.")
        sample = dataset.sample(int(dataset.scenes.searchsorted(scene)), draw)
        assert sample.mask is not None
        return sample.image, sample.mask

    def focus_examples(self, model: str) -> list[FocusExample]:
        """Returns up to six pictures of the focus study, evenly spread over it, with the model's maps of them."""
        self.require("focus", model)
        found = self.examples[model]
        methods = dict.fromkeys(self.settings.methods)
        examples = []
        for row, index in enumerate(example_scenes(self.conditions[EXPLAINED].scenes).tolist()):
            scene = self.store[index]
            image, mask = self.picture(model, EXPLAINED, scene.key)
            example = FocusExample(
                key=scene.key,
                class_name=self.store.classes[scene.label],
                image=image,
                mask=mask,
                output=int(found["prediction"][row]),
                importance=dict(zip(methods, torch.from_numpy(found["maps"][row]), strict=True)),
                focus=dict(zip(methods, found["focus"][row].tolist(), strict=True)),
            )
            examples.append(example)
        return examples

    def require(self, study: str, model: str | None = None) -> None:
        """Raises an error that says how to get the study, unless the report has it, and has the model."""
        if study not in self.settings.studies:
            raise InputError(f"This report has no {study} study. Add {study!r} to studies.")
        if model is not None:
            self._check_model(model)

    def save(self, folder: PathLike) -> Path:
        """Writes the tables as CSV and how they were made as JSON, and returns the folder.

        A different audit that is there moves to ``earlier`` inside it. ``nbsupport.show.save_report`` adds the figures.
        """
        tables = {"table": self.table, "predictions": self.predictions, "focus": self.focus}
        if len(self.models) > 1:
            pairs = combinations(self.models, 2)
            tables["differences"] = pd.concat(self.difference(later, earlier) for earlier, later in pairs)
        if "background" in self.settings.studies:
            tables["classes"] = pd.concat(self.leaning_classes(model).assign(model=model) for model in self.models)
        about: dict[str, Any] = {
            "store": self.store.fingerprint,
            "settings": asdict(self.settings),
            "cam_layers": self.cam_layers,
            "models": self.models,
            "trained_on": self.trained_on,
        }
        if own := self.studies.get("own_conditions"):
            names = [name for name in own.conditions if name != "all"]
            about["conditions"] = {name: self.measures[f"drop_{name}"].condition_digest for name in names}
        folder = Path(folder).expanduser()
        _save_audit(folder, tables, about)
        if self.verdicts:
            save_verdicts(self.verdicts, folder)
        return folder

    def _check_model(self, model: str) -> None:
        if model not in self.models:
            raise unknown_name("model", model, self.models)

    def _answers(self, model: str, study: Study) -> Answers:
        rows = self.predictions
        rows = rows[(rows.model == model) & rows.condition.isin([*study.conditions, *study.parts])]
        return Answers(rows, self.focus[self.focus.model == model], self.settings.resamples)

    @cached_property
    def _results(self) -> dict[str, dict[str, tuple[Estimate, str]]]:
        """Each model's estimate of each measure, with the study's note on it."""
        results: dict[str, dict[str, tuple[Estimate, str]]] = {model: {} for model in self.models}
        for model in self.models:
            for study in self.studies.values():
                answers = self._answers(model, study)
                for measure in study.measures:
                    note = measure.note(answers) if measure.note else ""
                    results[model].setdefault(measure.name, (measure.estimate(answers), note))
        return results


def _as_text(measure: Measure, score: pd.Series) -> str:
    """Returns a row of a report's table as ``value (low to high)``."""
    if pd.isna(score.value):
        return "undefined"
    if measure.unit == "p_value":
        return f"p = {score.value:.2g}"
    numbers = (score.value, score.low, score.high)
    if measure.unit == "ratio":
        value, low, high = (f"{number:.2f}" for number in numbers)
    else:
        value, low, high = (f"{100 * number:z.1f}" for number in numbers)
    if measure.describes_chance and score.low == score.high:
        return f"{value} (shuffles agree)"
    return f"{value} ({low} to {high})"


def _save_audit(folder: Path, tables: Mapping[str, pd.DataFrame], about: Mapping[str, Any]) -> None:
    """Writes the tables that have rows, and ``about`` beside them, once any other audit in the folder is safe."""
    tables = {name: table for name, table in tables.items() if len(table)}
    contents = {name: int(pd.util.hash_pandas_object(table).sum()) for name, table in tables.items()}
    checksum = digest([about, contents])
    try:
        is_the_same = read_document(folder / NAME, "audit", VERSION).get("checksum") == checksum  # format 1 has none
    except InputError:  # it is missing or damaged
        is_the_same = False
    if not is_the_same:
        _keep_earlier(folder)
    # This comes first, so that a save that was stopped halfway is not taken for another audit.
    write_document(folder / NAME, "audit", VERSION, {**about, "checksum": checksum, "versions": versions()})
    for name, table in tables.items():
        write_table(folder / f"{name}.csv", table)


def _keep_earlier(folder: Path) -> None:
    """Moves the files that have an audit's names to a folder that is named after their content, and says so."""
    figures = ["conditions", *STUDY_NAMES, "own_conditions", "groups", "leaning-[0-9]*", "attribution-[0-9]*"]
    patterns = [f"{name}.csv" for name in ("table", "predictions", "focus", "differences", "classes")]
    patterns += [*(f"figures/{name}.png" for name in figures), PAGE, "verdict.json", NAME]
    files = [path for pattern in patterns for path in sorted(folder.glob(pattern))]
    if not files:
        return
    try:
        checksums = [hashlib.sha256(path.read_bytes()).hexdigest() for path in files]
        earlier = folder / "earlier" / digest(checksums)[:8]
        for path in files:
            with atomic(earlier / path.relative_to(folder)) as temporary:
                shutil.copy2(path, temporary)
        if (folder / NAME).exists():  # without it these are the user's own files, which stay unless they are replaced
            for path in files:
                path.unlink()
    except OSError as error:
        raise InputError(f"Cannot set aside the earlier audit in {folder}: {error}. Nothing of it is lost.") from error
    print(f"The earlier audit in {folder} is kept in {earlier}")
