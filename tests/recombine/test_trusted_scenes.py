"""Doubted masks and backgrounds that still show their class stay out of training and audits."""

import numpy as np
import pytest
from scenes import ellipse, save
from skimage import data
from vits import tiny_vit

from nbsupport import InputError, Recombination, RecombinedDataset, audit, build_store, open_photos
from nbsupport.recombine.planner import allowed_backgrounds

NONE_LEFT_OUT = np.empty(0, int)


def test_every_store_has_a_doubt_and_a_miss_has_all(store):
    table = store.table()
    assert table.doubt[table.miss.isna()].between(0, 1, inclusive="neither").all()
    assert table.doubt[table.miss.notna()].tolist() == [1]


def test_doubted_scenes_count_as_misses_in_training(store):
    doubt = store.table().doubt
    level = float(doubt.median())
    trusted = set(np.flatnonzero(doubt <= level))
    settings = {"originals": 0, "pruning": None, "max_doubt": level}
    dataset = RecombinedDataset(store, Recombination(**settings), size=32)
    plans = [dataset.plan(index) for index in range(len(dataset))]
    assert {plan.scene for plan in plans if plan.paste} == trusted
    assert {plan.background for plan in plans if plan.paste} <= trusted
    assert len(RecombinedDataset(store, Recombination(misses="drop", **settings), size=32)) == len(trusted)
    with pytest.raises(InputError, match="max_doubt=0.* leaves .* no cut-out"):
        RecombinedDataset(store, Recombination(max_doubt=0), size=32)


@pytest.mark.filterwarnings("ignore:.*(near chance|means little|leaves no background)")
def test_doubted_scenes_are_not_audited(world_store):
    table = world_store.table()
    level = float(table.doubt.quantile(0.8))
    report = audit(tiny_vit(world_store.classes), world_store, ["background"], max_doubt=level, resamples=100)
    assert set(report.predictions.key) == set(table.key[table.doubt <= level]) != set(table.key)


def test_a_background_that_keeps_its_object_is_left_out(tmp_path):
    photo = data.coffee()[::2, ::2]
    masks = {"n07920052/gone": ellipse((300, 200), 0.9), "n07920052/kept": np.pad([[True]], ((5, 194), (5, 294)))}
    for key, mask in masks.items():
        save(tmp_path / f"photos/{key}.png", photo)
        save(tmp_path / f"masks/{key}.png", mask)
    photos = open_photos(tmp_path / "photos", None)
    store = build_store(photos, tmp_path / "store", masks=tmp_path / "masks", check_backgrounds=True)

    def allowed(**settings):
        return allowed_backgrounds(store, Recombination(**settings), NONE_LEFT_OUT).tolist()

    assert allowed() == [True, False]
    assert allowed(max_class_left=None) == [True, True]
    with pytest.warns(UserWarning, match="uses its cleanest one"):
        assert allowed(max_class_left=0) == [True, False]
