"""The bias studies, one function each. A study names its conditions, and says how its measures follow from the answers.

To add one, write its function, and list it in ``STUDIES`` and ``settings.STUDY_NAMES``. ``size`` is a short example.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import product
from typing import Literal

import numpy as np
import pandas as pd

from nbsupport.measure.bias.pictures import Place
from nbsupport.measure.bias.settings import AuditSettings
from nbsupport.measure.intervals import (
    Estimate,
    bootstrap_means,
    bootstrap_median,
    counted_share,
    exactly,
    guessing_accuracy,
    is_near_chance,
    lowest,
    midpoint,
    summary,
)
from nbsupport.photos.published import IMAGENET9_VARIANTS, imagenet9_object
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import digest
from nbsupport.plumbing.identity import identify
from nbsupport.recombine import Recombination
from nbsupport.recombine.plan import Paste, Plan
from nbsupport.store import SceneStore

EXPLAINED = "focus"  # the one condition that is explained by attribution, and not classified
OWN = "own_background"
ALONE = "background_alone"
WORST = "worst group"
SIDES = (0.25, 0.35, 0.5, 0.7, 1.0)  # of the size probe; each has about twice the area of the one before
_CENTRE, _SIDE_CELLS, _CORNER_CELLS = 4, [1, 3, 5, 7], [0, 2, 6, 8]  # of a 3 x 3 grid, row by row
_ROUNDING = 1e-9  # two biases that are closer than this are equal


@dataclass(frozen=True, eq=False)
class Answers:
    """One model's rows of a report's ``predictions``, in the conditions of one study, and of its ``focus``."""

    predictions: pd.DataFrame
    focus: pd.DataFrame
    resamples: int

    def per_photo(self, column: str) -> pd.DataFrame:
        """Returns the mean of a column over the draws, with a row per photo and a column per condition."""
        return self.predictions.pivot_table(column, index="key", columns="condition", observed=True).astype(float)

    @cached_property
    def right(self) -> pd.DataFrame:
        return self.per_photo("correct")

    @cached_property
    def accuracy(self) -> dict[str, Estimate]:
        """The accuracy in each condition. Their differences and ratios are paired."""
        return dict(zip(self.right.columns, bootstrap_means(self.right.to_numpy(), self.resamples), strict=True))


Formula = Callable[[Answers], Estimate]
Accuracies = Callable[[Answers], Mapping[str, Estimate]]


@dataclass(frozen=True)
class Measure:
    """One row of a report's table: how it is estimated, and how it is to be read."""

    name: str
    estimate: Formula = field(repr=False)
    note: Callable[[Answers], str] | None = field(default=None, repr=False)  # what a reader must know, or ""
    unit: Literal["share", "ratio", "p_value"] = "share"  # a share is shown in percent; a log-ratio is a ratio
    headline: bool = False  # whether the report's overview shows it
    compares_runs: bool = False  # whether the tables of 09_report show it
    describes_chance: bool = False  # if so, its difference between two models means nothing
    divided_by: str | None = None  # an accuracy; where that is near chance, this measure gets a warning
    depends_on: tuple[str, ...] = ()  # the settings that change it, besides seed, restrict and order
    condition_digest: str | None = None  # of the user's own condition that it measures


KeyMeasure = partial(Measure, headline=True, compares_runs=True)


@dataclass(frozen=True)
class Study:
    """Two studies share a condition by giving the same one the same name."""

    conditions: dict[str, Recombination]
    measures: list[Measure]
    drawn_once: Collection[str] = ()  # the conditions that take no further ``draws``
    max_photos: int | None = None  # if it uses fewer cut-outs than the audit has
    on_grey: bool = False
    parts: Sequence[str] = ()  # of a benchmark: its conditions, which are published photos


def accuracy(condition: str, of: Accuracies = lambda answers: answers.accuracy) -> Formula:
    return lambda answers: of(answers)[condition]


def gap(usual: str, unusual: str, of: Accuracies = lambda answers: answers.accuracy) -> Formula:
    return lambda answers: of(answers)[usual] - of(answers)[unusual]


def relative(condition: str, reference: str) -> Formula:
    return lambda answers: answers.accuracy[condition] / answers.accuracy[reference]


