"""The preset careful: how it weighs masks, and what it stores."""

import numpy as np
import pytest
from scenes import save
from skimage import data

from nbsupport import InputError, build_store, open_photos
from nbsupport.segment import careful, get_segmentation, preset_to_go_on_with, vary_store
from nbsupport.segment.candidates import iou
from nbsupport.segment.careful import GRID, SIDE, Patches, Proposals, tidy
from nbsupport.store.files import write_manifest
from nbsupport.store.rows import mask_box


def disc(x, y, radius):
    rows, columns = np.indices((GRID, GRID))
    return np.hypot(columns - x, rows - y) < radius


FIRST, SECOND, STRANGER = disc(30, 40, 20), disc(74, 30, 14), disc(70, 76, 13)


def chosen(scored_masks, looks):
    """The choice among ``[(mask, score)]``, where the patches under each mask of ``looks`` have that number's look."""
    kinds = np.zeros((GRID, GRID), int)
    for mask, kind in looks:
        kinds[mask] = kind
    kinds = kinds[2::4, 2::4].ravel()
    attention = np.where(kinds > 0, 20.0, 1.0)
    patches = Patches(np.eye(4)[kinds], attention / attention.sum())
    masks, scores = map(np.array, zip(*scored_masks, strict=True))
    boxes = np.array([mask_box(mask) if mask.any() else (0, 0, 9, 9) for mask in masks]) / GRID
    logits = np.where(masks, 8, -8).astype(np.float32)
    assert len(kinds) == SIDE**2
    proposals = Proposals(boxes, scores, logits, np.full(len(masks), 0.95), np.arange(len(masks)), patches)
    return careful.choose(proposals, "a disc.", GRID, GRID)


def test_every_instance_is_taken_but_no_other_thing_nor_the_background():
    masks = [(~FIRST, 0.5), (FIRST, 0.4), (SECOND, 0.3), (STRANGER, 0.05), (disc(30, 40, 6), 0.1)]
    candidate = chosen(masks, [(FIRST, 1), (SECOND, 1), (STRANGER, 2)])
    assert iou(candidate.mask, FIRST | SECOND) > 0.99 and candidate.score == 0.4


def test_masks_that_disagree_are_doubted_more():
    looks = [(FIRST, 1), (SECOND, 2), (STRANGER, 3)]
    agreeing = chosen([(FIRST, 0.1), (disc(30, 40, 19), 0.1), (disc(30, 40, 21), 0.1)], looks)
    disagreeing = chosen([(disc(30, 40, 13), 0.1), (SECOND, 0.1), (STRANGER, 0.1)], looks)
    assert agreeing.doubt < 0.05 and disagreeing.doubt > 3 * agreeing.doubt


def test_empty_masks_give_no_candidate_and_a_full_one_has_a_doubt():
    nothing = np.zeros((GRID, GRID), bool)
    assert chosen([(nothing, 0.5)], []) is None
    assert 0 < chosen([(nothing, 0.5), (~nothing, 1.0)], []).doubt < 1


def test_tidy_keeps_true_holes_and_parts_that_lie_apart():
    ring_and_part = (FIRST & ~disc(30, 40, 8)) | SECOND
    speck, pinhole = disc(80, 80, 2), disc(30, 26, 1.5)
    assert np.array_equal(tidy((ring_and_part | speck) & ~pinhole), ring_and_part)


def test_what_worked_as_a_change_to_fast_works_with_careful():
    assert get_segmentation("careful", segmenter="sam").boxes == "main"
    assert get_segmentation("careful", detector="grounding_dino").boxes == "all"
    assert get_segmentation("careful", detector="owlvit") == get_segmentation("careful")
    assert not get_segmentation("careful", judges=()).check_backgrounds
    with pytest.raises(InputError, match="needs detector='owlvit'"):
        get_segmentation("careful", segmenter="sam", boxes="weighed")


@pytest.mark.parametrize(
    ("made_with", "own_masks", "goes_on_with"),
    [("fast", False, "fast"), ("careful", False, "careful"), ("lama", False, "careful"), ("fast", True, "careful")],
)
def test_a_folder_of_fast_goes_on_with_it(tmp_path, capsys, made_with, own_masks, goes_on_with):
    changes = {"detector_size": 448}
    assert preset_to_go_on_with("careful", tmp_path, changes) == "careful"
    settings = get_segmentation(made_with, **changes).in_effect(own_masks)
    if made_with == "fast":
        settings.pop("tidy_names", None)  # a manifest may lack a setting
    write_manifest(tmp_path / "train", {"split": "train", "settings": settings})
    assert preset_to_go_on_with("careful", tmp_path, changes) == goes_on_with
    assert ("goes on with it" in capsys.readouterr().out) == (goes_on_with == "fast")
    assert preset_to_go_on_with("paper", tmp_path, changes) == "paper"


def test_on_real_weights(tmp_path, monkeypatch, capsys):
    cat = data.chelsea()[::2, ::2]
    grass = np.dstack([data.grass()[:150, :226]] * 3)
    save(tmp_path / "photos/01.Tabby_cats/two.png", np.block([[[cat], [grass]], [[grass], [cat[:, ::-1]]]]))
    save(tmp_path / "photos/01.Tabby_cats/none.png", grass)
    photos = open_photos(tmp_path / "photos", None)
    store = build_store(photos, tmp_path / "store", preset="careful")
    none, two = store
    assert none.miss == "no box scored above 0.008" and two.prompt == "tabby cats."
    assert two.mask[75, 113] and two.mask[225, 339] and not two.mask[75, 339] and not two.mask[225, 113]
    table = store.table()
    assert table.doubt[0] == 1 and table.doubt[1] < 0.5 and table.class_left[1] < 0.2

    repainted = vary_store(store, photos, infill="grey").table()
    assert repainted.doubt[1] == table.doubt[1] and repainted.class_left[1] != table.class_left[1]

    monkeypatch.setitem(careful.WEIGHTS["mistake"], "constant", 50)
    assert build_store(photos, tmp_path / "store", preset="careful").table().doubt[1] > 0.99
