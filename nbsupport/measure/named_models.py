"""The models that a notebook's parameters name. A name is resolved here, and ``load_classifier`` does the loading."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nbsupport.measure.bias.kept_scores import keep_audit
from nbsupport.measure.bias.report import Report
from nbsupport.models import LLB, load_classifier
from nbsupport.models.classifier import Classifier
from nbsupport.models.weight_files import split_name
from nbsupport.plumbing.devices import pick_device
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike
from nbsupport.runs import Run, load_experiment, project_path


def named_model(name: PathLike, device: str = "cpu", output_dir: PathLike = ".", **options: Any) -> Classifier:
    """Returns what :func:`load_classifier` gives for a name in a notebook's parameters, on ``device``.

    A relative path is read from the project's root, and ``run:<experiment>`` is that experiment's first run.
    """
    name = str(name)
    if name.startswith("run:"):
        name = str(_first_run(output_dir, name.removeprefix("run:"), made_by="the notebook that trains it"))
    prefix, rest = split_name(name)
    if project_path(rest).exists():
        name = f"{prefix}{project_path(rest)}"
    given = {option: value for option, value in options.items() if value is not None}
    return load_classifier(name, **given).to(pick_device(device))


def models_to_audit(models: Mapping[str, PathLike], output_dir: PathLike, experiment: str) -> dict[str, Classifier]:
    """Returns the named ``models`` on the CPU or, if there are none, the model of every run of the experiment."""
    if models:
        return {str(name): named_model(model, output_dir=output_dir) for name, model in models.items()}
    return {name: load_classifier(run.folder) for name, run in _named_runs(output_dir, experiment).items()}


def trained_llb(model: PathLike | None, output_dir: PathLike, experiment: str, device: str = "auto") -> LLB:
    """Returns the LLB model that ``model`` names or, without a name, that of the experiment's first run."""
    name = model or _first_run(output_dir, experiment, made_by="05_llb")
    classifier = named_model(name, device, output_dir)
    if not isinstance(classifier, LLB):
        raise InputError(f"{name} is not an LLB model. 05_llb trains one.")
    return classifier


def keep_scores(report: Report, output_dir: PathLike, experiment: str) -> None:
    """Puts the audit of an experiment's runs beside their records, where ``09_report`` finds it.

    The scores of a larger audit stay, unless its store, or the user's condition that they measure, has changed since.
    """
    for name, run in _named_runs(output_dir, experiment).items():
        if name in report.models:
            keep_audit(report, name, run)


def _named_runs(output_dir: PathLike, experiment: str) -> dict[str, Run]:
    """Returns the experiment's runs, each under its arm's name, with its seed if the arm has several."""
    named = {}
    for arm, runs in load_experiment(output_dir, experiment).items():
        for run in runs:
            name = f"{arm} (seed {run.settings['seed']})" if len(runs) > 1 else arm
            named[name] = run
    return named


def _first_run(output_dir: PathLike, experiment: str, made_by: str) -> Path:
    """Returns the folder of the first run of the experiment's first arm."""
    arms = load_experiment(output_dir, experiment, made_by)
    first_arm = next(iter(arms.values()))
    return first_arm[0].folder
