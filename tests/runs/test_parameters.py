"""A notebook's parameters, as they are edited in JupyterLab, given with ``-p`` or written in a preset."""

import json
import os
import re
from pathlib import Path

import nbformat
import pytest

from nbsupport import InputError
from nbsupport.cli.jobs import notebook_parameters
from nbsupport.cli.main import main
from nbsupport.cli.needs import makes, needs
from nbsupport.runs import check_parameters
from nbsupport.runs.parameters import with_values

ROOT = Path(__file__).parents[2]
NOTEBOOKS = {path.stem[:2]: path for path in sorted((ROOT / "notebooks").glob("*.ipynb"))}


def code_cells(number):
    return [cell.source for cell in nbformat.read(NOTEBOOKS[number], 4).cells if cell.cell_type == "code"]


class Kernel:
    """Runs a shipped notebook's first cell and its check, and keeps the history as IPython does."""

    def __init__(self, number):
        self.first, second, *_ = code_cells(number)
        self.check = re.search(r"(?m)^check_parameters\(.*", second)[0]
        self.names = {"In": [""], "check_parameters": check_parameters, "Path": Path}

    def run(self, *cells):
        for cell in (*cells, self.check):
            self.names["In"].append(cell)
            exec(cell, self.names)
        return self.names

    def edited(self, name, line):
        """Returns the first cell with a parameter's line changed. ``{type}`` stands for its annotation."""
        cell, count = re.subn(
            rf"(?m)^{name}(: \S+( \w+\])?) = .*", lambda old: line.replace("{type}", old[1]), self.first
        )
        assert count == 1
        return cell


@pytest.mark.parametrize("number", NOTEBOOKS)
def test_the_command_and_the_kernel_read_the_same_parameters(number):
    kernel = Kernel(number)
    names, declared = kernel.run(kernel.first), notebook_parameters(NOTEBOOKS[number])
    assert declared == names["_parameters"]
    assert all(names[name] == parameter.default for name, parameter in declared.items())


@pytest.mark.parametrize("comment", ["# Parameters: mine", "", "# Parameters"])
def test_a_misspelt_name_is_refused_until_it_is_corrected(comment):
    kernel = Kernel("03")
    kernel.first = comment + "\n" + kernel.first.partition("\n")[2]
    with pytest.raises(InputError, match="'recipes'. Did you mean 'recipe'"):
        kernel.run(kernel.edited("recipe", "recipes{type} = 'deit'"), "lambda: recipe")
    assert kernel.run(kernel.edited("recipe", "recipe{type} = 'deit'"))["recipe"] == "deit"


def test_the_command_refuses_a_name_that_was_misspelt_in_the_notebook(tmp_path):
    (copy := tmp_path / "copy.ipynb").write_text(NOTEBOOKS["03"].read_text().replace('"epochs: ', '"epocs: '))
    with pytest.raises(InputError, match="copy.ipynb: Unknown parameter 'epocs'. Did you mean 'epochs'"):
        notebook_parameters(copy)


@pytest.mark.parametrize("line", ["step = 10", "step: int = 10", "step, epochs = 10, 2", "if True:\n    step = 10"])
def test_an_added_line_is_refused_however_it_assigns(line):
    kernel = Kernel("03")
    with pytest.raises(InputError, match="'step'. Did you mean 'steps'"):
        kernel.run(f"{kernel.first}\n{line}")


def test_a_parameter_of_ones_own_is_added_as_the_error_says():
    kernel = Kernel("00")
    cell = f"{kernel.first}\ntilt = 0.5\nroot = 'sets'\ndata = root + '/birds'"
    with pytest.raises(InputError, match="'tilt'.*give it a type"):
        kernel.run(cell)
    names = kernel.run(cell.replace("tilt =", "tilt: float ="), "# Parameters\ntilt = '1e-1'")
    assert (names["tilt"], names["data"]) == (0.1, "sets/birds")


def test_a_later_cell_counts_and_a_deleted_line_leaves_no_old_value():
    kernel = Kernel("00")
    assert kernel.run(kernel.first, "steps = '9'\nscratch = 1")["steps"] == 9
    assert "steps" not in kernel.run(kernel.edited("steps", ""))


