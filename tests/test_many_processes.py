"""Several processes give what one gives. They use gloo on the CPU, or NCCL where there are two GPUs."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close
from vits import BRANCH, tiny_vit

from nbsupport import InputError, Recombination, open_photos
from nbsupport.llb import get_branches
from nbsupport.plumbing import ranks
from nbsupport.plumbing.ranks import launch
from nbsupport.train import Execution, get_recipe, new_branches, new_classifier, train_classifier, train_llb

pytestmark = pytest.mark.gpu
DEVICE = "cuda" if torch.cuda.device_count() > 1 else "cpu"
# Starts the command once per node, all on this machine, and hands its standard input on as srun does.
SRUN = """#!/bin/bash
while [[ $1 == -* ]]; do [[ $1 == --nodes=* ]] && nodes=${1#*=}; shift; done
for ((node = 0; node < nodes; node++)); do "$@" <&0 & started+=($!); done
for each in "${started[@]}"; do wait $each || exit; done
"""


@pytest.fixture(autouse=True)
def without_tf32(monkeypatch):
    """By default cuDNN convolves float32 with ten bits of precision, which is far outside these tolerances."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")  # for the processes that are launched


@pytest.fixture
def odd(world_val):
    return world_val.subset(range(29))


@pytest.fixture
def train(world_store, odd, tmp_path):
    """The model logs each sample that is trained on."""

    def train(folder, model="small_vit", on_epoch=None, **execution):
        recipe = get_recipe("small", epochs=3, size=32, batch_size=16, epsilon=1e-3, clip_norm=1)
        start, log = new_classifier(model, world_store.classes, recipe), tmp_path / f"{folder}.log"

        def note(module, inputs):
            with log.open("a") as file:
                for image in inputs[0] if module.network.training else ():
                    file.write(f"{(255 * image).round().long().sum()}\n")

        start.register_forward_pre_hook(note)
        how = Execution(device=DEVICE, precision="float32", **execution)
        arguments = start, world_store, odd, Recombination(), recipe, tmp_path / folder
        return train_classifier(*arguments, execution=how, on_epoch=on_epoch), sorted(log.read_text().split())

    return train


def assert_alike(one, many, file="model.safetensors"):
    assert_close(load_file(many.folder / file), load_file(one.folder / file), atol=2e-5, rtol=0)
    assert many.history.loss.tolist() == pytest.approx(one.history.loss.tolist(), abs=1e-4)
    assert many.history.accuracy.tolist() == one.history.accuracy.tolist() and set(many.history.evaluated) == {29}
    assert many.environments[0]["processes"] == 2 and not list(many.folder.glob(".launch*"))


def test_two_processes_train_as_one(train):
    shown = []
    one, seen = train("one")
    two, seen_by_two = train(
        "two", on_epoch=lambda run: shown.append(len(run.epochs)), processes=2, device_batch_size=4
    )
    assert_alike(one, two)
    assert seen == seen_by_two and len(seen) == 3 * 48 and shown[-1] == 3


@pytest.mark.skipif(DEVICE == "cuda", reason="both nodes would take the first GPU")
@pytest.mark.slow
def test_two_nodes_train_as_one_process(train, tmp_path, monkeypatch):
    (srun := tmp_path / "srun").write_text(SRUN)
    srun.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_JOB_NUM_NODES", "2")
    (one, seen), (two, seen_by_two) = train("one"), train("two", nodes=2, local_disk=tmp_path / "disk")
    assert_alike(one, two)
    assert seen == seen_by_two and list(tmp_path.glob("disk/*/shards/*.arrow"))


@pytest.mark.parametrize(
    ("execution", "message"), [({"processes": 3}, "multiple of 3"), ({"nodes": 2}, "no SLURM job")]
)
def test_what_cannot_be_shared_is_refused(train, monkeypatch, execution, message):
    monkeypatch.delenv("SLURM_JOB_NUM_NODES", raising=False)
    with pytest.raises(InputError, match=message):
        train("run", **execution)


@pytest.mark.slow
def test_two_processes_extract_tokens_and_train_branches_as_one(world, odd, tmp_path):
    photos, runs = open_photos(world / "photos"), []
    branches = get_branches(["no_disconnection", "with_positions"], **BRANCH, entropy_group=8)
    recipe = get_recipe("llb_small", epochs=2, batch_size=16, epsilon=1e-3)
    for processes in (1, 2):
        how = {"cached_tokens": True, "alpha": "held_out", "held_out": photos.held_out(0.2)}
        how["execution"] = Execution(device=DEVICE, precision="float32", processes=processes)
        models = new_branches(tiny_vit(photos.classes), branches)
        runs.append(train_llb(models, photos, odd, recipe, tmp_path / str(processes) / "run", **how))
    assert_alike(*runs)
    assert_alike(*runs, "branch-no_disconnection.safetensors")
    assert runs[0].epochs[-1]["llb/alpha"] == runs[1].epochs[-1]["llb/alpha"] and not list(
        tmp_path.glob("*/cache/*/parts")
    )


def gone(folder):
    """Whether every process that was started for this folder ends within some seconds."""
    ours = [p for p in psutil.process_iter(["cmdline"]) if str(folder) in " ".join(p.info["cmdline"] or ())]
    return all(process.status() == psutil.STATUS_ZOMBIE for process in psutil.wait_procs(ours, timeout=8)[1])


@pytest.mark.parametrize("fate", ["fails", "is killed", "is interrupted"])
def test_the_first_cause_is_raised_and_no_process_is_left(tmp_path, capsys, fate):
    def work():
        print("started", flush=True)
        ranks.wait_for_all()
        if ranks.rank() == 1 and fate == "fails":
            raise InputError("the cause")
        if ranks.rank() == 1 and fate == "is killed":
            os.kill(os.getpid(), signal.SIGKILL)
        (tmp_path / "running").touch()
        time.sleep(600 * ranks.rank())
        ranks.wait_for_all()

    def meanwhile():
        if fate == "is interrupted" and (tmp_path / "running").exists():
            raise KeyboardInterrupt

    expected = {"fails": "In process 1: the cause", "is killed": "Process 1 was killed"}.get(fate)
    with pytest.raises(InputError if expected else KeyboardInterrupt, match=expected):
        launch(work, torch.device("cpu"), tmp_path, 2, meanwhile=meanwhile)
    assert gone(tmp_path) and capsys.readouterr().out.count("started") == 1


def test_the_ranks_end_with_a_killed_notebook(tmp_path):
    code = (
        "import pathlib, sys, time, torch; from nbsupport.plumbing.ranks import launch\n"
        "launch(lambda: (print('up', flush=True), time.sleep(600)), torch.device('cpu'), pathlib.Path(sys.argv[1]), 2)"
    )
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], stdout=subprocess.PIPE, text=True) as notebook:
        assert "up\n" in notebook.stdout
        notebook.kill()
    assert gone(tmp_path) and not list(tmp_path.iterdir())
