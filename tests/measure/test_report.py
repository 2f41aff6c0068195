"""From run records to the papers' tables."""

import shutil
from dataclasses import asdict, replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from scipy import stats
from vits import tiny_vit

from nbsupport import load_classifier
from nbsupport.cli.jobs import plan_jobs
from nbsupport.llb import get_branches
from nbsupport.measure import paper_runs, result_tables
from nbsupport.measure.comparisons import paper_layouts, published_study
from nbsupport.measure.paper_runs import DataSet, departure, paper_setups
from nbsupport.models.checkpoints import describe
from nbsupport.models.classifier import Reference, checksum
from nbsupport.plumbing.identity import identify
from nbsupport.plumbing.reuse import keep_identity
from nbsupport.recombine import get_studies
from nbsupport.runs import Run, accuracy_table, copy_records, save_experiment
from nbsupport.runs.records import add_scores, write_record
from nbsupport.show import arm_bars, as_markdown, save_tables
from nbsupport.store.files import editing_manifest
from nbsupport.train import get_arms, get_recipe, new_branches, new_classifier, train_llb

ROOT = Path(__file__).parents[2]
PLAIN, FORAUG = [0.70, 0.72, 0.71], [0.75, 0.76, 0.78]


def experiment(out, name, arms, finished=True, photos=100, **changes):
    runs = {arm: [] for arm in arms}
    for number, (arm, scores) in enumerate(arms.items()):
        for seed, accuracy in enumerate(scores):
            settings = {"seed": seed, "recipe": {"size": 64, "epochs": 2}, "model": {"source": {"name": "toy"}}}
            settings |= {key: value(seed) if callable(value) else value for key, value in changes.items()}
            epochs = [{"accuracy": 0.99, "evaluated": photos}, {"accuracy": accuracy, "evaluated": photos}]
            runs[arm].append(Run(out / "runs" / f"{name}-{number}-{seed}", settings, [], epochs, finished))
            write_record(runs[arm][-1])
    save_experiment(out, name, runs, "toy_photos")
    return runs


def vit_s(classes=1000, name="vit_small_patch16_224", **arguments):
    return {"source": {"name": name, "arguments": arguments}, "classes": [str(label) for label in range(classes)]}


AS_PUBLISHED = {
    "photos": 50_000,
    "model": vit_s(),
    "start": lambda seed: f"vit_small_patch16_224, new, seed {seed}",
    "recipe": asdict(get_recipe("three_augment")),
}


def table(out, name):
    return next(each for each in result_tables(out) if each.name == name)


def test_a_run_lands_beside_its_published_figure(tmp_path):
    experiment(tmp_path / "imagenet", "imagenet-vit-s", {"plain": PLAIN, "foraug": FORAUG}, **AS_PUBLISHED)
    experiment(tmp_path / "laptop", "imagenet-vit-s", {"plain": FORAUG, "foraug": PLAIN})
    experiment(tmp_path / "imagenet", "imagenet-vit-b", {"plain": PLAIN}, finished=False)
    found = table(tmp_path, "foraug-imagenet")
    cell = found.cells.set_index(["row", "column"]).loc["ViT-S", "foraug"]
    low, high = stats.ttest_rel(FORAUG, PLAIN).confidence_interval()
    assert [cell["mean"], cell["std"], cell.low, cell.high] == pytest.approx(
        [76.333, 1.528, 100 * low, 100 * high], abs=0.1
    )
    assert [cell.published, cell.published_difference] == pytest.approx([81.4, 2.3]) and found.done == 2

    lines = [[part.strip() for part in line.split("|")[1:-1]] for line in as_markdown([found]).splitlines()[4:7]]
    assert lines == [
        ["ViT-S", "ours", "71.0 ± 1.0", "76.3 ± 1.5", "+5.3 (+1.5 to +9.2)"],
        ["", "published", "79.1 ± 0.1", "81.4 ± 0.1", "+2.3"],
        ["ViT-B", "ours", "not run", "not run", ""],
    ]
    assert "at 224 px, 300 epochs, scored on 50,000 photos of toy_photos; 3 seeds" in as_markdown([found])
    own = [each.name for each in result_tables(tmp_path) if not each.preset]
    assert own == ["ours-imagenet-vit-b", "ours-laptop/imagenet-vit-s"]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"photos": 300}, "scored on 300 photos"),
        ({"model": vit_s(classes=100)}, "has 100 classes"),
        ({"model": vit_s(name="small_vit")}, "its model is small_vit"),
        ({"model": vit_s(depth=2)}, "another depth"),
        ({"start": "1a2b3c4d"}, "did not start from new weights"),
        ({"recipe": asdict(get_recipe("three_augment", epochs=3))}, "epochs was 300, now 3"),
        ({"recombination": {"background": "same"}}, "background was 'all', now 'same'"),
        ({"loss": {"name": "focal"}}, "a loss or a layer of yours"),
    ],
)
def test_a_run_with_a_papers_name_alone_gets_a_table_of_its_own(tmp_path, changes, reason):
    experiment(tmp_path, "imagenet-vit-s", {"foraug": FORAUG}, **AS_PUBLISHED | changes)
    own, *papers = result_tables(tmp_path)
    assert own.name == "ours-imagenet-vit-s" and own.done and not any(each.done for each in papers)
    assert reason in as_markdown(papers)


