"""Do the notebooks of the first release still run unchanged, and give the same numbers? Outside CI; it takes minutes.

    python tests/released_notebooks.py [--keep DIR]

All ten run at a tiny size, once on the package of their own commit and once on that of the working tree. Each
package then reads the numbers from its own outputs. The first side can be kept in a folder, which halves a repeat.
"""

import argparse
import hashlib
import io
import json
import math
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import Counter
from pathlib import Path

import nbformat
import pandas as pd
from ruamel.yaml import YAML

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "80f5dcd"

# Changes to the release's params/demo. No photo is held out and no recipe has drop path, so the corrections to
# training that docs/reuse.md lists do not apply: every loss has to agree.
SMALL = {"steps": 9, "recipe_changes": {"size": 32, "batch_size": 16}}
OWN_STUDIES = {"position": {"centred": {"eta": 0}, "grey": {"store": {"infill": "grey"}}}}
TINY = {
    "00_tour": {"steps": 3},
    "01_segmentation": {"show_detector": False, "evidence_photos": 3, "masks": "world/masks"},
    "02_recombination_ablations": {**SMALL, "studies": [], "own_studies": OWN_STUDIES},
    "03_imagenet_training": {**SMALL, "seeds": [0, 1]},
    "04_downstream": {"steps": 2},
    "05_llb": {
        "backbone_steps": 2,
        "steps": 2,
        "arms": ["plain", "foraug"],
        "ablations": ["no_diversity"],
        "sweeps": {"objects": [8]},
    },
    "06_tsne_and_centroids": {"pairs": 2},
    "07_bias_studies": {"max_photos": 6, "audit_changes": {"steps": 2, "resamples": 100, "methods": ["grad_cam"]}},
    "08_latent_object_maps": {"galleries": 2},
    "09_report": {},
}

# The numbers that may differ from the release's, by the pattern of their names. Numbers that are new are allowed too.
CORRECTIONS = {
    r"(audit values|LLB scores): .* (low|high)": "95% intervals, which were too narrow",
}
ROUNDING = {"rel_tol": 1e-4, "abs_tol": 1e-6}

KINDS = ("stores", "runs", "audit values", "audit predictions", "LLB scores", "printed results")
AUDIT_TABLES = {  # each file's kind, and the columns that name a row
    "table": ("audit values", ["model", "measure"]),
    "differences": ("audit values", ["model", "baseline", "measure"]),
    "classes": ("audit values", ["model", "class"]),
    "focus": ("audit values", ["model", "method", "key"]),
    "predictions": ("audit predictions", ["model", "condition", "key", "draw"]),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the released side here, and reuse it")
    parser.add_argument("--side", type=Path, help=argparse.SUPPRESS)  # the package on which this process runs them
    arguments = parser.parse_args()
    if arguments.side:
        return run_notebooks(arguments.side)

    started = time.monotonic()
    with tempfile.TemporaryDirectory() as temporary:
        source = Path(temporary, "source")
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(source, filter="data")
        script = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]  # another version may keep other numbers
        released_project = (arguments.keep or Path(temporary)) / f"released-{script}"
        released = numbers_on(source, source, released_project.absolute())
        present = numbers_on(ROOT, source, Path(temporary, "present"))
    status = compare(released, present)
    print(f"It took {time.monotonic() - started:.0f} s.")
    return status


def numbers_on(package, source, project):
    """Returns the numbers that the notebooks in ``source`` give on the package under that folder."""
    if (project / "numbers.json").exists():
        print(f"Reusing the released side in {project}.")
        return json.loads((project / "numbers.json").read_bytes())

    print(f"Running the notebooks of {RELEASE} on {'its own package' if package == source else package}.", flush=True)
    for folder in ("notebooks", "params"):
        (project / folder).mkdir(parents=True, exist_ok=True)
    assert list(TINY) == sorted(path.stem for path in source.glob("notebooks/*.ipynb"))
    for name, changes in TINY.items():
        notebook = Path("notebooks", f"{name}.ipynb")
        (project / notebook).write_bytes((source / notebook).read_bytes())
        demo = YAML(typ="safe").load(source / "params" / "demo" / f"{name}.yaml")
        (project / "params" / f"{name}.yaml").write_text(json.dumps(demo | changes))

    command = [sys.executable, Path(__file__).resolve(), "--side", package]
    environment = os.environ | {"PYTHONPATH": str(package), "OMP_NUM_THREADS": "1", "NBSUPPORT_PRECISION": "float32"}
    side = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)
    if side.returncode:
        sys.exit(f"{side.stdout[-3000:]}\n{side.stderr[-3000:]}\nThe notebooks failed on {package}.")
    return json.loads((project / "numbers.json").read_bytes())


