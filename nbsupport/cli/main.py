"""``nbsupport``: its commands and their arguments. What needs PyTorch is imported only when it runs."""

import io
import os
import shlex
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from pathlib import Path

from nbsupport.cli.audit import MODEL_HELP, add_audit_flags, add_shortcuts_flags, run_audit, run_shortcuts
from nbsupport.cli.jobs import plan_jobs
from nbsupport.cli.model_flags import add_model_flags
from nbsupport.cli.run import init_project, list_jobs, run_demo, run_jobs
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.reuse import COMMAND


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path need not be UTF-8
    os.environ[COMMAND] = shlex.join(["nbsupport", *(sys.argv[1:] if argv is None else argv)])
    try:
        return _run_command(arguments)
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


def _run_command(arguments: Namespace) -> int:
    match arguments.command:
        case "shortcuts":
            return run_shortcuts(arguments)
        case "audit":
            return run_audit(arguments)
        case "init":
            init_project(arguments.folder)
        case "demo":
            run_demo(arguments.data, arguments.out, arguments.force)
        case "run" | "fetch":
            _run_presets(arguments)
        case "predict":
            from nbsupport.cli.export import run_predict

            run_predict(arguments)
        case "export":
            from nbsupport.cli.export import run_export

            run_export(arguments)
    return 0


def _run_presets(arguments: Namespace) -> None:
    force = arguments.command == "run" and arguments.force
    jobs = plan_jobs(arguments.params, arguments.data, arguments.out, arguments.variants, dict(arguments.p), force)
    if arguments.command == "fetch":
        from nbsupport.cli.fetch import fetch_for

        fetch_for(jobs)
    elif arguments.dry_run:
        list_jobs(jobs, arguments.out)
    elif arguments.slurm is not None:
        from nbsupport.cli.slurm import submit_jobs

        submit_jobs(jobs, dict(arguments.slurm))
    else:
        run_jobs(jobs)


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="nbsupport", description="ForAug and LLB, as notebooks.")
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
        command.add_argument("params", nargs="+", type=Path, help="files named after their notebooks, or folders")
        command.add_argument(
            "--variants", nargs="+", default=(), metavar="NAME", help="of files with variants, only these"
        )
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
    add_shortcuts_flags(shortcuts)
    add_audit_flags(audit)
    for command in (run, fetch, shortcuts):
        command.add_argument(
            "-p",
            nargs=2,
            action="append",
            default=[],
            metavar=("NAME", "VALUE"),
            help="set a parameter in every notebook that has it",
        )
    _add_predict_flags(predict)
    _add_export_flags(export)
    for command in (shortcuts, audit, predict, export):
        add_model_flags(command)
    for command in (run, demo, audit, shortcuts):
        command.add_argument(
            "--force", action="store_true", help="redo what is done; it is kept until the new is whole"
        )
    return parser


def _option(word: str) -> tuple[str, str]:
    name, equals, value = word.partition("=")
    if not (name and equals and value):
        raise ArgumentTypeError(f"{word!r} should be NAME=VALUE")
    return name, value


def _add_predict_flags(predict: ArgumentParser) -> None:
    predict.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    predict.add_argument("photos", type=Path, metavar="PHOTOS", help="a photo, or a folder with photos at any depth")
    predict.add_argument("--out", metavar="FILE", type=Path, required=True, help="gets path,label,probability")
    predict.add_argument("--device", default="auto", help="auto, cuda, mps or cpu")
    predict.add_argument("--batch-size", type=int, default=32, metavar="N", help="lower it if memory runs out")


def _add_export_flags(export: ArgumentParser) -> None:
    export.add_argument("source", metavar="MODEL|STORE", help=f"{MODEL_HELP}; or a scene store")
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
