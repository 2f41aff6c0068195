"""From parameter files to jobs: one execution of a notebook for each file, or for each of its variants."""

import json
import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nbsupport.identity.reuse import FORCED_AT
from nbsupport.plumbing.checks import NonNegative, checked
from nbsupport.plumbing.errors import InputError, unknown_name
from nbsupport.plumbing.texts import MOST_YAML_CHARACTERS, check_utf8, parse_yaml, read_text
from nbsupport.runs.experiments import experiment_path
from nbsupport.runs.parameter_types import Parameter
from nbsupport.runs.parameters import declared_parameters

_MOST_VARIANTS = 1000


@dataclass(frozen=True)
class Job:
    name: str  # the file's, and the variant's
    notebook: Path
    parameters: dict[str, Any]
    defaults: dict[str, Any]
    forced_at: float | None = None  # when the command was given; a job that SLURM requeues keeps it

    def __getitem__(self, name: str) -> Any:
        """A parameter as the notebook will see it; None if it has no such one."""
        return self.parameters.get(name, self.defaults.get(name))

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


@dataclass(frozen=True)
class _Variant:
    file: Path
    name: str  # empty for a file without variants
    values: dict[str, Any]
    texts: dict[str, Any]  # the same, with every value as it was typed


def read_params(path: Path, as_typed: bool = False) -> dict[str, Any]:
    parameters = parse_yaml(read_text(path, most_bytes=MOST_YAML_CHARACTERS), path, as_typed) or {}
    if not isinstance(parameters, dict):
        raise InputError(f"{path} should hold lines of the form 'name: value'.")
    return parameters


def cell_sources(notebook: Path, kind: str | None = None) -> list[str]:
    """Returns the text of the notebook's cells, or of those of one kind, such as ``code``."""
    try:
        cells = json.loads(notebook.read_bytes())["cells"]
        return ["".join(cell["source"]) for cell in cells if kind in (None, cell["cell_type"])]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"Cannot read the notebook {notebook}: {error}") from error


def plan_jobs(
    params: Sequence[Path],
    data: str | None = None,
    out: Path | None = None,
    variants: Sequence[str] = (),
    changes: Mapping[str, Any] | None = None,
    force: bool = False,
) -> list[Job]:
    """``03_imagenet_training.yaml`` and ``03_imagenet_training.vit.yaml`` both run that notebook.

    Of a file with variants, only ``variants`` are taken, if any are named. ``changes`` go to each notebook that has
    such a parameter; a text among them is read as one from the command line.
    """
    files, changes = dict.fromkeys(file for path in params for file in _files(path)), changes or {}
    listed = [variant for file in files for variant in _read_variants(file)]
    names = dict.fromkeys(variant.name for variant in listed if variant.name)
    if strangers := [name for name in variants if name not in names]:
        raise unknown_name("variant", strangers[0], names)
    jobs = [_job(variant, changes, out) for variant in listed if not variants or variant.name in ("", *variants)]
    known = dict.fromkeys(name for job in jobs for name in job.defaults)
    if strangers := [name for name in changes if name not in known]:
        raise unknown_name("parameter", strangers[0], known)
    if data is not None:
        jobs = _with_data(jobs, data)
    for job in jobs:
        _check_texts(job)
    forced_at = time_of_command()
    return [_forced(job, forced_at) if force or job["force"] is True else job for job in jobs]


def time_of_command() -> float:
    """Returns the present time, unless the environment gives that of a forced command which is to be continued."""
    return checked(FORCED_AT, os.environ.get(FORCED_AT, time.time()), NonNegative)


def _forced(job: Job, forced_at: float) -> Job:
    parameters = job.parameters | {"force": True} if "force" in job.defaults else job.parameters
    return replace(job, parameters=parameters, forced_at=forced_at)


def _check_texts(job: Job) -> None:
    check_utf8("The working directory", os.getcwd())
    check_utf8("The notebook", str(job.notebook))
    check_utf8("A preset's name", job.name)
    for name, value in job.parameters.items():
        check_utf8(name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str))
    if isinstance(job["experiment"], str):
        experiment_path(job.out, job["experiment"])


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"There is no {path} in {Path.cwd()}. `nbsupport init` copies the presets into a folder.")
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.glob("[!.]*") if file.suffix.lower() in (".yaml", ".yml"))
    if not files:
        raise InputError(f"{path} holds no .yaml file.")
    return files


def _read_variants(file: Path) -> list[_Variant]:
    values = _variants(file, read_params(file))
    texts = _variants(file, read_params(file, as_typed=True))
    return [_Variant(file, name, values[name], texts[name]) for name in values]


