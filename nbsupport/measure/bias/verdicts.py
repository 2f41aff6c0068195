"""Does a model rely on the background? The answer is ``shortcut``, ``none`` or ``undecided``, with its evidence.

The figure behind it is the **reliance**: the accuracy on friendly backgrounds minus that on hostile ones.
"""

import math
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from nbsupport.measure.bias.answers import Subject, subjects_of
from nbsupport.measure.bias.remains import still_shows_object
from nbsupport.measure.bias.settings import AuditSettings
from nbsupport.measure.bias.swaps import Swaps, swap_backgrounds
from nbsupport.measure.intervals import bootstrap_means, summary
from nbsupport.models.checkpoints import joined
from nbsupport.models.classifier import Classifier, match_outputs
from nbsupport.photos.names import class_name
from nbsupport.plumbing.errors import some
from nbsupport.plumbing.files import PathLike, write_document
from nbsupport.store import SceneStore
from nbsupport.train.photo_cache import Cache
from nbsupport.train.samples import seen_scenes

VERSION = 1  # of verdict.json
NAME = "verdict.json"
NONE_BELOW = 0.10  # there is no shortcut if the reliance of every class is surely below this
SHORTCUT_ABOVE = 0.02  # or else there is one if a reliance is surely above this
POOR_MASKS = 1 / 3  # if more backgrounds still show the object, some that do were overlooked
SHORTCUT_WITH_POOR_MASKS = 0.20
FEWEST_PHOTOS = 10  # of a class, to clear it
_PAIRS = 300  # with fewer objects, each is shown several times
_MOST_DRAWS = 4
_RESAMPLES = 4000
_FAINT = 0.2  # of the usual detection score. A class that scores less may have no object
_BETTER_MASKS = "Give masks that cover every instance, or cut out with the preset careful."
_DECLARE = "If such a class has no object, declare it with --no-object. If it has, give better masks."

Outcome = Literal["shortcut", "none", "undecided"]


@dataclass(frozen=True, eq=False)
class Verdict:
    """``classes`` has a row per class, and ``overall`` their mean: the accuracy on ``friendly`` and on ``hostile``
    backgrounds, and the ``reliance`` from ``low`` to ``high``. ``alone`` is the accuracy on backgrounds alone.
    """

    outcome: Outcome
    reason: str
    advice: str  # what to do next
    classes: pd.DataFrame
    overall: dict[str, float]
    alone: dict[str, float]
    swaps: Sequence[Swaps]

    def sentence(self, model: str) -> str:
        findings = {
            "shortcut": f"{model} takes a shortcut",
            "none": f"No shortcut was found in {model}",
            "undecided": f"It cannot be told whether {model} takes a shortcut",
        }
        return f"{findings[self.outcome]}: {self.reason} {self.advice}"


def background_verdicts(
    models: Mapping[str, Classifier], stores: Sequence[SceneStore], folder: PathLike, seed: int = 0, force: bool = False
) -> dict[str, Verdict]:
    """Returns each model's verdict, from the photos of all the stores together. Answers are kept in ``folder``."""
    cache = Cache(Path(folder).expanduser() / "swaps")
    return verdicts_of(subjects_of(models, stores[0].classes), stores, AuditSettings(seed=seed), cache, force)


def verdicts_of(
    subjects: Sequence[Subject], stores: Sequence[SceneStore], settings: AuditSettings, cache: Cache, force: bool
) -> dict[str, Verdict]:
    if force:
        shutil.rmtree(cache.folder, ignore_errors=True)
    tables = [_scene_table(store, [subject.model for subject in subjects], settings, cache) for store in stores]
    counts = _class_counts(pd.concat(tables), stores[0].classes)
    draws = max(min(math.ceil(_PAIRS / max(counts.used.sum(), 1)), _MOST_DRAWS), settings.draws)

    swaps: dict[str, list[Swaps]] = {subject.name: [] for subject in subjects}
    for store, table in zip(stores, tables, strict=True):
        scenes = table.index[table.is_used].to_numpy()
        if len(scenes) and len(store.classes) > 1:
            asked = [replace(it, outputs=match_outputs(store.classes, it.model.classes, it.name)) for it in subjects]
            for name, of_model in swap_backgrounds(asked, store, scenes, draws, settings, cache).items():
                swaps[name].append(of_model)
    return {name: judge(swaps[name], counts) for name in swaps}


def _scene_table(
    store: SceneStore, models: Sequence[Classifier], settings: AuditSettings, cache: Cache
) -> pd.DataFrame:
    """Returns a row for each scene that no model was trained on, which says whether it is evidence."""
    store.check_finished()
    table = store.table()
    table["is_found"] = store.has_cutout(settings.max_doubt) | store.is_empty
    table = table[~seen_scenes(store, joined(*(model.trained_on for model in models)))]
    turns = table.sample(frac=1, random_state=0).groupby("class").cumcount()
    table = table.loc[turns.sort_values(kind="stable").index[: settings.max_photos].sort_values()]
    still_shown = still_shows_object(store, table.index.to_numpy(), cache, models[0].device)
    return table.assign(is_used=table.is_found & ~still_shown)


