"""``nbsupport run``, ``demo`` and ``init``: executes jobs through papermill, or only lists them.

Every job is executed each time. The stores, runs and audits inside it are reused by their own identity.
"""

import json
import logging
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from nbsupport.cli.jobs import Job, plan_jobs
from nbsupport.cli.needs import check_settings, is_report, makes, needs, waits_for
from nbsupport.plumbing.errors import InputError, some
from nbsupport.plumbing.files import atomic, digest
from nbsupport.plumbing.reuse import FORCED_AT, provenance, say
from nbsupport.runs.parameters import STARTED_IN, with_values

_PACKAGE = Path(__file__).parents[1]
SHIPPED = _PACKAGE / "project" if (_PACKAGE / "project").is_dir() else _PACKAGE.parent  # in a wheel, or a checkout
_COPIED = ("notebooks/[!.]*.ipynb", "params/*/[!.]*.yaml", "docs/[!.]*.md", "docs/pictures/[!.]*")
_DEMO = Path("params/demo")


def run_jobs(jobs: Sequence[Job]) -> None:
    """Runs the jobs in order and past failures, and ends with what their cells tagged ``result`` printed."""
    for job in jobs:
        check_destination(job)
    if forced_at := next((job.forced_at for job in jobs if job.forced_at), None):
        say(f"If this is stopped, put {FORCED_AT}={forced_at} before the command, or it redoes everything once more.")
    results: dict[Path, str] = {}  # by executed notebook
    failures: list[tuple[Job, str]] = []
    for job in jobs:
        say(f"\n== {job.name}")
        started = time.monotonic()
        causes = [failed.name for failed, _ in failures if waits_for(job, failed)]
        try:
            if causes and not is_report(job):
                raise InputError(f"{job.name} was not started, since it reads what {causes[0]} makes.")
            printed = _execute(job)
            results[job.executed] = f"\n{job.name} ({time.monotonic() - started:.0f} s)\n{printed}"
        except InputError as error:
            failures.append((job, str(error)))
            say(f"Failed: {error}")
    print("\n== Results", *results.values(), sep="\n", flush=True)
    if results:
        print("\nThe executed notebooks, with their pictures:", *results, sep="\n  ", flush=True)
    if failures:
        raise InputError("\n  ".join([f"{len(failures)} of {len(jobs)} failed.", *(text for _, text in failures)]))


