"""A run is reused only if all that it was made from is the same, and never scores a photo that it trained on."""

import json
import shutil
from dataclasses import dataclass, replace

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from vits import tiny_vit

from nbsupport import InputError, Recombination, audit, build_store, load_classifier, open_photos
from nbsupport.plumbing.reuse import provenance
from nbsupport.runs import Run
from nbsupport.train import Execution, get_recipe, new_classifier, prepare_backbone, train_classifier, with_new_head

RECIPE = get_recipe("small", epochs=2, size=32, batch_size=16)


def cnn(classes, recipe=RECIPE):
    return new_classifier("small_cnn", classes, recipe, width=4)


def weights(run):
    return torch.cat([tensor.flatten() for tensor in load_file(run.folder / "model.safetensors").values()])


def stop(run):
    raise KeyboardInterrupt


@pytest.fixture
def train(world_store, world_val, tmp_path):
    def train(model=None, recombination=None, validation=world_val, part=16, **options):
        execution = Execution(device="cpu", device_batch_size=part)
        model = model or cnn(world_store.classes)
        return train_classifier(
            model, world_store, validation, recombination, RECIPE, tmp_path / "run", execution=execution, **options
        )

    return train


def other_weight(model):
    model.network.head.bias.data += 1


def other_layer(model):
    model.network.features[0][2] = nn.GELU()


def other_setting(model):
    model.network.features[0][1].eps = 0.1


def frozen_layer(model):
    model.network.features[0].requires_grad_(False)


def hook(model):
    model.network.head.register_forward_hook(lambda layer, inputs, output: 2 * output)


@pytest.mark.parametrize(
    ("edit", "new_head"),
    [
        *((edit, False) for edit in (other_weight, other_layer, other_setting, frozen_layer, hook)),
        *((edit, True) for edit in (other_weight, other_layer)),
    ],
)
def test_an_edited_model_is_trained_anew(train, world_store, edit, new_head):
    def start():
        model = cnn(world_store.classes)
        return with_new_head(model, world_store.classes, RECIPE) if new_head else model

    edited, again = start(), start()
    edit(edited)
    edit(again)
    first, second = train(start()), train(edited)
    assert first.folder != second.folder and not torch.equal(weights(first), weights(second))
    assert train(again) == second and train(start()) == first


def test_a_subclass_of_the_recombination_is_trained_anew(train):
    @dataclass(frozen=True, kw_only=True)
    class Late(Recombination):
        def share_of_originals(self, epoch, epochs):
            return 1 - epoch

    assert not torch.equal(weights(train(recombination=Recombination())), weights(train(recombination=Late())))


def test_another_device_batch_is_another_run_only_where_it_changes_the_result(train, world_store, capsys):
    assert train().folder != train(part=8).folder
    assert "device_batch_size was the default, now 8" in capsys.readouterr().out
    vit = tiny_vit(world_store.classes)
    assert train(vit) == train(vit, part=8)


def test_an_unfinished_run_resumes_under_another_device_batch_and_records_it(train, capsys):
    with pytest.raises(KeyboardInterrupt):
        train(on_epoch=stop)
    resumed = train(part=8)
    assert [(start["first_step"], start["device_batch_size"]) for start in resumed.environments] == [(0, 16), (3, 8)]
    assert "after 1 epochs; device_batch_size was the default, now 8" in capsys.readouterr().out


def test_one_line_says_what_is_reused_or_why_not(train, capsys):
    first = train()
    capsys.readouterr()
    train()
    assert capsys.readouterr().out.startswith(f"Reusing the finished run {first.folder.name}")
    train(recombination=Recombination(originals=0.5))
    assert f"against {first.folder.name}, recombination.originals was 1.0, now 0.5" in capsys.readouterr().out


def test_force_keeps_the_earlier_run_until_the_new_one_is_whole(train):
    first = train()
    before = weights(first)
    (first.folder / "notes.txt").write_text("mine")
    with pytest.raises(KeyboardInterrupt):
        train(force=True, on_epoch=stop)
    assert Run.open(first.folder) == first and torch.equal(weights(first), before)
    forced = train(force=True)
    assert forced.folder == first.folder and [start["first_step"] for start in forced.environments] == [0, 3]
    assert (forced.folder / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("lose", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:-9])])