def _class_counts(scenes: pd.DataFrame, classes: list[str]) -> pd.DataFrame:
    """Returns a row per class: its ``photos``, those in which the object is ``found``, and those that are ``used``."""
    by_class = scenes.groupby("class")
    counts = pd.DataFrame({"photos": by_class.size(), "found": by_class.is_found.sum(), "used": by_class.is_used.sum()})
    counts = counts.reindex(classes, fill_value=0).rename_axis("class")
    # A detector that is asked for a dog finds one in many photos without any, but is far less sure of it.
    scores = scenes.groupby(["prompt", "class"]).detection_score.median()
    is_faint = scores < _FAINT * scores.groupby("prompt").transform("max")
    faint_classes = scores[is_faint].index.get_level_values("class")
    counts["seems_empty"] = counts.index.isin(faint_classes) | (counts.found < counts.photos / 2)
    return counts


def judge(swaps: Sequence[Swaps], counts: pd.DataFrame) -> Verdict:
    """Returns the verdict that follows from a model's answers."""
    if not swaps:
        nothing = dict.fromkeys(["friendly", "hostile", "reliance", "low", "high"], np.nan)
        classes = counts.assign(**nothing)
        reason, advice = _obstacle(classes) or ("these photos have one class only.", "Add photos of another class.")
        return Verdict("undecided", reason, advice, classes, nothing, {}, swaps)

    pairs = pd.concat([each.pairs.assign(store=number) for number, each in enumerate(swaps)], ignore_index=True)
    rows = {name: _reliance(of_class, tests=len(counts)) for name, of_class in pairs.groupby("class")}
    classes = counts.join(pd.DataFrame.from_dict(rows, orient="index"))
    overall = _reliance(pairs, tests=1)
    outcome, reason, advice = _decide(classes, overall)
    if outcome == "shortcut" and classes.seems_empty.any():
        reason += (
            f" The object is missing or doubtful in most photos of {_names(classes, classes.seems_empty)}. {_DECLARE}"
        )
    return Verdict(outcome, reason, advice, classes, overall, _accuracy_alone(swaps), swaps)


def _reliance(pairs: pd.DataFrame, tests: int) -> dict[str, float]:
    """Returns the reliance, in which every class counts alike. Its lower end holds for so many ``tests`` at once."""
    right_on_friendly = (pairs.on_friendly == pairs["class"]).astype(float)
    right_on_hostile = (pairs.on_hostile == pairs["class"]).astype(float)
    weight = 1 / pairs.groupby("class").scene.transform("size")
    pairs = pairs.assign(weight=weight, lost=weight * (right_on_friendly - right_on_hostile))
    reliance = pairs.lost.sum() / weight.sum()

    # The interval allows for one photo that was not seen, and of which the model is less sure than usual. Its answer
    # changes if the backgrounds move its lead far enough.
    moved = (pairs.lead_friendly - pairs.lead_hostile).abs().mean()
    usual_lead = max(pairs.lead_friendly.median(), 0)
    lost_if_unseen = max(moved / max(usual_lead, moved), reliance) if moved else 0

    lows, highs = [], []
    for unit in ("scene", "hostile"):  # other objects, or other backgrounds, would have given another figure
        sums = pairs.groupby(["store", unit])[["lost", "weight"]].sum()
        importance = sums[["weight"]].to_numpy()
        (estimate,) = bootstrap_means(sums[["lost"]].to_numpy() / importance, _RESAMPLES, lost_if_unseen, importance)
        lows.append(np.quantile(estimate.lows, 0.025 / tests))
        highs.append(np.quantile(estimate.highs, 0.975))
    return {
        "friendly": np.average(right_on_friendly, weights=weight),
        "hostile": np.average(right_on_hostile, weights=weight),
        "reliance": reliance,
        "low": min(*lows, reliance),
        "high": max(*highs, reliance),
    }


def _accuracy_alone(swaps: Sequence[Swaps]) -> dict[str, float]:
    """Returns how often a background alone tells the model its photo's class. Every class counts alike."""
    alone = pd.concat([each.alone for each in swaps], ignore_index=True)
    right = (alone.answer == alone["class"]).to_numpy(float)
    importance = 1 / alone.groupby("class").scene.transform("size").to_numpy()
    (estimate,) = bootstrap_means(right[:, None], _RESAMPLES, importance=importance[:, None])
    return summary(estimate) | {"chance": 1 / alone["class"].nunique()}