def background(settings: AuditSettings) -> Study:
    """Does a model need the background? Each cut-out goes on backgrounds of its class, of any class, and on its own.

    The paper's gap shows a shortcut only if the audited photos share it. The flips and the pull do not need that.
    """
    pasted_last = replace(settings.base, order="crop_paste")
    conditions = {
        "untouched": Recombination(originals=1),
        "same": replace(settings.base, background="same"),
        "all": settings.base,
        _elsewhere(settings): pasted_last,
        OWN: replace(pasted_last, edit_plan=on_its_own_background),
        ALONE: replace(pasted_last, background="original", edit_plan=without_the_object),
    }

    @cache
    def shares(answers: Answers) -> list[Estimate]:
        """Returns how often the answer flips, and follows the background alone: on that one, and on another."""
        rows = swap_table(answers.predictions, settings)
        outcomes = [rows.on_own != rows.on_other, rows.on_own == rows.alone, rows.on_other == rows.alone]
        return bootstrap_means(pd.concat(outcomes, axis=1).groupby(rows.key).mean().to_numpy(), settings.resamples)

    def untouched(answers: Answers) -> pd.DataFrame:
        return answers.predictions[answers.predictions.condition == "untouched"]

    def near_chance(answers: Answers) -> str:
        rows = untouched(answers)
        chance = guessing_accuracy(rows["class"].to_numpy())
        is_near = is_near_chance(rows.correct.sum(), len(rows), chance)
        return f"near chance ({chance:.0%}): check the class order and the normalisation" if is_near else ""

    def gap_is_blind(answers: Answers) -> str:
        has_flips = shares(answers)[0].value > 0  # without any, the gap has nothing to hide
        has_a_gap = summary(gap("same", "all")(answers))["low"] > 0
        chance = guessing_accuracy(untouched(answers)["class"].to_numpy())
        if has_flips and not has_a_gap and summary(answers.accuracy[ALONE])["low"] <= chance:
            return "it cannot show a shortcut here, since the backgrounds may not go with the classes"
        return ""

    measures = [
        Measure("accuracy_untouched", accuracy("untouched"), near_chance, headline=True),
        KeyMeasure("accuracy_same", accuracy("same")),
        KeyMeasure("accuracy_all", accuracy("all")),
        KeyMeasure("background_gap", gap("same", "all"), gap_is_blind),
        Measure("accuracy_own_background", accuracy(OWN)),
        Measure("accuracy_background_alone", accuracy(ALONE)),
        Measure("background_flips", lambda answers: shares(answers)[0], compares_runs=True),
        Measure("background_pull", lambda answers: shares(answers)[1] - shares(answers)[2], compares_runs=True),
    ]
    return Study(conditions, measures, drawn_once=["untouched", ALONE])


def _elsewhere(settings: AuditSettings) -> str:
    """Returns the condition that differs from ``OWN`` in the background alone. That takes a paste after the crop."""
    return "all" if settings.order == "crop_paste" else "other_background"


class _FixedPaste(Paste):
    """Equals no plain paste, so that the planner does not fit it anew to another background."""


def on_its_own_background(plan: Plan, store: SceneStore, rng: np.random.Generator) -> Plan:
    assert plan.paste is not None
    return replace(plan, background=plan.scene, paste=_FixedPaste(**asdict(plan.paste)))


def without_the_object(plan: Plan, store: SceneStore, rng: np.random.Generator) -> Plan:
    return replace(plan, paste=None)


def swap_table(predictions: pd.DataFrame, settings: AuditSettings) -> pd.DataFrame:
    """Returns a row per cut-out and draw: one model's answers ``on_own``, ``on_other`` and ``alone``."""

    def answers_in(condition: str, name: str, *columns: str) -> pd.DataFrame:
        rows = predictions.loc[predictions.condition == condition, ["key", "prediction", *columns]]
        return rows.rename(columns={"prediction": name})

    on_own = answers_in(OWN, "on_own", "draw", "class", "correct", "confidence")
    on_other = answers_in(_elsewhere(settings), "on_other", "draw")
    return on_own.merge(on_other, on=["key", "draw"]).merge(answers_in(ALONE, "alone"), on="key")


