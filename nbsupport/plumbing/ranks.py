"""Several processes that share one piece of work: each one's place among them, and how they are started.

Alone, a process is rank 0 of 1. :func:`launch` starts the ranks through torchrun, from a saved copy of the work.
"""

import gc
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from queue import Empty, Queue
from tempfile import TemporaryDirectory
from typing import TypeVar

import cloudpickle
import torch
import torch.distributed as dist
from torch import Tensor

from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import atomic

S = TypeVar("S", bound=Sequence)
_GROUP: dict[str, torch.device] = {}
# NCCL gives up after ten minutes, but a rank may wait longer for a node that copies ImageNet to its own disk.
# A rank that dies does not cost this wait, since torchrun then ends the others.
PATIENCE = timedelta(hours=4)
_MEETING_SECONDS = 900  # nodes that import PyTorch from a shared disk can start minutes apart; torchrun allows one


def rank() -> int:
    """Returns this process's number."""
    return dist.get_rank() if joined() else 0


def world() -> int:
    """Returns how many processes share the work."""
    return dist.get_world_size() if joined() else 1


def joined() -> bool:
    """Returns whether ``launch`` started this process. A user's own process group shares no work of ours."""
    return _GROUP.get("device") is not None


def join(device: torch.device) -> None:
    """Makes this process one of the ranks."""
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
    _GROUP["device"] = device


def share(items: S, part: int | None = None, parts: int | None = None) -> S:
    """Returns one of ``parts`` consecutive slices, by default this rank's. Together they hold each item once."""
    if part is None or parts is None:
        part = rank()
        parts = world()
    start = len(items) * part // parts
    stop = len(items) * (part + 1) // parts
    return items[start:stop]  # type: ignore[return-value]


def total(values: Tensor) -> Tensor:
    """Returns the sum over the ranks. All must ask for it."""
    if not joined():
        return values
    summed = values.to(_GROUP["device"], copy=True)
    dist.all_reduce(summed)
    return summed.to(values.device)


def wait_for_all() -> None:
    """Returns once every rank has called it."""
    total(torch.zeros(1))


def take_first(tensors: Sequence[Tensor]) -> None:
    """Overwrites these with rank 0's."""
    if not joined():
        return
    for tensor in tensors:
        dense = tensor.contiguous()
        dist.broadcast(dense, src=0)
        tensor.copy_(dense)


def launch(
    work: Callable[[], object],
    device: torch.device,
    folder: Path,
    processes: int,
    nodes: int = 1,
    meanwhile: Callable[[], None] = lambda: None,
) -> None:
    """Returns when ``work`` has ended on every rank. It leaves its results on disk; every node must see ``folder``.

    What rank 0 prints is printed here, and ``meanwhile`` is called about once a second.
    """
    command = _torchrun(device, processes, nodes)
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".launch-", dir=folder.absolute(), ignore_cleanup_errors=True) as launch_folder:
        home = Path(launch_folder)
        with atomic(home / "work") as temporary, temporary.open("wb") as file:
            torch.save(work, file, pickle_module=cloudpickle)
        if device.type == "cuda":  # the first rank needs the memory that earlier cells have left in PyTorch's cache
            gc.collect()
            torch.cuda.empty_cache()
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        with (
            (home / "torchrun.log").open("wb") as log,
            subprocess.Popen(
                [*command, "-m", __name__, launch_folder, device.type],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
                errors="replace",
                start_new_session=True,
            ) as child,
        ):
            try:
                _relay(child, meanwhile)
                if child.wait():
                    raise _failure(home)
            finally:
                child.stdin.close()  # type: ignore[union-attr]  # which ends every rank: see _follow_parent
                child.terminate()
                child.wait()


