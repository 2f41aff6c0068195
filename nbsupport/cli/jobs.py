"""From presets to jobs: one execution of a notebook for each preset, or for each of its variants.

A preset is a YAML file of a notebook's parameters, under a comment that states the cost.
"""

import json
import os
import re
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from nbsupport.plumbing.checks import NonNegative, checked
from nbsupport.plumbing.errors import InputError, unknown_name
from nbsupport.plumbing.reuse import FORCED_AT
from nbsupport.plumbing.texts import MOST_YAML_CHARACTERS, check_utf8, parse_yaml, read_text
from nbsupport.runs.parameters import Parameter, declared_parameters, experiment_path

_MOST_VARIANTS = 1000


@dataclass(frozen=True)
class Variant:
    file: Path
    name: str = ""  # empty for a file without variants
    values: dict[str, Any] = field(default_factory=dict)
    texts: dict[str, Any] = field(default_factory=dict)  # the same, with every value as it was typed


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
        """Returns the texts that these parameters hold, also as entries of lists and dictionaries."""
        entries: list[Any] = []
        for name in names:
            value = list(self[name].values()) if isinstance(self[name], dict) else self[name]
            entries += value if isinstance(value, list) else [value]
        return [entry for entry in entries if isinstance(entry, str) and entry]

    def changed(self, **changes: Any) -> "Job":
        """Returns the job with these values, as far as its notebook has such parameters."""
        known = {name: value for name, value in changes.items() if self.has(name)}
        return replace(self, parameters=self.parameters | known)

    @property
    def out(self) -> Path:
        return Path(self["output_dir"]).expanduser()

    @property
    def executed(self) -> Path:
        return self.out / "notebooks" / f"{self.name}.ipynb"

    @property
    def cost(self) -> str:
        """The sentence after ``Cost:`` in the comment at the top of the preset."""
        lines = read_text(self.preset).strip().splitlines()
        for line in takewhile(lambda line: line.startswith("#"), lines):
            if "Cost:" in line:
                following = line.partition("Cost:")[2].strip()
                return following.partition(". ")[0].removesuffix(".")
        return f"not stated ({self.preset.name} does not open with a comment that has 'Cost: ...')"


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
    files = dict.fromkeys(file for path in params for file in _preset_files(path))
    found = [variant for file in files for variant in _read_variants(file)]
    _check_known("variant", variants, dict.fromkeys(variant.name for variant in found if variant.name))
    chosen = [variant for variant in found if not variants or variant.name in ("", *variants)]
    return jobs_of(chosen, data, out, changes or {}, force)


def _check_known(kind: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise unknown_name(kind, name, known)


def _preset_files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"There is no {path} in {Path.cwd()}. `nbsupport init` copies the presets into a folder.")
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.glob("[!.]*") if file.suffix.lower() in (".yaml", ".yml"))
    if not files:
        raise InputError(f"{path} holds no .yaml file.")
    return files


def _read_variants(file: Path) -> list[Variant]:
    text = read_text(file, most_bytes=MOST_YAML_CHARACTERS)
    values = _by_variant(file, parse_yaml(text, file) or {})
    texts = _by_variant(file, parse_yaml(text, file, as_typed=True) or {})
    return [Variant(file, name, values[name], texts[name]) for name in values]


def _by_variant(file: Path, common: Any) -> dict[str, dict[str, Any]]:
    if not isinstance(common, dict):
        raise InputError(f"{file} should hold lines of the form 'name: value'.")
    variants = common.pop("variants", None)
    if variants is None:
        return {"": common}
    is_named = isinstance(variants, dict) and len(variants) > 0
    if not is_named or not all(isinstance(changes, dict | None) for changes in variants.values()):
        raise InputError(f"{file}: variants should give each a name and its changes, as in 'long: {{epochs: 600}}'.")
    if len(variants) > _MOST_VARIANTS:
        raise InputError(f"{file} has {len(variants):,} variants, and the limit is {_MOST_VARIANTS:,}.")
    for name in variants:
        if not re.fullmatch(r"\w[\w .,=+-]*", name):
            raise InputError(f"{file}: the variant {name!r} names a file, so use letters, digits and _ . , = + -.")
    return {name: _merged(common, changes or {}) for name, changes in variants.items()}


