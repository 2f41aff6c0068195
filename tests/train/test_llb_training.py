"""Training branches: the speed-ups change nothing, alpha is chosen honestly, and a stopped run continues."""

import math
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import nbformat
import numpy as np
import pytest
import torch
from torch.testing import assert_close
from vits import BRANCH, tiny_vit

from nbsupport import LLB, InputError, Recombination, audit, build_store, load_classifier, open_photos
from nbsupport.llb import get_branches
from nbsupport.measure import ObjectIndex, llb_table, score_llb
from nbsupport.measure.scores import gains
from nbsupport.photos.collection import Photos
from nbsupport.runs.records import load_experiment, save_experiment, write_record
from nbsupport.train import (
    Execution,
    format_1,
    get_recipe,
    load_branches,
    new_branches,
    photo_cache,
    train_classifier,
    train_llb,
)
from nbsupport.train import branches as llb_training
from nbsupport.train.branches import ALPHAS, Tally, proven_alpha
from nbsupport.train.fitting import fit
from nbsupport.train.optimisers import make_optimizer, make_schedule

QUICK = {"epochs": 2, "batch_size": 16, "learning_rate": 3e-3}


@pytest.fixture
def photos(world):
    return open_photos(world / "photos")


@pytest.fixture
def train(photos, world_val, tmp_path):
    def train(folder="run", branches=None, recipe="llb", changes=None, source=photos, **how):
        models = new_branches(tiny_vit(photos.classes), branches or get_branches(**BRANCH))
        settings = get_recipe(recipe, **QUICK | (changes or {}))
        how.setdefault("execution", Execution(device="cpu"))
        return train_llb(models, source, world_val, settings, tmp_path / folder, **how)

    return train


def weights(run, name="llb"):
    return torch.nn.utils.parameters_to_vector(load_branches(run)[name].branch.parameters())


def test_branches_that_share_a_backbone_pass_learn_as_they_do_alone(train):
    branches = get_branches(["no_disconnection"], {"tap": [1, 2]}, **BRANCH)
    together = train(branches=branches)
    assert list(load_branches(together)) == ["llb", "no_disconnection", "tap_1"]
    for name in ("llb", "tap_1"):
        assert torch.equal(weights(together, name), weights(train(name, {name: branches[name]}), name))
    assert 1 < together.epochs[-1]["llb/objects_in_use"] <= 12


def test_the_token_cache_changes_nothing(train, tmp_path):
    streamed = train("streamed", cache_gigabytes=0)
    assert not list(tmp_path.glob("cache/*"))
    cached = train("cached")
    assert {path.name.partition("-")[0] for path in tmp_path.glob("cache/*")} == {"tokens"}
    assert torch.equal(weights(streamed), weights(cached)) and streamed.accuracy == cached.accuracy


def test_accumulation_keeps_the_entropys_groups(train):
    branches = get_branches(entropy_group=8, **BRANCH)
    whole, parts = (train(str(n), branches, execution=Execution(device="cpu", device_batch_size=n)) for n in (16, 9))
    assert parts.environments[0]["device_batch_size"] == 8
    assert_close(whole.history.loss.tolist(), parts.history.loss.tolist(), atol=1e-4, rtol=0)
    with pytest.raises(InputError, match="groups of 8 images"):
        train("small", branches, execution=Execution(device="cpu", device_batch_size=4))


def test_cached_tokens_run_the_backbone_once_per_photo_and_learn(train, photos, world_val, monkeypatch):
    seen, run_whole = [], photo_cache.run_whole
    monkeypatch.setattr(photo_cache, "run_whole", lambda n, x, taps: seen.append(len(x)) or run_whole(n, x, taps))
    monkeypatch.setattr("nbsupport.train.branches.tap", None)
    run = train(recipe="llb_small", changes={"epochs": 20}, cached_tokens=True)
    assert sum(seen) == len(photos) + len(world_val) and run.settings["cached_tokens"]
    assert run.epochs[-1]["llb/cross_entropy"] < 0.75 * math.log(6)


def test_a_stopped_run_continues_to_the_same_branch(train, photos):
    def stop(run):
        raise KeyboardInterrupt

    how = {"alpha": "held_out", "held_out": photos.held_out(0.25)}
    with pytest.raises(KeyboardInterrupt):
        train(on_epoch=stop, **how)
    resumed, whole = train(**how), train("whole", **how)
    assert [start["first_step"] for start in resumed.environments] == [0, 2]
    assert torch.equal(weights(resumed), weights(whole))
    assert load_classifier(resumed.folder).alpha == load_classifier(whole.folder).alpha


