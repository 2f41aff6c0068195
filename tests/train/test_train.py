import math
from collections import Counter
from dataclasses import replace

import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from nbsupport import InputError, Recombination, load_classifier
from nbsupport.runs import Run, accuracy_table, load_experiment, save_experiment
from nbsupport.train import Execution, classifiers, fitting, get_recipe, new_classifier, train_classifier
from nbsupport.train.optimisers import make_optimizer, make_schedule
from nbsupport.train.samples import augment_batch, batches

VIT = {"name": "vit_tiny_patch16_224", "embed_dim": 24, "depth": 2, "patch_size": 8}
CNN = {"name": "small_cnn", "width": 4}
QUICK = {"epochs": 3, "size": 32, "batch_size": 16, "warmup_epochs": 1}


@pytest.fixture
def train(world_store, world_val, tmp_path):
    def train(folder="run", model=CNN, recipe="small", changes=None, seed=0, **execution):
        settings = get_recipe(recipe, **QUICK | (changes or {}))
        start = new_classifier(classes=world_store.classes, recipe=settings, seed=seed, **model)
        how = Execution(**{"device": "cpu"} | execution)
        arguments = start, world_store, world_val, Recombination(), settings, tmp_path / folder
        return train_classifier(*arguments, seed=seed, execution=how)

    return train


def weights(run):
    return torch.cat([tensor.flatten() for tensor in load_file(run.folder / "model.safetensors").values()])


def stop_at(monkeypatch, call, act=None):
    """Counts the batches that are trained on, and disturbs one of them."""
    calls = []

    def counted(*arguments):
        calls.append(1)
        images, targets = augment_batch(*arguments)
        if len(calls) == call and act is None:
            raise KeyboardInterrupt
        return act(images) if len(calls) == call else images, targets

    monkeypatch.setattr(classifiers, "augment_batch", counted)
    return calls


@pytest.mark.parametrize(("model", "recipe"), [(CNN, "small"), (VIT, "three_augment"), (VIT, "deit")])
def test_a_run_resumed_in_mid_epoch_with_other_workers_is_the_same_run(train, monkeypatch, model, recipe):
    whole = train("whole", model, recipe)
    calls = stop_at(monkeypatch, 5)
    with pytest.raises(KeyboardInterrupt):
        train("stopped", model, recipe, checkpoint_minutes=0)
    resumed = train("stopped", model, recipe, workers=2)
    assert len(calls) == 9 + 1 and torch.equal(weights(whole), weights(resumed))
    assert resumed.history.loss.tolist() == whole.history.loss.tolist()
    assert [start["first_step"] for start in resumed.environments] == [0, 4]


def test_a_finished_run_is_reused_and_other_settings_get_their_own_folder(train, monkeypatch):
    first, calls = train(), stop_at(monkeypatch, 1)
    assert train() == first and not calls
    monkeypatch.undo()
    others = [train(seed=1), train(changes={"learning_rate": "1e-4"})]
    assert len({run.folder for run in [first, *others]}) == 3 and Run.open(first.folder) == first
    assert not torch.equal(weights(first), weights(others[0]))