def _torchrun(device: torch.device, processes: int, nodes: int) -> list[str]:
    """Returns the command that starts so many processes on each node."""
    if device.type == "mps" or device.index is not None:
        raise InputError(f"Several processes take the device cuda or cpu, not {device}. See CUDA_VISIBLE_DEVICES.")
    if device.type == "cuda" and processes > torch.cuda.device_count():
        raise InputError(f"processes is {processes}, but this machine shows {torch.cuda.device_count()} GPUs.")
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    if nodes == 1:
        return [*torchrun, "--standalone", "--local-addr=127.0.0.1"]
    given = int(os.environ.get("SLURM_JOB_NUM_NODES", 0))
    if nodes > given:
        raise InputError(f"nodes is {nodes}, but this is no SLURM job with so many ({given}). See docs/training.md.")
    with socket.socket() as probe:
        probe.bind(("", 0))
        meeting = f"{socket.gethostname()}:{probe.getsockname()[1]}"
    srun = ["srun", f"--nodes={nodes}", f"--ntasks={nodes}", "--whole", "--overlap", "--kill-on-bad-exit", "-u"]
    patience = f"--rdzv-conf=read_timeout={_MEETING_SECONDS},join_timeout={_MEETING_SECONDS}"
    return [*srun, *torchrun, f"--nnodes={nodes}", "--rdzv-backend=c10d", f"--rdzv-endpoint={meeting}", patience]


def _relay(child: subprocess.Popen, meanwhile: Callable[[], None]) -> None:
    """Prints the child's lines from this thread, since a notebook shows no other's under the running cell."""
    lines: Queue[str | None] = Queue()

    def read() -> None:
        with suppress(ValueError):  # the pipe is closed after an interrupt
            for line in child.stdout or ():
                lines.put(line)
        lines.put(None)

    threading.Thread(target=read, daemon=True).start()
    while True:
        with suppress(Empty):
            line = lines.get(timeout=1)
            if line is None:
                return
            print(line, end="", flush=True)
        meanwhile()


def _failure(home: Path) -> Exception:
    """Returns the error that came first. When one rank fails, the others fail after it, for having lost it."""
    log = (home / "torchrun.log").read_text(errors="replace")
    if killed := re.search(r"failed \(exitcode: -9\) local_rank: (\d+)", log):
        return InputError(f"Process {killed[1]} was killed, most often for lack of memory. A rerun continues.")
    errors = sorted(home.glob("error-*.json"))
    if not errors:
        return RuntimeError(f"torchrun failed:\n{log[-3000:]}")
    error = json.loads(errors[0].read_bytes())
    message = f"In process {error['rank']}: {error['text']}"
    return InputError(message) if error["mendable"] else RuntimeError(message)


def _follow_parent(home: Path) -> None:
    """Kills this rank and its loader's workers once the launching process has ended."""
    os.read(0, 1)  # standard input ends when that process does, even by kill -9
    shutil.rmtree(home, ignore_errors=True)
    os.killpg(os.getpid(), signal.SIGKILL)


def be_a_rank(home: Path, kind: str) -> None:
    """Does the work that :func:`launch` has saved in ``home``, and leaves any error there."""
    threading.Thread(target=_follow_parent, args=[home], daemon=True).start()
    number = int(os.environ["RANK"])
    device = torch.device(kind)
    os.dup2(1, 2)  # warnings are relayed too
    if number > 0:
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    try:
        if kind == "cuda":
            device = torch.device(kind, int(os.environ["LOCAL_RANK"]))
            torch.cuda.set_device(device)
        join(device)
        to_this_device = {f"cuda:{index}": str(device) for index in range(64)}
        # Written a moment ago by the launching process, in a folder that only its user can open.
        work = torch.load(home / "work", map_location=to_this_device, weights_only=False)
        work()
    except Exception as error:
        mendable = isinstance(error, InputError)
        report = {"rank": number, "mendable": mendable, "text": str(error) if mendable else traceback.format_exc()}
        with atomic(home / f"error-{time.time_ns()}-{number}.json") as temporary:
            temporary.write_text(json.dumps(report))
        sys.exit(1)
    dist.destroy_process_group()


if __name__ == "__main__":
    from nbsupport.plumbing import ranks  # the work asks that module for its rank, and not this copy of it

    ranks.be_a_rank(Path(sys.argv[1]), sys.argv[2])
