"""What ``10_shortcuts`` leaves in its folder: the models, the verdicts and the page. They are replaced together."""

import hashlib
import shutil
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from nbsupport.measure.bias import verdicts as verdict_files
from nbsupport.measure.bias.report import PAGE
from nbsupport.measure.bias.verdicts import Verdict, save_verdicts
from nbsupport.measure.choice import Choice
from nbsupport.models import save_model
from nbsupport.models.classifier import Classifier
from nbsupport.plumbing.errors import InputError
from nbsupport.show.web_page import save_page
from nbsupport.store import SceneStore

_PARTS = ("models", "model", PAGE, verdict_files.NAME)  # they arrive in this order, and leave in the opposite one


def save_result(
    folder: Path,
    models: Mapping[str, Classifier],
    choice: Choice,
    verdicts: Mapping[str, Verdict],
    accuracy: Mapping[str, pd.DataFrame],
    stores: Mapping[str, SceneStore],
    facts: Mapping[str, object],
) -> None:
    """Writes the result aside, and moves it in once it is whole. One with other models goes to ``earlier``."""
    staging = folder / ".result.partial"
    shutil.rmtree(staging, ignore_errors=True)
    for leftover in [*folder.glob(".*.partial"), *folder.glob("model*/**/.*.partial")]:
        leftover.unlink()
    try:
        for name, model in models.items():
            save_model(model, staging / "models" / name)
        save_model(models[choice.kept], staging / "model")
        save_page(staging / PAGE, verdicts, stores, facts, choice=choice, accuracy=accuracy)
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
            if not (folder / name).is_dir():
                (staging / name).replace(folder / name)
    except OSError as error:
        raise InputError(
            f"Cannot put the new result into {folder}: {error}. The earlier one is not deleted."
        ) from error


def _checksum(folder: Path) -> str:
    """Returns that of all files in the folders of models."""
    checksum = hashlib.sha256()
    for path in sorted([*folder.glob("model/**/*"), *folder.glob("models/**/*")]):
        if path.is_file():
            checksum.update(path.read_bytes())
    return checksum.hexdigest()[:8]
