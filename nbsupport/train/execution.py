"""How a run uses the machine."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from nbsupport.plumbing.checks import BatchSize, Checked, Count, Nodes, NonNegative, Processes, Share, Workers
from nbsupport.plumbing.devices import Precision


@dataclass(frozen=True, kw_only=True)
class Execution(Checked):
    """These do not decide what a run is, so they may change when it resumes."""

    device: str = "auto"
    processes: Processes = 1  # on each node, one per GPU
    nodes: Nodes = 1  # of the SLURM job
    precision: Precision = "auto"
    compile: bool | None = None  # by default on CUDA, for runs long enough to earn back the wait
    workers: Workers | None = None  # of each process
    renderer: Literal["cpu", "gpu"] = "cpu"
    host_decoding: Share = 0.5  # with the GPU renderer, the share of samples whose JPEGs the workers decode
    local_disk: Path | None = None  # each node copies the store there first
    device_batch_size: BatchSize = 256  # larger batches are accumulated
    evaluate_every: Count = 1  # epochs; the last is always evaluated
    checkpoint_minutes: NonNegative = 10  # besides the end of each epoch
    tensorboard: bool = False
