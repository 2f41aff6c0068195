"""What a job needs and makes: files, stores, experiments, weights and valid settings.

The rules go by parameters, since a name means the same in every notebook. So they hold for a user's notebooks too.
"""

import os
import re
from pathlib import Path

from nbsupport.cli.jobs import Job
from nbsupport.runs.parameters import experiment_path

BUILT_IN_DATA = ("synthetic", "synthetic-fair", "synthetic-parts", "imagenette")
_PATHS = ("data", "masks", "fornet", "prompts", "class_data", "benchmarks")
_MODELS = ("model", "models", "backbone", "compare", "sample_backbone", "evidence_model")


def needs(job: Job) -> list[Path]:
    """Returns the user's files, and the stores and experiments of earlier jobs, without which the job cannot run."""
    experiments = [experiment_path(job.out, name) for name in _experiments_needed(job)]
    return _users_files(job) + _stores(job, _splits_needed(job)) + experiments


def makes(job: Job) -> list[Path]:
    """Returns the stores and experiments that the job makes for later ones."""
    if job.has("segmentation"):
        return _stores(job, job.texts("splits") or ["train", "val"])
    if not _trains(job) or not isinstance(job["experiment"], str):
        return []
    if job.has("own_studies"):
        return [experiment_path(job.out, f"{job['experiment']}-{study}") for study in _studies(job)]
    return [experiment_path(job.out, job["experiment"])]


def waits_for(job: Job, earlier: Job) -> bool:
    """Returns whether the job reads something that the earlier one makes."""
    # Galleries of latent objects are scored against the masks of a store, if there is one.
    optional = _stores(job, job.texts("split")) if job.has("galleries") else []
    return is_report(job) or any(path in makes(earlier) for path in needs(job) + optional)


def is_report(job: Job) -> bool:
    """Returns whether the job reads the records of all experiments, whichever there are."""
    return job.has("records")


def model_names(job: Job) -> list[str]:
    """Returns the names of all models that the job's parameters give."""
    return job.texts(*_MODELS)


def _users_files(job: Job) -> list[Path]:
    paths = [Path(text).expanduser() for text in job.texts(*_PATHS)]
    paths = [path for path in paths if str(path) not in BUILT_IN_DATA or path.exists()]
    for text in job.texts("groups"):  # FILE, FILE:COLUMN, or a column of the list of photos
        path = os.path.expanduser(text)
        table = Path(path if os.path.exists(path) else path.rsplit(":", 1)[0])
        if table.suffix or table.exists():
            paths.append(table)
    for name in model_names(job):
        file = re.sub("^(mae|moco):", "", name)
        if file != name or os.path.exists(os.path.expanduser(file)):  # any other name is that of a download
            paths.append(Path(file).expanduser())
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


def _stores(job: Job, splits: list[str]) -> list[Path]:
    return [job.out / "stores" / split for split in splits]


def check_settings(job: Job) -> None:
    """Builds the settings that the notebook will build, which refuses wrong ones. None of this imports PyTorch."""
    from nbsupport.llb import get_branches
    from nbsupport.measure import audit_settings
    from nbsupport.recombine import get_studies
    from nbsupport.segment import get_segmentation
    from nbsupport.train import get_arms, get_recipe

    def has(*names: str) -> bool:
        return all(job.has(name) and job[name] is not ... for name in names)

    if has("recipe", "recipe_changes"):
        get_recipe(job["recipe"], **job["recipe_changes"])
    if has("finetuning"):
        get_recipe(**{"name": "", **job["finetuning"]})
    if has("preset", "segmentation"):
        get_segmentation(job["preset"], **job["segmentation"])
    if has("arms"):
        get_arms(job["arms"])
    if has("recombination"):
        get_arms(["foraug"], **job["recombination"])
    if has("studies", "own_studies", "recombination"):
        for arms in get_studies(job["studies"], job["own_studies"], **job["recombination"]).values():
            for arm in arms.values():
                get_segmentation("fast", **arm.segmentation)
                if has("recipe", "recipe_changes"):
                    get_recipe(job["recipe"], **job["recipe_changes"] | arm.recipe)
    if has("ablations", "sweeps", "branch"):
        get_branches(job["ablations"], job["sweeps"], **job["branch"])
    if has("studies", "audit_changes"):
        changes = {name: value for name, value in job["audit_changes"].items() if name != "workers"}
        audit_settings(job["studies"], **changes)
