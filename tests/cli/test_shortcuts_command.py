"""``nbsupport shortcuts``, from any folder."""

import pytest
from bs4 import BeautifulSoup

from nbsupport import load_classifier
from nbsupport.cli import shortcuts
from nbsupport.cli.main import main


def test_the_flags_become_the_shipped_notebooks_parameters(tmp_path, monkeypatch, capsys):
    jobs = []
    monkeypatch.setattr(shortcuts, "run_jobs", jobs.extend)
    monkeypatch.chdir(tmp_path)
    assert main(["shortcuts", "007", "--out", "my out", "--object", "bird: a {duck}", "-p", "draws", "2"]) == 0
    assert jobs[0].parameters == {"data": "007", "object": "bird: a {duck}", "draws": 2, "output_dir": "my out"}
    assert jobs[0].notebook.name == "10_shortcuts.ipynb"
    assert main(["shortcuts", "photos", "--out", "out", "-p", "drafs", "2"]) == 1
    assert "Did you mean 'draws'" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("method", ["head", "finetune"])
def test_the_planted_shortcut_is_named_and_the_other_model_is_kept(method, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command = ["shortcuts", "synthetic", "--out", "out", "--model", "resnet18.a1_in1k", "--method", method]
    command += ["-p", "size", "64", "-p", "max_photos", "240"]
    assert main(command) == 0
    printed = capsys.readouterr().out
    assert printed.index("This will take about") < printed.index("Store train")
    assert "The ForAug model is kept" in printed
    page = BeautifulSoup((tmp_path / "out" / "report.html").read_text(), "html.parser")
    assert page.select_one(".shortcut").text.startswith("plain takes a shortcut")
    kept, of_foraug = (load_classifier(tmp_path / "out" / name) for name in ("model", "models/ForAug"))
    assert kept.identity_parts() == of_foraug.identity_parts()
    assert main(command) == 0 and "done before" in capsys.readouterr().out
