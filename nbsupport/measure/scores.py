"""Scores that say more than one accuracy: group by group, and for LLB its backbone, branch and mixture side by side."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from nbsupport.llb.branch import mix
from nbsupport.measure.bias.answers import answers_to, classify, lent, subjects_of
from nbsupport.measure.bias.pictures import RealPhotos
from nbsupport.measure.bias.studies import WORST, group_accuracies
from nbsupport.measure.intervals import Estimate, bootstrap_means, lowest, summary
from nbsupport.models import LLB, load_classifier
from nbsupport.models.checkpoints import joined
from nbsupport.models.classifier import Classifier
from nbsupport.photos.collection import Photos
from nbsupport.photos.groups import Groups, file_and_column, groups_of
from nbsupport.photos.names import imagenet_lineages
from nbsupport.plumbing.devices import pick_device
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike
from nbsupport.runs import Run, project_path
from nbsupport.runs.records import add_scores
from nbsupport.store import SceneStore
from nbsupport.train.branches import ALPHAS, load_branches
from nbsupport.train.format_1 import recorded
from nbsupport.train.photo_cache import BackbonePasses, Cache, Tensors
from nbsupport.train.samples import seen_photos, unseen_photos

_RESAMPLES = 2000
_MODELS_AT_ONCE = 4  # on the device; they share the decoding, and a backbone if they have one
ALL = "all photos"
Arm = Classifier | Sequence[Classifier | Run]  # one model, or one for each seed


def read_groups(groups: PathLike | None, photos: Photos | SceneStore, data: PathLike | None = None) -> Groups | None:
    """Returns the name of each photo's group by its key, or None without ``groups``.

    ``groups`` is a CSV file, ``FILE:COLUMN``, or a column of the CSV list ``data``. See docs/data.md.
    """
    if not groups:
        return None
    file, column = file_and_column(str(groups))
    table = project_path(file)
    if not table.is_file():
        if not (data and project_path(data).is_file()) or table.suffix or column:
            raise InputError(f"There is no file of groups at {table.absolute()}.")
        table, column = project_path(data), str(groups)
    if isinstance(photos, Photos):
        return groups_of(photos, table, column)
    keys, labels = photos.column("key").to_pylist(), photos.geometry.label.tolist()
    return groups_of(Photos(photos.path, None, photos.classes, keys, labels), table, column, photos.photo_checksums())


def group_table(
    arms: Mapping[str, Arm], photos: Photos, groups: Groups | None, output_dir: PathLike, device: str = "auto"
) -> pd.DataFrame:
    """Returns a row per arm and group, in percent: ``accuracy`` from ``low`` to ``high``, and its ``gain``.

    An arm is a model, or the runs or models of several seeds, which are averaged. The gain is over the first arm, with
    the paired interval from ``gain_low`` to ``gain_high``. ``all photos`` comes first, and the ``worst group`` last.
    """
    models = {name: _models_of(arm) for name, arm in arms.items()}
    photos = unseen_photos(photos, joined(*(model.trained_on for seeds in models.values() for model in seeds)))
    if not len(photos):
        raise InputError(f"No photo in {photos.root} is left to score: the models were trained on all of them.")
    right_of = _right_answers(models, photos, Cache(Path(output_dir) / "cache"), pick_device(device))

    rows = []
    first: dict[str, Estimate] = {}
    first_by_seed = pd.DataFrame()
    for name, right in right_of.items():
        estimates, counts = _estimates(pd.concat(right, axis=1).mean(axis=1), groups)
        by_seed = pd.DataFrame(
            [{group: each.value for group, each in _estimates(one, groups)[0].items()} for one in right]
        )
        if not first:
            first, first_by_seed = estimates, by_seed
        gains = by_seed - (first_by_seed if len(first_by_seed) == len(by_seed) else first_by_seed.mean())
        for group, estimate in estimates.items():
            accuracy, low, high = np.clip(list(summary(estimate, by_seed[group]).values()), 0, 1)
            gain, gain_low, gain_high = summary(estimate - first[group], gains[group]).values()
            shares = {"accuracy": accuracy, "low": low, "high": high}
            shares |= {"gain": gain, "gain_low": gain_low, "gain_high": gain_high}
            percent = {column: 100 * share for column, share in shares.items()}
            rows.append({"arm": name, "group": group, "photos": counts[group], **percent})
    return pd.DataFrame(rows).set_index(["arm", "group"])


def _right_answers(
    arms: Mapping[str, list[Classifier]], photos: Photos, cache: Cache, device: torch.device
) -> dict[str, list[pd.Series]]:
    """Returns for each model of each arm whether it is right on each readable photo, by its key."""
    question = classify(RealPhotos("untouched photos", photos), restrict=False)
    models = [(arm, f"{arm} (model {number})", model) for arm in arms for number, model in enumerate(arms[arm], 1)]
    right: dict[str, list[pd.Series]] = {arm: [] for arm in arms}
    for start in range(0, len(models), _MODELS_AT_ONCE):
        some_models = models[start : start + _MODELS_AT_ONCE]
        with ExitStack() as stack:
            on_device = {name: stack.enter_context(lent(model, device)) for _, name, model in some_models}
            subjects = subjects_of(on_device, photos.classes)
            (answers,) = answers_to([question], subjects, cache, device)
        for (arm, name, _), subject in zip(some_models, subjects, strict=True):
            indices = answers[name]["index"]
            is_right = answers[name]["prediction"] == np.array(subject.outputs)[np.array(photos.labels)[indices]]
            right[arm].append(pd.Series(is_right, [photos.keys[index] for index in indices], float))
    return right


def _models_of(arm: Arm) -> list[Classifier]:
    if isinstance(arm, Classifier):
        return [arm]
    return [load_classifier(seed.folder) if isinstance(seed, Run) else seed for seed in arm]


def _estimates(right: pd.Series, groups: Groups | None) -> tuple[dict[str, Estimate], dict[str, int]]:
    """Returns the accuracy on all photos, in each group and in the worst; and how many photos each has."""
    (overall,) = bootstrap_means(right.to_numpy()[:, None], _RESAMPLES)
    estimates = {ALL: overall}
    counts = {ALL: len(right)}
    if accuracies := group_accuracies(right, groups or {}, _RESAMPLES):
        estimates |= accuracies | {WORST: lowest(list(accuracies.values()))}
        counts |= right.index.map(groups).value_counts().to_dict()
        counts[WORST] = counts[min(accuracies, key=lambda group: accuracies[group].value)]
    return estimates, counts


def score_llb(
    arms: Mapping[str, Sequence[Run]], photos: Photos, output_dir: PathLike, device: str = "auto", processes: int = 1
) -> pd.DataFrame:
    """Returns a row per arm, seed, branch and alpha: top-1, and the gain over the backbone with its paired interval.

    ``chosen`` marks each model's own alpha. ``real`` is the ImageNet-ReaL score, where that applies. ``lead`` is how
    far the first branch's mixture is ahead of this branch's, each at its own alpha, with its paired interval.
    """
    cache = Cache(Path(output_dir) / "cache", processes=processes)
    tables = []
    for arm, runs in arms.items():
        for run in runs:
            models = {name: model.to(pick_device(device)) for name, model in load_branches(run).items()}
            table = _score_branches(models, photos, cache)
            if run.settings["validation"] in (photos.fingerprint, recorded(photos)):
                add_scores(run, _scores_for_the_report(table, models))
            tables.append(table.assign(arm=arm, seed=run.settings["seed"]))
    return pd.concat(tables, ignore_index=True)


def _score_branches(models: dict[str, LLB], photos: Photos, cache: Cache) -> pd.DataFrame:
    """Returns a row per branch and alpha. The branches share a backbone, which passes over the photos once."""
    first = next(iter(models.values()))
    first.check_classes(photos)
    if seen_photos(photos, first.trained_on).all():
        raise InputError(f"The model was trained on all photos in {photos.root}. Score it on another split.")
    photos = unseen_photos(photos, first.trained_on, use="scored")
    passes = BackbonePasses(first.backbone, photos, [model.network.tap for model in models.values()], cache)
    alphas = {name: sorted({*ALPHAS, model.alpha}) for name, model in models.items()}  # the last, 1, is the backbone

    @torch.no_grad()
    def batches(indices: range) -> Iterator[Tensors]:
        for batch in passes.batches(indices):
            columns = {"label": batch["label"], "index": batch["index"]}
            for name, model in models.items():
                branch_logits = model.branch(batch[f"tap_{model.network.tap}"]).logits
                answers = [mix(batch["logits"], branch_logits, alpha).argmax(1) for alpha in alphas[name]]
                columns[f"by_{name}"] = torch.stack(answers, dim=1)
            yield columns

    rows = cache.rows("predictions", models, photos, batches, first.device)
    keys = [photos.keys[index] for index in rows["index"]]
    own_answers = [rows[f"by_{name}"][:, alphas[name].index(model.alpha)] for name, model in models.items()]
    mixtures = bootstrap_means((np.stack(own_answers, axis=1) == rows["label"][:, None]).astype(float), _RESAMPLES)
    tables = []
    for (name, model), mixture in zip(models.items(), mixtures, strict=True):
        predictions = rows[f"by_{name}"]  # [photos, alphas]
        right = predictions == rows["label"][:, None]
        backbone_is_right = right[:, -1:]
        gain = pd.DataFrame(gains(right))
        columns = {
            "branch": name,
            "alpha": alphas[name],
            "chosen": np.equal(alphas[name], model.alpha),
            "photos": len(keys),
            "accuracy": right.mean(0),
            "real": real_accuracy(keys, predictions, model.classes),
            "gain": gain.value,
            "low": gain.low,
            "high": gain.high,
            "fixed": (right & ~backbone_is_right).sum(0),
            "broken": (backbone_is_right & ~right).sum(0),
        }
        columns |= dict(zip(("lead", "lead_low", "lead_high"), summary(mixtures[0] - mixture).values(), strict=True))
        settings = {setting: value for setting, value in model.source["branch"].items() if setting != "entropy_group"}
        tables.append(pd.DataFrame(columns | settings))
    return pd.concat(tables, ignore_index=True)


def gains(right: np.ndarray, resamples: int = _RESAMPLES) -> list[dict[str, float]]:
    """Returns each alpha's gain over the last, with its paired interval. ``right`` is bool [photos, alphas]."""
    accuracies = bootstrap_means(right.astype(float), resamples)
    return [summary(accuracy - accuracies[-1]) for accuracy in accuracies]


