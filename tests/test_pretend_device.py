"""A tensor that is left on the CPU fails here, without a GPU. The pretend device needs a process of its own."""

import subprocess
import sys
from pathlib import Path

import pytest
import test_notebooks
import torch

from nbsupport.runs import load_experiment

FOLDER = Path(__file__).parent / "pretend_device"

pytestmark = pytest.mark.skipif(torch.accelerator.is_available(), reason="PyTorch takes one accelerator at a time")


def run_cases(tmp_path, *arguments):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "--basetemp", tmp_path]
    done = subprocess.run([*command, *arguments], cwd=FOLDER, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_training_llb_segmentation_and_audits(tmp_path):
    run_cases(tmp_path, "cases.py", "-m", "not slow")


@pytest.mark.slow
def test_more_recipes_models_and_back_ends(tmp_path):
    run_cases(tmp_path, "cases.py", "slow_cases.py", "-m", "slow")


@pytest.mark.slow
def test_every_notebook(world, tmp_path, monkeypatch, capsys):
    startup = tmp_path / "ipython/profile_default/startup"
    startup.mkdir(parents=True)
    (startup / "pretend_device.py").write_text(f"import sys\nsys.path.append({str(FOLDER)!r})\nimport in_the_package\n")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    test_notebooks.test_the_demo_runs_every_notebook_at_a_tiny_size(world, tmp_path, monkeypatch, capsys)
    (experiments,) = tmp_path.glob("*/experiments")
    assert load_experiment(experiments.parent, "training")["plain"][0].environments[0]["device"] == "pretend"