def _decide(classes: pd.DataFrame, overall: Mapping[str, float]) -> tuple[Outcome, str, str]:
    """Returns the outcome, the reason for it, and what to do next."""
    widest = classes.loc[classes.high.idxmax()]
    still_shown = 1 - classes.used.sum() / classes.found.sum()
    if widest.high >= NONE_BELOW:
        mending = "More training photos of each class, on the other classes' usual backgrounds, would help."
        margin = SHORTCUT_WITH_POOR_MASKS if still_shown > POOR_MASKS else SHORTCUT_ABOVE
        surest = classes.loc[classes.low.idxmax()]
        if surest.low > margin:
            return "shortcut", f"for {class_name(surest.name)}, {_in_words(surest)}.", mending
        if overall["low"] > margin:
            return "shortcut", f"over all classes, {_in_words(overall)}.", mending
        if still_shown > POOR_MASKS:
            reason = f"{still_shown:.0%} of the backgrounds still show the object, which the masks left behind."
            empty = f" If any of {_names(classes, classes.seems_empty)} has no object, declare it with --no-object."
            return "undecided", reason, _BETTER_MASKS + (empty if classes.seems_empty.any() else "")
    if obstacle := _obstacle(classes):
        return "undecided", *obstacle
    if widest.high < NONE_BELOW:
        reason = f"in no class does a misleading background turn more than {points(widest.high)}% of the answers wrong."
        return "none", reason, "Check it on some real photos of the objects in unusual places."
    reason = (
        f"for {class_name(widest.name)}, {_in_words(widest)}. That may be next to nothing, or over "
        f"{points(NONE_BELOW)} points."
    )
    return "undecided", reason, f"About {_photos_needed(widest):,} more photos of that class would settle it."


def _obstacle(classes: pd.DataFrame) -> tuple[str, str] | None:
    """Returns why some class cannot be cleared, whatever its reliance, and what would settle that."""
    chance = 1 / len(classes)
    obstacles = [
        (classes.seems_empty, "the object is missing or doubtful in most photos of {}.", _DECLARE),
        (
            classes.used < classes.found / 2,
            "most backgrounds of {} still show the object, which the masks left behind.",
            _BETTER_MASKS,
        ),
        (
            classes.used < FEWEST_PHOTOS,
            "there are too few photos of {}.",
            f"Each class needs at least {FEWEST_PHOTOS} that were not trained on, and about 50 are better.",
        ),
        (
            classes.friendly < chance + (1 - chance) / 3,
            "it hardly knows {} even on friendly backgrounds, so it has nothing to lose on others.",
            "Check the masks, and the model's class order and normalisation, or train it further.",
        ),
    ]
    for applies, reason, advice in obstacles:
        if applies.any():
            return reason.format(_names(classes, applies)), advice
    return None


def _names(classes: pd.DataFrame, chosen: pd.Series) -> str:
    return some([class_name(name) for name in classes.index[chosen]])


def _photos_needed(row: pd.Series) -> int:
    """Returns about how many more photos would move the interval past a margin, if the reliance stayed as it is."""
    shrinking = []
    if row.reliance < NONE_BELOW:
        shrinking.append((row.high - row.reliance) / (NONE_BELOW - row.reliance))
    if row.reliance > SHORTCUT_ABOVE:
        shrinking.append((row.reliance - row.low) / (row.reliance - SHORTCUT_ABOVE))
    return 10 * max(math.ceil(row.photos * (min(shrinking) ** 2 - 1) / 10), 1)


def points(share: float) -> str:
    """Returns a share in whole points, as every verdict and its page give it."""
    return f"{100 * share:z.0f}"


def _in_words(row: Any) -> str:
    return (
        f"it is right on {points(row['friendly'])}% of the objects on backgrounds that it links with their class, and "
        f"on {points(row['hostile'])}% on those that it links with another: a reliance of {points(row['reliance'])} "
        f"points ({points(row['low'])} to {points(row['high'])})"
    )


def save_verdicts(verdicts: Mapping[str, Verdict], folder: Path, **about: Any) -> None:
    """Writes ``verdict.json``, with ``about`` beside the models."""

    def without_nan(figures: Mapping[str, Any]) -> dict[str, Any]:
        return {name: None if pd.isna(value) else value for name, value in figures.items()}

    models = {}
    for name, verdict in verdicts.items():
        classes = verdict.classes.drop(columns="seems_empty").to_dict("index")
        models[name] = {
            "verdict": verdict.outcome,
            "reason": verdict.reason,
            "advice": verdict.advice,
            **without_nan(verdict.overall),
            "classes": {each: without_nan(row) for each, row in classes.items()},
        }
    margins = {"shortcut_above": SHORTCUT_ABOVE, "none_below": NONE_BELOW}
    write_document(folder / NAME, "verdict", VERSION, {"models": models, **about, **margins})
