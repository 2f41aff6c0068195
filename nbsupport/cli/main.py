"""``nbsupport``: its arguments. Each command is imported only when it runs, so that ``--help`` is quick."""

import argparse
import io
import json
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from nbsupport.cli.model_flags import add_model_flags
from nbsupport.identity.provenance import COMMAND
from nbsupport.plumbing.errors import InputError

_MODEL = "a timm, torchvision or Hugging Face name, a model's folder, or a file of weights"


def _option(word: str) -> tuple[str, str]:
    name, equals, value = word.partition("=")
    if not (name and equals and value):
        raise argparse.ArgumentTypeError(f"{word!r} should be NAME=VALUE")
    return name, value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="nbsupport", description="ForAug and LLB, as notebooks.")
    commands = parser.add_subparsers(dest="command", required=True)
    shortcuts = commands.add_parser("shortcuts", help="find whether a model learns the background, and mend that")
    init = commands.add_parser("init", help="copy the notebooks, presets and manual into a folder")
    run = commands.add_parser("run", help="execute notebooks with a parameter file, or with a folder of them in order")
    fetch = commands.add_parser("fetch", help="download the weights that those runs need, for nodes without internet")
    demo = commands.add_parser("demo", help="run params/demo, saying first what it will use and for how long")
    audit = commands.add_parser("audit", help="measure classifiers' background, focus, centre and size bias")
    predict = commands.add_parser("predict", help="label photos with a model, into a CSV file")
    export = commands.add_parser("export", help="write a model for timm or ONNX, or a store as image folders")

    init.add_argument("folder", nargs="?", type=Path, default=Path(), metavar="DIR", help="default: this one")
    for command in (run, fetch):
        _add_preset_arguments(command)
    run.add_argument(
        "--slurm",
        nargs="*",
        type=_option,
        metavar="NAME=VALUE",
        help="submit the jobs, with sbatch's options: --slurm partition=gpu gpus_per_node=8 time=1440",
    )
    run.add_argument("--dry-run", action="store_true", help="list the jobs, what they need and their cost; run none")
    for command in (run, fetch, demo):
        command.add_argument("--data", metavar="DIR", help="your photos, a folder of data sets, or 'imagenette'")
        command.add_argument("--out", metavar="DIR", type=Path, help="where results go, in place of outputs/<name>")
    _add_shortcuts_arguments(shortcuts)
    _add_audit_arguments(audit)
    for command in (shortcuts, audit):
        _add_photo_arguments(command)
    for command in (run, fetch, shortcuts):
        command.add_argument(
            "-p",
            nargs=2,
            action="append",
            default=[],
            metavar=("NAME", "VALUE"),
            help="set a parameter in every notebook that has it",
        )
    _add_predict_arguments(predict)
    _add_export_arguments(export)
    for command in (audit, predict, export):
        add_model_flags(command)
    for command in (run, demo, audit, shortcuts):
        command.add_argument(
            "--force", action="store_true", help="redo what is done; it is kept until the new is whole"
        )
    return parser


def _add_preset_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("params", nargs="+", type=Path, help="files named after their notebooks, or folders")
    command.add_argument("--variants", nargs="+", default=(), metavar="NAME", help="of files with variants, only these")


def _add_shortcuts_arguments(shortcuts: argparse.ArgumentParser) -> None:
    shortcuts.add_argument("data", metavar="PHOTOS", help="a folder of class folders, or a list; see docs/data.md")
    shortcuts.add_argument("--out", metavar="DIR", type=Path, required=True, help="gets report.html and model")
    shortcuts.add_argument("--model", metavar="NAME", help="a pretrained timm model; default: a ViT-S")
    shortcuts.add_argument("--method", choices=["head", "finetune"], help="what learns; default: head")
    shortcuts.add_argument("--device", help="auto, cuda, mps or cpu")


def _add_photo_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("--object", metavar="WORDS", help="what to cut out, such as bird; default: the class's name")
    command.add_argument("--masks", metavar="DIR", help="your own masks, or a COCO file, in place of the detector")
    command.add_argument("--mask-value", type=int, metavar="N", help="the object's value in your masks")
    command.add_argument("--no-object", nargs="+", metavar="CLASS", help="the classes whose photos show no object")
    command.add_argument("--check", action="store_true", help="exit with 3 for a shortcut, and 4 if that is undecided")
    command.add_argument("--groups", metavar="FILE", help="a CSV file with each photo's group: adds the worst group")


