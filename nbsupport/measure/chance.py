"""Whether an accuracy is better than guessing."""

import numpy as np
from scipy.stats import binom

_UNLIKELY = 0.01


def guessing_accuracy(labels: np.ndarray) -> float:
    """Returns the accuracy of always naming the commonest class. Photos of one class count as half of two."""
    _, counts = np.unique(labels, return_counts=True)
    return counts.max() / len(labels) if len(counts) > 1 else 0.5


def beats_guessing(right: int, photos: int, chance: float) -> bool:
    """Returns whether guessing would hardly ever get so many right."""
    return bool(binom.sf(right - 1, photos, chance) < _UNLIKELY)


def is_near_chance(right: int, photos: int, chance: float) -> bool:
    """Returns whether the score may be luck, and is less than a third of the way from chance to a perfect one."""
    return right / photos < chance + (1 - chance) / 3 and not beats_guessing(right, photos, chance)