def test_as_in_the_paper_validation_photos_choose_their_best_alpha(train, world_val, tmp_path):
    scores = score_llb({"plain": [train(changes={"epochs": 8}, alpha="validation")]}, world_val, tmp_path, "cpu")
    assert scores.accuracy[scores.chosen].item() == scores.accuracy.max() > scores.accuracy.min()


def tallies(changes):
    """Returns tallies of 1,000 photos. ``changes`` has the photos fixed and broken by some alphas."""
    counts = dict.fromkeys(ALPHAS, (0, 0)) | changes
    return {
        alpha: Tally(1000, 800 + fixed - broken, fixed, broken, -alpha) for alpha, (fixed, broken) in counts.items()
    }


@pytest.mark.parametrize(
    ("changes", "alpha"),
    [
        ({}, 1),  # the likelihood alone is no evidence
        ({0: (1, 0)}, 1),
        ({0.5: (7, 0)}, 1),
        ({0.5: (8, 0)}, 0.5),
        ({0.5: (19, 6)}, 1),
        ({0.5: (20, 6)}, 0.5),
        ({0.5: (0, 30)}, 1),
        ({0.2: (70, 50), 0.5: (15, 1), 0.8: (9, 0)}, 0.5),
    ],
)
def test_held_out_photos_choose_the_best_alpha_that_is_more_than_luck(changes, alpha):
    assert proven_alpha(tallies(changes)) == alpha


def test_a_lead_on_a_few_held_out_photos_leaves_the_backbone_alone(train, photos, tmp_path):
    held = photos.held_out(0.25)
    run = train(changes={"epochs": 8}, alpha="held_out", held_out=held)
    scores = score_llb({"plain": [run]}, held, tmp_path, "cpu")
    assert scores.gain.max() > 0 and scores.alpha[scores.chosen].item() == 1
    assert run.accuracy == run.scores["backbone_accuracy"]


def test_a_clear_gain_on_held_out_photos_is_taken(photos, world_val, tmp_path):
    backbone = tiny_vit(photos.classes)
    backbone.network.head.bias.data[-1] = 20  # so it always answers the last class
    models = new_branches(backbone, get_branches(**BRANCH))
    models["llb"].branch.head.bias.data[0] = 10  # and this the first
    held = photos.subset(index for index, label in enumerate(photos.labels) if label == 0)
    recipe = get_recipe("llb_small", epochs=1, batch_size=40)
    run = train_llb(models, photos, world_val, recipe, tmp_path / "run", alpha="held_out", held_out=held)
    assert len(held) == 8 and load_classifier(run.folder).alpha == 0


def test_held_out_photos_that_were_all_trained_on_prove_nothing(train, photos, tmp_path):
    shutil.copy(photos.path(0), tmp_path / "copy.jpg")
    copies = Photos(tmp_path, None, photos.classes, ["copy.jpg"], photos.labels[:1])
    with pytest.warns(UserWarning, match="None is left"):
        assert train(alpha="held_out", held_out=copies, changes={"epochs": 1}).scores["llb/alpha"] == 1


@pytest.mark.parametrize("release", ["first", "later"])
def test_an_alpha_of_the_earlier_rule_is_warned_of_and_chosen_again(train, photos, monkeypatch, release):
    def fit_as_before(learner, samples, evaluate, recipe, seed, *others, parts, settings, **options):
        asked = {**settings, **samples.settings, "recipe": recipe, "seed": seed}
        first_settings.update(format_1._recorded_settings(parts, asked))
        del parts["validation"]["alpha_rule"], settings["alpha"][2]
        return fit(learner, samples, evaluate, recipe, seed, *others, parts=parts, settings=settings, **options)

    how = {"alpha": "held_out", "held_out": photos.held_out(0.25), "changes": {"epochs": 1}}
    first_settings = {}
    with monkeypatch.context() as patch:
        patch.setattr(llb_training, "fit", fit_as_before)
        patch.setattr(llb_training, "proven_alpha", lambda tallies: 0.0)
        earlier = train(**how)
    if release == "first":
        write_record(replace(earlier, settings=earlier.settings | first_settings))
        (earlier.folder / "identity.json").unlink()
    with pytest.warns(UserWarning, match="alpha, 0, was chosen by an earlier rule"):
        earlier_weights = weights(earlier)

    monkeypatch.setattr("nbsupport.train.fitting.train_loop", lambda *_: pytest.fail("it trains"))
    again = train(**how)
    assert load_classifier(again.folder).alpha == again.scores["llb/alpha"] == 1
    assert torch.equal(weights(again), earlier_weights)


