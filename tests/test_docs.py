"""The manual's examples run, its links lead somewhere, and its tables are those of the records."""

import json
import re
import runpy
from pathlib import Path

import nbformat
import pytest

from nbsupport.cli.main import main

ROOT = Path(__file__).parents[1]


def test_the_interfaces_examples_run(world, tmp_path, monkeypatch):
    (tmp_path / "my").symlink_to(world)
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/interface.md").read_text(), re.S):
        exec(example, names)
    classes = sorted(path.name for path in (world / "photos" / "train").iterdir())
    assert list(names["store"].classes) == classes and len(names["store"]) == 48
    assert names["scene"].mask.any() and not names["scene"].mask.all()
    assert names["probabilities"].shape == (1, len(classes))
    assert names["probabilities"].sum().item() == pytest.approx(1)  # so the model gave log-probabilities
    values = names["report"].table.set_index("measure").value
    assert names["gap"].value == pytest.approx(values["accuracy_same"] - values["accuracy_all"])
    assert any(weight.grad is not None and weight.grad.any() for weight in names["llb"].branch.parameters())


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert (target := page.parent / file if file else page).exists()
        if anchor:
            prose = re.sub(r"```.*?```", "", target.read_text(), flags=re.S)  # a comment in an example is no heading
            titles = re.findall(r"^#+ (.*)", prose, re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_results_are_those_of_the_records():
    """The page is generated from a copy without its tables of scores, so that none can pass by being left alone."""
    page = (ROOT / "docs/results.md").read_text()
    emptied = re.sub(r"(?m)^\|.*\d.*\n", "", page)
    assert emptied != page
    assert runpy.run_path(str(ROOT / "benchmarks/results_page.py"))["with_tables"](emptied) == page


@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("notebooks/*.ipynb")))
def test_an_example_is_whole_small_and_names_no_machine(name):
    path = ROOT / "outputs" / "examples" / name
    code = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    outputs = [output for cell in code for output in cell.outputs]
    assert all(cell.execution_count for cell in code) and outputs and path.stat().st_size < 1_500_000
    assert "error" not in {output.output_type for output in outputs}
    text = json.dumps([cell.source for cell in code] + [output.get("text") for output in outputs])
    text += json.dumps([output.get("data", {}).get("text/plain") for output in outputs])
    assert re.findall(r"Box\(children|[ \"'(]/(?:tmp|home|root|work|Users)/", text) == []
    assert "jupyter.widget" not in path.read_text()


def test_init_makes_a_project_and_keeps_the_users_changes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 1 and "nbsupport init" in capsys.readouterr().err
    assert main(["init"]) == 0 and len(list(tmp_path.glob("notebooks/*"))) == 11
    (own := Path("params/demo/09_report.yaml")).write_text("output_dir: mine\n")
    assert main(["init", "."]) == 0 and str(own) in capsys.readouterr().out
    assert own.read_text() == "output_dir: mine\n" and main(["run", str(own), "--dry-run"]) == 0