def _scores_for_the_report(table: pd.DataFrame, models: Mapping[str, LLB]) -> dict[str, float]:
    """Returns what the report needs beyond a run's record: counts of parameters, and ReaL."""
    parts: dict[str, torch.nn.Module] = {"backbone_parameters": next(iter(models.values())).backbone}
    parts |= {f"{name}/parameters": model.branch for name, model in models.items()}
    scores = {name: float(sum(weight.numel() for weight in part.parameters())) for name, part in parts.items()}
    if table.real.notna().any():
        scores["backbone_real"] = table.real[table.alpha == 1].iloc[0]
        scores |= {f"{row.branch}/real": row.real for row in table[table.chosen].itertuples()}
    return scores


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


@cache
def real_labels() -> dict[int, list[int]]:
    """Returns ImageNet-ReaL (Beyer et al., 2020) from timm: each validation photo's right labels, by its number."""
    file = files("timm.data").joinpath("_info", "imagenet_real_labels.json")
    return dict(enumerate(json.loads(file.read_bytes()), start=1))


def real_accuracy(keys: Sequence[str], predictions: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """Returns the ReaL accuracy of each column of ``predictions`` [photos, K], over the photos that have a label.

    It is NaN unless all are ImageNet's validation photos and classes.
    """
    undefined = np.full(predictions.shape[1], np.nan)
    imagenet_index = {wnid: index for index, wnid in enumerate(imagenet_lineages())}
    matches = [re.search(r"ILSVRC2012_val_(\d{8})", key) for key in keys]
    labels = [real_labels().get(int(match[1])) if match else None for match in matches]
    if None in labels or not set(classes) <= imagenet_index.keys():
        return undefined
    predicted = np.array([imagenet_index[name] for name in classes])[predictions]
    right = [np.isin(answers, allowed) for answers, allowed in zip(predicted, labels, strict=True) if allowed]
    return np.mean(right, axis=0) if right else undefined
