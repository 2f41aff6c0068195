"""What a job will train or run, and roughly for how long. It builds the job's settings and models, without weights."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from nbsupport.cli.disk import makes
from nbsupport.cli.jobs import Job
from nbsupport.llb import get_branches
from nbsupport.measure.bias.conditions import recombinations
from nbsupport.measure.bias.settings import AuditSettings
from nbsupport.models import load_classifier
from nbsupport.models.classifier import Classifier
from nbsupport.photos import open_photos
from nbsupport.photos.builtin import BUILT_IN
from nbsupport.plumbing.checks import with_changes
from nbsupport.recombine import get_studies
from nbsupport.runs import load_experiment
from nbsupport.runs.experiments import experiment_path
from nbsupport.segment.settings import resolve
from nbsupport.store.manifest import read_manifest
from nbsupport.train import get_arms, get_recipe, new_classifier
from nbsupport.train.recipes import Recipe

Makers = Mapping[Path, Job]

# Training and validation photos, by the folder's name, for data that is not there yet.
_PHOTOS = BUILT_IN | {
    "imagenet": (1_281_167, 50_000),
    "tiny-imagenet-200": (100_000, 10_000),
    "fgvc-aircraft-2013b": (3334, 3333),
    "stanford_cars": (8144, 8041),
    "flowers-102": (1020, 6149),
    "food-101": (75_750, 25_250),
    "oxford-iiit-pet": (3680, 3669),
    "places365": (1_803_460, 36_500),
    "inaturalist": (437_513, 24_426),
}
# Assumed speeds, as (operations a second, least seconds an image). docs/reproducing.md says where they come from.
_CPU, _H100 = (100e9, 3e-4), (220e12, 1 / 8000)
_SEGMENTING = {"attentive_eraser": 3600 / 374.3, "grounding_dino": 3600 / 5338.6}  # published H100 seconds a photo


@dataclass(frozen=True)
class Cost:
    what: str
    cpu_seconds: float | None  # None where the number of photos is unknown
    gpu_seconds: float = 0

    @property
    def needs_gpu(self) -> bool:
        return (self.cpu_seconds or 0) > 6 * 3600

    def __str__(self) -> str:
        if self.cpu_seconds is None:
            return "unknown until the data is there"
        if self.needs_gpu:
            return f"about {self.gpu_seconds / 3600:,.{int(self.gpu_seconds < 36_000)}f} H100 hours"
        minutes = max(self.cpu_seconds / 60, 1)
        return (f"about {minutes:.0f} min" if minutes < 120 else f"about {minutes / 60:.0f} h") + " on two cores"


def estimate(job: Job, makers: Makers) -> Cost:
    """A store or an experiment counts as its job in ``makers`` will make it, and without one as it is on disk."""
    kinds = {"01": _segmenting, "02": _studies, "03": _training, "04": _downstream, "05": _llb, "07": _audit}
    return kinds.get(job.notebook.stem[:2], _figures)(job, makers)


def _cost(what: str, images: float | None, operations: float) -> Cost:
    if images is None:
        return Cost(what, None)
    return Cost(what, 20 + images * (operations / _CPU[0] + _CPU[1]), images * max(operations / _H100[0], _H100[1]))


@cache
def _count(data: str, split: str) -> int | None:
    if Path(data).expanduser().exists():
        return len(open_photos(data, split))
    known = _PHOTOS.get(Path(data).name.lower())
    return known and known[split != "train"]


def _photos(job: Job, split: str, most: int | None = None) -> int | None:
    count = _count(job["data"], split)
    return min(count, int(most)) if count and most else count


def _scenes(job: Job, makers: Makers, split: str) -> int | None:
    store = job.out / "stores" / split
    if maker := makers.get(store):
        count, total = _photos(maker, split), sum(_photos(maker, each) or 0 for each in maker["splits"])
        detecting = maker["max_detections"] and not (maker["masks"] or maker["fornet"] or maker["data"] == "synthetic")
        return count and (round(count * min(int(maker["max_detections"]) / total, 1)) if detecting else count)
    if store.exists():
        return read_manifest(store)["photos"]
    return _count(job["data"] or job.out.name, split)


@cache
def _operations(model: Classifier) -> int:
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model(torch.empty(1, 3, *[model.preprocessing.size] * 2, device=model.device))
    return counter.get_total_flops()


def _named(name: str, job: Job, makers: Makers) -> Classifier:
    return _of_experiment(name.removeprefix("run:"), job, makers)[0] if name.startswith("run:") else _shape(name)


@cache
def _shape(name: str) -> Classifier:
    """That of an MAE file is read from its name, as the file need not be there."""
    kind, _, rest = name.partition(":")
    shapes = {"mae": f"vit_{'large' if 'large' in rest else 'base'}_patch16_224", "moco": "resnet50"}
    with torch.device("cpu" if Path(name).exists() else "meta"):
        return load_classifier(shapes.get(kind, name), pretrained=False)


def _of_experiment(name: str, job: Job, makers: Makers) -> tuple[Classifier, int]:
    """An experiment's model, and how many runs it has."""
    if not (maker := makers.get(experiment_path(job.out, name))):
        runs = [run for arm in load_experiment(job.out, name).values() for run in arm]
        return load_classifier(runs[0].folder), len(runs)
    runs_made = len(maker["seeds"]) * len(maker["models"] or maker["arms"] or [None])
    if maker.notebook.stem[:2] == "04":
        return _pretrained(maker, makers)[0], runs_made
    return (_backbone(maker, makers) if maker.notebook.stem[:2] == "05" else _new(maker)), runs_made


