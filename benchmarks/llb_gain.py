"""Does LLB gain on a pretrained ViT, and more than any second head would?

    python benchmarks/llb_gain.py WATERBIRDS --groups WATERBIRDS/groups.csv --out outputs/llb-waterbirds
    python benchmarks/llb_gain.py FLOWERS --shots 10 --out outputs/llb-flowers

The photos of ``train`` train, those of ``val`` choose alpha, and those of ``test`` are reported. With ``--shots``, the
photos of ``train`` that are left over are reported. ``--tune`` reports ``val``, so that settings can be chosen without
a look at the others. A rerun continues a stopped run, and skips a finished one.
"""

import argparse
import json
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path

import pandas as pd
import torch

from nbsupport import LLB, load_classifier, open_photos
from nbsupport.llb import get_branches
from nbsupport.llb.branch import mix
from nbsupport.measure import read_groups
from nbsupport.measure.bias.studies import group_accuracies
from nbsupport.measure.intervals import Estimate, bootstrap_means, lowest, summary
from nbsupport.models import Classifier
from nbsupport.photos.collection import Photos
from nbsupport.photos.groups import Groups
from nbsupport.plumbing.devices import pick_device
from nbsupport.plumbing.seeds import seeded
from nbsupport.train import Execution, get_recipe, new_branches, prepare_backbone, train_llb
from nbsupport.train.branches import SecondHead, branch_files
from nbsupport.train.photo_cache import BackbonePasses, Cache

BACKBONE = "vit_small_patch16_224.augreg_in21k_ft_in1k"
BRANCH = {"objects": 256, "blocks": 1, "entry_blocks": 0}
RECIPE = {"name": "llb_small", "epochs": 5, "batch_size": 25}
RESAMPLES = 2000
BACKBONE_ALONE = "backbone", "alone"
CONTROL = "second_head"

Arms = dict[str, LLB]  # the models of one seed
Row = tuple[str, str]  # an arm, and how it is mixed with the backbone


def split_photos(folder: Path, shots: int | None) -> tuple[Photos, Photos, Photos]:
    """Returns the photos that train, those that choose alpha, and those that are reported."""
    train, held_out = open_photos(folder, "train"), open_photos(folder, "val")
    if len(train.without(held_out)) < len(train):
        raise SystemExit("Photos in train and val have the same names, so both would be held out. Rename those in val.")
    if shots is None:
        return train, held_out, open_photos(folder, "test")
    few = train.at_most(shots * len(train.classes))
    return few, held_out, train.without(few)


def trained_arms(backbone: Classifier, train: Photos, held_out: Photos, seed: int, options: argparse.Namespace) -> Arms:
    """Returns LLB and its two controls, trained on the same batches, each with the alpha that ``held_out`` chose."""
    variants = get_branches(["no_disconnection"], **BRANCH | options.branch)
    arms = new_branches(backbone, variants, seed)
    with seeded("second head", seed):
        arms[CONTROL] = LLB(arms["llb"].backbone, branch=SecondHead, **asdict(variants["llb"]))
    recipe = get_recipe(**RECIPE | options.recipe)
    run = train_llb(
        arms,
        train,
        held_out,
        recipe,
        options.out / "runs" / f"llb-seed{seed}",
        held_out=held_out,
        alpha="held_out",
        cached_tokens=True,
        cache_folder=options.out / "cache",
        seed=seed,
        execution=Execution(precision=options.precision, evaluate_every=recipe.epochs),
    )
    for name, file in branch_files(list(arms)).items():
        load_classifier(run.folder / file, network=arms[name])  # fills in the weights and alpha
    return arms


@torch.no_grad()
def right_answers(arms: Arms, photos: Photos, cache: Cache) -> dict[Row, pd.Series]:
    """Returns whether each row of the table is right on each photo, by its key."""
    backbone, tap = arms["llb"].backbone, arms["llb"].network.tap
    answers = defaultdict(list)
    for batch in BackbonePasses(backbone, photos, [tap], cache).batches(range(len(photos))):
        outputs = {BACKBONE_ALONE: batch["logits"]}
        for name, model in arms.items():
            logits = model.branch(batch[f"tap_{tap}"]).logits
            for mixing, alpha in {"alpha held out": model.alpha, "alpha 0.5": 0.5, "alone": 0}.items():
                outputs[name, mixing] = mix(batch["logits"], logits, alpha)
        keys = [photos.keys[index] for index in batch["index"]]
        for row, output in outputs.items():
            right = output.argmax(1).cpu() == batch["label"]
            answers[row].append(pd.Series(right.numpy(), index=keys, dtype=float))
    return {row: pd.concat(batches) for row, batches in answers.items()}


