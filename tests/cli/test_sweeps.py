"""``nbsupport run``, on a notebook of a few lines."""

from pathlib import Path

import nbformat
import pytest

from nbsupport import InputError
from nbsupport.cli.jobs import plan_jobs
from nbsupport.cli.main import main

CELLS = [
    '# Parameters: edit them here.\ndata = "photos"\noutput_dir = "out"\nexperiment = "toy"\nepochs = 1\nrate = 0.1\n'
    'fate = "fine"\nseeds = [0]\nchanges = {}\nloud = True',
    "import os\nopen('log', 'a').write(f'{experiment} {epochs} {seeds}\\n')",
    "import time\nif fate == 'dies':\n    os._exit(1)\nwhile os.path.exists('hold'):\n    time.sleep(0.1)",
    "assert fate != 'fails', 'out of luck'",
    "print('score', epochs * 10)",
]


@pytest.fixture
def params(tmp_path, monkeypatch):
    """Writes the toy notebook's parameter file, in a project of its own."""
    for folder in ("notebooks", "params", "photos"):
        (tmp_path / folder).mkdir()
    cells = [nbformat.v4.new_code_cell(source) for source in CELLS]
    cells[0].metadata.tags, cells[-1].metadata.tags = ["parameters"], ["result"]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), tmp_path / "notebooks" / "50_toy.ipynb")
    monkeypatch.chdir(tmp_path)

    def write(text, name="50_toy.yaml", encoding="utf-8"):
        Path("params", name).write_bytes(text.encode(encoding))
        return [Path("params")]

    return write


def started():
    return Path("log").read_text().splitlines()


def test_a_sweep_goes_on_past_failures(params, capsys):
    params("seeds: [0, 1]\nvariants:\n  a: {fate: fails}\n  b: {fate: dies}\n  c: {epochs: 2}\n")
    assert main(["run", "params"]) == 1
    printed = capsys.readouterr()
    assert "2 of 3 failed" in printed.err and "score 20" in printed.out
    assert "50_toy.a~unfinished.ipynb stopped in cell [5]. AssertionError: out of luck" in printed.err
    assert "50_toy.b~unfinished.ipynb stopped in cell [4]. Its kernel died" in printed.err
    assert started() == ["toy-a 1 [0, 1]", "toy-b 1 [0, 1]", "toy-c 2 [0, 1]"]


def test_a_dry_run_writes_nothing_and_names_what_is_missing(params, capsys):
    params("data: not/here\nvariants: {a: , b: }")
    assert main(["run", "params", "--dry-run", "--variants", "b"]) == 0
    printed = capsys.readouterr().out
    assert "50_toy.b" in printed and "50_toy.a" not in printed and "needs not/here: missing" in printed
    assert "cost: not stated" in printed
    assert not Path("outputs").exists() and not Path("log").exists()


def test_a_variant_changes_only_what_it_names(params):
    (job,) = plan_jobs(params("changes: {size: 64, crop: simple}\nvariants:\n  big: {changes: {size: 96}}"))
    assert job["changes"] == {"size": 96, "crop": "simple"} and job["experiment"] == "toy-big"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_means_what_was_typed_however_it_was_saved(params, encoding):
    (job,) = plan_jobs(params("data: fotos/café\r\nrate:\xa01e-4\r\nloud: no\r\nseeds: 3\r\n", encoding=encoding))
    assert [job[name] for name in ("data", "rate", "loud", "seeds")] == ["fotos/café", 1e-4, False, [3]]


def test_data_and_out_move_a_preset(params, tmp_path):
    params("data: data/birds\noutput_dir: outputs/paper/birds\nvariants: {a: , b: {data: data/cars}}")
    for name in ("birds", "cars"):
        (tmp_path / "sets" / name).mkdir(parents=True)
    for given in ("sets", "sets/birds"):
        jobs = plan_jobs([Path("params")], given, Path("scratch"))
        assert [Path(job["data"]) for job in jobs] == [Path("sets/birds"), Path("sets/cars")]
    assert jobs[0].out == Path("scratch/birds")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("50_toy.yaml", "epohcs: 1", "50_toy.yaml: Unknown parameter 'epohcs'. Did you mean 'epochs'"),
        ("50_toy.yaml", "variants: {a: {epochs: many}}", "variant a: epochs is 'many'"),
        ("50_toy.yaml", "variants: [a, b]", "give each a name"),
        ("50_toy.yaml", "variants: {../a: }", "names a file"),
        ("50_toy.yaml", "epochs: 1\nepochs: 2", "line 2 as YAML: found duplicate key"),
        ("50_toy.yaml", "epochs: [", "Cannot read"),
        ("50_toy.yaml", "epochs=1", "name: value"),
        ("50_boy.yaml", "epochs: 1", "not named after a notebook"),
    ],
)
def test_a_faulty_file_is_refused_before_any_work(params, name, text, message):
    with pytest.raises(InputError, match=message):
        plan_jobs(params(text, name))
