"""What a GPU node may lack or be slow at, as far as a machine without a GPU can show it."""

import sysconfig
from datetime import timedelta

import pytest
import torch
from torch.distributed.run import config_from_args, parse_args

from nbsupport import InputError, Recombination
from nbsupport.plumbing import ranks
from nbsupport.plumbing.devices import pick_device, require_compiler
from nbsupport.train import Execution, get_recipe, new_classifier, train_classifier

CUDA = torch.device("cuda")


@pytest.fixture
def old_driver(monkeypatch):
    def fail():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12040). Please update it.")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", fail)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    for name in ("SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(("name", "value"), [("GPUS_ON_NODE", "4"), ("JOB_GPUS", "0"), ("STEP_GPUS", "2,3")])
def test_a_job_with_gpus_does_not_fall_back_on_the_cpu(old_driver, monkeypatch, name, value):
    monkeypatch.setenv(f"SLURM_{name}", value)
    with pytest.raises(InputError, match=r"has GPUs.*too old \(found version 12040\).*580.*pip install torch=="):
        pick_device()
    assert pick_device("cpu").type == "cpu"
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(InputError, match="built without CUDA.*pip install torch=="):
        pick_device()


def test_a_job_without_gpus_takes_the_cpu_unless_cuda_is_named(old_driver, monkeypatch):
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "0")
    assert pick_device().type != "cuda"
    with pytest.raises(InputError, match="not available here.*too old"):
        pick_device("cuda:1")


def test_a_run_that_would_compile_is_refused_before_its_first_step(world_store, world_val, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    recipe = get_recipe("small", epochs=2, size=32, batch_size=16)
    model = new_classifier("small_cnn", world_store.classes, recipe)
    how = Execution(device="cpu", compile=True)
    with pytest.raises(InputError, match="needs a C.. compiler.*no-such-compiler.*compile_model"):
        train_classifier(model, world_store, world_val, Recombination(), recipe, tmp_path / "run", execution=how)


def test_triton_needs_a_c_compiler_and_pythons_headers(tmp_path, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sysconfig, "get_path", lambda name: tmp_path)
    with pytest.raises(InputError, match="no gcc or clang"):
        require_compiler(CUDA, "It", "go without")
    (tmp_path / "clang").touch(0o755)
    with pytest.raises(InputError, match="Python.h"):
        require_compiler(CUDA, "It", "go without")
    (tmp_path / "Python.h").touch()
    require_compiler(CUDA, "It", "go without")


def test_ranks_wait_for_a_node_that_copies_imagenet(monkeypatch):
    asked = {}
    monkeypatch.setattr(ranks.dist, "init_process_group", lambda backend, **how: asked.update(how))
    monkeypatch.setattr(ranks, "_GROUP", {})
    ranks.join(CUDA)
    assert asked["timeout"] > timedelta(seconds=145e9 / 20e6)  # at 20 MB a second


def test_torchrun_waits_for_a_node_that_starts_late(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_NUM_NODES", "2")
    command = ranks._torchrun(torch.device("cpu"), 1, 2)
    its_own = command[command.index("torch.distributed.run") + 1 :]
    config, _, _ = config_from_args(parse_args([*its_own, "script.py"]))
    assert int(config.rdzv_configs["read_timeout"]) >= 600


def test_the_notebook_gives_its_cached_memory_back_before_the_ranks_start(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "empty_cache", (tmp_path / "emptied").touch)
    monkeypatch.setattr(ranks, "_torchrun", lambda *_: ["sh", "-c", 'mv "$0/emptied" "$0/seen"', str(tmp_path)])
    ranks.launch(print, CUDA, tmp_path, 2)
    assert (tmp_path / "seen").exists()
