"""Shows a condition to several models, rendering it once, and keeps each finished piece."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from nbsupport.measure.bias.conditions import Condition, OnGrey
from nbsupport.models.classifier import Classifier, Preprocessing
from nbsupport.models.fast_passes import FastPasses, may_gain
from nbsupport.models.folding import with_norms_folded
from nbsupport.models.tensor_files import read_tensors, write_tensors
from nbsupport.plumbing import ranks
from nbsupport.plumbing.errors import InputError, some
from nbsupport.plumbing.progress import Progress

VERSION = 1
_LOWEST_LOG_PROBABILITY = -100  # a model may rule a class out, and no mean survives minus infinity
_TOLERANCE = 0.15  # more than FastPasses allows by itself, since close calls are made again
_CLOSE_CALL = 2  # the most by which an answer leads then, in errors of rounding
Results = dict[str, Tensor]
Folders = dict[tuple[str, str], Path]  # by the names of the subject and the condition


@dataclass(frozen=True)
class Subject:
    """A model under audit. ``outputs`` has its output for each of the store's classes."""

    name: str
    model: Classifier
    outputs: list[int]

    @cached_property
    def fast(self) -> FastPasses:
        is_folded = self.model.device.type == "cpu" and may_gain(self.model, self.model.device)
        return FastPasses(with_norms_folded(self.model) if is_folded else self.model, _TOLERANCE)

    def is_fast(self, images: Tensor) -> bool:
        """Returns whether it runs in 16 bits. One that gives probabilities does not: sure ones would round to 1."""
        return self.model.adapter.scores == "logits" and self.fast.holds(self.model.laid_out(images))

    def lead(self, logits: Tensor, restrict: bool) -> Tensor:
        """Returns by how much each image's answer is ahead of the next best, [B]."""
        competing = logits[:, self.outputs] if restrict else logits
        best = competing.topk(min(2, competing.shape[1])).values
        return best[:, 0] - best[:, -1]

    def predict(self, logits: Tensor, restrict: bool) -> Tensor:
        """Returns each image's highest output, [B]. With ``restrict``, only those of the store's classes compete."""
        if not restrict:
            return logits.argmax(1)
        outputs = torch.tensor(self.outputs, device=logits.device)
        return outputs[logits[:, outputs].argmax(1)]

    def log_probability(self, logits: Tensor, labels: Tensor, restrict: bool) -> Tensor:
        """Returns that of each image's label in the store, [B]. With ``restrict``, it is among the store's classes."""
        logits = logits.float().nan_to_num()  # makes the infinite ones finite
        of_classes = logits[:, self.outputs]
        total = (of_classes if restrict else logits).logsumexp(1)
        of_labels = of_classes.gather(1, labels.to(logits.device)[:, None])[:, 0]
        return (of_labels - total).clamp(min=_LOWEST_LOG_PROBABILITY)


@dataclass(frozen=True)
class Probe:
    """What is asked of a model. ``ask(subject, images in [0, 1], masks, item numbers)`` gives a batch's results."""

    ask: Callable[[Subject, Tensor, Tensor, list[int]], Results]
    settings: Any  # those that ``ask`` depends on
    piece: int  # items per file, and so the most that an interruption loses


@dataclass(frozen=True)
class Question:
    """A probe, and the pictures to which it is put."""

    condition: Condition
    probe: Probe

    @property
    def pieces(self) -> list[range]:
        """The numbers of the items whose results go into each file."""
        return _split(range(len(self.condition)), self.probe.piece)


def piece_file(folder: Path, piece: range) -> Path:
    return folder / f"{piece.start}.safetensors"


@torch.no_grad()
def exact_logits(subject: Subject, images: Tensor) -> Tensor:
    """Returns the subject's logits, [B, classes], and refuses another shape and NaN."""
    return _checked(subject, subject.model(subject.model.laid_out(images)), images)


@torch.no_grad()
def fast_logits(subject: Subject, images: Tensor, restrict: bool) -> Tensor:
    """Returns the same in 16 bits, where the subject can take them. An answer that rounding may decide is exact."""
    if not subject.is_fast(images):
        return exact_logits(subject, images)
    logits = subject.fast(subject.model.laid_out(images))
    is_close = subject.lead(logits, restrict) <= _CLOSE_CALL * subject.fast.error
    is_doubtful = is_close | ~logits.isfinite().all(1)
    if is_doubtful.any():
        logits[is_doubtful] = exact_logits(subject, images[is_doubtful]).float()
    return _checked(subject, logits, images)


def _checked(subject: Subject, logits: Tensor, images: Tensor) -> Tensor:
    if logits.shape != (len(images), len(subject.model.classes)) or logits.isnan().any():
        raise InputError(
            f"{subject.name} should give {len(subject.model.classes)} logits per image, none of them NaN. For "
            f"{len(images)} images it gave {list(logits.shape)}, with {int(logits.isnan().sum())} NaN."
        )
    return logits


