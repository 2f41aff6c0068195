"""Measures any classifier's background, focus, centre and size bias, and its accuracy under a user's conditions."""

import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.optimize import linear_sum_assignment
from torch import nn

from nbsupport.measure.bias.answers import (
    Arrays,
    Question,
    Subject,
    answers_to,
    classify,
    explain,
    fast_logits,
    find_kept_answers,
    lent,
    subjects_of,
)
from nbsupport.measure.bias.attribution import Attribution
from nbsupport.measure.bias.pictures import Composites, RealPhotos, audited_scenes
from nbsupport.measure.bias.report import Report, example_scenes
from nbsupport.measure.bias.settings import ALL_STUDIES, AuditSettings, audit_settings
from nbsupport.measure.bias.studies import EXPLAINED, STUDIES, Study, by_group, own_conditions
from nbsupport.measure.bias.verdicts import verdicts_of
from nbsupport.measure.intervals import beats_guessing, guessing_accuracy, is_near_chance
from nbsupport.models import load_classifier
from nbsupport.models.classifier import Classifier, match_outputs
from nbsupport.photos.names import imagenet_lineages
from nbsupport.photos.published import imagenet9_groups, open_counteranimal, open_imagenet9
from nbsupport.plumbing.checks import Count, checked
from nbsupport.plumbing.devices import pick_device
from nbsupport.plumbing.errors import InputError, some, unknown_name
from nbsupport.plumbing.files import PathLike
from nbsupport.recombine import Recombination
from nbsupport.runs.records import Run, add_scores
from nbsupport.store import SceneStore
from nbsupport.train.photo_cache import Cache
from nbsupport.train.samples import seen_scenes

Model = PathLike | nn.Module
_PREDICTIONS = ["model", "condition", "key", "class", "draw", "prediction", "confidence", "correct"]
_FOCUS = ["model", "method", "key", "class", "area", "focus", "empty_map"]
_BENCHMARKS = {"imagenet9": open_imagenet9, "counteranimal": open_counteranimal}
_FIRST_LOOK = 48  # photos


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
    with_verdicts: bool = True,
    **changes: Any,
) -> Report:
    """Returns the report of some of the studies ``background``, ``focus``, ``centre`` and ``size`` on a store.

    ``centre_probe`` and ``size_probe`` are two more studies, for a few hundred photos. They run only if named.

    ``model`` is anything that :func:`load_classifier` takes, or ``{name: model}`` to compare several on the same
    pictures. ``conditions`` adds your own: ``{"tilted": Recombination(...)}`` gives the measures ``accuracy_tilted``
    and ``drop_tilted``. ``benchmarks`` maps ``imagenet9`` and ``counteranimal`` to their folders. ``groups``
    maps photos' keys to their group, as :func:`read_groups` gives it, and adds each group's accuracy and the worst.

    With a ``folder``, results are kept there as they come, and a later call measures only what is new, unless ``force``
    is set. ``processes`` share the conditions, one per GPU. Other keywords are the fields of :class:`AuditSettings`,
    such as ``draws=4``. ``with_verdicts=False`` leaves out the background study's verdicts, which may load DINOv2.
    """
    settings = audit_settings(studies, **changes)
    if not settings.studies and not conditions and not groups:
        raise InputError(f"There is nothing to audit. Give conditions, or studies: {', '.join(ALL_STUDIES)}.")
    batch_size = checked("batch_size", batch_size, Count)
    processes = checked("processes", processes, Count)
    target = pick_device(device)
    published = _open_benchmarks(benchmarks or {})
    chosen = {name: study(settings) for name, study in STUDIES.items() if name in (*settings.studies, *published)}
    if conditions:
        chosen["own_conditions"] = own_conditions(settings, conditions)
    store = store if isinstance(store, SceneStore) else SceneStore(store)
    store.check_finished()

    with ExitStack() as stack:
        # What is shown: the studies' conditions, on the scenes that no model was trained on.
        models = {name: stack.enter_context(lent(given, target)) for name, given in _named(model).items()}
        trained_on = {name: _trained_scenes(name, models[name], store) for name in models}
        left_out = np.unique(np.concatenate(list(trained_on.values())))
        scenes = _scenes_to_audit(store, settings, left_out)
        if groups is not None:
            chosen["groups"] = by_group(_audited_groups(groups, store, scenes))
        composites = _store_conditions(store, chosen, settings, len(scenes), left_out)

        # What is asked. A benchmark is never restricted to the store's classes.
        subjects = subjects_of(models, store.classes)
        for name in models if published else []:
            asker = f"The benchmarks need an ImageNet model, but {name}"
            match_outputs(list(imagenet_lineages()), models[name].classes, asker)
        shown: list[Composites | RealPhotos] = [each for name, each in composites.items() if name != EXPLAINED]
        shown += [each for name in chosen for each in published.get(name, [])]
        classifying = [classify(each, settings.restrict and isinstance(each, Composites)) for each in shown]
        attributions, explaining = {}, []
        if EXPLAINED in composites:
            attributions = {name: Attribution(models[name], settings.methods, settings.steps) for name in models}
            explaining = _explaining(composites[EXPLAINED], attributions, settings.restrict)

        # The answers.
        home = Path(folder or stack.enter_context(TemporaryDirectory())).expanduser()
        cache = Cache(home / "results", batch_size=batch_size, workers=workers)
        for subject in subjects:
            if not (folder and find_kept_answers(classifying + explaining, subject, cache, force)):
                _warn_if_near_chance(subject, store, settings, cache)
        answers = answers_to(classifying + explaining, subjects, cache, target, processes)
        verdicts = {}
        if with_verdicts and "background" in settings.studies:
            verdicts = verdicts_of(subjects, [store], settings, replace(cache, folder=home / "swaps"), force)

    predictions = [
        _predictions(condition, subject, by_model[subject.name])
        for condition, by_model in zip(shown, answers, strict=False)
        for subject in subjects
    ]
    focus = _focus(composites[EXPLAINED], settings, answers[len(classifying) :]) if explaining else []
    report = Report(
        store=store,
        settings=settings,
        predictions=pd.concat(predictions or [pd.DataFrame(columns=_PREDICTIONS)], ignore_index=True),
        focus=pd.concat(focus or [pd.DataFrame(columns=_FOCUS)], ignore_index=True),
        studies=chosen,
        conditions=composites,
        preprocessing={name: models[name].preprocessing for name in models},
        cam_layers={name: each.layer.name for name, each in attributions.items() if each.layer},
        trained_on={name: len(seen) for name, seen in trained_on.items() if len(seen)},
        verdicts=verdicts,
        examples=answers[len(classifying)] if explaining else {},
    )
    for row in report.table.itertuples():
        measure = report.measures[row.measure]
        if row.note and measure.headline and measure.divided_by and not measure.describes_chance:
            warnings.warn(f"The {row.measure} of {row.model} means little: {row.note}.", stacklevel=3)
    return report


