"""Trains a whole classifier on a store, with or without ForAug."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nbsupport.models import LLB, checkpoints, load_classifier
from nbsupport.models.classifier import Classifier, Preprocessing
from nbsupport.models.edits import Origin, has_users_layers, name_weights
from nbsupport.models.refitting import drop_paths, set_drop_path, with_classes
from nbsupport.models.tensor_files import checksum
from nbsupport.models.timm_models import without_files
from nbsupport.models.trained_photos import joined
from nbsupport.photos.collection import Photos
from nbsupport.plumbing.devices import pick_device
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike
from nbsupport.plumbing.seeds import seeded
from nbsupport.recombine import Recombination
from nbsupport.runs.records import Run
from nbsupport.store import SceneStore
from nbsupport.train import format_1
from nbsupport.train.augment import augment_batch
from nbsupport.train.evaluate import Top1, check_inputs
from nbsupport.train.execution import Execution
from nbsupport.train.fitting import fit
from nbsupport.train.llb_training import train_llb
from nbsupport.train.recipes import Recipe
from nbsupport.train.samples import training_samples
from nbsupport.train.task import Task
from nbsupport.train.unseen import unseen_photos


def new_classifier(
    name: str, classes: list[str], recipe: Recipe, seed: int = 0, pretrained: bool = False, **arguments: Any
) -> Classifier:
    """A timm model with seeded new weights, or pretrained ones under a new head, built as the recipe asks."""
    options: dict[str, Any] = {"size": recipe.size, "crop_fraction": recipe.crop_fraction}
    if not pretrained:
        options = asdict(Preprocessing(**options))
        if recipe.layer_scale and name.startswith(("vit_", "deit3_")):
            options |= {"init_values": recipe.layer_scale, "no_embed_class": True}
    with seeded("weights", seed):
        model = load_classifier(name, pretrained=pretrained, classes=classes, **options | arguments)
    if "drop_path_rate" not in arguments:
        set_drop_path(model, recipe.drop_path)
    from_a_file = pretrained or model.reference is not None or arguments != without_files(arguments)
    model.origin = Origin(
        name=f"{name}, {'pretrained' if pretrained else 'new'}, seed {seed}",
        checksum=checksum(model.network.state_dict()),
        loaded=checksum(_loaded_weights(model)) if from_a_file else None,
    )
    return model


def _loaded_weights(model: Classifier) -> dict[str, Tensor]:
    """All weights but those of a head that timm has made anew, for another number of classes."""
    weights = model.network.state_dict()
    published = getattr(model.network, "pretrained_cfg", {})
    heads = published.get("classifier", ())
    if published.get("num_classes") == len(model.classes):
        return weights
    prefixes = tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads))
    return {name: tensor for name, tensor in weights.items() if not name.startswith(prefixes)}


def with_new_head(model: Classifier, classes: list[str], recipe: Recipe, seed: int = 0) -> Classifier:
    """A copy for fine-tuning, with the recipe's drop path, and a new head that has an output for each class."""
    if model.source["library"] != "timm":
        raise InputError(
            f"{model.source['name']} cannot be given a new head. Fine-tuning takes a timm model, a run of "
            "03_imagenet_training, or a file of MAE or MoCo v2."
        )
    with seeded("head", seed):
        start = with_classes(model, classes).changed(crop_fraction=recipe.crop_fraction).requires_grad_(True)
    set_drop_path(start, recipe.drop_path)
    name = f"{checksum(model.network.state_dict())}, new head, seed {seed}"
    start.origin = Origin(name, checksum(start.network.state_dict()))
    return start


def train_classifier(
    model: Classifier,
    store: SceneStore | Photos,
    validation: Photos,
    recombination: Recombination | None,
    recipe: Recipe,
    folder: PathLike,
    *,
    held_out: Photos | None = None,
    seed: int = 0,
    execution: Execution | None = None,
    on_epoch: Callable[[Run], None] | None = None,
    force: bool = False,
) -> Run:
    """Trains a copy of ``model`` on ``store``, and scores it on the source ``validation`` photos after each epoch.

    The run is kept in ``folder`` with a hash of its identity appended. Calling again resumes it, or returns it at
    once if it is finished, unless ``force`` is set; take the trained model from ``load_classifier(run.folder)``.
    Without recombination, photos serve in place of a store. The photos ``held_out`` are left out of training, and
    those that the model is trained on are left out of validation. Of an LLB model, only the branch is trained.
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
    model = deepcopy(model).to(device)
    if device.type != "mps":
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def losses(compiled: nn.Module, images: Tensor, targets: Tensor) -> dict[str, Tensor]:
        return {"loss": F.cross_entropy(compiled(images).float(), targets, label_smoothing=recipe.label_smoothing)}

    def as_format_1() -> dict[str, Any]:
        return {
            "model": format_1.recorded_model(model),
            "start": format_1.start_weights(model, model.network.state_dict()),
            "validation": format_1.recorded(validation),
        }

    task = Task(
        parts={"model": model, "validation": unseen},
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
        runs_users_code=has_users_layers(model),
        files=[checkpoints.NAME],
        export=lambda run_folder, about: checkpoints.save_checkpoint(model, run_folder / checkpoints.NAME, about),
        read=lambda path: checkpoints.read_checkpoint(path)[0],
    )
    return fit(task, recipe, seed, Path(folder), execution, on_epoch, force)
