"""Which code made a result: the package's version and its commit."""

import json
import shutil
import subprocess
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

COMMAND = "NBSUPPORT_COMMAND"  # in the environment: the command that is running, so that its kernels know it too
_PROJECT = Path(__file__).resolve().parents[2]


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