def _open_benchmarks(benchmarks: Mapping[str, PathLike]) -> dict[str, list[RealPhotos]]:
    """Returns the conditions of each benchmark, under its plain name: ``ImageNet-9`` becomes ``imagenet9``."""
    conditions = {}
    for given_name, folder in checked("benchmarks", benchmarks, dict[str, Path]).items():
        name = re.sub(r"[\W_]", "", given_name.lower())
        if name not in _BENCHMARKS:
            raise unknown_name("benchmark", given_name, _BENCHMARKS)
        parts = _BENCHMARKS[name](folder.expanduser())
        conditions[name] = [RealPhotos(f"{name}_{part}", parts[part], name == "imagenet9") for part in parts]
    return conditions


def _named(model: Model | Mapping[str, Model]) -> dict[str, Model]:
    """Returns the one model or the several, by the names that the report will use."""
    if isinstance(model, Classifier):
        return {model.source["name"]: model}
    if isinstance(model, Mapping) and model:
        return {str(name): given for name, given in model.items()}
    if isinstance(model, list | tuple | Mapping):
        raise InputError("Give one model, or several as {name: model}.")
    return {str(model): model}


def _trained_scenes(name: str, model: Classifier, store: SceneStore) -> np.ndarray:
    """Returns the scenes that the model was trained on, and says that they are left out."""
    if not model.training_is_recorded:
        print(f"{name} has no record of its training photos, so it is not known whether {store.path} holds any.")
    scenes = np.flatnonzero(seen_scenes(store, model.trained_on))
    if len(scenes):
        print(f"{name} was trained on {len(scenes):,} of the {len(store):,} photos in {store.path}. They are left out.")
    return scenes


