"""The models that a notebook's parameters name."""

import re
from collections.abc import Mapping
from pathlib import Path

from nbsupport.measure.bias.kept_scores import keep_audit
from nbsupport.measure.bias.report import Report
from nbsupport.models import LLB, load_classifier
from nbsupport.models.classifier import Classifier
from nbsupport.plumbing.devices import pick_device
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike
from nbsupport.runs import Run, load_experiment, project_path


def named_model(name: PathLike, device: str = "cpu", output_dir: PathLike = ".") -> Classifier:
    """:func:`load_classifier`, with paths read from the project's root. ``run:<experiment>`` is its first run."""
    if str(name).startswith("run:"):
        name = _first_run(output_dir, str(name).removeprefix("run:"), "the notebook that trains it")
    kind = "".join(re.findall(r"^(?:mae|moco):", str(name)))
    path = project_path(str(name).removeprefix(kind))
    return load_classifier(f"{kind}{path}" if path.exists() else str(name)).to(pick_device(device))


def models_to_audit(models: Mapping[str, PathLike], output_dir: PathLike, experiment: str) -> dict[str, Classifier]:
    """``models``, loaded; or if there are none, every run of the experiment."""
    if models:
        return {str(name): named_model(model, output_dir=output_dir) for name, model in models.items()}
    return {name: load_classifier(run.folder) for name, run in _named_runs(output_dir, experiment).items()}


def keep_scores(report: Report, output_dir: PathLike, experiment: str) -> None:
    """Puts the audit of an experiment's runs beside their records, where the report finds it.

    The scores of a larger audit stay, unless its store has changed since.
    """
    for name, run in _named_runs(output_dir, experiment).items():
        if name in report.models:
            keep_audit(report, name, run)


def _named_runs(output_dir: PathLike, experiment: str) -> dict[str, Run]:
    return {
        arm + f" (seed {run.settings['seed']})" * (len(runs) > 1): run
        for arm, runs in load_experiment(output_dir, experiment).items()
        for run in runs
    }


def _first_run(output_dir: PathLike, experiment: str, made_by: str) -> Path:
    return next(iter(load_experiment(output_dir, experiment, made_by).values()))[0].folder


def trained_llb(model: PathLike | None, output_dir: PathLike, experiment: str, device: str = "auto") -> LLB:
    """``model``, loaded; or without one, the experiment's first run."""
    name = model or _first_run(output_dir, experiment, "05_llb")
    found = named_model(name, device, output_dir)
    if not isinstance(found, LLB):
        raise InputError(f"{name} is not an LLB model. 05_llb trains one.")
    return found
