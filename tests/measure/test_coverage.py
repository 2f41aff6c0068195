"""Every interval holds the truth, and every verdict is right, about as often as stated. The models are simulated."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from nbsupport.measure.bias import studies
from nbsupport.measure.bias.settings import AuditSettings
from nbsupport.measure.bias.studies import Answers, centre_bias, class_gaps, default_measures
from nbsupport.measure.intervals import bootstrap_means, seed_difference, share_error, summary
from nbsupport.measure.scores import gains
from nbsupport.runs import Run, accuracy_table

SIZES = [10, 30, 200]
TRIALS, RESAMPLES = 100, 200
LEAST = 0.9  # of 100 intervals that each cover 95% of the time, fewer do so in about one case of a hundred
CELLS = [f"cell_{cell}" for cell in range(9)]
CONDITIONS = ["untouched", "same", "all", "own_background", "background_alone", *CELLS, "size_0.1", "size_1"]
SETTINGS = AuditSettings(resamples=RESAMPLES, size_factors=[0.1], methods=["grad_cam"])


def accuracies(usual, **others):
    return pd.Series(usual, CONDITIONS).where(lambda each: ~each.index.isin(others), pd.Series(others, dtype=float))


# Each model's true accuracy in each condition, and the draws per photo.
MODELS = {
    "nearly perfect": (accuracies(0.98, untouched=1, all=0.95, cell_0=0.95), 1),
    "nearly useless": (accuracies(0.03, untouched=0, same=0.06, cell_4=0.3, size_1=0.3), 1),
    "without bias": (accuracies(0.7), 1),
    "biased": (accuracies(0.6, same=0.9, cell_4=0.9, cell_0=0.4, cell_5=0.5, size_1=0.9), 1),
    "four draws": (accuracies(0.9, same=0.98, cell_4=0.98, size_1=0.98), 4),
}


def answers(truth, difficulty, draws, random):
    """The share of right draws for each photo and condition. Half of a picture's difficulty is its photo's."""
    luck = random.normal(size=(draws, len(difficulty), len(truth)))
    right = (difficulty[:, None] + luck) / np.sqrt(2) < stats.norm.ppf(truth.to_numpy())
    return pd.DataFrame(right.mean(0), columns=truth.index)


SIMULATED = {
    name: default_measures()[name]
    for name in ("accuracy_untouched", "accuracy_all", "background_gap", "centre_bias", "relative_cell_0", "size_bias")
}


def true_measures(truth):
    return {
        "accuracy_untouched": truth["untouched"],
        "accuracy_all": truth["all"],
        "background_gap": truth["same"] - truth["all"],
        "centre_bias": float(centre_bias(truth[CELLS].to_numpy())),
        "relative_cell_0": truth["cell_0"] / truth["cell_4"],
        "size_bias": 1 - truth["size_0.1"] / truth["size_1"],
    }


def estimates_of(study, answers, names=None):
    measures = study(SETTINGS).measures
    return {measure.name: measure.estimate(answers) for measure in measures if names is None or measure.name in names}


def from_shares(right, resamples=RESAMPLES):
    """Takes each photo's shares as they are, since pivoting a row per picture would take all the time."""
    found = Answers(None, None, resamples)
    vars(found)["right"] = right
    return found


def measured(right):
    found = from_shares(right)
    return {name: measure.estimate(found) for name, measure in SIMULATED.items()}


class Tally:
    """Counts how often each measure's interval holds the truth. An undefined value claims nothing."""

    def __init__(self):
        self.covered = defaultdict(list)

    def add(self, measure, interval, truth):
        if not np.isnan(interval["low"]):
            self.covered[measure].append(interval["low"] - 1e-12 <= truth <= interval["high"] + 1e-12)

    def check(self, least=LEAST):
        coverage = {measure: round(float(np.mean(covered)), 3) for measure, covered in self.covered.items()}
        print("coverage", coverage)
        assert min(coverage.values()) >= least, coverage


@pytest.mark.parametrize("photos", SIZES)
@pytest.mark.parametrize("model", MODELS)
def test_accuracies_gaps_ratios_and_differences_cover(model, photos):
    """A difference that covers also makes "smaller" and "larger" right, as these say that it leaves out zero."""
    random, tally = np.random.default_rng(photos), Tally()
    truth, draws = MODELS[model]
    other_truth = MODELS["nearly perfect"][0]
    expected, other_expected = true_measures(truth), true_measures(other_truth)
    for _ in range(TRIALS):
        difficulty = random.normal(size=photos)
        estimates, others = (measured(answers(each, difficulty, draws, random)) for each in (truth, other_truth))
        for measure, value in expected.items():
            tally.add(measure, summary(estimates[measure]), value)
        for measure in ("background_gap", "centre_bias", "size_bias"):
            difference = summary(estimates[measure] - others[measure])
            tally.add(f"difference in {measure}", difference, expected[measure] - other_expected[measure])
    tally.check()