def _scenes_to_audit(store: SceneStore, settings: AuditSettings, left_out: np.ndarray) -> np.ndarray:
    if np.isin(store.with_cutouts(), left_out).all():
        raise InputError(f"No photo of {store.path} is left to audit: a model was trained on each. Give other photos.")
    if np.isin(store.with_cutouts(None, settings.max_doubt), left_out).all():
        raise InputError(f"No photo of {store.path} is left to audit with max_doubt={settings.max_doubt}. Raise it.")
    return audited_scenes(store, settings.max_photos, settings.max_doubt, left_out)


def _audited_groups(groups: Mapping[str, str], store: SceneStore, scenes: np.ndarray) -> dict[str, str]:
    groups = checked("groups", groups, dict[str, str])
    keys = store.column("key").take(scenes).to_pylist()
    audited = {key: groups[key] for key in keys if groups.get(key)}
    if not audited:
        raise InputError(f"groups has none of the audited photos in {store.path}, such as {keys[0]}.")
    return audited


def _store_conditions(
    store: SceneStore, studies: Mapping[str, Study], settings: AuditSettings, photos: int, left_out: np.ndarray
) -> dict[str, Composites]:
    """Returns the studies' conditions on up to so many photos, by name. One that two studies share is there once."""
    conditions: dict[str, Composites] = {}
    is_checked = store.column("class_left").null_count < len(store)
    for study in studies.values():
        scenes = audited_scenes(store, min(study.max_photos or photos, photos), settings.max_doubt, left_out)
        for name, recombination in study.conditions.items():
            recombination = replace(recombination, max_doubt=settings.max_doubt)
            if is_checked:  # the backgrounds that give their class away are the very ones that carry a shortcut
                recombination = replace(recombination, max_class_left=None)
            draws = 1 if name in study.drawn_once else settings.draws
            new = Composites(name, store, recombination, scenes, draws, settings.seed, left_out, study.on_grey)
            first = conditions.setdefault(name, new)
            if (first.recombination, first.draws, len(first)) != (recombination, draws, len(new)):
                raise ValueError(f"Two studies have different conditions called {name!r}.")
    return conditions


def _explaining(condition: Composites, attributions: Mapping[str, Attribution], restrict: bool) -> list[Question]:
    """Returns the question for the examples, whose maps alone are kept, and then that for any other photos."""
    examples = replace(condition, scenes=example_scenes(condition.scenes))
    others = replace(condition, scenes=np.setdiff1d(condition.scenes, examples.scenes))
    return [explain(part, attributions, restrict, maps=part is examples) for part in (examples, others) if len(part)]


def _warn_if_near_chance(subject: Subject, store: SceneStore, settings: AuditSettings, cache: Cache) -> None:
    """Looks at a few untouched photos first: a model that was loaded wrongly has no biases worth measuring."""
    model = subject.model
    count = min(settings.max_photos or _FIRST_LOOK, _FIRST_LOOK)
    scenes = np.random.default_rng(0).permutation(store.with_cutouts(count))
    labels = store.geometry.label[scenes]
    wanted = np.array(subject.outputs)[labels]
    chance = guessing_accuracy(labels)

    untouched = Composites("untouched", store, Recombination(originals=1), scenes, seed=settings.seed)
    few_at_once = replace(cache, batch_size=8, workers=0)
    answers: list[int] = []
    for batch in untouched.batches(model.preprocessing, range(len(scenes)), few_at_once, model.device):
        logits = fast_logits(subject, batch["images"].to(model.device) / 255, settings.restrict)
        answers += subject.predict(logits, settings.restrict).tolist()
        right = int(np.sum(wanted[: len(answers)] == answers))
        if beats_guessing(right, len(answers), chance):
            return
    if is_near_chance(right, len(answers), chance):
        warnings.warn(
            f"{subject.name} is right on {right} of {len(answers)} untouched photos, which is near chance "
            f"({chance:.0%}), so its audit will mean little. {_likely_cause(model, store, labels, np.array(answers))}",
            stacklevel=4,
        )


def _likely_cause(model: Classifier, store: SceneStore, labels: np.ndarray, answers: np.ndarray) -> str:
    """Returns what to check. Answers that tell the classes apart, under other names, point to the classes' order."""
    counts = np.zeros((len(store.classes), len(model.classes)), int)
    np.add.at(counts, (labels, answers), 1)
    paired_labels, paired_outputs = linear_sum_assignment(counts, maximize=True)
    has_several_each = len(labels) >= 4 * len(set(labels.tolist()))
    if has_several_each and counts[paired_labels, paired_outputs].sum() >= 0.8 * len(labels):
        pairs = zip(paired_labels, paired_outputs, strict=True)
        swaps = [f"{store.classes[label]} for {model.classes[output]}" for label, output in pairs]
        return f"Check the class order: it must be that of the model's outputs. It takes {some(swaps)}."
    preprocessing = model.preprocessing
    return (
        f"Check the class order ({some(model.classes)}), and the normalisation and size: mean={preprocessing.mean}, "
        f"std={preprocessing.std}, size={preprocessing.size}. All must be as in training."
    )


