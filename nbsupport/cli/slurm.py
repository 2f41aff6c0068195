"""``nbsupport run --slurm``: a SLURM job for each job, which waits for those that it reads from."""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

import submitit
from pydantic import Field

from nbsupport.cli.disk import makes, needs
from nbsupport.cli.done import judge
from nbsupport.cli.executed import check_destination
from nbsupport.cli.jobs import Job
from nbsupport.cli.run import run_jobs
from nbsupport.plumbing.checks import Count, Nodes, Processes, checked
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import digest

_REQUEUES = 100  # after time-outs; pre-emptions are not counted
_WARNING = "B:USR2@60"  # a minute before the time limit, to the job's first process alone


class _Requeued(submitit.helpers.Checkpointable):
    """Starts again as it is: the notebook continues from what it has saved."""

    def __call__(self, job: Job) -> None:
        run_jobs([job])


def submit_jobs(jobs: Sequence[Job], options: Mapping[str, str]) -> None:
    """``options`` are sbatch's, but ``time`` is in minutes, and ``parts`` splits segmentation into an array."""
    options = {name.replace("-", "_"): value for name, value in options.items()}
    minutes = checked("time, in minutes,", options.pop("time", 1440), Count)
    parts = checked("parts", options.pop("parts", 1), Annotated[int, Field(ge=1, le=10_000)])
    nodes = checked("nodes", options.pop("nodes", 1), Nodes)
    kind, colon, count = options.pop("gpus_per_node", "").rpartition(":")
    gpus = checked("gpus_per_node", count, Processes) if count else None
    for job in jobs:
        check_destination(job)
    submitted: list[tuple[Job, str]] = []
    for job in jobs:
        job = _with(job, nodes=nodes if nodes > 1 else None, processes=gpus)
        waits = [number for other, number in submitted if _reads(job, other)]
        if not waits and job.executed.exists() and judge(job).done:
            print(f"{job.name}: done before")
            continue
        machine = options | {"nodes": job["nodes"] or 1}
        if gpus and "device" in job.defaults and not job["fornet"]:
            machine["gpus_per_node"] = f"{kind}{colon}{job['processes'] or 1}"
        if parts > 1 and "part" in job.defaults:
            waits = [_submit(job, [_part(job, number, parts) for number in range(parts)], machine, minutes, waits)]
        submitted.append((job, _submit(job, [job], machine, minutes, waits)))
    command = "the same command without force" if any(job.forced_at for job in jobs) else "the same command"
    print(f"When they have ended, {command} submits only what is not done. 09_report gathers the results.")


def _with(job: Job, **changes: Any) -> Job:
    known = {name: value for name, value in changes.items() if name in job.defaults and value is not None}
    return replace(job, parameters=job.parameters | known)


def _part(job: Job, number: int, parts: int) -> Job:
    """The whole job follows the parts: it merges their shards, and looks at the finished store."""
    return replace(_with(job, part=f"{number + 1}/{parts}", evidence_model=""), name=f"{job.name}.part{number + 1}")


def _reads(job: Job, other: Job) -> bool:
    reads = {*needs(job), *(job.out / "stores" / split for split in [job["split"]] if split)}
    return job.notebook.stem == "09_report" or not reads.isdisjoint(makes(other))


def _submit(whole: Job, jobs: list[Job], machine: dict[str, Any], minutes: int, waits: list[str]) -> str:
    logs = whole.out.absolute() / "slurm"
    # With singleton, a job that is submitted twice waits for its twin, and then finds its work done.
    conditions = [f"afterany:{number}" for number in waits] + ["singleton"] * (len(jobs) == 1)
    try:
        # Without srun the notebook runs once, on the first node, and may start srun itself. exec lets signals reach it.
        executor = submitit.SlurmExecutor(logs, _REQUEUES, python=f"exec {shlex.quote(sys.executable)}")
        executor.update_parameters(
            job_name=f"{whole.name}-{digest(os.fspath(logs))[:4]}" + "-parts" * (len(jobs) > 1),
            time=minutes,
            ntasks_per_node=1,
            dependency=",".join(conditions) or None,
            use_srun=False,
            stderr_to_stdout=True,
            additional_parameters={"requeue": True, "signal": _WARNING} | machine,
        )
        first = executor.map_array(_Requeued(), jobs)[0]
    except RuntimeError as error:
        raise InputError(f"SLURM did not take {whole.name}: {error}") from error
    number = first.job_id.partition("_")[0]
    after = f", after {', '.join(waits)}" * bool(waits)
    print(f"{whole.name}{f' in {len(jobs)} parts' * (len(jobs) > 1)}: job {number}{after}; log {first.paths.stdout}")
    return number