def _recipe(job: Job, photos: int | None = None) -> Recipe:
    recipe = get_recipe(job["recipe"], **job["recipe_changes"] | ({"epochs": job["epochs"]} if job["epochs"] else {}))
    return recipe.lasting(job["steps"], photos) if job["steps"] and photos and not job["epochs"] else recipe


def _new(job: Job) -> Classifier:
    return _untrained(job["model"], _recipe(job), json.dumps(job["model_arguments"]))


@cache
def _untrained(name: str, recipe: Recipe, arguments: str) -> Classifier:
    with torch.device("meta"):
        return new_classifier(name, ["one", "other"], recipe, **json.loads(arguments))


def _runs(job: Job, name: str, runs: int, photos: int | None, operations: float) -> Cost:
    recipe = _recipe(job, photos)
    what = f"{runs} run{'s' * (runs != 1)} of {name}, {recipe.epochs:,} epochs"
    what += f" of {photos:,} photos" if photos else ""
    return _cost(what, photos and runs * recipe.epochs * photos, operations)


def _segmenting(job: Job, makers: Makers) -> Cost:
    settings = resolve(job["preset"], job["segmentation"])
    counts = [_scenes(job, dict.fromkeys(makes(job), job), split) for split in job["splits"]]
    photos = None if None in counts else sum(filter(None, counts))
    detecting = not (job["masks"] or job["fornet"] or job["data"] == "synthetic")
    parts = [settings.detector_weights, settings.segmenter_weights] * detecting + [settings.infill]
    what = "ForNet's scenes" if job["fornet"] else ", ".join(parts)
    slow = [
        seconds for part, seconds in _SEGMENTING.items() if part in (settings.infill, detecting and settings.detector)
    ]
    operations = slow[0] * _H100[0] if slow and not job["fornet"] else 100e9 if detecting else 2e9
    return _cost(what + f" on {photos or 0:,} photos" * bool(photos), photos, operations)


def _studies(job: Job, makers: Makers) -> Cost:
    studies = get_studies(job["studies"], job["own_studies"], **job["recombination"])
    arms = {repr(arm): arm for study in studies.values() for arm in study.values()}
    for arm in arms.values():
        resolve("fast", arm.segmentation)
    runs, stores = len(arms) * len(job["seeds"]), len({repr(arm.segmentation) for arm in arms.values()} - {"{}"})
    cost = _runs(job, job["model"], runs, _scenes(job, makers, "train"), 3 * _operations(_new(job)))
    return replace(cost, what=cost.what + f"; and up to {stores} more stores, not counted" * bool(stores))