def _predictions(condition: Composites | RealPhotos, subject: Subject, answers: Arrays) -> pd.DataFrame:
    """Returns a row for each picture that could be read."""
    rows = condition.items().iloc[answers["index"]]
    model_classes = subject.model.classes
    predicted = answers["prediction"]
    if isinstance(condition, Composites):
        correct = predicted == np.array(subject.outputs)[rows.label]
    elif condition.is_imagenet9:  # an answer outside the nine coarse classes is wrong
        groups = imagenet9_groups()
        label_of_output = np.full(len(model_classes), -1)
        labels = [condition.photos.classes.index(group) for group in groups.values()]
        label_of_output[match_outputs(list(groups), model_classes, subject.name)] = labels
        correct = label_of_output[predicted] == rows.label
    else:
        outputs = match_outputs(condition.photos.classes, model_classes, subject.name)
        correct = predicted == np.array(outputs)[rows.label]
    rows = rows.assign(
        model=subject.name,
        condition=condition.name,
        prediction=np.array(model_classes)[predicted],
        confidence=answers["confidence"],
        correct=correct,
    )[_PREDICTIONS]
    return rows.assign(log_probability=answers["log_probability"]) if "log_probability" in answers else rows


def _focus(condition: Composites, settings: AuditSettings, parts: list[dict[str, Arrays]]) -> list[pd.DataFrame]:
    """Returns a table for each model and method, with a row per photo. ``parts`` answer :func:`_explaining`."""
    items = condition.items()
    examples = example_scenes(condition.scenes)
    in_order = np.argsort(np.r_[examples, np.setdiff1d(condition.scenes, examples)])
    tables = []
    for model in parts[0]:
        area, focus, is_empty = (
            np.concatenate([part[model][name] for part in parts])[in_order] for name in ("area", "focus", "empty_map")
        )
        for number, method in enumerate(dict.fromkeys(settings.methods)):
            columns = {"area": area, "focus": focus[:, number], "empty_map": is_empty[:, number]}
            tables.append(items.assign(model=model, method=method, **columns)[_FOCUS])
    return tables


def position_table(
    arms: Mapping[str, Sequence[Run]], store: SceneStore, etas: Sequence[int] = (-3, -2, 1, 2, 3), device: str = "auto"
) -> pd.DataFrame:
    """Returns top-1 in percent, a row per arm: on the untouched photos, and on composites under each Bates eta.

    It is the mean over seeds. All models see the same composites, which differ between columns only in the position.
    """
    store.check_finished()
    scenes = store.with_cutouts()
    target = pick_device(device)
    positions = {f"eta={eta}": Recombination(originals=0, eta=eta) for eta in etas}
    questions = [classify(Composites(name, store, each, scenes), restrict=False) for name, each in positions.items()]

    rows = []
    for arm, runs in arms.items():
        for run in runs:
            (subject,) = subjects_of({arm: load_classifier(run.folder).to(target)}, store.classes)
            is_seen = seen_scenes(store, subject.model.trained_on)[scenes]
            if is_seen.any():
                seen = f"{run.folder.name} was trained on {is_seen.sum():,} photos of {store.path}"
                warnings.warn(f"{seen}. They are left out.", stacklevel=2)
            cache = Cache(run.folder / "results", batch_size=64)
            find_kept_answers(questions, subject, cache, force=False)
            wanted = np.array(subject.outputs)[store.geometry.label[scenes]]
            accuracies = {}
            for name, answers in zip(positions, answers_to(questions, [subject], cache, target), strict=True):
                accuracies[name] = float(np.mean((answers[arm]["prediction"] == wanted)[~is_seen]))
            add_scores(run, {f"accuracy_{name}": accuracy for name, accuracy in accuracies.items()})
            rows.append({"trained with": arm, "untouched": run.accuracy, **accuracies})
    return 100 * pd.DataFrame(rows).groupby("trained with", sort=False).mean()
