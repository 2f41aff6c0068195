"""How long do commands take that only check their parameters, against importing PyTorch and timm?

python benchmarks/start.py
"""

import resource
import statistics
import subprocess
import sys
from pathlib import Path

NBSUPPORT = str(Path(sys.executable).with_name("nbsupport"))
COMMANDS = {  # each with the exit status that it should have
    "import torch, timm": ([sys.executable, "-c", "import torch, timm"], 0),
    "a dry run of params/demo": ([NBSUPPORT, "run", "params/demo", "--dry-run"], 0),
    "a dry run of params/paper": ([NBSUPPORT, "run", "params/paper", "--dry-run"], 0),
    "refusing -p epocs 3": ([NBSUPPORT, "run", "params/demo", "-p", "epocs", "3"], 1),
}


def processor_seconds(command: list[str], status: int) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    finished = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True)
    assert finished.returncode == status, finished.stderr.decode()
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


if __name__ == "__main__":
    rounds = [[processor_seconds(*each) for each in COMMANDS.values()] for _ in range(3)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for name, seconds in zip(COMMANDS, medians, strict=True):
        print(f"{name}: {seconds:.2f} s, {seconds / medians[0]:.2f} of the import")
