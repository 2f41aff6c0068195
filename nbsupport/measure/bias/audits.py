"""Measures any classifier's background, focus, centre and size bias."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nbsupport.measure.bias import per_image
from nbsupport.measure.bias.attribution import Attribution, foreground_focus
from nbsupport.measure.bias.conditions import Composites, Condition, RealPhotos, store_conditions
from nbsupport.measure.bias.kept_answers import KeptAnswers
from nbsupport.measure.bias.passes import Folders, Probe, Results, Runner, Subject, checked_logits, classify
from nbsupport.measure.bias.report import Report
from nbsupport.measure.bias.settings import STUDIES, AuditSettings
from nbsupport.models import load_classifier
from nbsupport.models.classifier import Classifier
from nbsupport.models.matching import match_outputs
from nbsupport.photos.background_benchmarks import open_counteranimal, open_imagenet9
from nbsupport.photos.names import imagenet_lineages
from nbsupport.plumbing.checks import Count, checked, with_changes
from nbsupport.plumbing.devices import pick_device, pick_workers
from nbsupport.plumbing.errors import InputError, unknown_name
from nbsupport.plumbing.files import PathLike
from nbsupport.plumbing.launch import launch
from nbsupport.plumbing.progress import Progress
from nbsupport.store import SceneStore
from nbsupport.train.unseen import seen_scenes

Model = PathLike | nn.Module


def audit(
    model: Model | Mapping[str, Model],
    store: SceneStore | PathLike,
    studies: Sequence[str] = STUDIES,
    *,
    benchmarks: Mapping[str, PathLike] | None = None,
    folder: PathLike | None = None,
    device: str = "auto",
    processes: int = 1,
    batch_size: int = 32,
    workers: int | None = None,
    force: bool = False,
    **changes: Any,
) -> Report:
    """Runs some of the studies ``background``, ``focus``, ``centre`` and ``size`` on a store of validation photos.

    ``model`` is anything that :func:`load_classifier` takes, or ``{name: model}`` to compare several on the same
    pictures. ``benchmarks`` maps ``imagenet9`` and ``counteranimal`` to their folders. With a ``folder``, results are
    kept there as they come, and a later call measures only what is new, unless ``force`` is set. ``processes`` share
    the work, one per GPU. Other keywords are the fields of :class:`AuditSettings`, such as ``draws=4``.
    """
    changes["studies"] = [studies] if isinstance(studies, str) else studies
    settings = with_changes(AuditSettings(), changes)
    store = store if isinstance(store, SceneStore) else SceneStore(store)
    conditions, real = store_conditions(store, settings), _benchmark_conditions(benchmarks or {})
    target, batch_size = pick_device(device), checked("batch_size", batch_size, Count)
    with ExitStack() as stack:
        models = {name: stack.enter_context(_lent(each, target)) for name, each in _named(model).items()}
        subjects = [Subject(name, m, match_outputs(store.classes, m.classes, name)) for name, m in models.items()]
        for name, each in models.items() if real else ():
            match_outputs(list(imagenet_lineages()), each.classes, f"The benchmarks need an ImageNet model, but {name}")
        focus = conditions.get("focus")
        explainers = {name: Attribution(m, settings.methods, settings.steps) for name, m in models.items() if focus}
        scored = [condition for name, condition in conditions.items() if name != "focus"] + list(real)
        if checked("processes", processes, Count) > 1:
            folder = folder or stack.enter_context(TemporaryDirectory())
        trained_on = {name: _count_trained(name, each, store, conditions) for name, each in models.items()}
        classifying = [(each, classify(settings.restrict and not isinstance(each, RealPhotos))) for each in scored]
        explaining = [(focus, _explain(explainers, settings, len(focus)))] if focus else []
        kept = None
        if folder:
            kept = KeptAnswers(Path(folder).expanduser() / "results", [*classifying, *explaining], subjects, force)
        folders = kept.folders if kept else {}
        measure = partial(_measure, subjects, classifying, explaining, folders, batch_size, workers)
        if processes > 1 and kept:
            launch(measure, target, kept.root, processes)
        answers, explained = measure()  # after the ranks, this only reads what they left
        if kept:
            kept.finish()
    tables = [
        per_image.predictions(condition, subject, results[subject.name])
        for condition, results in zip(scored, answers, strict=True)
        for subject in subjects
    ]
    report = Report(
        store,
        settings,
        per_image.joined(tables),
        per_image.focus(focus, settings.methods, explained),
        {name: each.preprocessing for name, each in models.items()},
        conditions,
        {name: {m: found[f"map_{m}"] for m in settings.methods} for name, found in explained.items()},
        {name: explainer.layer.name for name, explainer in explainers.items() if explainer.layer},
        {name: count for name, count in trained_on.items() if count},
    )
    for row in report.table.query("measure in ('centre_bias', 'size_bias') and note != ''").itertuples():
        warnings.warn(f"The {row.measure} of {row.model} means little: {row.note}.", stacklevel=2)
    return report


def _measure(
    subjects: Sequence[Subject],
    classifying: Sequence[tuple[Condition, Probe]],
    explaining: Sequence[tuple[Condition, Probe]],
    folders: Folders,
    batch_size: int,
    workers: int | None,
) -> tuple[list[dict[str, Results]], dict[str, Results]]:
    """Each subject's answers to each scored condition, and its attributions."""
    workers = pick_workers(subjects[0].model.device, workers)
    pictures = sum(len(condition) for condition, _ in classifying)
    with Progress("Classifying", len(subjects) * pictures, "pictures") as progress:
        runner = Runner(folders, batch_size, workers, progress)
        answers = [runner.run(condition, subjects, probe) for condition, probe in classifying]
    if not explaining:
        return answers, {}
    ((focus, probe),) = explaining
    with Progress("Attributing", len(subjects) * len(focus), "pictures") as progress:
        runner = Runner(folders, max(batch_size // 4, 1), workers, progress)  # gradients need the memory
        return answers, runner.run(focus, subjects, probe)


def _count_trained(name: str, model: Classifier, store: SceneStore, conditions: Mapping[str, Composites]) -> int:
    """How many of the audited photos the model was trained on. The audit goes on, with a warning."""
    if not model.training_is_recorded:
        print(f"{name} has no record of its training photos, so it is not known whether {store.path} holds any.")
    scenes = np.unique(np.concatenate([condition.scenes for condition in conditions.values()]))
    count = int(seen_scenes(store, model.trained_on)[scenes].sum())
    if count:
        warnings.warn(
            f"{name} was trained on {count:,} of the {len(scenes):,} audited photos in {store.path}, so its scores "
            "flatter it.",
            stacklevel=4,
        )
    return count


def _named(model: Model | Mapping[str, Model]) -> dict[str, Model]:
    if isinstance(model, Classifier):
        return {model.source["name"]: model}
    if isinstance(model, list | tuple) or (isinstance(model, Mapping) and not model):
        raise InputError("Give one model, or several as {name: model}.")
    return {str(name): each for name, each in model.items()} if isinstance(model, Mapping) else {str(model): model}


@contextmanager
def _lent(given: Model, device: torch.device) -> Iterator[Classifier]:
    """The classifier in eval mode on ``device``. A caller's own is left as it was found."""
    modes = {module: module.training for module in given.modules()} if isinstance(given, nn.Module) else {}
    model = load_classifier(given)
    home = model.device
    try:
        yield model.to(device)
    finally:
        model.to(home)
        for module, training in modes.items():
            module.training = training


def _benchmark_conditions(benchmarks: Mapping[str, PathLike]) -> list[RealPhotos]:
    readers = {"imagenet9": open_imagenet9, "counteranimal": open_counteranimal}
    conditions = []
    for given, folder in checked("benchmarks", benchmarks, dict[str, Path]).items():
        if (name := re.sub(r"[\W_]", "", given.lower())) not in readers:
            raise unknown_name("benchmark", given, readers)
        parts = readers[name](folder.expanduser())
        conditions += [RealPhotos(f"{name}_{part}", photos, name == "imagenet9") for part, photos in parts.items()]
    return conditions


def _explain(explainers: Mapping[str, Attribution], settings: AuditSettings, photos: int) -> Probe:
    examples = per_image.examples(photos)

    def ask(subject: Subject, images: Tensor, masks: Tensor, numbers: list[int]) -> Results:
        prediction = subject.predict(checked_logits(subject, images), settings.restrict)
        results = {"prediction": prediction, "area": masks.float().mean((1, 2))}
        for method, maps in explainers[subject.name](images, prediction).items():
            results[f"focus_{method}"] = foreground_focus(maps, masks)
            results[f"empty_{method}"] = ~maps.flatten(1).any(1)
            results[f"map_{method}"] = maps.cpu()[torch.from_numpy(np.isin(numbers, examples))]
        return results

    return Probe(ask, [settings.methods, settings.steps, settings.restrict], piece=16)
