"""Backbone, branch and mixture side by side, with the images that mixing fixes and breaks."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from nbsupport.llb.loss import mix
from nbsupport.measure.intervals import bootstrap_means, summary
from nbsupport.measure.latent.real_labels import real_accuracy
from nbsupport.models import LLB
from nbsupport.photos.collection import Photos
from nbsupport.plumbing.devices import pick_device
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike
from nbsupport.runs import Run
from nbsupport.runs.records import add_scores
from nbsupport.train import format_1
from nbsupport.train.branches import load_branches
from nbsupport.train.llb_validation import ALPHAS
from nbsupport.train.photo_cache import BackbonePasses, Cache, Tensors
from nbsupport.train.unseen import seen_photos, unseen_photos


def score_llb(
    arms: Mapping[str, Sequence[Run]], photos: Photos, output_dir: PathLike, device: str = "auto", processes: int = 1
) -> pd.DataFrame:
    """Returns a row per arm, seed, branch and alpha: top-1, and the gain over the backbone with its paired interval.

    ``chosen`` marks each model's own alpha. ``real`` is the ImageNet-ReaL score, where that applies.
    """
    cache = Cache(Path(output_dir) / "cache", processes=processes)
    target = pick_device(device)
    tables = []
    for arm, runs in arms.items():
        for run in runs:
            tables.append(_score_run(run, photos, cache, target).assign(arm=arm, seed=run.settings["seed"]))
    return pd.concat(tables, ignore_index=True)


def _score_run(run: Run, photos: Photos, cache: Cache, device: torch.device) -> pd.DataFrame:
    """Returns a row per branch of the run and alpha. Scores on the run's validation photos are kept with it."""
    models = {name: model.to(device) for name, model in load_branches(run).items()}
    first_model = next(iter(models.values()))  # all share its backbone, classes and training photos
    first_model.check_classes(photos)
    is_validation = run.settings["validation"] in (photos.fingerprint, format_1.recorded(photos))
    if seen_photos(photos, first_model.trained_on).all():
        raise InputError(f"The model was trained on all photos in {photos.root}. Score it on another split.")
    photos = unseen_photos(photos, first_model.trained_on, use="scored")
    passes = BackbonePasses(first_model.backbone, photos, [model.network.tap for model in models.values()], cache)

    @torch.no_grad()
    def batches(indices: range) -> Iterator[Tensors]:
        for batch in passes.batches(indices):
            columns = {"label": batch["label"], "index": batch["index"]}
            for name, model in models.items():
                branch_logits = model.branch(batch[f"tap_{model.network.tap}"]).logits
                answers = [mix(batch["logits"], branch_logits, alpha).argmax(1) for alpha in _alphas(model)]
                columns[f"by_{name}"] = torch.stack(answers, dim=1)
            yield columns

    rows = cache.rows("predictions", models, photos, batches, device)
    keys = [photos.keys[index] for index in rows["index"]]
    scores = []
    for name, model in models.items():
        scores += _score_branch(name, model, rows[f"by_{name}"], rows["label"], keys)
    table = pd.DataFrame(scores)
    if is_validation:
        _keep(run, table, models)
    return table


def _alphas(model: LLB) -> list[float]:
    """Returns the alphas at which a model is scored, in rising order. The last is 1: the backbone alone."""
    return sorted({*ALPHAS, model.alpha})


def _score_branch(
    name: str, model: LLB, predictions: np.ndarray, labels: np.ndarray, keys: list[str]
) -> list[dict[str, Any]]:
    """Returns a row per alpha, from ``predictions`` [photos, alphas]."""
    right = predictions == labels[:, None]
    backbone_is_right = right[:, -1]
    real = real_accuracy(keys, predictions, model.classes)
    branch_settings = {
        setting: value for setting, value in model.source["branch"].items() if setting != "entropy_group"
    }
    scores = []
    for column, (alpha, gain) in enumerate(zip(_alphas(model), gains(right), strict=True)):
        is_right = right[:, column]
        row = {
            "branch": name,
            "alpha": alpha,
            "chosen": alpha == model.alpha,
            "photos": len(keys),
            "accuracy": is_right.mean(),
            "real": real[column],
            "gain": gain["value"],
            "low": gain["low"],
            "high": gain["high"],
            "fixed": np.sum(is_right & ~backbone_is_right),
            "broken": np.sum(backbone_is_right & ~is_right),
        }
        row.update(branch_settings)
        scores.append(row)
    return scores


def gains(right: np.ndarray, resamples: int = 2000) -> list[dict[str, float]]:
    """Returns each alpha's gain over the last, with its paired interval. ``right`` is bool [photos, alphas]."""
    accuracies = bootstrap_means(right.astype(float), resamples)
    return [summary(accuracy - accuracies[-1]) for accuracy in accuracies]


def _keep(run: Run, table: pd.DataFrame, models: Mapping[str, LLB]) -> None:
    """Adds to the run's scores what the report needs beyond its record: counts of parameters, and ReaL."""
    backbone = next(iter(models.values())).backbone
    scores: dict[str, float] = {"backbone_parameters": _count_parameters(backbone)}
    for name, model in models.items():
        scores[f"{name}/parameters"] = _count_parameters(model.branch)
    if table.real.notna().any():
        scores["backbone_real"] = table.real[table.alpha == 1].iloc[0]
        for row in table[table.chosen].itertuples():
            scores[f"{row.branch}/real"] = row.real
    add_scores(run, scores)


def _count_parameters(network: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def llb_table(scores: pd.DataFrame) -> pd.DataFrame:
    """Returns a row per arm, branch and seed, in percent: the backbone, the branch ``alone``, and their mixture."""
    index = ["arm", "branch", "seed"]
    backbone = scores[scores.alpha == 1].set_index(index)
    alone = scores[scores.alpha == 0].set_index(index)
    mixture = scores[scores.chosen].set_index(index)
    table = pd.DataFrame({"backbone": backbone.accuracy, "alone": alone.accuracy, "mixture": mixture.accuracy})
    table = table.join(mixture[["gain", "low", "high"]])
    if scores.real.notna().any():
        table = table.assign(real_backbone=backbone.real, real_mixture=mixture.real)
    return (100 * table).join(mixture[["alpha", "fixed", "broken"]])