def test_a_run_that_has_lost_its_model_is_trained_again(train, lose):
    first = train()
    before = weights(first)
    lose(first.folder / "model.safetensors")
    assert torch.equal(weights(train()), before)


def test_other_validation_photos_are_scored_without_training(train, world_val):
    first, fewer = train(), world_val.at_most(12)
    second = train(validation=fewer, on_epoch=stop)
    model = load_classifier(second.folder)
    right = [model(model.preprocessing(photo)[None] / 255).argmax().item() == label for photo, label in fewer]
    assert second.accuracy == pytest.approx(sum(right) / 12) and torch.equal(weights(first), weights(second))
    assert Run.open(first.folder) == first


def test_records_carry_the_version_and_the_commit(train):
    run = train()
    assert provenance().items() <= run.environments[0].items()
    assert json.loads((run.folder / "identity.json").read_text())["made_by"] == provenance()


def test_trained_photos_are_known_under_any_name(train, world, tmp_path):
    copy = shutil.copytree(world, tmp_path / "copy", ignore=shutil.ignore_patterns("store"))
    photo = sorted((copy / "photos" / "train" / "disc").iterdir())[0]
    photo.rename(copy / "photos" / "val" / "disc" / "renamed.jpg")
    shutil.copy(next((copy / "masks/train/disc").glob(f"{photo.stem}.*")), copy / "masks/val/disc/renamed.png")
    validation = open_photos(copy / "photos", "val")
    with pytest.warns(UserWarning, match="1 of the 31 validation photos .* disc/renamed.jpg"):
        run = train(validation=validation)
    assert run.epochs[-1]["evaluated"] == 30

    store = build_store(validation, tmp_path / "store", masks=copy / "masks")
    report = audit({"mine": run.folder}, store, ["background"], resamples=100)
    assert report.trained_on == {"mine": 1} and report.verdict("mine").classes.photos.sum() == 30
    assert report.predictions.key.nunique() == 30 and "disc/renamed.jpg" not in set(report.predictions.key)

    others = validation.subset(index for index, key in enumerate(validation.keys) if "renamed" not in key)
    tuned = with_new_head(load_classifier(run.folder), validation.classes, RECIPE)
    with pytest.warns(UserWarning, match="None is left"):
        assert (
            train_classifier(tuned, others, validation, None, RECIPE, tmp_path / "tuned").epochs[-1]["evaluated"] == 0
        )


def test_fine_tuning_follows_the_recipes_drop_path(world, world_val, tmp_path):
    photos, recipe = open_photos(world / "photos"), replace(RECIPE, drop_path=0.3)
    fine_tuned = prepare_backbone(
        tiny_vit(), photos, tmp_path, head="finetune", finetuning=recipe, validation=world_val
    )
    for model in (with_new_head(tiny_vit(), photos.classes, recipe), fine_tuned):
        rates = [getattr(block.drop_path1, "drop_prob", 0) for block in model.network.blocks]
        assert rates == pytest.approx([0, 0.15, 0.3])


def test_a_model_that_cannot_be_trained_is_refused(train, world_store):
    with pytest.raises(InputError, match="Pass it through load_classifier"):
        train(cnn(world_store.classes).network)
    with pytest.raises(InputError, match="Every weight of the model is frozen"):
        train(cnn(world_store.classes).requires_grad_(False))


def test_cross_entropy_as_ones_own_loss_trains_as_the_recipes_does(train):
    stock, own = train(), train(loss=nn.CrossEntropyLoss())
    assert own.folder != stock.folder and own.history.loss.tolist() == pytest.approx(
        stock.history.loss.tolist(), abs=1e-4
    )
    with pytest.raises(InputError, match="must return one number"):
        train(loss=nn.CrossEntropyLoss(reduction="none"))
