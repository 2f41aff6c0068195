"""What an audit found: every image's result, and the measures and intervals that follow from them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd
from torch import Tensor

from nbsupport.measure.bias import per_image
from nbsupport.measure.bias.audit_files import save_audit
from nbsupport.measure.bias.conditions import Composites
from nbsupport.measure.bias.passes import Results
from nbsupport.measure.bias.settings import AuditSettings
from nbsupport.measure.bias.studies.background import Background
from nbsupport.measure.bias.studies.focus import EXPLAINED
from nbsupport.measure.bias.studies.own_conditions import OwnConditions
from nbsupport.measure.bias.studies.study import Answers, Measure, Study
from nbsupport.measure.bias.verdicts import Verdict, save_verdicts
from nbsupport.measure.intervals import Estimate, summary
from nbsupport.models.classifier import Preprocessing
from nbsupport.plumbing.errors import InputError, unknown_name
from nbsupport.plumbing.files import PathLike
from nbsupport.store import SceneStore

_SIGNIFICANT = 0.05
_CLEAR_OF_CHANCE = 0.1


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
    studies: Sequence[Study]  # those that were run, with the benchmarks and the user's conditions
    conditions: dict[str, Composites]  # those that were made from the store, by name
    preprocessing: dict[str, Preprocessing]  # by model
    cam_layers: dict[str, str] = field(default_factory=dict)  # model -> the layer that Grad-CAM read
    trained_on: dict[str, int] = field(default_factory=dict)  # model -> its training photos in the store, all left out
    verdicts: dict[str, Verdict] = field(default_factory=dict)  # by model, if the background study was run
    _attributions: dict[str, Results] = field(default_factory=dict)  # by model

    def __repr__(self) -> str:
        return f"Report({', '.join(self.models)}: {', '.join(study.name for study in self.studies)})"

    @property
    def models(self) -> list[str]:
        return list(self.preprocessing)

    @cached_property
    def measures(self) -> dict[str, Measure]:
        """How each measure is to be read, by its name."""
        measures: dict[str, Measure] = {}
        for study in self.studies:
            for measure in study.measures():
                measures.setdefault(measure.name, measure)
        return measures

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per model and measure: ``value``, its 95% interval from ``low`` to ``high``, and a ``note``."""
        rows = []
        for model in self.models:
            notes = self._notes(model)
            for measure, estimate in self._estimates[model].items():
                rows.append({"model": model, "measure": measure, **summary(estimate), "note": notes[measure]})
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
        for measure, estimate in self._estimates[model].items():
            if not self.measures[measure].describes_chance:
                difference = estimate - self._estimates[baseline][measure]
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
        accuracy = summary(self._estimates[model][divisor])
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
        self.require("background")
        self._check_model(model)
        return self.verdicts[model]

    def has_shortcut(self, model: str) -> bool:
        """Returns whether the verdict is ``shortcut``. False does not clear the model: it may be ``undecided``."""
        return self.verdict(model).outcome == "shortcut"

    def background_verdict(self, model: str) -> str:
        """Returns the verdict in words."""
        return self.verdict(model).sentence(model)

    def swaps(self, model: str) -> pd.DataFrame:
        """Returns a row per cut-out and draw, with the answers ``on_own``, ``on_other`` and ``alone``."""
        self.require("background")
        self._check_model(model)
        return Background(self.settings).swaps(self._answers(model))

    def leaning_classes(self, model: str) -> pd.DataFrame:
        """Returns a row per class. Those that lose most on other classes' backgrounds come first."""
        self.require("background")
        self._check_model(model)
        return Background(self.settings).class_gaps(self._answers(model))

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
        self.require("focus")
        self._check_model(model)
        results = self._attributions[model]
        scenes = self.conditions[EXPLAINED].scenes
        examples = []
        for place, number in enumerate(per_image.examples(len(scenes))):
            scene = self.store[int(scenes[number])]
            image, mask = self.picture(model, EXPLAINED, scene.key)
            example = FocusExample(
                key=scene.key,
                class_name=self.store.classes[scene.label],
                image=image,
                mask=mask,
                output=int(results["prediction"][number]),
                importance={method: results[f"map_{method}"][place] for method in self.settings.methods},
                focus={method: float(results[f"focus_{method}"][number]) for method in self.settings.methods},
            )
            examples.append(example)
        return examples

    def require(self, study: str) -> None:
        """Raises an error that says how to get the study, unless the report has it."""
        if study not in self.settings.studies:
            raise InputError(f"This report has no {study} study. Add {study!r} to studies.")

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
            "trained_on": {model: int(count) for model, count in self.trained_on.items() if count},
        }
        for study in self.studies:
            if isinstance(study, OwnConditions):
                about["conditions"] = study.digests
        folder = Path(folder).expanduser()
        save_audit(folder, tables, about)
        if self.verdicts:
            save_verdicts(self.verdicts, folder)
        return folder

    def _check_model(self, model: str) -> None:
        if model not in self.models:
            raise unknown_name("model", model, self.models)

    def _answers(self, model: str) -> Answers:
        return Answers(self.predictions[self.predictions.model == model], self.focus[self.focus.model == model])

    @cached_property
    def _estimates(self) -> dict[str, dict[str, Estimate]]:
        """Each model's estimate of each measure. Where two studies give the same measure, the first one's is taken."""
        estimates: dict[str, dict[str, Estimate]] = {}
        for model in self.models:
            answers = self._answers(model)
            estimates[model] = {}
            for study in self.studies:
                for measure, estimate in study.estimates(answers).items():
                    estimates[model].setdefault(measure, estimate)
        return estimates

    def _notes(self, model: str) -> dict[str, str]:
        """Returns what a reader must know about each of a model's measures. For most, that is nothing."""
        answers = self._answers(model)
        notes: dict[str, str] = {}
        for study in self.studies:
            notes_of_study = study.notes(answers)
            for measure in study.measures():
                parts = [self.near_chance(model, measure.name), notes_of_study.get(measure.name)]
                notes.setdefault(measure.name, "; ".join(part for part in parts if part))
        return notes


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
