"""Does a model need the background? Each cut-out goes on backgrounds of its class, of any class, and on its own.

The paper's gap shows a shortcut only if the audited photos share it. The flips and the pull do not need that.
"""

from dataclasses import asdict, dataclass, replace

import numpy as np
import pandas as pd

from nbsupport.measure.bias.studies.study import Answers, Measure, Study
from nbsupport.measure.chance import guessing_accuracy, is_near_chance
from nbsupport.measure.intervals import Estimate, bootstrap_means, summary
from nbsupport.recombine import Recombination
from nbsupport.recombine.plan import Paste, Plan
from nbsupport.store import SceneStore

OWN = "own_background"
ALONE = "background_alone"


class _FixedPaste(Paste):
    """Equals no plain paste, so that the planner does not fit it anew to another background."""


def on_its_own_background(plan: Plan, store: SceneStore, rng: np.random.Generator) -> Plan:
    assert plan.paste is not None
    return replace(plan, background=plan.scene, paste=_FixedPaste(**asdict(plan.paste)))


def without_the_object(plan: Plan, store: SceneStore, rng: np.random.Generator) -> Plan:
    return replace(plan, paste=None)


@dataclass(frozen=True)
class Background(Study):
    name = "background"

    @property
    def elsewhere(self) -> str:
        """The condition that differs from ``OWN`` in the background alone. That takes a paste after the crop."""
        return "all" if self.settings.order == "crop_paste" else "other_background"

    def conditions(self) -> dict[str, Recombination]:
        pasted_last = replace(self.base, order="crop_paste")
        return {
            "untouched": Recombination(originals=1),
            "same": replace(self.base, background="same"),
            "all": self.base,
            self.elsewhere: pasted_last,
            OWN: replace(pasted_last, edit_plan=on_its_own_background),
            ALONE: replace(pasted_last, background="original", edit_plan=without_the_object),
        }

    def draws(self, condition: str) -> int:
        return 1 if condition in ("untouched", ALONE) else self.settings.draws

    def measures(self) -> list[Measure]:
        return [
            Measure("accuracy_untouched", headline=True),
            Measure("accuracy_same", headline=True, compares_runs=True),
            Measure("accuracy_all", headline=True, compares_runs=True),
            Measure("background_gap", headline=True, compares_runs=True),
            Measure("accuracy_own_background"),
            Measure("accuracy_background_alone"),
            Measure("background_flips", compares_runs=True),
            Measure("background_pull", compares_runs=True),
        ]

    def estimates(self, answers: Answers) -> dict[str, Estimate]:
        accuracies = self.accuracies(answers)
        return {
            "accuracy_untouched": accuracies["untouched"],
            "accuracy_same": accuracies["same"],
            "accuracy_all": accuracies["all"],
            "background_gap": accuracies["same"] - accuracies["all"],
            "accuracy_own_background": accuracies[OWN],
            "accuracy_background_alone": accuracies[ALONE],
            **self.flips_and_pull(answers),
        }

    def flips_and_pull(self, answers: Answers) -> dict[str, Estimate]:
        swaps = self.swaps(answers)
        outcomes = {
            "flips": swaps.on_own != swaps.on_other,
            "follows_there": swaps.on_own == swaps.alone,
            "follows_anyway": swaps.on_other == swaps.alone,
        }
        by_photo = pd.DataFrame(outcomes).groupby(swaps.key).mean()
        flips, follows_there, follows_anyway = bootstrap_means(by_photo.to_numpy(), self.settings.resamples)
        return {"background_flips": flips, "background_pull": follows_there - follows_anyway}

    def notes(self, answers: Answers) -> dict[str, str]:
        accuracies = self.accuracies(answers)
        untouched = answers.predictions[answers.predictions.condition == "untouched"]
        chance = guessing_accuracy(untouched["class"].to_numpy())
        notes = {}
        if is_near_chance(untouched.correct.sum(), len(untouched), chance):
            notes["accuracy_untouched"] = f"near chance ({chance:.0%}): check the class order and the normalisation"

        has_a_gap = summary(accuracies["same"] - accuracies["all"])["low"] > 0
        alone = summary(accuracies[ALONE])
        swaps = self.swaps(answers)
        has_flips = (swaps.on_own != swaps.on_other).any()  # without any, the gap has nothing to hide
        if has_flips and not has_a_gap and alone["low"] <= chance:
            notes["background_gap"] = (
                "it cannot show a shortcut here, since the backgrounds may not go with the classes"
            )
        return notes

    def swaps(self, answers: Answers) -> pd.DataFrame:
        """Returns a row per cut-out and draw: the answers ``on_own``, ``on_other``, and to its background ``alone``."""
        rows = answers.predictions

        def answers_in(condition: str, name: str, *columns: str) -> pd.DataFrame:
            return rows.loc[rows.condition == condition, ["key", "prediction", *columns]].rename(
                columns={"prediction": name}
            )

        on_own = answers_in(OWN, "on_own", "draw", "class", "correct", "confidence")
        on_other = answers_in(self.elsewhere, "on_other", "draw")
        return on_own.merge(on_other, on=["key", "draw"]).merge(answers_in(ALONE, "alone"), on="key")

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
