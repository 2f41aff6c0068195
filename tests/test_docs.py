"""The manual's examples and commands run, its links lead somewhere, and its tables are those of the records.

The examples of docs/extending.md are run by test_ideas.py.
"""

import argparse
import json
import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import nbformat
import pandas as pd
import pytest
import timm
import torch

from nbsupport import Recombination, build_store, open_photos
from nbsupport.cli.main import main
from nbsupport.train import get_recipe, new_classifier, train_classifier

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"```(python|sh)\n(.*?)```", re.S)
WITH_EXAMPLES = [page for page in PAGES if EXAMPLE.search(page.read_text()) and page.name != "extending.md"]

# What needs a download or takes long, and what stands in for it.
STAND_INS = {
    "resnet50.a1_in1k": "outputs/mine/model",
    "google/vit-base-patch16-224": "outputs/mine/vit",
    'preset="careful"': 'masks="my/masks"',
    "--object pet": "--masks my/masks --studies background --size 32 --mean 0.5 --std 0.25",
}


@pytest.fixture(scope="module")
def files_of_the_manual(world, tmp_path_factory):
    """A project with each file that the examples name. Its two classes have eight and five photos each."""
    folder = tmp_path_factory.mktemp("manual")
    assert main(["init", str(folder)]) == 0
    for kind in ("photos", "masks"):
        for split in ("train", "val"):
            for name, shape in zip(["cat", "dog"], sorted((world / kind / split).iterdir()), strict=False):
                shutil.copytree(shape, folder / "my" / kind / split / name)
    shutil.copytree(folder / "my/photos/val/cat", folder / "new/photos")
    shutil.copy(min(folder.glob("new/photos/*")), folder / "cat.jpg")
    torch.manual_seed(0)
    torch.save(timm.create_model("resnet18", num_classes=2).state_dict(), folder / "last.ckpt")

    photos, validation = (open_photos(folder / "my/photos", split) for split in ("train", "val"))
    groups = {"path": [f"val/{key}" for key in validation.keys], "group": ["grass", "indoors"] * 5}
    pd.DataFrame(groups).to_csv(folder / "groups.csv", index=False)

    out = folder / "outputs/mine"
    store = build_store(photos, out / "stores/train", masks=folder / "my/masks")
    build_store(validation, out / "stores/val", masks=folder / "my/masks")
    recipe = get_recipe("small", epochs=1, size=32, batch_size=16)
    for name, architecture in {"model": "resnet10t", "vit": "small_vit"}.items():
        start = new_classifier(architecture, store.classes, recipe)
        run = train_classifier(start, store, validation, Recombination(), recipe, out / "runs" / name)
        shutil.copytree(run.folder, out / name)
    return folder


class Parsed(Exception):
    pass


def parse_only(arguments):
    parse = argparse.ArgumentParser.parse_args

    def parse_and_stop(*given):
        raise Parsed(parse(*given))

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Parsed):
        patch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
        main(arguments)


def run_command(words):
    """Runs a quick command, and checks the arguments of one that would download or train."""
    match words:
        case ["nbsupport", "shortcuts" | "fetch", *_]:
            parse_only(words[1:])
        case ["nbsupport", "run", *_]:
            assert main([*words[1:], "--dry-run"]) == 0
        case ["nbsupport", *arguments]:
            assert main(arguments) in ((3, 4) if "--check" in arguments else (0,))  # five photos clear no model
        case ["papermill", notebook, _, *parameters]:
            assert main(["run", f"params/demo/{Path(notebook).stem}.yaml", *parameters, "--dry-run"]) == 0
        case ["make", *targets]:
            subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, check=True)
        case ["python", script, *_]:
            assert (ROOT / script).is_file()
        case _:
            assert words == ["pip", "install", "."]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, files_of_the_manual, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files_of_the_manual, tmp_path / "project"))
    names = {"__name__": "__main__"}
    for language, example in EXAMPLE.findall(page.read_text()):
        for real, stand_in in STAND_INS.items():
            example = example.replace(real, stand_in)
        if language == "python":
            exec(compile(example, page.name, "exec"), names)
        else:
            for line in example.replace("\\\n", " ").splitlines():
                run_command(shlex.split(line, comments=True))

    if page.name == "models.md":
        assert names["classes"] == names["onnx_classes"] == ["cat", "dog"]
        assert names["onnx_logits"] == pytest.approx(names["logits"].detach().numpy(), abs=0.05)
    if page.name == "llb.md":
        assert names["probabilities"].sum().item() == pytest.approx(1)  # so the model gave log-probabilities
        assert any(weight.grad is not None and weight.grad.any() for weight in names["llb"].branch.parameters())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert (target := page.parent / file if file else page).exists()
        if anchor:
            prose = re.sub(r"```.*?```", "", target.read_text(), flags=re.S)  # a comment in an example is no heading
            titles = re.findall(r"^#+ (.*)", prose, re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_notebooks_presets_and_messages_send_the_reader_to_pages_that_exist():
    sources = [*ROOT.glob("notebooks/*.ipynb"), *ROOT.glob("params/*/*.yaml"), *ROOT.glob("nbsupport/**/*.py")]
    links = [(path.name, page) for path in sources for page in re.findall(r"docs/\w+\.md", path.read_text())]
    assert [(source, page) for source, page in links if not (ROOT / page).exists()] == []


def test_the_results_are_those_of_the_records():
    """The page is generated from a copy without its generated tables, so that none can pass by being left alone."""
    page = (ROOT / "docs/results.md").read_text()
    emptied = re.sub(r"(<!-- table \S+ -->).*?(<!-- end -->)", r"\1\2", page, flags=re.S)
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
