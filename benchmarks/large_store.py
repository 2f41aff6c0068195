"""A store of ImageNet's length, with tiny scenes, against one a tenth as long. It reads /proc, so it needs Linux.

    python benchmarks/large_store.py [SCENES]

The two take turns at the sample rate, and the median round counts. Then two workers load an epoch of the large one.
"""

import hashlib
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import torch
from torch.utils.data import DataLoader

from nbsupport import Recombination, RecombinedDataset, SceneStore
from nbsupport.store.files import write_manifest, write_shard
from nbsupport.store.rows import SCHEMA, Separation, encode_row

ROWS_PER_SHARD = 2048  # about as many as a shard of real photos has
OPEN = (
    "import sys, time; from nbsupport import SceneStore as S; t = time.time(); S(sys.argv[1]); print(time.time() - t)"
)


def generate(path: Path, scenes: int) -> None:
    random, mask = np.random.default_rng(0), np.pad(np.ones((12, 12), bool), 6)
    pictures = [np.full((24, 24, 3), colour, np.uint8) for colour in random.integers(256, size=(ROWS_PER_SHARD, 3))]
    rows = [encode_row("", "", picture, Separation(mask, 255 - picture), 85) for picture in pictures]
    template, classes = pa.Table.from_pylist(rows, SCHEMA), [f"n{label:08}" for label in range(1000)]
    for first in range(0, scenes, ROWS_PER_SHARD):
        numbers = range(first, min(first + ROWS_PER_SHARD, scenes))
        names = [classes[1000 * number // scenes] for number in numbers]
        keys = [f"{name}/{name}_{number:07}.JPEG" for name, number in zip(names, numbers, strict=True)]
        own = {"key": keys, "class": names, "digest": [hashlib.md5(key.encode()).digest() for key in keys]}
        columns = {name: own.get(name, template[name][: len(keys)]) for name in SCHEMA.names}
        write_shard(path, pa.table(columns, SCHEMA))
    about = {"classes": classes, "split": "train", "photos": scenes, "settings": {}, "unreadable": {}, "removed": []}
    write_manifest(path, about)


def private_megabytes(process: psutil.Process) -> float:
    """What the process has written. The store's mapped pages are clean, and shared with every other reader."""
    summary = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
    return int(re.findall(r"Private_Dirty: +(\d+)", summary)[0]) / 1000


def main(scenes: int, scratch: Path) -> None:
    torch.set_num_threads(1)
    datasets = {}
    for count in (scenes // 10, scenes):
        generate(path := scratch / str(count), count)
        first, later = (float(subprocess.check_output([sys.executable, "-c", OPEN, path])) for _ in range(2))
        print(f"{count:,} scenes open in {later:.2f} s; the first time, which builds the index, in {first:.1f} s")
        datasets[count] = RecombinedDataset(SceneStore(path), Recombination(originals=0), size=24)
    rates: dict[int, list[float]] = {count: [] for count in datasets}
    for turn in range(15):
        for count, data in datasets.items():
            indices, started = np.random.default_rng(turn).integers(count, size=scenes // 640), time.perf_counter()
            for index in indices:
                data[index]
            rates[count].append(len(indices) / (time.perf_counter() - started))
    ratio = statistics.median(large / small for small, large in zip(*rates.values(), strict=True))
    print(
        *(f"{statistics.median(rates[count]):,.0f}" for count in rates), sep=" and ", end=f" samples/s: {ratio:.2f}x\n"
    )
    loader = DataLoader(datasets[scenes], 256, shuffle=True, num_workers=2, persistent_workers=True)
    marks = {round(share * len(loader)): share for share in (0.02, 0.25, 0.5, 0.75, 1)}
    for done, _ in enumerate(loader, 1):
        if done in marks:
            most = max(map(private_megabytes, psutil.Process().children()))
            print(f"Private memory of a worker after {marks[done]:.0%} of the epoch: {most:.0f} MB", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(int(sys.argv[1]) if sys.argv[1:] else 1_281_167, Path(folder))
