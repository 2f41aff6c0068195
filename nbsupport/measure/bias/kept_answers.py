"""Where an audit keeps its answers: a folder for each model and condition, with a file for each finished piece."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from nbsupport.identity import reuse
from nbsupport.identity.parts import Identity, identify
from nbsupport.measure.bias.conditions import Condition
from nbsupport.measure.bias.passes import Folders, Probe, Subject, piece_file
from nbsupport.plumbing.files import digest
from nbsupport.train import format_1

VERSION = 1  # of what an audit computes


class KeptAnswers:
    """``folders`` tells a :class:`Runner` where each model's answers to each condition are, or are to go."""

    def __init__(
        self, root: Path, questions: Sequence[tuple[Condition, Probe]], subjects: Sequence[Subject], force: bool
    ):
        self.root = root
        self.folders: Folders = {}
        self._replaced: dict[Path, Path] = {}  # a forced folder -> the earlier one
        for subject in subjects:
            self._place(subject, questions, force)

    def finish(self) -> None:
        """Call it once all is measured. Only then do forced answers take the place of the earlier ones."""
        for staging, folder in self._replaced.items():
            reuse.swap_in(staging, folder)

    def _place(self, subject: Subject, questions: Sequence[tuple[Condition, Probe]], force: bool) -> None:
        """Finds one model's folders, and says in one line what is reused, and why the rest is not."""
        model = identify("model", model=subject.model, cam_layer=subject.model.cam_layer, outputs=subject.outputs)
        reused, total, reason, adopted = 0, 0, "", False
        for condition, probe in questions:
            asked = identify("audit", VERSION, pictures=condition, question=probe.question, piece=probe.piece)
            identity = Identity("audit", {**model.parts, **asked.parts}, model.unknown + asked.unknown)
            folder = self.root / f"{condition.name}-{identity.digest}"
            reuse.undo_broken_swap(folder)
            if not folder.exists():
                reason = reason or reuse.why_new(identity, list(self.root.glob(f"{condition.name}-{'?' * 16}")))
                adopted |= not force and self._adopt_format_1(subject, condition, probe, folder)
            elif reuse.is_forced(force, folder / reuse.NAME):
                staging, reason = reuse.staging_folder(folder, identity.digest), "force asks for it"
                self._replaced[staging], folder = folder, staging
            if reuse.kept_parts(folder) is None:
                reuse.keep_identity(folder, identity)
            self.folders[subject.name, condition.name] = folder
            pieces = probe.pieces(condition)
            reused += sum(len(piece) for piece in pieces if piece_file(folder, piece).exists())
            total += len(condition)
        if adopted:
            reuse.say(f"Found answers of {subject.name} {format_1.NOTICE}. force measures them anew.")
        if reused == total:
            reuse.say(f"Reusing all {total:,} answers of {subject.name}: nothing that they depend on has changed.")
        elif reused or reason:
            reuse.say(
                f"Measuring {total - reused:,} of {total:,} answers of {subject.name}: {reason or 'they are new'}."
            )

    def _adopt_format_1(self, subject: Subject, condition: Condition, probe: Probe, folder: Path) -> bool:
        """Moves the pieces that the first release would have taken into ``folder``. Returns whether there were any."""
        if not any(self.root.glob("[0-9a-f]" * 16)):
            return False
        model = subject.model
        earlier = self.root / digest([format_1.recorded(model), repr(model.network), model.cam_layer, subject.outputs])
        asked = digest(format_1.recorded([list(condition.identity_parts().values()), probe.question, probe.piece]))
        files = {
            piece: earlier / f"{condition.name}-{asked}-{piece.start}.safetensors" for piece in probe.pieces(condition)
        }
        present = {piece: file for piece, file in files.items() if file.exists()}
        for piece, file in present.items():
            folder.mkdir(exist_ok=True)
            shutil.move(file, piece_file(folder, piece))
        with suppress(OSError):  # it stays while it holds other pieces
            earlier.rmdir()
        return bool(present)
