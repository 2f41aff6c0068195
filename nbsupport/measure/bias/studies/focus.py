"""Does a model look at the object? This study's one condition is explained by attribution, and not classified."""

from dataclasses import dataclass

import numpy as np

from nbsupport.measure.bias.studies.background import Background
from nbsupport.measure.bias.studies.study import Answers, Measure, Study
from nbsupport.measure.intervals import Estimate, bootstrap_means, bootstrap_median
from nbsupport.recombine import Recombination

EXPLAINED = "focus"  # the name of that condition


@dataclass(frozen=True)
class Focus(Study):
    name = "focus"

    def conditions(self) -> dict[str, Recombination]:
        backgrounds = Background(self.settings).conditions()
        return {EXPLAINED: backgrounds[self.settings.focus_on]}

    def photos(self, available: int) -> int:
        return min(self.settings.focus_photos or available, available)

    def draws(self, condition: str) -> int:
        return 1

    def measures(self) -> list[Measure]:
        measures = []
        for method in self.settings.methods:
            depends_on = ("focus_on", "steps") if method == "integrated_gradients" else ("focus_on",)
            measures += [
                Measure(f"focus_{method}", unit="ratio", headline=True, compares_runs=True, depends_on=depends_on),
                Measure(f"median_focus_{method}", unit="ratio", headline=True, depends_on=depends_on),
                Measure(f"empty_maps_{method}", depends_on=depends_on),
            ]
        return measures

    def estimates(self, answers: Answers) -> dict[str, Estimate]:
        resamples = self.settings.resamples
        estimates = {}
        for method, rows in answers.focus.groupby("method", sort=False):
            focus = rows[["focus"]].to_numpy(float)
            is_empty = rows[["empty_map"]].to_numpy(float)
            # Focus has a long tail and no useful upper limit, so an unseen photo may lie well beyond those seen.
            highest = max(2 * np.nan_to_num(focus).max(), 1)
            estimates[f"focus_{method}"] = bootstrap_means(focus, resamples, highest)[0]
            estimates[f"median_focus_{method}"] = bootstrap_median(focus[:, 0], resamples, highest)
            estimates[f"empty_maps_{method}"] = bootstrap_means(is_empty, resamples)[0]
        return estimates

    def notes(self, answers: Answers) -> dict[str, str]:
        notes = {}
        for method, rows in answers.focus.groupby("method", sort=False):
            left_out = rows.focus.isna().sum()
            if left_out:
                note = f"without {left_out} of {len(rows)} photos; {rows.empty_map.sum()} have an all-zero map"
                notes[f"focus_{method}"] = note
                notes[f"median_focus_{method}"] = note
        return notes
