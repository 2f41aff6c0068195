"""The shipped presets: each builds, together they fill the papers' tables, and each kind can train."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from nbsupport import load_classifier
from nbsupport.cli.costs import estimate
from nbsupport.cli.disk import makes, needs
from nbsupport.cli.dry_run import list_jobs
from nbsupport.cli.jobs import plan_jobs
from nbsupport.llb import get_branches
from nbsupport.measure.comparisons import paper_layouts
from nbsupport.recombine import get_studies
from nbsupport.train import (
    get_arms,
    get_recipe,
    load_branches,
    new_branches,
    new_classifier,
    prepare_backbone,
    train_classifier,
    train_llb,
    with_new_head,
)

ROOT = Path(__file__).parents[2]
PAPER = {job.name: job for job in plan_jobs([ROOT / "params" / "paper"])}
THIN = {"depth": 2}  # of a ViT, so that a step takes no time


@pytest.mark.parametrize("folder", ["demo", "cpu", "paper"])
def test_every_preset_builds_its_settings_and_model_from_what_comes_before_it(folder, tmp_path):
    jobs = plan_jobs([ROOT / "params" / folder], out=tmp_path)
    for number, job in enumerate(jobs):
        made = {path: earlier for earlier in jobs[:number] for path in makes(earlier)}
        assert {path for path in needs(job) if path.is_relative_to(tmp_path)} <= made.keys(), job.name
        estimate(job, made)  # raises for a setting or a model that cannot be built
    everything = [path for job in jobs for path in makes(job)]
    assert len(set(everything)) == len(everything)


STATED_COST = re.compile(r"Cost: (?:some )?([\d,]+)(?: to ([\d,]+))? H100 hours")
COSTED = [path for path in sorted((ROOT / "params" / "paper").iterdir()) if "H100 hours" in path.read_text()]


@pytest.mark.parametrize(
    "preset", [path for path in COSTED if path.stem != "01_segmentation"], ids=lambda path: path.stem
)
def test_a_preset_states_the_cost_that_a_dry_run_gives(preset):
    least, most = STATED_COST.search(preset.read_text()).groups()
    stated = [float(number.replace(",", "")) for number in (least, most or least)]
    makers = {path: job for job in PAPER.values() for path in makes(job)}
    hours = [estimate(job, makers).gpu_seconds / 3600 for job in plan_jobs([preset])]
    assert [min(hours), max(hours)] == pytest.approx(stated, rel=0.15)


def test_costs_agree_with_published_figures():
    makers = {path: job for job in PAPER.values() for path in makes(job)}
    assert estimate(PAPER["01_segmentation.imagenet"], makers).gpu_seconds / 3600 == pytest.approx(3560, rel=0.01)
    images = 2 * 3 * 300 * 1_281_167  # arms, seeds, epochs, photos
    operations = (
        3 * 2 * 17.6e9
    )  # a step is three passes, and a pass of ViT-B/16 is 17.6 G multiplications and additions
    cost = estimate(PAPER["03_imagenet_training.vit-b"], makers)
    assert cost.gpu_seconds == pytest.approx(images * operations / 220e12, rel=0.01)
    assert str(cost) == "about 307 H100 hours"


def test_a_dry_run_counts_the_store_that_is_there_and_else_the_one_that_its_preset_will_make(store, tmp_path, capsys):
    params = [ROOT / "params" / "demo" / "03_imagenet_training.yaml"]
    list_jobs(plan_jobs(params, out=tmp_path), params, tmp_path)
    assert "of 1,200 photos" in (printed := capsys.readouterr().out) and "made by 01_segmentation" in printed
    shutil.copytree(store.path, tmp_path / "stores" / "train")
    list_jobs(plan_jobs(params, out=tmp_path), params, tmp_path)
    assert f"of {len(store)} photos" in capsys.readouterr().out
    audit = [params[0].with_name("07_bias_studies.yaml")]  # needs the other store, which is still to come
    list_jobs(plan_jobs(audit, out=tmp_path), audit, tmp_path)
    assert "cost: about" in capsys.readouterr().out


def arms_and_branches(job):
    """{experiment: (its arms, its branches)}"""
    if job.notebook.stem.startswith("02"):
        studies = get_studies(job["studies"], job["own_studies"], **job["recombination"])
        return {f"{job['experiment']}-{study}": (arms, ()) for study, arms in studies.items()}
    if job.notebook.stem.startswith("05"):
        return {job["experiment"]: (job["arms"], get_branches(job["ablations"], job["sweeps"], **job["branch"]))}
    return {job["experiment"]: (job["arms"] or ["plain", "foraug"], ())}


@pytest.mark.parametrize(("name", "layout"), paper_layouts().items(), ids=list(paper_layouts()))
def test_the_preset_that_a_table_names_fills_every_cell(name, layout):
    jobs = plan_jobs([ROOT / layout.preset])
    made = {experiment: parts for job in jobs for experiment, parts in arms_and_branches(job).items()}
    for row, published in layout.rows.items():
        assert len(published) in (0, len(layout.columns))
        for column in layout.columns:
            experiment, arm, score = layout.address(row, column)
            if "statistics" in name:
                assert any(job.out.name == experiment and arm in job["splits"] for job in jobs)
            else:
                assert arm in made[experiment][0]
                assert "/" not in score or score.partition("/")[0] in made[experiment][1]


def one_step(recipe, samples):
    """Every setting but the scale is the preset's."""
    return replace(recipe, size=32, batch_size=samples, epochs=1, warmup_epochs=0)


