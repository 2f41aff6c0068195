"""Accuracy in each group of photos and in the worst one, which a mean over all photos hides."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from nbsupport.measure.bias.studies.by_group import WORST, group_accuracies
from nbsupport.measure.intervals import Estimate, bootstrap_means, lowest, summary
from nbsupport.models import load_classifier
from nbsupport.models.classifier import Classifier
from nbsupport.models.fast_passes import FastPasses
from nbsupport.models.matching import match_outputs
from nbsupport.models.trained_photos import joined
from nbsupport.photos.collection import Photos
from nbsupport.photos.groups import Groups, file_and_column, groups_of
from nbsupport.plumbing.devices import pick_device
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike
from nbsupport.runs import Run, project_path
from nbsupport.store import SceneStore
from nbsupport.train.photo_cache import Cache, Tensors
from nbsupport.train.unseen import unseen_photos

_RESAMPLES = 2000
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
    cache = Cache(Path(output_dir) / "cache")
    target = pick_device(device)

    rows = []
    first: dict[str, Estimate] = {}
    first_by_seed = pd.DataFrame()
    for name, seeds in models.items():
        right = [right_answers(model, photos, cache, target) for model in seeds]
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


def right_answers(model: Classifier, photos: Photos, cache: Cache, device: torch.device) -> pd.Series:
    """Returns whether the model is right on each readable photo, by its key. The model is left where it was."""
    outputs = torch.tensor(match_outputs(photos.classes, model.classes, model.source["name"]))

    @torch.no_grad()
    def batches(indices: range) -> Iterator[Tensors]:
        logits_of = FastPasses(model)
        for batch in cache.read(photos, model.preprocessing, model.device, indices):
            answers = logits_of(batch["images"] / 255).argmax(1).cpu()
            yield {"index": batch["index"], "right": answers == outputs[batch["label"]]}

    home = model.device
    try:
        rows = cache.fill(cache.identify("answers", model.to(device).eval(), photos), photos, batches, None)
    finally:
        model.to(home)
    return pd.Series(rows["right"].astype(float), index=[photos.keys[index] for index in rows["index"]])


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
