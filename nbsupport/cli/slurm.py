"""``nbsupport run --slurm``: a SLURM job for each job, which starts once those that it reads from have succeeded."""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

import submitit
from pydantic import Field

from nbsupport.cli.jobs import Job
from nbsupport.cli.needs import is_report, waits_for
from nbsupport.cli.run import check_destination, run_jobs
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
    """Submits the jobs.

    ``options`` are sbatch's, but ``time`` is in minutes, and ``parts`` splits segmentation into an array.
    """
    options = {name.replace("-", "_"): value for name, value in options.items()}
    minutes = checked("time, in minutes,", options.pop("time", 1440), Count)
    parts = checked("parts", options.pop("parts", 1), Annotated[int, Field(ge=1, le=10_000)])
    nodes = checked("nodes", options.pop("nodes", 1), Nodes)
    gpu_kind, colon, gpu_count = options.pop("gpus_per_node", "").rpartition(":")  # as in h100:4
    gpus = checked("gpus_per_node", gpu_count, Processes) if gpu_count else None
    for job in jobs:
        check_destination(job)

    submitted: dict[str, Job] = {}  # by SLURM's number
    for job in jobs:
        if nodes > 1:
            job = job.changed(nodes=nodes)
        if gpus:
            job = job.changed(processes=gpus)
        after = "afterany" if is_report(job) else "afterok"  # a report shows whichever runs are finished
        awaited = {number: after for number, earlier in submitted.items() if waits_for(job, earlier)}
        sbatch_options: dict[str, Any] = {"requeue": True, "signal": _WARNING, **options}
        if awaited:  # or it would stay in the queue for ever, after a job that failed
            sbatch_options["kill_on_invalid_dep"] = "yes"
        sbatch_options["nodes"] = job["nodes"] or 1
        if gpus and job.has("device") and not job["fornet"]:
            sbatch_options["gpus_per_node"] = f"{gpu_kind}{colon}{job['processes'] or 1}"
        if parts > 1 and job.has("part"):
            # The whole job follows its parts: it merges their shards, and does what a failed one has left.
            awaited = {_submit(job, _parts_of(job, parts), sbatch_options, minutes, awaited): "afterany"}
        number = _submit(job, [job], sbatch_options, minutes, awaited)
        submitted[number] = job
    command = "the same command without force" if any(job.forced_at for job in jobs) else "the same command"
    print(f"When they have ended, {command} does only what is missing. 09_report gathers the results.")


def _parts_of(job: Job, count: int) -> list[Job]:
    parts = []
    for number in range(1, count + 1):
        part = job.changed(part=f"{number}/{count}", evidence_model="")
        parts.append(replace(part, name=f"{job.name}.part{number}"))
    return parts


def _submit(job: Job, tasks: list[Job], sbatch_options: dict[str, Any], minutes: int, awaited: dict[str, str]) -> str:
    """Submits ``tasks``, which are the job itself or its parts, and returns SLURM's number for them."""
    logs = job.out.absolute() / "slurm"
    slurm_name = f"{job.name}-{digest(os.fspath(logs))[:4]}"
    title = job.name
    conditions = [f"{after}:{number}" for number, after in awaited.items()]
    if len(tasks) > 1:
        slurm_name += "-parts"
        title += f" in {len(tasks)} parts"
    else:
        conditions.append("singleton")  # a job that is submitted twice waits for its twin, and finds its work done
    try:
        # Without srun the notebook runs once, on the first node, and may start srun itself. exec lets signals reach it.
        executor = submitit.SlurmExecutor(logs, _REQUEUES, python=f"exec {shlex.quote(sys.executable)}")
        executor.update_parameters(
            job_name=slurm_name,
            time=minutes,
            ntasks_per_node=1,
            dependency=",".join(conditions) or None,
            use_srun=False,
            stderr_to_stdout=True,
            additional_parameters=sbatch_options,
        )
        first = executor.map_array(_Requeued(), tasks)[0]
    except RuntimeError as error:
        raise InputError(f"SLURM did not take {job.name}: {error}") from error
    number = first.job_id.partition("_")[0]
    after = f", after {', '.join(awaited)}" if awaited else ""
    print(f"{title}: job {number}{after}; log {first.paths.stdout}")
    return number
