"""Trains a whole classifier on a store, with or without ForAug."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nbsupport.llb.loss import Loss
from nbsupport.models import LLB, checkpoints
from nbsupport.models.classifier import Classifier
from nbsupport.models.edits import has_users_layers, name_weights
from nbsupport.models.refitting import drop_paths
from nbsupport.models.trained_photos import joined
from nbsupport.photos.collection import Photos
from nbsupport.plumbing.devices import pick_device
from nbsupport.plumbing.files import PathLike
from nbsupport.recombine import Recombination
from nbsupport.runs.records import Run
from nbsupport.store import SceneStore
from nbsupport.train import format_1
from nbsupport.train.augment import augment_batch
from nbsupport.train.evaluate import Top1, check_inputs
from nbsupport.train.execution import Execution
from nbsupport.train.fitting import fit
from nbsupport.train.llb_training import train_llb
from nbsupport.train.losses import pick_loss
from nbsupport.train.recipes import Recipe
from nbsupport.train.samples import training_samples
from nbsupport.train.task import Task
from nbsupport.train.unseen import unseen_photos


def train_classifier(
    model: Classifier,
    store: SceneStore | Photos,
    validation: Photos,
    recombination: Recombination | None,
    recipe: Recipe,
    folder: PathLike,
    *,
    held_out: Photos | None = None,
    loss: Loss | None = None,
    seed: int = 0,
    execution: Execution | None = None,
    on_epoch: Callable[[Run], None] | None = None,
    force: bool = False,
) -> Run:
    """Trains a copy of ``model`` on ``store``, and scores it on the source ``validation`` photos after each epoch.

    The run is kept in ``folder`` with a hash of its identity appended. Calling again resumes it, or returns it at
    once if it is finished, unless ``force`` is set; take the trained model from ``load_classifier(run.folder)``.
    Without recombination, photos serve in place of a store. The photos ``held_out`` are left out of training, and
    those that the model is trained on are left out of validation. An LLB model is handed to :func:`train_llb`.

    ``loss(logits, targets)`` replaces the cross-entropy. Both are [B, C]; the targets are class weights, mixed and
    smoothed as the recipe says.
    """
    if isinstance(model, LLB):
        return train_llb(
            {"llb": model},
            store,
            validation,
            recipe,
            folder,
            recombination=recombination,
            held_out=held_out,
            loss=loss,
            seed=seed,
            execution=execution,
            on_epoch=on_epoch,
            force=force,
        )
    check_inputs(model, store, validation, recipe)
    execution = execution or Execution()
    device = pick_device(execution.device)
    samples = training_samples(store, recombination, recipe, seed, held_out, validation=validation)
    trained_on = joined(model.trained_on, samples.photos)
    unseen = unseen_photos(validation, trained_on)
    if recipe.drop_path and model.origin is None and not drop_paths(model.network):
        warnings.warn(
            f"The recipe has a drop_path, but this {model.source['name']} has no such layers, so it trains without. "
            "new_classifier and with_new_head build them.",
            stacklevel=2,
        )
    loss_of = pick_loss(loss, recipe)
    model = deepcopy(model).to(device)
    if device.type != "mps" and not has_users_layers(model):  # a user's layer may rely on the usual layout
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def losses(compiled: nn.Module, images: Tensor, targets: Tensor) -> dict[str, Tensor]:
        return {"loss": loss_of(compiled(images).float(), targets)}

    def as_format_1() -> dict[str, Any]:
        return {
            "model": format_1.recorded_model(model),
            "start": format_1.start_weights(model, model.network.state_dict()),
            "validation": format_1.recorded(validation),
        }

    task = Task(
        parts={"model": model, "validation": unseen, "loss": loss},
        settings={
            "model": checkpoints.describe(model),
            "start": name_weights(model.network, model.origin),
            "validation": validation.fingerprint,
        },
        format_1=as_format_1,
        scored_all=len(unseen) == len(validation),
        trained_on=trained_on,
        network=model.network,
        compilable=model,
        samples=samples,
        prepare=lambda images, labels: augment_batch(images, labels, recipe, model),
        losses=losses,
        evaluate=Top1(model, unseen, execution),
        runs_users_code=loss is not None or has_users_layers(model),
        files=[checkpoints.NAME],
        export=lambda run_folder, about: checkpoints.save_checkpoint(model, run_folder / checkpoints.NAME, about),
        read=lambda path: checkpoints.read_checkpoint(path)[0],
    )
    return fit(task, recipe, seed, Path(folder), execution, on_epoch, force)
