"""From presets to jobs: one execution of a notebook for each file, or for each of its variants."""

import json
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nbsupport.cli.presets import Variant, merged, preset_files, read_variants
from nbsupport.identity.reuse import FORCED_AT
from nbsupport.plumbing.checks import NonNegative, checked
from nbsupport.plumbing.errors import InputError, unknown_name
from nbsupport.plumbing.texts import check_utf8
from nbsupport.runs.cells import cell_sources
from nbsupport.runs.experiments import experiment_path
from nbsupport.runs.parameter_types import Parameter
from nbsupport.runs.parameters import declared_parameters, named_notebook


@dataclass(frozen=True)
class Job:
    name: str  # the preset's, and the variant's
    preset: Path
    notebook: Path
    parameters: dict[str, Any]  # those that papermill is given
    defaults: dict[str, Any]  # all that the notebook has; ``...`` for one that its first cell computes
    forced_at: float | None = None  # when the command was given; a job that SLURM requeues keeps it

    def __getitem__(self, name: str) -> Any:
        """Returns a parameter as the notebook will see it, or None if it has no such parameter."""
        return self.parameters.get(name, self.defaults.get(name))

    def has(self, name: str) -> bool:
        """Returns whether the notebook has that parameter."""
        return name in self.defaults

    def texts(self, *names: str) -> list[str]:
        """Returns the texts that these parameters hold, also inside lists and dictionaries."""
        return _texts_in([self[name] for name in names])

    def changed(self, **changes: Any) -> "Job":
        """Returns the job with these values, as far as its notebook has such parameters."""
        known = {name: value for name, value in changes.items() if self.has(name)}
        return replace(self, parameters=self.parameters | known)

    @property
    def is_tour(self) -> bool:
        """Whether this is the tour, under any file name. Its parameters do not tell what it loads and makes."""
        return named_notebook(cell_sources(self.notebook, kind="code")) == "00_tour"

    @property
    def out(self) -> Path:
        return Path(self["output_dir"]).expanduser()

    @property
    def executed(self) -> Path:
        return self.out / "notebooks" / f"{self.name}.ipynb"

    @property
    def unfinished(self) -> Path:
        """Where the notebook lies while it runs. No variant's name has a tilde."""
        return self.out / "notebooks" / f"{self.name}~unfinished.ipynb"


def plan_jobs(
    params: Sequence[Path],
    data: str | None = None,
    out: Path | None = None,
    variants: Sequence[str] = (),
    changes: Mapping[str, Any] | None = None,
    force: bool = False,
) -> list[Job]:
    """Returns the jobs of these presets, or folders of presets, with their parameters checked.

    ``03_imagenet_training.yaml`` and ``03_imagenet_training.vit.yaml`` both run that notebook. Of a file with
    variants, only ``variants`` are taken, if any are named. ``changes`` go to each notebook that has such a
    parameter; a text among them is read as one from the command line.
    """
    return jobs_of(_chosen_variants(params, variants), data, out, changes, force)


def jobs_of(
    variants: Sequence[Variant],
    data: str | None = None,
    out: Path | None = None,
    changes: Mapping[str, Any] | None = None,
    force: bool = False,
) -> list[Job]:
    """Returns a checked job for each variant."""
    changes = changes or {}
    jobs = [_job(variant, changes, out) for variant in variants]
    known_parameters: dict[str, Any] = {}
    for job in jobs:
        known_parameters.update(job.defaults)
    _check_known("parameter", changes, known_parameters)
    if data is not None:
        jobs = _with_data(jobs, data)
    for job in jobs:
        _check_texts(job)
    # The environment gives the time of a forced command that is to be continued.
    forced_at = checked(FORCED_AT, os.environ.get(FORCED_AT, time.time()), NonNegative)
    for number, job in enumerate(jobs):
        if force or job["force"] is True:
            jobs[number] = replace(job.changed(force=True), forced_at=forced_at)
    return jobs


