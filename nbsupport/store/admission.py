"""Refuses a build that would mix scenes made in different ways, or from different photos."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nbsupport.photos.collection import Photos
from nbsupport.plumbing.errors import InputError, differences, some
from nbsupport.store.manifest import NAME
from nbsupport.store.origins import recognised_checksums, recorded_checksums
from nbsupport.store.stored import StoredRows
from nbsupport.store.survey import RowMaker


def require_store_or_nothing(path: Path) -> None:
    # Listed once: another job may make the store at any moment.
    names = [entry.name for entry in path.iterdir() if not entry.name.startswith(".")] if path.is_dir() else []
    if path.is_file() or (names and NAME not in names):
        raise InputError(f"{path} exists and is not a scene store (it has no {NAME}). Choose a new or empty folder.")


def setting_changes(earlier: Mapping[str, Any], maker: RowMaker) -> list[str]:
    """Returns how the settings differ from a manifest's. One that a side lacks counts as its default there.

    Prompts are by class, and only those of the classes that both sides have are compared.
    """
    if changes := differences(earlier, maker.settings):
        return changes
    names = {*earlier, *maker.settings} - {"prompts"}
    defaults = {name: maker.defaults.get(name) for name in names}
    return differences({**defaults, **earlier}, {**defaults, **maker.settings})


def require_same_settings(path: Path, manifest: Mapping[str, Any], photos: Photos, maker: RowMaker) -> None:
    changes = differences({"split": manifest["split"]}, {"split": photos.split})
    changes += setting_changes(manifest["settings"], maker)
    if changes:
        raise InputError(
            f"The store {path} was built with other settings: {some(changes)}. "
            "Use those settings or another folder, or build it anew with force."
        )


def require_same_photos(path: Path, stored: StoredRows, photos: Photos, maker: RowMaker) -> None:
    """Refuses a store that has no photo in common with ``photos``, by name or by content."""
    if not stored.latest or not stored.latest.keys().isdisjoint(photos.keys):
        return
    stored_checksums = set(recorded_checksums(stored.table)) - {""}
    if not stored_checksums.isdisjoint(photos.checksums()):
        return
    if recognised_checksums(stored.table, photos, maker.settings):
        return
    raise InputError(
        f"The store {path} holds other photos than {photos.root}. Use another folder, or build it anew with force."
    )
