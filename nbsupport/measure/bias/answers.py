"""Shows the conditions to the models, and keeps each model's answers to each condition in a cache."""

import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from nbsupport.measure.bias.attribution import Attribution, foreground_focus
from nbsupport.measure.bias.pictures import Composites, Condition
from nbsupport.models import load_classifier
from nbsupport.models.classifier import Classifier, Preprocessing, match_outputs
from nbsupport.models.fast_passes import FastPasses, quick_copies
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike
from nbsupport.plumbing.identity import Identity, identify
from nbsupport.plumbing.ranks import launch, rank, world
from nbsupport.plumbing.reuse import is_forced, say, why_new
from nbsupport.plumbing.row_cache import is_cached
from nbsupport.train.photo_cache import Cache, Tensors

VERSION = 2  # of what an audit computes
_LOWEST_LOG_PROBABILITY = -100  # a model may rule a class out, and no mean survives minus infinity
_TOLERANCE = 0.15  # more than FastPasses allows by itself, since close calls are made again
_CLOSE_CALL = 6  # the most by which an answer leads then, in errors of rounding, which hits the top logits hardest
Arrays = dict[str, np.ndarray]  # a row per picture, whose number is in ``index``


@contextmanager
def lent(given: PathLike | nn.Module, device: torch.device) -> Iterator[Classifier]:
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


@dataclass(frozen=True)
class Subject:
    """A model under audit. ``outputs`` has its output for each of the store's classes. ``fast`` runs its quick copy."""

    name: str
    model: Classifier
    outputs: list[int]
    identity: Identity
    fast: FastPasses

    def is_fast(self, images: Tensor) -> bool:
        """Returns whether it runs in 16 bits. One that gives probabilities does not: sure ones would round to 1."""
        return self.model.adapter.scores == "logits" and self.fast.holds(self.model.laid_out(images))

    def predict(self, logits: Tensor, restrict: bool) -> Tensor:
        """Returns each image's highest output, [B]. With ``restrict``, only those of the store's classes compete."""
        if not restrict:
            return logits.argmax(1)
        outputs = torch.tensor(self.outputs, device=logits.device)
        return outputs[logits[:, outputs].argmax(1)]


def subjects_of(models: Mapping[str, Classifier], classes: Sequence[str]) -> list[Subject]:
    """Returns the models under audit, once each is known to be trained, and to have all these classes."""
    subjects = []
    for (name, model), quick in zip(models.items(), quick_copies(list(models.values())), strict=True):
        model.check_trained()
        outputs = match_outputs(classes, model.classes, name)
        identity = identify("model", model=model, cam_layer=model.cam_layer)
        subjects.append(Subject(name, model, outputs, identity, FastPasses(quick, _TOLERANCE)))
    return subjects


@torch.no_grad()
def exact_logits(subject: Subject, images: Tensor) -> Tensor:
    """Returns the subject's logits, [B, classes], and refuses another shape and NaN."""
    logits = subject.fast.model(subject.model.laid_out(images))
    classes = len(subject.model.classes)
    if logits.shape != (len(images), classes) or logits.isnan().any():
        raise InputError(
            f"{subject.name} should give {classes} logits per image, none of them NaN. For {len(images)} images it "
            f"gave {list(logits.shape)}, with {int(logits.isnan().sum())} NaN."
        )
    return logits.float()


@torch.no_grad()
def fast_logits(subject: Subject, images: Tensor, restrict: bool) -> Tensor:
    """Returns the same in 16 bits, where the subject can take them. An answer that rounding may decide is exact."""
    logits = subject.fast(subject.model.laid_out(images)) if subject.is_fast(images) else None
    if logits is None or logits.shape != (len(images), len(subject.model.classes)):
        return exact_logits(subject, images)
    competing = logits[:, subject.outputs] if restrict else logits
    best = competing.topk(min(2, competing.shape[1])).values
    is_close = best[:, 0] - best[:, -1] <= _CLOSE_CALL * subject.fast.error
    is_doubtful = is_close | ~logits.isfinite().all(1)
    if is_doubtful.any():
        logits[is_doubtful] = exact_logits(subject, images[is_doubtful])
    return logits


