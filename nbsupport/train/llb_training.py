"""Trains one or several branches on one pass of their frozen backbone."""

import math
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from nbsupport.llb.loss import Loss
from nbsupport.models import LLB, checkpoints
from nbsupport.models.classifier import Classifier
from nbsupport.models.edits import has_users_layers, name_weights
from nbsupport.models.llb_checkpoints import ALPHA_RULE
from nbsupport.models.references import split_name
from nbsupport.models.trained_photos import joined
from nbsupport.photos.collection import Photos
from nbsupport.plumbing.checks import Share, checked
from nbsupport.plumbing.devices import pick_device
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike
from nbsupport.recombine import Recombination
from nbsupport.runs.records import Run
from nbsupport.store import SceneStore
from nbsupport.train import format_1
from nbsupport.train.augment import augment_batch
from nbsupport.train.branches import Branches, branch_files, overrides_loss
from nbsupport.train.evaluate import check_inputs
from nbsupport.train.execution import Execution
from nbsupport.train.fitting import fit
from nbsupport.train.llb_validation import LlbValidation, most_accurate_alpha, proven_alpha
from nbsupport.train.losses import pick_loss
from nbsupport.train.photo_cache import BackbonePasses, Cache
from nbsupport.train.recipes import Recipe
from nbsupport.train.samples import Samples, row_samples, training_samples
from nbsupport.train.task import Task
from nbsupport.train.unseen import unseen_photos


