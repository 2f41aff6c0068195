"""The bias studies, a file each. To add one, write its file and list it in ``BUILT_IN``."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from nbsupport.measure.bias.settings import AuditSettings
from nbsupport.measure.bias.studies import background, centre, counteranimal, focus, imagenet9, probes, size
from nbsupport.measure.bias.studies.own_conditions import own_conditions
from nbsupport.measure.bias.studies.study import Benchmark, Measure, Study
from nbsupport.plumbing.checks import with_changes
from nbsupport.plumbing.errors import unknown_name
from nbsupport.recombine import Recombination

# In the order of a report's rows.
BUILT_IN: list[type[Study]] = [
    background.Background,
    imagenet9.ImageNet9,
    counteranimal.CounterAnimal,
    focus.Focus,
    centre.Centre,
    size.Size,
    probes.CentreProbe,
    probes.SizeProbe,
]


def study_names() -> tuple[str, ...]:
    """Returns the names that ``studies`` can hold. A benchmark is chosen by giving its folder instead."""
    return tuple(kind.name for kind in BUILT_IN if not issubclass(kind, Benchmark))


def benchmark_names() -> tuple[str, ...]:
    return tuple(kind.name for kind in BUILT_IN if issubclass(kind, Benchmark))


ALL_STUDIES = ("background", "focus", "centre", "size")  # all of the paper's; the others run only if they are named


def audit_settings(studies: Sequence[str] = ALL_STUDIES, **changes: Any) -> AuditSettings:
    """Returns the checked settings that :func:`audit` makes of the same arguments. It reads no file."""
    changes["studies"] = [studies] if isinstance(studies, str) else studies
    settings = with_changes(AuditSettings(), changes)
    for name in settings.studies:
        if name not in study_names():
            raise unknown_name("study", name, study_names())
    return settings


def chosen_studies(
    settings: AuditSettings, benchmarks: Collection[str], conditions: Mapping[str, Recombination] | None
) -> list[Study]:
    """Returns the studies of an audit: the built-in ones that it names, and then that of the user's conditions."""
    studies = [kind(settings) for kind in BUILT_IN if kind.name in settings.studies or kind.name in benchmarks]
    if conditions:
        taken_names = _built_in_names(settings) | _built_in_names(AuditSettings())
        studies.append(own_conditions(conditions, settings, taken_names))
    return studies


def default_measures() -> dict[str, Measure]:
    """Returns the measures of all built-in studies under the default settings, by their names."""
    measures = {}
    for kind in BUILT_IN:
        for measure in kind(AuditSettings()).measures():
            measures[measure.name] = measure
    return measures


def _built_in_names(settings: AuditSettings) -> set[str]:
    """Returns the names of the conditions and measures of all built-in studies, whether they are run or not."""
    names: set[str] = set()
    for kind in BUILT_IN:
        study = kind(settings)
        names.update(study.condition_names if isinstance(study, Benchmark) else study.conditions())
        names.update(measure.name for measure in study.measures())
    return names
