"""What a second ``nbsupport run`` replaces and leaves alone, and Run All in what it executed."""

import os
import shutil
from pathlib import Path

import nbformat
import pytest
from test_sweeps import params  # noqa: F401

from nbsupport import InputError
from nbsupport.cli.main import main
from nbsupport.runs import Run, check_parameters, copy_records, project_path, save_experiment
from nbsupport.runs.records import write_record

SOURCE = Path("notebooks/50_toy.ipynb")
EXECUTED = Path("outputs/params/notebooks/50_toy.ipynb")


@pytest.fixture(autouse=True)
def project(params):  # noqa: F811
    params("epochs: 2")


def add_cell(path, source):
    notebook = nbformat.read(path, 4)
    notebook.cells.append(nbformat.v4.new_code_cell(source))
    nbformat.write(notebook, path)


def finished_run(out):
    run = Run(Path(out, "runs", "a"), settings={}, environments=[], epochs=[{"accuracy": 1}], finished=True)
    write_record(run)
    save_experiment(out, "mine", {"plain": [run]})
    return run


def test_force_reaches_the_notebook_and_a_failure_keeps_the_earlier_notebook(capsys):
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
    assert list(EXECUTED.parent.iterdir()) == [EXECUTED]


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