def test_a_part_of_the_photos_or_another_pretraining_is_not_the_papers(tmp_path):
    (run,) = experiment(tmp_path, "imagenet-vit-s", {"plain": [0.7]}, **AS_PUBLISHED)["plain"]
    recipe = asdict(get_recipe("three_augment", epochs=500, batch_size=512, learning_rate=3e-4))
    experiment(tmp_path, "pets-vit-s", {"plain": [0.9]}, photos=3669, model=vit_s(classes=37), recipe=recipe)
    add_scores(run, {"centre_bias": 0.2}, measured_on={"centre_bias": {"photos": 60, "store": "gone"}})
    assert [each.name for each in result_tables(tmp_path) if each.preset and each.done] == [
        "foraug-imagenet",
        "foraug-pets",
    ]
    keep_identity(run.folder, identify("run", store={"scenes": 5000}))
    copy_records(tmp_path, tmp_path / "copy" / "records")
    assert not any(each.done for each in result_tables(tmp_path / "copy" / "records") if each.preset)


def test_llb_on_the_papers_backbone_is_told_from_the_same_architecture_with_other_weights(world_val, tmp_path):
    """The record is that of a real run, with the sizes of the paper's put in."""
    vit = load_classifier(
        "vit_base_patch16_224.augreg_in1k", pretrained=False, classes=world_val.classes, size=32, depth=2
    )
    vit.reference = Reference("vit_base_patch16_224.augreg_in1k", checksum(vit.network.state_dict()))
    held_out = world_val.at_most(6)
    branches = new_branches(vit, get_branches(objects=4, blocks=1, entry_blocks=0))
    recipe = get_recipe("llb_small", epochs=1, batch_size=24)
    run = train_llb(branches, world_val.without(held_out), held_out, recipe, tmp_path / "llb", alpha="validation")
    run = replace(run, folder=tmp_path, epochs=[{"evaluated": 50_000}])
    assert departure(run, "plain", paper_setups()["llb-imagenet-vit-b-in1k"]).startswith("against the paper's preset")
    run.settings["recipe"] = asdict(get_recipe("llb"))
    run.settings["branches"][0][1] = asdict(get_branches()["llb"].for_depth(12))
    assert departure(run, "plain", paper_setups()["llb-imagenet-vit-b-in1k"]) == ""
    assert "augreg_in21k" in departure(run, "plain", paper_setups()["llb-ablations"])


def test_a_small_llb_run_is_named_in_every_export_and_is_no_papers(world_val, tmp_path):
    branches = new_branches(tiny_vit(world_val.classes), get_branches(["no_diversity"], objects=4, blocks=2))
    held_out = world_val.at_most(6)
    recipe = get_recipe("llb_small", epochs=1, batch_size=8)
    run = train_llb(branches, world_val.without(held_out), held_out, recipe, tmp_path / "runs" / "llb")
    save_experiment(tmp_path, "llb-ablations", {"plain": [run]}, "some shapes")
    own, *papers = result_tables(tmp_path)
    assert "no_diversity/accuracy" in set(own.cells.row) and not any(each.done for each in papers)
    save_tables([own], tmp_path / "report")
    for name in ("tables.md", "tables.csv", "tables.tex"):
        text = (tmp_path / "report" / name).read_text().replace("\\", "")
        assert "some shapes" in text and run.settings["backbone"] in text and not text.startswith("%")