def _variants(file: Path, common: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each variant's parameters; a file without any has the one variant ``""``."""
    variants = common.pop("variants", None)
    if variants is None:
        return {"": common}
    if not (variants and isinstance(variants, dict) and all(isinstance(v, dict | None) for v in variants.values())):
        raise InputError(f"{file}: variants should give each a name and its changes, as in 'long: {{epochs: 600}}'.")
    if len(variants) > _MOST_VARIANTS:
        raise InputError(f"{file} has {len(variants):,} variants, and the limit is {_MOST_VARIANTS:,}.")
    if strange := [name for name in variants if not re.fullmatch(r"\w[\w .,=+-]*", name)]:
        raise InputError(f"{file}: the variant {strange[0]!r} names a file, so use letters, digits and _ . , = + -.")
    return {name: _merged(common, own or {}) for name, own in variants.items()}


def _merged(common: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    both = [name for name in own if isinstance(own[name], dict) and isinstance(common.get(name), dict)]
    return {**common, **own} | {name: _merged(common[name], own[name]) for name in both}


def _parameters(variant: _Variant, changes: Mapping[str, Any], declared: Mapping[str, Parameter]) -> dict[str, Any]:
    """Returns the variant's parameters with those of ``changes`` that the notebook has, each in its type."""
    given = {}
    for name in variant.values:
        if name not in declared:
            raise unknown_name("parameter", name, declared)
        given[name] = variant.texts[name] if declared[name].holds_text else variant.values[name]
    if given.get("output_dir") is None:
        given.pop("output_dir", None)
    changed = {
        name: declared[name].from_command_line(value) if isinstance(value, str) else value
        for name, value in changes.items()
        if name in declared
    }
    return {name: declared[name].convert(value) for name, value in _merged(given, changed).items()}


def _job(variant: _Variant, changes: Mapping[str, Any], out: Path | None) -> Job:
    file, notebook = variant.file, _notebook_for(variant.file)
    declared = declared_parameters(cell_sources(notebook, kind="code"), notebook.stem)
    try:
        parameters = _parameters(variant, changes, declared)
    except InputError as error:
        where = f"{file}, variant {variant.name}" if variant.name else file
        raise InputError(f"{where}: {error}") from None
    defaults = {name: _default(parameter, notebook) for name, parameter in declared.items()}
    folder = Path(parameters.get("output_dir") or Path("outputs", file.resolve().parent.name))
    if out:  # in place of outputs/<name>, so that presets which keep data sets apart under it still do
        folder = out.joinpath(*folder.parts[2:]) if folder.parts[:1] == ("outputs",) else out
    parameters["output_dir"] = str(folder)
    if variant.name and "experiment" in defaults:
        parameters["experiment"] = f"{parameters.get('experiment', defaults['experiment'])}-{variant.name}"
    name = f"{file.stem}.{variant.name}" if variant.name else file.stem
    return Job(name, notebook, parameters, defaults)


def _default(parameter: Parameter, notebook: Path) -> Any:
    """Returns the value in the notebook's first cell, or ``...`` if that computes it."""
    try:
        return ... if parameter.default is ... else parameter.convert(parameter.default)
    except InputError as error:
        raise InputError(f"{notebook}: {error}") from None


def _notebook_for(file: Path) -> Path:
    """From the nearest ``notebooks`` folder above the file, or else the one in the working directory."""
    for root in (*file.resolve().parents, Path.cwd()):
        if notebooks := {path.stem: path for path in sorted((root / "notebooks").glob("[0-9]*.ipynb"))}:
            if (name := file.name.partition(".")[0]) not in notebooks:
                raise InputError(f"{file} is not named after a notebook. {unknown_name('notebook', name, notebooks)}")
            return notebooks[name]
    raise InputError(f"There is no notebooks folder above {file}, nor in {Path.cwd()}.")


def _with_data(jobs: list[Job], data: str) -> list[Job]:
    """``data`` holds the jobs' data sets under their names; or else it is the first, and others may lie beside it."""
    given, names = Path(data).expanduser(), [Path(job["data"]).name for job in jobs if job["data"]]
    holds = any((given / name).exists() for name in names if not name.startswith("synthetic"))

    def place(job: Job) -> Job:
        name = Path(job["data"]).name
        found = (given if holds else given.parent) / name
        there = data if name == names[0] and not holds else str(found) if found.exists() else job["data"]
        return replace(job, parameters=job.parameters | {"data": there})

    return [place(job) if job["data"] else job for job in jobs]
