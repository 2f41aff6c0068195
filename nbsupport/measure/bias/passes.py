"""Shows a condition to several models, rendering it once, and keeps each finished piece."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from nbsupport.measure.bias.conditions import Condition
from nbsupport.models.classifier import Classifier, Preprocessing
from nbsupport.models.tensor_files import read_tensors, write_tensors
from nbsupport.plumbing import ranks
from nbsupport.plumbing.errors import InputError, some
from nbsupport.plumbing.progress import Progress

VERSION = 1
Results = dict[str, Tensor]
Folders = dict[tuple[str, str], Path]  # by the names of the subject and the condition


@dataclass(frozen=True)
class Subject:
    """A model under audit. ``outputs`` has its output for each of the store's classes."""

    name: str
    model: Classifier
    outputs: list[int]

    def predict(self, logits: Tensor, restrict: bool) -> Tensor:
        if not restrict:
            return logits.argmax(1)
        outputs = torch.tensor(self.outputs, device=logits.device)
        return outputs[logits[:, outputs].argmax(1)]


@dataclass(frozen=True)
class Probe:
    """What is asked of a model: (subject, images in [0, 1], masks, item numbers) -> tensors, to be concatenated."""

    ask: Callable[[Subject, Tensor, Tensor, list[int]], Results]
    question: Any  # the settings that ``ask`` depends on
    piece: int  # items per file, and so the most that an interruption loses

    def pieces(self, condition: Condition) -> list[range]:
        items = range(len(condition))
        return [items[start : start + self.piece] for start in items[:: self.piece]]


def piece_file(folder: Path, piece: range) -> Path:
    return folder / f"{piece.start}.safetensors"


@torch.no_grad()
def checked_logits(subject: Subject, images: Tensor) -> Tensor:
    # Convolutions are a third faster with channels last. A user's own module may rely on the usual layout.
    quick = subject.model.source["library"] != "module" and images.device.type != "mps"
    logits = subject.model(images.contiguous(memory_format=torch.channels_last) if quick else images)
    if logits.shape != (len(images), len(subject.model.classes)) or logits.isnan().any():
        raise InputError(
            f"{subject.name} should give {len(subject.model.classes)} logits per image, none of them NaN. For "
            f"{len(images)} images it gave {list(logits.shape)}, with {int(logits.isnan().sum())} NaN."
        )
    return logits


def classify(restrict: bool) -> Probe:
    def ask(subject: Subject, images: Tensor, masks: Tensor, numbers: list[int]) -> Results:
        logits = checked_logits(subject, images)
        prediction = subject.predict(logits, restrict)
        return {"prediction": prediction, "confidence": logits.float().softmax(1).gather(1, prediction[:, None])[:, 0]}

    return Probe(ask, restrict, piece=512)


@dataclass(frozen=True)
class Runner:
    """Among ranks, each measures only its turns of the pieces, which it leaves in ``folders``."""

    folders: Folders  # empty if nothing is kept
    batch_size: int
    workers: int
    progress: Progress
    turns: Iterator[int] = field(default_factory=count)

    def run(self, condition: Condition, subjects: Sequence[Subject], probe: Probe) -> dict[str, Results]:
        """Each subject's results, with ``readable`` for the items that have any."""
        sharing: dict[Preprocessing, list[Subject]] = defaultdict(list)
        for subject in subjects:
            sharing[condition.view(subject.model.preprocessing)].append(subject)
        results: dict[str, Results] = {}
        for view, group in sharing.items():
            results |= self._run_view(condition, view, group, probe)
        return {subject.name: results[subject.name] for subject in subjects}

    def _run_view(
        self, condition: Condition, view: Preprocessing, subjects: list[Subject], probe: Probe
    ) -> dict[str, Results]:
        pieces = {piece.start: piece for piece in probe.pieces(condition)}
        pieces = {start: piece for start, piece in pieces.items() if next(self.turns) % ranks.world() == ranks.rank()}
        self.progress.skip(len(subjects) * (len(condition) - sum(map(len, pieces.values()))))

        def path(subject: Subject, start: int) -> Path | None:
            folder = self.folders.get((subject.name, condition.name))
            return folder and piece_file(folder, pieces[start])

        found = {(s.name, start): _read(path(s, start)) for s in subjects for start in pieces}
        todo = {start: [s for s in subjects if not found[s.name, start]] for start in pieces}
        self.progress.skip(sum(len(pieces[start]) for (_, start), there in found.items() if there))
        batches = {start: _split(pieces[start], self.batch_size) for start in pieces if todo[start]}
        pictures: Any = condition.pictures(view)
        sampler = [batch for piece in batches.values() for batch in piece]
        loader = iter(DataLoader(pictures, batch_sampler=sampler, num_workers=self.workers if sampler else 0))
        for start, piece in batches.items():
            answers: dict[str, list[Results]] = defaultdict(list)
            for numbers, (images, masks, errors) in zip(piece, islice(loader, len(piece)), strict=True):
                if any(errors):
                    warnings.warn(f"Left out of {condition.name}: {some([e for e in errors if e])}", stacklevel=4)
                for subject in todo[start]:
                    device = subject.model.device
                    answer = probe.ask(subject, images.to(device) / 255, masks.to(device), numbers)
                    answers[subject.name].append(answer | {"readable": torch.tensor([not e for e in errors])})
                    self.progress.update(len(numbers))
            for subject in todo[start]:
                found[subject.name, start] = results = _join(answers[subject.name])
                if file := path(subject, start):
                    write_tensors(file, "audit_results", VERSION, results, {})
        return {s.name: _join([found[s.name, start] for start in pieces]) for s in subjects}


def _split(items: range, size: int) -> list[list[int]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]


def _join(parts: Sequence[Mapping[str, Tensor]]) -> Results:
    return {name: torch.cat([part[name].cpu() for part in parts]) for name in (parts[0] if parts else ())}


def _read(path: Path | None) -> Results:
    """Nothing for a piece that is missing or damaged, which is then measured again."""
    if path:
        with suppress(InputError):
            return read_tensors(path, "audit_results", VERSION)[0]
    return {}
