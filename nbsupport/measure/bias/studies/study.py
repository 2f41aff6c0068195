"""What a bias study says about itself. The audit, its report, its files and the runs' scores need nothing else."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

import pandas as pd

from nbsupport.measure.bias.settings import AuditSettings
from nbsupport.measure.intervals import Estimate, bootstrap_means
from nbsupport.photos.collection import Photos
from nbsupport.recombine import Recombination


@dataclass(frozen=True)
class Measure:
    """How one row of a report's table is to be read."""

    name: str
    unit: Literal["share", "ratio", "p_value"] = "share"  # a share is shown in percent; a log-ratio is a ratio
    headline: bool = False  # whether the report's overview shows it
    compares_runs: bool = False  # whether the tables of 09_report show it
    describes_chance: bool = False  # if so, its difference between two models means nothing
    divided_by: str | None = None  # an accuracy; where that is near chance, this measure gets a warning
    depends_on: tuple[str, ...] = ()  # the settings that change it, besides seed, restrict and order
    condition_digest: str | None = None  # of the user's own condition that it measures


@dataclass(frozen=True)
class Answers:
    """One model's rows of a report's ``predictions`` and ``focus``."""

    predictions: pd.DataFrame
    focus: pd.DataFrame

    def correctness(self, conditions: Iterable[str]) -> pd.DataFrame:
        """Returns the share of draws that were right, with a row per photo and a column per condition."""
        return self.per_photo("correct", conditions)

    def per_photo(self, column: str, conditions: Iterable[str]) -> pd.DataFrame:
        """Returns the mean over the draws of a column of ``predictions``, by photo (rows) and condition."""
        names = list(conditions)
        rows = self.predictions[self.predictions.condition.isin(names)]
        means = rows.pivot_table(column, index="key", columns="condition", observed=True)
        return means[names].astype(float)


@dataclass(frozen=True)
class Study(ABC):
    """Some conditions that are shown to a model, and the measures that follow from its answers."""

    name: ClassVar[str]
    settings: AuditSettings

    @abstractmethod
    def conditions(self) -> dict[str, Recombination]:
        """Returns the conditions by name. Two studies share a condition by giving the same one the same name."""

    @abstractmethod
    def measures(self) -> list[Measure]:
        """Returns a description of each measure that :meth:`estimates` gives."""

    @abstractmethod
    def estimates(self, answers: Answers) -> dict[str, Estimate]:
        """Returns the estimate of each measure for one model, by the measure's name."""

    def notes(self, answers: Answers) -> dict[str, str]:
        """Returns what a reader must know about some of one model's measures, by the measure's name."""
        return {}

    def photos(self, available: int) -> int:
        """Returns how many of the audit's cut-outs the study uses."""
        return available

    def draws(self, condition: str) -> int:
        """Returns how many composites of each cut-out the condition has."""
        return self.settings.draws

    @property
    def base(self) -> Recombination:
        """The condition ``all``. One that differs from it in one setting shares every other random draw with it."""
        return Recombination(originals=0, order=self.settings.order)

    def accuracies(self, answers: Answers) -> dict[str, Estimate]:
        """Returns the accuracy in each of the study's conditions. Their differences and ratios are paired."""
        right = answers.correctness(self.conditions())
        means = bootstrap_means(right.to_numpy(), self.settings.resamples)
        return dict(zip(right.columns, means, strict=True))


@dataclass(frozen=True)
class Benchmark(Study):
    """A study on published photos, in place of the store's. Each of its ``parts`` is a condition."""

    parts: ClassVar[tuple[str, ...]]

    @abstractmethod
    def open(self, folder: Path) -> dict[str, Photos]:
        """Returns the photos of each part."""

    def conditions(self) -> dict[str, Recombination]:
        return {}

    @property
    def condition_names(self) -> list[str]:
        return [f"{self.name}_{part}" for part in self.parts]
