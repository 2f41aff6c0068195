"""What an audit found: every image's result, and the measures and intervals that follow from them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import combinations
from pathlib import Path

import pandas as pd
from torch import Tensor

from nbsupport.errors import InputError, unknown_name
from nbsupport.files import PathLike, write_document
from nbsupport.measure import biases
from nbsupport.measure.conditions import Composites
from nbsupport.measure.intervals import Estimate, bootstrap_means, summary
from nbsupport.measure.settings import AuditSettings
from nbsupport.models.classifier import Preprocessing
from nbsupport.runs.records import versions
from nbsupport.store import SceneStore
from nbsupport.tables import write_table

VERSION = 1
NAME = "audit.json"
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
        main += ["imagenet9_gap_original", "counteranimal_gap", *focus, "centre_bias", "centre_bias_null", "size_bias"]
        table = self.table.assign(text=[as_text(row) for row in self.table.itertuples()])
        wide = table.pivot(index="measure", columns="model", values="text").rename_axis(index=None, columns=None)
        return wide.loc[[measure for measure in measures or main if measure in wide.index], self.models]

    def difference(self, model: str, baseline: str) -> pd.DataFrame:
        """``model`` minus ``baseline``, a row per measure. The interval is paired: both get the same resamples."""
        after, before = (self._estimates[self._known(name)] for name in (model, baseline))
        rows = [
            {"model": model, "baseline": baseline, "measure": measure, **summary(after[measure] - before[measure])}
            for measure in after
            if measure != "centre_bias_null"
        ]
        return pd.DataFrame(rows)

    def leaning_classes(self, model: str) -> pd.DataFrame:
        """A row per class, those that lose most on other classes' backgrounds first."""
        self._need("background")
        rows = self.predictions[(self.predictions.model == self._known(model))]
        right = biases.correctness(rows, ["same", "all"])
        classes = rows[rows.condition == "same"].drop_duplicates("key").set_index("key")["class"][right.index]
        found = []
        for name, own in right.groupby(classes.to_numpy()):
            gap = summary(bootstrap_means((own["same"] - own["all"]).values[:, None], 200)[0])
            found.append({"class": name, "photos": len(own), **own.mean(), "gap": gap.pop("value"), **gap})
        return pd.DataFrame(found).sort_values("gap", ascending=False, kind="stable", ignore_index=True)

    def picture(self, model: str, condition: str, key: str, draw: int = 0) -> tuple[Tensor, Tensor]:
        """What a row of ``predictions`` showed the model: uint8 [3, S, S], and the object's mask."""
        if condition not in self._conditions:
            raise unknown_name("condition", condition, self._conditions)
        if (scene := self.store._index["key"].index(key).as_py()) < 0:
            raise InputError(f"{self.store.path} has no photo {key!r}.")
        sample = self._conditions[condition].pictures(self._views[self._known(model)]).data.sample(scene, draw)
        assert sample.mask is not None
        return sample.image, sample.mask

    def save(self, folder: PathLike) -> None:
        """The tables as CSV, and how they were made as JSON. ``nbsupport.show.save_report`` adds the figures."""
        tables = {"table": self.table, "predictions": self.predictions, "focus": self.focus}
        if pairs := list(combinations(self.models, 2)):
            tables["differences"] = pd.concat(self.difference(later, earlier) for earlier, later in pairs)
        if "background" in self.settings.studies:
            tables["classes"] = pd.concat(self.leaning_classes(model).assign(model=model) for model in self.models)
        folder = Path(folder).expanduser()
        for name in ("table", "predictions", "focus", "differences", "classes"):
            if len(tables.get(name, ())):
                write_table(folder / f"{name}.csv", tables[name])
            elif (folder / NAME).exists():
                (folder / f"{name}.csv").unlink(missing_ok=True)  # an earlier audit's would pass for this one's
        about = {"store": self.store.fingerprint, "settings": asdict(self.settings), "cam_layers": self._layers}
        write_document(folder / NAME, "audit", VERSION, about | {"models": self.models, "versions": versions()})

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
        chance = 1 / max(len(self.store.classes), 2)
        for reference, measures in _RATIOS.items():
            if measure.startswith(measures):
                accuracy = summary(self._estimates[model][reference])
                if accuracy["low"] < chance + _CLEAR_OF_CHANCE:
                    return f"{reference} is {accuracy['value']:.0%}, too near chance ({chance:.1%}) to divide by"
        if measure.startswith(("focus_", "median_focus_")):
            rows = self.focus[(self.focus.model == model) & (self.focus.method == measure.partition("focus_")[2])]
            if left_out := rows.focus.isna().sum():
                return f"without {left_out} of {len(rows)} photos; {rows.empty_map.sum()} have an all-zero map"
        return ""


def as_text(row: pd.Series) -> str:
    """A row of a table or a difference, as ``value (low to high)``."""
    if pd.isna(row.value):
        return "undefined"
    numbers = [f"{x:.2f}" if "focus" in row.measure else f"{100 * x:.1f}" for x in (row.value, row.low, row.high)]
    return "{} ({} to {})".format(*numbers)