def _execute(job: Job) -> str:
    """Returns what the cells tagged ``result`` printed. The notebook replaces an earlier one only once it is whole."""
    import nbformat
    import papermill
    from nbclient.exceptions import DeadKernelError
    from traitlets.config import Config

    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    unfinished = job.executed.with_name(f"{job.name}~unfinished.ipynb")  # no variant's name has a tilde
    try:
        notebook = _prepared(job)
        notebook.metadata["nbsupport"] = {"cells": _cells_digest(notebook), "provenance": provenance()}
        with atomic(unfinished) as temporary:
            nbformat.write(notebook, temporary)
            _keep_if_edited(unfinished, job)
        with _forcing(job.forced_at):
            notebook = papermill.execute_notebook(
                _for_papermill(unfinished),
                _for_papermill(unfinished),
                progress_bar=False,
                shutdown_kernel="immediate",  # all is saved by then, and unloading torch takes seconds
                config=Config(KernelManager={"transport_encryption": "auto"}),  # or each kernel warns of its open ports
                stdout_file=sys.stdout,
                stderr_file=sys.stderr,
            )
        _keep_if_edited(job.executed, job)
        unfinished.replace(job.executed)
    except papermill.PapermillExecutionError as error:
        cause = error.evalue if error.ename == "InputError" else f"{error.ename}: {error.evalue}"
        raise InputError(f"{unfinished} stopped in cell [{error.exec_count}]. {cause}") from None
    except DeadKernelError:
        code = [cell for cell in nbformat.read(unfinished, 4).cells if cell.cell_type == "code"]
        last = sum(bool(cell.metadata.papermill.start_time) for cell in code)
        raise InputError(
            f"{unfinished} stopped in cell [{last}]. Its kernel died, most often for lack of memory."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot write {job.executed}: {error}") from error

    result_cells = [cell for cell in notebook.cells if "result" in cell.metadata.get("tags", [])]
    outputs = [output for cell in result_cells for output in cell.outputs]
    return "".join(output.text for output in outputs if output.get("name") == "stdout").rstrip()


def _prepared(job: Job) -> Any:
    """Returns the notebook with the job's values in its own parameter cell, where an edit of them then counts."""
    import papermill
    from papermill.translators import PythonTranslator

    place = {STARTED_IN: os.getcwd()}
    notebook = papermill.execute_notebook(_for_papermill(job.notebook), None, place, prepare_only=True)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    own = [cell for cell in code if "injected-parameters" not in cell.metadata.tags]
    cell = next((cell for cell in own if "parameters" in cell.metadata.tags), own[0])
    values = json.loads(json.dumps(job.parameters, default=str))
    cell.source = with_values(cell.source, {name: PythonTranslator.translate(values[name]) for name in values})
    return notebook


def _for_papermill(path: Path) -> str:
    """Returns the path absolute and escaped: papermill takes it for a format string, and its start for a protocol."""
    return str(path.absolute()).replace("{", "{{").replace("}", "}}")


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


def check_destination(job: Job) -> None:
    """Refuses a job whose executed notebook would take the place of a file of the user's."""
    advice = "Choose another output folder, such as outputs/mine, with --out or output_dir."
    if os.path.realpath(job.executed.parent) == os.path.realpath(job.notebook.parent):
        raise InputError(f"The executed notebooks would go to {job.executed.parent}, among the project's own. {advice}")
    if os.path.lexists(job.executed) and _read_executed(job.executed) is None:
        raise InputError(f"{job.executed} is not a notebook that nbsupport executed, and would be lost. {advice}")


def _read_executed(path: Path) -> Any:
    """Returns the notebook if papermill wrote it, and None for any other file."""
    try:
        notebook = json.loads(path.read_bytes())
        return notebook if "papermill" in notebook["metadata"] and not path.is_symlink() else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _cells_digest(notebook: Any) -> str:
    """Returns a hash of the text of the cells, without those that papermill adds after a failure."""
    cells = [cell for cell in notebook["cells"] if "papermill-error-cell-tag" not in cell["metadata"].get("tags", [])]
    return digest(["".join(cell["source"]) for cell in cells])


def _keep_if_edited(path: Path, job: Job) -> None:
    """Moves a notebook that may have been edited after its execution to a name of its own."""
    notebook = _read_executed(path)
    if notebook is None or notebook["metadata"].get("nbsupport", {}).get("cells") == _cells_digest(notebook):
        return
    names = (path.with_name(f"{job.name}~kept{number}.ipynb") for number in count(1))
    kept = next(name for name in names if not os.path.lexists(name))
    path.rename(kept)
    say(f"{path} may hold changes of yours, and is kept as {kept}.")


def list_jobs(jobs: Sequence[Job], out: Path | None) -> None:
    """Prints each job's cost and what it needs on disk, and then raises an error if the settings of any are wrong."""
    makers = {}
    for folder in dict.fromkeys(job.preset.parent for job in jobs):
        with suppress(InputError):  # a fault in a preset that was not asked for
            makers.update({path: job.name for job in plan_jobs([folder], out=out) for path in makes(job)})
    failures = []
    for job in jobs:
        print(f"{job.name}\n  cost: {job.cost}")
        try:
            check_destination(job)
            check_settings(job)
            for path in needs(job):
                origin = f"made by {makers[path]}" if path in makers else "missing"
                print(f"  needs {path}" if path.exists() else f"  needs {path}: {origin}")
            makers.update(dict.fromkeys(makes(job), job.name))
        except InputError as error:
            failures.append(f"{job.name}: {error}")
            print(f"  cannot be planned: {error}")
    print("\nA cost is its preset's own, and does not follow changes. What is already made will be reused.")
    if failures:
        raise InputError("\n  ".join([f"{len(failures)} of {len(jobs)} cannot be planned.", *failures]))


def run_demo(data: str | None, out: Path | None, force: bool) -> None:
    """Runs ``params/demo``, and says first what that will use and take."""
    jobs = plan_jobs([_DEMO], data, out)  # a missing or wrong preset or path is named before anything is promised
    if data is None or data == "synthetic":
        print("The demo uses a generated world of shapes.")
    else:
        from nbsupport.photos import locate_data, open_photos

        out = out or Path("outputs", "demo-" + re.sub(r"[^\w.-]+", "_", Path(data).resolve().name))
        folder = locate_data(data, out).folder
        present = sum(len(open_photos(folder, split)) for split in ("train", "val"))
        used = min(present, *(job["max_detections"] or present for job in jobs))
        print(f"The demo uses {used:,} of the {present:,} photos in {folder}.")
    print("If it is stopped, the same command continues it. Its steps take:")
    for job in jobs:
        print(f"  {job.name}: {job.cost}")
    run_jobs(plan_jobs([_DEMO], data, out, force=force))


def init_project(folder: Path) -> None:
    """Copies the notebooks, presets and manual into ``folder``, and overwrites none."""
    folder = folder.expanduser()
    kept = []
    for path in sorted(path for pattern in _COPIED for path in SHIPPED.glob(pattern)):
        target = folder / path.relative_to(SHIPPED)
        if not target.exists():
            with atomic(target) as temporary:
                temporary.write_bytes(path.read_bytes())
        elif not target.is_file() or target.read_bytes() != path.read_bytes():
            kept.append(str(target))
    if kept:
        print(f"These differ from this release's, and are left as they are: {some(kept)}")
    print(f"{folder.absolute()} has notebooks/, params/ and docs/. There, try: nbsupport demo, or jupyter lab")
