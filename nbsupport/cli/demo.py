"""The demo: params/demo, with its cost stated first."""

import re
from pathlib import Path

from nbsupport.cli.jobs import plan_jobs
from nbsupport.cli.presets import stated_cost
from nbsupport.cli.run import run_jobs
from nbsupport.photos import locate_data, open_photos

PARAMS = Path("params/demo")


def run_demo(data: str | None, out: Path | None, force: bool = False) -> None:
    plan_jobs([PARAMS], data, out)  # a missing or wrong preset or path is named before anything is promised
    if data is None or data == "synthetic":
        print("The demo uses a generated world of shapes.")
    else:
        out = out or Path("outputs", "demo-" + re.sub(r"[^\w.-]+", "_", Path(data).resolve().name))
        _say_how_many_photos(locate_data(data, out).folder)
    jobs = plan_jobs([PARAMS], data, out, force=force)
    print("If it is stopped, the same command continues it. Its steps take:")
    for job in jobs:
        print(f"  {job.name}: {stated_cost(job.preset)}")
    run_jobs(jobs)


def _say_how_many_photos(folder: Path) -> None:
    present = sum(len(open_photos(folder, split)) for split in ("train", "val"))
    (segmentation,) = plan_jobs([PARAMS / "01_segmentation.yaml"])
    used = min(present, segmentation["max_detections"] or present)
    print(f"The demo uses {used:,} of the {present:,} photos in {folder}.")
