"""What format 3 of the store holds must open in every later release. Never write tests/format_3 anew."""

import json
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from PIL import Image

from nbsupport import SceneStore, build_store, load_classifier, open_photos
from nbsupport.runs import load_experiment

STORED = Path(__file__).with_name("format_3")
EXPECTED = json.loads((STORED / "expected.json").read_text())


def test_the_store_opens_with_its_doubt_and_class_left(tmp_path):
    store = SceneStore(shutil.copytree(STORED / "store", tmp_path / "store"))
    store.verify()
    assert store.fingerprint == EXPECTED["fingerprint"] and store[0].mask.any()
    assert store.table().doubt.tolist() == EXPECTED["doubt"]
    assert store.table().class_left[0] == EXPECTED["class_left"]


@pytest.mark.parametrize("name", ["format_1", "format_2"])
def test_an_earlier_store_gets_a_doubt(tmp_path, name):
    table = SceneStore(shutil.copytree(STORED.with_name(name) / "store", tmp_path / "store")).table()
    assert table.doubt[table.miss.isna()].between(0, 1, inclusive="neither").all() and table.class_left.isna().all()


def test_rows_of_two_formats_share_a_store(tmp_path):
    stored = shutil.copytree(STORED.with_name("format_2"), tmp_path / "stored")
    before = SceneStore(stored / "store").table()
    Image.open(stored / "photos/train/disc/0.png").rotate(90).save(stored / "photos/train/disc/new.png")
    shutil.copy(stored / "masks/disc/0.png", stored / "masks/disc/new.png")
    store = build_store(open_photos(stored / "photos"), stored / "store", masks=stored / "masks")
    store.verify()
    assert len(store) == 5 and store.table().head(4).equals(before)
    assert json.loads((stored / "store/manifest.json").read_text())["version"] == 3


@pytest.fixture
def program(tmp_path, monkeypatch):
    """The program that made a whole output folder, in a copy of that folder."""
    monkeypatch.chdir(shutil.copytree(STORED / "project", tmp_path / "project"))
    return SimpleNamespace(**runpy.run_path(str(STORED / "program.py")))


def stop(run):
    raise AssertionError("it trains")


def test_every_model_of_an_output_folder_gives_the_same_logits(program):
    for folder, logits in json.loads(Path("expected.json").read_text())["logits"].items():
        model = load_classifier(folder)
        assert model(torch.linspace(0, 1, 3 * 32 * 32).view(1, 3, 32, 32))[0].tolist() == pytest.approx(
            logits, abs=1e-4
        )
        assert len(model.trained_on) == 8


def test_its_stores_and_finished_runs_are_reused_and_its_stopped_run_continues(program, capsys):
    before = sorted(Path("out").glob("[rs]*/*-*"))
    assert [program.finished(stop)] == load_experiment("out", "mine")["foraug"]
    assert program.llb(stop).finished and "8 scenes reused; nothing to do" in capsys.readouterr().out
    resumed = program.unfinished()
    assert [start["first_step"] for start in resumed.environments] == [0, 2]
    assert resumed.history.loss.tolist() == pytest.approx(
        json.loads(Path("expected.json").read_text())["losses"], abs=0.01
    )
    assert sorted(Path("out").glob("[rs]*/*-*")) == before


@pytest.mark.filterwarnings("ignore:.*near chance")
def test_its_audit_gives_the_same_numbers_and_a_rerun_reuses_its_answers(program, capsys):
    before = pd.read_csv("out/audits/mine/table.csv").drop(columns="note")
    after = pd.read_csv(program.audited() / "table.csv").drop(columns="note")
    pd.testing.assert_frame_equal(after, before)
    program.audited()
    assert "Reusing all 20 answers" in capsys.readouterr().out
