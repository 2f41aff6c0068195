"""Executes jobs through papermill, skipping those that are done and going on past those that fail."""

import logging
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nbformat
import papermill
from nbclient.exceptions import DeadKernelError
from traitlets.config import Config

from nbsupport.cli.done import judge, outputs
from nbsupport.cli.executed import cells_digest, check_destination, is_whole, keep_if_edited, read_notebook
from nbsupport.cli.jobs import Job
from nbsupport.cli.paths import is_report, waits_for
from nbsupport.identity.parts import Identity
from nbsupport.identity.provenance import provenance
from nbsupport.identity.reuse import FORCED_AT, say
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import atomic
from nbsupport.runs.project import STARTED_IN


def run_jobs(jobs: Sequence[Job]) -> None:
    """Runs the jobs in order, relays what they print, and ends with what their cells tagged ``result`` said."""
    for job in jobs:
        check_destination(job)
    if forced_at := next((job.forced_at for job in jobs if job.forced_at), None):
        say(f"If this is stopped, put {FORCED_AT}={forced_at} before the command, or it redoes everything once more.")
    results = []
    failures = []
    failed_jobs: list[Job] = []
    whole_notebooks = []
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    for job in jobs:
        print(f"\n== {job.name}", flush=True)
        if not is_report(job) and (causes := [other.name for other in failed_jobs if waits_for(job, other)]):
            failed_jobs.append(job)
            failures.append(f"{job.name} was not started, since it reads what {causes[0]} makes.")
            print(f"Skipped: {failures[-1]}", flush=True)
            continue
        started = time.monotonic()
        verdict = judge(job)
        if verdict.done:
            say(f"Reusing {job.executed}: done before, with the same code, settings and inputs.")
            results.append(f"\n{job.name} (done before)\n{_result(verdict.done)}")
            whole_notebooks.append(job.executed)
            continue
        if verdict.why_again:
            say(f"Running {job.name} again: {verdict.why_again}.")
        try:
            executed = _execute(job, verdict.identity)
            results.append(f"\n{job.name} ({time.monotonic() - started:.0f} s)\n{_result(executed)}")
            whole_notebooks.append(job.executed)
        except InputError as error:
            failed_jobs.append(job)
            failures.append(str(error))
            print(f"Failed: {error}", flush=True)
    print("\n== Results", *results, sep="\n", flush=True)
    if whole_notebooks:
        print("\nThe executed notebooks, with their pictures:", *whole_notebooks, sep="\n  ", flush=True)
    if failures:
        raise InputError("\n  ".join([f"{len(failures)} of {len(jobs)} failed.", *failures]))


def _result(executed: Any) -> str:
    """Returns what the notebook's cells tagged ``result`` printed."""
    printed = []
    for cell in executed.cells:
        if "result" in cell.metadata.get("tags", []):
            printed += [output.text for output in cell.outputs if output.get("name") == "stdout"]
    return "".join(printed).rstrip()


def _execute(job: Job, identity: Identity) -> Any:
    """Returns the executed notebook. It takes the place of an earlier one only now that it is whole."""
    try:
        _prepare(job)
        with _forcing(job.forced_at):
            executed = papermill.execute_notebook(
                _for_papermill(job.unfinished),
                _for_papermill(job.unfinished),
                progress_bar=False,
                shutdown_kernel="immediate",  # all is saved by then, and unloading torch takes seconds
                config=Config(KernelManager={"transport_encryption": "auto"}),  # or each kernel warns of its open ports
                stdout_file=sys.stdout,
                stderr_file=sys.stderr,
            )
        executed.metadata["nbsupport"]["parts"] = identity.parts
        executed.metadata["nbsupport"]["outputs"] = outputs(job)
        _write(executed, job.executed, job)
        job.unfinished.unlink(missing_ok=True)
    except papermill.PapermillExecutionError as error:
        cause = error.evalue if error.ename == "InputError" else f"{error.ename}: {error.evalue}"
        raise _stopped(job, error.exec_count, cause) from None
    except DeadKernelError:
        code = [cell for cell in nbformat.read(job.unfinished, 4).cells if cell.cell_type == "code"]
        started_cells = [cell for cell in code if cell.metadata.papermill.start_time]
        raise _stopped(job, len(started_cells), "Its kernel died, most often for lack of memory.") from None
    except OSError as error:
        raise InputError(f"Cannot write {job.executed}: {error}") from error
    return executed


def _prepare(job: Job) -> None:
    """Writes the job's notebook, with its parameters, to where it is executed."""
    parameters = job.parameters | {STARTED_IN: os.getcwd()}
    notebook = papermill.execute_notebook(_for_papermill(job.notebook), None, parameters, prepare_only=True)
    notebook.metadata["nbsupport"] = {"cells": cells_digest(notebook), "provenance": provenance()}
    _write(notebook, job.unfinished, job)


def _for_papermill(path: Path) -> str:
    """Returns the path absolute and escaped: papermill takes it for a format string, and its start for a protocol."""
    return str(path.absolute()).replace("{", "{{").replace("}", "}}")


def _write(notebook: Any, path: Path, job: Job) -> None:
    with atomic(path) as temporary:
        nbformat.write(notebook, temporary)
        keep_if_edited(path, job)


def _stopped(job: Job, cell: int, cause: str) -> InputError:
    """Returns the error that names the failed notebook, which gets the job's name unless a whole one has that."""
    if is_whole(read_notebook(job.executed)):
        return InputError(f"{job.unfinished} stopped in cell [{cell}]. {cause}\n    {job.executed} is from before.")
    keep_if_edited(job.executed, job)
    job.unfinished.replace(job.executed)
    return InputError(f"{job.executed} stopped in cell [{cell}]. {cause}")


@contextmanager
def _forcing(forced_at: float | None) -> Iterator[None]:
    """Tells the kernel, which inherits the environment, that only results older than ``forced_at`` are redone."""
    if forced_at is None or FORCED_AT in os.environ:
        yield
        return
    os.environ[FORCED_AT] = repr(forced_at)
    try:
        yield
    finally:
        del os.environ[FORCED_AT]