@pytest.mark.parametrize("photos", [10, 200])
@pytest.mark.parametrize("steered", [0, 0.4])
def test_the_flips_and_the_pull_cover(steered, photos, monkeypatch):
    """Of two classes, a share of the objects takes that of its background, and the others keep their own."""
    monkeypatch.setattr(studies, "swap_table", lambda swaps, settings: swaps)
    random, tally = np.random.default_rng(photos), Tally()
    for _ in range(TRIALS):
        label, own, other = random.integers(2, size=(3, photos))
        follows = random.random(photos) < steered
        on_own, on_other = np.where(follows, [own, other], label)
        swaps = pd.DataFrame({"key": range(photos), "on_own": on_own, "on_other": on_other, "alone": own})
        found = Answers(swaps, None, RESAMPLES)
        for measure, estimate in estimates_of(
            studies.background, found, ["background_flips", "background_pull"]
        ).items():
            tally.add(measure, summary(estimate), steered / 2)
    tally.check()


def test_real_differences_are_told_apart():
    random, told = np.random.default_rng(0), defaultdict(list)
    biased = accuracies(0.5, same=0.9, cell_4=0.9, size_1=0.9)
    for _ in range(30):
        difficulty = random.normal(size=200)
        estimates, others = (measured(answers(each, difficulty, 1, random)) for each in (biased, accuracies(0.9)))
        for measure in ("background_gap", "centre_bias", "size_bias"):
            told[measure].append(summary(estimates[measure] - others[measure])["low"] > 0)
    assert min(np.mean(each) for each in told.values()) >= 0.9


@pytest.mark.parametrize(("right", "photos"), [(0, 10), (10, 10), (29, 30), (140, 200)])
def test_an_accuracy_gets_clopper_and_pearsons_interval(right, photos):
    exact = stats.binomtest(right, photos).proportion_ci()
    (estimate,) = bootstrap_means((np.arange(photos) < right).astype(float)[:, None], 20_000)
    assert [summary(estimate)["low"], summary(estimate)["high"]] == pytest.approx(exact, abs=0.01)


def share_called_biased(truth, photos, draws, trials):
    random = np.random.default_rng(photos)
    (p_value,) = [each for each in studies.centre(AuditSettings(resamples=100)).measures if each.unit == "p_value"]
    shares = [answers(truth, random.normal(size=photos), draws, random) for _ in range(trials)]
    share = np.mean([p_value.estimate(from_shares(right, 100)).value <= 0.05 for right in shares])
    print("called biased", share)
    return share


@pytest.mark.parametrize(("photos", "accuracy", "draws"), [(10, 0.7, 1), (30, 0.97, 1), (30, 0.5, 4), (200, 0.7, 1)])
def test_a_model_without_centre_bias_is_seldom_said_to_have_one(photos, accuracy, draws):
    assert share_called_biased(accuracies(accuracy), photos, draws, trials=200) <= 0.08


@pytest.mark.parametrize(("photos", "off_centre"), [(30, 0.5), (200, 0.75)])
def test_a_real_centre_bias_is_found(photos, off_centre):
    assert share_called_biased(accuracies(off_centre, cell_4=0.9), photos, 1, trials=50) >= 0.9


def focus_of(values):
    rows = pd.DataFrame({"method": "grad_cam", "focus": values, "empty_map": np.isnan(values)})
    return estimates_of(studies.focus, Answers(None, rows, RESAMPLES))


@pytest.mark.parametrize("photos", SIZES)
@pytest.mark.parametrize("spread", [0.3, 1.0])
def test_focus_covers_even_with_a_long_tail(spread, photos):
    random, tally = np.random.default_rng(photos), Tally()
    for _ in range(TRIALS):
        values = random.lognormal(0, spread, photos)
        estimates = focus_of(np.where(random.random(photos) < 0.03, np.nan, values))
        others = focus_of(np.sqrt(values) * random.lognormal(0, spread / 2, photos))
        mean, other_mean = np.exp(spread**2 / 2), np.exp(spread**2 / 4)
        tally.add("mean", summary(estimates["focus_grad_cam"]), mean)
        tally.add("median", summary(estimates["median_focus_grad_cam"]), 1)
        tally.add("empty maps", summary(estimates["empty_maps_grad_cam"]), 0.03)
        tally.add(
            "difference in mean", summary(estimates["focus_grad_cam"] - others["focus_grad_cam"]), mean - other_mean
        )
        medians = estimates["median_focus_grad_cam"] - others["median_focus_grad_cam"]
        tally.add("difference in median", summary(medians), 0)
    tally.check()


