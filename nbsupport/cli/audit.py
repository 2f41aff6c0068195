"""``nbsupport audit``: the bias studies from a shell."""

import argparse

from nbsupport.measure import audit
from nbsupport.show.biases import save_report

_PASSED_ON = (
    "studies",
    "max_photos",
    "draws",
    "focus_photos",
    "steps",
    "restrict",
    "device",
    "processes",
    "batch_size",
    "force",
)


def run_audit(arguments: argparse.Namespace) -> None:
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    report = audit(
        {name: name for name in arguments.models},
        arguments.store,
        benchmarks={name: given[name] for name in ("imagenet9", "counteranimal") if name in given},
        folder=arguments.out,
        **{name: given[name] for name in _PASSED_ON if name in given},
    )
    folder = save_report(report, arguments.out)
    print("In percent (focus: as a ratio), with 95% intervals", report.overview().to_string(), sep="\n")
    print(f"Tables and figures are in {folder}")