def _add_audit_arguments(audit: argparse.ArgumentParser) -> None:
    audit.add_argument("models", nargs="+", metavar="MODEL", help=_MODEL)
    audit.add_argument("store", type=Path, metavar="PHOTOS", help="validation photos, or a scene store of them")
    audit.add_argument("--split", help="of photos that have splits; default: val")
    audit.add_argument("--out", metavar="DIR", type=Path, default=Path("outputs/audit"), help="default: %(default)s")
    audit.add_argument(
        "--studies",
        nargs="+",
        metavar="STUDY",
        help="default: background focus centre size; also: centre_probe size_probe",
    )
    audit.add_argument("--max-photos", type=int, metavar="N", help="use at most this many cut-outs")
    audit.add_argument("--draws", type=int, metavar="N", help="composites per cut-out and condition")
    audit.add_argument("--focus-photos", type=int, metavar="N", help="cut-outs for attribution, the slowest study")
    audit.add_argument("--methods", nargs="+", metavar="NAME", help="of grad_cam grad_cam_pp integrated_gradients")
    audit.add_argument("--steps", type=int, metavar="N", help="steps of Integrated Gradients")
    audit.add_argument("--restrict", action="store_true", help="predict only among the store's classes")
    audit.add_argument("--imagenet9", type=Path, metavar="DIR", help="also score ImageNet-9")
    audit.add_argument("--counteranimal", type=Path, metavar="DIR", help="also score CounterAnimal")
    audit.add_argument("--device", help="auto, cuda, mps or cpu")
    audit.add_argument("--processes", type=int, metavar="N", help="how many GPUs share the work")
    audit.add_argument("--batch-size", type=int, metavar="N", help="lower it if memory runs out")


def _add_predict_arguments(predict: argparse.ArgumentParser) -> None:
    predict.add_argument("model", metavar="MODEL", help=_MODEL)
    predict.add_argument("photos", type=Path, metavar="PHOTOS", help="a photo, or a folder with photos at any depth")
    predict.add_argument("--out", metavar="FILE", type=Path, required=True, help="gets path,label,probability")
    predict.add_argument("--device", default="auto", help="auto, cuda, mps or cpu")
    predict.add_argument("--batch-size", type=int, default=32, metavar="N", help="lower it if memory runs out")


def _add_export_arguments(export: argparse.ArgumentParser) -> None:
    export.add_argument("source", metavar="MODEL|STORE", help=f"{_MODEL}; or a scene store")
    export.add_argument("--out", metavar="DIR", type=Path, required=True, help="a folder, or a file that ends in .onnx")
    export.add_argument(
        "--format",
        nargs="+",
        choices=["timm", "onnx", "images", "originals", "cutouts", "masks", "backgrounds", "recombined"],
        metavar="NAME",
        help="of a model: timm (default) onnx; of a store: images (default), or originals cutouts masks backgrounds "
        "one by one, and recombined",
    )
    export.add_argument("--draws", type=int, metavar="N", help="recombined samples per cut-out, each of --size pixels")
    export.add_argument("--seed", type=int, metavar="N", help="of the recombined samples")


def _run(arguments: argparse.Namespace) -> None:
    from nbsupport.cli.dry_run import list_jobs
    from nbsupport.cli.fetch import fetch_for
    from nbsupport.cli.jobs import plan_jobs
    from nbsupport.cli.run import run_jobs
    from nbsupport.cli.slurm import submit_jobs

    changes = dict(arguments.p)
    force = arguments.command == "run" and arguments.force
    jobs = plan_jobs(arguments.params, arguments.data, arguments.out, arguments.variants, changes, force)
    if arguments.command == "fetch":
        fetch_for(jobs)
    elif arguments.dry_run:
        list_jobs(jobs, arguments.params, arguments.out)
    elif arguments.slurm is not None:
        submit_jobs(jobs, dict(arguments.slurm))
    else:
        run_jobs(jobs)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path need not be UTF-8
    os.environ[COMMAND] = shlex.join(["nbsupport", *(sys.argv[1:] if argv is None else argv)])
    try:
        if arguments.command == "init":
            from nbsupport.cli.init import init_project

            init_project(arguments.folder)
        elif arguments.command == "demo":
            from nbsupport.cli.demo import run_demo

            run_demo(arguments.data, arguments.out, arguments.force)
        elif arguments.command == "shortcuts":
            from nbsupport.cli.shortcuts import run_shortcuts

            run_shortcuts(arguments)
        elif arguments.command == "audit":
            from nbsupport.cli.audit import run_audit

            run_audit(arguments)
        elif arguments.command == "predict":
            from nbsupport.cli.predict import run_predict

            run_predict(arguments)
        elif arguments.command == "export":
            from nbsupport.cli.export import run_export

            run_export(arguments)
        else:
            _run(arguments)
    except InputError as error:
        print(f"nbsupport: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        starts_anew = getattr(arguments, "force", False) or arguments.command in ("predict", "export")
        advice = "" if starts_anew else " The same command continues from here."
        print(f"nbsupport: interrupted.{advice}", file=sys.stderr)
        return 130
    finally:
        del os.environ[COMMAND]
    return _checked_verdict(arguments.out) if getattr(arguments, "check", False) else 0


def _checked_verdict(folder: Path) -> int:
    """Returns the exit status for the verdict on the kept model, or on all audited ones."""
    saved = json.loads((folder.expanduser() / "verdict.json").read_bytes())
    names = [saved["kept"]] if "kept" in saved else saved["models"]
    outcomes = {saved["models"][name]["verdict"] for name in names}
    return 3 if "shortcut" in outcomes else 4 if "undecided" in outcomes else 0