@pytest.mark.parametrize(
    ("alpha", "fixed", "broken", "said"),
    [
        (0, 1, 7, "LLB lost to its backbone by 6.00 points: it fixed 1 and broke 7 of the photos. That could be luck."),
        (0, 0, 20, "lost to its backbone by 20.00 points: it fixed 0 and broke 20 of the photos. That is more than"),
        (0.5, 20, 0, "beat its backbone by 20.00 points: it fixed 20 and broke 0 of the photos. That is more than"),
        (0.5, 2, 2, "the same as its backbone"),
        (1, 0, 0, "the backbone alone"),
    ],
)
def test_the_notebooks_conclusion_names_every_loss(alpha, fixed, broken, said):
    cells = nbformat.read(Path(__file__).parents[2] / "notebooks" / "05_llb.ipynb", 4).cells
    names = {}
    exec(next(cell.source for cell in cells if cell.source.startswith("def conclusion")), names)
    right = np.array([[True, False]] * fixed + [[False, True]] * broken + [[True, True]] * (100 - fixed - broken))
    gain, low, high = (100 * share for share in gains(right)[0].values())
    result = SimpleNamespace(alpha=alpha, fixed=fixed, broken=broken, gain=gain, low=low, high=high)
    assert said in names["conclusion"](result)


def test_photos_that_choose_alpha_and_are_scored_pass_once(train, monkeypatch):
    passes, count = [], llb_training._tallies
    monkeypatch.setattr(llb_training, "_tallies", lambda *given: passes.append(1) or count(*given))
    train(changes={"epochs": 2}, alpha="validation")
    assert len(passes) == 2


def test_held_out_photos_are_never_trained_on(train, photos, world_store, monkeypatch):
    held, keys, read = photos.held_out(0.25), set(), Photos.__getitem__
    monkeypatch.setattr(Photos, "__getitem__", lambda self, i: keys.add(self.path(i)) or read(self, i))
    train(held_out=held, changes={"batch_size": 12}, cache_gigabytes=0)
    assert [photos.path(i) in keys for i in range(len(photos))] == [key not in held.keys for key in photos.keys]
    samples = llb_training.training_samples(world_store, Recombination(), get_recipe("llb"), 0, held)
    plans = [samples.data.plan(index, draw) for index in range(samples.count) for draw in range(20)]
    assert {world_store[plan.scene].key for plan in plans} == set(photos.without(held).keys)
    assert {world_store[plan.background].key for plan in plans} == set(photos.without(held).keys)


def test_an_override_of_the_loss_is_trained_with(photos, world_val, tmp_path):
    class Doubled(LLB):
        def loss(self, images, labels):
            return 2 * super().loss(images, labels)

    def first_loss(kind):
        backbone, recipe = tiny_vit(photos.classes), get_recipe("llb_small", epochs=1, batch_size=48)
        return train_classifier(kind(backbone, **BRANCH), photos, world_val, None, recipe, tmp_path).epochs[0]["loss"]

    assert first_loss(Doubled) == pytest.approx(2 * first_loss(LLB))


def test_scores_leave_out_the_photos_that_were_trained_on(train, photos, tmp_path):
    held = photos.held_out(0.25)
    run = train(held_out=held)
    with pytest.warns(UserWarning, match="36 of the 48 scored photos"):
        assert set(score_llb({"plain": [run]}, photos, tmp_path, "cpu").photos) == {12}
    with pytest.raises(InputError, match="trained on all photos"):
        score_llb({"plain": [run]}, photos.without(held), tmp_path, "cpu")
    with pytest.warns(UserWarning, match="36 of the 48 indexed photos"):
        assert len(ObjectIndex(load_classifier(run.folder), photos, tmp_path)) == 12


