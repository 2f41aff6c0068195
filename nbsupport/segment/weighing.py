"""Chooses among dozens of masks: the main object, its other instances, and the chance that their union is wrong."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from nbsupport.segment.candidates import Candidate
from nbsupport.segment.signs import Masks, Proposals

# Fitted by ``benchmarks/fit_masks.py``, once and for all classes.
WEIGHTS: dict[str, dict[str, float]] = {
    "object": {
        "agreement": 2.54,
        "votes_inside": 1.18,
        "detected": 0.74,
        "attention": 5.64,
        "contrast": 4.07,
        "fill": -1.81,
        "border": -1.81,
    },
    "instance": {"constant": -5.04, "likeness": 5.71, "score": 0.49, "support": 5.57, "larger": -1.67, "contrast": 2.2},
    "mistake": {"constant": 2.96, "expected_iou": -4.15, "support": -3.51},
}
INSTANCE_FROM = 0.45  # the chance from which a mask counts as another instance
MOST_OVERLAP = 0.2  # of such a mask with those that are already chosen


def weighed(signs: Mapping[str, Any], weights: Mapping[str, float]) -> Any:
    """Returns the sum of the signs, each times its weight."""
    return sum(weight * signs[name] for name, weight in weights.items())


def chances_to_be_main(masks: Masks, weights: Mapping[str, float]) -> np.ndarray:
    """Returns each mask's chance to be the best one of the main object."""
    return softmax(weighed(masks.of_the_object(), weights))


def with_other_instances(masks: Masks, main: int, weights: Mapping[str, float]) -> list[int]:
    """Returns ``main``, and then the masks elsewhere in the photo that likely show its class too."""
    chances = expit(weighed(masks.of_another_instance(main), weights))
    chosen = [main]
    for other in np.argsort(-chances, kind="stable").tolist():
        overlap = masks.cells[other] @ masks.cells[chosen].max(axis=0) / masks.areas[other]
        if chances[other] >= INSTANCE_FROM and overlap < MOST_OVERLAP:
            chosen.append(other)
    return chosen


def choose(proposals: Proposals, prompt: str, height: int, width: int) -> Candidate | None:
    """Returns the mask of every instance at this size, with its doubt; or None if all that were proposed are empty."""
    masks = Masks(proposals)
    if not len(masks.numbers):
        return None
    chances = chances_to_be_main(masks, WEIGHTS["object"])
    main = int(chances.argmax())
    chosen = with_other_instances(masks, main, WEIGHTS["instance"])
    union = np.any([proposals.mask(number, height, width) for number in masks.numbers[chosen]], axis=0)
    doubt = float(expit(weighed(masks.of_a_mistake(chosen, chances), WEIGHTS["mistake"])))
    return Candidate(union, prompt, float(masks.scores[main]), doubt) if union.any() else None
