"""``nbsupport run --dry-run``: each job with its models, what it needs on disk and its cost. Nothing is written."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from nbsupport.cli.costs import estimate
from nbsupport.cli.disk import makes, needs
from nbsupport.cli.done import judge
from nbsupport.cli.executed import check_destination
from nbsupport.cli.jobs import Job, plan_jobs
from nbsupport.plumbing.errors import InputError


def list_jobs(jobs: Sequence[Job], params: Sequence[Path], out: Path | None) -> None:
    """The other files beside ``params`` tell what a missing store or experiment will be, and what makes it."""
    related: list[Job] = []
    for folder in {path if path.is_dir() else path.parent for path in params}:
        with suppress(InputError):
            related += plan_jobs([folder], out=out)
    # What is on disk may have been made with other parameters than its preset's, so it speaks for itself.
    makers = {path: job for job in related for path in makes(job) if not path.exists()}
    failures, hours, minutes = [], 0.0, 0.0
    for job in jobs:
        verdict = judge(job)
        done = verdict.done is not None
        print(f"{job.name} (done)" if done else job.name)
        if verdict.why_again:
            print(f"  runs again: {verdict.why_again}")
        try:
            check_destination(job)
            cost = estimate(job, makers)
            print(f"  {cost.what}\n  cost: {cost}")
            hours += cost.gpu_seconds / 3600 * (cost.needs_gpu and not done)
            minutes += (cost.cpu_seconds or 0) / 60 * (not cost.needs_gpu and not done)
        except InputError as error:
            failures.append(f"{job.name}: {error}")
            print(f"  cannot be planned: {error}")
        for path in needs(job):
            maker = makers.get(path)
            print(f"  needs {path}" + ("" if path.exists() else f": made by {maker.name}" if maker else ": missing"))
        makers |= dict.fromkeys(makes(job), job)
    totals = [f"{hours:,.0f} H100 hours"] * (hours > 0) + [f"{minutes:,.0f} min on two cores"] * (minutes > 0)
    print(f"\n{len(jobs)} jobs. Left to do, very roughly: {' and '.join(totals) or 'nothing of known cost'}.")
    if failures:
        raise InputError("\n  ".join([f"{len(failures)} of {len(jobs)} cannot be planned.", *failures]))
