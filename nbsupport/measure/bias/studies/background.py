"""Does a model need the background? Each cut-out goes on a background of its own class, and on one of any class."""

from dataclasses import dataclass, replace

import pandas as pd

from nbsupport.measure.bias.studies.study import Answers, Measure, Study
from nbsupport.measure.intervals import Estimate, bootstrap_means, summary
from nbsupport.recombine import Recombination


@dataclass(frozen=True)
class Background(Study):
    name = "background"

    def conditions(self) -> dict[str, Recombination]:
        return {
            "untouched": Recombination(originals=1),
            "same": replace(self.base, background="same"),
            "all": self.base,
        }

    def draws(self, condition: str) -> int:
        return 1 if condition == "untouched" else self.settings.draws

    def measures(self) -> list[Measure]:
        return [
            Measure("accuracy_untouched", headline=True),
            Measure("accuracy_same", headline=True, compares_runs=True),
            Measure("accuracy_all", headline=True, compares_runs=True),
            Measure("background_gap", headline=True, compares_runs=True),
        ]

    def estimates(self, answers: Answers) -> dict[str, Estimate]:
        accuracies = self.accuracies(answers)
        return {
            "accuracy_untouched": accuracies["untouched"],
            "accuracy_same": accuracies["same"],
            "accuracy_all": accuracies["all"],
            "background_gap": accuracies["same"] - accuracies["all"],
        }

    def class_gaps(self, answers: Answers) -> pd.DataFrame:
        """Returns a row per class with its two accuracies, their gap and its interval. The widest gap comes first."""
        right = answers.correctness(["same", "all"])
        rows = answers.predictions[answers.predictions.condition == "same"]
        class_of_photo = rows.drop_duplicates("key").set_index("key")["class"]
        gaps = []
        for class_name, photos in right.groupby(class_of_photo[right.index].to_numpy()):
            on_same, on_all = bootstrap_means(photos.to_numpy(), self.settings.resamples)
            interval = summary(on_same - on_all)
            gaps.append(
                {
                    "class": class_name,
                    "photos": len(photos),
                    "same": photos["same"].mean(),
                    "all": photos["all"].mean(),
                    # The mean of the differences, so that equal gaps are rounded alike, and tie.
                    "gap": (photos["same"] - photos["all"]).mean(),
                    "low": interval["low"],
                    "high": interval["high"],
                }
            )
        return pd.DataFrame(gaps).sort_values("gap", ascending=False, kind="stable", ignore_index=True)
