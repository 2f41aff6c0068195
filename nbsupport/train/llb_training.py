"""Trains one or several branches on one pass of their frozen backbone."""

import math
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from nbsupport.llb.loss import branch_losses, mix
from nbsupport.llb.settings import BranchSettings
from nbsupport.models import LLB, checkpoints, load_classifier
from nbsupport.models.classifier import Classifier
from nbsupport.models.edits import Origin, has_users_layers, name_weights
from nbsupport.models.tensor_files import checksum
from nbsupport.models.trained_photos import joined
from nbsupport.models.vit_backbones import as_timm_vit, tap
from nbsupport.photos.collection import Photos
from nbsupport.plumbing import ranks
from nbsupport.plumbing.checks import Share, checked
from nbsupport.plumbing.devices import pick_device
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike
from nbsupport.plumbing.seeds import seeded
from nbsupport.recombine import Recombination
from nbsupport.runs.records import Run
from nbsupport.store import SceneStore
from nbsupport.train import format_1
from nbsupport.train.augment import augment_batch
from nbsupport.train.evaluate import check_inputs
from nbsupport.train.execution import Execution
from nbsupport.train.fitting import fit
from nbsupport.train.photo_cache import BackbonePasses, Cache
from nbsupport.train.recipes import Recipe
from nbsupport.train.samples import Samples, row_samples, training_samples
from nbsupport.train.task import Task
from nbsupport.train.unseen import unseen_photos

ALPHAS = [step / 10 for step in range(11)]
_STOCK_LOSS = LLB.loss


def new_branches(backbone: Classifier, branches: Mapping[str, BranchSettings], seed: int = 0) -> dict[str, LLB]:
    """An LLB model for each, on the one backbone. A branch starts from the same weights alone and in company."""
    backbone = as_timm_vit(backbone)
    models: dict[str, LLB] = {}
    for name, settings in branches.items():
        with seeded("branch", seed):
            model = LLB(backbone, **asdict(settings))
        if not any(model.source == other.source for other in models.values()):  # a sweep may repeat the default tap
            model.origin = Origin(f"new branch, seed {seed}", checksum(model.branch.state_dict()))
            models[name] = model
    return models


def has_own_loss(model: LLB) -> bool:
    """Whether a user has overridden ``LLB.loss``: in a subclass, on the class or on this model."""
    return "loss" in vars(model) or type(model).loss is not _STOCK_LOSS


