"""Scores the presets ``fast`` and ``careful`` against people's labels: masks, time, doubt and backgrounds.

    python benchmarks/masks.py DATA [--half choose] [--segmenter-size N] [--training OUT]

DATA is the folder that ``labelled_objects.py`` reads. ``--training`` adds what the scenes do to a small CNN, which
takes longer, and keeps its stores and runs in OUT.
"""

import argparse
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from labelled_objects import HALVES, SETS, Labelled, as_photos, ious, labelled_half
from scenes_in_training import training_table
from sklearn.metrics import roc_auc_score

from nbsupport import Recombination, SceneStore, build_store, load_classifier
from nbsupport.measure import class_evidence
from nbsupport.recombine.planner import allowed_backgrounds

PRESETS = ("fast", "careful")
OUTSIDER = "resnet50.a1_in1k"  # looks for the class in the backgrounds, and is not among the judges


def scored_scenes(labelled: Sequence[Labelled], folder: Path, preset: str, **changes: Any) -> pd.DataFrame:
    """Builds a store in ``folder``, and returns its table with each scene's ``iou`` and the build's ``seconds``."""
    photos = as_photos(labelled, folder / "photos")
    started = time.perf_counter()
    store = build_store(photos, folder / preset, preset=preset, **changes)
    seconds = (time.perf_counter() - started) / len(store)
    return store.table().assign(iou=ious(labelled, store), seconds=seconds)


def summary(scenes: pd.DataFrame) -> dict[str, Any]:
    is_wrong = scenes.iou < 0.5
    cut_out = scenes.miss.isna()
    has_both = is_wrong[cut_out].nunique() == 2
    return {
        "photos": len(scenes),
        "wrong": is_wrong.mean(),
        "of them missed": (~cut_out).sum(),
        "mean doubt": scenes.doubt.mean(),
        "doubt's AUROC": roc_auc_score(is_wrong[cut_out], scenes.doubt[cut_out]) if has_both else np.nan,
        "mean IoU": scenes.iou.mean(),
        "s a photo": scenes.seconds.mean(),
    }


def backgrounds(store: SceneStore) -> dict[str, float]:
    """Returns the outsider's mean probability of the class, and the share of the photos whose background is used."""
    evidence = class_evidence(store, load_classifier(OUTSIDER), None)
    used = np.flatnonzero(allowed_backgrounds(store, Recombination(), left_out=np.empty(0, int)))
    return {
        "in the photos": evidence.original.mean(),
        "in all backgrounds": evidence.background.mean(),
        "in those that are used": evidence.background[used].mean(),
        "used": len(used) / len(store),
    }


def without_their_object(data: Path, half: str) -> list[Labelled]:
    """Returns every fourth photo of Caltech and of the pets, under the name of a class of the other."""
    things, pets = (labelled_half(data, name, half) for name in ("caltech", "pets"))
    pairs = zip(things[::4], pets, strict=False)
    swapped = [(replace(a, class_name=b.class_name), replace(b, class_name=a.class_name)) for a, b in pairs]
    return [photo for pair in swapped for photo in pair]


def main(data: Path, half: str, segmenter_size: int, scratch: Path) -> None:
    scored = partial(scored_scenes, segmenter_size=segmenter_size)
    for preset in PRESETS:  # so that no timed build pays for a download or an import
        scored(labelled_half(data, "pets", half)[:1], scratch / "first", preset)
    scenes = {
        (name, preset): scored(labelled_half(data, name, half), scratch / name, preset)
        for name in SETS
        for preset in PRESETS
    }
    scenes |= {("all", preset): pd.concat([scenes[name, preset] for name in SETS]) for preset in PRESETS}
    masks = pd.DataFrame({row: summary(table) for row, table in scenes.items()}).T
    of_fast, of_careful = (masks.xs(preset, level=1)[["wrong", "s a photo"]] for preset in PRESETS)
    evidence = pd.DataFrame({preset: backgrounds(SceneStore(scratch / "imagenet" / preset)) for preset in PRESETS})
    absent = without_their_object(data, half)
    misses = {preset: scored(absent, scratch / "absent", preset).miss.notna().sum() for preset in PRESETS}

    print(f"\nMasks\n{masks.round(3).to_string()}")
    print(f"\ncareful as a multiple of fast\n{(of_careful / of_fast).round(2).to_string()}")
    print(f"\nClass evidence on ImageNet, by {OUTSIDER}\n{evidence.T.round(3).to_string()}")
    print(f"\nMisses among {len(absent)} photos without their object\n{pd.Series(misses).to_string()}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--half", choices=HALVES, default="report")
    parser.add_argument("--segmenter-size", type=int, default=512, metavar="N")
    parser.add_argument("--training", type=Path, metavar="OUT")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(arguments.data, arguments.half, arguments.segmenter_size, Path(folder))
    if arguments.training:
        print(f"\nA small CNN\n{training_table(arguments.data, arguments.training).to_string()}")
