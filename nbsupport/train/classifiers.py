"""Makes a classifier to start from, and trains all of it, with or without ForAug."""

import math
import warnings
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nbsupport.llb.branch import Loss
from nbsupport.models import LLB, load_classifier
from nbsupport.models.checkpoints import NAME as CHECKPOINT
from nbsupport.models.checkpoints import describe, joined, read_checkpoint, save_checkpoint
from nbsupport.models.classifier import Classifier, Origin, Preprocessing, checksum, has_users_layers, name_weights
from nbsupport.models.timm_models import drop_paths, set_drop_path, with_head, without_files
from nbsupport.photos.collection import Photos
from nbsupport.plumbing import ranks
from nbsupport.plumbing.devices import pick_device, pick_workers
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike
from nbsupport.plumbing.seeds import seeded
from nbsupport.recombine import Recombination
from nbsupport.runs.records import Run
from nbsupport.store import SceneStore
from nbsupport.train.branches import train_llb
from nbsupport.train.fitting import check_inputs, fit
from nbsupport.train.loop import Learner, OnEpoch, pick_loss
from nbsupport.train.photo_cache import Batch, infer, photo_batches
from nbsupport.train.recipes import Execution, Recipe
from nbsupport.train.samples import augment_batch, training_samples, unseen_photos

_KEEP_BYTES = 512 * 2**20  # validation photos that take no more stay in memory between epochs


def new_classifier(
    name: str, classes: list[str], recipe: Recipe, seed: int = 0, pretrained: bool = False, **arguments: Any
) -> Classifier:
    """Returns a timm model as the recipe asks for it, with seeded new weights or pretrained ones under a new head."""
    options: dict[str, Any] = {"size": recipe.size, "crop_fraction": recipe.crop_fraction}
    if not pretrained:
        options = asdict(Preprocessing(**options))
        if recipe.layer_scale and name.startswith(("vit_", "deit3_")):
            options.update(init_values=recipe.layer_scale, no_embed_class=True)
    options.update(arguments)
    with seeded("weights", seed):
        model = load_classifier(name, pretrained=pretrained, classes=classes, **options)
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
    """Returns all weights but those of a head that timm has made anew, for another number of classes."""
    weights = model.network.state_dict()
    published = getattr(model.network, "pretrained_cfg", {})
    heads = published.get("classifier", ())
    if published.get("num_classes") == len(model.classes):
        return weights
    if isinstance(heads, str):
        heads = [heads]
    prefixes = tuple(f"{head}." for head in heads)
    return {name: tensor for name, tensor in weights.items() if not name.startswith(prefixes)}


def with_new_head(model: Classifier, classes: list[str], recipe: Recipe, seed: int = 0) -> Classifier:
    """Returns a copy for fine-tuning, with the recipe's drop path, and a new head that has an output for each class."""
    if model.source["library"] != "timm":
        raise InputError(
            f"{model.source['name']} cannot be given a new head. Fine-tuning takes a timm model, a run of "
            "03_imagenet_training, or a file of MAE or MoCo v2."
        )
    with seeded("head", seed):
        start = with_head(model, classes).changed(crop_fraction=recipe.crop_fraction).requires_grad_(True)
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
    loss: Loss | None = None,
    seed: int = 0,
    execution: Execution | None = None,
    on_epoch: OnEpoch = None,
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
    samples = training_samples(store, recombination, recipe, seed, held_out, validation)
    trained_on = joined(model.trained_on, samples.photos)
    unseen = unseen_photos(validation, trained_on)
    if recipe.drop_path and model.origin is None and not drop_paths(model.network):
        warnings.warn(
            f"The recipe has a drop_path, but this {model.source['name']} has no such layers, so it trains without. "
            "new_classifier and with_new_head build them.",
            stacklevel=2,
        )
    model = deepcopy(model).to(device)
    if device.type != "mps" and not has_users_layers(model):  # a user's layer may rely on the usual layout
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    learner = _WholeClassifier(model, pick_loss(loss, recipe))
    learner.runs_users_code = loss is not None or has_users_layers(model)
    start = name_weights(model.network, model.origin)
    return fit(
        learner,
        samples,
        Top1(model, unseen, execution),
        recipe,
        seed,
        Path(folder),
        execution,
        parts={"model": model, "validation": unseen, "loss": loss},
        settings={"model": describe(model), "start": start, "validation": validation},
        trained_on=trained_on,
        on_epoch=on_epoch,
        force=force,
    )


class _WholeClassifier(Learner):
    def __init__(self, model: Classifier, loss: Loss) -> None:
        super().__init__()
        self.model = model
        self.loss = loss
        self.files = [CHECKPOINT]

    @property
    def network(self) -> nn.Module:
        return self.model.network

    def prepare(self, inputs: Tensor, labels: Tensor, recipe: Recipe) -> tuple[Tensor, Tensor]:
        return augment_batch(inputs, labels, recipe, self.model)

    def forward(self, images: Tensor, targets: Tensor) -> dict[str, Tensor]:
        return {"loss": self.loss(self.model(images).float(), targets)}

    def save(self, folder: Path, about: dict[str, Any]) -> None:
        save_checkpoint(self.model, folder / CHECKPOINT, about)

    def read(self, path: Path) -> dict[str, Tensor]:
        return read_checkpoint(path)[0]


@dataclass
class Top1:
    """Calling it returns the model's accuracy. Each rank scores its share of the photos, and none counts twice."""

    model: Classifier
    photos: Photos
    execution: Execution
    _kept: list[Batch] | None = None

    def __call__(self) -> dict[str, float]:
        if not len(self.photos):
            return {"accuracy": math.nan, "evaluated": 0}
        counts = torch.zeros(2, dtype=torch.int64)
        exact = self.execution.precision == "float32"
        for batch in infer(self.model, self._batches(), lambda images: {"logits": self.model(images)}, exact):
            is_right = batch["logits"].argmax(1).cpu() == batch["label"]
            counts += torch.tensor([is_right.sum(), len(is_right)])
        right, evaluated = ranks.total(counts).tolist()
        if not evaluated:
            raise InputError(f"None of the photos in {self.photos.root} can be read.")
        return {"accuracy": right / evaluated, "evaluated": evaluated}

    def _batches(self) -> Iterable[Batch]:
        if self._kept is not None:
            return self._kept
        preprocessing = self.model.preprocessing
        workers = pick_workers(self.model.device, self.execution.workers)
        indices = ranks.share(self.photos.reading_order(range(len(self.photos))))
        batches = photo_batches(self.photos, preprocessing, self.execution.device_batch_size, workers, indices)
        if len(indices) * 3 * preprocessing.size**2 > _KEEP_BYTES:
            return batches
        self._kept = list(batches)
        return self._kept
