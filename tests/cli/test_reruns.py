"""What a second ``nbsupport run`` reuses, redoes and leaves alone, and Run All in what it executed."""

import os
import shutil
from pathlib import Path

import nbformat
import pytest
from test_sweeps import params, started  # noqa: F401

import nbsupport
from nbsupport import LLB, InputError, load_classifier
from nbsupport.cli.code import unknown_code
from nbsupport.cli.main import main
from nbsupport.cli.signature import signature
from nbsupport.models.checkpoints import save_checkpoint
from nbsupport.runs import Run, check_parameters, copy_records, project_path, save_experiment
from nbsupport.runs.cells import cell_sources
from nbsupport.runs.records import write_record

ROOT = Path(__file__).parents[2]
SOURCE = Path("notebooks/50_toy.ipynb")
EXECUTED = Path("outputs/params/notebooks/50_toy.ipynb")


@pytest.fixture(autouse=True)
def project(params):  # noqa: F811
    params("epochs: 2")


def add_cell(path, source):
    notebook = nbformat.read(path, 4)
    notebook.cells.append(nbformat.v4.new_code_cell(source))
    nbformat.write(notebook, path)


def is_done(capsys, *arguments):
    capsys.readouterr()
    assert main(["run", "params", "--dry-run", *arguments]) == 0
    return "(done)" in capsys.readouterr().out


def finished_run(out):
    run = Run(Path(out, "runs", "a"), settings={}, environments=[], epochs=[{"accuracy": 1}], finished=True)
    write_record(run)
    save_experiment(out, "mine", {"plain": [run]})
    return run