def _training(job: Job, makers: Makers) -> Cost:
    runs = len(get_arms(job["arms"], **job["recombination"])) * len(job["seeds"])
    return _runs(job, job["model"], runs, _scenes(job, makers, "train"), 3 * _operations(_new(job)))


def _pretrained(job: Job, makers: Makers) -> tuple[Classifier, int]:
    """The model, and the number of arms."""
    if job["models"]:
        return _named(next(iter(job["models"].values())), job, makers), len(job["models"])
    return _of_experiment(job["pretraining"], job, makers)[0], 2


def _downstream(job: Job, makers: Makers) -> Cost:
    (model, arms), photos = _pretrained(job, makers), _photos(job, "train", job["max_photos"])
    return _runs(job, model.source["name"], arms * len(job["seeds"]), photos, 3 * _operations(model))


def _backbone(job: Job, makers: Makers) -> Classifier:
    if job["backbone_experiment"]:
        return _of_experiment(job["backbone_experiment"], job, makers)[0]
    return _named(job["backbone"] or "small_vit", job, makers)


def _llb(job: Job, makers: Makers) -> Cost:
    backbone, runs = _backbone(job, makers), len(get_arms(job["arms"])) * len(job["seeds"])
    depth = sum(isinstance(module, nn.LayerNorm) for module in backbone.modules()) // 2
    branches = [
        each.for_depth(depth) for each in get_branches(job["ablations"], job["sweeps"], **job["branch"]).values()
    ]
    finetuning, photos = get_recipe(**job["finetuning"]), _photos(job, "train", job["max_photos"])
    epochs = _recipe(job, photos).epochs
    # In passes of the backbone for each photo and epoch, with the work that is done only once spread over them.
    passes = 3 * sum(branch.blocks for branch in branches) / depth + (2 / epochs if job["cached_tokens"] else 1)
    passes += 3 * finetuning.epochs / (runs * epochs) * (job["head"] == "finetune")
    name = f"{len(branches)} branch{'es' * (len(branches) > 1)} on {job['backbone'] or backbone.source['name']}"
    return _runs(job, name, runs, photos, passes * _operations(backbone))


def _audit(job: Job, makers: Makers) -> Cost:
    own = {name: job[name] for name in ("studies", "max_photos", "draws", "focus_photos")}
    settings = with_changes(AuditSettings(), own | job["audit_changes"])
    if job["models"]:
        models = [_named(name, job, makers) for name in job["models"].values()]
    else:
        model, runs = _of_experiment(job["experiment"], job, makers)
        models = [model] * runs
    names = ", ".join(dict.fromkeys(model.source["name"] for model in models))
    what = f"{', '.join(settings.studies)} of {len(models)} model{'s' * (len(models) > 1)}: {names}"
    if not (scenes := _scenes(job, makers, job["split"])):
        return Cost(what, None)
    scenes, conditions = min(scenes, settings.max_photos or scenes), recombinations(settings)
    images: float = (
        scenes * settings.draws * sum(len(conditions[study]) for study in settings.studies if study != "focus")
    )
    images += min(scenes, settings.focus_photos or scenes) * 2.5 * settings.steps * ("focus" in settings.studies)
    return _cost(what, images * len(models), sum(map(_operations, models)) / len(models))


def _figures(job: Job, makers: Makers) -> Cost:
    if job.notebook.stem[:2] not in ("06", "08"):
        return _cost("figures and tables", 0, 0)
    model = _named(job["model"] or f"run:{job['experiment']}", job, makers)
    models = [model, *(_named(name, job, makers) for name in (job["compare"] or {}).values())]
    names = ", ".join(model.source["name"] for model in models)
    return _cost(f"features of {names}", _photos(job, job["split"]), 1.5 * sum(map(_operations, models)))
