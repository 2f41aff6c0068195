"""`nbsupport shortcuts` against that of release 0.1.0: the time, its longest cells, and the kept model's worst group.

    OMP_NUM_THREADS=1 python benchmarks/shortcuts_speed.py PHOTOS OBJECT OUT

``PHOTOS`` has ``train``, ``val``, ``test`` and ``groups.csv``. Both commands get only ``train`` and ``val``, since the
release did not cut out ``test``. ``OUT`` must be new, or steps would be reused.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
from releases import ROOT, unpacked

from nbsupport import load_classifier, open_photos
from nbsupport.measure import group_table, read_groups

RELEASE = "e3631b9"
COMMAND = "import sys; from nbsupport.cli.main import main; sys.exit(main())"


def core_seconds(package: Path, arguments: list[str]) -> float:
    """Runs the command of the package under that folder."""
    before = os.times()
    environment = os.environ | {"PYTHONPATH": str(package)}
    subprocess.run([sys.executable, "-c", COMMAND, *arguments], cwd=package, env=environment, check=True)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def longest_cells(out: Path) -> list[str]:
    (path,) = (out / "notebooks").glob("*.ipynb")
    cells = [(cell.metadata.papermill.duration or 0, cell.source) for cell in nbformat.read(path, 4).cells]
    return [f"{seconds:5.0f} s  {source.splitlines()[0][:80]}" for seconds, source in sorted(cells, reverse=True)[:5]]


def main(photos: Path, thing: str, out: Path) -> None:
    out.mkdir(parents=True)
    for split in ("train", "val"):
        shutil.copytree(photos / split, out / "photos" / split)
    seconds = {}
    for name, package in {"before": unpacked(RELEASE, out / "released"), "now": ROOT}.items():
        arguments = ["shortcuts", str(out / "photos"), "--object", thing, "--out", str(out / name), "--device", "cpu"]
        seconds[name] = core_seconds(package, arguments)

    for name in seconds:
        print(f"\n{name}: {seconds[name]:.0f} core-seconds", *longest_cells(out / name), sep="\n")
    print(f"\n{seconds['before'] / seconds['now']:.2f} times as fast")
    test = open_photos(photos, "test")
    kept = {name: load_classifier(out / name / "model") for name in seconds}
    print(group_table(kept, test, read_groups(photos / "groups.csv", test), out).round(1).to_string())


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), sys.argv[2], Path(sys.argv[3]).resolve())