def _texts_in(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if not isinstance(value, list):
        return [value] if isinstance(value, str) and value else []
    texts = []
    for entry in value:
        texts += _texts_in(entry)
    return texts


def _chosen_variants(params: Sequence[Path], names: Sequence[str]) -> list[Variant]:
    files = []
    for path in params:
        files += preset_files(path)
    variants = []
    for file in dict.fromkeys(files):
        variants += read_variants(file)
    _check_known("variant", names, dict.fromkeys(variant.name for variant in variants if variant.name))
    if not names:
        return variants
    return [variant for variant in variants if variant.name in ("", *names)]


def _check_known(kind: str, names: Iterable[str], known: Mapping[str, Any]) -> None:
    for name in names:
        if name not in known:
            raise unknown_name(kind, name, known)


def _check_texts(job: Job) -> None:
    check_utf8("The working directory", os.getcwd())
    check_utf8("The notebook", str(job.notebook))
    check_utf8("A preset's name", job.name)
    for name, value in job.parameters.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        check_utf8(name, text)
    if isinstance(job["experiment"], str):
        experiment_path(job.out, job["experiment"])  # refuses a name that no file can have


def _job(variant: Variant, changes: Mapping[str, Any], out: Path | None) -> Job:
    file = variant.file
    notebook = _notebook_for(file)
    declared = declared_parameters(cell_sources(notebook, kind="code"), notebook.stem)
    try:
        parameters = _parameters(variant, changes, declared)
    except InputError as error:
        place = f"{file}, variant {variant.name}" if variant.name else file
        raise InputError(f"{place}: {error}") from None
    defaults = {name: _default(parameter, notebook) for name, parameter in declared.items()}
    parameters["output_dir"] = str(_output_folder(file, parameters.get("output_dir"), out))
    if variant.name and "experiment" in defaults:
        experiment = parameters.get("experiment", defaults["experiment"])
        parameters["experiment"] = f"{experiment}-{variant.name}"
    name = f"{file.stem}.{variant.name}" if variant.name else file.stem
    return Job(name, file, notebook, parameters, defaults)


def _parameters(variant: Variant, changes: Mapping[str, Any], declared: Mapping[str, Parameter]) -> dict[str, Any]:
    """Returns the variant's parameters with those of ``changes`` that the notebook has, each in its type."""
    _check_known("parameter", variant.values, declared)
    given = {}
    for name in variant.values:
        given[name] = variant.texts[name] if declared[name].holds_text else variant.values[name]
    if given.get("output_dir") is None:
        given.pop("output_dir", None)
    changed = {}
    for name, value in changes.items():
        if name in declared:
            changed[name] = declared[name].from_command_line(value) if isinstance(value, str) else value
    return {name: declared[name].convert(value) for name, value in merged(given, changed).items()}


def _default(parameter: Parameter, notebook: Path) -> Any:
    """Returns the value in the notebook's first cell, or ``...`` if that computes it."""
    try:
        return ... if parameter.default is ... else parameter.convert(parameter.default)
    except InputError as error:
        raise InputError(f"{notebook}: {error}") from None


def _output_folder(file: Path, output_dir: str | None, out: Path | None) -> Path:
    """Returns the job's folder. ``out`` replaces ``outputs/<name>``, so that data sets kept apart under it stay so."""
    folder = Path(output_dir) if output_dir else Path("outputs", file.resolve().parent.name)
    if out is None:
        return folder
    if folder.parts[:1] == ("outputs",):
        return out.joinpath(*folder.parts[2:])
    return out


def _notebook_for(file: Path) -> Path:
    """Returns the preset's notebook, from the nearest ``notebooks`` folder above it, or else the working directory."""
    name = file.name.partition(".")[0]
    for root in (*file.resolve().parents, Path.cwd()):
        notebooks = {path.stem: path for path in sorted((root / "notebooks").glob("[0-9]*.ipynb"))}
        if name in notebooks:
            return notebooks[name]
        if notebooks:
            raise InputError(f"{file} is not named after a notebook. {unknown_name('notebook', name, notebooks)}")
    raise InputError(f"There is no notebooks folder above {file}, nor in {Path.cwd()}.")


def _with_data(jobs: list[Job], data: str) -> list[Job]:
    """Returns the jobs on ``data``, which holds their data sets under their names, or else is the first of them.

    In that case, the others may lie beside it.
    """
    given = Path(data).expanduser()
    names = [Path(job["data"]).name for job in jobs if job["data"]]
    holds_data_sets = any((given / name).exists() for name in names if not name.startswith("synthetic"))
    parent = given if holds_data_sets else given.parent

    def on_data(job: Job) -> Job:
        name = Path(job["data"]).name
        if name == names[0] and not holds_data_sets:
            return job.changed(data=data)
        if (parent / name).exists():
            return job.changed(data=str(parent / name))
        return job

    return [on_data(job) if job["data"] else job for job in jobs]
