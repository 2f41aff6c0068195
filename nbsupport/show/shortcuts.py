"""The figures of ``10_shortcuts``, and what it leaves in its folder. The parts of that are replaced together."""

import hashlib
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nbsupport.measure.bias.report import PAGE
from nbsupport.measure.bias.verdicts import NAME as VERDICT
from nbsupport.measure.bias.verdicts import Verdict, save_verdicts
from nbsupport.measure.choice import Choice
from nbsupport.measure.contexts import Contexts, background_of
from nbsupport.models import Classifier, save_model
from nbsupport.photos.names import class_name
from nbsupport.photos.tables import write_table
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import atomic
from nbsupport.show.canvas import Figure, colour, draw, grid, panels, picture_sheet, plain
from nbsupport.show.web_page import save_page, taking_turns
from nbsupport.store import SceneStore

# They arrive in this order, and leave in the opposite one.
_PARTS = ("models", "model", "repaired.pth", "contexts.csv", PAGE, VERDICT)


def swap_examples(verdict: Verdict, count: int = 6) -> Figure:
    """Returns objects on a friendly and on a hostile background, with the answers. The largest changes come first."""
    figure, axes = grid(2, count, 1.7, ["friendly background", "hostile background"])
    for swaps in verdict.swaps[:1]:
        pairs = swaps.pairs.assign(change=swaps.pairs.lead_friendly - swaps.pairs.lead_hostile)
        shown = taking_turns(pairs, "change", "class").drop_duplicates("scene")
        for (_, pair), (top, bottom) in zip(shown.iterrows(), axes.T, strict=False):
            title = f"truly {class_name(pair['class'])}\nsays {class_name(pair.on_friendly)}"
            draw(top, swaps.picture(pair.friendly, pair.scene), title)
            draw(bottom, swaps.picture(pair.hostile, pair.scene), f"says {class_name(pair.on_hostile)}")
    return figure


def group_dots(table: pd.DataFrame) -> Figure:
    """Returns each arm's accuracy in each group of a :func:`group_table`, with its 95% interval."""
    arms, groups = table.index.unique("arm"), table.index.unique("group")
    figure, (axis,) = panels(1, 7, 1 + 0.16 * len(groups) * (len(arms) + 1))
    spacing = 0.7 / len(arms)
    for number, arm in enumerate(arms):
        rows = table.loc[arm].reindex(groups)
        y = np.arange(len(groups)) - 0.35 + (number + 0.5) * spacing
        axis.hlines(y, rows.low, rows.high, color=colour(number))
        axis.plot(rows.accuracy, y, "o", color=colour(number), label=plain(arm, 30), clip_on=False)
    axis.set_yticks(range(len(groups)), [plain(group, 30) for group in groups], fontsize=9)
    axis.set(ylim=(len(groups) - 0.5, -0.5), xlim=(None, 100), xlabel="accuracy in percent, with 95% intervals")
    figure.legend(loc="outside right upper", frameon=False, fontsize=9)
    return figure


def context_sheet(contexts: Contexts, store: SceneStore, count: int = 6) -> Figure:
    """Returns a row for each context, with its most typical backgrounds."""
    scenes = contexts.typical(count)
    rows = [[(background_of(store, scene), "") for scene in scenes[name]] for name in scenes]
    return picture_sheet(rows, list(scenes))


def save_result(
    folder: Path,
    models: Mapping[str, Classifier],
    choice: Choice,
    verdicts: Mapping[str, Verdict],
    accuracy: Mapping[str, pd.DataFrame],
    stores: Mapping[str, SceneStore],
    facts: Mapping[str, object],
    contexts: Contexts,
    by_context: pd.DataFrame | None,
    state_dict: Mapping[str, Tensor] | None = None,
) -> None:
    """Writes the result aside, and moves it in once it is whole. An earlier one that differs goes to ``earlier``."""
    staging = folder / ".result.partial"
    shutil.rmtree(staging, ignore_errors=True)
    for leftover in [*folder.glob(".*.partial"), *folder.glob("model*/**/.*.partial")]:
        leftover.unlink()
    try:
        for name, model in models.items():
            save_model(model, staging / "models" / name)
        save_model(models[choice.kept], staging / "model")
        if state_dict is not None:
            with atomic(staging / "repaired.pth") as temporary, temporary.open("wb") as file:
                torch.save(state_dict, file)
        if not contexts.photos.empty:
            write_table(staging / "contexts.csv", contexts.photos[["path", "label", "context"]].sort_values("path"))
        save_page(
            staging / PAGE,
            verdicts,
            stores,
            facts,
            choice=choice,
            accuracy=accuracy,
            contexts=contexts,
            by_context=by_context,
            has_state_dict=state_dict is not None,
        )
        save_verdicts(verdicts, staging, kept=choice.kept, why_kept=choice.reason)
        _move_in(staging, folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _move_in(staging: Path, folder: Path) -> None:
    checksum = _checksum(folder)
    is_the_same = checksum == _checksum(staging)
    earlier = folder / "earlier" / checksum
    present = [name for name in reversed(_PARTS) if (folder / name).exists()]
    try:
        if present and not is_the_same:
            shutil.rmtree(earlier / "model", ignore_errors=True)  # by its name, it can only hold these same models
            shutil.rmtree(earlier / "models", ignore_errors=True)
            earlier.mkdir(parents=True, exist_ok=True)
            for name in present:
                (folder / name).replace(earlier / name)
            print(f"The earlier result is kept in {earlier}")
        for name in _PARTS:
            if (staging / name).exists() and not (folder / name).is_dir():
                (staging / name).replace(folder / name)
    except OSError as error:
        raise InputError(
            f"Cannot put the new result into {folder}: {error}. The earlier one is not deleted."
        ) from error


def _checksum(folder: Path) -> str:
    """Returns that of the models and the contexts, which the user may have corrected."""
    checksum = hashlib.sha256()
    for path in sorted([*folder.glob("model/**/*"), *folder.glob("models/**/*"), folder / "contexts.csv"]):
        if path.is_file():
            checksum.update(path.read_bytes())
    return checksum.hexdigest()[:8]
