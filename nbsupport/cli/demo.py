"""The demo: params/demo, with its cost stated first."""

import re
from pathlib import Path

from nbsupport.cli.jobs import plan_jobs
from nbsupport.cli.run import run_jobs
from nbsupport.photos import locate_data, open_photos

PARAMS = Path("params/demo")
# On two cores of the slower CPU in docs/benchmarks.md.
_SECONDS_PER_PHOTO = 2
_OTHER_MINUTES = 9


def run_demo(data: str | None, out: Path | None, force: bool = False) -> None:
    plan_jobs([PARAMS], data, out)  # a missing or wrong preset or path is named before anything is promised
    if data is None or data == "synthetic":
        print(f"The demo uses a generated world of shapes, and takes about {_OTHER_MINUTES} minutes on two cores.")
        return run_jobs(plan_jobs([PARAMS], data, out, force=force))
    out = out or Path("outputs", "demo-" + re.sub(r"[^\w.-]+", "_", Path(data).resolve().name))
    folder = locate_data(data, out).folder
    present = sum(len(open_photos(folder, split)) for split in ("train", "val"))
    (segmentation,) = plan_jobs([PARAMS / "01_segmentation.yaml"])
    used = min(present, segmentation["max_detections"] or present)
    minutes = used * _SECONDS_PER_PHOTO / 60 + _OTHER_MINUTES
    print(
        f"The demo uses {used:,} of the {present:,} photos in {folder}, and takes about {minutes:.0f} minutes on two "
        "cores. If it is stopped, the same command continues it."
    )
    run_jobs(plan_jobs([PARAMS], data, out, force=force))
