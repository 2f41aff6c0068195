"""A model as a folder of its own: its checkpoint, and the record of the photos that it was trained on."""

import shutil
from pathlib import Path

from nbsupport.models import checkpoints, trained_photos
from nbsupport.models.classifier import Classifier
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike, remove_partial

_SAVED = {"saved_by": "save_model"}


def save_model(model: Classifier, folder: PathLike) -> Path:
    """Writes the model into ``folder``, for :func:`load_classifier`. It replaces no model but one that it wrote."""
    folder = Path(folder).expanduser()
    checkpoint = folder / checkpoints.NAME
    if checkpoint.exists() and not _was_saved_here(checkpoint):
        raise InputError(f"{checkpoint} holds another model, which would be lost. Move it, or choose another folder.")
    staging = folder.parent / f".{folder.name}.partial"  # beside it, since a checkpoint may hold relative paths
    shutil.rmtree(staging, ignore_errors=True)
    try:
        checkpoints.save_checkpoint(model, staging / checkpoints.NAME, _SAVED)
        trained_photos.add_trained_on(staging, model.trained_on)
        # Until the model is replaced, the record holds the photos of both. So a stop lets none of them be scored.
        trained_photos.add_trained_on(folder, model.trained_on)
        for name in (checkpoints.NAME, trained_photos.NAME):
            (staging / name).replace(folder / name)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    if not model.training_is_recorded:
        (folder / trained_photos.NAME).unlink()
    remove_partial(folder)
    return folder


def _was_saved_here(checkpoint: Path) -> bool:
    return checkpoints.is_checkpoint(checkpoint) and checkpoints.read_checkpoint(checkpoint)[1]["training"] == _SAVED
