"""The shipped presets: each builds, together they fill the papers' tables, and each kind can train."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from nbsupport import load_classifier
from nbsupport.cli.jobs import plan_jobs
from nbsupport.cli.main import main
from nbsupport.cli.needs import BUILT_IN_DATA, check_settings, is_report, makes, model_names, needs
from nbsupport.llb import get_branches
from nbsupport.measure.comparisons import paper_layouts
from nbsupport.photos.builtin import BUILT_IN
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
def test_every_preset_builds_its_settings_from_what_comes_before_it(folder, tmp_path):
    made = []
    for job in plan_jobs([ROOT / "params" / folder], out=tmp_path):
        assert {path for path in needs(job) if path.is_relative_to(tmp_path)} <= set(made), job.name
        assert re.search("second|minute|hour", job.cost), job.name
        check_settings(job)
        made += makes(job)
    assert len(set(made)) == len(made) and list(tmp_path.iterdir()) == []


def test_every_model_that_a_preset_names_can_be_built():
    jobs = plan_jobs(sorted((ROOT / "params").iterdir()))
    new = {(job["model"], json.dumps(job["model_arguments"])) for job in jobs if job.has("model_arguments")}
    pretrained = set()
    for job in jobs:
        if not job.has("model_arguments"):
            pretrained.update(name for name in model_names(job) if not name.startswith(("run:", "mae:", "moco:")))
    assert len(new) > 8 and len(pretrained) > 5
    with torch.device("meta"):
        for name, arguments in new:
            assert new_classifier(name, ["a", "b"], get_recipe("small"), **json.loads(arguments)).classes == ["a", "b"]
        for name in pretrained:
            assert len(load_classifier(name, pretrained=False).classes) == 1000


@pytest.mark.parametrize(
    ("preset", "parameter", "value", "message"),
    [
        ("01_segmentation", "preset", "fats", "Did you mean 'fast'"),
        ("01_segmentation", "segmentation", "{infil: grey}", "Did you mean 'infill'"),
        ("02_recombination_ablations", "studies", "[lader]", "Did you mean 'ladder'"),
        ("02_recombination_ablations", "own_studies", "{a: {b: {store: {infil: grey}}}}", "Did you mean 'infill'"),
        ("02_recombination_ablations", "own_studies", "{a: {b: {recipe: {mixp: 1}}}}", "Did you mean 'mixup'"),
        ("03_imagenet_training", "recipe_changes", "{batch_sise: 8}", "Did you mean 'batch_size'"),
        ("03_imagenet_training", "arms", "[plian]", "Did you mean 'plain'"),
        ("04_downstream", "recipe", "smal", "Did you mean 'small'"),
        ("05_llb", "branch", "{object: 8}", "Did you mean 'objects'"),
        ("05_llb", "finetuning", "{name: small, epoch: 8}", "Did you mean 'epochs'"),
        ("07_bias_studies", "audit_changes", "{step: 8}", "Did you mean 'steps'"),
    ],
)
def test_a_dry_run_refuses_a_wrong_setting(preset, parameter, value, message, tmp_path, capsys):
    file = str(ROOT / "params" / "demo" / f"{preset}.yaml")
    assert main(["run", file, "--dry-run", "--out", str(tmp_path), "-p", parameter, value]) == 1
    assert message in capsys.readouterr().err and list(tmp_path.iterdir()) == []


def test_a_dry_run_names_the_cost_and_the_preset_that_makes_a_missing_store(tmp_path, capsys):
    command = ["run", str(ROOT / "params/paper/03_imagenet_training.yaml"), "--variants", "vit-s", "--dry-run"]
    store = tmp_path / "imagenet" / "stores" / "train"
    assert main([*command, "--out", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert "  cost: 80 to 1,100 H100 hours a variant\n" in printed
    assert f"needs {store}: made by 01_segmentation.imagenet\n" in printed
    store.mkdir(parents=True)
    assert main([*command, "--out", str(tmp_path)]) == 0
    assert f"needs {store}\n" in capsys.readouterr().out


def test_a_dry_run_needs_neither_pytorch_nor_a_kernel():
    code = (
        "import sys; from nbsupport.cli.main import main; assert main(['run', 'params/paper', '--dry-run']) == 0\n"
        "sys.exit(' '.join({'torch', 'papermill'} & sys.modules.keys()) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_built_in_data_is_not_needed_on_disk():
    assert set(BUILT_IN_DATA) == set(BUILT_IN)


def test_renamed_notebooks_need_and_make_the_same(tmp_path):
    for folder in ("notebooks", "params"):
        (tmp_path / folder).mkdir()
    jobs = plan_jobs([ROOT / "params" / "demo"])
    for number, job in enumerate(jobs):
        shutil.copy(job.notebook, tmp_path / "notebooks" / f"5{number:02}_mine.ipynb")
        shutil.copy(job.preset, tmp_path / "params" / f"5{number:02}_mine.yaml")
    renamed = plan_jobs([tmp_path / "params"])
    for rule in (needs, makes, is_report):
        assert any(map(rule, jobs)) and list(map(rule, renamed)) == list(map(rule, jobs))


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
    [("vit-s", THIN), ("deit-s", THIN), ("swin-ti", {"depths": [1, 1, 1, 1]}), ("resnet-50", {"layers": [1, 1, 1, 1]})],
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