def test_the_model_learns_and_its_checkpoint_gives_the_reported_score(train, world_val, tmp_path):
    run = train(model={"name": "small_cnn"}, changes={"epochs": 25}, evaluate_every=10, tensorboard=True)
    model = load_classifier(run.folder)
    right = [model(model.preprocessing(photo)[None] / 255).argmax().item() == label for photo, label in world_val]
    assert run.accuracy == pytest.approx(sum(right) / 30) and run.accuracy > 0.5
    assert model.classes == world_val.classes and model.preprocessing.size == 32
    assert run.history.dropna().epoch.tolist() == [10, 20, 25] and run.settings["recipe"]["epochs"] == 25
    logged = EventAccumulator(str(run.folder / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in logged] == pytest.approx(run.history.loss.tolist())
    save_experiment(tmp_path, "one", {"a": [run], "b": [run, replace(run, epochs=[])]})
    assert accuracy_table(load_experiment(tmp_path, "one")).values[1] == pytest.approx([2, 100 * run.accuracy, 0, 0])


def test_accumulation_equals_one_batch(train):
    whole, parts = (
        train("whole", VIT, changes={"epsilon": 1e-3}),
        train("parts", VIT, changes={"epsilon": 1e-3}, device_batch_size=5),
    )
    assert parts.environments[0]["device_batch_size"] == 4
    assert torch.allclose(weights(whole), weights(parts), atol=1e-5)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_trains_alike(train, precision):
    exact, mixed = train("exact", VIT), train("mixed", VIT, precision=precision)
    assert 0 < abs(exact.history.loss - mixed.history.loss).max() < 0.05


@pytest.mark.slow
def test_a_compiled_model_trains_alike_and_saves_plain_weights(train):
    plain, compiled = train("plain", VIT | {"depth": 1}), train("compiled", VIT | {"depth": 1}, compile=True)
    assert compiled.history.loss.tolist() == pytest.approx(plain.history.loss.tolist(), abs=1e-3)
    assert load_classifier(compiled.folder).state_dict().keys() == load_classifier(plain.folder).state_dict().keys()


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_an_accelerator_trains_like_the_cpu(train, device):
    if not getattr(torch, device).is_available():
        pytest.skip(f"needs {device}")
    cpu, other = train("cpu", VIT), train("other", VIT, device=device, workers=2)
    assert other.history.loss.tolist() == pytest.approx(cpu.history.loss.tolist(), abs=0.05)


def test_a_nan_loss_stops_the_run_and_keeps_the_last_good_state(train, monkeypatch):
    whole = train("whole")
    stop_at(monkeypatch, 5, lambda images: images * math.nan)
    with pytest.raises(InputError, match="finite.*last good state"):
        train()
    assert torch.equal(weights(train()), weights(whole))


def test_two_jobs_cannot_share_a_run(train, monkeypatch):
    monkeypatch.setattr(fitting, "LOCK_SECONDS", 0)
    with FileLock(train().folder / ".lock"), pytest.raises(InputError, match="Another job"):
        train()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"changes": {"batch_size": 64}}, "only 48 training photos"),
        ({"changes": {"epohcs": 1}}, "Did you mean 'epochs'"),
        ({"recipe": "deit", "changes": {"batch_size": 15}}, "even"),
        ({"model": {"name": "resnet5O"}}, "Nearest: resnet50"),
        ({"model": CNN | {"depht": 3}}, "depht"),
        ({"device": "tpu"}, "not available"),
    ],
)
def test_mistakes_are_explained(train, arguments, message):
    with pytest.raises(InputError, match=message):
        train(**arguments)


def test_the_schedule_is_warm_up_then_cosine_per_epoch():
    recipe = get_recipe("three_augment")
    optimizer = make_optimizer(torch.nn.Linear(2, 2), recipe, torch.device("cpu"))
    schedule = make_schedule(optimizer, recipe, steps_per_epoch=10)
    cosine = 1e-5 + (3e-3 - 1e-5) * (1 + math.cos(math.pi / 3)) / 2
    for step, rate in {0: 1e-6, 9: 1e-6, 20: 1e-6 + 0.4 * (3e-3 - 1e-6), 1009: cosine}.items():
        schedule(step)
        assert optimizer.param_groups[0]["lr"] == pytest.approx(rate)
    assert type(optimizer).__name__ == "Lamb" and optimizer.defaults["eps"] == 1e-7
    assert {group["params"][0].ndim: group["weight_decay"] for group in optimizer.param_groups} == {1: 0, 2: 0.02}


def test_the_recipes_build_their_vits():
    first, second = (new_classifier(classes=["a", "b"], recipe=get_recipe(r), **VIT) for r in ("three_augment", "deit"))
    assert (
        first.network.blocks[0].ls1.gamma[0].item() == pytest.approx(1e-4) and first.network.pos_embed.shape[1] == 784
    )
    assert second.network.pos_embed.shape[1] == 785 and second.network.blocks[-1].drop_path1.drop_prob == pytest.approx(
        0.05
    )
    assert first.preprocessing.mean == (0.485, 0.456, 0.406) and first.preprocessing.resize == 224
    with pytest.warns(UserWarning, match="no drop path"):
        new_classifier(classes=["a", "b"], recipe=get_recipe("deit"), **CNN)


def test_repeated_augmentation_keeps_the_epochs_length():
    requests = [r for batch in batches(100, get_recipe("deit", epochs=1, batch_size=30), 0, 0, 30) for r in batch]
    assert len(set(requests)) == 90 and set(Counter(index for index, _, _ in requests).values()) == {3}


@pytest.mark.parametrize("recipe", ["three_augment", "deit"])
def test_mixed_targets_are_the_shares_of_the_pixels(recipe):
    model = load_classifier("small_cnn", pretrained=False, classes=["black", "white"])
    images, labels = torch.tensor([0, 255], dtype=torch.uint8).view(2, 1, 1, 1).repeat(1, 3, 32, 32), torch.arange(2)
    shares = []
    for _ in range(20):
        mixed, targets = augment_batch(images, labels, get_recipe(recipe, erasing=0), model)
        assert targets[:, 1] == pytest.approx(mixed.mean((1, 2, 3)), abs=1e-4)
        shares.append(targets[0, 1].item())
    assert len(set(shares)) > 10
