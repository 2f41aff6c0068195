"""A look at a few untouched photos before an audit: a model that was loaded wrongly has no biases worth measuring."""

import warnings

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from nbsupport.measure.bias.conditions import Composites
from nbsupport.measure.bias.passes import Subject, fast_logits
from nbsupport.measure.bias.settings import AuditSettings
from nbsupport.measure.chance import beats_guessing, guessing_accuracy, is_near_chance
from nbsupport.plumbing.errors import some
from nbsupport.recombine import Recombination
from nbsupport.store import SceneStore

_PHOTOS = 48
_AT_ONCE = 8


def warn_if_near_chance(subject: Subject, store: SceneStore, settings: AuditSettings) -> None:
    """Warns if guessing could score about as well as the model, and names the likely causes."""
    scenes = np.random.default_rng(0).permutation(store.with_cutouts(min(settings.max_photos or _PHOTOS, _PHOTOS)))
    labels = store.geometry.label[scenes]
    chance = guessing_accuracy(labels)

    untouched = Composites("untouched", store, Recombination(originals=1), scenes, draws=1, seed=settings.seed)
    pictures = untouched.pictures(untouched.view(subject.model.preprocessing))
    wanted = np.array(subject.outputs)[labels]
    answers: list[int] = []
    for start in range(0, len(scenes), _AT_ONCE):
        images = torch.stack([pictures[number][0] for number in range(len(scenes))[start : start + _AT_ONCE]])
        logits = fast_logits(subject, images.to(subject.model.device) / 255, settings.restrict)
        answers += subject.predict(logits, settings.restrict).tolist()
        right = int(np.sum(wanted[: len(answers)] == answers))
        if beats_guessing(right, len(answers), chance):
            return
    if not is_near_chance(right, len(answers), chance):
        return
    warnings.warn(
        f"{subject.name} is right on {right} of {len(answers)} untouched photos, which is near chance ({chance:.0%}), "
        f"so its audit will mean little. {_likely_cause(subject, store, labels, np.array(answers))}",
        stacklevel=4,
    )


def _likely_cause(subject: Subject, store: SceneStore, labels: np.ndarray, answers: np.ndarray) -> str:
    """Returns what to check. Answers that tell the classes apart, under other names, point to the classes' order."""
    model = subject.model
    counts = np.zeros((len(store.classes), len(model.classes)), int)
    np.add.at(counts, (labels, answers), 1)
    paired_labels, paired_outputs = linear_sum_assignment(counts, maximize=True)
    has_several_each = len(labels) >= 4 * len(set(labels.tolist()))
    if has_several_each and counts[paired_labels, paired_outputs].sum() >= 0.8 * len(labels):
        pairs = zip(paired_labels, paired_outputs, strict=True)
        swaps = [f"{store.classes[label]} for {model.classes[output]}" for label, output in pairs]
        return f"Check the class order: it must be that of the model's outputs. It takes {some(swaps)}."
    preprocessing = model.preprocessing
    return (
        f"Check the class order ({some(model.classes)}), and the normalisation and size: mean={preprocessing.mean}, "
        f"std={preprocessing.std}, size={preprocessing.size}. All must be as in training."
    )