def class_gaps(answers: Answers) -> pd.DataFrame:
    """Returns a row per class with its two accuracies, their gap and its interval. The widest gap comes first."""
    right = answers.right[["same", "all"]]
    class_of_photo = answers.predictions.drop_duplicates("key").set_index("key")["class"]
    rows = []
    for name, photos in right.groupby(class_of_photo[right.index].to_numpy()):
        on_same, on_all = bootstrap_means(photos.to_numpy(), answers.resamples)
        row = {"class": name, "photos": len(photos), **photos.mean(), **summary(on_same - on_all)}
        # The mean of the differences, so that equal gaps are rounded alike, and tie.
        rows.append(row | {"value": (photos["same"] - photos["all"]).mean()})
    table = pd.DataFrame(rows).rename(columns={"value": "gap"})
    return table.sort_values("gap", ascending=False, kind="stable", ignore_index=True)


def imagenet9(settings: AuditSettings) -> Study:
    """ImageNet-9: objects of nine coarse classes, on backgrounds of the same class or a random one."""
    original, same, random = parts = [f"imagenet9_{variant}" for variant in IMAGENET9_VARIANTS]

    @cache
    def paired(answers: Answers) -> dict[str, Estimate]:
        """The variants are paired by their object. Two composites of one object are counted, and so stay two photos."""
        rows = answers.predictions
        objects = rows["class"].astype(str) + "/" + rows.key.astype(str).map(imagenet9_object)
        repeats = rows.groupby([rows.condition, objects], observed=True).cumcount()
        return replace(answers, predictions=rows.assign(key=objects + "#" + repeats.astype(str))).accuracy

    measures = [
        *(Measure(part, accuracy(part, paired)) for part in parts),
        KeyMeasure("imagenet9_gap", gap(same, random, paired)),
        Measure("imagenet9_gap_original", gap(original, random, paired), headline=True),
    ]
    return Study({}, measures, parts=parts)


def counteranimal(settings: AuditSettings) -> Study:
    """CounterAnimal: real photos of animals on their common backgrounds, and on unusual ones."""
    common, counter = parts = ["counteranimal_common", "counteranimal_counter"]

    @cache
    def accuracies(answers: Answers, per_class: bool = False) -> dict[str, Estimate]:
        rows = answers.predictions
        # A column per part. A photo is in only one of them, and is NaN in the other.
        right = np.column_stack([rows.correct.astype(float).where(rows.condition == part) for part in parts])
        class_sizes = rows.groupby(["condition", "class"], observed=True).correct.transform("size").to_numpy()
        means = bootstrap_means(right, settings.resamples, importance=1 / class_sizes[:, None] if per_class else 1)
        return dict(zip(parts, means, strict=True))

    by_class = partial(accuracies, per_class=True)
    measures = [
        *(Measure(part, accuracy(part, accuracies)) for part in parts),
        KeyMeasure("counteranimal_gap", gap(common, counter, accuracies)),
        *(Measure(f"{part}_per_class", accuracy(part, by_class)) for part in parts),
        Measure("counteranimal_gap_per_class", gap(common, counter, by_class)),
    ]
    return Study({}, measures, parts=parts)


