"""Which of an audit's scores a run keeps, and what each score of a run was measured on."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from nbsupport.measure.bias.report import Report
from nbsupport.measure.bias.settings import AuditSettings
from nbsupport.measure.bias.studies import STUDIES, Measure, Study
from nbsupport.plumbing.errors import InputError, some
from nbsupport.runs.records import Run, add_scores
from nbsupport.store import SceneStore

Fingerprints = dict[Path, str | None]  # of the stores that have been opened; None for one that cannot be


@dataclass(frozen=True)
class Basis:
    """What a score was measured on. Scores with equal bases can be compared and averaged."""

    photos: int
    draws: int = 1
    fingerprint: str | None = None  # of the store, or of the validation photos
    settings: dict[str, Any] = field(default_factory=dict)  # those that bear on the score, and are not the default
    store: str | None = field(default=None, compare=False)  # its path from the run's folder
    trained_on: int = field(default=0, compare=False)  # audited training photos; only 0.1.0 left any in

    def __str__(self) -> str:
        parts = [f"{self.photos:,} photos"]
        if self.draws > 1:
            parts.append(f"{self.draws} draws each")
        parts += [f"{name}={value}" for name, value in self.settings.items()]
        return ", ".join(parts)


def condition_digest(basis: Basis | None) -> str | None:
    """Returns the digest of the user's own condition that a score measures, or None if it is any other score."""
    return basis.settings.get("condition") if basis else None


def score_bases(run: Run) -> dict[str, Basis | None]:
    """Returns the basis of each of the run's scores. It is None for a kept score that does not state one."""
    if not run.finished:
        return {}
    last_epoch = run.epochs[-1]
    validation = Basis(int(last_epoch["evaluated"]), fingerprint=run.settings.get("validation"))
    bases: dict[str, Basis | None] = dict.fromkeys(last_epoch, validation)
    kept = run.kept_scores()
    for score in kept["scores"]:
        stated = kept["measured_on"].get(score)
        bases[score] = Basis(**stated) if stated else None
    return bases


def is_outdated(basis: Basis | None, run: Run, fingerprints: Fingerprints) -> bool:
    """Returns whether the score's store has changed since. ``fingerprints`` remembers the stores that were opened."""
    if basis is None or basis.store is None:
        return False
    path = (run.folder / basis.store).resolve()
    if path not in fingerprints:
        try:
            fingerprints[path] = SceneStore(path).fingerprint
        except InputError:  # records are shared without their stores
            fingerprints[path] = None
    return fingerprints[path] not in (None, basis.fingerprint)


def keep_audit(report: Report, model: str, run: Run) -> None:
    """Adds the model's measures to the run's scores, except where those come from a larger audit that still holds."""
    fingerprints: Fingerprints = {}
    before = score_bases(run)
    outdated = [score for score, basis in before.items() if is_outdated(basis, run, fingerprints)]
    standing = {score: basis for score, basis in before.items() if score not in outdated}

    cutouts = len(report.store.with_cutouts())
    bases = {}
    name_is_taken = []
    for name, study in report.studies.items():
        for measure in study.measures:
            basis = _basis(report, model, study, measure, run)
            if measure.name not in standing:
                bases[measure.name] = basis
            elif measure.condition_digest and not condition_digest(standing[measure.name]):
                name_is_taken.append(measure.name)
            elif _replaces(basis, standing[measure.name], name, cutouts):
                bases[measure.name] = basis

    notes = {}
    for name in bases:
        warning = report.near_chance(model, name)
        if warning and report.measures[name].compares_runs:
            notes[name] = warning
    add_scores(
        run,
        report.scores(model).value[list(bases)].to_dict(),
        notes=notes,
        measured_on={name: asdict(basis) for name, basis in bases.items()},
        outdated=outdated,
    )

    staying = len(report.measures) - len(bases) - len(name_is_taken)
    if outdated:
        print(f"{model}: {len(outdated)} earlier scores no longer count, since their store has changed.")
    if staying:
        print(f"{model}: {staying} scores stay as they were, since this audit is smaller than theirs was, or may be.")
    if name_is_taken:
        print(
            f"{model}: not kept, since the run has another score so named: {some(name_is_taken)}. Rename the condition."
        )


def _replaces(new: Basis, earlier: Basis | None, study: str, cutouts: int) -> bool:
    """Returns whether a new score takes the place of an earlier one. ``cutouts`` is how many the store has."""
    if earlier is None:  # it is taken to be from a default audit, and a benchmark is always scored whole
        default = STUDIES[study](AuditSettings()) if study in STUDIES else Study({}, [])
        return bool(default.parts) or new.photos >= min(default.max_photos or cutouts, cutouts)
    if condition_digest(new) != condition_digest(earlier):  # the earlier score measured something else
        return True
    return (new.photos, new.draws) >= (earlier.photos, earlier.draws)


def _basis(report: Report, model: str, study: Study, measure: Measure, run: Run) -> Basis:
    if study.parts:
        rows = report.predictions
        is_scored = (rows.model == model) & rows.condition.isin(study.parts)
        return Basis(photos=int(is_scored.sum()))

    defaults = AuditSettings()
    changed = {}
    for name in ("seed", "restrict", "order", "max_doubt", *measure.depends_on):
        if getattr(report.settings, name) != getattr(defaults, name):
            changed[name] = getattr(report.settings, name)
    if measure.condition_digest:
        changed["condition"] = measure.condition_digest
    conditions = [report.conditions[name] for name in study.conditions]
    store_from_run = os.path.relpath(report.store.path.resolve(), run.folder.resolve())
    return Basis(
        photos=len(conditions[0].scenes),
        draws=max(condition.draws for condition in conditions),
        fingerprint=report.store.fingerprint,
        settings=changed,
        store=Path(store_from_run).as_posix(),
    )
