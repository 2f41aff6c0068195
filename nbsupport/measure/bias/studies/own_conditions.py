"""The conditions that a user brings, as one more study: how much accuracy does each cost against ``all``?"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from nbsupport.identity.parts import identify
from nbsupport.measure.bias.settings import AuditSettings
from nbsupport.measure.bias.studies.study import Answers, Measure, Study
from nbsupport.measure.intervals import Estimate
from nbsupport.plumbing.errors import InputError
from nbsupport.recombine import Recombination


@dataclass(frozen=True)
class OwnConditions(Study):
    """``digests`` tell an edited condition from the old one. They are taken at once, before a variable changes."""

    name = "own_conditions"
    recombinations: dict[str, Recombination]
    digests: dict[str, str]

    def conditions(self) -> dict[str, Recombination]:
        return {"all": self.base, **self.recombinations}

    def measures(self) -> list[Measure]:
        measures = [Measure("accuracy_all", headline=True)]
        for name, digest in self.digests.items():
            measures.append(Measure(f"accuracy_{name}", headline=True, condition_digest=digest))
            measures.append(Measure(f"drop_{name}", headline=True, condition_digest=digest))
        return measures

    def estimates(self, answers: Answers) -> dict[str, Estimate]:
        accuracies = self.accuracies(answers)
        estimates = {"accuracy_all": accuracies["all"]}
        for name, recombination in self.recombinations.items():
            # A condition that changes nothing is ``all`` on unseen photos too, so its drop is exactly 0.
            accuracy = accuracies["all" if recombination == self.base else name]
            estimates[f"accuracy_{name}"] = accuracy
            estimates[f"drop_{name}"] = accuracies["all"] - accuracy
        return estimates


def own_conditions(
    conditions: Mapping[str, Recombination], settings: AuditSettings, taken_names: Collection[str]
) -> OwnConditions:
    """Returns the study of a user's conditions. ``taken_names`` are those of the built-in conditions and measures."""
    if not isinstance(conditions, Mapping):
        raise InputError(f"conditions is {conditions!r:.200}, but should be {{name: Recombination(...)}}.")
    recombinations = {}
    digests = {}
    for name, recombination in conditions.items():
        _check_name(name, taken_names)
        recombinations[name] = _as_audited(name, recombination, settings)
        digests[name] = identify("condition", recombination=recombinations[name]).digest
    return OwnConditions(settings, recombinations, digests)


def _check_name(name: str, taken_names: Collection[str]) -> None:
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"A condition's name should be some text, such as 'tilted', but one is {name!r}.")
    for needed in (name, f"accuracy_{name}", f"drop_{name}"):
        if needed in taken_names:
            raise InputError(f"Rename the condition {name!r}: a built-in condition or measure is called {needed!r}.")


def _as_audited(name: str, recombination: Recombination, settings: AuditSettings) -> Recombination:
    """Returns the recombination in the audit's order, and without what only training has a use for."""
    if not isinstance(recombination, Recombination):
        raise InputError(
            f"The condition {name!r} is {recombination!r:.200}, but should be a Recombination. A function goes into "
            "one: Recombination(edit_cutout=...) or Recombination(edit_plan=...)."
        )
    if recombination.label != "cutout":
        raise InputError(
            f"The condition {name!r} has label={recombination.label!r}, but an audit scores every picture against its "
            "cut-out's class. Leave label out."
        )
    is_schedule = isinstance(recombination.originals, str)
    return replace(
        recombination,
        order=settings.order,
        originals=0 if is_schedule else recombination.originals,
        misses="original",  # an audit picks scenes with cut-outs itself, by their place in the store
    )
