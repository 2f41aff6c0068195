"""``nbsupport shortcuts``, from any folder."""

import json
import resource
import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch
from bs4 import BeautifulSoup

from nbsupport import InputError, load_classifier
from nbsupport.cli import audit
from nbsupport.cli.main import main
from nbsupport.models import save_model
from nbsupport.photos.builtin import make_world


def test_the_flags_become_the_shipped_notebooks_parameters(tmp_path, monkeypatch, capsys):
    jobs = []
    monkeypatch.setattr(audit, "run_jobs", jobs.extend)
    monkeypatch.chdir(tmp_path)
    assert main(["shortcuts", "007", "--out", "my out", "--object", "bird: a {duck}", "-p", "draws", "2"]) == 0
    assert jobs[0].parameters == {"data": "007", "object": "bird: a {duck}", "draws": 2, "output_dir": "my out"}
    assert jobs[0].notebook.name == "10_shortcuts.ipynb"
    assert main(["shortcuts", "photos", "--out", "out", "-p", "drafs", "2"]) == 1
    assert "Did you mean 'draws'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("plain", "foraug", "kept", "status"),
    [("shortcut", "none", "ForAug", 0), ("shortcut", "none", "plain", 3), ("none", "undecided", "ForAug", 4)]
    + [("none", "undecided", None, 4), ("undecided", "shortcut", None, 3)],
)
def test_check_gates_on_the_kept_model_or_on_all(tmp_path, monkeypatch, plain, foraug, kept, status):
    monkeypatch.setattr(audit, "run_jobs", list)
    saved = {"models": {"plain": {"verdict": plain}, "ForAug": {"verdict": foraug}}, **({"kept": kept} if kept else {})}
    (tmp_path / "verdict.json").write_text(json.dumps(saved))
    assert main(["shortcuts", "photos", "--out", str(tmp_path), "--check"]) == status
    assert main(["shortcuts", "photos", "--out", str(tmp_path)]) == 0


def result_in(folder):
    files = [*folder.glob("model*/**/*.safetensors"), folder / "report.html", folder / "verdict.json"]
    return {file.relative_to(folder): file.read_bytes() for file in files}


@pytest.mark.usefixtures("forked_kernels")
def test_a_result_is_replaced_whole_and_the_earlier_one_is_kept(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    make_world(tmp_path, train=6, val=3)
    for split in ("photos", "masks"):
        (tmp_path / split / "test" / "disc").mkdir(parents=True)
        next((tmp_path / split).glob("val/disc/0000.*")).rename(tmp_path / split / "test/disc/last.png")
    (tmp_path / "photos/train/ring/0000.jpg").write_bytes(b"")
    save_model(load_classifier("resnet10t", pretrained=False, size=32), tmp_path / "backbone")
    command = ["shortcuts", "photos", "--masks", "masks", "--model", "backbone", "--out", "out"]
    assert main([*command, "--check"]) == 3
    out, first = tmp_path / "out", result_in(tmp_path / "out")
    text = BeautifulSoup((out / "report.html").read_text(), "html.parser").text
    assert all(words in text for words in ("1 left out", "untouched test photos", " ".join(command), "backbone at 32"))

    (out / "model" / ".model.safetensors.0.partial").touch()
    full_disk = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5_000_000, 5_000_000))  # noqa: E731
    command += ["-p", "max_photos", "24"]
    failed = subprocess.run(
        [Path(sys.executable).with_name("nbsupport"), *command], preexec_fn=full_disk, stdout=subprocess.PIPE, text=True
    )
    assert "to fit a head" in failed.stdout  # on other photos
    assert failed.returncode == 1 and result_in(out) == first and not list(out.rglob("*.partial"))

    assert main(command) == 0
    assert "(all steps are done already)" in capsys.readouterr().out
    (earlier,) = (out / "earlier").iterdir()
    assert result_in(earlier) == first != result_in(out)


def test_a_model_that_cannot_be_written_leaves_the_earlier_one(tmp_path, monkeypatch):
    model = load_classifier(timm.create_model("test_resnet", num_classes=2), classes=["a", "b"], size=32, mean=0, std=1)
    folder = save_model(model, tmp_path / "model")
    before = {file: file.read_bytes() for file in folder.iterdir()}
    monkeypatch.setattr("os.fsync", lambda _: (_ for _ in ()).throw(OSError("No space left")))
    with pytest.raises(InputError, match="unchanged"), torch.no_grad():
        save_model(model, folder)
    assert {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()} == before


@pytest.mark.slow
@pytest.mark.parametrize("method", ["head", "finetune"])
def test_the_planted_shortcut_is_named_and_the_other_model_is_kept(method, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command = ["shortcuts", "synthetic", "--out", "out", "--model", "resnet18.a1_in1k", "--method", method]
    command += ["-p", "size", "64", "-p", "max_photos", "240"]
    assert main(command) == 0
    printed = capsys.readouterr().out
    assert printed.index("This will take about") < printed.index("Store train")
    saved = json.loads((tmp_path / "out" / "verdict.json").read_text())
    assert saved["models"]["plain"]["verdict"] == "shortcut" and saved["kept"] == "ForAug"
    kept, of_foraug = (load_classifier(tmp_path / "out" / name) for name in ("model", "models/ForAug"))
    assert kept.identity_parts() == of_foraug.identity_parts()


@pytest.mark.usefixtures("forked_kernels")
def test_a_users_file_is_audited_repaired_and_comes_back_with_its_keys_and_order(world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    classes = sorted((path.name for path in (world / "photos/train").iterdir()), reverse=True)
    theirs = torch.nn.DataParallel(timm.create_model("test_resnet", num_classes=len(classes)))
    torch.save({"epoch": 3, "state_dict": theirs.state_dict()}, "mine.pth")
    command = ["shortcuts", str(world / "photos"), "--masks", str(world / "masks"), "--out", "out"]
    command += ["--model", "mine.pth", "--architecture", "test_resnet", "--classes", *classes]
    command += ["--size", "32", "--mean", "0.5", "--std", "0.25", "-p", "draws", "2", "-p", "max_photos", "24"]
    assert main([*command, "-p", "recipe_changes", "{epochs: 2}"]) == 0

    saved = json.loads(Path("out/verdict.json").read_text())
    assert list(saved["models"]) == ["yours", "ForAug"]
    text = BeautifulSoup(Path("out/report.html").read_text(), "html.parser").text
    assert all(words in text for words in ("taken to be unseen", "repaired.pth", "finetune, head"))
    images = torch.rand(4, 3, 32, 32)
    for name, weights in (("models/yours", theirs.state_dict()), ("model", torch.load("out/repaired.pth"))):
        theirs.load_state_dict(weights, strict=True)
        expected = theirs.eval()((images - 0.5) / 0.25).flip(1)
        torch.testing.assert_close(load_classifier(f"out/{name}")(images), expected, atol=1e-4, rtol=1e-4)
