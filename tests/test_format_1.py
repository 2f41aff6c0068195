"""What the first release stored must open in every later one. Never write tests/format_1 anew."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from nbsupport import Recombination, SceneStore, load_classifier, open_photos
from nbsupport.runs import load_experiment
from nbsupport.train import Execution, get_recipe, new_classifier, train_classifier

STORED = Path(__file__).with_name("format_1")
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored")


@pytest.mark.parametrize("with_index", [True, False])
def test_the_store_opens_whole(stored, with_index):
    if not with_index:
        (stored / "store" / "index.arrow").unlink()
    store = SceneStore(stored / "store")
    store.verify()
    assert store.fingerprint == EXPECTED["fingerprint"] and store.rejected == [store[1].key]
    assert store[3].miss == "it has no mask file"
    for index, sums in enumerate(EXPECTED["pixel_sums"]):
        pictures = filter(None, [store[index].original, store[index].background, store[index].cutout])
        assert [np.asarray(picture).sum() for picture in pictures] == pytest.approx(sums, rel=1e-3)


@pytest.mark.parametrize("name", EXPECTED["logits"])
def test_the_checkpoints_give_the_same_logits(stored, name):
    logits = load_classifier(stored / "runs" / name)(torch.linspace(0, 1, 3 * 32 * 32).view(1, 3, 32, 32))
    assert logits[0].tolist() == pytest.approx(EXPECTED["logits"][name], abs=1e-4)


def stop(run):
    raise AssertionError("it trains")


@pytest.mark.filterwarnings("ignore:4 of the 4 validation photos")
def test_a_finished_run_is_found_with_a_notice_and_scored_without_its_training_photos(stored, capsys):
    store, recipe = SceneStore(stored / "store"), get_recipe("small", epochs=2, size=32, batch_size=2)
    model, photos = new_classifier("small_cnn", store.classes, recipe, width=2), open_photos(stored / "photos", None)
    run = train_classifier(model, store, photos, Recombination(), recipe, stored / "runs" / "finished", on_epoch=stop)
    assert "Found the run finished-8806d767 by the first release's rule" in capsys.readouterr().out
    assert run.history.loss.tolist() == EXPECTED["losses"] and run.epochs[-1]["evaluated"] == 0


def test_the_records_open_and_a_stopped_run_continues(stored):
    (finished,) = load_experiment(stored, "kept")["foraug"]
    assert finished.history.loss.tolist() == EXPECTED["losses"] and finished.scores["background_gap"] == 0.25
    store, recipe = SceneStore(stored / "store"), get_recipe("small", epochs=2, size=32, batch_size=2)
    model, photos = new_classifier("small_cnn", store.classes, recipe, width=2), open_photos(stored / "photos", None)
    arguments = model, store, photos, Recombination(), recipe, stored / "runs" / "stopped"
    resumed = train_classifier(*arguments, execution=Execution(device="cpu"))
    assert [start["first_step"] for start in resumed.environments] == [0, 2]
    assert resumed.history.loss.tolist() == pytest.approx(EXPECTED["losses"], abs=0.02)
