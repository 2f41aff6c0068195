"""``nbsupport fetch``: downloads what some jobs will load, for nodes without internet."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch

from nbsupport.cli.disk import model_names
from nbsupport.cli.jobs import Job
from nbsupport.measure import named_model
from nbsupport.photos import locate_data
from nbsupport.plumbing.errors import InputError
from nbsupport.recombine import get_studies
from nbsupport.segment.back_ends import back_end, painter
from nbsupport.segment.plain_infill import PLAIN_INFILLS
from nbsupport.segment.settings import PAINTING, Segmentation, resolve

Download = tuple[str, Callable[[], object]]
_CPU = torch.device("cpu")


def fetch_for(jobs: Sequence[Job]) -> None:
    """Each model is loaded once, by the code that the job uses. So it is known to be whole, and in the right cache."""
    downloads, failures = dict(download for job in jobs for download in _downloads(job, jobs)), []
    for name, load in downloads.items():
        print(f"Fetching {name}", flush=True)
        try:
            load()
        except InputError as error:
            failures.append(str(error))
    if failures:
        raise InputError("\n  ".join([f"{len(failures)} of {len(downloads)} could not be fetched.", *failures]))
    print(f"All {len(downloads)} are here. Where there is no internet, set HF_HUB_OFFLINE=1.")


def _downloads(job: Job, jobs: Sequence[Job]) -> Iterator[Download]:
    if job["data"] == "imagenette":
        yield f"Imagenette for {job.out}", partial(locate_data, "imagenette", job.out)
    for name in model_names(job):
        untrained = name == job["model"] and "model_arguments" in job.defaults and not job["pretrained"]
        if not (untrained or name.startswith("run:")):
            yield name, partial(named_model, name)
    if job.notebook.stem[:2] == "00":
        yield from _back_ends(resolve("fast", {}), detecting=True)
    if "segmentation" in job.defaults and (job["show_detector"] or not job["fornet"]):
        detecting = job["show_detector"] or not (job["masks"] or job["data"] == "synthetic")
        yield from _back_ends(resolve(job["preset"], job["segmentation"]), detecting)
    if "own_studies" in job.defaults:
        maker = next((other for other in jobs if "segmentation" in other.defaults and other.out == job.out), None)
        preset, made = (maker["preset"], maker["segmentation"]) if maker else ("fast", {})
        studies = get_studies(job["studies"], job["own_studies"], **job["recombination"])
        for changes in (arm.segmentation for study in studies.values() for arm in study.values() if arm.segmentation):
            yield from _back_ends(resolve(preset, made | changes), detecting=bool(changes.keys() - PAINTING))


def _back_ends(settings: Segmentation, detecting: bool) -> Iterator[Download]:
    if settings.infill not in PLAIN_INFILLS:
        name = settings.infill_weights if settings.infill == "attentive_eraser" else settings.infill
        yield name, partial(painter, settings, _CPU)
    if detecting:
        yield settings.detector_weights, lambda: back_end(settings.detector)(settings, _CPU)
        yield settings.segmenter_weights, lambda: back_end(settings.segmenter)(settings, _CPU)
        for judge in settings.judges if settings.candidates > 1 else ():
            yield judge, partial(named_model, judge)