def recipe_of(job, samples):
    return one_step(get_recipe(job["recipe"], **job["recipe_changes"]), samples)


def apart(photos):
    """Returns an even number of the photos to train on, and the others to validate on."""
    held_out = photos.at_most(6)
    return photos.without(held_out), held_out


def moved(before, after):
    return any(not torch.equal(a, b) for a, b in zip(before.parameters(), after.parameters(), strict=True))


@pytest.mark.parametrize(
    ("variant", "arguments"),
    [("vit-s", THIN), ("deit-s", THIN), ("swin-ti", {"depths": [1, 1, 1, 1]}), ("resnet-50", {})],
)
def test_pretraining_and_fine_tuning_take_a_step(variant, arguments, world_store, world_val, tmp_path):
    job, later = PAPER[f"03_imagenet_training.{variant}"], PAPER[f"04_downstream.pets.{variant}"]
    recipe, how = recipe_of(job, len(world_store)), get_arms(["foraug"], **job["recombination"])["foraug"]
    start = new_classifier(job["model"], world_store.classes, recipe, **arguments)
    trained = load_classifier(train_classifier(start, world_store, world_val, how, recipe, tmp_path / "a").folder)
    assert moved(start, trained)

    photos, held_out = apart(world_val)
    recipe = recipe_of(later, len(photos))
    start = with_new_head(trained, world_val.classes, recipe)
    tuned = load_classifier(train_classifier(start, photos, held_out, None, recipe, tmp_path / "b").folder)
    assert moved(start, tuned)


def test_the_ladders_mixed_labels_take_a_step(world_store, world_val, tmp_path):
    job = PAPER["02_recombination_ablations.imagenet"]
    how = get_studies(job["studies"], **job["recombination"])["ladder"]["mixed labels"].recombination
    recipe = recipe_of(job, len(world_store))
    start = new_classifier(job["model"], world_store.classes, recipe, **THIN)
    assert moved(start, load_classifier(train_classifier(start, world_store, world_val, how, recipe, tmp_path).folder))


def test_llb_takes_a_step_after_its_backbone_is_fine_tuned(world_val, tmp_path):
    job = PAPER["05_llb.places365.mae-b"]
    vit = load_classifier("vit_tiny_patch16_224", pretrained=False, size=32, global_pool="avg", **THIN)
    photos, held_out = apart(world_val)
    finetuning = one_step(get_recipe(**job["finetuning"]), len(photos))
    backbone = prepare_backbone(vit, photos, tmp_path, head=job["head"], finetuning=finetuning, validation=held_out)
    assert moved(vit.network.blocks, backbone.network.blocks)

    models = new_branches(backbone.changed(**job["preprocessing"]), get_branches(**job["branch"]))
    run = train_llb(models, photos, held_out, recipe_of(job, len(photos)), tmp_path / "llb", alpha=job["alpha"])
    assert moved(models["llb"].branch, load_branches(run)["llb"].branch)
