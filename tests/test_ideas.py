"""The eight ideas of docs/extending.md, each run as a notebook's cell."""

import pickle
import re
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

from nbsupport import InputError, RecombinedDataset, audit, build_store, load_classifier
from nbsupport.train import Execution, train_classifier, train_llb

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text()
SETUP, *EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.S)
CELLS = dict(
    zip(["finder", "infill", "plan", "cutout", "condition", "loss", "network", "branch"], EXAMPLES, strict=True)
)
EDITS = {
    "finder": ("> 120", "> 90"),
    "infill": ("np.mean", "np.median"),
    "plan": ("1.0 * height", "0.8 * height"),
    "cutout": ("-30, 30", "-90, 90"),
    "condition": ("rgba[::-1]", "rgba[:, ::-1]"),
    "loss": ("** 2", "** 3"),
    "network": (".relu()", ".tanh()"),
    "branch": ("return hard +", "return 0.5 * hard +"),
}


class Kernel(dict):
    def run(self, cell):
        exec(compile(cell, "<cell>", "exec"), self)


@pytest.fixture
def kernel(world, tmp_path, monkeypatch):
    (tmp_path / "my").symlink_to(world)
    monkeypatch.chdir(tmp_path)
    kernel = Kernel(__name__="__main__")
    kernel.run(SETUP)
    return kernel


def weights(run):
    return load_file(run.folder / "model.safetensors")


def result(kernel, idea):
    if idea in ("finder", "infill"):
        return kernel["scenes"].fingerprint
    if idea == "condition":
        return kernel["report"].predictions.confidence.tolist()
    return [tensor.tolist() for tensor in weights(kernel["run"]).values()]


def stop(run):
    raise KeyboardInterrupt


@pytest.mark.parametrize("idea", CELLS)
def test_an_idea_is_reused_until_it_is_edited(kernel, idea, capsys):
    cell = CELLS[idea]
    assert len(cell.splitlines()) <= 15
    kernel.run(cell)
    first = result(kernel, idea)
    capsys.readouterr()

    kernel.run(cell)
    assert re.search("Reusing (all|the finished run)|nothing to do", capsys.readouterr().out)
    assert result(kernel, idea) == first

    kernel.run(cell.replace(*EDITS[idea]))
    assert result(kernel, idea) != first


@pytest.mark.parametrize(("idea", "name"), [("network", "Patches"), ("branch", "HardBranch")])
def test_ones_own_class_reloads_and_is_asked_for_by_name(kernel, idea, name):
    kernel.run(CELLS[idea])
    trained, validation = kernel["trained"], kernel["validation"]
    images = torch.stack([trained.preprocessing(photo) for photo, _ in validation]) / 255
    right = trained(images).argmax(1) == torch.tensor(validation.labels)
    assert right.float().mean().item() == pytest.approx(kernel["run"].accuracy)
    with pytest.raises(InputError, match=f"your own {name}.*network="):
        load_classifier(kernel["run"].folder)


def test_the_ideas_of_a_run_resume_in_two_processes_with_workers(kernel):
    for idea in ("plan", "cutout", "loss", "network"):
        kernel.run(CELLS[idea].partition("run = ")[0])
    kernel.run("both = Recombination(edit_plan=on_the_ground, edit_cutout=tilt)")
    arguments = [kernel[name] for name in ("model", "store", "validation", "both", "recipe")]
    train = partial(train_classifier, *arguments, loss=kernel["focal"])
    with pytest.raises(KeyboardInterrupt):
        train("shared", on_epoch=stop)
    resumed = train("shared", execution=Execution(device="cpu", processes=2, workers=1))
    assert [(start["first_step"], start["processes"]) for start in resumed.environments] == [(0, 1), (3, 2)]
    assert_close(weights(resumed), weights(train("alone")), atol=1e-4, rtol=0)


@pytest.mark.slow
def test_a_branch_resumes_in_two_processes_with_workers(kernel):
    kernel.run(CELLS["branch"].partition("run = ")[0].replace("blocks=2", "blocks=2, entropy_group=8"))
    train = partial(train_llb, {"llb": kernel["model"]}, kernel["photos"], kernel["validation"], kernel["recipe"])
    with pytest.raises(KeyboardInterrupt):
        train("shared", on_epoch=stop)
    resumed = train("shared", execution=Execution(device="cpu", processes=2, workers=1))
    assert [(start["first_step"], start["processes"]) for start in resumed.environments] == [(0, 1), (3, 2)]
    assert resumed.history.loss.tolist() == pytest.approx(train("alone").history.loss.tolist(), abs=1e-3)


@pytest.mark.slow
def test_parts_and_processes_fill_one_store_with_a_finder_and_an_infill(kernel):
    for idea in ("finder", "infill"):
        kernel.run(CELLS[idea].partition("scenes = ")[0])
    build = partial(build_store, kernel["photos"], masks=kernel["find"], infill=kernel["paint"], device="cpu")
    with pytest.warns(UserWarning, match="unfinished: 16 of 48"):
        assert len(build("shared", part="3/3")) == 16
        assert len(build("shared", part="1 of 3", processes=2)) == 32
    assert build("shared", part="2/3").fingerprint == build("alone").fingerprint
    assert len(list(Path("shared/shards").iterdir())) == 4


@pytest.mark.slow
def test_two_processes_with_workers_audit_a_condition_as_one(kernel):
    kernel.run(CELLS["condition"].partition("report = ")[0])
    arguments = kernel["start"], kernel["validation_store"], ["background", "focus"]
    measure = partial(audit, *arguments, conditions=kernel["conditions"], max_photos=19, steps=2, resamples=100)
    one, two = measure(device="cpu"), measure(device="cpu", processes=2, workers=1)
    pd.testing.assert_frame_equal(one.predictions, two.predictions, atol=1e-4)
    pd.testing.assert_frame_equal(one.focus, two.focus, atol=1e-3)


def test_a_cells_functions_reach_a_spawned_worker(kernel):
    """Such a worker gets the data set by plain pickle, and cannot import the notebook."""
    kernel.run(CELLS["cutout"].partition("run = ")[0])
    data = RecombinedDataset(kernel["store"], kernel["tilted"], size=32)
    assert torch.equal(pickle.loads(pickle.dumps(data))[3][0], data[3][0])


def test_the_gpu_renderer_says_that_it_cannot_change_a_cutout(kernel):
    kernel.run(CELLS["cutout"].partition("run = ")[0])
    arguments = [kernel[name] for name in ("start", "store", "validation", "tilted", "recipe")]
    with pytest.warns(UserWarning, match="cannot run edit_cutout, so this run uses the CPU's"):
        run = train_classifier(*arguments, "run", execution=Execution(renderer="gpu"))
    assert run.environments[0]["renderer"] == "cpu"