def test_a_photo_replaced_by_one_of_the_same_length_and_time_is_noticed(capsys):
    photo = Path("photos/a.jpg")
    photo.write_text("one")
    Path("photos/loop").symlink_to("..")
    assert main(["run", "params"]) == 0 and is_done(capsys)
    before = photo.stat()
    photo.write_text("two")
    os.utime(photo, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert main(["run", "params"]) == 0 and len(started()) == 2
    assert "Running 50_toy again: inputs.photos changed." in capsys.readouterr().out
    photo.chmod(0o600)  # as when it is made readable
    assert not is_done(capsys)


def test_a_file_that_any_parameter_names_is_an_input(capsys):
    Path("labels.json").write_text("[1]")
    arguments = ["-p", "changes", "{labels: labels.json}"]
    assert main(["run", "params", *arguments]) == 0 and is_done(capsys, *arguments)
    Path("labels.json").write_text("[2]")
    assert not is_done(capsys, *arguments)


@pytest.mark.parametrize("name", ["model.safetensors", "branches/llb.safetensors", "objects_8.safetensors"])
def test_an_experiment_changes_with_each_file_of_weights(name):
    weights = finished_run("out").folder / name
    weights.parent.mkdir(exist_ok=True)
    weights.write_text("weights")
    before = signature(Path("out/experiments/mine.json"))
    weights.unlink()
    assert signature(Path("out/experiments/mine.json")) != before


def test_an_experiment_changes_with_the_backbone_that_its_branch_points_to_and_with_no_other():
    vit = load_classifier("vit_tiny_patch16_224", pretrained=False, size=32, depth=2)
    used, other = Path("out/runs/head-1/model.safetensors"), Path("out/runs/head-2/model.safetensors")
    save_checkpoint(vit, used, {})
    branch = LLB(load_classifier(used), objects=4, blocks=1, entry_blocks=0)
    save_checkpoint(branch, finished_run("out").folder / "model.safetensors", {})
    before = signature(Path("out/experiments/mine.json"))
    save_checkpoint(vit, other, {})
    assert signature(Path("out/experiments/mine.json")) == before
    used.unlink()
    assert signature(Path("out/experiments/mine.json")) != before


def test_a_change_to_the_package_runs_a_job_again(monkeypatch, capsys):
    copy = shutil.copytree(Path(nbsupport.__file__).parent, Path("copy"))
    assert main(["run", "params"]) == 0
    monkeypatch.setattr("nbsupport.cli.code._PACKAGE", copy)
    assert is_done(capsys)
    (copy / "train" / "loop.py").write_text("# corrected")
    assert not is_done(capsys)


def test_a_notebook_that_imports_a_module_of_the_users_is_not_reused(capsys):
    add_cell(SOURCE, "import mine\nprint('the answer is', mine.ANSWER)")
    for answer in ("1", "22"):
        Path("mine.py").write_text(f"ANSWER = {answer}")
        assert main(["run", "params"]) == 0
    printed = capsys.readouterr().out
    assert "the answer is 22" in printed and "changes cannot be seen (import mine)" in printed


def test_a_notebook_whose_cell_reads_a_file_is_not_reused(capsys):
    add_cell(SOURCE, "def radius():\n    return open('radius.txt').read()\nprint('the radius is', radius())")
    for radius in ("8", "16"):
        Path("radius.txt").write_text(radius)
        assert main(["run", "params"]) == 0
    printed = capsys.readouterr().out
    assert "the radius is 16" in printed and "reads files with open" in printed


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_shipped_notebook_can_be_reused(path):
    cells = cell_sources(path, kind="code")
    assert unknown_code(cells) is None
    assert unknown_code([*cells, "%run mine.py"]) == "%run"


def test_force_runs_a_done_job_again_and_a_failure_keeps_the_earlier_notebook(capsys):
    notebook = nbformat.read(SOURCE, 4)
    notebook.cells[0].source += "\nforce = False"
    notebook.cells[-1].source = "assert not os.path.exists('broken')\nprint('force is', force)"
    nbformat.write(notebook, SOURCE)
    assert main(["run", "params"]) == 0
    earlier = EXECUTED.read_bytes()

    Path("broken").touch()
    assert main(["run", "params", "--force"]) == 1
    failed = EXECUTED.with_name("50_toy~unfinished.ipynb")
    assert f"{failed} stopped in cell" in capsys.readouterr().err
    assert "AssertionError" in failed.read_text() and EXECUTED.read_bytes() == earlier

    Path("broken").unlink()
    assert main(["run", "params", "-p", "force", "true"]) == 0
    assert "force is True" in capsys.readouterr().out
    assert list(EXECUTED.parent.iterdir()) == [EXECUTED] and is_done(capsys)


@pytest.mark.parametrize("way", ["the project", "a linked folder", "another project", "a linked file"])
def test_the_users_notebooks_are_never_replaced(way, capsys):
    before = SOURCE.read_bytes()
    Path("other").mkdir()
    if way == "a linked folder":
        Path("other/notebooks").symlink_to("../notebooks")
    elif way == "another project":
        shutil.copytree("notebooks", "other/notebooks")
    elif way == "a linked file":
        Path("other/notebooks").mkdir()
        Path("other", SOURCE).symlink_to(SOURCE.absolute())
    out = "." if way == "the project" else "other"
    assert main(["run", "params", "--out", out]) == 1
    assert "Choose another output folder" in capsys.readouterr().err
    assert SOURCE.read_bytes() == Path(out, SOURCE).read_bytes() == before and not Path("log").exists()


def test_an_executed_notebook_that_was_edited_is_kept(capsys):
    assert main(["run", "params", "--out", "out{v2}"]) == 0
    executed = Path("out{v2}", SOURCE)
    add_cell(executed, "# my own analysis")
    assert main(["run", "params", "--out", "out{v2}"]) == 0
    kept = executed.with_name("50_toy~kept1.ipynb")
    assert str(kept) in capsys.readouterr().out and "my own analysis" in kept.read_text()
    assert "my own analysis" not in executed.read_text()


def run_all(executed):
    """Returns where the data and the outputs lie, for a kernel that Jupyter starts beside the notebook."""
    first, injected, *_ = (cell.source for cell in nbformat.read(executed, 4).cells)
    os.chdir(executed.parent)
    names = {"In": []}
    for cell in (first, injected) * 2:
        names["In"].append(cell)
        exec(cell, names)
        if cell is injected:
            check_parameters(names)
    return project_path(names["data"]).resolve(), project_path(names["output_dir"]).resolve()


@pytest.mark.parametrize("out", ["outputs/deep/mine", "../{name}-outside", "{project}-absolute", "linked/mine"])
def test_run_all_in_an_executed_notebook_uses_the_same_data_and_outputs(out, tmp_path, tmp_path_factory):
    Path("linked").symlink_to(tmp_path_factory.mktemp("scratch"))
    out = out.format(name=tmp_path.name, project=tmp_path)
    expected = Path("photos").resolve(), Path(out).resolve()
    assert main(["run", "params", "--out", out]) == 0
    assert run_all(expected[1] / SOURCE) == expected

    os.chdir(expected[1] / "notebooks")  # a new notebook beside it, without parameters
    assert (project_path("photos").resolve(), project_path(out).resolve()) == expected
    assert project_path("synthetic") == Path("synthetic")


def test_run_all_in_a_copy_of_the_project_stays_in_the_copy(tmp_path, tmp_path_factory):
    assert main(["run", "params"]) == 0
    copy = shutil.copytree(tmp_path, tmp_path_factory.mktemp("laptop") / "project").resolve()
    assert run_all(copy / EXECUTED) == (copy / "photos", copy / "outputs/params")


def test_copied_records_replace_only_earlier_copies():
    originals = [finished_run(out).folder / "record.json" for out in ("out", "other")]
    before = [path.read_bytes() for path in originals]
    for target in ("out", "other"):
        with pytest.raises(InputError, match="no earlier copy"):
            copy_records("out", target)
    assert [path.read_bytes() for path in originals] == before
    for _ in range(2):
        copy_records("out", "copy")
    assert Run.open("copy/runs/a").accuracy == 1
