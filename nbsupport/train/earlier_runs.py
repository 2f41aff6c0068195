"""Looks among the runs on disk for one that can be reused, continued or scored again."""

import json
import re
from dataclasses import replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from nbsupport.identity import reuse
from nbsupport.identity.parts import Identity
from nbsupport.models.tensor_files import DamagedFile
from nbsupport.plumbing.files import digest
from nbsupport.runs import records
from nbsupport.runs.records import Run
from nbsupport.train import format_1
from nbsupport.train.recipes import Recipe
from nbsupport.train.task import Task

# Parts of a run's identity that may change while it is unfinished. The second never changes its weights.
DEVICE_BATCH = "device_batch_size"
VALIDATION = "validation"


class EarlierRuns:
    """The runs whose folders are named ``<name>-<hash>``, and how they relate to the one with ``identity``."""

    def __init__(self, name: Path, identity: Identity) -> None:
        self.name = name.with_name(re.sub(r"[^\w.+-]+", "_", name.name))
        self.identity = identity
        reuse.undo_broken_swaps(self.name.parent)

    @cached_property
    def folders(self) -> list[Path]:
        candidates = self.name.parent.glob(f"{self.name.name}-{'[0-9a-f]' * 8}")
        return sorted(folder for folder in candidates if (folder / records.NAME).exists())

    def same(self) -> Run | None:
        """Returns the run with this very identity, finished or not."""
        return next(iter(self._differing_only_in(set())), None)

    def to_continue(self, lock_seconds: float) -> Run | None:
        """Returns an unfinished run that differs only in what may change on the way, and that no job is training."""
        for run in self._differing_only_in({DEVICE_BATCH, VALIDATION}):
            if not run.finished and _is_idle(run.folder, lock_seconds):
                return run
        return None

    def to_score_again(self, task: Task) -> Run | None:
        """Returns a finished run with the weights that this one would get, but other validation photos."""
        candidates = self._differing_only_in({VALIDATION})
        return next((run for run in candidates if run.finished and not missing_file(run, task)), None)

    def new_folder(self) -> Path:
        """Returns a free folder, named after the identity. A run that changed on its way may hold the first choice."""
        for attempt in count():
            suffix = digest([self.identity.digest, attempt]) if attempt else self.identity.digest
            folder = self.name.with_name(f"{self.name.name}-{suffix[:8]}")
            if folder not in self.folders:
                break
        return folder

    def why_none_serves(self) -> str:
        if reason := reuse.why_new(self.identity, self.folders):
            return reason
        if self.folders:
            return f"{self.folders[0].name}, of the first release, was made from something else, or before a correction"
        return ""

    def adopt_format_1(self, task: Task, recipe: Recipe, settings: dict[str, Any], split_matters: bool) -> None:
        """Gives an identity to the run that the first release would have taken. From then on, it goes by that."""
        unnamed = [folder for folder in self.folders if reuse.kept_parts(folder) is None]
        if not unnamed or self.identity.unknown:
            return
        as_recorded = {**settings, **task.samples.format_1(), **task.format_1(), "recipe": format_1.recorded(recipe)}
        added_since = {"backbone_weights": None}
        for run in map(Run.open, unnamed):
            if run.settings | added_since != json.loads(json.dumps(as_recorded)) | added_since:
                continue
            parts = {name: part for name, part in self.identity.parts.items() if name != DEVICE_BATCH}
            split = run.environments[-1]["device_batch_size"]
            if split_matters and split != recipe.batch_size:
                parts[DEVICE_BATCH] = split
            if not task.scored_all:
                parts[VALIDATION] = "with photos that it trained on"
            reuse.keep_identity(run.folder, replace(self.identity, parts=parts))
            reuse.say(f"Found the run {run.folder.name} {format_1.NOTICE}. force trains it anew.")

    def _differing_only_in(self, names: set[str]) -> list[Run]:
        kept = {folder: reuse.kept_parts(folder) for folder in self.folders}
        similar = [folder for folder, parts in kept.items() if parts and self.identity.changed_parts(parts) <= names]
        return [Run.open(folder) for folder in similar]


def missing_file(run: Run, task: Task) -> str:
    """Returns what a finished run has lost, in words, or nothing if it is whole."""
    for name in task.files:
        if not (run.folder / name).exists():
            return f"its {name} is gone"
        try:
            task.read(run.folder / name)
        except DamagedFile:
            return f"its {name} is damaged"
    return ""


def _is_idle(folder: Path, lock_seconds: float) -> bool:
    try:
        with FileLock(folder / ".lock", timeout=lock_seconds):
            return True
    except Timeout:
        return False
