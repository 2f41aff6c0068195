"""The benchmark of LLB's gain compares like with like, on photos that neither trained nor chose alpha."""

import re
import runpy
import shutil
from pathlib import Path

import pytest
import torch
from vits import tiny_vit

from nbsupport import LLB
from nbsupport.models.checkpoints import save_model


@pytest.fixture(scope="module")
def benchmark():
    return runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "llb_gain.py"))


def test_the_second_head_is_as_large_as_the_branch(benchmark):
    models = [
        LLB(tiny_vit(), objects=12, blocks=2),
        LLB(tiny_vit(), branch=benchmark["SecondHead"], objects=12, blocks=2),
    ]
    branch, head = (sum(weight.numel() for weight in model.branch.parameters()) for model in models)
    assert head == pytest.approx(branch, rel=0.01)


def test_the_table_is_of_photos_that_were_kept_apart(benchmark, world, tmp_path):
    folder = shutil.copytree(world / "photos", tmp_path / "photos")
    with pytest.raises(SystemExit, match="the same names"):
        benchmark["split_photos"](folder, shots=3)
    for path in list(folder.glob("val/*/*")):
        path.rename(path.with_stem(f"val-{path.stem}"))
    train, held_out, test = benchmark["split_photos"](folder, shots=3)
    assert [len(train), len(test)] == [18, 30] and not set(train.keys) & set(test.keys) and held_out.split == "val"

    backbone = tiny_vit(train.classes)
    save_model(backbone, tmp_path / "vit")
    command = [str(folder), "--shots", "3", "--seeds", "0", "--out", str(tmp_path / "out")]
    command += ["--backbone", str(tmp_path / "vit"), "--recipe", '{"epochs": 3, "batch_size": 9}']
    table = benchmark["main"](command).set_index(["arm", "mixing"])

    answers = backbone(torch.stack([backbone.preprocessing(photo) for photo, _ in test]) / 255).argmax(1)
    accuracy = (answers == torch.tensor(test.labels)).float().mean()
    assert table.loc[("backbone", "alone"), "mean"] == f"{100 * accuracy:.1f}"
    gain, low, high = map(float, re.findall(r"[+-][\d.]+", table.loc[("llb", "alpha held out"), "mean: gain"]))
    assert 0 < low < gain < high  # the backbone is random, so LLB has to pass
    assert gain == pytest.approx(float(table.loc[("llb", "alpha held out"), "mean"]) - 100 * accuracy.item(), abs=0.1)
    assert list(table.index.unique("arm")) == ["backbone", "llb", "no_disconnection", "second_head"]