@dataclass(frozen=True)
class Question:
    """What is asked of each model about a condition.

    ``ask(subject, images in [0, 1], batch)`` returns at least the tensors in ``fields``, with a row per picture.
    ``identity`` holds all that they depend on, besides the model.
    """

    condition: Condition
    ask: Callable[[Subject, Tensor, Tensors], Tensors]
    fields: list[str]
    identity: Identity
    needs_gradients: bool = False


def classify(condition: Condition, restrict: bool) -> Question:
    """Returns the question for each picture's ``prediction``, and its probability, the ``confidence``.

    On grey, it also asks for the true class's ``log_probability``. Small changes in that count, so it is never
    computed in 16 bits.
    """
    on_grey = isinstance(condition, Composites) and condition.on_grey

    def ask(subject: Subject, images: Tensor, batch: Tensors) -> Tensors:
        logits = exact_logits(subject, images) if on_grey else fast_logits(subject, images, restrict)
        prediction = subject.predict(logits, restrict)
        answers = {"prediction": prediction, "confidence": _entries(logits.softmax(1), prediction)}
        if on_grey:
            logits = logits.nan_to_num()  # makes the infinite ones finite
            of_classes = logits[:, subject.outputs]
            total = (of_classes if restrict else logits).logsumexp(1)
            log_probability = _entries(of_classes, batch["label"]) - total
            answers["log_probability"] = log_probability.clamp(min=_LOWEST_LOG_PROBABILITY)
        return answers

    fields = ["prediction", "confidence", "log_probability"] if on_grey else ["prediction", "confidence"]
    return Question(condition, ask, fields, identify("audit", VERSION, pictures=condition, restrict=restrict))


def _entries(table: Tensor, columns: Tensor) -> Tensor:
    """Returns one entry of each row."""
    return table.gather(1, columns.to(table.device)[:, None])[:, 0]


def score(condition: Condition, restrict: bool) -> Question:
    """Returns the question for the ``logits`` of the store's classes. A last column has the highest of the others."""

    def ask(subject: Subject, images: Tensor, batch: Tensors) -> Tensors:
        logits = fast_logits(subject, images, restrict).nan_to_num()
        others = logits.clone()
        others[:, slice(None) if restrict else subject.outputs] = -torch.inf
        return {"logits": torch.cat([logits[:, subject.outputs], others.amax(1, keepdim=True)], 1)}

    return Question(condition, ask, ["logits"], identify("logits", VERSION, pictures=condition, restrict=restrict))


def explain(condition: Composites, attributions: Mapping[str, Attribution], restrict: bool, maps: bool) -> Question:
    """Returns the question for each picture's ``focus`` and ``empty_map``, [B, methods], and perhaps its ``maps``."""

    def ask(subject: Subject, images: Tensor, batch: Tensors) -> Tensors:
        prediction = subject.predict(fast_logits(subject, images, restrict), restrict)
        fast_model = subject.fast.model if subject.is_fast(images) else None
        importances = list(attributions[subject.name](images, prediction, fast_model).values())
        masks = batch["masks"].to(images.device)
        return {
            "prediction": prediction,
            "area": masks.float().mean((1, 2)),
            "focus": torch.stack([foreground_focus(importance, masks) for importance in importances], dim=1),
            "empty_map": torch.stack([~importance.flatten(1).any(1) for importance in importances], dim=1),
            "maps": torch.stack(importances, dim=1),
        }

    fields = ["prediction", "area", "focus", "empty_map", *(["maps"] if maps else [])]
    first = next(iter(attributions.values()))
    asked = {"restrict": restrict, "methods": first.methods, "steps": first.steps, "maps": maps}
    return Question(
        condition, ask, fields, identify("audit", VERSION, pictures=condition, **asked), needs_gradients=True
    )


def _identity(question: Question, subject: Subject) -> Identity:
    """Returns the identity of one model's answers. Their folder is named after the condition."""
    step = re.sub(r"[^a-z0-9.]+", "_", question.condition.name.lower()).lstrip(".")[:40]
    parts = {**subject.identity.parts, "outputs": subject.outputs, **question.identity.parts}
    return Identity(step, parts, subject.identity.unknown + question.identity.unknown)


