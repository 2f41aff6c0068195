"""Decides whether a run is reused, continued, scored again or trained, and trains it in this process or in several."""

import json
import math
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from torch import nn

from nbsupport.models.checkpoints import DamagedFile, add_trained_on
from nbsupport.models.classifier import Classifier
from nbsupport.photos.collection import Photos
from nbsupport.plumbing import ranks
from nbsupport.plumbing.devices import pick_device
from nbsupport.plumbing.errors import InputError, some
from nbsupport.plumbing.files import digest, remove_partial
from nbsupport.plumbing.identity import Identity, all_settings, identify
from nbsupport.plumbing.ranks import launch
from nbsupport.plumbing.reuse import (
    is_forced,
    keep_identity,
    kept_parts,
    say,
    staging_folder,
    swap_in,
    undo_broken_swaps,
    why_new,
)
from nbsupport.runs.records import NAME as RECORD
from nbsupport.runs.records import SCORES, Run
from nbsupport.store import SceneStore
from nbsupport.train.format_1 import adopt_runs
from nbsupport.train.loop import STATE_FILES, Evaluate, Learner, OnEpoch, save_run, train_loop
from nbsupport.train.recipes import Execution, Recipe
from nbsupport.train.samples import Samples

VERSION = 1  # of what training computes
LOCK_SECONDS = 10  # the loader's workers outlive a killed job by some seconds, and its lock with them

# What belongs to a run's model, and goes with it when the run is trained anew. Anything else is the user's.
_OF_THE_MODEL = {SCORES, "results", "tensorboard", *STATE_FILES}


def check_inputs(model: Classifier, source: SceneStore | Photos, validation: Photos, recipe: Recipe) -> None:
    """Refuses a model, photos and a recipe that do not belong together."""
    if not isinstance(model, Classifier):
        raise InputError(
            f"A {type(model).__name__} does not say what it expects. Pass it through load_classifier first: "
            "load_classifier(network, classes=..., size=..., mean=..., std=...)."
        )
    if isinstance(source, SceneStore):
        source.check_finished()
    check_classes(source)
    for what, classes in {"model": model.classes, "validation photos": validation.classes}.items():
        if classes != source.classes:
            raise InputError(
                f"{_where(source)} has the classes {some(source.classes)}, but those of the {what} are "
                f"{some(classes)}. Use the same data at every stage."
            )
    if model.preprocessing.size != recipe.size:
        raise InputError(f"The model takes {model.preprocessing.size} px, but the recipe's size is {recipe.size}.")


def check_classes(source: SceneStore | Photos) -> None:
    """Refuses to train on photos of one class, on which any model would score 100%."""
    labels = source.geometry.label.tolist() if isinstance(source, SceneStore) else source.labels
    if len(set(labels)) == 1:
        raise InputError(
            f"{_where(source)} has photos of one class only, {source.classes[labels[0]]}, and training takes two. "
            "Give the folder that holds a subfolder for each class."
        )


def _where(source: SceneStore | Photos) -> str:
    return f"The store {source.path}" if isinstance(source, SceneStore) else str(source.root)


def fit(
    learner: Learner,
    samples: Samples,
    evaluate: Evaluate,
    recipe: Recipe,
    seed: int,
    folder: Path,
    execution: Execution,
    *,
    parts: Mapping[str, Any],
    settings: Mapping[str, Any],
    trained_on: np.ndarray,
    group: int = 1,
    on_epoch: OnEpoch = None,
    force: bool = False,
) -> Run:
    """Returns the finished run, which is in ``folder`` with a hash of its identity added to the name.

    ``parts`` are those of the identity besides the samples, the recipe and the seed. ``settings`` say the same for the
    record, where people read them. ``trained_on`` has the checksums of every photo that the model will have seen.
    The loss couples ``group`` samples, so they reach the device together.
    """
    if samples.count < recipe.batch_size:
        raise InputError(
            f"batch_size is {recipe.batch_size}, but there are only {samples.count} training photos. "
            f"Lower it in the recipe: in a notebook, recipe_changes = {{'batch_size': {samples.count // 2 * 2}}}."
        )
    frozen = [name for name, weight in learner.network.named_parameters() if not weight.requires_grad]
    if len(frozen) == len(list(learner.network.parameters())):
        raise InputError(
            "Every weight of the model is frozen, as LLB leaves its backbone. To train it, call requires_grad_(True)."
        )
    if recipe.warmup_epochs >= recipe.epochs:
        warnings.warn(f"All {recipe.epochs} epochs are warm-up: lower warmup_epochs.", stacklevel=3)

    part_size = _part_size(recipe, execution, group)
    split_matters = learner.runs_users_code or _split_changes_result(learner.network, recipe)
    split = part_size if split_matters and part_size != recipe.batch_size else None
    parts = {**parts, **samples.parts, "recipe": recipe, "seed": seed}
    identity = identify("run", VERSION, **parts, frozen=frozen or None, device_batch_size=split)
    settings = {**settings, **samples.settings, "recipe": recipe, "seed": seed}
    if "loss" in identity.parts:
        settings["loss"] = identity.parts["loss"]

    name = folder.with_name(re.sub(r"[^\w.+-]+", "_", folder.name))
    undo_broken_swaps(name.parent)
    namesakes = sorted(path for path in name.parent.glob(f"{name.name}-{'[0-9a-f]' * 8}") if (path / RECORD).exists())
    adopt_runs(namesakes, identity, parts, settings, split_matters)

    loop = partial(train_loop, learner, samples, evaluate, recipe, seed, part_size, execution)
    job = _Job(loop, execution, identity, json.loads(json.dumps(settings, default=_for_the_record)), trained_on)
    return _reuse_or_train(job, learner, evaluate, name, namesakes, on_epoch, force)


