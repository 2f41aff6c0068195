"""The explorer of latent objects: what is chosen, and what browser/explorer.js is given to draw."""

import io
from functools import lru_cache
from time import monotonic
from typing import Any

import ipywidgets
import numpy as np
import traitlets

from nbsupport.llb.muting import log_odds
from nbsupport.measure.objects import Explanation, ObjectIndex
from nbsupport.photos.names import class_name
from nbsupport.photos.reader import capped, read_image
from nbsupport.plumbing.errors import InputError, counted
from nbsupport.show.objects import crop_note, explanation_figure, tints, verdict
from nbsupport.show.widgets import Interactive, Panel, inline

_LARGEST_UPLOAD = 200_000_000  # bytes
_MOST_MISTAKES = 50  # kinds of them that are offered
_CLASSES_SHOWN = 5
_GALLERY_SIZE = 12
_MEASURING_TURN = 0.03  # seconds, after which a click gets its turn


def object_explorer(index: ObjectIndex) -> ipywidgets.Widget:
    """Returns a widget that shows which latent objects count for and against a photo's answer, and mutes them.

    Opening a photo costs a pass of the model. Nothing in it changes the model.
    """
    explorer = _Explorer(index)
    return Panel([explorer], explorer.still)


class _Explorer(Interactive):
    # What the browser draws. Each is empty while there is nothing true to show.
    choices = traitlets.Dict().tag(sync=True)
    listing = traitlets.Dict().tag(sync=True)
    photo = traitlets.Dict().tag(sync=True)
    answer = traitlets.Dict().tag(sync=True)
    effects = traitlets.Dict().tag(sync=True)
    selection = traitlets.Dict().tag(sync=True)

    def __init__(self, index: ObjectIndex) -> None:
        of_photos = self.choose_list, self.go_to, self.open_row, self.receive_piece, self.open_upload
        of_objects = self.select, self.mute, self.explain_class, self.set_alpha, self.measure
        super().__init__("explorer.js", of_photos + of_objects)
        self.index = index
        self.names = [class_name(name) for name in index.classes]
        self.alpha = index.model.alpha

        # The list that is leafed through, and the place in it.
        self.outcome = "all"
        self.among: list[int] = []  # nothing, a true class, or a true class and the backbone's answer
        self.place = 0

        # The open photo.
        self.row: int | None = None  # None for an upload
        self.explanation: Explanation | None = None
        self.muted: tuple[int, ...] = ()
        self.chosen_class: int | None = None

        self._upload = bytearray()
        self._object_view = lru_cache(256)(self._describe_object)
        self.choices = self._choices()
        self.act("go_to", 0)

    def still(self) -> bytes | None:
        return explanation_figure(self.explanation)._repr_png_() if self.explanation else None

    # Choosing a photo

    def choose_list(self, outcome: str, among: list[int]) -> None:
        """Opens the first photo with this outcome among these, or the first of all of them if none has it."""
        self.among = among
        self.outcome = outcome if len(self._lists()[outcome]) else "all"
        self.go_to(0)

    def go_to(self, place: int) -> None:
        rows = self._lists()[self.outcome]
        if len(rows):
            self.place = place % len(rows)
            self.open_row(int(rows[self.place]))

    def open_row(self, row: int, selected: int | None = None) -> None:
        self._close(row)
        self._open(self.index.key(row), self.index.explain(row), selected)

    def receive_piece(self, start: int, piece: memoryview) -> None:
        """Takes a part of an upload. Jupyter's server closes the connection on a message of more than 10 MB."""
        if start == 0:
            self._close(row=None)
        self._upload[start:] = piece

    def open_upload(self, name: str, size: int) -> None:
        content, self._upload = self._upload, bytearray()
        self._close(row=None)
        if size > _LARGEST_UPLOAD:
            raise InputError(f"{name} has {size / 1e6:,.0f} MB, past the limit of {_LARGEST_UPLOAD / 1e6:.0f} MB.")
        if len(content) != size:
            raise InputError(f"Only {len(content):,} of the {size:,} bytes of {name} arrived. Upload it again.")
        self._open(name, self.index.explain(read_image(name, io.BytesIO(content))))

    def _close(self, row: int | None) -> None:
        """Takes the last photo's answer away, so that it cannot pass for that of one which then fails to open."""
        self.row = row
        self.explanation = None
        self.muted = ()
        self.chosen_class = None
        with self.hold_sync():
            self.listing = self._listing()
            self.photo = self.answer = self.effects = self.selection = {}

    def _open(self, name: str, explanation: Explanation, selected: int | None = None) -> None:
        """Shows the photo and its answer at once, and then what takes longer."""
        self.explanation = explanation
        with self.hold_sync():
            self.photo = {
                "name": name,
                "image": inline(explanation.map.image),
                "objects": explanation.map.objects.tolist(),
                "whole": inline(capped(explanation.photo, 160)),
                "seen": explanation.seen,
                "crop": crop_note(explanation),
                "warning": self._warning(explanation),
            }
            self._show_answer(explanation)
        self._show_effects(explanation)
        self.select(self.effects["rows"][0]["object"] if selected is None else selected)

    def _warning(self, explanation: Explanation) -> str:
        if not explanation.can_mute:
            return "This branch cannot mute objects: its forward does not pass fewer patches through self.blocks."
        if self.row is not None and not explanation.map.agrees_with(self.index[self.row]):
            return (
                "The lists and galleries hold another answer to this photo. Either 16 bits decided a close call, or "
                "the model has changed since the index was built."
            )
        return ""

    def _choices(self) -> dict[str, Any]:
        classes = sorted(np.unique(self.index.labels).tolist(), key=lambda label: self.names[label].casefold())
        mistakes = []
        for true, said, count in self.index.mistakes().head(_MOST_MISTAKES).to_numpy().tolist():
            text = f"{self.names[true]} taken for {self.names[said]}: {counted(count, 'photo')}"
            mistakes.append({"among": [true, said], "text": text})
        return {
            "classes": [{"among": [label], "text": self.names[label]} for label in classes],
            "mistakes": mistakes,
            "names": self.names,
            "objects": self.index.model.branch.settings.objects,
            "largest_upload": _LARGEST_UPLOAD,
        }

    def _lists(self) -> dict[str, np.ndarray]:
        """Returns the rows with each outcome at this alpha, among the chosen photos."""
        answers = self.index.predictions
        is_among = np.ones(len(answers), bool)
        for column, wanted in zip([answers.label, answers.backbone], self.among, strict=False):
            is_among &= column.to_numpy() == wanted
        outcomes = {"all": True, **self.index.outcomes(self.alpha)}
        return {outcome: np.flatnonzero(is_among & has_it) for outcome, has_it in outcomes.items()}

    def _listing(self) -> dict[str, Any]:
        lists = self._lists()
        rows = lists[self.outcome].tolist()
        is_listed = self.row in rows
        self.place = rows.index(self.row) if is_listed else min(self.place, max(len(rows) - 1, 0))
        return {
            "counts": {outcome: len(rows) for outcome, rows in lists.items()},
            "outcome": self.outcome,
            "among": self.among,
            "place": self.place,
            "is_listed": is_listed,
            "alpha": self.alpha,
        }

    # The answer

    def set_alpha(self, alpha: float) -> None:
        self.alpha = alpha
        self._refresh()
        self.listing = self._listing()

    def explain_class(self, label: int) -> None:
        self.chosen_class = label
        self._refresh()

    def mute(self, numbers: list[int], is_muted: bool) -> None:
        if self.explanation is None:
            return
        muted = {*self.muted, *numbers} if is_muted else set(self.muted) - set(numbers)
        self.explanation.muted(muted)  # first, since it may be refused
        self.muted = tuple(number for number in sorted(muted) if number in self.explanation.map.objects)
        self._refresh()

    def measure(self) -> None:
        """Replaces some estimates by measurements. The browser asks for this while it has nothing else to ask."""
        if self.explanation is None or not self.explanation.can_mute:
            return
        label = self._explained_class(self.explanation)
        started = monotonic()
        while not self.explanation.effects(label, measure=1).measured.all():
            if monotonic() - started > _MEASURING_TURN:
                break
        self._show_effects(self.explanation)

    def _refresh(self) -> None:
        if self.explanation:
            with self.hold_sync():
                self._show_answer(self.explanation)
                self._show_effects(self.explanation)

    def _explained_class(self, explanation: Explanation) -> int:
        answer = int(explanation.map.probabilities(self.alpha).argmax())
        return answer if self.chosen_class is None else self.chosen_class

    def _show_answer(self, explanation: Explanation) -> None:
        whole = explanation.map
        muted = explanation.muted(self.muted)
        alphas = [1, 0, self.alpha]  # the backbone, the branch and the mixture
        before = np.stack([whole.probabilities(alpha).numpy() for alpha in alphas], axis=1)
        after = np.stack([muted.probabilities(alpha).numpy() for alpha in alphas], axis=1)
        explained = self._explained_class(explanation)
        ranked = np.argsort(-before[:, -1], kind="stable").tolist()
        answers = after.argmax(0).tolist()
        wanted = [label for label in (explanation.label, explained, *answers, *ranked) if label is not None]
        shown = sorted(list(dict.fromkeys(wanted))[:_CLASSES_SHOWN], key=ranked.index)

        muting = ""
        if self.muted:
            patches = counted(np.isin(whole.objects, self.muted).sum(), "patch")
            odds_before, odds_after = (log_odds(each.branch_logits, explained) for each in (whole, muted))
            muting = f"With {patches} muted, the branch's log-odds go from {odds_before:+.3f} to {odds_after:+.3f}."
        self.answer = {
            "verdict": verdict(explanation, self.alpha, self.muted),
            "is_right": None if explanation.label is None else answers[-1] == explanation.label,
            "muted": self.muted,
            "muting": muting,
            "classes": [
                {
                    "label": label,
                    "name": self.names[label],
                    "is_true": label == explanation.label,
                    "is_explained": label == explained,
                    "before": before[label].tolist(),
                    "after": after[label].tolist(),
                }
                for label in shown
            ],
        }

    def _show_effects(self, explanation: Explanation) -> None:
        label = self._explained_class(explanation)
        table = explanation.effects(label).assign(tint=tints)
        self.effects = {
            "name": self.names[label],
            "can_mute": explanation.can_mute,
            "rows": table.replace({np.nan: None}).reset_index().to_dict("records"),
        }

    # The selected object

    def select(self, number: int) -> None:
        count = self.choices["objects"]
        if number not in range(count):
            raise InputError(f"There is no object {number}. They are numbered from 0 to {count - 1}.")
        self.selection = self._object_view(number)

    def _describe_object(self, number: int) -> dict[str, Any]:
        index = self.index
        text = f"In none of the {len(index):,} indexed photos."
        if number in index.table.index:
            row = index.table.loc[number]
            text = f"In the {len(index):,} indexed photos: {counted(row.patches, 'patch')}"
            if not np.isnan(row.foreground):
                text += f", {row.foreground:.0%} on foregrounds (of all patches: {index.foreground_area:.0%})"
            text += "."
        shares = index.classes_of(number).head(_CLASSES_SHOWN)
        return {
            "object": number,
            "text": text,
            "classes": [{"name": self.names[label], "share": share} for label, share in shares.items()],
            "gallery": [
                {"row": row, "key": index.key(row), "name": self.names[index.labels[row]], "image": inline(tile)}
                for row, tile in index.gallery(number, _GALLERY_SIZE)
            ],
        }
