"""What every stored result does with its identity: keeps it, says what it decided, and can be forced."""

import json
import os
import shutil
import subprocess
import time
from contextlib import suppress
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nbsupport.plumbing.errors import InputError, some
from nbsupport.plumbing.files import read_document, write_document

if TYPE_CHECKING:  # the command line imports this file, and must not wait for PyTorch
    from nbsupport.plumbing.identity import Identity


VERSION = 1
NAME = "identity.json"
FORCED_AT = "NBSUPPORT_FORCED_AT"  # when the command was given, so that a requeued job does not start over
COMMAND = "NBSUPPORT_COMMAND"  # in the environment: the command that is running, so that its kernels know it too
_PROJECT = Path(__file__).resolve().parents[2]


def say(text: str) -> None:
    """Prints one line, at once. Of several processes that share the work, only the first is heard."""
    print(text, flush=True)


def keep_identity(folder: Path, identity: "Identity") -> None:
    """Writes the identity beside the result in ``folder``."""
    content = {"step": identity.step, "digest": identity.digest, "parts": identity.parts, "made_by": provenance()}
    write_document(folder / NAME, "identity", VERSION, content)


def kept_parts(folder: Path) -> dict[str, Any] | None:
    """Returns the parts of the result in ``folder``, or None if it has not recorded any."""
    if not (folder / NAME).exists():
        return None
    return read_document(folder / NAME, "identity", VERSION)["parts"]


def why_new(identity: "Identity", others: list[Path]) -> str:
    """Returns how the nearest of the results in ``others`` differs, or an empty text if there is none."""
    if identity.unknown:
        return f"it depends on {identity.unknown[0]}, which cannot be compared, so it is never reused or resumed"
    newest_first = sorted(others, key=lambda folder: folder.stat().st_mtime, reverse=True)
    changes = {}
    for folder in newest_first:
        if parts := kept_parts(folder):
            changes[folder] = identity.changes(parts)
    if not changes:
        return ""
    nearest = min(changes, key=lambda folder: len(changes[folder]))
    return f"against {nearest.name}, {some(changes[nearest], 4)}"


def is_forced(force: bool, made: Path) -> bool:
    """Returns whether ``force`` asks to redo the result that the file ``made`` belongs to."""
    if not force or not made.exists():
        return False
    return made.stat().st_mtime < float(os.environ.get(FORCED_AT, "inf"))


def staging_folder(folder: Path, digest: str) -> Path:
    """Returns where a forced result is made, and resumed, while the earlier one stays in ``folder``."""
    return folder.with_name(f".{folder.name}.new-{digest[:8]}")


def swap_in(staging: Path, folder: Path) -> None:
    """Puts a whole new result in the place of the earlier one."""
    earlier = _set_aside(folder)
    try:
        shutil.rmtree(earlier, ignore_errors=True)
        if folder.exists() and staging.exists():
            folder.rename(earlier)
        staging.rename(folder)
    except OSError as error:
        raise InputError(f"Cannot put {staging} in the place of {folder}: {error}. Nothing is deleted.") from error
    shutil.rmtree(earlier, ignore_errors=True)


def undo_broken_swap(folder: Path) -> None:
    """Brings the earlier result back, if a job was killed between the two renames of :func:`swap_in`."""
    if _set_aside(folder).exists() and not folder.exists():
        _set_aside(folder).rename(folder)


def undo_broken_swaps(parent: Path) -> None:
    """Undoes every broken swap in a folder. A swap that is under way takes far less than a minute."""
    for earlier in parent.glob(".*.earlier"):
        with suppress(OSError):
            if time.time() - earlier.stat().st_ctime > 60:
                name = earlier.name.removeprefix(".").removesuffix(".earlier")
                undo_broken_swap(parent / name)


def _set_aside(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.earlier")


@cache
def provenance() -> dict[str, str]:
    """Returns the package's version, and its commit. That ends in ``-dirty`` after edits, and may be ``unknown``."""
    return {"nbsupport": distribution("nbsupport").version, "commit": _commit() or "unknown"}


def _commit() -> str | None:
    if (_PROJECT / ".git").exists() and shutil.which("git"):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(command, cwd=_PROJECT, capture_output=True, text=True).stdout.strip()
    # pip records the commit of a package that it installed from a git URL (PEP 610).
    installed_from = json.loads(distribution("nbsupport").read_text("direct_url.json") or "{}")
    return installed_from.get("vcs_info", {}).get("commit_id")
