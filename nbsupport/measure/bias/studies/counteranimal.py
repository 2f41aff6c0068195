"""CounterAnimal: real photos of animals on their common backgrounds, and on unusual ones."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nbsupport.measure.bias.studies.study import Answers, Benchmark, Measure
from nbsupport.measure.intervals import Estimate, bootstrap_means
from nbsupport.photos.background_benchmarks import open_counteranimal
from nbsupport.photos.collection import Photos


@dataclass(frozen=True)
class CounterAnimal(Benchmark):
    name = "counteranimal"
    parts = ("common", "counter")

    def open(self, folder: Path) -> dict[str, Photos]:
        return open_counteranimal(folder)

    def measures(self) -> list[Measure]:
        return [
            Measure("counteranimal_common"),
            Measure("counteranimal_counter"),
            Measure("counteranimal_gap", headline=True, compares_runs=True),
            Measure("counteranimal_common_per_class"),
            Measure("counteranimal_counter_per_class"),
            Measure("counteranimal_gap_per_class"),
        ]

    def estimates(self, answers: Answers) -> dict[str, Estimate]:
        rows = answers.predictions[answers.predictions.condition.isin(self.condition_names)]
        # A column per part. A photo is in only one of them, and is NaN in the other.
        columns = [
            np.where(rows.condition == name, rows.correct.astype(float), np.nan) for name in self.condition_names
        ]
        right = np.column_stack(columns)
        class_sizes = rows.groupby(["condition", "class"], observed=True).correct.transform("size").to_numpy()

        resamples = self.settings.resamples
        common, counter = bootstrap_means(right, resamples)
        common_per_class, counter_per_class = bootstrap_means(right, resamples, importance=1 / class_sizes[:, None])
        return {
            "counteranimal_common": common,
            "counteranimal_counter": counter,
            "counteranimal_gap": common - counter,
            "counteranimal_common_per_class": common_per_class,
            "counteranimal_counter_per_class": counter_per_class,
            "counteranimal_gap_per_class": common_per_class - counter_per_class,
        }