def _for_the_record(setting: Any) -> Any:
    return setting.fingerprint if isinstance(setting, Photos | SceneStore) else all_settings(setting)


def _part_size(recipe: Recipe, execution: Execution, group: int) -> int:
    """Returns the largest part of a batch that fits the device, and gives each process as many parts."""
    processes = execution.processes * execution.nodes
    unit = math.lcm(2 if recipe.mixup or recipe.cutmix else 1, group)
    if recipe.batch_size % (unit * processes):
        raise InputError(
            f"batch_size is {recipe.batch_size}, but {processes} processes need a multiple of {unit * processes}. "
            "Change the number of processes."
        )
    largest = max(min(execution.device_batch_size, recipe.batch_size), unit)
    return max(size for size in range(unit, largest + 1, unit) if recipe.batch_size % (size * processes) == 0)


def _split_changes_result(network: nn.Module, recipe: Recipe) -> bool:
    """Whether a step depends on how its batch is cut into parts, beyond rounding.

    Batch norm and mixing act within a part, and erasing, dropout and drop path draw their random numbers for one.
    """
    if recipe.mixup or recipe.cutmix or recipe.erasing:
        return True
    for layer in network.modules():
        rates = [rate for name, rate in vars(layer).items() if name == "p" or "drop" in name]
        if isinstance(layer, nn.modules.batchnorm._BatchNorm) or any(type(rate) is float and rate for rate in rates):
            return True
    return False


def _reuse_or_train(
    job: "_Job",
    learner: Learner,
    evaluate: Evaluate,
    name: Path,
    namesakes: list[Path],
    on_epoch: OnEpoch,
    force: bool,
) -> Run:
    """Returns the finished run, and says in one line how it comes about. ``namesakes`` hold the runs of that name."""
    identity = job.identity

    def differing_only_in(*names: str) -> list[Run]:
        kept = {folder: kept_parts(folder) for folder in namesakes}
        similar = [folder for folder, parts in kept.items() if parts and identity.changed_parts(parts) <= set(names)]
        return [Run.open(folder) for folder in similar]

    same = next(iter(differing_only_in()), None)
    folder = same.folder if same else _free_folder(name, identity, namesakes)
    staging = staging_folder(folder, identity.digest)
    if force and (not same or is_forced(force, folder / RECORD)):
        say(f"Training {folder.name} anew, as force asks.")
        return job.train_and_replace(staging, folder, on_epoch)
    if same and same.finished and (loss := _lost_file(same, learner)):
        say(f"Training {folder.name} anew: {loss}.")
        return job.train_and_replace(staging, folder, on_epoch)
    if same and same.finished:
        say(f"Reusing the finished run {folder.name}: nothing that it was made from has changed.")
        with _locked(folder):
            add_trained_on(folder, job.trained_on)
            _remove_state(folder)
        return same
    if staging.exists():
        say(f"Continuing {folder.name}, which force began.")
        return job.train_and_replace(staging, folder, on_epoch)

    # These two parts may change while a run is unfinished. The validation photos never change its weights.
    unfinished = (run for run in differing_only_in("device_batch_size", "validation") if not run.finished)
    if stopped := same or next(filter(_is_idle, unfinished), None):
        changes = identity.changes(kept_parts(stopped.folder) or {})
        ending = f"; {some(changes)}." if changes else "."
        say(f"Continuing {stopped.folder.name} after {len(stopped.epochs)} epochs{ending}")
        return job.train(stopped.folder, on_epoch)
    for run in differing_only_in("validation"):
        if run.finished and not _lost_file(run, learner):
            say(f"Reusing the weights of {run.folder.name}, and scoring them again: the validation photos differ.")
            rescored = Run(folder, job.settings, run.environments, _score_again(run, learner, evaluate), finished=True)
            with _locked(folder):
                job.introduce(folder)
                save_run(learner, rescored)
            return rescored

    reason = why_new(identity, namesakes)
    if namesakes and not reason:
        reason = f"{namesakes[0].name} was made from something else, or before a correction"
    say(f"Training {folder.name}: {reason}." if reason else f"Training {folder.name}.")
    return job.train(folder, on_epoch)


