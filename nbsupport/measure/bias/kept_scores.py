"""Which of an audit's scores a run keeps, and what each score of a run was measured on."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from nbsupport.measure.bias.report import BENCHMARKS, Report
from nbsupport.measure.bias.settings import AuditSettings
from nbsupport.plumbing.errors import InputError
from nbsupport.runs.records import Run, add_scores
from nbsupport.store import SceneStore

_FOCUS = ("focus_", "median_focus_", "empty_maps_")
_HEADLINE_RATIOS = ("centre_bias", "centre_bias_null", "size_bias")


@dataclass(frozen=True)
class Basis:
    """What a score was measured on. Scores with equal bases can be compared and averaged."""

    photos: int
    draws: int = 1
    fingerprint: str | None = None  # of the store, or of the validation photos
    settings: dict[str, Any] = field(default_factory=dict)  # those that bear on the score, and are not the default
    store: str | None = field(default=None, compare=False)  # its path from the run's folder
    trained_on: int = field(default=0, compare=False)  # how many of the audited photos the model was trained on

    def __str__(self) -> str:
        parts = [f"{self.photos:,} photos"]
        if self.draws > 1:
            parts.append(f"{self.draws} draws each")
        parts += [f"{name}={value}" for name, value in self.settings.items()]
        return ", ".join(parts)

    def store_path(self, run: Run) -> Path | None:
        return None if self.store is None else (run.folder / self.store).resolve()


def score_bases(run: Run) -> dict[str, Basis | None]:
    """Returns the basis of each of the run's scores. It is None for a kept score that does not state one."""
    if not run.finished:
        return {}
    validation = Basis(int(run.epochs[-1]["evaluated"]), fingerprint=run.settings.get("validation"))
    added = run.kept_scores()
    bases: dict[str, Basis | None] = dict.fromkeys(run.epochs[-1], validation)
    for score in added["scores"]:
        stated = added["measured_on"].get(score)
        bases[score] = Basis(**stated) if stated else None
    return bases


def is_outdated(basis: Basis | None, run: Run, fingerprints: dict[Path, str | None]) -> bool:
    """Says whether the score's store has changed since. ``fingerprints`` remembers the stores that were opened."""
    if basis is None or (path := basis.store_path(run)) is None:
        return False
    if path not in fingerprints:
        try:
            fingerprints[path] = SceneStore(path).fingerprint
        except InputError:  # records are shared without their stores
            fingerprints[path] = None
    return fingerprints[path] not in (None, basis.fingerprint)


def keep_audit(report: Report, model: str, run: Run) -> None:
    """Adds the model's measures to the run's scores, except where those come from a larger audit that still holds."""
    fingerprints: dict[Path, str | None] = {}
    before = score_bases(run)
    outdated = [score for score, basis in before.items() if is_outdated(basis, run, fingerprints)]
    standing = {score: basis for score, basis in before.items() if score not in outdated}

    values = report.table[report.table.model == model].set_index("measure").value
    photos = _photo_counts(report, model)
    cutouts = len(report.store.with_cutouts())
    bases = {}
    for measure in values.index:
        basis = _basis(report, model, measure, photos, run)
        if measure not in standing or (basis.photos, basis.draws) >= _size(standing[measure], measure, cutouts):
            bases[measure] = basis

    notes = {name: report._near_chance(model, name) for name in _HEADLINE_RATIOS if name in bases}
    add_scores(
        run,
        values[list(bases)].to_dict(),
        notes={measure: note for measure, note in notes.items() if note},
        measured_on={measure: asdict(basis) for measure, basis in bases.items()},
        outdated=outdated,
    )
    if outdated:
        print(f"{model}: {len(outdated)} earlier scores no longer count, since their store has changed.")
    if staying := len(values) - len(bases):
        print(f"{model}: {staying} scores stay as they were, since this audit is smaller than theirs was, or may be.")


def _size(basis: Basis | None, measure: str, cutouts: int) -> tuple[int, int]:
    """Returns a kept score's photos and draws. One that does not state them is taken to be of a default audit."""
    if basis is not None:
        return basis.photos, basis.draws
    if measure.startswith(BENCHMARKS):
        return 0, 1  # a benchmark is always scored whole
    if measure.startswith(_FOCUS):
        return min(cutouts, AuditSettings().focus_photos or cutouts), 1
    return cutouts, 1


def _photo_counts(report: Report, model: str) -> dict[str, int]:
    """Returns how many photos the model saw of each benchmark, for ``focus``, and for the store's ``other`` studies."""
    rows = report.predictions[report.predictions.model == model]
    per_condition = rows.groupby("condition", observed=True).key.nunique().to_dict()
    counts = {"focus": report.focus.key[report.focus.model == model].nunique()}
    for benchmark in BENCHMARKS:
        counts[benchmark] = sum(count for name, count in per_condition.items() if name.startswith(benchmark))
    counts["other"] = max((count for name, count in per_condition.items() if name in report._conditions), default=0)
    return counts


def _basis(report: Report, model: str, measure: str, photos: Mapping[str, int], run: Run) -> Basis:
    if measure.startswith(BENCHMARKS):
        return Basis(photos[measure.partition("_")[0]])
    settings, defaults = report.settings, AuditSettings()
    is_focus = measure.startswith(_FOCUS)
    bearing = ["seed", "restrict", "order"]
    if is_focus:
        bearing.append("focus_on")
    if measure.endswith("integrated_gradients"):
        bearing.append("steps")
    changed = {name: getattr(settings, name) for name in bearing if getattr(settings, name) != getattr(defaults, name)}
    if measure == "size_bias" and settings.factors[0] != defaults.factors[0]:
        changed["smallest_factor"] = settings.factors[0]
    return Basis(
        photos=photos["focus" if is_focus else "other"],
        draws=1 if is_focus else settings.draws,
        fingerprint=report.store.fingerprint,
        settings=changed,
        store=Path(os.path.relpath(report.store.path.resolve(), run.folder.resolve())).as_posix(),
        trained_on=int(report.trained_on.get(model, 0)),
    )
