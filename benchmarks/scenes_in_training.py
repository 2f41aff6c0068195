"""What the scenes of ``fast`` and of ``careful`` do to ForAug's gain and background gap, on a small CNN.

    python benchmarks/scenes_in_training.py DATA OUT

DATA holds imagenette-160/train and imagenette-224/test. Every model is audited on the same composites. A rerun
continues where the last one stopped.
"""

import sys
from pathlib import Path

import pandas as pd

from nbsupport import Recombination, audit, build_store, load_classifier, open_photos
from nbsupport.measure.intervals import seed_difference
from nbsupport.train import Execution, get_recipe, new_classifier, train_classifier

TRAINING_PHOTOS = 500
AUDITED_PHOTOS = 200
STEPS = 1500
SEEDS = (0, 1, 2)


def scores_by_seed(data: Path, out: Path) -> pd.DataFrame:
    """Returns a row per arm and seed, in percent."""
    training = open_photos(data / "imagenette-160", "train").at_most(TRAINING_PHOTOS)
    test = open_photos(data / "imagenette-224/test", None)
    fast = build_store(training, out / "fast", preset="fast")
    careful = build_store(training, out / "careful", preset="careful")
    audited = build_store(test.at_most(AUDITED_PHOTOS), out / "audited", preset="careful")
    arms = {
        "plain": (fast, Recombination(originals=1)),
        "fast": (fast, Recombination()),
        "careful": (careful, Recombination()),
    }
    recipe = get_recipe("small").lasting(STEPS, len(training))
    execution = Execution(evaluate_every=recipe.epochs)
    rows = {}
    for seed in SEEDS:
        for arm, (store, recombination) in arms.items():
            start = new_classifier("small_cnn", store.classes, recipe, seed=seed)
            folder = out / "runs" / f"{arm}-seed{seed}"
            run = train_classifier(start, store, test, recombination, recipe, folder, seed=seed, execution=execution)
            report = audit(load_classifier(run.folder), audited, ["background"], draws=5)
            measures = report.table.set_index("measure").value
            rows[arm, seed] = {"accuracy": run.scores["accuracy"], **measures[["accuracy_all", "background_gap"]]}
    return 100 * pd.DataFrame(rows).T


def training_table(data: Path, out: Path) -> pd.DataFrame:
    """Returns each arm's mean and deviation over the seeds, and the differences with their 95% intervals."""
    scores = scores_by_seed(data, out)
    table: dict[str, dict[str, str]] = {}
    for measure, values in scores.items():
        cells = {arm: f"{values[arm].mean():.1f} ± {values[arm].std():.1f}" for arm in ("plain", "fast", "careful")}
        for arm, baseline in (("fast", "plain"), ("careful", "plain"), ("careful", "fast")):
            difference = seed_difference(values[arm], values[baseline])
            cells[f"{arm} - {baseline}"] = "{:+.1f} ({:+.1f} to {:+.1f})".format(*difference.values())
        table[str(measure)] = cells
    return pd.DataFrame(table)


if __name__ == "__main__":
    print(training_table(Path(sys.argv[1]), Path(sys.argv[2])).to_string())