def train_llb(
    models: Mapping[str, LLB],
    source: SceneStore | Photos,
    validation: Photos,
    recipe: Recipe,
    folder: PathLike,
    *,
    recombination: Recombination | None = None,
    held_out: Photos | None = None,
    loss: Loss | None = None,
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
    Held-out photos choose 1, the backbone alone, unless a mixture beats that by more than luck would.
    ``cached_tokens`` runs the backbone once per photo and so drops all augmentation, which departs from the paper.
    ``loss`` replaces the cross-entropy, as in :func:`train_classifier`.
    """
    execution = execution or Execution()
    device = pick_device(execution.device)
    main = next(iter(models.values()))
    recipe = replace(recipe, size=main.preprocessing.size, crop_fraction=main.preprocessing.crop_fraction)
    check_inputs(main, source, validation, recipe)
    group = _check_branches(models, recipe, execution)
    choosing = _alpha_photos(alpha, held_out, validation)
    has_override = any(overrides_loss(model) for model in models.values())
    if cached_tokens and (isinstance(source, SceneStore) or recipe.mixup or recipe.cutmix or recipe.erasing):
        raise InputError("cached_tokens fixes one view of each photo, so it goes with neither a store nor mixing.")
    if has_override and (cached_tokens or loss is not None):
        raise InputError("An override of LLB.loss takes images and is the whole loss. Drop cached_tokens and loss.")

    models = {name: model.to(device) for name, model in deepcopy(dict(models)).items()}
    if alpha is not None and choosing is None:
        for model in models.values():
            model.alpha = checked("alpha", alpha, Share)
    mixing = bool(recipe.mixup or recipe.cutmix or (recombination and recombination.label == "mixed"))
    branches = Branches(models, pick_loss(loss, recipe), recipe.label_smoothing, mixing).to(device)
    main = branches.main

    cache = Cache(
        folder=Path(cache_folder or Path(folder).parent / "cache"),
        gigabytes=cache_gigabytes,
        batch_size=min(execution.device_batch_size, 32 if device.type == "cpu" else 256),
        workers=execution.workers,
        processes=execution.processes,
    )
    if cached_tokens and not isinstance(source, SceneStore):
        samples = _token_samples(source.without(held_out), main.backbone, branches.taps, cache)
    else:
        samples = training_samples(source, recombination, recipe, seed, held_out, cache, validation)

    trained_on = joined(main.trained_on, samples.photos)
    unseen = unseen_photos(validation, trained_on)
    scored = BackbonePasses(main.backbone, unseen, branches.taps, cache)
    if choosing is validation:
        judges: Photos | None = unseen
        judged = scored
    else:  # the backbone may have seen the held-out photos, which only favours it; the branch must not have
        judges = choosing and unseen_photos(choosing, samples.photos, "held-out")
        judged = scored if judges is None else BackbonePasses(main.backbone, judges, branches.taps, cache)
    needs_proof = alpha == "held_out"
    rule = proven_alpha if needs_proof else most_accurate_alpha
    validate = LlbValidation(branches, scored, judged if judges or needs_proof else None, rule)
    # The rule counts as part of the validation, so a run from before it keeps its weights and chooses alpha again.
    named_rule = {"alpha_rule": ALPHA_RULE} if needs_proof else {}

    files = branch_files(list(models))

    def prepare(inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        if cached_tokens:
            return inputs, F.one_hot(labels, len(main.classes)).float()
        return augment_batch(inputs, labels, recipe, main)

    def export(run_folder: Path, about: dict[str, Any]) -> None:
        for name, chosen_alpha in branches.alpha_by_name().items():
            models[name].alpha = chosen_alpha
            checkpoints.save_checkpoint(models[name], run_folder / files[name], about)

    def read(path: Path) -> dict[str, Tensor]:
        tensors, _ = checkpoints.read_checkpoint(path)
        prefix = f"branches.{list(files.values()).index(path.name)}"
        of_branch = {name: tensor for name, tensor in tensors.items() if name.startswith("branch.")}
        return {name.replace("branch", prefix, 1): tensor for name, tensor in of_branch.items()}

    def as_format_1() -> dict[str, Any]:
        starts = {name: format_1.start_weights(model, model.branch.state_dict()) for name, model in models.items()}
        return {
            "backbone": format_1.recorded(main.backbone),
            "branches": [[name, model.source["branch"], starts[name]] for name, model in models.items()],
            "validation": format_1.recorded(validation),
            "alpha": [alpha, format_1.recorded(choosing)] if choosing else validate.given_alphas,
        }

    starts = {name: name_weights(model.branch, model.origin) for name, model in models.items()}
    task = Task(
        parts={
            "branches": models,
            "order": list(models) if len(models) > 1 else None,
            "validation": {"scored": unseen, "choose_alpha": judges, **named_rule},
            "cached_tokens": cached_tokens or None,
            "loss": loss,
        },
        settings={
            "backbone": main.source["backbone"]["name"],
            "backbone_weights": _published_name(main.backbone),
            "branches": [[name, model.source["branch"], starts[name]] for name, model in models.items()],
            "validation": validation.fingerprint,
            "alpha": [alpha, choosing.fingerprint, *named_rule.values()] if choosing else validate.given_alphas,
            "cached_tokens": cached_tokens,
        },
        format_1=as_format_1,
        scored_all=len(unseen) == len(validation) and not needs_proof,
        trained_on=trained_on,
        network=branches,
        compilable=branches,
        samples=samples,
        prepare=prepare,
        losses=lambda compiled, inputs, targets: compiled(inputs, targets),
        evaluate=validate,
        group=group,
        runs_users_code=loss is not None or has_override or has_users_layers(branches),
        files=list(files.values()),
        export=export,
        read=read,
    )
    return fit(task, recipe, seed, Path(folder), execution, on_epoch, force)


def _published_name(backbone: Classifier) -> str:
    """Returns the name under which the weights were loaded, without folders; or nothing for a run's or edited ones."""
    reference = backbone.valid_reference()
    prefix, name = split_name(reference.name if reference else "")
    if prefix:
        return prefix + Path(name).name
    return "" if Path(name).is_absolute() else name


def _alpha_photos(alpha: float | str | None, held_out: Photos | None, validation: Photos) -> Photos | None:
    """Returns the photos on which alpha is chosen, or None if it is given."""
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
