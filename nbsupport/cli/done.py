"""Decides whether a job is done: its notebook ran to its end on all that it would be given now."""

import ast
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nbsupport.cli.code import libraries, package_digest, unknown_code
from nbsupport.cli.executed import is_edited, is_whole, read_notebook, seal_of
from nbsupport.cli.jobs import Job
from nbsupport.cli.paths import is_report, leaves, reads
from nbsupport.cli.signature import signature
from nbsupport.identity.hidden_inputs import file_reader
from nbsupport.identity.parts import Identity, identify
from nbsupport.plumbing.errors import some
from nbsupport.plumbing.files import digest
from nbsupport.runs.cells import cell_sources, parse

VERSION = 1


@dataclass(frozen=True)
class Verdict:
    identity: Identity
    done: Any = None  # the executed notebook, if it can be reused
    why_again: str | None = None  # None for a job that is done, or has never run


def judge(job: Job) -> Verdict:
    """Returns the job's identity, with its executed notebook if that still holds, or else the reason why not."""
    identity = _identify(job)
    executed = read_notebook(job.executed)
    if executed is None:
        return Verdict(identity)
    reason = _why_again(job, identity, executed)
    return Verdict(identity, why_again=reason) if reason else Verdict(identity, done=executed)


def outputs(job: Job) -> dict[str, str]:
    """Returns a signature of each thing that the job leaves on disk."""
    return _signatures(leaves(job))


def _signatures(paths: list[Path]) -> dict[str, str]:
    return {os.fsencode(path).decode(errors="backslashreplace"): signature(path) for path in paths}


def _identify(job: Job) -> Identity:
    return identify(
        "job",
        VERSION,
        notebook=digest(cell_sources(job.notebook)),
        package=package_digest(),
        libraries=libraries(cell_sources(job.notebook, kind="code")),
        parameters={name: repr(job[name]) for name in job.defaults if name != "force"},
        inputs=_signatures(reads(job)),
    )


def _why_again(job: Job, identity: Identity, executed: Any) -> str | None:
    """Returns why the executed notebook cannot be reused, or None if it can."""
    seal = seal_of(executed)
    if job.forced_at is not None:
        return "it is forced"
    if not is_whole(executed):
        return "it did not run to its end"
    if "parts" not in seal:
        return "an earlier release executed it"
    if changes := identity.changes(seal["parts"]):
        return some(changes, most=3)
    if is_edited(executed, job):
        return "the executed notebook was edited"
    if code := unknown_code(cell_sources(job.notebook, kind="code")):
        return f"its notebook runs code whose changes cannot be seen ({code})"
    if reader := _file_reader(job):
        return f"its notebook reads files with {reader}, and their changes cannot be seen"
    if computed := [name for name in job.defaults if job[name] is ...]:
        return f"its notebook computes {some(computed)}, so what it reads is not known"
    if is_report(job):
        return "a report is always made anew"
    before = seal["outputs"]
    now = outputs(job)
    changed = sorted(path for path in before.keys() | now.keys() if before.get(path) != now.get(path))
    return f"what it made has changed ({some(changed, most=3)})" if changed else None


def _file_reader(job: Job) -> str | None:
    """Returns the name of a call with which a cell reads files, or None if no cell has one."""
    for cell in cell_sources(job.notebook, kind="code"):
        code = compile(parse(cell), job.notebook, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if reader := file_reader(code):
            return reader
    return None