@pytest.mark.parametrize("preset", sorted({layout.preset for layout in paper_layouts().values()}))
def test_what_a_papers_preset_trains_fills_its_cells(preset):
    """The models are built without weights, and the records are those that training would write."""
    for job in plan_jobs([ROOT / preset]):
        if not job.has("recipe"):
            continue
        studies = [f"-{study}" for study in [*job["studies"], *job["own_studies"]]] if job.has("studies") else [""]
        for setup in (paper_setups()[job["experiment"] + study] for study in studies):
            recipe = get_recipe(job["recipe"], **job["recipe_changes"]).with_length(0, epochs=job["epochs"])
            assert setup.pretraining == job["pretraining"]
            if setup.branch:
                assert recipe == replace(setup.recipe, size=224, crop_fraction=0.875)
                assert setup.weights in job["backbone"]
                assert (job["branch"], job["alpha"], job["cached_tokens"]) == ({}, "validation", False)
                continue
            assert recipe == setup.recipe
            if setup.pretraining:
                continue
            with torch.device("meta"):
                model = new_classifier(job["model"], vit_s(setup.data.classes)["classes"], recipe)
            settings = {"model": describe(model), "start": model.origin.name, "seed": 0, "recipe": asdict(recipe)}
            if job.has("arms"):
                settings["recombination"] = asdict(get_arms(["foraug"], **job["recombination"])["foraug"])
            run = Run(Path("nowhere"), settings, [], [{"evaluated": setup.data.val}], True)
            assert departure(run, "foraug", setup) == ""


def test_an_arm_of_the_pipelines_fills_its_cell_only_with_its_own_recipe(tmp_path):
    name = "RandAugment + ForAug"
    arm = get_studies(["pipelines"], misses="drop")["pipelines"][name]
    for recipe, done in [(get_recipe("deit"), 0), (get_recipe("deit", **arm.recipe), 1)]:
        settings = AS_PUBLISHED | {"recipe": asdict(recipe), "recombination": asdict(arm.recombination)}
        experiment(tmp_path, "imagenet-vit-s-pipelines", {name: FORAUG}, **settings)
        assert table(tmp_path, "foraug-pipelines-vit-s").done == done


def test_a_study_has_the_published_figure_of_each_arm():
    assert published_study("background").tolist() == [68.3, 69.9, 75.5, 77.5]
    assert published_study("position")["eta=1"] == 72.3 and published_study("infill").empty
    for study in (study for layout in paper_layouts().values() for study in layout.studies):
        assert {"plain", *published_study(study).index} == {"plain", *get_studies([study])[study]}


def test_a_table_has_one_precision_and_its_caption_says_nothing_twice(tmp_path):
    runs = experiment(tmp_path, "mine", {"plain": [287 / 300]}, branches=[], recipe={"size": 64, "epochs": 1})
    few = {"photos": 32, "store": "gone"}
    bases = {
        "background_gap": few | {"photos": 200},
        "focus_grad_cam": few,
        "focus_integrated_gradients": few | {"settings": {"steps": 16}},
    }
    add_scores(runs["plain"][0], dict.fromkeys(bases, 0.5) | {"backbone_accuracy": 287 / 300}, measured_on=bases)
    text = as_markdown([table(tmp_path, "ours-mine")])
    assert text.count("95.67") == 2 and "1 epoch, " in text
    assert text.count("audited") == 1 and "audited on 200 photos, some scores on 32 or with steps=16" in text


def test_one_seed_has_no_interval_and_a_doubtful_ratio_is_marked(tmp_path):
    runs = experiment(tmp_path, "mine", {"plain": PLAIN[:1], "foraug": FORAUG[:1]})
    add_scores(runs["plain"][0], {"centre_bias": 0.2, "size_bias": float("nan")}, {"centre_bias": "too near chance"})
    add_scores(runs["foraug"][0], {"centre_bias": 0.1, "size_bias": 0.5})
    text = as_markdown([table(tmp_path, "ours-mine")])
    assert "+5.0 " in text and " to " not in text and "±" not in text
    assert "20.0 †" in text and "too near chance" in text and "undefined" in text