class Branches(nn.Module):
    """The trained part of several LLB models. It maps images, or cached tokens [B, taps, T, D], to their losses."""

    alphas: Tensor

    def __init__(self, models: Mapping[str, LLB], label_smoothing: float = 0, mixing: bool = False) -> None:
        super().__init__()
        self.models, self.label_smoothing, self.mixing = dict(models), label_smoothing, mixing
        self.branches = nn.ModuleList(model.branch for model in models.values())
        self.taps = sorted({model.network.tap for model in models.values()})
        # In the state, so that a run that resumes at its very end still has them.
        self.register_buffer("alphas", torch.tensor([model.alpha for model in models.values()]))

    def train(self, mode: bool = True) -> Self:
        for model in self.models.values():
            model.train(mode)
        return super().train(mode)

    def forward(self, inputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        first = next(iter(self.models.values()))
        if all(map(has_own_loss, self.models.values())):
            tokens = {}
        elif inputs.dtype == torch.float16:
            tokens = dict(zip(self.taps, inputs.float().unbind(1), strict=True))
        else:
            with torch.no_grad():
                tokens = tap(first.network.backbone, first.normalise(inputs), self.taps)
        losses: dict[str, Tensor] = {}
        for name, model in self.models.items():
            if has_own_loss(model):
                terms = {"loss": model.loss(inputs, self._labels(targets))}
            else:
                output = model.branch(tokens[model.network.tap])
                terms = branch_losses(output, targets, model.branch.settings, self.label_smoothing)
            losses |= {f"{name}/{term}": value for term, value in terms.items()}
        return losses | {"loss": torch.stack([losses[f"{name}/loss"] for name in self.models]).sum()}

    def _labels(self, targets: Tensor) -> Tensor:
        """What ``LLB.loss`` takes: class indices, unless the labels are mixed or smoothed."""
        if not self.mixing and not self.label_smoothing:
            return targets.argmax(1)
        return (1 - self.label_smoothing) * targets + self.label_smoothing / targets.shape[1]

    @torch.no_grad()
    def score(self, passes: BackbonePasses, alphas: Mapping[str, list[float]]) -> dict[tuple[str, float], Tensor]:
        """For each branch and each of its alphas: photos right, the sum of their log-likelihoods, and their number."""
        sums = {(name, alpha): torch.zeros(3, dtype=torch.float64) for name in self.models for alpha in alphas[name]}
        for batch in passes.batches(ranks.share(range(len(passes.photos)))):
            for name, model in self.models.items():
                logits = model.branch(batch[f"tap_{model.network.tap}"]).logits
                labels = batch["label"].to(logits.device)
                for alpha in set(alphas[name]):
                    mixed = mix(batch["logits"], logits, alpha)
                    likelihood = mixed.gather(1, labels[:, None])[:, 0]
                    each = torch.stack([mixed.argmax(1) == labels, likelihood, torch.ones_like(likelihood)])
                    sums[name, alpha] += each.cpu().double().sum(1)
        return dict(zip(sums, ranks.total(torch.stack(list(sums.values()))), strict=True))


def train_llb(
    models: Mapping[str, LLB],
    source: SceneStore | Photos,
    validation: Photos,
    recipe: Recipe,
    folder: PathLike,
    *,
    recombination: Recombination | None = None,
    held_out: Photos | None = None,
    alpha: float | str | None = None,
    cached_tokens: bool = False,
    cache_gigabytes: float = 4,
    cache_folder: PathLike | None = None,
    seed: int = 0,
    execution: Execution | None = None,
    on_epoch: Callable[[Run], None] | None = None,
    force: bool = False,
) -> Run:
    """Trains copies of the branches of ``models``, which share a backbone. :func:`load_branches` gives the results.

    ``source`` is photos, or a store with ``recombination``; the photos ``held_out`` are left out of it. ``alpha`` is a
    number, or is chosen on ``"held_out"`` or, as in the paper, on ``"validation"``; by default it stays as it is.
    ``cached_tokens`` runs the backbone once per photo and so drops all augmentation, which departs from the paper.
    """
    execution = execution or Execution()
    first, device = next(iter(models.values())), pick_device(execution.device)
    recipe = replace(recipe, size=first.preprocessing.size, crop_fraction=first.preprocessing.crop_fraction)
    check_inputs(first, source, validation, recipe)
    group = _check_branches(models, recipe, execution)
    mixing = bool(recipe.mixup or recipe.cutmix or (recombination and recombination.label == "mixed"))
    choosing = _alpha_photos(alpha, held_out, validation)
    if cached_tokens and (isinstance(source, SceneStore) or recipe.mixup or recipe.cutmix or recipe.erasing):
        raise InputError("cached_tokens fixes one view of each photo, so it goes with neither a store nor mixing.")
    if cached_tokens and any(map(has_own_loss, models.values())):
        raise InputError("An override of LLB.loss takes images, which cached_tokens leaves out. Turn that off.")

    models = {name: model.to(device) for name, model in deepcopy(dict(models)).items()}
    for model in models.values() if alpha is not None and choosing is None else ():
        model.alpha = checked("alpha", alpha, Share)
    first, branches = next(iter(models.values())), Branches(models, recipe.label_smoothing, mixing).to(device)
    batch_size = min(execution.device_batch_size, 32 if device.type == "cpu" else 256)
    kept = Path(cache_folder or Path(folder).parent / "cache")
    cache = Cache(kept, cache_gigabytes, batch_size, execution.workers, execution.processes)
    if cached_tokens and not isinstance(source, SceneStore):
        samples = _token_samples(source.without(held_out), first.backbone, branches.taps, cache)
    else:
        samples = training_samples(source, recombination, recipe, seed, held_out, cache, validation)

    trained_on = joined(first.trained_on, samples.photos)
    unseen = unseen_photos(validation, trained_on)
    # The backbone may have seen the held-out photos, which only favours it. The branch must not have.
    judges = unseen if choosing is validation else choosing and unseen_photos(choosing, samples.photos, "held-out")
    scored = BackbonePasses(first.backbone, unseen, branches.taps, cache)
    chosen_on = judges and BackbonePasses(first.backbone, judges, branches.taps, cache)
    files = {_file(index, name): index for index, name in enumerate(models)}

    def evaluate() -> dict[str, float]:
        branches.alphas.copy_(torch.tensor(fixed_alphas))  # a run may resume with another way to choose them
        if chosen_on:
            sums = branches.score(chosen_on, dict.fromkeys(models, ALPHAS))
            for index, name in enumerate(models):  # few photos leave ties in accuracy; the likelihood breaks them
                branches.alphas[index] = max((sums[name, alpha].tolist(), alpha) for alpha in ALPHAS)[1]
        alphas = _alphas(branches)
        sums = branches.score(scored, {name: [0, alphas[name], 1] for name in models})
        metrics: dict[str, float] = {}
        for name in models:
            branch, mixture, backbone = (float(sums[name, a][0] / sums[name, a][2]) for a in (0, alphas[name], 1))
            metrics |= {f"{name}/branch_accuracy": branch, f"{name}/accuracy": mixture, f"{name}/alpha": alphas[name]}
        main = next(iter(models))
        evaluated = int(sums[main, 1][2])
        return metrics | {
            "backbone_accuracy": backbone,
            "accuracy": metrics[f"{main}/accuracy"],
            "evaluated": evaluated,
        }

    def export(run_folder: Path, about: dict[str, Any]) -> None:
        for index, (name, chosen) in enumerate(_alphas(branches).items()):
            models[name].alpha = chosen
            checkpoints.save_checkpoint(models[name], run_folder / _file(index, name), about)

    def read(path: Path) -> dict[str, Tensor]:
        tensors, _ = checkpoints.read_checkpoint(path)
        of_branch = {name: tensor for name, tensor in tensors.items() if name.startswith("branch.")}
        return {name.replace("branch", f"branches.{files[path.name]}", 1): t for name, t in of_branch.items()}

    def as_format_1() -> dict[str, Any]:
        starts = {name: format_1.start_weights(model, model.branch.state_dict()) for name, model in models.items()}
        return {
            "backbone": format_1.recorded(first.backbone),
            "branches": [[name, model.source["branch"], starts[name]] for name, model in models.items()],
            "validation": format_1.recorded(validation),
            "alpha": [alpha, format_1.recorded(choosing)] if choosing else fixed_alphas,
        }

    fixed_alphas = [model.alpha for model in models.values()]
    starts = {name: name_weights(model.branch, model.origin) for name, model in models.items()}
    task = Task(
        parts={
            "branches": models,
            "order": list(models) if len(models) > 1 else None,
            "validation": {"scored": unseen, "choose_alpha": judges},
            "cached_tokens": cached_tokens or None,
        },
        settings={
            "backbone": first.source["backbone"]["name"],
            "branches": [[name, model.source["branch"], starts[name]] for name, model in models.items()],
            "validation": validation.fingerprint,
            "alpha": [alpha, choosing.fingerprint] if choosing else fixed_alphas,
            "cached_tokens": cached_tokens,
        },
        format_1=as_format_1,
        scored_all=len(unseen) == len(validation) and len(judges or ()) == len(choosing or ()),
        trained_on=trained_on,
        network=branches,
        compilable=branches,
        samples=samples,
        prepare=lambda inputs, labels: (
            (inputs, labels) if cached_tokens else augment_batch(inputs, labels, recipe, first)
        ),
        losses=lambda compiled, inputs, targets: compiled(inputs, targets),
        evaluate=evaluate,
        group=group,
        runs_users_code=any(has_own_loss(model) or has_users_layers(model.branch) for model in models.values()),
        files=list(files),
        export=export,
        read=read,
    )
    return fit(task, recipe, seed, Path(folder), execution, on_epoch, force)


def load_branches(run: Run) -> dict[str, LLB]:
    """Each trained model of a run, by its name. They share one backbone."""
    if "branches" not in run.settings:
        raise InputError(f"The run in {run.folder} trained no LLB model. 05_llb does.")
    models: dict[str, Any] = {}
    for index, (name, *_) in enumerate(run.settings["branches"]):
        models[name] = load_classifier(run.folder / _file(index, name))
        models[name].network.backbone = next(iter(models.values())).network.backbone
    return models


def _file(index: int, name: str) -> str:
    return f"branch-{name}.safetensors" if index else checkpoints.NAME


def _alphas(branches: Branches) -> dict[str, float]:
    return {name: round(alpha, 6) for name, alpha in zip(branches.models, branches.alphas.tolist(), strict=True)}


def _alpha_photos(alpha: float | str | None, held_out: Photos | None, validation: Photos) -> Photos | None:
    if alpha == "held_out" and not held_out:
        raise InputError("alpha='held_out' needs photos that are held out of training. Raise holdout above 0.")
    if alpha in ("held_out", "validation"):
        return held_out if alpha == "held_out" else validation
    checked("alpha, if not 'held_out' or 'validation',", alpha, Share | None)
    return None


def _check_branches(models: Mapping[str, LLB], recipe: Recipe, execution: Execution) -> int:
    """Returns how many samples must reach the device together, for the loss not to depend on its memory."""
    if strange := [name for name in models if not name.replace("_", "").replace("-", "").isalnum()]:
        raise InputError(f"A branch's name becomes a file's, so {strange[0]!r} may hold only letters, digits, _ and -.")
    if len({id(model.network.backbone) for model in models.values()}) > 1:
        raise InputError("Branches that train together must share one backbone. Make them with new_branches.")
    if recipe.clip_norm and len(models) > 1:
        raise InputError(
            "clip_norm would tie the branches' steps to each other. Train one at a time, or set it to None."
        )
    group = math.lcm(*(min(model.branch.settings.entropy_group, recipe.batch_size) for model in models.values()))
    if recipe.batch_size % group or execution.device_batch_size < group:
        raise InputError(
            f"The diversity loss is taken over groups of {group} images (entropy_group), so batch_size "
            f"({recipe.batch_size}) must be a multiple of that, and device_batch_size ({execution.device_batch_size}) "
            "at least that. A smaller entropy_group needs less memory, but changes the loss."
        )
    return group


def _token_samples(photos: Photos, backbone: Classifier, taps: list[int], cache: Cache) -> Samples:
    rows = BackbonePasses(backbone, photos, taps, cache, half=True).rows()
    return row_samples(rows, [f"tap_{block}" for block in taps], photos)
