"""Where an audit keeps its answers: a folder for each model and condition, with a file for each finished piece."""

import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from nbsupport.identity import reuse
from nbsupport.identity.parts import Identity, identify
from nbsupport.measure.bias.passes import Folders, Question, Subject, piece_file
from nbsupport.plumbing.files import digest
from nbsupport.train import format_1

VERSION = 1  # of what an audit computes
_ANY_DIGEST = "[0-9a-f]" * 16  # as a pattern for glob


class KeptAnswers:
    """``folders`` tells a :class:`Runner` where each model's answers to each condition are, or are to go."""

    def __init__(self, root: Path, questions: Sequence[Question], subjects: Sequence[Subject], force: bool):
        self.root = root
        self.folders: Folders = {}
        self._replaced: dict[Path, Path] = {}  # a forced folder -> the earlier one
        self._there_before = set(root.glob("*"))  # only these can say why something is measured anew
        for subject in subjects:
            self._place(subject, questions, force)

    def finish(self) -> None:
        """Call it once all is measured. Only then do forced answers take the place of the earlier ones."""
        for staging, folder in self._replaced.items():
            reuse.swap_in(staging, folder)

    def _place(self, subject: Subject, questions: Sequence[Question], force: bool) -> None:
        """Finds one model's folders, and says in one line what is reused, and why the rest is not."""
        model = identify("model", model=subject.model, cam_layer=subject.model.cam_layer, outputs=subject.outputs)
        reused = 0
        reason = ""
        has_adopted = False
        for question in questions:
            identity = _identity(model, question)
            stem = _file_stem(question.condition.name)
            folder = self.root / f"{stem}-{identity.digest}"
            reuse.undo_broken_swap(folder)
            if not folder.exists():
                if not reason:
                    others = self._there_before.intersection(self.root.glob(f"{stem}-{_ANY_DIGEST}"))
                    reason = reuse.why_new(identity, sorted(others))
                if not force and self._adopt_format_1(subject, question, folder):
                    has_adopted = True
            elif reuse.is_forced(force, folder / reuse.NAME):
                reason = "force asks for it"
                staging = reuse.staging_folder(folder, identity.digest)
                self._replaced[staging] = folder
                folder = staging
            if reuse.kept_parts(folder) is None:
                reuse.keep_identity(folder, identity)
            self.folders[subject.name, question.condition.name] = folder
            reused += sum(len(piece) for piece in question.pieces if piece_file(folder, piece).exists())

        total = sum(len(question.condition) for question in questions)
        if has_adopted:
            reuse.say(f"Found answers of {subject.name} {format_1.NOTICE}. force measures them anew.")
        if reused == total:
            reuse.say(f"Reusing all {total:,} answers of {subject.name}: nothing that they depend on has changed.")
        elif reused or reason:
            reason = reason or "they are new"
            reuse.say(f"Measuring {total - reused:,} of {total:,} answers of {subject.name}: {reason}.")

    def _adopt_format_1(self, subject: Subject, question: Question, folder: Path) -> bool:
        """Moves the pieces that the first release would have taken into ``folder``. Returns whether there were any."""
        if not any(self.root.glob(_ANY_DIGEST)):
            return False
        model = subject.model
        earlier = self.root / digest([format_1.recorded(model), repr(model.network), model.cam_layer, subject.outputs])
        pictures = list(question.condition.identity_parts().values())
        asked = digest(format_1.recorded([pictures, question.probe.settings, question.probe.piece]))
        has_adopted = False
        for piece in question.pieces:
            file = earlier / f"{_file_stem(question.condition.name)}-{asked}-{piece.start}.safetensors"
            if file.exists():
                folder.mkdir(exist_ok=True)
                shutil.move(file, piece_file(folder, piece))
                has_adopted = True
        with suppress(OSError):  # it stays while it holds other pieces
            earlier.rmdir()
        return has_adopted


def _identity(model: Identity, question: Question) -> Identity:
    """Returns the identity of a model's answers. The model's own is given, since that takes a pass over weights."""
    probe = question.probe
    asked = identify("audit", VERSION, pictures=question.condition, question=probe.settings, piece=probe.piece)
    return Identity("audit", {**model.parts, **asked.parts}, model.unknown + asked.unknown)


def _file_stem(name: str) -> str:
    """Returns a condition's name as it is if that is safe in a path and a glob, and else a safe one made from it."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_.=-]{0,59}", name):
        return name
    readable = re.sub(r"[^a-z0-9]+", "_", name.lower())[:40]
    return f"{readable}-{digest(name)[:8]}"
