"""A folder that was begun with the preset ``fast`` goes on with it, though the notebook's default is ``careful``."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nbsupport.plumbing.files import PathLike
from nbsupport.segment.settings import default_settings, resolve
from nbsupport.store import manifest

_TELLING = ("detector", "detector_size", "threshold", "boxes", "segmenter", "tidy_names")


def preset_to_go_on_with(preset: str, stores: PathLike, changes: Mapping[str, Any]) -> str:
    """Returns ``preset``; or for ``careful``, with a notice, ``fast`` if that made a store in the folder ``stores``."""
    if preset != "careful":
        return preset
    for path in sorted(Path(stores).glob(f"*/{manifest.NAME}")):
        recorded = manifest.read_manifest(path.parent)
        stored = default_settings() | recorded["settings"]
        is_a_split = recorded["split"] == path.parent.name  # and no variant of one
        if is_a_split and _fits(stored, "fast", changes) and not _fits(stored, preset, changes):
            print(
                f"{path.parent} was made with the preset fast, so this folder goes on with it. For the better masks of "
                "careful, set force or take another output_dir. Either means training again."
            )
            return "fast"
    return preset


def _fits(stored: Mapping[str, Any], preset: str, changes: Mapping[str, Any]) -> bool:
    settings = resolve(preset, changes)
    return all(stored.get(name) == getattr(settings, name) for name in _TELLING)
