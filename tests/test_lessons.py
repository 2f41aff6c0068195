"""The notebooks compute their conclusions, and use the parameters and stores that they are given."""

import json
from pathlib import Path

import pytest

from nbsupport.measure.comparisons import paper_layouts
from nbsupport.photos import builtin
from nbsupport.show.results import beside_others

ROOT = Path(__file__).parents[1]


def run_until(notebook, text, **parameters):
    """Returns the names of a notebook that has run in this process, up to and with the cell that holds the text."""
    cells = json.loads((ROOT / "notebooks" / f"{notebook}.ipynb").read_bytes())["cells"]
    first, *others = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    names = {"In": [first]}
    exec(first, names)
    names.update(parameters)
    for source in others:
        exec(source, names)
        if text in source:
            return names
    raise AssertionError(f"No cell of {notebook} has {text!r}.")


@pytest.mark.parametrize("steps", [1, 5])
def test_the_tour_runs_the_steps_that_it_is_given(steps, tmp_path, monkeypatch):
    monkeypatch.setattr(builtin, "BUILT_IN", {"synthetic": (240, 6), "synthetic-fair": (6, 6)})
    names = run_until("00_tour", "recipe =", steps=steps, output_dir=str(tmp_path))
    recipe = names["recipe"]
    assert recipe.epochs * (len(names["shapes"]) // recipe.batch_size) == steps and recipe.warmup_epochs < recipe.epochs


@pytest.mark.filterwarnings("ignore:.*near chance")
@pytest.mark.parametrize(
    ("here", "verdict"),
    [([20, 90, 60, 80], "agrees"), ([90, 20, -80, -60], "disagrees"), ([90, 92, -1, 5], "neither confirms")],
)
def test_agreement_is_computed_and_needs_no_records(here, verdict, tmp_path):
    table, sentence = beside_others(here, {"a": [70, 72], "b": [80, 81], "c": [80, 79]}, tmp_path / "none", ["x"])
    assert f" {verdict} " in sentence and "2 of 3 comparisons (published: -1.0 to +2.0)" in sentence
    assert "larger" not in table


def test_our_larger_runs_come_from_their_records():
    published = {
        "ViT-S": [paper_layouts()["foraug-imagenet"].published("ViT-S", arm)[0] for arm in ("plain", "foraug")]
    }
    records = ROOT / "benchmarks" / "records"
    table, sentence = beside_others([20, 90, 60, 80], published, records, ["imagenette-cnn"], "accuracy_all")
    assert "imagenette-cnn, 3 seeds" in table and "1 of 1 comparison (our larger runs: +13.3)" in sentence