def _merged(parameters: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the parameters with the changes made. A dictionary adds to a dictionary, and does not replace it."""
    result = dict(parameters)
    for name, change in changes.items():
        adds = isinstance(change, dict) and isinstance(result.get(name), dict)
        result[name] = _merged(result[name], change) if adds else change
    return result


def jobs_of(
    variants: Sequence[Variant], data: str | None, out: Path | None, changes: Mapping[str, Any], force: bool
) -> list[Job]:
    """Returns a checked job for each variant."""
    notebooks = {variant.file: _notebook_for(variant.file) for variant in variants}
    declared = {notebook: notebook_parameters(notebook) for notebook in dict.fromkeys(notebooks.values())}
    _check_known("parameter", changes, dict.fromkeys(name for names in declared.values() for name in names))
    jobs = []
    for variant in variants:
        notebook = notebooks[variant.file]
        jobs.append(_job(variant, notebook, declared[notebook], changes, out))
    if data is not None:
        jobs = _with_data(jobs, data)
    # The environment gives the time of a forced command that is to be continued.
    forced_at = checked(FORCED_AT, os.environ.get(FORCED_AT, time.time()), NonNegative)
    for number, job in enumerate(jobs):
        _check_texts(job)
        if force or job["force"] is True:
            jobs[number] = replace(job.changed(force=True), forced_at=forced_at)
    return jobs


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


def notebook_parameters(notebook: Path) -> dict[str, Parameter]:
    """Returns the parameters that a notebook's file declares, with their defaults checked."""
    try:
        cells = [cell for cell in json.loads(notebook.read_bytes())["cells"] if cell["cell_type"] == "code"]
        cells.sort(key=lambda cell: "parameters" not in cell["metadata"].get("tags", []))  # that cell first
        first, *others = ("".join(cell["source"]) for cell in cells)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"Cannot read the notebook {notebook}: {error}") from error
    try:
        parameters = declared_parameters(first, others)
        for name, parameter in parameters.items():
            if parameter.default is not ...:
                parameters[name] = replace(parameter, default=parameter.convert(parameter.default))
        return parameters
    except InputError as error:
        raise InputError(f"{notebook}: {error}") from None


def _job(
    variant: Variant, notebook: Path, declared: Mapping[str, Parameter], changes: Mapping[str, Any], out: Path | None
) -> Job:
    file = variant.file
    try:
        parameters = _parameters(variant, changes, declared)
    except InputError as error:
        place = f"{file}, variant {variant.name}" if variant.name else file
        raise InputError(f"{place}: {error}") from None

    folder = Path(parameters.get("output_dir") or Path("outputs", file.resolve().parent.name))
    if out is not None:  # it replaces outputs/<name>, so that data sets kept apart under that stay so
        folder = out.joinpath(*folder.parts[2:]) if folder.parts[:1] == ("outputs",) else out
    parameters["output_dir"] = str(folder)

    job = Job(file.stem, file, notebook, parameters, {name: declared[name].default for name in declared})
    if not variant.name:
        return job
    return replace(job.changed(experiment=f"{job['experiment']}-{variant.name}"), name=f"{file.stem}.{variant.name}")


def _parameters(variant: Variant, changes: Mapping[str, Any], declared: Mapping[str, Parameter]) -> dict[str, Any]:
    """Returns the variant's parameters with those of ``changes`` that the notebook has, each in its type."""
    _check_known("parameter", variant.values, declared)
    given = {name: (variant.texts if declared[name].holds_text else variant.values)[name] for name in variant.values}
    if given.get("output_dir") is None:
        given.pop("output_dir", None)
    for name, value in changes.items():
        if name in declared:
            if isinstance(value, str) and not declared[name].holds_text:
                value = parse_yaml(value, f"-p {name}")
            given = _merged(given, {name: declared[name].convert(value)})
    return {name: declared[name].convert(value) for name, value in given.items()}


def _with_data(jobs: list[Job], data: str) -> list[Job]:
    """Returns the jobs on ``data``, which holds their data sets under their names, or else is the first of them.

    In that case, the others may lie beside it. LLB's generated task is replaced like the first.
    """
    given = Path(data).expanduser()
    names = [Path(job["data"]).name for job in jobs if job["data"]]
    holds_data_sets = any((given / name).exists() for name in names if not name.startswith("synthetic"))
    parent = given if holds_data_sets else given.parent

    def on_data(job: Job) -> Job:
        name = Path(job["data"]).name
        if name in (names[0], "synthetic-parts") and not holds_data_sets:
            return job.changed(data=data)
        if (parent / name).exists():
            return job.changed(data=str(parent / name))
        return job

    return [on_data(job) if job["data"] else job for job in jobs]


def _check_texts(job: Job) -> None:
    check_utf8("The working directory", os.getcwd())
    check_utf8("The notebook", str(job.notebook))
    check_utf8("A preset's name", job.name)
    for name, value in job.parameters.items():
        check_utf8(name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str))
    if isinstance(job["experiment"], str):
        experiment_path(job.out, job["experiment"])  # refuses a name that no file can have
