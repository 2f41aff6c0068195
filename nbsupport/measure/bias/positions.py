"""The train-by-test table of the object's position."""

import warnings
from collections.abc import Mapping, Sequence

import pandas as pd
import torch

from nbsupport.measure.bias.conditions import Composites
from nbsupport.measure.bias.kept_answers import KeptAnswers
from nbsupport.measure.bias.passes import Runner, Subject, classify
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
    """Top-1 in percent, a row per arm: on the untouched photos, and on ``store``'s composites under each Bates eta.

    The mean over seeds. All models see the same composites, which differ between columns only in the position.
    """
    scenes, target, probe = store.with_cutouts(), pick_device(device), classify(restrict=False)
    labels = torch.from_numpy(store.geometry.label[scenes]).long()
    settings = {f"eta={eta}": Recombination(originals=0, eta=eta) for eta in etas}
    conditions = [Composites(name, store, how, scenes, 1, 0) for name, how in settings.items()]
    runs, rows = [(arm, run) for arm in arms for run in arms[arm]], []
    with Progress("Moving the objects", len(runs) * len(etas) * len(scenes), "pictures") as progress:
        for arm, run in runs:
            model = load_classifier(run.folder).to(target)
            subject = Subject(arm, model, match_outputs(store.classes, model.classes, arm))
            questions = [(condition, probe) for condition in conditions]
            kept = KeptAnswers(run.folder / "results", questions, [subject], force=False)
            runner, scores = Runner(kept.folders, 64, pick_workers(target), progress), {}
            unseen = ~seen_scenes(store, model.trained_on)[scenes]
            if not unseen.all():
                warnings.warn(
                    f"{run.folder.name} was trained on {(~unseen).sum():,} photos of {store.path}. They are left out.",
                    stacklevel=2,
                )
            for condition in conditions:
                found = runner.run(condition, [subject], probe)[arm]
                right = found["prediction"] == torch.tensor(subject.outputs)[labels]
                scores[condition.name] = right[torch.from_numpy(unseen)].double().mean().item()
            add_scores(run, {f"accuracy_{name}": score for name, score in scores.items()})
            rows.append({"trained with": arm, "untouched": run.accuracy} | scores)
    return 100 * pd.DataFrame(rows).groupby("trained with", sort=False).mean()