def classify(restrict: bool, condition: Condition | None = None) -> Probe:
    """Returns the probe that finds each picture's ``prediction``, and its probability, the ``confidence``.

    For a ``condition`` on grey, it also finds the true class's ``log_probability``. Small changes in that count,
    so it is never computed in 16 bits.
    """
    is_on_grey = isinstance(condition, OnGrey)

    def ask(subject: Subject, images: Tensor, masks: Tensor, numbers: list[int]) -> Results:
        logits = exact_logits(subject, images) if is_on_grey else fast_logits(subject, images, restrict)
        prediction = subject.predict(logits, restrict)
        probabilities = logits.float().softmax(1)
        results = {"prediction": prediction, "confidence": probabilities.gather(1, prediction[:, None])[:, 0]}
        if isinstance(condition, OnGrey):
            results["log_probability"] = subject.log_probability(logits, condition.labels(numbers), restrict)
        return results

    return Probe(ask, settings=restrict, piece=512)


@dataclass(frozen=True)
class Runner:
    """Puts questions to models. Several processes take turns at the pieces, and leave them in ``folders``."""

    folders: Folders  # empty if nothing is kept
    batch_size: int
    workers: int
    progress: Progress
    turns: Iterator[int] = field(default_factory=count)

    def run(self, question: Question, subjects: Sequence[Subject]) -> dict[str, Results]:
        """Returns each subject's results by its name. Among them, ``readable`` marks the items that could be read."""
        sharing_a_view: dict[Preprocessing, list[Subject]] = defaultdict(list)
        for subject in subjects:
            sharing_a_view[question.condition.view(subject.model.preprocessing)].append(subject)
        results: dict[str, Results] = {}
        for view, group in sharing_a_view.items():
            results.update(self._run_view(question, view, group))
        return {subject.name: results[subject.name] for subject in subjects}

    def _run_view(self, question: Question, view: Preprocessing, subjects: list[Subject]) -> dict[str, Results]:
        """Returns the results of the subjects that share a view, on the pieces that fall to this process."""
        pieces = [piece for piece in question.pieces if next(self.turns) % ranks.world() == ranks.rank()]
        left_to_others = len(question.condition) - sum(len(piece) for piece in pieces)
        self.progress.skip(len(subjects) * left_to_others)

        results: dict[tuple[str, range], Results] = {}
        waiting: dict[range, list[Subject]] = defaultdict(list)
        for piece in pieces:
            for subject in subjects:
                kept = _read(self._file(subject, question, piece))
                if kept:
                    results[subject.name, piece] = kept
                    self.progress.skip(len(piece))
                else:
                    waiting[piece].append(subject)

        loader = self._loader(question.condition.pictures(view), list(waiting))
        for piece, waiting_subjects in waiting.items():
            measured = self._measure_piece(question, piece, waiting_subjects, loader)
            for subject in waiting_subjects:
                results[subject.name, piece] = measured[subject.name]
                if file := self._file(subject, question, piece):
                    write_tensors(file, "audit_results", VERSION, measured[subject.name], {})

        joined = {}
        for subject in subjects:
            joined[subject.name] = _join([results[subject.name, piece] for piece in pieces])
        return joined

    def _loader(self, pictures: Any, pieces: list[range]) -> Iterator[Any]:
        """Returns the batches of all the pieces in turn. One loader serves them, so that its workers start once."""
        batches = []
        for piece in pieces:
            batches += [list(numbers) for numbers in _split(piece, self.batch_size)]
        return iter(DataLoader(pictures, batch_sampler=batches, num_workers=self.workers if batches else 0))

    def _measure_piece(
        self, question: Question, piece: range, subjects: list[Subject], loader: Iterator[Any]
    ) -> dict[str, Results]:
        """Returns each subject's results on one piece, whose batches are the next that ``loader`` gives."""
        answers: dict[str, list[Results]] = defaultdict(list)
        for numbers in _split(piece, self.batch_size):
            images, masks, errors = next(loader)
            readable = torch.tensor([not error for error in errors])
            if not readable.all():
                reasons = [error for error in errors if error]
                warnings.warn(f"Left out of {question.condition.name}: {some(reasons)}", stacklevel=5)
            for subject in subjects:
                device = subject.model.device
                answer = question.probe.ask(subject, images.to(device) / 255, masks.to(device), list(numbers))
                answer["readable"] = readable
                answers[subject.name].append(answer)
                self.progress.update(len(numbers))
        return {name: _join(batches) for name, batches in answers.items()}

    def _file(self, subject: Subject, question: Question, piece: range) -> Path | None:
        """Returns where a piece is kept, or None if nothing is kept."""
        folder = self.folders.get((subject.name, question.condition.name))
        return piece_file(folder, piece) if folder else None


def _split(items: range, size: int) -> list[range]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _join(parts: Sequence[Mapping[str, Tensor]]) -> Results:
    """Returns the parts' tensors, concatenated on the CPU under each name."""
    joined = {}
    for name in parts[0] if parts else ():
        joined[name] = torch.cat([part[name].cpu() for part in parts])
    return joined


def _read(path: Path | None) -> Results | None:
    """Returns a kept piece, or None if it is missing or damaged. It is then measured again."""
    if path is None:
        return None
    try:
        results, _ = read_tensors(path, "audit_results", VERSION)
    except InputError:
        return None
    return results