def run_notebooks(package):
    """Runs the project in the working directory, and writes its numbers. It uses only what both packages have."""
    import nbsupport
    from nbsupport.cli.main import main as command_line
    from nbsupport.photos.synthetic import make_world

    assert Path(nbsupport.__file__).is_relative_to(package), f"{nbsupport.__file__} was imported, not {package}"
    make_world(Path("world"), train=8, val=5)
    if status := command_line(["run", "params", "--data", "world/photos", "--out", "out"]):
        return status
    numbers = {}
    for read in (store_numbers, run_numbers, audit_numbers, llb_numbers, printed_numbers):
        for name, value in read(Path("out")):
            assert name not in numbers, f"two numbers are called {name}"
            numbers[name] = value
    Path("numbers.json").write_text(json.dumps(numbers, indent=1))
    return 0


def without_hash(folder, out):
    """Returns the folder's name without the hash of its identity, which each release computes in its own way."""
    return re.sub(r"-[0-9a-f]{8,}$", "-*", folder.relative_to(out).as_posix())


def store_numbers(out):
    from nbsupport import SceneStore

    for manifest in sorted(out.rglob("manifest.json")):
        yield f"stores: {without_hash(manifest.parent, out)}", SceneStore(manifest.parent).fingerprint


def run_numbers(out):
    """Yields each epoch's metrics, of the experiments' runs and of all others, such as backbones."""
    from nbsupport.runs import Run, load_experiment

    runs = {}
    for path in sorted(out.glob("experiments/*.json")):
        for arm, seeds in load_experiment(out, path.stem).items():
            for seed, run in enumerate(seeds):
                runs[f"{path.stem} {arm} {seed}"] = run
    in_experiments = {run.folder for run in runs.values()}
    others = [record.parent for record in sorted(out.rglob("record.json")) if record.parent not in in_experiments]
    for name, run in [*runs.items(), *((without_hash(folder, out), Run.open(folder)) for folder in others)]:
        for number, epoch in enumerate([*run.epochs, run.scores]):
            moment = f"epoch {number}" if number < len(run.epochs) else "in the end"
            for metric, value in epoch.items():
                if "second" not in metric:
                    yield f"runs: {name} {moment} {metric}", value


def audit_numbers(out):
    for file, (kind, keys) in AUDIT_TABLES.items():
        for path in sorted(out.glob(f"audits/*/{file}.csv")):
            table = pd.read_csv(path).drop(columns="note", errors="ignore")
            yield from cells_of(f"{kind}: {path.parent.name} {file}", table, keys)


def llb_numbers(out):
    from nbsupport import open_photos
    from nbsupport.measure import score_llb
    from nbsupport.runs import load_experiment

    scores = score_llb(load_experiment(out, "llb"), open_photos("world/photos", "val"), out)
    yield from cells_of("LLB scores:", scores, ["arm", "seed", "branch", "alpha"])


def printed_numbers(out):
    """Yields the numbers in the conclusions of the notebooks that keep no table of their own."""
    for name in ("01_segmentation", "06_tsne_and_centroids", "08_latent_object_maps"):
        printed = ""
        for cell in nbformat.read(out / "notebooks" / f"{name}.ipynb", 4).cells:
            if "result" in cell.metadata.get("tags", []):
                printed += "".join(output.text for output in cell.outputs if output.get("name") == "stdout")
        for place, number in enumerate(re.findall(r"\d+(?:\.\d+)?", printed)):
            yield f"printed results: {name} number {place}", float(number)


def cells_of(title, table, keys):
    for row in table.to_dict("records"):
        name = " ".join(str(row.pop(key)) for key in keys)
        for column, value in row.items():
            yield f"{title} {name} {column}", value


def agree(before, now):
    if isinstance(before, int | float) and isinstance(now, int | float):
        return math.isclose(before, now, **ROUNDING) or (math.isnan(before) and math.isnan(now))
    return before == now


def compare(released, present):
    """Prints what was compared and what differs, and returns the exit status."""
    compared = Counter()
    corrected = Counter()
    differences = []
    for name, before in released.items():
        now = present.get(name, "missing")
        correction = next((why for pattern, why in CORRECTIONS.items() if re.fullmatch(pattern, name)), None)
        if correction and name in present:
            corrected[correction] += 1
            continue
        compared[name.partition(":")[0]] += 1
        if not agree(before, now):
            differences.append(f"{name} was {before}, now {now}")

    print("Compared:")
    for kind in KINDS:
        print(f"  {kind}: {compared[kind]:,}")
    for why, count in corrected.items():
        print(f"Not compared: {count:,} ends of {why}.")
    print(f"New since the release: {len(present.keys() - released.keys()):,} numbers.")
    for difference in differences[:50]:
        print(f"DIFFERS {difference}")
    empty = [kind for kind in KINDS if not compared[kind]]
    if empty:
        print(f"Nothing was compared of: {', '.join(empty)}.")
    print(f"{len(differences):,} of {compared.total():,} differ by more than rounding.")
    return 1 if differences or empty else 0


if __name__ == "__main__":
    sys.exit(main())
