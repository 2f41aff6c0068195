"""Does a model need the object large? Each cut-out's area is multiplied by each of the size factors."""

from dataclasses import dataclass, replace

from nbsupport.measure.bias.studies.study import Answers, Measure, Study
from nbsupport.measure.intervals import Estimate, exactly
from nbsupport.recombine import Recombination


@dataclass(frozen=True)
class Size(Study):
    name = "size"

    def conditions(self) -> dict[str, Recombination]:
        return {
            f"size_{factor:g}": replace(self.base, size="mean", size_factor=factor) for factor in self.settings.factors
        }

    def measures(self) -> list[Measure]:
        unchanged = "accuracy_size_1"
        bias = Measure(
            "size_bias", headline=True, compares_runs=True, divided_by=unchanged, depends_on=("smallest_factor",)
        )
        accuracies = [Measure(f"accuracy_{name}") for name in self.conditions()]
        ratios = [Measure(f"relative_{name}", divided_by=unchanged) for name in self.conditions()]
        return [bias, *accuracies, *ratios]

    def estimates(self, answers: Answers) -> dict[str, Estimate]:
        accuracies = self.accuracies(answers)
        unchanged = accuracies["size_1"]
        smallest = accuracies[f"size_{self.settings.smallest_factor:g}"]
        estimates = {"size_bias": exactly(1) - smallest / unchanged}
        for name, accuracy in accuracies.items():
            estimates[f"accuracy_{name}"] = accuracy
        for name, accuracy in accuracies.items():
            estimates[f"relative_{name}"] = accuracy / unchanged
        return estimates
