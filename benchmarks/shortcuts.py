"""`nbsupport shortcuts` with its defaults, beside baselines that use the group labels.

    python benchmarks/shortcuts.py WATERBIRDS --object bird --groups WATERBIRDS/groups.csv --out outputs/waterbirds
    python benchmarks/shortcuts.py FLOWERS --object flower --split val --seeds 0 --out outputs/flowers

The baselines fit a head on the same frozen features, and may choose their settings by the worst group of ``val``.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from nbsupport import SceneStore, load_classifier, open_photos
from nbsupport.cli.jobs import notebook_parameters
from nbsupport.cli.main import main as nbsupport
from nbsupport.cli.run import SHIPPED
from nbsupport.measure import group_table, read_groups
from nbsupport.models import Classifier
from nbsupport.train import with_fitted_head
from nbsupport.train.photo_cache import Cache, feature_rows

COMMAND = {name: each.default for name, each in notebook_parameters(SHIPPED / "notebooks/10_shortcuts.ipynb").items()}
DRAWS = 5
STRENGTHS = (0.01, 0.03, 0.1, 0.3, 1, 3)


class Rows(NamedTuple):
    values: np.ndarray
    labels: np.ndarray
    groups: np.ndarray

    def take(self, indices: np.ndarray) -> "Rows":
        return Rows(*(column[indices] for column in self))


def labelled_features(backbone: Classifier, split: str, arguments: argparse.Namespace) -> Rows:
    photos = open_photos(arguments.photos, split)
    group_of = read_groups(arguments.groups, photos) or {}
    rows = feature_rows(backbone, photos, Cache(arguments.out / "cache"))
    groups = [group_of[photos.keys[index]] for index in rows["index"]]
    return Rows(np.array(rows["features"]), np.array(rows["label"]), np.array(groups))


def worst_and_mean(fitted: LogisticRegression, rows: Rows) -> tuple[float, float]:
    right = pd.Series(fitted.predict(rows.values) == rows.labels)
    return right.groupby(rows.groups).mean().min(), right.mean()


def balanced_sampling(train: Rows, val: Rows, seed: int) -> LogisticRegression:
    """Draws as many samples as ForAug sees, with every group equally likely."""
    chances = 1 / pd.Series(train.groups).map(pd.Series(train.groups).value_counts()).to_numpy()
    count = DRAWS * len(chances)
    drawn = train.take(np.random.default_rng(seed).choice(len(chances), count, p=chances / chances.sum()))
    unit = 1 / DRAWS / train.values.var()
    tried = [LogisticRegression(C=unit * each, max_iter=1000).fit(drawn.values, drawn.labels) for each in STRENGTHS]
    return max(tried, key=lambda fitted: worst_and_mean(fitted, val))


def last_layer_retraining(train: Rows, val: Rows, seed: int, penalty: str) -> LogisticRegression:
    """Kirichenko et al. 2023: fits standardised features of ``val``, with the strength chosen on one half of it."""
    scaler = StandardScaler().fit(train.values)

    def fit(rows: Rows, strength: float) -> LogisticRegression:
        solver = {"l1_ratio": 1, "solver": "liblinear", "random_state": seed} if penalty == "L1" else {}
        fitted = LogisticRegression(C=strength, max_iter=1000, **solver).fit(scaler.transform(rows.values), rows.labels)
        fitted.coef_ = fitted.coef_ / scaler.scale_  # so that it takes the features as they are
        fitted.intercept_ = fitted.intercept_ - fitted.coef_ @ scaler.mean_
        return fitted

    halves = train_test_split(np.arange(len(val.labels)), test_size=0.5, stratify=val.groups, random_state=seed)
    fitting, judging = map(val.take, halves)
    return fit(val, max(STRENGTHS, key=lambda strength: worst_and_mean(fit(fitting, strength), judging)))


def baselines(arguments: argparse.Namespace) -> dict[str, list[Classifier]]:
    backbone = load_classifier(arguments.model, size=arguments.size)
    train, val = (labelled_features(backbone, split, arguments) for split in ("train", "val"))
    heads = {"balanced sampling": [balanced_sampling(train, val, seed) for seed in arguments.seeds]}
    for penalty in ("L1", "L2"):
        heads[f"retraining, {penalty}"] = [last_layer_retraining(train, val, seed, penalty) for seed in arguments.seeds]
    store = SceneStore(arguments.out / "stores" / "train")
    return {name: [with_fitted_head(backbone, head, store) for head in heads[name]] for name in heads}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--object")
    parser.add_argument("--groups")
    parser.add_argument("--model", default=COMMAND["model"])
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--split", default="test", help="the one that is reported")
    parser.add_argument("--seeds", nargs="+", default=[0, 1, 2], type=int)
    arguments = parser.parse_args()

    command = ["shortcuts", arguments.photos, "--out", str(arguments.out)]
    command += ["--model", arguments.model, "--size", str(arguments.size)]
    command += ["--object", arguments.object] if arguments.object else []
    folders = {"plain": "models/plain", "ForAug": "models/ForAug", "chosen": "model"}
    arms: dict[str, list[Classifier]] = {arm: [] for arm in folders}
    for seed in arguments.seeds:
        if nbsupport([*command, "-p", "seed", str(seed)]):
            raise SystemExit(1)
        for arm, folder in folders.items():
            arms[arm].append(load_classifier(arguments.out / folder))
    if arguments.groups:
        arms |= baselines(arguments)

    photos = open_photos(arguments.photos, arguments.split)
    groups = read_groups(arguments.groups, photos)
    print(group_table(arms, photos, groups, arguments.out).round(1).to_string())
    print("Each seed")
    seeds = {f"{arm} {seed}": model for arm in arms for seed, model in zip(arguments.seeds, arms[arm], strict=True)}
    print(group_table(seeds, photos, groups, arguments.out).accuracy.unstack(sort=False).round(1).to_string())


if __name__ == "__main__":
    main()
