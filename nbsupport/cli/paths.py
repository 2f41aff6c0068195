"""What a job needs on disk and what it leaves there.

The rules go by parameters, since a name means the same in every notebook. So they hold for a user's notebooks too.
"""

import os
from pathlib import Path

from nbsupport.cli.jobs import Job
from nbsupport.models.references import split_name
from nbsupport.photos.builtin import BUILT_IN
from nbsupport.photos.groups import file_and_column
from nbsupport.runs import project_path, records
from nbsupport.runs.experiments import experiment_path, run_folders

_PATHS = ("data", "masks", "fornet", "prompts", "class_data", "benchmarks")
_MODELS = ("model", "models", "backbone", "compare", "evidence_model")
_WRITTEN_TO = ("output_dir", "local_disk", "records")


def needs(job: Job) -> list[Path]:
    """Returns the user's files, and the stores and experiments of earlier jobs, without which the job cannot run."""
    stores = [_store(job, split) for split in _splits_needed(job)]
    experiments = [experiment_path(job.out, name) for name in _experiments_needed(job)]
    return _users_files(job) + stores + experiments


def makes(job: Job) -> list[Path]:
    """Returns the stores and experiments that the job makes for later ones."""
    if job.has("segmentation"):
        return [_store(job, split) for split in job.texts("splits") or ("train", "val")]
    if not _trains(job) or not isinstance(job["experiment"], str):
        return []
    if job.has("own_studies"):
        return [experiment_path(job.out, f"{job['experiment']}-{study}") for study in _studies(job)]
    return [experiment_path(job.out, job["experiment"])]


def waits_for(job: Job, earlier: Job) -> bool:
    """Returns whether the job reads something that the earlier one makes."""
    if is_report(job):
        return True
    return any(path in makes(earlier) for path in needs(job) + _optional_stores(job))


def is_report(job: Job) -> bool:
    """Returns whether the job reads the records of all experiments, whichever there are."""
    return job.has("records")


def reads(job: Job) -> list[Path]:
    """Returns what the job needs, and any other file or folder that one of its parameters names."""
    paths = needs(job) + _optional_stores(job)
    here = Path.cwd()
    for text in job.texts(*(name for name in job.defaults if name not in _WRITTEN_TO)):
        path = Path(os.path.expanduser(text))
        # A text such as "/" or "." names a folder only by chance.
        if os.path.exists(path) and not here.is_relative_to(path.resolve()):
            paths.append(path)
        # From there, the kernel also looks in the folder above.
        if here.name == "notebooks" and path.name and os.path.exists(".." / path):
            paths.append(project_path(path))
    return list(dict.fromkeys(paths))


def leaves(job: Job) -> list[Path]:
    """Returns what the job makes for later jobs, and all else in its output folder that its result rests on."""
    paths = makes(job)
    for name in job.texts("data"):
        if name in BUILT_IN:
            paths.append(job.out / "data" / ("imagenette2-320" if name == "imagenette" else name))
    if job.is_tour:
        paths.append(job.out / "tour")
    if job.has("method"):  # it chooses between two models
        paths += [job.out / name for name in ("model", "models", "report.html", "verdict.json")]
    if job.has("own_studies"):  # an arm may vary the store
        paths.append(job.out / "stores")
    if job.has("audit_changes") or job.has("branch"):
        paths += [job.out / "audits" / name for name in job.texts("experiment")]
    if job.has("audit_changes"):  # an audit puts its scores beside the runs' records
        for experiment in needs(job):
            paths += [folder / records.SCORES for folder in run_folders(experiment)]
    return paths


def model_names(job: Job) -> list[str]:
    """Returns the names of all models that the job's parameters give."""
    return job.texts(*_MODELS)


def _users_files(job: Job) -> list[Path]:
    paths = []
    for text in job.texts(*_PATHS):
        path = Path(text).expanduser()
        if str(path) not in BUILT_IN or path.exists():
            paths.append(path)
    for text in job.texts("groups"):
        table = Path(file_and_column(text)[0]).expanduser()
        if table.suffix or table.exists():  # any other text is a column of the list of photos
            paths.append(table)
    for name in model_names(job):
        prefix, file = split_name(name)
        path = Path(file).expanduser()
        if prefix or os.path.exists(path):  # any other name is that of weights which are downloaded
            paths.append(path)
    return paths


def _splits_needed(job: Job) -> list[str]:
    """Returns the splits whose stores the job cannot do without."""
    if job.has("segmentation"):  # it makes its own
        return []
    splits = []
    if job.has("recombination") or "foraug" in job.texts("arms"):
        splits.append("train")
    if "position" in _studies(job):  # its models are scored on recombined validation photos
        splits.append("val")
    audits_models = not job.has("data")  # it has no photos but the store's
    audits_its_arms = len(job.texts("arms")) > 1
    if audits_models or audits_its_arms:
        splits += job.texts("split")
    return splits


def _optional_stores(job: Job) -> list[Path]:
    """Returns the stores that the job uses if they are there: galleries of latent objects are scored against masks."""
    if not job.has("galleries"):
        return []
    return [_store(job, split) for split in job.texts("split")]


def _experiments_needed(job: Job) -> list[str]:
    names = [name.removeprefix("run:") for name in model_names(job) if name.startswith("run:")]
    names += job.texts("backbone_experiment")
    if not job["models"]:
        names += job.texts("pretraining")
    if not (_trains(job) or job["model"] or job["models"]):
        names += job.texts("experiment")
    return names


def _trains(job: Job) -> bool:
    """Returns whether the job makes the experiment that it names. Any other job analyses it."""
    return job.has("recipe") or job.has("seeds")


def _studies(job: Job) -> list[str]:
    own_studies = job["own_studies"] if isinstance(job["own_studies"], dict) else {}
    return [*job.texts("studies"), *own_studies]


def _store(job: Job, split: str) -> Path:
    return job.out / "stores" / split
