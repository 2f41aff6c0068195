"""Checksums of the weights that the offline stage reads from the user's own files, which can change under one name."""

import os
from collections.abc import Iterable
from pathlib import Path

from torchvision.datasets.utils import check_integrity

from nbsupport.models import checkpoints
from nbsupport.models.references import split_name
from nbsupport.photos.checksums import file_checksums
from nbsupport.photos.folders import files_under
from nbsupport.plumbing.files import digest
from nbsupport.segment import lama
from nbsupport.segment.settings import Segmentation


def local_checksums(names: Iterable[str]) -> list[str] | None:
    """Returns a checksum for each of these weights that is a file or a folder here, or None if none is."""
    paths = [Path(split_name(name)[1]).expanduser() for name in names if name]
    return [_checksum(path) for path in paths if path.exists()] or None


def infill_weights(settings: Segmentation) -> list[str]:
    """Returns the names of the infill's weights. A file that is the published big-lama counts as its download."""
    if settings.infill == "attentive_eraser":
        return [settings.infill_weights]
    file = os.environ.get("LAMA_MODEL")
    if file and settings.infill in ("lama", "simple_lama") and not check_integrity(Path(file).expanduser(), lama.MD5):
        return [file]
    return []


def _checksum(path: Path) -> str:
    if (path / checkpoints.NAME).is_file() and not (path / "config.json").is_file():
        path /= checkpoints.NAME  # a run's other files, such as its scores, are no part of the model
    if path.is_dir():
        names = files_under(path)
        return digest([names, file_checksums(path, names)])
    (checksum,) = file_checksums(path.parent, [path.name])
    return checksum