@pytest.mark.parametrize("photos", [10, 200])
def test_counteranimal_covers_per_photo_and_per_class(photos):
    random, tally = np.random.default_rng(photos), Tally()
    classes = np.tile(np.arange(photos) < photos // 5, 2)  # the rare class has a fifth of the photos
    counter = np.repeat([False, True], photos)
    truth = np.where(counter, np.where(classes, 0.7, 0.98), 0.99)
    rows = pd.DataFrame({"class": classes, "condition": np.where(counter, "counter", "common")})
    rows["condition"] = "counteranimal_" + rows.condition
    for _ in range(TRIALS):
        predictions = rows.assign(correct=random.random(len(rows)) < truth)
        estimates = estimates_of(studies.counteranimal, Answers(predictions, None, RESAMPLES))
        tally.add("per photo", summary(estimates["counteranimal_gap"]), 0.99 - (0.2 * 0.7 + 0.8 * 0.98))
        tally.add("per class", summary(estimates["counteranimal_gap_per_class"]), 0.99 - (0.7 + 0.98) / 2)
    tally.check()


@pytest.mark.parametrize("photos", SIZES)
def test_the_gap_of_each_class_covers(photos):
    random, tally = np.random.default_rng(photos), Tally()
    keys = np.arange(TRIALS * photos)  # each class is one trial
    parts = [
        pd.DataFrame({"condition": name, "key": keys, "class": keys // photos, "correct": random.random(len(keys)) < p})
        for name, p in {"same": 0.99, "all": 0.95}.items()
    ]
    for _, row in class_gaps(Answers(pd.concat(parts), None, RESAMPLES)).iterrows():
        tally.add("class gap", row, 0.04)
    tally.check()


def llb_gain(photos, fixed, broken, random):
    outcome = random.choice(3, photos, p=[fixed, broken, 1 - fixed - broken])
    return gains(np.column_stack([outcome != 1, outcome != 0]), RESAMPLES)[0]


@pytest.mark.parametrize("photos", SIZES)
def test_llbs_gain_covers_and_it_seldom_beats_a_backbone_that_is_as_good(photos):
    random, tally = np.random.default_rng(photos), Tally()
    for _ in range(TRIALS):
        for fixed, broken in [(0.005, 0), (0.03, 0.01), (0.1, 0.1)]:
            tally.add(f"fixed {fixed}, broken {broken}", llb_gain(photos, fixed, broken, random), fixed - broken)
    tally.check()


def test_llb_beats_a_backbone_that_is_worse():
    random = np.random.default_rng(0)
    assert np.mean([llb_gain(200, 0.12, 0.01, random)["low"] > 0 for _ in range(50)]) >= 0.9


def right_by_seed(truth, difficulty, seeds, seed_luck, random):
    """Returns [seeds, photos]. The seeds share most of their mistakes, and are right on ``truth`` of all photos."""
    own_luck = 0.3 * random.normal(size=(seeds, len(difficulty))) + seed_luck * random.normal(size=(seeds, 1))
    return (difficulty + own_luck) / np.sqrt(1 + 0.3**2 + seed_luck**2) < stats.norm.ppf(truth)


@pytest.mark.parametrize("photos", [30, 600])
@pytest.mark.parametrize("seeds", [2, 3, 5])
@pytest.mark.parametrize("seed_luck", [0, 0.3])
def test_means_and_differences_over_seeds_cover_for_new_photos_and_new_seeds(seeds, photos, seed_luck):
    random, tally = np.random.default_rng(photos), Tally()
    for _ in range(2 * TRIALS):
        for truths, likeness in [((0.995, 0.98), 0.9), ((0.75, 0.7), 0.9), ((0.75, 0.7), 0)]:
            difficulties = random.multivariate_normal([0, 0], [[1, likeness], [likeness, 1]], photos).T
            ours, theirs = (
                right_by_seed(*each, seeds, seed_luck, random) for each in zip(truths, difficulties, strict=True)
            )
            error = np.hypot(share_error(ours.mean(), photos), share_error(theirs.mean(), photos))
            difference = seed_difference(pd.Series(ours.mean(1)), pd.Series(theirs.mean(1)), error)
            tally.add(("difference", truths, likeness), difference, truths[0] - truths[1])
        (estimate,) = bootstrap_means(ours.mean(0)[:, None], RESAMPLES)
        tally.add("mean", summary(estimate, ours.mean(1)), truths[0])
    tally.check()


@pytest.mark.parametrize("photos", SIZES)
def test_a_runs_accuracy_covers(photos):
    """The coverage is exact here: every count of right photos is weighed by its probability."""
    counts = np.arange(photos + 1)
    arms = {right: [Run(Path(), {}, [], [{"accuracy": right / photos, "evaluated": photos}], True)] for right in counts}
    table = accuracy_table(arms, intervals=True)
    for truth in (0, 0.01, 0.3, 0.5, 0.9, 0.99, 1):
        covering = counts[(table.accuracy_low <= 100 * truth) & (100 * truth <= table.accuracy_high)]
        assert stats.binom.pmf(covering, photos, truth).sum() >= 0.95
    assert (table.accuracy_high - table.accuracy_low).max() < 220 / np.sqrt(photos)