def focus(settings: AuditSettings) -> Study:
    """Does a model look at the object? Each attribution method gives the same three measures."""

    def measures_of(method: str) -> list[Measure]:
        def column(answers: Answers, name: str) -> np.ndarray:
            return answers.focus.loc[answers.focus.method == method, [name]].to_numpy(float)

        def highest(answers: Answers) -> float:
            """Focus has a long tail and no useful upper limit, so an unseen photo may lie well beyond those seen."""
            return max(2 * np.nan_to_num(column(answers, "focus")).max(), 1)

        def mean(answers: Answers) -> Estimate:
            return bootstrap_means(column(answers, "focus"), settings.resamples, highest(answers))[0]

        def median(answers: Answers) -> Estimate:
            return bootstrap_median(column(answers, "focus")[:, 0], settings.resamples, highest(answers))

        def empty_maps(answers: Answers) -> Estimate:
            return bootstrap_means(column(answers, "empty_map"), settings.resamples)[0]

        def left_out(answers: Answers) -> str:
            is_undefined = np.isnan(column(answers, "focus"))
            empty = int(column(answers, "empty_map").sum())
            note = f"without {is_undefined.sum()} of {len(is_undefined)} photos; {empty} have an all-zero map"
            return note if is_undefined.any() else ""

        depends_on = ("focus_on", "steps") if method == "integrated_gradients" else ("focus_on",)
        return [
            KeyMeasure(f"focus_{method}", mean, left_out, unit="ratio", depends_on=depends_on),
            Measure(f"median_focus_{method}", median, left_out, unit="ratio", headline=True, depends_on=depends_on),
            Measure(f"empty_maps_{method}", empty_maps, depends_on=depends_on),
        ]

    conditions = {EXPLAINED: background(settings).conditions[settings.focus_on]}
    measures = [measure for method in settings.methods for measure in measures_of(method)]
    return Study(conditions, measures, drawn_once=[EXPLAINED], max_photos=settings.focus_photos)


def centre(settings: AuditSettings) -> Study:
    """Does a model need the object in the centre? Each cut-out goes into each cell of a 3 x 3 grid."""
    conditions = {f"cell_{cell}": replace(settings.base, cell=cell) for cell in range(9)}
    cells = list(conditions)

    def bias(answers: Answers) -> Estimate:
        worst_side = lowest([answers.accuracy[cells[cell]] for cell in _SIDE_CELLS])
        worst_corner = lowest([answers.accuracy[cells[cell]] for cell in _CORNER_CELLS])
        return exactly(1) - midpoint(worst_side, worst_corner) / answers.accuracy[cells[_CENTRE]]

    @cache
    def shuffled(answers: Answers) -> np.ndarray:
        """Returns the biases, where defined, after the nine results of each photo are shuffled.

        To a model without bias the cells are interchangeable, yet the minima of its accuracies lie below their mean.
        """
        random = np.random.default_rng(0)
        right = answers.right[cells].to_numpy()
        varies = right.min(axis=1) < right.max(axis=1)
        steady, varying = right[~varies].sum(axis=0), right[varies]  # no shuffle changes the steady photos
        totals = [steady + random.permuted(varying, axis=1).sum(axis=0) for _ in range(settings.resamples)]
        biases = centre_bias(np.array(totals).T)
        return biases[~np.isnan(biases)]

    def by_chance(answers: Answers) -> Estimate:
        biases = shuffled(answers)
        return Estimate(biases.mean(), biases, biases) if len(biases) else exactly(np.nan)

    def p_value(answers: Answers) -> Estimate:
        """Returns the share of shuffles with at least this bias. The real order counts as one, so it is never 0."""
        found = bias(answers).value
        if np.isnan(found):
            return exactly(np.nan)
        as_large = int(np.count_nonzero(shuffled(answers) >= found - _ROUNDING))
        return counted_share(1 + as_large, 1 + len(shuffled(answers)), settings.resamples)

    in_centre = f"accuracy_{cells[_CENTRE]}"
    measures = [
        KeyMeasure("centre_bias", bias, divided_by=in_centre),
        KeyMeasure("centre_bias_null", by_chance, describes_chance=True, divided_by=in_centre),
        Measure("centre_bias_p", p_value, unit="p_value", headline=True, describes_chance=True, divided_by=in_centre),
        *(Measure(f"accuracy_{cell}", accuracy(cell)) for cell in cells),
        *(Measure(f"relative_{cell}", relative(cell, cells[_CENTRE]), divided_by=in_centre) for cell in cells),
    ]
    return Study(conditions, measures)


def centre_bias(accuracies: np.ndarray) -> np.ndarray:
    """Returns the bias that the nine cells' accuracies give, [9, ...] to [...]. It is NaN where the centre's is 0."""
    in_centre = np.where(accuracies[_CENTRE] == 0, np.nan, accuracies[_CENTRE])
    worst_side = accuracies[_SIDE_CELLS].min(axis=0)
    worst_corner = accuracies[_CORNER_CELLS].min(axis=0)
    return 1 - (worst_side + worst_corner) / (2 * in_centre)