def test_the_scores_are_those_of_the_saved_model(train, world_val, tmp_path):
    run = train(changes={"epochs": 8}, alpha=0.2)
    model, labels = load_classifier(run.folder), torch.tensor(world_val.labels)
    images = torch.stack([model.preprocessing(photo) for photo, _ in world_val]) / 255
    mixed, plain = (each(images).argmax(1) == labels for each in (model, model.backbone))
    (row,) = llb_table(score_llb({"plain": [run]}, world_val, tmp_path, "cpu")).itertuples()
    assert (row.alpha, row.fixed, row.broken) == (0.2, (mixed & ~plain).sum(), (plain & ~mixed).sum())
    assert row.fixed > 0 and row.low < row.gain < row.high
    assert [row.mixture, row.backbone] == pytest.approx([100 * right.numpy().mean() for right in (mixed, plain)])
    assert row.mixture == pytest.approx(100 * run.accuracy)


def test_an_llb_model_trains_with_foraug_and_is_audited_like_any_other(world, world_store, world_val, tmp_path):
    model, recipe = LLB(tiny_vit(world_store.classes), **BRANCH), get_recipe("llb", **QUICK)
    run = train_classifier(model, world_store, world_val, Recombination(), recipe, tmp_path / "run")
    assert run.settings["recombination"]["originals"] == "cos"
    with pytest.raises(InputError, match="left to audit"):
        audit(run.folder, world_store)
    unseen = build_store(world_val, tmp_path / "val", masks=world / "masks")
    report = audit({"llb": run.folder}, unseen, ["background", "focus"], max_photos=6, steps=2, resamples=100)
    measured = report.table.set_index("measure").value
    assert measured[["background_gap", "focus_grad_cam", "focus_integrated_gradients"]].notna().all()


@pytest.mark.parametrize(
    ("name", "rate"),
    [
        ("llb", lambda epoch: 0.5e-4 * (1 + math.cos(math.pi * epoch / 70))),
        ("llb_code", lambda epoch: 5e-5 + 2.5e-5 * (1 + math.cos(math.pi * epoch / 10))),
    ],
)
def test_the_recipes_schedules_and_decay(name, rate):
    recipe = get_recipe(name)
    optimizer = make_optimizer(LLB(tiny_vit(), **BRANCH).branch, recipe, torch.device("cpu"))
    schedule, (group,) = make_schedule(optimizer, recipe, 5), optimizer.param_groups
    assert type(optimizer) is torch.optim.Adam and group["weight_decay"] == recipe.weight_decay > 0
    for epoch in (0, 7, 15, 69):
        schedule(5 * epoch + 3)
        assert group["lr"] == pytest.approx(rate(epoch))


def test_too_few_photos_are_refused_before_any_token_is_extracted(train, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(InputError, match="batch_size=48"):
        patch.setattr(llb_training, "BackbonePasses", lambda *given, **named: None)
        train(cached_tokens=True, changes={"batch_size": 64})
    assert train(cached_tokens=True, changes={"batch_size": 48}).finished


def test_the_controls_are_trained_loaded_reused_and_compared(train, world_val, tmp_path, capsys):
    branches = get_branches(["no_disconnection", "second_head"], **BRANCH)
    run = train(branches=branches, alpha=0.2)
    assert type(load_branches(run)["second_head"].branch) is llb_training.SecondHead
    assert (
        train(branches=branches, alpha=0.2).folder == run.folder and "Reusing the finished" in capsys.readouterr().out
    )
    scores = score_llb({"plain": [run]}, world_val, tmp_path).query("chosen").set_index("branch")
    assert scores.accuracy.tolist() == pytest.approx([run.scores[f"{name}/accuracy"] for name in branches])
    assert scores.lead.tolist() == pytest.approx((scores.accuracy["llb"] - scores.accuracy).tolist())
    assert (scores.lead_low <= scores.lead).all() and (scores.lead <= scores.lead_high).all()


def test_an_experiment_on_other_photos_is_kept(train, tmp_path, capsys):
    first, second = train(), train(seed=1)
    for run, data in [(first, "the demo"), (first, "the demo"), (second, "mine")]:
        save_experiment(tmp_path, "llb", {"plain": [run]}, data)
    assert capsys.readouterr().out.count("is now 'llb-on-the-demo'") == 1
    assert load_experiment(tmp_path, "llb-on-the-demo")["plain"][0].folder == first.folder
    assert load_experiment(tmp_path, "llb")["plain"][0].folder == second.folder


def test_mistakes_are_explained(train, world_store):
    with pytest.raises(InputError, match="Raise holdout"):
        train(alpha="held_out")
    with pytest.raises(InputError, match="neither a store nor mixing"):
        train(source=world_store, cached_tokens=True)
    with pytest.raises(InputError, match="'held_out' or 'validation'"):
        train(alpha="best")
