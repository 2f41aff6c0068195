"""Decides whether a run is reused, continued or trained, and trains it in this process or in several."""

import json
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from nbsupport.identity import reuse
from nbsupport.identity.describing import all_settings
from nbsupport.identity.parts import Identity, identify
from nbsupport.models import trained_photos
from nbsupport.plumbing import ranks
from nbsupport.plumbing.devices import pick_device
from nbsupport.plumbing.errors import InputError, some
from nbsupport.plumbing.files import remove_partial
from nbsupport.plumbing.launch import launch
from nbsupport.runs import records
from nbsupport.runs.records import Run
from nbsupport.train import state
from nbsupport.train.batches import device_batch, split_changes_result, steps_per_epoch
from nbsupport.train.earlier_runs import EarlierRuns, missing_file
from nbsupport.train.execution import Execution
from nbsupport.train.loop import Loop
from nbsupport.train.recipes import Recipe
from nbsupport.train.task import Task

VERSION = 1  # of what training computes
LOCK_SECONDS = 10  # the loader's workers outlive a killed job by some seconds, and its lock with them

# What belongs to a run's model, and goes with it when the run is trained anew. Anything else is the user's.
_OF_THE_MODEL = {records.SCORES, "results", "tensorboard", *state.FILES}

OnEpoch = Callable[[Run], None] | None


def fit(
    task: Task,
    recipe: Recipe,
    seed: int,
    folder: Path,
    execution: Execution,
    on_epoch: OnEpoch = None,
    force: bool = False,
) -> Run:
    """Returns the finished run, and says in one line whether it was reused, continued or trained, and why.

    The run's folder is ``folder`` with a hash of its identity added to the name, so no other run overwrites it.
    """
    steps_per_epoch(task.samples.count, recipe)
    if not any(weight.requires_grad for weight in task.network.parameters()):
        raise InputError(
            "Every weight of the model is frozen, as LLB leaves its backbone. To train it, call requires_grad_(True)."
        )
    if recipe.warmup_epochs >= recipe.epochs:
        warnings.warn(f"All {recipe.epochs} epochs are warm-up: lower warmup_epochs.", stacklevel=3)
    split = device_batch(recipe, execution.device_batch_size, task.group, execution.processes * execution.nodes)
    split_matters = task.runs_users_code or split_changes_result(task.network, recipe)
    frozen = [name for name, weight in task.network.named_parameters() if not weight.requires_grad]
    identity = identify(
        "run",
        VERSION,
        **task.parts,
        **task.samples.parts,
        recipe=recipe,
        seed=seed,
        frozen=frozen or None,
        device_batch_size=split if split_matters and split != recipe.batch_size else None,
    )
    settings = {**task.settings, **task.samples.settings, "recipe": all_settings(recipe), "seed": seed}
    if "loss" in identity.parts:
        settings["loss"] = identity.parts["loss"]
    job = _Job(task, recipe, seed, execution, identity, json.loads(json.dumps(settings)), on_epoch)
    earlier = EarlierRuns(folder, identity)
    earlier.adopt_format_1(task, recipe, job.settings, split_matters)
    return _reuse_or_train(job, earlier, force)


def _reuse_or_train(job: "_Job", earlier: EarlierRuns, force: bool) -> Run:
    same = earlier.same()
    folder = same.folder if same else earlier.new_folder()
    staging = reuse.staging_folder(folder, job.identity.digest)
    if force and (not same or reuse.is_forced(force, folder / records.NAME)):
        reuse.say(f"Training {folder.name} anew, as force asks.")
        return job.train_and_replace(staging, folder)
    if same and same.finished and (loss := missing_file(same, job.task)):
        reuse.say(f"Training {folder.name} anew: {loss}.")
        return job.train_and_replace(staging, folder)
    if same and same.finished:
        reuse.say(f"Reusing the finished run {folder.name}: nothing that it was made from has changed.")
        return job.reuse(same)
    if staging.exists():
        reuse.say(f"Continuing {folder.name}, which force began.")
        return job.train_and_replace(staging, folder)
    if stopped := same or earlier.to_continue(LOCK_SECONDS):
        changes = job.identity.changes(reuse.kept_parts(stopped.folder) or {})
        ending = f"; {some(changes)}." if changes else "."
        reuse.say(f"Continuing {stopped.folder.name} after {len(stopped.epochs)} epochs{ending}")
        return job.train(stopped.folder)
    if trained := earlier.to_score_again(job.task):
        reuse.say(
            f"Reusing the weights of {trained.folder.name}, and scoring them again: the validation photos differ."
        )
        return job.score_again(trained, folder)
    reason = earlier.why_none_serves()
    reuse.say(f"Training {folder.name}: {reason}." if reason else f"Training {folder.name}.")
    return job.train(folder)


