"""Every notebook, executed by papermill at a tiny size, and the checking of its parameters."""

import json
import shutil
from pathlib import Path

import nbformat
import papermill
import pytest

from nbsupport import build_store, load_classifier, open_photos
from nbsupport.cli.jobs import notebook_parameters
from nbsupport.cli.main import main
from nbsupport.plumbing.texts import parse_yaml
from nbsupport.runs import check_parameters, load_experiment, project_path

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
SMALL = {"steps": 9, "recipe_changes": {"size": 32, "batch_size": 16}}
TINY = {
    "00_tour": {"steps": 3},
    "01_segmentation": {"show_detector": False, "evidence_photos": 3},
    "02_recombination_ablations": SMALL
    | {"studies": [], "own_studies": {"position": {"centred": {"eta": 0}, "grey": {"store": {"infill": "grey"}}}}},
    "03_imagenet_training": SMALL | {"seeds": [0, 1]},
    "04_downstream": {"steps": 2},
    "05_llb": {"backbone_steps": 2, "cached_tokens": False, "steps": 2, "arms": ["plain", "foraug"]}
    | {"ablations": ["no_diversity", "second_head"], "sweeps": {"objects": [8]}},
    "06_tsne_and_centroids": {"pairs": 2, "sample_backbone": None},
    "07_bias_studies": {"max_photos": 6, "audit_changes": {"steps": 2, "resamples": 100, "methods": ["grad_cam"]}},
    "08_latent_object_maps": {"galleries": 2, "sample_backbone": None},
    "09_report": {},
    "10_shortcuts": {"max_photos": 18, "size": 32, "draws": 2},
}


@pytest.mark.usefixtures("forked_kernels")
def test_the_demo_runs_every_notebook_at_a_tiny_size(world, tmp_path, monkeypatch, capsys):
    assert list(TINY) == [path.stem for path in NOTEBOOKS]
    (tmp_path / "params").mkdir()
    for name, changes in TINY.items():
        masks = {"masks": str(world / "masks")} if name in ("01_segmentation", "10_shortcuts") else {}
        demo = parse_yaml((ROOT / "params" / "demo" / f"{name}.yaml").read_text(), name)
        (tmp_path / "params" / f"{name}.yaml").write_text(json.dumps(demo | changes | masks))
    monkeypatch.chdir(ROOT)
    out = tmp_path / "it's $out"
    assert main(["run", str(tmp_path / "params"), "--data", str(world / "photos"), "--out", str(out)]) == 0
    results = capsys.readouterr().out.partition("== Results")[2]
    assert "train: 48 cut out" in results and "on 30 validation photos" in results and "foraug" in results
    report = (out / "report" / "tables.md").read_text()
    assert all(f"### {name}" in report for name in ("ablation-position", "training", "downstream", "llb"))
    assert "background_gap" in report and "2 seeds" in report and "not run" in report
    assert "Kept: " in results and "<h1>" in (out / "shortcuts" / "report.html").read_text()
    assert load_classifier(out / "shortcuts" / "model").preprocessing.size == 32
    plain = [load_experiment(out, name)["plain"][0].folder for name in ("ablation-position", "training")]
    assert plain[0] == plain[1]
    for name in list(TINY)[:9]:
        outputs = [
            o for cell in nbformat.read(out / "notebooks" / f"{name}.ipynb", 4).cells for o in cell.get("outputs", [])
        ]
        assert sum("image/png" in output.get("data", {}) for output in outputs) >= 3


@pytest.mark.usefixtures("forked_kernels")
def test_a_missing_stage_names_the_notebook_that_makes_it(tmp_path, capfd):
    assert main(["run", str(ROOT / "params/demo/03_imagenet_training.yaml"), "--out", str(tmp_path)]) == 1
    said = capfd.readouterr().err
    assert "01_segmentation (or build_store) makes one" in said and "without encryption" not in said


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        pytest.param("02_recombination_ablations", [], marks=pytest.mark.slow),
        ("03_imagenet_training", []),
        pytest.param("05_llb", ["-p", "arms", "[foraug]", "-p", "max_photos", "12"], marks=pytest.mark.slow),
    ],
)
@pytest.mark.usefixtures("forked_kernels")
def test_no_notebook_trains_on_a_store_with_old_labels(name, changes, world, tmp_path, capfd):
    photos = shutil.copytree(world / "photos", tmp_path / "photos")
    build_store(open_photos(photos, "train"), tmp_path / "stores" / "train", masks=world / "masks")
    first, second, *_ = sorted((photos / "train").iterdir())
    moved = min(first.iterdir())
    moved.rename(second / f"moved{moved.suffix}")
    preset = ROOT / "params" / "demo" / f"{name}.yaml"
    assert main(["run", str(preset), "--data", str(photos), "--out", str(tmp_path), *changes]) == 1
    assert "older than its photos" in capfd.readouterr().err and not (tmp_path / "runs").exists()


def test_plain_papermill_refuses_an_unknown_parameter(tmp_path):
    with pytest.raises(papermill.PapermillExecutionError, match="'recrods'. Did you mean 'records'"):
        papermill.execute_notebook(ROOT / "notebooks/09_report.ipynb", tmp_path / "o.ipynb", {"recrods": 1})


@pytest.mark.parametrize(
    ("default", "given", "expected"),
    [
        (True, "false", False),
        (0.1, "1e-4", 1e-4),
        ([0], "[1, 2]", [1, 2]),
        ([0], 3, [3]),
        (["a"], "b", ["b"]),
        ({}, "{size: 96}", {"size": 96}),
        ("out", 2024, "2024"),
        (None, "null", None),
        (200, None, None),
        ("held_out", 0.33, "0.33"),
    ],
)
@pytest.mark.filterwarnings("ignore:x is text")
def test_in_a_users_own_notebook_typed_values_mean_what_they_say(default, given, expected):
    namespace = {"In": [f"# Parameters: mine\nx = {default!r}", f"# Parameters\nx = {given!r}"], "x": given}
    check_parameters(namespace)
    assert namespace["x"] == expected and type(namespace["x"]) is type(expected)


def test_paths_mean_the_same_from_the_notebooks_folder(monkeypatch):
    monkeypatch.chdir(ROOT / "notebooks")
    assert project_path("outputs/demo").resolve() == ROOT.resolve() / "outputs/demo"


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_clean_and_papermill_sees_its_parameters(path):
    code = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert code[0].metadata.tags == ["parameters"] and not any(cell.outputs for cell in code)
    assert list(papermill.inspect_notebook(path)) == list(notebook_parameters(path))