def size(settings: AuditSettings) -> Study:
    """Does a model need the object large? Each cut-out's area is multiplied by each of the size factors."""
    conditions = {f"size_{each:g}": replace(settings.base, size="mean", size_factor=each) for each in settings.factors}

    def bias(answers: Answers) -> Estimate:
        return exactly(1) - answers.accuracy[f"size_{settings.smallest_factor:g}"] / answers.accuracy["size_1"]

    measures = [
        KeyMeasure("size_bias", bias, divided_by="accuracy_size_1", depends_on=("smallest_factor",)),
        *(Measure(f"accuracy_{name}", accuracy(name)) for name in conditions),
        *(Measure(f"relative_{name}", relative(name, "size_1"), divided_by="accuracy_size_1") for name in conditions),
    ]
    return Study(conditions, measures)


def centre_probe(settings: AuditSettings) -> Study:
    """A box of half the picture's side, in the centre, at the four sides and in the four corners, row by row."""
    centres = product((0.25, 0.5, 0.75), repeat=2)
    places = {f"centre_probe_{number}": Place(0.5, x, y) for number, (y, x) in enumerate(centres)}
    around = [name for name in places if name != "centre_probe_4"]
    return _probe("centre_probe", places, reference="centre_probe_4", compared=around)


def size_probe(settings: AuditSettings) -> Study:
    """A box of each of the ``SIDES``, in the centre. The bias is what halving the side costs."""
    places = {f"size_probe_{side:g}": Place(side) for side in SIDES}
    study = _probe("size_probe", places, reference="size_probe_0.7", compared=["size_probe_0.35"])
    # A model that needs one middling size loses on both sides of it, which the bias alone would hide.
    peak = _lost("log_probability", "size_probe_0.5", ["size_probe_0.25", "size_probe_1"])
    return replace(study, measures=[*study.measures, KeyMeasure("size_probe_peak", peak, unit="ratio")])


def _probe(name: str, places: Mapping[str, Place], reference: str, compared: list[str]) -> Study:
    """Returns a study of place or size that a few hundred photos can show: each cut-out is large, and alone on grey.

    It compares the true class's log-probability, which moves even where the answer stays right, or stays wrong.
    """
    alone = Recombination(originals=0, background="original", order="crop_paste")
    conditions = {condition: replace(alone, edit_plan=place) for condition, place in places.items()}

    def nothing_to_lose(answers: Answers) -> str:
        chance = 1 / max(answers.predictions["class"].nunique(), 2)
        if any(summary(each)["low"] > chance for each in answers.accuracy.values()):
            return ""
        return f"may be no better than chance ({chance:.1%}) on grey, with nothing to lose"

    measures = [
        KeyMeasure(f"{name}_bias", _lost("log_probability", reference, compared), nothing_to_lose, unit="ratio"),
        KeyMeasure(f"{name}_gap", _lost("correct", reference, compared, limit=1), nothing_to_lose),
        *(Measure(f"accuracy_{each}", accuracy(each), headline=each == reference) for each in places),
        *(Measure(f"loss_{each}", _lost("log_probability", reference, [each]), unit="ratio") for each in places),
    ]
    return Study(conditions, measures, drawn_once=list(conditions), on_grey=True)


def _lost(column: str, reference: str, compared: list[str], limit: float | None = None) -> Formula:
    """Returns the formula for what a photo loses from the ``reference`` to the mean of the conditions ``compared``."""

    def estimate(answers: Answers) -> Estimate:
        if compared == [reference]:
            return exactly(0)
        results = answers.per_photo(column)
        return mean_change((results[reference] - results[compared].mean(axis=1)).to_numpy(), answers.resamples, limit)

    return estimate


def mean_change(changes: np.ndarray, resamples: int, limit: float | None = None) -> Estimate:
    """Returns the mean of the photos' changes, [photos], which lie within ``limit`` of 0."""
    if limit is None:  # a few photos change by far the most, so an unseen one may lie well beyond those seen
        limit = max(2 * np.abs(changes).max(), 1)
    (raised,) = bootstrap_means(changes[:, None] + limit, resamples, highest=2 * limit)
    return raised - exactly(limit)


