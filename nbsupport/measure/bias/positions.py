"""The train-by-test table of the object's position."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import torch

from nbsupport.measure.bias.conditions import Composites
from nbsupport.measure.bias.kept_answers import KeptAnswers
from nbsupport.measure.bias.passes import Question, Runner, Subject, classify
from nbsupport.models import load_classifier
from nbsupport.models.matching import match_outputs
from nbsupport.plumbing.devices import pick_device, pick_workers
from nbsupport.plumbing.progress import Progress
from nbsupport.recombine import Recombination
from nbsupport.runs.records import Run, add_scores
from nbsupport.store import SceneStore
from nbsupport.train.unseen import seen_scenes


def position_table(
    arms: Mapping[str, Sequence[Run]], store: SceneStore, etas: Sequence[int] = (-3, -2, 1, 2, 3), device: str = "auto"
) -> pd.DataFrame:
    """Returns top-1 in percent, a row per arm: on the untouched photos, and on composites under each Bates eta.

    It is the mean over seeds. All models see the same composites, which differ between columns only in the position.
    """
    scenes = store.with_cutouts()
    target = pick_device(device)
    questions = []
    for eta in dict.fromkeys(etas):
        condition = Composites(f"eta={eta}", store, Recombination(originals=0, eta=eta), scenes, draws=1, seed=0)
        questions.append(Question(condition, classify(restrict=False)))

    rows = []
    run_count = sum(len(runs) for runs in arms.values())
    with Progress("Moving the objects", run_count * len(questions) * len(scenes), "pictures") as progress:
        for arm, runs in arms.items():
            for run in runs:
                model = load_classifier(run.folder).to(target)
                subject = Subject(arm, model, match_outputs(store.classes, model.classes, arm))
                accuracies = _accuracies(run, subject, questions, store, scenes, progress)
                add_scores(run, {f"accuracy_{name}": accuracy for name, accuracy in accuracies.items()})
                rows.append({"trained with": arm, "untouched": run.accuracy, **accuracies})
    return 100 * pd.DataFrame(rows).groupby("trained with", sort=False).mean()


def _accuracies(
    run: Run, subject: Subject, questions: list[Question], store: SceneStore, scenes: np.ndarray, progress: Progress
) -> dict[str, float]:
    """Returns the accuracy in each condition, on those of the ``scenes`` that the run's model was not trained on."""
    is_seen = seen_scenes(store, subject.model.trained_on)[scenes]
    if is_seen.any():
        warnings.warn(
            f"{run.folder.name} was trained on {is_seen.sum():,} photos of {store.path}. They are left out.",
            stacklevel=3,
        )
    kept = KeptAnswers(run.folder / "results", questions, [subject], force=False)
    runner = Runner(kept.folders, batch_size=64, workers=pick_workers(subject.model.device), progress=progress)
    right_outputs = torch.from_numpy(np.array(subject.outputs)[store.geometry.label[scenes]])
    accuracies = {}
    for question in questions:
        results = runner.run(question, [subject])[subject.name]
        is_right = results["prediction"] == right_outputs
        accuracies[question.condition.name] = is_right[torch.from_numpy(~is_seen)].double().mean().item()
    return accuracies
