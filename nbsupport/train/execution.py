"""How a run uses the machine."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from nbsupport.plumbing.checks import BatchSize, Checked, Count, Nodes, NonNegative, Processes, Share, Workers
from nbsupport.plumbing.devices import Precision

_PARAMETERS = (
    *("device", "processes", "nodes", "precision", "workers", "renderer", "host_decoding", "local_disk"),
    *("device_batch_size", "evaluate_every", "tensorboard"),
)


@dataclass(frozen=True, kw_only=True)
class Execution(Checked):
    """These may change when a run resumes."""

    device: str = "auto"
    processes: Processes = 1  # on each node, one per GPU
    nodes: Nodes = 1  # of the SLURM job
    precision: Precision = "auto"
    compile: bool | None = None  # by default on CUDA, for runs long enough to earn back the wait
    workers: Workers | None = None  # of each process
    renderer: Literal["cpu", "hybrid", "gpu"] = "cpu"  # hybrid renders on the CPU, and colours on the device
    host_decoding: Share = 0.5  # with the GPU renderer, the share of samples whose JPEGs the workers decode
    local_disk: Path | None = None  # each node copies the store there first
    device_batch_size: BatchSize = 256  # larger batches are accumulated
    evaluate_every: Count = 1  # epochs; the last is always evaluated
    checkpoint_minutes: NonNegative = 10  # besides the end of each epoch
    tensorboard: bool = False

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> "Execution":
        """Returns the execution that a notebook's parameters describe. Call it with ``globals()``."""
        given = {name: parameters[name] for name in _PARAMETERS if name in parameters}
        return cls(compile=parameters.get("compile_model"), **given)