@pytest.mark.parametrize(
    ("number", "name", "written", "meant"),
    [
        ("03", "steps", "'20'", 20),
        ("03", "epochs", "1e2", 100),
        ("03", "workers", "'0'", 0),
        ("03", "compile_model", "'false'", False),
        ("03", "seeds", "range(2)", [0, 1]),
        ("03", "seeds", "3", [3]),
        ("03", "arms", "'plain'", ["plain"]),
        ("03", "recipe_changes", "'{size: 96}'", {"size": 96}),
        ("03", "data", "Path('my', 'photos')", "my/photos"),
        ("04", "models", "'resnet18'", {"resnet18": "resnet18"}),
        ("07", "models", "['a', 'mae:b']", {"a": "a", "mae:b": "mae:b"}),
        ("07", "focus_photos", "None", None),
        ("05", "alpha", "'0.8'", 0.8),
        ("01", "masks", "'007'", "007"),
        ("01", "splits", "['training', 'valid']", ["train", "val"]),
        ("07", "split", "'validation'", "val"),
    ],
)
def test_a_value_means_what_it_says_however_often_it_is_checked(number, name, written, meant):
    kernel = Kernel(number)
    for names in (kernel.run(kernel.edited(name, f"{name}{{type}} = {written}")), kernel.run()):
        assert names[name] == meant and type(names[name]) is type(meant)


@pytest.mark.parametrize(
    ("number", "name", "written"),
    [
        ("03", "steps", "'many'"),
        ("03", "steps", "2.5"),
        ("03", "steps", "True"),
        ("03", "steps", "10**12"),
        ("03", "epochs", "[3]"),
        ("03", "seeds", "range(10**12)"),
        ("03", "output_dir", "None"),
        ("03", "recipe_changes", "'size=96'"),
        ("04", "max_photos", "-1"),
        ("01", "masks", "['a', 'b']"),
        ("01", "processes", "10**6"),
        ("05", "alpha", "'heldout'"),
        ("05", "head", "'fitt'"),
        ("03", "precision", "'half'"),
        ("00", "steps", "None"),
    ],
)
def test_a_wrong_value_is_refused_by_name(number, name, written):
    kernel = Kernel(number)
    with pytest.raises(InputError, match=f"^{name} is"):
        kernel.run(kernel.edited(name, f"{name}{{type}} = {written}"))


def test_text_that_plain_papermill_made_a_number_is_pointed_out():
    kernel = Kernel("03")
    with pytest.warns(UserWarning, match="experiment is text.*-r"):
        assert kernel.run(kernel.first, "# Parameters\nexperiment = 7")["experiment"] == "7"


def test_what_plain_papermill_overrides_is_pointed_out(capsys):
    kernel = Kernel("03")
    kernel.run(kernel.first, "# Parameters\nepochs = 7")
    assert "Edit these there: epochs." in capsys.readouterr().out


def test_an_edit_in_the_first_cell_of_an_executed_notebook_counts(tmp_path, monkeypatch):
    first = '# Parameters: edit them here.\noutput_dir: str = "out"\nsteps: int = 1  # how many\nname: str = ""'
    cells = [nbformat.v4.new_code_cell(first, metadata={"tags": ["parameters"]})]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    monkeypatch.chdir(tmp_path)
    Path("notebooks").mkdir()
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), "notebooks/50_toy.ipynb")
    Path("50_toy.yaml").write_text("steps: 74")
    assert main(["run", "50_toy.yaml", "--out", "out", "-p", "name", 'é "a"\\n']) == 0
    sources = [cell.source for cell in nbformat.read("out/notebooks/50_toy.ipynb", 4).cells]
    assert "steps: int = 74  # how many" in sources[0]
    names = {}
    exec("\n".join(sources).replace("steps: int = 74", "steps: int = 20"), names)
    assert (names["steps"], names["name"]) == (20, 'é "a"\\n')


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("\n%time 1\né = 'é'; a = 1  # one\nb = 2", "%time 1\né = 'é'; a = 9  # one\nb = 2"),
        ("a: dict = {\n  1: 2,\n}  # one\nb = a", "a: dict = 9  # one\nb = a"),
        ("a = 1\nif b:\n    a = 2", "a = 1\nif b:\n    a = 2\na = 9"),
        ("a = b = 1", "a = b = 1\na = 9"),
        ("a, b = 1, 2", "a, b = 1, 2\na = 9"),
    ],
)
def test_a_value_is_written_into_any_parameter_cell(cell, expected):
    assert with_values(cell, {"a": "9"}) == expected


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """Returns the jobs that ``nbsupport run`` would execute for a preset and more arguments."""
    monkeypatch.chdir(ROOT)
    jobs = []
    monkeypatch.setattr("nbsupport.cli.main.run_jobs", jobs.extend)

    def planned(number, preset, *arguments):
        file = tmp_path / f"{NOTEBOOKS[number].stem}.yaml"
        file.write_text(preset)
        jobs.clear()
        main(["run", str(file), *arguments])
        return jobs

    return planned


