"""A forced build: the new store grows beside the earlier one, and takes its place once it is whole."""

from fractions import Fraction
from pathlib import Path
from typing import Any

from nbsupport.identity.reuse import is_forced, say, staging_folder, swap_in
from nbsupport.plumbing.files import digest
from nbsupport.store.index import load_index
from nbsupport.store.manifest import NAME, editing_manifest, read_manifest, store_lock
from nbsupport.store.rejections import carry_rejections
from nbsupport.store.scenes import SceneStore
from nbsupport.store.survey import RowMaker

Part = tuple[int, int]  # which, from 0, of how many
WHOLE = (0, 1)


def folder_to_build_in(path: Path, split: str | None, maker: RowMaker, part: Part, force: bool) -> Path:
    """Returns ``path``, or the staging folder of these settings. All the jobs of one build get the same answer."""
    settings = {name: value for name, value in maker.settings.items() if name != "prompts"}
    staging = staging_folder(path.resolve(), digest([split, settings]))
    if (path / NAME).exists():
        staged = is_forced(force, path / NAME) or (force and staging.exists())
    else:
        # A forced job that came later would take the first job's store for the one to replace.
        staged = staging.exists() or (force and part != WHOLE)
    return staging if staged else path


def finish_staged(staging: Path, path: Path, part: Part) -> SceneStore:
    """Returns the store at ``path`` once it is replaced; or the staged one, while other parts are still to finish."""
    with store_lock(staging):
        with editing_manifest(staging) as manifest:
            manifest["finished_parts"].append(list(part))
        if not _is_whole(staging, manifest):
            say(f"The new store takes the place of {path.name} when its other parts are done.")
            return SceneStore(staging)
        with store_lock(path):
            with editing_manifest(staging) as manifest:
                if (path / NAME).exists():
                    _inherit_rejections(path, staging, manifest)
                del manifest["finished_parts"], manifest["replaces"]
            swap_in(staging, path.resolve())
    return SceneStore(path)


def cover_all_photos(parts: list[list[int]]) -> bool:
    """Returns whether the parts leave no gap. They may come from jobs that split the photos in different ways."""
    spans = [(Fraction(number, count), Fraction(number + 1, count)) for number, count in parts]
    reached = Fraction(0)
    for start, end in sorted(spans):
        if start <= reached:
            reached = max(reached, end)
    return reached == 1


def _is_whole(staging: Path, manifest: dict[str, Any]) -> bool:
    """Returns whether the finished parts cover all photos, and each of those has a row or is unreadable."""
    scenes, _, _ = load_index(staging, manifest)
    has_every_photo = len(scenes) + len(manifest["unreadable"]) >= manifest["photos"]
    return has_every_photo and cover_all_photos(manifest["finished_parts"])


def _inherit_rejections(path: Path, staging: Path, manifest: dict[str, Any]) -> None:
    rejected = read_manifest(path).get("rejected", {})
    if not rejected:
        return
    earlier_scenes, _, _ = load_index(path, read_manifest(path))
    scenes, _, _ = load_index(staging, manifest)
    keys = set(scenes["key"].to_pylist())
    newcomers = keys - set(earlier_scenes["key"].to_pylist())
    inherited = carry_rejections(rejected, path, scenes, newcomers, finished=keys)
    manifest["rejected"] = inherited | manifest.get("rejected", {})
