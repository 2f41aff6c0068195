"""Measures any classifier's background, focus, centre and size bias, and its accuracy under a user's conditions."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nbsupport.measure.bias import per_image
from nbsupport.measure.bias.attribution import Attribution, foreground_focus
from nbsupport.measure.bias.conditions import (
    Composites,
    RealPhotos,
    audited_scenes,
    benchmark_conditions,
    store_conditions,
)
from nbsupport.measure.bias.first_look import warn_if_near_chance
from nbsupport.measure.bias.kept_answers import KeptAnswers
from nbsupport.measure.bias.passes import Folders, Probe, Question, Results, Runner, Subject, classify, fast_logits
from nbsupport.measure.bias.report import Report
from nbsupport.measure.bias.settings import AuditSettings
from nbsupport.measure.bias.studies import ALL_STUDIES, audit_settings, benchmark_names, chosen_studies
from nbsupport.measure.bias.studies.by_group import ByGroup
from nbsupport.measure.bias.studies.focus import EXPLAINED
from nbsupport.measure.bias.verdicts import background_verdicts
from nbsupport.models import load_classifier
from nbsupport.models.classifier import Classifier
from nbsupport.models.matching import match_outputs
from nbsupport.photos.names import imagenet_lineages
from nbsupport.plumbing.checks import Count, checked
from nbsupport.plumbing.devices import pick_device, pick_workers
from nbsupport.plumbing.errors import InputError, unknown_name
from nbsupport.plumbing.files import PathLike
from nbsupport.plumbing.launch import launch
from nbsupport.plumbing.progress import Progress
from nbsupport.recombine import Recombination
from nbsupport.store import SceneStore
from nbsupport.train.unseen import seen_scenes

Model = PathLike | nn.Module


@torch.inference_mode(False)  # a caller's evaluation loop may have set it, and attribution needs gradients
def audit(
    model: Model | Mapping[str, Model],
    store: SceneStore | PathLike,
    studies: Sequence[str] = ALL_STUDIES,
    *,
    conditions: Mapping[str, Recombination] | None = None,
    benchmarks: Mapping[str, PathLike] | None = None,
    groups: Mapping[str, str] | None = None,
    folder: PathLike | None = None,
    device: str = "auto",
    processes: int = 1,
    batch_size: int = 32,
    workers: int | None = None,
    force: bool = False,
    **changes: Any,
) -> Report:
    """Returns the report of some of the studies ``background``, ``focus``, ``centre`` and ``size`` on a store.

    ``centre_probe`` and ``size_probe`` are two more studies, for a few hundred photos. They run only if named.

    ``model`` is anything that :func:`load_classifier` takes, or ``{name: model}`` to compare several on the same
    pictures. ``conditions`` adds your own: ``{"tilted": Recombination(...)}`` gives the measures ``accuracy_tilted``
    and ``drop_tilted``. ``benchmarks`` maps ``imagenet9`` and ``counteranimal`` to their folders. ``groups``
    maps photos' keys to their group, as :func:`read_groups` gives it, and adds each group's accuracy and the worst.

    With a ``folder``, results are kept there as they come, and a later call measures only what is new, unless ``force``
    is set. ``processes`` share the work, one per GPU. Other keywords are the fields of :class:`AuditSettings`, such as
    ``draws=4``.
    """
    settings = audit_settings(studies, **changes)
    if not settings.studies and not conditions and not groups:
        raise InputError(f"There is nothing to audit. Give conditions, or studies: {', '.join(ALL_STUDIES)}.")
    batch_size = checked("batch_size", batch_size, Count)
    processes = checked("processes", processes, Count)
    target = pick_device(device)
    benchmark_folders = _benchmark_folders(benchmarks or {})
    chosen = chosen_studies(settings, benchmark_folders, conditions)

    store = store if isinstance(store, SceneStore) else SceneStore(store)
    real_photos = benchmark_conditions(chosen, benchmark_folders)

    with ExitStack() as stack:
        models = {name: stack.enter_context(_lent(given, target)) for name, given in _named(model).items()}
        trained_on = {name: _trained_scenes(name, models[name], store) for name in models}
        left_out = np.unique(np.concatenate(list(trained_on.values())))
        if np.isin(store.with_cutouts(), left_out).all():
            raise InputError(
                f"No photo of {store.path} is left to audit: a model was trained on each. Give other photos."
            )
        if groups is not None:
            chosen.append(_study_of_groups(groups, store, settings, left_out))
        composites = store_conditions(store, chosen, left_out)
        explained = composites.get(EXPLAINED)
        classifying = _classifying(composites, real_photos, settings)
        subjects = [_subject(name, models[name], store, needs_imagenet=bool(real_photos)) for name in models]
        explainers = {}
        explaining = []
        if explained:
            explainers = {name: Attribution(models[name], settings.methods, settings.steps) for name in models}
            explaining = [Question(explained, _explain(explainers, settings, len(explained)))]

        if processes > 1 and not folder:
            folder = stack.enter_context(TemporaryDirectory())  # the processes hand their results over in files
        kept = None
        if folder:
            kept = KeptAnswers(Path(folder).expanduser() / "results", classifying + explaining, subjects, force)
        for subject in subjects:
            if not (kept and _has_answers(subject, kept)):
                warn_if_near_chance(subject, store, settings)
        measure = partial(
            _measure, subjects, classifying, explaining, kept.folders if kept else {}, batch_size, workers
        )
        if kept and processes > 1:
            launch(measure, target, kept.root, processes)
        answers, attributions = measure()  # after the processes, this only reads what they left
        if kept:
            kept.finish()

        verdicts = {}
        if "background" in settings.studies:
            folder = folder or stack.enter_context(TemporaryDirectory())
            machine: dict[str, Any] = {"batch_size": batch_size, "workers": workers, "force": force}
            verdicts = background_verdicts(models, [store], folder, settings, **machine)

    report = Report(
        store=store,
        settings=settings,
        predictions=per_image.prediction_table(classifying, subjects, answers),
        focus=per_image.focus_table(explained, settings.methods, attributions),
        studies=chosen,
        conditions=composites,
        preprocessing={name: models[name].preprocessing for name in models},
        cam_layers={name: explainer.layer.name for name, explainer in explainers.items() if explainer.layer},
        trained_on={name: len(scenes) for name, scenes in trained_on.items() if len(scenes)},
        verdicts=verdicts,
        _attributions=attributions,
    )
    _warn_of_doubtful_ratios(report)
    return report


def _study_of_groups(
    groups: Mapping[str, str], store: SceneStore, settings: AuditSettings, left_out: np.ndarray
) -> ByGroup:
    groups = checked("groups", groups, dict[str, str])
    keys = (
        store.column("key").take(audited_scenes(store, settings.max_photos, settings.max_doubt, left_out)).to_pylist()
    )
    audited = {key: groups[key] for key in keys if groups.get(key)}
    if not audited:
        raise InputError(f"groups has none of the audited photos in {store.path}, such as {keys[0]}.")
    return ByGroup(settings, audited)


def _has_answers(subject: Subject, kept: KeptAnswers) -> bool:
    folders = [folder for (name, _), folder in kept.folders.items() if name == subject.name]
    return any(any(folder.glob("*.safetensors")) for folder in folders)


def _classifying(
    composites: Mapping[str, Composites], real_photos: Sequence[RealPhotos], settings: AuditSettings
) -> list[Question]:
    """Returns a question for each condition that is classified. A benchmark is never restricted to some classes."""
    classified = [condition for name, condition in composites.items() if name != EXPLAINED]
    questions = [Question(condition, classify(settings.restrict, condition)) for condition in classified]
    questions += [Question(condition, classify(restrict=False)) for condition in real_photos]
    return questions


def _measure(
    subjects: Sequence[Subject],
    classifying: Sequence[Question],
    explaining: Sequence[Question],
    folders: Folders,
    batch_size: int,
    workers: int | None,
) -> tuple[list[dict[str, Results]], dict[str, Results]]:
    """Returns each subject's answers to each of ``classifying``, and its attributions if there is a focus study."""
    workers = pick_workers(subjects[0].model.device, workers)
    answers = []
    if classifying:
        pictures = sum(len(question.condition) for question in classifying)
        with Progress("Classifying", len(subjects) * pictures, "pictures") as progress:
            runner = Runner(folders, batch_size, workers, progress)
            answers = [runner.run(question, subjects) for question in classifying]
    attributions = {}
    for question in explaining:
        with Progress("Attributing", len(subjects) * len(question.condition), "pictures") as progress:
            runner = Runner(folders, max(batch_size // 4, 1), workers, progress)  # gradients need the memory
            attributions = runner.run(question, subjects)
    return answers, attributions


def _explain(explainers: Mapping[str, Attribution], settings: AuditSettings, photos: int) -> Probe:
    """Returns the probe that finds each picture's focus under each method, and keeps the maps of a few examples."""
    examples = per_image.examples(photos)

    def ask(subject: Subject, images: Tensor, masks: Tensor, numbers: list[int]) -> Results:
        prediction = subject.predict(fast_logits(subject, images, settings.restrict), settings.restrict)
        is_example = torch.from_numpy(np.isin(numbers, examples))
        results = {"prediction": prediction, "area": masks.float().mean((1, 2))}
        fast_model = subject.fast.model if subject.is_fast(images) else None
        for method, maps in explainers[subject.name](images, prediction, fast_model).items():
            results[f"focus_{method}"] = foreground_focus(maps, masks)
            results[f"empty_{method}"] = ~maps.flatten(1).any(1)
            results[f"map_{method}"] = maps.cpu()[is_example]
        return results

    layers = [explainer.layer for explainer in explainers.values() if explainer.layer]
    activations = sorted({layer.activation for layer in layers if layer.activation})  # where Grad-CAM reads
    return Probe(ask, settings=[settings.methods, settings.steps, settings.restrict, *activations], piece=16)


def _subject(name: str, model: Classifier, store: SceneStore, needs_imagenet: bool) -> Subject:
    """Returns the model under audit, once it is known to have all the classes that it will be shown."""
    model.check_trained()
    outputs = match_outputs(store.classes, model.classes, name)
    if needs_imagenet:
        match_outputs(list(imagenet_lineages()), model.classes, f"The benchmarks need an ImageNet model, but {name}")
    return Subject(name, model, outputs)


def _trained_scenes(name: str, model: Classifier, store: SceneStore) -> np.ndarray:
    """Returns the scenes that the model was trained on, and says that they are left out."""
    if not model.training_is_recorded:
        print(f"{name} has no record of its training photos, so it is not known whether {store.path} holds any.")
    scenes = np.flatnonzero(seen_scenes(store, model.trained_on))
    if len(scenes):
        print(f"{name} was trained on {len(scenes):,} of the {len(store):,} photos in {store.path}. They are left out.")
    return scenes


def _warn_of_doubtful_ratios(report: Report) -> None:
    for row in report.table.itertuples():
        measure = report.measures[row.measure]
        if row.note and measure.headline and measure.divided_by and not measure.describes_chance:
            warnings.warn(f"The {row.measure} of {row.model} means little: {row.note}.", stacklevel=4)


def _named(model: Model | Mapping[str, Model]) -> dict[str, Model]:
    """Returns the one model or the several, by the names that the report will use."""
    if isinstance(model, Classifier):
        return {model.source["name"]: model}
    if isinstance(model, Mapping) and model:
        return {str(name): given for name, given in model.items()}
    if isinstance(model, list | tuple | Mapping):
        raise InputError("Give one model, or several as {name: model}.")
    return {str(model): model}


@contextmanager
def _lent(given: Model, device: torch.device) -> Iterator[Classifier]:
    """Yields the classifier in eval mode on ``device``. A caller's own module is left as it was found."""
    modes = {module: module.training for module in given.modules()} if isinstance(given, nn.Module) else {}
    model = load_classifier(given)
    if any(tensor.is_inference() for tensor in [*model.parameters(), *model.buffers()]):
        model = deepcopy(model)  # what was made in inference mode takes no gradients, but a copy of it does
    home = model.device
    try:
        yield model.to(device)
    finally:
        model.to(home)
        for module, training in modes.items():
            module.training = training


def _benchmark_folders(benchmarks: Mapping[str, PathLike]) -> dict[str, Path]:
    """Returns each benchmark's folder under its plain name: ``ImageNet-9`` becomes ``imagenet9``."""
    folders = {}
    for given_name, folder in checked("benchmarks", benchmarks, dict[str, Path]).items():
        name = re.sub(r"[\W_]", "", given_name.lower())
        if name not in benchmark_names():
            raise unknown_name("benchmark", given_name, benchmark_names())
        folders[name] = folder.expanduser()
    return folders