def _free_folder(name: Path, identity: Identity, taken: list[Path]) -> Path:
    """Returns a folder that is named after the identity. A run that changed on its way may hold the first choice."""
    suffixes = (digest([identity.digest, attempt]) if attempt else identity.digest for attempt in count())
    folders = (name.with_name(f"{name.name}-{suffix[:8]}") for suffix in suffixes)
    return next(folder for folder in folders if folder not in taken)


def _lost_file(run: Run, learner: Learner) -> str:
    """Returns what a finished run has lost, in words, or nothing if it is whole."""
    for name in learner.files:
        if not (run.folder / name).exists():
            return f"its {name} is gone"
        try:
            learner.read(run.folder / name)
        except DamagedFile:
            return f"its {name} is damaged"
    return ""


def _score_again(trained: Run, learner: Learner, evaluate: Evaluate) -> list[dict[str, float]]:
    """Gives the learner the weights of ``trained``, and returns its epochs. Only the last can have the new scores."""
    weights = learner.network.state_dict()
    for name in learner.files:
        weights.update(learner.read(trained.folder / name))
    learner.network.load_state_dict(weights)
    learner.network.eval()
    scores = evaluate()
    epochs = [{name: value for name, value in epoch.items() if name not in scores} for epoch in trained.epochs]
    epochs[-1].update(scores)
    return epochs


@dataclass(frozen=True)
class _Job:
    """The training that was asked for, in any folder. Each process gets a copy."""

    loop: Callable[[Run, OnEpoch], Run]
    execution: Execution
    identity: Identity
    settings: dict[str, Any]
    trained_on: np.ndarray

    def train(self, folder: Path, on_epoch: OnEpoch) -> Run:
        """Trains to the end, from whatever state ``folder`` holds."""
        execution = self.execution
        if execution.processes * execution.nodes == 1:
            return self._train_here(folder, on_epoch)
        shown = len(self._as_saved(folder).epochs)

        def watch() -> None:
            nonlocal shown
            run = self._as_saved(folder)
            if on_epoch and len(run.epochs) > shown:
                shown = len(run.epochs)
                on_epoch(run)

        work = partial(self._train_here, folder, None)
        launch(work, pick_device(execution.device), folder, execution.processes, execution.nodes, watch)
        watch()
        return Run.open(folder)

    def train_and_replace(self, staging: Path, folder: Path, on_epoch: OnEpoch) -> Run:
        """What ``folder`` holds stays until the new run is whole."""
        self.train(staging, on_epoch)
        for entry in list(folder.iterdir()) if folder.exists() else []:
            if entry.name not in _OF_THE_MODEL and not (staging / entry.name).exists():
                entry.rename(staging / entry.name)
        swap_in(staging, folder)
        return Run.open(folder)

    def introduce(self, folder: Path) -> None:
        keep_identity(folder, self.identity)
        add_trained_on(folder, self.trained_on)

    def _train_here(self, folder: Path, on_epoch: OnEpoch) -> Run:
        """Rank 0 alone writes, so it holds the lock."""
        writes = ranks.rank() == 0
        with _locked(folder) if writes else nullcontext():
            if writes:
                remove_partial(folder)
                self.introduce(folder)
            ranks.wait_for_all()
            run = self._as_saved(folder)
            if not run.finished:
                run = self.loop(replace(run, settings=self.settings), on_epoch)
            if writes:
                _remove_state(folder)
        return run

    def _as_saved(self, folder: Path) -> Run:
        return Run.open(folder) if (folder / RECORD).exists() else Run(folder, self.settings, [], [], False)


def _remove_state(folder: Path) -> None:
    for name in reversed(STATE_FILES):
        (folder / name).unlink(missing_ok=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        with FileLock(folder / ".lock", timeout=LOCK_SECONDS):
            yield
    except Timeout:
        raise InputError(f"Another job is training in {folder}. Wait for it, or stop it and rerun.") from None


def _is_idle(run: Run) -> bool:
    try:
        with _locked(run.folder):
            return True
    except InputError:
        return False
