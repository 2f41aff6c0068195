"""``--slurm`` with a stand-in for sbatch that keeps the scripts, and ``nbsupport fetch``."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from test_sweeps import params, started  # noqa: F401

from nbsupport.cli.fetch import loaders_for
from nbsupport.cli.jobs import plan_jobs
from nbsupport.cli.main import main

ROOT = Path(__file__).parents[2]
TOOLS = {
    "sbatch": 'grep -q partition=none "$1" && { echo invalid partition >&2; exit 1; }\n'
    'n=$(ls "$QUEUE" | wc -l); cp "$1" "$QUEUE/$((n + 1))"; echo "Submitted batch job $((n + 1))"',
    "scontrol": 'echo "$@" > "$QUEUE/../scontrol.log"',
    "srun": "exit 1",
}


@pytest.fixture
def queue(tmp_path, monkeypatch):
    for folder in ("bin", "queue"):
        (tmp_path / folder).mkdir()
    for name, script in TOOLS.items():
        (tool := tmp_path / "bin" / name).write_text(f"#!/bin/bash\n{script}\n")
        tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("QUEUE", str(tmp_path / "queue"))
    return tmp_path / "queue"


def options(script):
    return dict(re.findall(r"#SBATCH --([\w-]+)=?(.*)", script.read_text()))


def start(script):
    job = {"SLURM_JOB_ID": script.name, "SLURM_PROCID": "0", "SLURM_NTASKS": "1"}
    return subprocess.Popen(["bash", script], env=os.environ | job)


def test_each_job_asks_for_what_it_can_use_and_waits_for_what_it_reads(queue, tmp_path):
    files = [str(ROOT / "params/cpu" / name) for name in ("01_segmentation.yaml", "03_imagenet_training.yaml")]
    files += [str(ROOT / "params/cpu" / name) for name in ("07_bias_studies.yaml", "09_report.yaml")]
    slurm = ["partition=a b", "gpus-per-node=h100:4", "nodes=2", "parts=3", "time=90"]
    assert main(["run", *files, "--out", str(tmp_path / "it's $out"), "--slurm", *slurm]) == 0
    parts, whole, cnn, vit, _, audit, report = (options(queue / str(number)) for number in range(1, 8))
    assert parts["array"].startswith("0-2") and "dependency" not in parts
    assert whole["dependency"] == "afterany:1,singleton" and vit["dependency"] == "afterok:2,singleton"
    assert audit["dependency"] == "afterok:2,afterok:4,singleton" and report["dependency"].count("afterany") == 5
    assert vit["kill-on-invalid-dep"] == audit["kill-on-invalid-dep"] == "yes"
    assert [job["nodes"] for job in (whole, cnn, audit)] == ["1", "2", "1"] and "gpus-per-node" not in report
    assert (cnn["gpus-per-node"], cnn["time"], cnn["partition"]) == ("h100:4", "90", "'a b'")


@pytest.mark.parametrize(("arms", "waits"), [("[plain]", "singleton"), ("[plain, foraug]", "afterok:1,singleton")])
def test_llb_waits_for_segmentation_only_with_the_foraug_arm(queue, tmp_path, arms, waits):
    names = ("01_segmentation", "05_llb", "06_tsne_and_centroids", "08_latent_object_maps")
    files = [str(ROOT / "params/demo" / f"{name}.yaml") for name in names]
    assert main(["run", *files, "-p", "arms", arms, "--out", str(tmp_path / "out"), "--slurm"]) == 0
    llb, centroids, object_maps = (options(queue / number)["dependency"] for number in "234")
    assert (llb, centroids) == (waits, "afterok:2,singleton")
    assert object_maps == "afterok:1,afterok:2,singleton"  # it scores its objects against the store's masks


def test_a_job_is_requeued_at_its_time_limit(queue, params):  # noqa: F811
    params("epochs: 2")
    Path("hold").touch()
    assert main(["run", "params", "--slurm"]) == 0
    with start(queue / "1") as job:
        while not Path("log").exists() and job.poll() is None:
            time.sleep(0.1)
        job.send_signal(signal.SIGUSR2)
        assert job.wait() != 0
    assert Path("scontrol.log").read_text() == "requeue 1\n"
    Path("hold").unlink()
    assert start(queue / "1").wait() == 0 and len(started()) == 2


@pytest.mark.slow
def test_a_forced_job_keeps_the_time_of_its_command_when_it_is_requeued(queue, params):  # noqa: F811
    params("epochs: 2")
    notebook = nbformat.read("notebooks/50_toy.ipynb", 4)
    notebook.cells[-1].source = "print(os.environ['NBSUPPORT_FORCED_AT'], file=open('times', 'a'), flush=True)"
    nbformat.write(notebook, "notebooks/50_toy.ipynb")
    before = time.time()
    assert main(["run", "params", "--force", "--slurm"]) == 0
    submitted = time.time()
    assert [start(queue / "1").wait() for _ in range(2)] == [0, 0]
    first, second = map(float, Path("times").read_text().split())
    assert before <= first == second <= submitted


@pytest.mark.parametrize(("option", "message"), [("partition=none", "invalid partition"), ("time=1:00", "minutes")])
def test_a_refused_job_says_why(queue, params, capsys, option, message):  # noqa: F811
    params("epochs: 2")
    assert main(["run", "params", "--slurm", option]) == 1
    assert message in capsys.readouterr().err


def test_fetch_knows_each_presets_weights():
    def names(*files, **changes):
        jobs = plan_jobs([ROOT / "params" / file for file in files], changes=changes)
        return set(loaders_for(jobs))

    assert names("paper/03_imagenet_training.yaml") == set()
    assert names("demo/03_imagenet_training.yaml", model="resnet18", pretrained=True) == {"resnet18"}
    cutting = {"google/owlvit-base-patch32", "facebook/sam2.1-hiera-tiny"}
    classifying = {"resnet18.a1_in1k", "vit_small_patch16_224.augreg_in21k_ft_in1k"}
    for_backgrounds = {"vit_small_patch14_reg4_dinov2.lvd142m", "google/siglip-base-patch16-224"}
    assert names("demo") == cutting | classifying | for_backgrounds
    assert {"lama", "stabilityai/stable-diffusion-xl-base-1.0", "IDEA-Research/grounding-dino-tiny"} <= names(
        "paper/01_segmentation.yaml", "paper/02_recombination_ablations.tiny.yaml"
    )


def test_fetch_goes_on_past_weights_that_cannot_be_had(tmp_path, capsys):
    models = f"{{a: {tmp_path}/a.safetensors, b: {tmp_path}/b.safetensors}}"
    assert main(["fetch", str(ROOT / "params/demo/07_bias_studies.yaml"), "-p", "models", models]) == 1
    assert re.search("2 of 3 could not be fetched.*a.safetensors.*b.safetensors", capsys.readouterr().err, re.S)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs Triton and /proc")
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["gpu.py", "--tiny"], "x_synthetic"),
        (["gpu_stages.py", "--tiny"], "An LLB step"),
        (["large_store.py", "13000"], "100% of the epoch"),
        (["many_shards.py", "200"], "closes 200 shards"),
    ],
)
def test_the_cluster_benchmarks_run(arguments, expected):
    assert expected in subprocess.check_output([sys.executable, *arguments], cwd=ROOT / "benchmarks", text=True)
