"""ImageNet-9: objects of nine coarse classes, on backgrounds of the same class or a random one."""

from dataclasses import dataclass, replace
from pathlib import Path

from nbsupport.measure.bias.studies.study import Answers, Benchmark, Measure
from nbsupport.measure.intervals import Estimate, bootstrap_means
from nbsupport.photos.background_benchmarks import IMAGENET9_VARIANTS, imagenet9_object, open_imagenet9
from nbsupport.photos.collection import Photos


@dataclass(frozen=True)
class ImageNet9(Benchmark):
    name = "imagenet9"
    parts = IMAGENET9_VARIANTS

    def open(self, folder: Path) -> dict[str, Photos]:
        return open_imagenet9(folder)

    def measures(self) -> list[Measure]:
        return [
            *(Measure(name) for name in self.condition_names),
            Measure("imagenet9_gap", headline=True, compares_runs=True),
            Measure("imagenet9_gap_original", headline=True),
        ]

    def estimates(self, answers: Answers) -> dict[str, Estimate]:
        rows = answers.predictions[answers.predictions.condition.isin(self.condition_names)]
        # The variants are paired by their object. Two composites of one object are counted, and so stay two photos.
        objects = rows["class"].astype(str) + "/" + rows.key.astype(str).map(imagenet9_object)
        repeats = rows.groupby([rows.condition, objects], observed=True).cumcount()
        paired = replace(answers, predictions=rows.assign(key=objects + "#" + repeats.astype(str)))
        right = paired.correctness(self.condition_names)
        original, mixed_same, mixed_rand = bootstrap_means(right.to_numpy(), self.settings.resamples)
        return {
            "imagenet9_original": original,
            "imagenet9_mixed_same": mixed_same,
            "imagenet9_mixed_rand": mixed_rand,
            "imagenet9_gap": mixed_same - mixed_rand,
            "imagenet9_gap_original": original - mixed_rand,
        }
