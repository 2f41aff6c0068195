"""``nbsupport audit``: the bias studies from a shell."""

import argparse

from nbsupport.cli.model_flags import flagged_model
from nbsupport.measure import audit
from nbsupport.show.biases import save_report

_BENCHMARKS = ("imagenet9", "counteranimal")
_PASSED_ON = (
    "studies",
    "max_photos",
    "draws",
    "focus_photos",
    "methods",
    "steps",
    "restrict",
    "device",
    "processes",
    "batch_size",
    "force",
)


def run_audit(arguments: argparse.Namespace) -> None:
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    models = {name: flagged_model(name, arguments) for name in arguments.models}
    benchmarks = {name: given[name] for name in _BENCHMARKS if name in given}
    options = {name: given[name] for name in _PASSED_ON if name in given}  # the others keep audit's defaults
    report = audit(models, arguments.store, benchmarks=benchmarks, folder=arguments.out, **options)
    folder = save_report(report, arguments.out)
    print("In percent (focus: as a ratio; a probe's bias and peak: in log-probability), with 95% intervals")
    print(report.overview().to_string())
    print(f"Tables and figures are in {folder}")
