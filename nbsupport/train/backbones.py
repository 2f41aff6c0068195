"""Gives a ViT a head for the user's classes, before a branch is trained on it."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nbsupport.models import load_classifier
from nbsupport.models.classifier import Classifier
from nbsupport.models.matching import find_outputs, match_outputs
from nbsupport.models.refitting import heads_of, set_drop_path, with_head
from nbsupport.models.tensor_files import read_tensors, write_tensors
from nbsupport.models.trained_photos import as_numbers, joined
from nbsupport.models.vit_conversion import as_timm_vit
from nbsupport.photos.collection import Photos
from nbsupport.plumbing.checks import checked
from nbsupport.plumbing.devices import pick_device
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike
from nbsupport.runs.records import Run
from nbsupport.train import format_1
from nbsupport.train.classifiers import train_classifier
from nbsupport.train.execution import Execution
from nbsupport.train.fitting import fit
from nbsupport.train.photo_cache import Cache, feature_rows
from nbsupport.train.recipes import RECIPES, Recipe
from nbsupport.train.samples import row_samples
from nbsupport.train.task import Task

Head = Literal["auto", "keep", "fit", "finetune"]
VERSION = 1
_HEAD = "head.safetensors"
_HEAD_RECIPE = replace(RECIPES["small"], batch_size=256, learning_rate=3e-3, weight_decay=1e-4, label_smoothing=0)


def prepare_backbone(
    model: Classifier,
    photos: Photos,
    output_dir: PathLike,
    *,
    head: Head = "auto",
    finetuning: Recipe | None = None,
    validation: Photos | None = None,
    seed: int = 0,
    execution: Execution | None = None,
    force: bool = False,
) -> Classifier:
    """Returns the ViT with one output per class of ``photos``, in their order.

    ``keep`` takes these from the model's own head; ``fit`` trains a linear head on its frozen features; ``finetune``
    trains all of it with the recipe ``finetuning``. ``auto`` keeps the head if it knows every class, and else fits one.
    """
    head = checked("head", head, Head)
    execution = execution or Execution()
    backbone = as_timm_vit(model)
    out = Path(output_dir)
    if head == "keep" or (head == "auto" and None not in find_outputs(photos.classes, backbone.classes)):
        model.check_trained()
        return _keep_outputs(backbone, photos.classes, model.source["name"])
    if head != "finetune":
        run = _fit_head(backbone, photos, out, seed, execution, force)
        fitted = with_head(backbone, photos.classes, [_read_head(run.folder / _HEAD)])
        fitted.trained_on = joined(backbone.trained_on, as_numbers(photos.checksums()))
        return fitted
    if finetuning is None or validation is None:
        raise InputError("head='finetune' needs a recipe as finetuning=, and validation= photos.")
    width: Any = backbone.network.head_hidden_size
    zeros = {"weight": torch.zeros(len(photos.classes), width), "bias": torch.zeros(len(photos.classes))}
    start = with_head(backbone, photos.classes, [zeros]).requires_grad_(True)
    set_drop_path(start, finetuning.drop_path)
    recipe = replace(finetuning, size=start.preprocessing.size)
    folder = out / "runs" / f"finetuned-seed{seed}"
    run = train_classifier(start, photos, validation, None, recipe, folder, seed=seed, execution=execution, force=force)
    return load_classifier(run.folder)


def _keep_outputs(backbone: Classifier, classes: list[str], model_name: str) -> Classifier:
    outputs = match_outputs(classes, backbone.classes, model_name)
    if outputs == list(range(len(backbone.classes))):
        return backbone.changed(classes)
    kept = []
    for head in heads_of(backbone.network):
        kept.append({name: tensor[outputs] for name, tensor in head.state_dict().items()})
    return with_head(backbone, classes, kept)


def _read_head(path: Path) -> dict[str, Tensor]:
    return read_tensors(path, "head", VERSION)[0]


def _fit_head(backbone: Classifier, photos: Photos, out: Path, seed: int, execution: Execution, force: bool) -> Run:
    """Returns the run of a linear head on the backbone's cached features."""
    device = pick_device(execution.device)
    original_device = backbone.device
    cache = Cache(out / "cache", workers=execution.workers, processes=execution.processes)
    rows = feature_rows(backbone.to(device), photos, cache)
    backbone.to(original_device)
    samples = row_samples(rows, ["features"], photos)
    linear = nn.Linear(rows["features"].shape[1], len(photos.classes), device=device)
    for parameter in linear.parameters():
        nn.init.zeros_(parameter)

    @torch.no_grad()
    def evaluate() -> dict[str, float]:
        guesses = []
        for piece in rows.pieces():
            features = torch.tensor(rows["features"][piece], device=device)
            guesses.append(linear(features).argmax(1).cpu())
        return {"training_accuracy": float((torch.cat(guesses).numpy() == rows["label"]).mean())}

    def export(folder: Path, about: dict[str, Any]) -> None:
        write_tensors(folder / _HEAD, "head", VERSION, linear.state_dict(), {"classes": photos.classes})

    task = Task(
        parts={"features": backbone},
        settings={"features": backbone.source["name"]},
        format_1=lambda: {"features": format_1.recorded(backbone)},
        trained_on=samples.photos,
        network=linear,
        compilable=linear,
        samples=samples,
        prepare=lambda features, labels: (features[:, 0], labels),
        losses=lambda network, features, labels: {"loss": F.cross_entropy(network(features).float(), labels)},
        evaluate=evaluate,
        files=[_HEAD],
        export=export,
        read=_read_head,
    )
    recipe = _HEAD_RECIPE.lasting(max(300, 10 * samples.count // _HEAD_RECIPE.batch_size), samples.count)
    recipe = replace(recipe, epochs=min(recipe.epochs, 100), batch_size=min(recipe.batch_size, samples.count))
    alone = replace(execution, compile=False, processes=1, nodes=1, renderer="cpu")
    return fit(task, recipe, seed, out / "runs" / f"head-seed{seed}", alone, force=force)
