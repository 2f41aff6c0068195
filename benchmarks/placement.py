"""Does ForAug lower the centre and size bias, and do they follow the places and sizes that a model was trained on?

    python benchmarks/placement.py [TRAIN_PHOTOS TRAIN_MASKS TEST_PHOTOS TEST_MASKS]

It trains a small CNN in each arm with three seeds, and runs both probes on each. Each folder is that of a split, such
as ``flowers/val``. Without folders it takes the synthetic photos. Stores, runs and answers are kept in
``outputs/placement``, so a stopped benchmark continues.
"""

import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd

from nbsupport import Recombination, audit, build_store, open_photos
from nbsupport.measure.intervals import seed_difference
from nbsupport.photos.builtin import locate_data
from nbsupport.train import Execution, get_recipe, new_classifier, train_classifier

OUT = Path("outputs/placement")
SEEDS = (0, 1, 2)
ALWAYS = Recombination(originals=0)  # the default schedule ends on untouched photos, which would dilute each setting
ARMS = {
    "plain": Recombination(originals=1),
    "ForAug": Recombination(),
    "always": ALWAYS,
    "eta=0": replace(ALWAYS, eta=0),
    "eta=3": replace(ALWAYS, eta=3),
    "eta=-3": replace(ALWAYS, eta=-3),
    "narrow": replace(ALWAYS, size="mean", size_jitter=0),
    "smaller": replace(ALWAYS, size_factor=0.5),
}
DIFFERENCES = [
    ("ForAug", "plain"),
    ("eta=0", "always"),
    ("eta=3", "always"),
    ("eta=-3", "always"),
    ("narrow", "always"),
    ("smaller", "always"),
]
BIASES = ["centre_probe_bias", "size_probe_bias", "size_probe_peak"]


def measure(name: str, folders: list[Path], steps: int) -> pd.DataFrame:
    """Returns a row of scores for each arm and seed. ``folders`` are in the order of the command's arguments."""
    train_folder, train_masks, test_folder, test_masks = folders
    train_photos = open_photos(train_folder.parent, train_folder.name)
    test_photos = open_photos(test_folder.parent, test_folder.name)
    train = build_store(train_photos, OUT / "stores" / f"{name}-train", masks=train_masks, infill="mirror")
    test = build_store(test_photos, OUT / "stores" / f"{name}-test", masks=test_masks, infill="mirror")

    recipe = get_recipe("small", size=48).lasting(steps, len(train))
    execution = Execution(evaluate_every=recipe.epochs)
    runs = {}
    for seed in SEEDS:
        model = new_classifier("small_cnn", train.classes, recipe, seed, width=16)
        folder = OUT / "runs" / f"small_cnn-seed{seed}"
        for arm, recombination in ARMS.items():
            runs[arm, seed] = train_classifier(
                model, train, test_photos, recombination, recipe, folder, seed=seed, execution=execution
            )

    models = {run.folder.name: run.folder for run in runs.values()}
    report = audit(models, test, ["centre_probe", "size_probe"], folder=OUT / "audits" / name)
    report.save(OUT / "audits" / name)
    rows = {key: {"accuracy": run.accuracy, **report.scores(run.folder.name).value} for key, run in runs.items()}
    return pd.DataFrame.from_dict(rows, orient="index")


def table(scores: pd.DataFrame) -> pd.DataFrame:
    """Returns each arm's mean and deviation over the seeds, and the differences with Student's 95% interval."""
    rows: dict[str, dict[str, str]] = {}
    for arm in ARMS:
        seeds = scores.loc[arm]
        rows[arm] = {
            "top-1": f"{100 * seeds['accuracy'].mean():.0f}",
            "on grey": f"{100 * seeds['accuracy_centre_probe_4'].mean():.0f}",
            **{bias: f"{seeds[bias].mean():z.2f} ± {seeds[bias].std():.2f}" for bias in BIASES},
        }
    for arm, baseline in DIFFERENCES:
        differences = {bias: seed_difference(scores.loc[arm][bias], scores.loc[baseline][bias]) for bias in BIASES}
        rows[f"{arm} minus {baseline}"] = {
            bias: "{difference:+.2f} ({low:+.2f} to {high:+.2f})".format(**difference)
            for bias, difference in differences.items()
        }
    return pd.DataFrame.from_dict(rows, orient="index").fillna("").loc[list(rows)]


def main(arguments: list[str]) -> None:
    if len(arguments) == 4:
        scores = measure("photos", [Path(argument) for argument in arguments], steps=1000)
    elif not arguments:
        data = locate_data("synthetic", OUT)
        assert data.masks is not None
        folders = [data.folder / "train", data.masks / "train", data.folder / "val", data.masks / "val"]
        scores = measure("synthetic", folders, steps=600)
    else:
        sys.exit(__doc__)
    print(table(scores).to_markdown())


if __name__ == "__main__":
    main(sys.argv[1:])