# In the order of a report's rows. A benchmark is chosen by giving its folder, and not by its name.
STUDIES: dict[str, Callable[[AuditSettings], Study]] = {
    study.__name__: study
    for study in (background, imagenet9, counteranimal, focus, centre, size, centre_probe, size_probe)
}


def default_measures() -> dict[str, Measure]:
    """Returns the measures of all built-in studies under the default settings, by their names."""
    return {measure.name: measure for study in STUDIES.values() for measure in study(AuditSettings()).measures}


def own_conditions(settings: AuditSettings, given: Mapping[str, Recombination]) -> Study:
    """How much accuracy does each of the user's conditions cost against ``all``?"""
    if not isinstance(given, Mapping):
        raise InputError(f"conditions is {given!r:.200}, but should be {{name: Recombination(...)}}.")
    built_in = [study(each) for study in STUDIES.values() for each in (settings, AuditSettings())]
    taken = {name for study in built_in for name in study.conditions}
    taken |= {measure.name for study in built_in for measure in study.measures}

    conditions = {"all": settings.base}
    measures = [Measure("accuracy_all", accuracy("all"), headline=True)]
    for name, recombination in given.items():
        _check_condition(name, recombination, taken)
        originals = 0 if isinstance(recombination.originals, str) else recombination.originals  # no schedule
        # An audit picks scenes with cut-outs itself, by their place in the store, so no miss may be dropped.
        conditions[name] = replace(recombination, order=settings.order, originals=originals, misses="original")
        checksum = identify("condition", recombination=conditions[name]).digest
        # A condition that changes nothing is ``all`` on unseen photos too, so its drop is exactly 0.
        shown = "all" if conditions[name] == settings.base else name
        measures.append(Measure(f"accuracy_{name}", accuracy(shown), headline=True, condition_digest=checksum))
        measures.append(Measure(f"drop_{name}", gap("all", shown), headline=True, condition_digest=checksum))
    return Study(conditions, measures)


def _check_condition(name: str, recombination: Recombination, taken: Collection[str]) -> None:
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"A condition's name should be some text, such as 'tilted', but one is {name!r}.")
    for needed in (name, f"accuracy_{name}", f"drop_{name}"):
        if needed in taken:
            raise InputError(f"Rename the condition {name!r}: a built-in condition or measure is called {needed!r}.")
    if not isinstance(recombination, Recombination):
        raise InputError(
            f"The condition {name!r} is {recombination!r:.200}, but should be a Recombination. A function goes into "
            "one: Recombination(edit_cutout=...) or Recombination(edit_plan=...)."
        )
    if recombination.label != "cutout":
        raise InputError(
            f"The condition {name!r} has label={recombination.label!r}, but an audit scores every picture against its "
            "cut-out's class. Leave label out."
        )


def by_group(groups: Mapping[str, str]) -> Study:
    """The accuracy on the untouched photos of each group, and of the worst. ``groups`` has audited photos only."""

    @cache
    def accuracies(answers: Answers) -> dict[str, Estimate]:
        return group_accuracies(answers.right["untouched"], groups, answers.resamples)

    def worst(answers: Answers) -> Estimate:
        return lowest(list(accuracies(answers).values()))

    checksum = digest(groups)
    names = sorted(set(groups.values()))
    measures = [Measure(f"group: {name}", accuracy(name, accuracies), condition_digest=checksum) for name in names]
    measures.append(Measure("worst_group", worst, headline=True, condition_digest=checksum))
    return Study({"untouched": Recombination(originals=1)}, measures, drawn_once=["untouched"])


def group_accuracies(right: pd.Series, groups: Mapping[str, str], resamples: int) -> dict[str, Estimate]:
    """Returns the accuracy in each group that has a photo. ``right`` has the share of right answers, by key."""
    group_of_photo = np.array([groups.get(key, "") for key in right.index])
    names = sorted(set(group_of_photo.tolist()) - {""})
    is_member = group_of_photo[:, None] == np.array(names, str)
    means = bootstrap_means(np.where(is_member, right.to_numpy()[:, None], np.nan), resamples)
    return dict(zip(names, means, strict=True))
