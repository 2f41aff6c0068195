"""A new head on a frozen model: the features of a store's samples, and the model under a head fitted on them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from nbsupport.models.classifier import Classifier
from nbsupport.models.fast_passes import FastPasses
from nbsupport.models.refitting import heads_of, with_head
from nbsupport.models.trained_photos import joined
from nbsupport.plumbing.checks import Draws, checked
from nbsupport.plumbing.devices import pick_workers
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike
from nbsupport.recombine import Recombination, RecombinedDataset
from nbsupport.store import SceneStore
from nbsupport.train.photo_cache import Cache, Tensors, final_features
from nbsupport.train.unseen import photos_of_scenes

_NEVER = -1e4  # the logit of a class that has no training photo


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

    @torch.no_grad()
    def batches(indices: range) -> Iterator[Tensors]:
        passes = FastPasses(model)
        todo = range(int(np.searchsorted(data.scenes, indices.start)), len(data))
        batch_size = max(cache.batch_size // draws, 1)
        loader = DataLoader(_AllDraws(data, draws), batch_size, sampler=todo, num_workers=pick_workers(model.device))
        for samples, scenes in loader:
            images = samples.flatten(0, 1).to(model.device) / 255
            with passes.precision(images):
                features = final_features(model, images).float()
            yield {"index": scenes, "features": features.unflatten(0, (len(scenes), draws))}

    about = {"model": model.eval(), "recombination": recombination, "draws": draws, "seed": seed}
    kind = "untouched_features" if recombination.originals == 1 else "recombined_features"
    rows = cache.rows(kind, about, store, batches)
    scenes = np.array(rows["index"])
    keys = np.array(store.column("key").take(scenes).to_pylist())
    return SceneFeatures(np.array(rows["features"]), store.geometry.label[scenes], keys)


class _AllDraws(Dataset):
    def __init__(self, data: RecombinedDataset, draws: int) -> None:
        self.data, self.draws = data, draws

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        samples = [self.data.image_and_label(index, draw)[0] for draw in range(self.draws)]
        return torch.stack(samples), self.data.scenes.item(index)


def with_fitted_head(backbone: Classifier, regression: Any, store: SceneStore) -> Classifier:
    """Returns a copy whose head is scikit-learn's ``LogisticRegression``, fitted on the features of this store."""
    check_head(backbone)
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
    fitted = with_head(backbone, store.classes, [head])
    fitted.trained_on = joined(backbone.trained_on, photos_of_scenes(store, np.arange(len(store)), None))
    return fitted


def check_head(model: Classifier) -> None:
    """Refuses a model whose head cannot be replaced by a linear one."""
    if model.source["library"] != "timm" or (model.classes and not heads_of(model.network)):
        raise InputError(
            f"{model.source['name']} cannot be given a linear head. That takes a timm model which ends in one, such as "
            "resnet50.a1_in1k, or a checkpoint of such a model."
        )