def _is_answered(question: Question, subject: Subject, cache: Cache) -> bool:
    return is_cached(cache.place(_identity(question, subject)), len(question.condition))


def find_kept_answers(questions: Sequence[Question], subject: Subject, cache: Cache, force: bool) -> bool:
    """Says what is reused and why the rest is not, and returns whether anything is. ``force`` deletes it first."""
    missing = total = 0
    reason = ""
    for question in questions:
        identity = _identity(question, subject)
        for folder in [cache.place(identity), *cache.folder.glob(f"answers_to_{identity.step}-*")]:
            if is_forced(force, folder / "identity.json"):
                shutil.rmtree(folder)
                reason = "force asks for it"
        total += len(question.condition)
        if not _is_answered(question, subject, cache):
            missing += len(question.condition)
            others = set(cache.folder.glob(f"{identity.step}-*")) - {cache.place(identity)}
            reason = reason or why_new(identity, sorted(others))
    if not missing:
        say(f"Reusing all {total:,} answers of {subject.name}: nothing that they depend on has changed.")
    elif missing < total or reason:
        say(f"Measuring {missing:,} of {total:,} answers of {subject.name}: {reason or 'they are new'}.")
    return missing < total


def answers_to(
    questions: Sequence[Question], subjects: Sequence[Subject], cache: Cache, device: torch.device, processes: int = 1
) -> list[dict[str, Arrays]]:
    """Returns for each question the answers of each subject, by its name. Processes take turns at the questions."""
    new = [question for question in questions if not all(_is_answered(question, each, cache) for each in subjects)]

    def answer_own_share() -> None:
        for question in new[rank() :: world()]:
            _answers(question, subjects, cache)

    if new and processes > 1:
        launch(answer_own_share, device, cache.folder, processes)
    return [_answers(question, subjects, cache) for question in questions]


def _answers(question: Question, subjects: Sequence[Subject], cache: Cache) -> dict[str, Arrays]:
    """Returns each subject's answers. Those that the cache lacks are measured together, and then kept apart."""
    waiting = defaultdict(list)
    for subject in subjects:
        if not _is_answered(question, subject, cache):
            waiting[question.condition.view(subject.model.preprocessing)].append(subject)
    for view, group in waiting.items():
        _measure(question, view, group, cache)

    def lost(indices: range) -> Iterator[Tensors]:
        raise InputError(f"Answers were deleted from {cache.folder} during the audit. A rerun measures them again.")

    answers = {}
    for subject in subjects:
        rows = cache.fill(_identity(question, subject), question.condition, lost, None)
        answers[subject.name] = {name: np.array(rows[name]) for name in ["index", *question.fields]}
    return answers


def _measure(question: Question, view: Preprocessing, subjects: Sequence[Subject], cache: Cache) -> None:
    """The audit's inference loop: renders each picture once, and shows it to all subjects that share the view."""
    condition = question.condition
    device = subjects[0].model.device
    if question.needs_gradients:  # they take more memory
        cache = replace(cache, batch_size=max(cache.batch_size // 4, 1))

    def batches(indices: range) -> Iterator[Tensors]:
        for batch in condition.batches(view, indices, cache, device):
            answers = [question.ask(subject, batch["images"].to(device) / 255, batch) for subject in subjects]
            side_by_side = {name: torch.stack([each[name] for each in answers], dim=1) for name in question.fields}
            yield {"index": batch["index"], **side_by_side}

    # The joint rows let an interrupted pass continue. Each model's own rows let it be audited with others later.
    identities = [_identity(question, subject) for subject in subjects]
    joint = identify(f"answers_to_{identities[0].step}", models=[identity.digest for identity in identities])
    rows = cache.fill(joint, condition, batches, None)
    if not len(rows):
        shutil.rmtree(cache.place(joint))
        raise InputError(f"None of the photos of {condition.name} can be read.")
    for number, identity in enumerate(identities):
        own = {name: torch.tensor(rows[name][:, number]) for name in question.fields}
        own["index"] = torch.tensor(rows["index"])
        cache.fill(identity, condition, partial(_at_once, own), None)
    shutil.rmtree(cache.place(joint), ignore_errors=True)


def _at_once(rows: Tensors, indices: range) -> Iterator[Tensors]:
    yield rows