@pytest.mark.parametrize("text", ["007", "1e3", "1.10", "no", "true", "0x1F", "1_000", "2024-1-1 1:00:00"])
def test_text_in_a_preset_stays_as_typed(plan, text):
    (job,) = plan(
        "06", f"experiment: {text}\nmodel: {text}\nhighlight: [{text}]\ncompare:\n  {text}: {text}\npairs: 04"
    )
    assert [job[name] for name in ("experiment", "model", "highlight", "compare")] == [text, text, [text], {text: text}]
    assert job["pairs"] == 4


@pytest.mark.parametrize("text", ["007", "1e3", "1.10", "no", "#", "run #2", "a: b", "{v2}", "[a", "*a", "it's"])
def test_text_on_the_command_line_stays_as_typed(plan, text):
    (job,) = plan("05", "", "-p", "experiment", text, "-p", "backbone_experiment", text)
    assert job["experiment"] == job["backbone_experiment"] == text


def test_a_store_has_its_splits_usual_name(plan):
    (building,) = plan("01", "splits: [train, valid]")
    (auditing,) = plan("07", "")
    assert makes(building)[-1] in needs(auditing)


def test_variants_keep_their_names(plan):
    jobs = plan("03", "experiment: 01\nvariants: {007: , 1.10: , 1.1: , 1e3: , null: {experiment: 02}}")
    assert [job["experiment"] for job in jobs] == ["01-007", "01-1.10", "01-1.1", "01-1e3", "02-null"]


def test_null_is_none_and_a_dictionary_adds_to_the_presets(plan):
    arguments = ["-p", "max_detections", "null", "-p", "evidence_model", "null", "-p", "segmentation"]
    (job,) = plan("01", "max_detections: 5\nmasks: null\nsegmentation: {infill: grey}", *arguments, "{candidates: 2}")
    assert [job[name] for name in ("max_detections", "evidence_model", "masks")] == [None, None, None]
    assert job["segmentation"] == {"infill": "grey", "candidates": 2}


@pytest.mark.parametrize(
    ("preset", "arguments", "message"),
    [
        ("steps: many", [], "steps is 'many'"),
        ("", ["-p", "workers", "100000"], "less than or equal to 512"),
        ("experiment: {v2}", [], "quotation marks"),
        ("", ["-p", "experiment", "x" * 300], "1 to 200 bytes"),
        ("# filler\n" * 20_000, [], "limit is 100,000 bytes"),
        (json.dumps({"variants": dict.fromkeys(range(1001))}), [], "limit is 1,000"),
        ("", ["--out", os.fsdecode(b"caf\xe9")], r"output_dir is 'caf\xe9', which is not UTF-8"),
        ("", ["--data", os.fsdecode(b"caf\xe9")], r"data is 'caf\xe9', which is not UTF-8"),
    ],
    ids=range(8),
)
def test_a_wrong_preset_or_argument_is_refused_before_any_job(plan, capsys, preset, arguments, message):
    assert plan("03", preset, *arguments) == []
    assert message in capsys.readouterr().err
