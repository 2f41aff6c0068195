"""From run records to the papers' tables."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from scipy import stats

from nbsupport.measure import result_tables
from nbsupport.runs import Run, accuracy_table, copy_records, save_experiment
from nbsupport.runs.records import add_scores, write_record
from nbsupport.show import arm_bars, as_markdown, save_tables

ROOT = Path(__file__).parents[2]
PLAIN, FORAUG = [0.70, 0.72, 0.71], [0.75, 0.76, 0.78]


def experiment(out, name, arms, finished=True):
    runs = {arm: [] for arm in arms}
    for number, (arm, scores) in enumerate(arms.items()):
        for seed, accuracy in enumerate(scores):
            settings = {"seed": seed, "recipe": {"size": 64, "epochs": 2}, "model": {"source": {"name": "toy"}}}
            epochs = [{"accuracy": 0.99, "evaluated": 100}, {"accuracy": accuracy, "evaluated": 100}]
            runs[arm].append(Run(out / "runs" / f"{name}-{number}-{seed}", settings, [], epochs, finished))
            write_record(runs[arm][-1])
    save_experiment(out, name, runs)
    return runs


def table(out, name):
    return next(each for each in result_tables(out) if each.name == name)


def test_a_run_lands_beside_its_published_figure(tmp_path):
    experiment(tmp_path / "imagenet", "imagenet-vit-s", {"plain": PLAIN, "foraug": FORAUG})
    experiment(tmp_path / "imagenet", "imagenet-vit-b", {"plain": PLAIN}, finished=False)
    found = table(tmp_path, "foraug-imagenet")
    cell = found.cells.set_index(["row", "column"]).loc["ViT-S", "foraug"]
    low, high = stats.ttest_rel(FORAUG, PLAIN).confidence_interval()
    assert [cell["mean"], cell["std"], cell.low, cell.high] == pytest.approx(
        [76.333, 1.528, 100 * low, 100 * high], 1e-3
    )
    assert [cell.published, cell.published_difference] == pytest.approx([81.4, 2.3]) and found.done == 2

    lines = [[part.strip() for part in line.split("|")[1:-1]] for line in as_markdown([found]).splitlines()[4:7]]
    assert lines == [
        ["ViT-S", "ours", "71.0 ± 1.0", "76.3 ± 1.5", "+5.3 (+1.5 to +9.1)"],
        ["", "published", "79.1 ± 0.1", "81.4 ± 0.1", "+2.3"],
        ["ViT-B", "ours", "not run", "not run", ""],
    ]
    assert "toy at 64 px, 2 epochs, scored on 100 photos; 3 seeds" in as_markdown([found])


def test_one_seed_has_no_interval_and_a_doubtful_ratio_is_marked(tmp_path):
    runs = experiment(tmp_path, "mine", {"plain": PLAIN[:1], "foraug": FORAUG[:1]})
    add_scores(runs["plain"][0], {"centre_bias": 0.2, "size_bias": float("nan")}, {"centre_bias": "too near chance"})
    add_scores(runs["foraug"][0], {"centre_bias": 0.1, "size_bias": 0.5})
    text = as_markdown([table(tmp_path, "ours-mine")])
    assert "+5.0 " in text and " to " not in text and "±" not in text
    assert "20.0 †" in text and "too near chance" in text and "undefined" in text


def test_a_stores_counts_are_a_table_too(store, tmp_path):
    shutil.copytree(store.path, tmp_path / "imagenet" / "stores" / "train")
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
