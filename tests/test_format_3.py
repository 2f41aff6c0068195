"""What format 3 of the store holds must open in every later release. Never write tests/format_3 anew."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from nbsupport import SceneStore, build_store, open_photos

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
