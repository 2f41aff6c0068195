"""``nbsupport fetch``: downloads what some jobs will load, for nodes without internet."""

from collections.abc import Callable, Sequence
from functools import partial

import torch

from nbsupport.cli.jobs import Job
from nbsupport.cli.needs import model_names
from nbsupport.measure import named_model
from nbsupport.measure.contexts import PLACE_MODEL, load_place_model
from nbsupport.photos import locate_data
from nbsupport.plumbing.errors import InputError
from nbsupport.recombine import get_studies
from nbsupport.segment.careful import PATCH_MODEL, PatchModel
from nbsupport.segment.separator import weights_to_load
from nbsupport.segment.settings import PAINTING, resolve

Loaders = dict[str, Callable[[], object]]  # what is fetched -> the call that loads it


def fetch_for(jobs: Sequence[Job]) -> None:
    """Loads each model once, by the code that the job uses. So it is known to be whole, and in the right cache."""
    loaders = loaders_for(jobs)
    failures = []
    for name, load in loaders.items():
        print(f"Fetching {name}", flush=True)
        try:
            load()
        except InputError as error:
            failures.append(str(error))
    if failures:
        raise InputError("\n  ".join([f"{len(failures)} of {len(loaders)} could not be fetched.", *failures]))
    print(f"All {len(loaders)} are here. Where there is no internet, set HF_HUB_OFFLINE=1.")


def loaders_for(jobs: Sequence[Job]) -> Loaders:
    """Returns all that the jobs download, each with the call that loads it."""
    loaders: Loaders = {}
    for job in jobs:
        if job["data"] == "imagenette":
            loaders[f"Imagenette for {job.out}"] = partial(locate_data, "imagenette", job.out)
        loaders.update(_classifiers(job))
        if job.notebook.stem == "00_tour":  # its parameters do not tell that it detects
            loaders.update(weights_to_load(resolve("fast", {}), detecting=True))
            loaders[PATCH_MODEL] = partial(PatchModel, torch.device("cpu"))
        if job.has("segmentation"):
            loaders.update(_for_segmentation(job))
        if job.has("audit_changes") or job.has("method"):  # a verdict looks for what the masks left behind
            loaders[PATCH_MODEL] = partial(PatchModel, torch.device("cpu"))
        if job["places"]:
            loaders[PLACE_MODEL] = load_place_model
        if job.has("own_studies"):
            loaders.update(_for_varied_stores(job, jobs))
    return loaders


def _classifiers(job: Job) -> Loaders:
    names = [name for name in model_names(job) if not name.startswith("run:")]
    trains_from_scratch = job.has("model_arguments") and not job["pretrained"]
    if trains_from_scratch and job["model"] in names:
        names.remove(job["model"])
    return {name: partial(named_model, name, **job["model_options"] or {}) for name in names}


def _for_segmentation(job: Job) -> Loaders:
    if job["fornet"] and not job["show_detector"]:
        return {}
    is_generated = job["data"] in ("synthetic", "synthetic-fair", "synthetic-parts")
    has_masks = job["masks"] or (is_generated and not job["object"])
    detecting = job["show_detector"] or not has_masks
    return weights_to_load(resolve(job["preset"], job["segmentation"], own_masks=not detecting), detecting)


def _for_varied_stores(job: Job, jobs: Sequence[Job]) -> Loaders:
    """Returns the loaders for the arms that change the segmentation. They start from that of the job's store."""
    maker = next((other for other in jobs if other.has("segmentation") and other.out == job.out), None)
    preset = maker["preset"] if maker else "fast"
    segmentation = maker["segmentation"] if maker else {}
    loaders: Loaders = {}
    for arms in get_studies(job["studies"], job["own_studies"], **job["recombination"]).values():
        for arm in arms.values():
            if arm.segmentation:
                settings = resolve(preset, segmentation | arm.segmentation)
                keeps_masks = arm.segmentation.keys() <= PAINTING
                loaders.update(weights_to_load(settings, detecting=not keeps_masks))
    return loaders
