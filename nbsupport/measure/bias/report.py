"""What an audit found: every image's result, and the measures and intervals that follow from them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import combinations
from pathlib import Path

import pandas as pd
from torch import Tensor

from nbsupport.measure.bias import biases
from nbsupport.measure.bias.audit_files import save_audit
from nbsupport.measure.bias.conditions import Composites
from nbsupport.measure.bias.settings import AuditSettings
from nbsupport.measure.intervals import Estimate, bootstrap_means, summary
from nbsupport.models.classifier import Preprocessing
from nbsupport.plumbing.errors import InputError, unknown_name
from nbsupport.plumbing.files import PathLike
from nbsupport.store import SceneStore

BENCHMARKS = ("imagenet9", "counteranimal")  # their measures start so, and use no photo of the store
_SIGNIFICANT = 0.05
_CLEAR_OF_CHANCE = 0.1
# Each accuracy that others are divided by, and the rows that are such ratios.
_RATIOS = {"accuracy_cell_4": ("centre_bias", "relative_cell"), "accuracy_size_1": ("size_bias", "relative_size")}


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """``predictions`` has a row per model, condition, photo and draw; ``focus`` one per model, method and photo."""

    store: SceneStore
    settings: AuditSettings
    predictions: pd.DataFrame
    focus: pd.DataFrame
    _views: dict[str, Preprocessing]
    _conditions: dict[str, Composites]
    _maps: dict[str, dict[str, Tensor]]  # model -> method -> the examples' importance
    _layers: dict[str, str]
    trained_on: dict[str, int] = field(default_factory=dict)  # model -> how many of the audited photos it trained on

    def __repr__(self) -> str:
        return f"Report({', '.join(self.models)}: {', '.join(self.settings.studies)})"

    @property
    def models(self) -> list[str]:
        return list(self._views)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per model and measure: ``value``, its 95% interval from ``low`` to ``high``, and a ``note``."""
        rows = [
            {"model": model, "measure": measure, **summary(estimate), "note": self._note(model, measure)}
            for model, estimates in self._estimates.items()
            for measure, estimate in estimates.items()
        ]
        return pd.DataFrame(rows)

    def overview(self, measures: Sequence[str] | None = None) -> pd.DataFrame:
        """The main measures as text, a column per model: percent with its interval, but focus as a plain ratio."""
        focus = [f"{kind}_{method}" for method in self.settings.methods for kind in ("focus", "median_focus")]
        main = ["accuracy_untouched", "accuracy_same", "accuracy_all", "background_gap", "imagenet9_gap"]
        main += ["imagenet9_gap_original", "counteranimal_gap", *focus]
        main += ["centre_bias", "centre_bias_null", "centre_bias_p", "size_bias"]
        table = self.table.assign(text=[as_text(row) for row in self.table.itertuples()])
        wide = table.pivot(index="measure", columns="model", values="text").rename_axis(index=None, columns=None)
        return wide.loc[[measure for measure in measures or main if measure in wide.index], self.models]

    def difference(self, model: str, baseline: str) -> pd.DataFrame:
        """``model`` minus ``baseline``, a row per measure. The interval is paired: both get the same resamples."""
        after, before = (self._estimates[self._known(name)] for name in (model, baseline))
        rows = [
            {"model": model, "baseline": baseline, "measure": measure, **summary(after[measure] - before[measure])}
            for measure in after
            if measure not in ("centre_bias_null", "centre_bias_p")
        ]
        return pd.DataFrame(rows)

    def centre_verdict(self, model: str) -> str:
        """Says whether the model's centre bias is more than chance gives a model without one, at the 5% level."""
        self._need("centre")
        p_value = self._estimates[self._known(model)]["centre_bias_p"].value
        if pd.isna(p_value):
            return "undefined"
        verdict = "more than chance gives" if p_value <= _SIGNIFICANT else "not told from chance"
        return f"{verdict} (p = {p_value:.2g})"

    def leaning_classes(self, model: str) -> pd.DataFrame:
        """A row per class, those that lose most on other classes' backgrounds first."""
        self._need("background")
        rows = self.predictions[(self.predictions.model == self._known(model))]
        right = biases.correctness(rows, ["same", "all"])
        classes = rows[rows.condition == "same"].drop_duplicates("key").set_index("key")["class"][right.index]
        gaps = []
        for name, photos in right.groupby(classes.to_numpy()):
            same, every = bootstrap_means(photos.values, self.settings.resamples)
            gap = summary(same - every)
            gap["value"] = (photos["same"] - photos["all"]).mean()  # so that equal gaps are rounded alike, and tie
            gaps.append({"class": name, "photos": len(photos), **photos.mean(), "gap": gap.pop("value"), **gap})
        return pd.DataFrame(gaps).sort_values("gap", ascending=False, kind="stable", ignore_index=True)

    def picture(self, model: str, condition: str, key: str, draw: int = 0) -> tuple[Tensor, Tensor]:
        """What a row of ``predictions`` showed the model: uint8 [3, S, S], and the object's mask."""
        if condition not in self._conditions:
            raise unknown_name("condition", condition, self._conditions)
        if (scene := self.store.column("key").index(key).as_py()) < 0:
            raise InputError(f"{self.store.path} has no photo {key!r}.")
        sample = self._conditions[condition].pictures(self._views[self._known(model)]).data.sample(scene, draw)
        assert sample.mask is not None
        return sample.image, sample.mask

    def save(self, folder: PathLike) -> Path:
        """Writes the tables as CSV and how they were made as JSON, and returns the folder.

        A different audit that is there moves to ``earlier`` inside it. ``nbsupport.show.save_report`` adds the figures.
        """
        tables = {"table": self.table, "predictions": self.predictions, "focus": self.focus}
        if pairs := list(combinations(self.models, 2)):
            tables["differences"] = pd.concat(self.difference(later, earlier) for earlier, later in pairs)
        if "background" in self.settings.studies:
            tables["classes"] = pd.concat(self.leaning_classes(model).assign(model=model) for model in self.models)
        about = {
            "store": self.store.fingerprint,
            "settings": asdict(self.settings),
            "cam_layers": self._layers,
            "models": self.models,
            "trained_on": {model: int(count) for model, count in self.trained_on.items() if count},
        }
        folder = Path(folder).expanduser()
        save_audit(folder, tables, about)
        return folder

    def _known(self, model: str) -> str:
        if model not in self._views:
            raise unknown_name("model", model, self._views)
        return model

    def _need(self, study: str) -> None:
        if study not in self.settings.studies:
            raise InputError(f"This report has no {study} study. Add {study!r} to studies.")

    @cached_property
    def _estimates(self) -> dict[str, dict[str, Estimate]]:
        estimates: dict[str, dict[str, Estimate]] = {}
        studies, resamples = self.settings.studies, self.settings.resamples
        for model in self.models:
            rows = self.predictions[self.predictions.model == model]
            found, conditions = estimates.setdefault(model, {}), set(rows.condition.unique())
            found |= biases.background(rows, resamples) if "background" in studies else {}
            found |= biases.imagenet9(rows, resamples) if "imagenet9_original" in conditions else {}
            found |= biases.counteranimal(rows, resamples) if "counteranimal_common" in conditions else {}
            found |= biases.focus(self.focus[self.focus.model == model], resamples)
            found |= biases.centre(rows, resamples) if "centre" in studies else {}
            found |= biases.size(rows, self.settings.factors, resamples) if "size" in studies else {}
        return estimates

    def _note(self, model: str, measure: str) -> str:
        notes = [self._near_chance(model, measure), self._left_out(model, measure)]
        if self.trained_on.get(model) and not measure.startswith(BENCHMARKS):
            notes.append(f"the model was trained on {self.trained_on[model]:,} of the audited photos")
        return "; ".join(note for note in notes if note)

    def _near_chance(self, model: str, measure: str) -> str:
        """Returns a warning if the measure is a ratio to an accuracy that may be near chance, and otherwise nothing."""
        chance = 1 / max(len(self.store.classes), 2)
        for reference, measures in _RATIOS.items():
            if measure.startswith(measures):
                accuracy = summary(self._estimates[model][reference])
                if accuracy["low"] >= chance + _CLEAR_OF_CHANCE:
                    return ""
                value = f"{accuracy['value']:.0%} and may be {accuracy['low']:.0%}"
                return f"{reference} is {value}, too near chance ({chance:.1%}) to divide by"
        return ""

    def _left_out(self, model: str, measure: str) -> str:
        """Returns, in words, how many photos a focus leaves out, if any."""
        if measure.startswith(("focus_", "median_focus_")):
            rows = self.focus[(self.focus.model == model) & (self.focus.method == measure.partition("focus_")[2])]
            if left_out := rows.focus.isna().sum():
                return f"without {left_out} of {len(rows)} photos; {rows.empty_map.sum()} have an all-zero map"
        return ""


def as_text(row: pd.Series) -> str:
    """A row of a table or a difference, as ``value (low to high)``."""
    if pd.isna(row.value):
        return "undefined"
    if row.measure == "centre_bias_p":
        return f"p = {row.value:.2g}"
    numbers = [f"{x:.2f}" if "focus" in row.measure else f"{100 * x:z.1f}" for x in (row.value, row.low, row.high)]
    if row.measure == "centre_bias_null" and row.low == row.high:
        return f"{numbers[0]} (shuffles agree)"
    return "{} ({} to {})".format(*numbers)
