"""Linear heads on a frozen model: for a ViT before a branch is trained on it, and on the features of a store."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset

from nbsupport.models import LLB, load_classifier
from nbsupport.models.checkpoints import as_numbers, joined, read_tensors, write_tensors
from nbsupport.models.classifier import Classifier, find_outputs, match_outputs
from nbsupport.models.llb_model import as_timm_vit
from nbsupport.models.repairs import linear_heads, with_last_layer
from nbsupport.models.timm_models import heads_of, set_drop_path, with_head
from nbsupport.photos.collection import Photos
from nbsupport.plumbing.checks import Draws, checked
from nbsupport.plumbing.devices import pick_device, pick_workers
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike
from nbsupport.plumbing.row_cache import Rows
from nbsupport.recombine import Recombination, RecombinedDataset
from nbsupport.store import SceneStore
from nbsupport.train.classifiers import train_classifier
from nbsupport.train.fitting import fit
from nbsupport.train.loop import Learner
from nbsupport.train.photo_cache import Batch, Cache, Tensors, feature_rows, final_features, infer
from nbsupport.train.recipes import RECIPES, Execution, Recipe
from nbsupport.train.samples import photos_of_scenes, row_samples

Head = Literal["auto", "keep", "fit", "finetune"]
VERSION = 1
_HEAD = "head.safetensors"
_HEAD_RECIPE = replace(RECIPES["small"], batch_size=256, learning_rate=3e-3, weight_decay=1e-4, label_smoothing=0)
_NEVER = -1e4  # the logit of a class that has no training photo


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
        weights = _fit_head(backbone, photos, out, seed, execution, force)
        fitted = with_head(backbone, photos.classes, [weights])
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


def _fit_head(backbone: Classifier, photos: Photos, out: Path, seed: int, execution: Execution, force: bool) -> Tensors:
    """Returns the weights of a linear head, from a run on the backbone's cached features."""
    device = pick_device(execution.device)
    original_device = backbone.device
    cache = Cache(out / "cache", workers=execution.workers, processes=execution.processes)
    rows = feature_rows(backbone.to(device), photos, cache)
    backbone.to(original_device)
    samples = row_samples(rows, ["features"], photos)
    head = _LinearHead(rows, photos.classes, device)
    recipe = _HEAD_RECIPE.lasting(max(300, 10 * samples.count // _HEAD_RECIPE.batch_size), samples.count)
    run = fit(
        head,
        samples,
        head.evaluate,
        replace(recipe, epochs=min(recipe.epochs, 100), batch_size=min(recipe.batch_size, samples.count)),
        seed,
        out / "runs" / f"head-seed{seed}",
        replace(execution, compile=False, processes=1, nodes=1, renderer="cpu"),
        parts={"features": backbone},
        settings={"features": backbone.source["name"]},
        trained_on=samples.photos,
        force=force,
    )
    return head.read(run.folder / _HEAD)


class _LinearHead(Learner):
    def __init__(self, rows: Rows, classes: list[str], device: torch.device) -> None:
        super().__init__()
        self.rows, self.classes = rows, classes
        self.files = [_HEAD]
        self.weight = nn.Parameter(torch.zeros(len(classes), rows["features"].shape[1], device=device))
        self.bias = nn.Parameter(torch.zeros(len(classes), device=device))

    def prepare(self, inputs: Tensor, labels: Tensor, recipe: Recipe) -> tuple[Tensor, Tensor]:
        return inputs[:, 0], labels

    def forward(self, features: Tensor, labels: Tensor) -> Tensors:
        return {"loss": F.cross_entropy(F.linear(features, self.weight, self.bias).float(), labels)}

    @torch.no_grad()
    def evaluate(self) -> dict[str, float]:
        guesses = []
        for piece in self.rows.pieces():
            features = torch.tensor(self.rows["features"][piece], device=self.weight.device)
            guesses.append(F.linear(features, self.weight, self.bias).argmax(1).cpu())
        return {"training_accuracy": float((torch.cat(guesses).numpy() == self.rows["label"]).mean())}

    def save(self, folder: Path, about: dict[str, Any]) -> None:
        write_tensors(folder / _HEAD, "head", VERSION, self.state_dict(), {"classes": self.classes})

    def read(self, path: Path) -> Tensors:
        return read_tensors(path, "head", VERSION)[0]


class SceneFeatures(NamedTuple):
    values: np.ndarray  # [scenes, draws, width]
    labels: np.ndarray  # [scenes]
    keys: np.ndarray  # [scenes]


def scene_features(
    model: Classifier,
    store: SceneStore,
    recombination: Recombination,
    output_dir: PathLike,
    *,
    draws: int = 1,
    seed: int = 0,
) -> SceneFeatures:
    """Returns what enters the model's head, for ``draws`` samples of each scene. They are kept in ``output_dir``.

    The samples are cropped as the model's photos are, and the model computes on the device where it is.
    """
    draws = checked("draws", draws, Draws)
    if recombination.label != "cutout":
        raise InputError(f"label is {recombination.label!r}, but a head is fitted on the cut-outs' own labels.")
    size, crop_fraction = model.preprocessing.size, model.preprocessing.crop_fraction
    data = RecombinedDataset(store, recombination, size=size, crop="centre", crop_fraction=crop_fraction, seed=seed)
    cache = Cache(Path(output_dir) / "cache")

    def batches(indices: range) -> Iterator[Tensors]:
        todo = range(int(np.searchsorted(data.scenes, indices.start)), len(data))
        batch_size = max(cache.pictures_at_once(size, model.device) // draws, 1)
        loader = DataLoader(_AllDraws(data, draws), batch_size, sampler=todo, num_workers=pick_workers(model.device))
        flat = (Batch(samples.flatten(0, 1), labels, scenes) for samples, labels, scenes in loader)
        for batch in infer(model, flat, lambda images: {"features": final_features(model, images).float()}):
            yield {"index": batch["index"], "features": batch["features"].unflatten(0, (-1, draws))}

    about = {"model": model.eval(), "recombination": recombination, "draws": draws, "seed": seed}
    kind = "untouched_features" if recombination.originals == 1 else "recombined_features"
    rows = cache.rows(kind, about, store, batches)
    scenes = np.array(rows["index"])
    keys = np.array(store.column("key").take(scenes).to_pylist())
    return SceneFeatures(np.array(rows["features"]), store.geometry.label[scenes], keys)


@dataclass
class _AllDraws(Dataset):
    data: RecombinedDataset
    draws: int

    def __getitem__(self, index: int) -> tuple[Tensor, Any, int]:
        images, labels = zip(*(self.data.image_and_label(index, draw) for draw in range(self.draws)), strict=True)
        return torch.stack(images), labels[0], self.data.scenes.item(index)


def with_fitted_head(backbone: Classifier, regression: Any, store: SceneStore) -> Classifier:
    """Returns a copy whose head is scikit-learn's ``LogisticRegression``, fitted on the features of this store."""
    check_head(backbone, store.classes)
    weight = torch.tensor(regression.coef_, dtype=torch.float32)
    bias = torch.tensor(regression.intercept_, dtype=torch.float32)
    if len(regression.classes_) == 2:  # then it has one output, the second class's lead
        weight = torch.cat([-weight, weight]) / 2
        bias = torch.cat([-bias, bias]) / 2
    head = {
        "weight": torch.zeros(len(store.classes), weight.shape[1]),
        "bias": torch.full([len(store.classes)], _NEVER),
    }
    head["weight"][regression.classes_] = weight
    head["bias"][regression.classes_] = bias
    if backbone.classes == store.classes:
        fitted = with_last_layer(backbone, **head)
    else:
        fitted = with_head(backbone, store.classes, [head])
    fitted.trained_on = joined(backbone.trained_on, photos_of_scenes(store, np.arange(len(store)), None))
    return fitted


def check_head(model: Classifier, classes: list[str]) -> None:
    """Refuses a model whose head cannot be replaced by a linear one for these classes."""
    if model.classes == classes and not isinstance(model, LLB):
        linear_heads(model)
    elif model.source["library"] != "timm" or (model.classes and not heads_of(model.network)):
        raise InputError(
            f"{model.source['name']} cannot be given a linear head. That takes a timm model which ends in one, such as "
            "resnet50.a1_in1k, or a model that has just these classes."
        )
