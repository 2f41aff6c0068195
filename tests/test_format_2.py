"""What format 2 stored must open, and be reused, in every later release. Never write tests/format_2 anew."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from nbsupport import Recombination, build_store, load_classifier, open_photos
from nbsupport.runs import load_experiment
from nbsupport.train import get_recipe, new_classifier, train_classifier

STORED = Path(__file__).with_name("format_2")
EXPECTED = json.loads((STORED / "expected.json").read_text())


def test_the_store_and_the_run_open_and_are_reused(tmp_path, capsys):
    stored = shutil.copytree(STORED, tmp_path / "stored")
    store = build_store(open_photos(stored / "photos"), stored / "store", masks=stored / "masks")
    store.verify()
    assert "4 scenes reused; nothing to do" in capsys.readouterr().out
    assert store.fingerprint == EXPECTED["fingerprint"] and store.rejected == [store[1].key]

    (run,) = load_experiment(stored, "kept")["foraug"]
    model = load_classifier(run.folder)
    logits = model(torch.linspace(0, 1, 3 * 32 * 32).view(1, 3, 32, 32))
    assert logits[0].tolist() == pytest.approx(EXPECTED["logits"], abs=1e-4) and len(model.trained_on) == 4
    assert run.scores["accuracy_same"] == EXPECTED["accuracy_same"]

    recipe, validation = get_recipe("small", epochs=2, size=32, batch_size=2), open_photos(stored / "photos", "val")
    start = new_classifier("small_cnn", store.classes, recipe, width=2)
    assert train_classifier(start, store, validation, Recombination(), recipe, stored / "runs" / "finished") == run