def test_a_stores_counts_are_a_table_too_if_it_is_the_papers(store, tmp_path, monkeypatch):
    copy = shutil.copytree(store.path, tmp_path / "imagenet" / "stores" / "train")
    assert not table(tmp_path, "foraug-statistics-train").done
    monkeypatch.setitem(paper_runs._STORE_DATA, "imagenet", DataSet("ImageNet", classes=3, train=18, val=0))
    assert not table(tmp_path, "foraug-statistics-train").done  # its masks were given
    with editing_manifest(copy) as manifest:
        manifest["settings"]["imported"] = "ForNet"
    cells = table(tmp_path, "foraug-statistics-train").cells
    assert cells["mean"][cells.row == "ImageNet"].tolist() == [18, 17]


def test_a_users_names_stay_text_in_every_format(tmp_path):
    experiment(tmp_path, "50% {more}", {"=1+1": PLAIN, "<b>a|b</b> & c_d": FORAUG})
    save_tables(result_tables(tmp_path), tmp_path / "report")
    assert r"\<b\>a\|b\</b\> \& c_d" in (tmp_path / "report" / "tables.md").read_text()
    assert r"\& c\_d" in (tmp_path / "report" / "tables.tex").read_text()
    cells = pd.read_csv(tmp_path / "report" / "tables.csv")
    assert cells["column"][0] == "'=1+1" and set(cells.note[cells.seeds == 0]) == {"not run"}


def test_copied_records_give_the_same_tables(tmp_path):
    runs = experiment(tmp_path / "out", "mine", {"plain": PLAIN, "foraug": FORAUG})
    add_scores(runs["plain"][0], {"background_gap": 0.2})
    (runs["plain"][0].folder / "model.safetensors").write_text("weights")
    copy_records(tmp_path / "out", tmp_path / "copy")
    assert as_markdown(result_tables(tmp_path / "copy")) == as_markdown(result_tables(tmp_path / "out"))
    assert {path.suffix for path in (tmp_path / "copy").rglob("*.*")} == {".json"}


def test_seeds_that_agree_still_give_an_interval_some_width(tmp_path):
    runs = experiment(tmp_path, "mine", {"plain": [0.99] * 3, "foraug": [1.0] * 3})
    for run in runs["plain"] + runs["foraug"]:
        add_scores(run, {"focus_grad_cam": 1.5})
    cells = table(tmp_path, "ours-mine").cells.query("column == 'foraug'").set_index("row")
    assert cells.low["accuracy"] < 0 < 2 < cells.high["accuracy"] and pd.isna(cells.low["focus_grad_cam"])


def test_an_interval_counts_both_the_photos_and_the_seeds(tmp_path):
    def widths(photos, spread):
        arms = {"plain": [0.7] * 3, "foraug": [0.75 - spread, 0.75, 0.75 + spread]}
        accuracy = accuracy_table(experiment(tmp_path, "mine", arms, photos=photos), intervals=True).loc["foraug"]
        cell = table(tmp_path, "ours-mine").cells.iloc[1]
        return cell.high - cell.low, accuracy.accuracy_high - accuracy.accuracy_low

    assert widths(600, spread=0) == pytest.approx((10.1, 7.1), abs=0.1)
    assert widths(10**9, spread=0.02) == pytest.approx((9.9, 9.9), abs=0.1)


def test_seeds_that_were_scored_on_other_photos_or_on_none_are_marked(tmp_path):
    runs = experiment(tmp_path, "mine", {"plain": PLAIN, "foraug": FORAUG, "unscored": [0]})
    runs["foraug"][0].epochs[-1]["evaluated"] = 96
    runs["unscored"][0].epochs[-1].update(accuracy=float("nan"), evaluated=0)
    for run in runs["foraug"] + runs["unscored"]:
        write_record(run)
    text = as_markdown([table(tmp_path, "ours-mine")])
    assert "76.3 ± 1.5 ‡" in text and "measured on 96 photos and on 100 photos" in text
    assert "undefined ‡" in text and "No validation photo was left" in text
    accuracies = accuracy_table(runs, intervals=True)
    assert (
        accuracies.photos.tolist() == [100, 96, 0]
        and accuracies.loc["unscored", ["accuracy_low", "accuracy_high"]].isna().all()
    )
    figure = arm_bars(runs)
    assert figure._repr_png_() and figure.axes[0].texts[-1].get_text() == "not scored"
