"""``nbsupport shortcuts``: the shipped notebook ``10_shortcuts``, run on a folder of photos."""

import argparse

from nbsupport.cli.init import shipped_project
from nbsupport.cli.jobs import jobs_of
from nbsupport.cli.presets import Variant
from nbsupport.cli.run import run_jobs

_PARAMETERS = ("data", "object", "model", "groups", "masks", "no_object", "method", "device")


def run_shortcuts(arguments: argparse.Namespace) -> None:
    notebook = shipped_project() / "notebooks" / "10_shortcuts.ipynb"
    flags = {name: vars(arguments)[name] for name in _PARAMETERS if vars(arguments)[name] is not None}
    values = {} if arguments.mask_value is None else {"segmentation": {"mask_value": arguments.mask_value}}
    without_a_preset = Variant(notebook, name="", values=values, texts={})
    run_jobs(jobs_of([without_a_preset], out=arguments.out, changes=dict(arguments.p) | flags, force=arguments.force))