def estimates(right: pd.Series, groups: Groups | None) -> dict[str, Estimate]:
    """Returns the accuracy on all photos and, with ``groups``, in the worst one."""
    (mean,) = bootstrap_means(right.to_numpy()[:, None], RESAMPLES)
    if groups is None:
        return {"mean": mean}
    return {"mean": mean, "worst group": lowest(list(group_accuracies(right, groups, RESAMPLES).values()))}


def in_points(difference: Estimate) -> str:
    """Returns a difference with its 95% interval, such as ``+1.0 (-0.5 to +2.5)``."""
    value, low, high = (100 * share for share in summary(difference).values())
    return f"{value:+.1f} ({low:+.1f} to {high:+.1f})"


def result_table(seeds: list[Arms], photos: Photos, groups: Groups | None, cache: Cache) -> pd.DataFrame:
    """Returns each row's accuracy over the seeds, and its paired gains over the backbone and over the second head."""
    answers = [right_answers(arms, photos, cache) for arms in seeds]
    right = {row: pd.concat([seed[row] for seed in answers], axis=1) for row in answers[0]}  # each [photos, seeds]
    measured = {row: estimates(by_seed.mean(axis=1), groups) for row, by_seed in right.items()}
    for name in seeds[0]:
        if all(arms[name].alpha == 1 for arms in seeds):  # it is the backbone, so its gain is 0 on any photos
            measured[name, "alpha held out"] = measured[BACKBONE_ALONE]

    table = []
    for (arm, mixing), measures in measured.items():
        cells = {"arm": arm, "mixing": mixing}
        for name, estimate in measures.items():
            cells[name] = f"{100 * estimate.value:.1f}"
            cells[f"{name}: gain"] = in_points(estimate - measured[BACKBONE_ALONE][name])
        cells["each seed"] = ", ".join(f"{100 * accuracy:.1f}" for accuracy in right[arm, mixing].mean())
        if arm == "llb":
            cells["mean: over the second head"] = in_points(measures["mean"] - measured[CONTROL, mixing]["mean"])
        table.append(cells)
    return pd.DataFrame(table).fillna("")


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--groups", help="a CSV file with each photo's group")
    parser.add_argument("--shots", type=int, help="train on so many photos a class, and report the others")
    parser.add_argument("--tune", action="store_true", help="report the photos that choose alpha")
    parser.add_argument("--seeds", nargs="+", default=[0, 1, 2], type=int)
    parser.add_argument("--backbone", default=BACKBONE)
    parser.add_argument("--precision", default="auto", help="of training: bfloat16 is faster on a CPU that has it")
    parser.add_argument("--branch", type=json.loads, default={}, help=f"changes to {json.dumps(BRANCH)}")
    parser.add_argument("--recipe", type=json.loads, default={}, help=f"changes to {json.dumps(RECIPE)}")
    return parser.parse_args(arguments)


def main(arguments: list[str] | None = None) -> pd.DataFrame:
    """Prints the table, and returns it."""
    options = parse(arguments)
    train, held_out, test = split_photos(options.photos, options.shots)
    reported = held_out if options.tune else test
    groups = read_groups(options.groups, reported)
    backbone = prepare_backbone(load_classifier(options.backbone), train, options.out).to(pick_device("auto"))

    seeds = [trained_arms(backbone, train, held_out, seed, options) for seed in options.seeds]
    table = result_table(seeds, reported, groups, Cache(options.out / "cache"))

    print(f"{len(train)} photos train, {len(held_out)} choose alpha, and {len(reported)} are reported.")
    for name, model in seeds[0].items():
        size = sum(weight.numel() for weight in model.branch.parameters())
        print(f"{name}: {size:,} parameters; alpha {', '.join(f'{arms[name].alpha:g}' for arms in seeds)}")
    print(table.to_markdown(index=False, disable_numparse=True))
    return table


if __name__ == "__main__":
    main()