@dataclass(frozen=True)
class _Job:
    """The run that was asked for, and each way of getting it."""

    task: Task
    recipe: Recipe
    seed: int
    execution: Execution
    identity: Identity
    settings: dict[str, Any]
    on_epoch: OnEpoch

    def reuse(self, run: Run) -> Run:
        with _locked(run.folder):
            trained_photos.add_trained_on(run.folder, self.task.trained_on)
            state.remove(run.folder)
        return run

    def train(self, folder: Path) -> Run:
        """Trains to the end, from whatever state ``folder`` holds."""
        execution = self.execution
        if execution.processes * execution.nodes == 1:
            return self._train_here(folder)
        shown = len(self._as_saved(folder).epochs)

        def watch() -> None:
            nonlocal shown
            run = self._as_saved(folder)
            if self.on_epoch and len(run.epochs) > shown:
                shown = len(run.epochs)
                self.on_epoch(run)

        work = partial(replace(self, on_epoch=None)._train_here, folder)
        launch(work, pick_device(execution.device), folder, execution.processes, execution.nodes, watch)
        watch()
        return Run.open(folder)

    def train_and_replace(self, staging: Path, folder: Path) -> Run:
        """What ``folder`` holds stays until the new run is whole."""
        self.train(staging)
        for entry in list(folder.iterdir()) if folder.exists() else []:
            if entry.name not in _OF_THE_MODEL and not (staging / entry.name).exists():
                entry.rename(staging / entry.name)
        reuse.swap_in(staging, folder)
        return Run.open(folder)

    def score_again(self, trained: Run, folder: Path) -> Run:
        """Returns a run with the weights of ``trained``. Only its last epoch can be scored again."""
        weights = self.task.network.state_dict()
        for name in self.task.files:
            weights.update(self.task.read(trained.folder / name))
        self.task.network.load_state_dict(weights)
        self.task.network.eval()
        scores = self.task.evaluate()
        epochs = [dict(epoch) for epoch in trained.epochs]
        for epoch in epochs:
            for name in scores:
                epoch.pop(name, None)
        epochs[-1].update(scores)
        run = Run(folder, self.settings, trained.environments, epochs, finished=True)
        with _locked(folder):
            self._introduce(folder)
            self.task.export(folder, {"epochs_done": len(epochs), **self.settings})
            records.write_record(run)
        return run

    def _train_here(self, folder: Path) -> Run:
        """Rank 0 alone writes, so it holds the lock."""
        writes = ranks.rank() == 0
        with _locked(folder) if writes else nullcontext():
            if writes:
                remove_partial(folder)
                self._introduce(folder)
            ranks.wait_for_all()
            run = self._as_saved(folder)
            if not run.finished:
                run = replace(run, settings=self.settings)
                run = Loop(self.task, self.recipe, self.seed, run, self.execution).run(self.on_epoch)
            if writes:
                state.remove(folder)
        return run

    def _introduce(self, folder: Path) -> None:
        reuse.keep_identity(folder, self.identity)
        trained_photos.add_trained_on(folder, self.task.trained_on)

    def _as_saved(self, folder: Path) -> Run:
        return Run.open(folder) if (folder / records.NAME).exists() else Run(folder, self.settings, [], [], False)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        with FileLock(folder / ".lock", timeout=LOCK_SECONDS):
            yield
    except Timeout:
        raise InputError(f"Another job is training in {folder}. Wait for it, or stop it and rerun.") from None
