"""A model as a folder of its own: its checkpoint, and the record of the photos that it was trained on."""

from pathlib import Path

from nbsupport.models import checkpoints, trained_photos
from nbsupport.models.classifier import Classifier
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike

_SAVED = {"saved_by": "save_model"}


def save_model(model: Classifier, folder: PathLike) -> Path:
    """Writes the model into ``folder``, for :func:`load_classifier`. It replaces no model but one that it wrote."""
    folder = Path(folder).expanduser()
    checkpoint = folder / checkpoints.NAME
    if checkpoint.exists() and not _was_saved_here(checkpoint):
        raise InputError(f"{checkpoint} holds another model, which would be lost. Move it, or choose another folder.")
    # In this order, a stop never leaves a model beside the photos of another.
    checkpoint.unlink(missing_ok=True)
    (folder / trained_photos.NAME).unlink(missing_ok=True)
    if model.training_is_recorded:
        trained_photos.add_trained_on(folder, model.trained_on)
    checkpoints.save_checkpoint(model, checkpoint, _SAVED)
    return folder


def _was_saved_here(checkpoint: Path) -> bool:
    return checkpoints.is_checkpoint(checkpoint) and checkpoints.read_checkpoint(checkpoint)[1]["training"] == _SAVED
