"""The four studies of an audit, against the package of the first release: the time, and the answers that stay.

    OMP_NUM_THREADS=1 python benchmarks/audit_speed.py PHOTOS MASKS MODEL [COUNT [STEPS]]

``PHOTOS`` is the folder of a split. Both packages audit the same store of ``COUNT`` photos on the CPU, with the default
settings. Half of the photos go into the focus study, as 200 of 400 do by default. Loading the model is not timed.
``STEPS`` changes those of Integrated Gradients, for the present package alone.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from releases import ROOT, unpacked

RELEASE = "80f5dcd"
STEPS = "32"  # the default


def run_side(package: Path, scratch: Path, photos: Path, masks: Path, name: str, count: int, steps: int) -> None:
    """Audits with the package under that folder, and leaves the results in ``scratch``. It uses what both have."""
    import nbsupport
    from nbsupport import audit, build_store, load_classifier, open_photos

    assert Path(nbsupport.__file__).is_relative_to(package), f"{nbsupport.__file__} was imported, not {package}"
    store = scratch / "store"
    if not store.exists():
        build_store(open_photos(photos.parent, photos.name).at_most(count), store, masks=masks, infill="mirror")
    model = load_classifier(name)
    started = time.process_time()
    report = audit(model, store, device="cpu", focus_photos=max(count // 2, 1), steps=steps)
    seconds = time.process_time() - started
    pd.to_pickle((seconds, report.predictions, report.focus), scratch / "results.pickle")


def results_on(package: Path, scratch: Path, arguments: list[str]) -> tuple[float, pd.DataFrame, pd.DataFrame]:
    """Returns the core-seconds, the predictions and the focus of an audit in a process of its own."""
    command = [sys.executable, __file__, "--side", str(package), str(scratch), *arguments]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(package)}, check=True)
    return pd.read_pickle(scratch / "results.pickle")


def compare(arguments: list[str]) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary).resolve()
        # The release goes first, since it builds the store, and cannot open a newer one.
        slow, answers_before, focus_before = results_on(
            unpacked(RELEASE, scratch / "released"), scratch, [*arguments[:4], STEPS]
        )
        fast, answers_now, focus_now = results_on(ROOT, scratch, arguments)

    answers = answers_before.merge(answers_now, on=["condition", "key", "draw"], suffixes=("_before", "_now"))
    assert len(answers) == len(answers_before), "Some of the release's pictures were not classified."
    unchanged = answers.prediction_before == answers.prediction_now
    print(f"Before: {slow:.1f} core-seconds for the focus and {len(answers_before)} answers.")
    print(f"Now: {fast:.1f} for the focus and {len(answers_now)}.")
    print(f"{slow / fast:.2f} times as fast, with {unchanged.sum()} answers unchanged ({unchanged.mean():.1%})")

    focus = focus_before.merge(focus_now, on=["method", "key"], suffixes=("_before", "_now"))
    focus["change"] = (focus.focus_now - focus.focus_before).abs()
    print(focus.groupby("method").agg({"focus_before": "mean", "focus_now": "mean", "change": "max"}).round(3))
    if unchanged.mean() < 0.97:
        sys.exit("More than 3% of the answers have changed.")


def main(arguments: list[str]) -> None:
    if arguments[:1] == ["--side"]:
        package, scratch, photos, masks = (Path(argument) for argument in arguments[1:5])
        run_side(package, scratch, photos, masks, name=arguments[5], count=int(arguments[6]), steps=int(arguments[7]))
    elif len(arguments) in (3, 4, 5):
        compare([*arguments, *["16", STEPS][len(arguments) - 3 :]])
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(sys.argv[1:])
