"""The groups that a user brings, as one more study: the accuracy on each group's untouched photos."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nbsupport.measure.bias.studies.study import Answers, Measure, Study
from nbsupport.measure.intervals import Estimate, bootstrap_means, lowest
from nbsupport.plumbing.files import digest
from nbsupport.recombine import Recombination

WORST = "worst group"


@dataclass(frozen=True)
class ByGroup(Study):
    name = "groups"
    groups: dict[str, str]  # by key, for the audited photos alone

    def conditions(self) -> dict[str, Recombination]:
        return {"untouched": Recombination(originals=1)}

    def draws(self, condition: str) -> int:
        return 1

    def measures(self) -> list[Measure]:
        grouping = digest(self.groups)
        measures = [Measure(_measure_of(group), condition_digest=grouping) for group in sorted({*self.groups.values()})]
        return [*measures, Measure("worst_group", headline=True, condition_digest=grouping)]

    def estimates(self, answers: Answers) -> dict[str, Estimate]:
        right = answers.correctness(["untouched"])["untouched"]
        accuracies = group_accuracies(right, self.groups, self.settings.resamples)
        estimates = {_measure_of(group): accuracy for group, accuracy in accuracies.items()}
        return estimates | {"worst_group": lowest(list(accuracies.values()))}

    @staticmethod
    def title_of(measure: str) -> str:
        return WORST if measure == "worst_group" else measure.removeprefix(_measure_of(""))


def group_accuracies(right: pd.Series, groups: Mapping[str, str], resamples: int) -> dict[str, Estimate]:
    """Returns the accuracy in each group that has a photo. ``right`` has the share of right answers, by key."""
    group_of_photo = np.array([groups.get(key, "") for key in right.index])
    names = sorted(set(group_of_photo.tolist()) - {""})
    is_member = group_of_photo[:, None] == np.array(names, str)
    means = bootstrap_means(np.where(is_member, right.to_numpy()[:, None], np.nan), resamples)
    return dict(zip(names, means, strict=True))


def _measure_of(group: str) -> str:
    return f"group: {group}"
