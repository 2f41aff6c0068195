"""Backbone, branch and mixture side by side, with the images that mixing fixes and breaks."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from nbsupport.llb.loss import mix
from nbsupport.measure.intervals import bootstrap_means, summary
from nbsupport.measure.latent.real_labels import real_accuracy
from nbsupport.models import LLB
from nbsupport.photos.collection import Photos
from nbsupport.plumbing.devices import pick_device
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
    """A row per arm, seed, branch and alpha: top-1, and against the backbone the gain with its paired 95% interval.

    ``chosen`` marks each model's own alpha. ``real`` is the ImageNet-ReaL score, where that applies.
    """
    cache = Cache(Path(output_dir) / "cache", processes=processes)
    tables = [
        _score(run, photos, cache, pick_device(device)).assign(arm=arm, seed=run.settings["seed"])
        for arm, runs in arms.items()
        for run in runs
    ]
    return pd.concat(tables, ignore_index=True)


def _score(run: Run, photos: Photos, cache: Cache, device: torch.device) -> pd.DataFrame:
    models = {name: model.to(device) for name, model in load_branches(run).items()}
    first = next(iter(models.values()))
    first.check_classes(photos)
    is_validation = run.settings["validation"] in (photos.fingerprint, format_1.recorded(photos))
    photos = _photos_to_score(photos, first)
    passes = BackbonePasses(first.backbone, photos, [model.network.tap for model in models.values()], cache)
    alphas = {name: sorted({*ALPHAS, model.alpha}) for name, model in models.items()}

    @torch.no_grad()
    def batches(indices: range) -> Iterator[Tensors]:
        for batch in passes.batches(indices):
            found = {name: batch[name] for name in ("label", "index")}
            for name, model in models.items():
                logits = model.branch(batch[f"tap_{model.network.tap}"]).logits
                found[f"by_{name}"] = torch.stack([mix(batch["logits"], logits, a).argmax(1) for a in alphas[name]], 1)
            yield found

    rows = cache.rows("predictions", models, photos, batches, device)
    keys, found = [photos.keys[index] for index in rows["index"]], []
    for name, model in models.items():
        predictions = rows[f"by_{name}"]
        right = predictions == rows["label"][:, None]
        change = right.astype(float) - right[:, -1:]  # the last alpha is 1: the backbone
        real = real_accuracy(keys, predictions, model.classes)
        for column, (alpha, gain) in enumerate(zip(alphas[name], gains(right), strict=True)):
            found.append(
                {"branch": name, "alpha": alpha, "chosen": alpha == model.alpha, "photos": len(keys)}
                | {"accuracy": right[:, column].mean(), "real": real[column], "gain": gain.pop("value"), **gain}
                | {"fixed": np.sum(change[:, column] > 0), "broken": np.sum(change[:, column] < 0)}
                | {setting: value for setting, value in model.source["branch"].items() if setting != "entropy_group"}
            )
    table = pd.DataFrame(found)
    if is_validation:
        _keep(run, table, models)
    return table


def _photos_to_score(photos: Photos, model: LLB) -> Photos:
    """Those that the model was not trained on; or all of them, with a warning, if it was trained on all."""
    if not seen_photos(photos, model.trained_on).all():
        return unseen_photos(photos, model.trained_on, use="scored")
    warnings.warn(f"The model was trained on all photos in {photos.root}, so these scores flatter it.", stacklevel=4)
    return photos


def gains(right: np.ndarray, resamples: int = 2000) -> list[dict[str, float]]:
    """Returns each alpha's gain over the last, with its paired interval. ``right`` is bool [photos, alphas]."""
    accuracies = bootstrap_means(right.astype(float), resamples)
    return [summary(accuracy - accuracies[-1]) for accuracy in accuracies]


def _keep(run: Run, table: pd.DataFrame, models: Mapping[str, LLB]) -> None:
    """What the report needs beyond the run's own record."""
    parts = {"backbone_": next(iter(models.values())).backbone} | {f"{n}/": m.branch for n, m in models.items()}
    scores: dict[str, float] = {
        f"{n}parameters": sum(p.numel() for p in part.parameters()) for n, part in parts.items()
    }
    if table.real.notna().any():
        scores["backbone_real"] = table.real[table.alpha == 1].iloc[0]
        scores |= {f"{row.branch}/real": row.real for row in table[table.chosen].itertuples()}
    add_scores(run, scores)


def llb_table(scores: pd.DataFrame) -> pd.DataFrame:
    """A row per arm, branch and seed, in percent: the backbone, the branch ``alone``, and their mixture."""
    runs = ["arm", "branch", "seed"]
    backbone, alone, mixture = (
        scores[rows].set_index(runs) for rows in (scores.alpha == 1, scores.alpha == 0, scores.chosen)
    )
    table = pd.DataFrame({"backbone": backbone.accuracy, "alone": alone.accuracy, "mixture": mixture.accuracy})
    table = table.join(mixture[["gain", "low", "high"]])
    if scores.real.notna().any():
        table = table.assign(real_backbone=backbone.real, real_mixture=mixture.real)
    return (100 * table).join(mixture[["alpha", "fixed", "broken"]])
