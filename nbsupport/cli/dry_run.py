"""``nbsupport run --dry-run``: each job with its state, its cost and what it needs on disk. Nothing is written."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from nbsupport.cli.done import judge
from nbsupport.cli.executed import check_destination
from nbsupport.cli.jobs import Job, plan_jobs
from nbsupport.cli.paths import makes, needs
from nbsupport.cli.presets import stated_cost
from nbsupport.cli.settings_cell import check_settings
from nbsupport.plumbing.errors import InputError


def list_jobs(jobs: Sequence[Job], params: Sequence[Path], out: Path | None) -> None:
    """Prints the jobs, and then raises an error if the settings of any are wrong."""
    makers = _makers_beside(params, out)
    failures = []
    left_to_do = 0
    for job in jobs:
        verdict = judge(job)
        if verdict.done:
            print(f"{job.name} (done)")
        else:
            print(job.name)
            left_to_do += 1
        if verdict.why_again:
            print(f"  runs again: {verdict.why_again}")
        print(f"  cost: {stated_cost(job.preset)}")
        try:
            check_destination(job)
            if why_unchecked := check_settings(job):
                print(f"  its settings are not checked: {why_unchecked}")
            for path in needs(job):
                print(f"  needs {_with_origin(path, makers)}")
            makers.update(dict.fromkeys(makes(job), job))
        except InputError as error:
            failures.append(f"{job.name}: {error}")
            print(f"  cannot be planned: {error}")
    print(f"\n{left_to_do} of {len(jobs)} jobs left to do. A cost is its preset's own, and does not follow changes.")
    if failures:
        raise InputError("\n  ".join([f"{len(failures)} of {len(jobs)} cannot be planned.", *failures]))


def _makers_beside(params: Sequence[Path], out: Path | None) -> dict[Path, Job]:
    """Returns the job that makes each store and experiment, among all presets in the folders of ``params``."""
    makers = {}
    for folder in dict.fromkeys(path if path.is_dir() else path.parent for path in params):
        with suppress(InputError):  # a fault in a file that was not asked for
            for job in plan_jobs([folder], out=out):
                makers.update(dict.fromkeys(makes(job), job))
    return makers


def _with_origin(path: Path, makers: Mapping[Path, Job]) -> str:
    if path.exists():
        return str(path)
    if path in makers:
        return f"{path}: made by {makers[path].name}"
    return f"{path}: missing"
