"""A mask finder and an infill of the user's own."""

import threading
import traceback
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from scenes import save

from nbsupport import InputError, SceneStore, build_store, open_photos
from nbsupport.segment import trace_photos, vary_store
from nbsupport.segment.infills import telea

MASK = np.pad(np.ones((10, 20), bool), [(4, 10), (6, 6)])
CELL = """
def find(photo, class_name):
    return photo[..., 0] > LIMIT

def paint(photo, hole):
    photo[hole] = COLOUR
    return photo
"""


def cell(source=CELL, **values):
    """The two functions, as a notebook would define them anew."""
    namespace = {"LIMIT": 200, "COLOUR": 0, **values}
    exec(source, namespace)
    return {"masks": namespace["find"], "infill": namespace["paint"]}


def red(photo, class_name):
    return photo[..., 0] > 200


def fill(photo, hole, colour=0):
    return np.where(hole[..., None], np.uint8(colour), photo)


@pytest.fixture
def photos(tmp_path):
    for number, key in enumerate(["ant/0", "ant/1", "bee/0", "bee/1"]):
        photo = np.where(MASK[..., None], [250, 0, 0], [20, 100 + number, 40]).astype(np.uint8)
        save(tmp_path / f"photos/{key}.png", photo)
        save(tmp_path / f"masks/{key}.png", MASK)
    return open_photos(tmp_path / "photos", None)


def last_line(capsys):
    return capsys.readouterr().out.splitlines()[-1]


def traced(photos, masks=red, **changes):
    (trace,) = trace_photos(photos, [0], masks=masks, **changes)
    return trace


def test_functions_make_the_scenes_that_files_and_names_make(photos, tmp_path):
    built_in = build_store(photos, tmp_path / "a", masks=tmp_path / "masks", infill="telea")
    assert build_store(photos, tmp_path / "b", masks=red, infill="telea").fingerprint == built_in.fingerprint
    assert (
        build_store(photos, tmp_path / "c", masks=tmp_path / "masks", infill=telea).fingerprint == built_in.fingerprint
    )
    with pytest.raises(InputError, match="infill was 'telea', now 'a function'"):
        build_store(photos, tmp_path / "b", masks=red, infill=fill)
    with pytest.raises(InputError, match="masks is a ndarray"):
        build_store(photos, tmp_path / "d", masks=MASK)


def test_they_get_copies_and_the_class_in_the_calling_thread(photos, tmp_path):
    calls = []

    def find(photo, class_name):
        calls.append((class_name, threading.current_thread()))
        mask = red(photo, class_name)
        photo[:] = 0
        return mask if class_name == "ant" else None

    def paint(photo, hole):
        calls.append(("paint", threading.current_thread()))
        photo[:], hole[:] = 77, False
        return photo

    store = build_store(photos, tmp_path / "store", masks=find, infill=paint)
    assert calls == [(name, threading.current_thread()) for name in ("ant", "paint", "ant", "paint", "bee", "bee")]
    assert [scene.miss for scene in store] == [None, None, "the mask is empty", "the mask is empty"]
    assert np.asarray(store[0].original)[8, 16, 0] > 200 and (np.asarray(store[0].background) == 77).all()
    assert traced(photos, find, infill=paint).hole[MASK].all()


def test_an_edit_redoes_the_rows_and_says_why(photos, tmp_path, capsys):
    def rebuilt(**functions):
        store = build_store(photos, tmp_path / "store", **functions)
        return store, last_line(capsys).removeprefix("Store store: ")

    rebuilt(**cell())
    assert rebuilt(**cell("# A comment.\n" + CELL))[1] == "4 scenes reused; nothing to do"
    store, said = rebuilt(**cell(COLOUR=255))
    assert said == "0 scenes reused; 4 with a changed infill" and np.asarray(store[0].background)[8, 16].min() > 240
    store, said = rebuilt(**cell(CELL.replace(">", "<"), COLOUR=255))
    assert said == "0 scenes reused; 4 with a changed mask finder" and np.array_equal(store[0].mask, ~MASK)


def test_a_relabelled_photo_goes_through_the_finder_again(photos, tmp_path):
    def find(photo, class_name):
        return MASK if class_name == "ant" else ~MASK

    build_store(photos, tmp_path / "store", masks=find)
    (tmp_path / "photos/ant/1.png").rename(tmp_path / "photos/bee/2.png")
    store = build_store(open_photos(tmp_path / "photos", None), tmp_path / "store", masks=find)
    assert store[3].key == "bee/2.png" and np.array_equal(store[3].mask, ~MASK)


class Threshold(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.limit = torch.nn.Parameter(torch.tensor(200.0))

    def forward(self, photo, class_name):
        return torch.from_numpy(photo)[None, :, :, 0] > self.limit


def test_a_network_counts_by_its_weights_and_its_mode(photos, tmp_path, capsys):
    def redoes(network):
        build_store(photos, tmp_path / "store", masks=network)
        return "changed mask finder" in last_line(capsys)

    network = Threshold()
    assert [redoes(network), redoes(Threshold()), redoes(network.eval())] == [False, False, True]
    network.limit.data += 1
    assert redoes(network)


def test_what_cannot_be_compared_is_said_and_never_reused(photos, tmp_path, capsys):
    functions = cell(CELL.replace("return photo\n", "return LOCK and photo\n"), LOCK=threading.Lock())
    for _ in range(2):
        store = build_store(photos, tmp_path / "store", **functions)
        warning, summary = capsys.readouterr().out.splitlines()
        assert "The infill paint depends on a lock, which cannot be compared" in warning
        assert "0 scenes reused" in summary and len(store) == 4


def test_a_finder_follows_the_file_that_it_reads(photos, tmp_path, capsys):
    file = tmp_path / "rows.txt"

    def find(photo, class_name):
        return MASK & (np.arange(24)[:, None] < int(file.read_text()))

    for rows in (8, 12):
        file.write_text(str(rows))
        assert build_store(photos, tmp_path / "store", masks=find)[0].mask.sum() == 20 * (rows - 4)
    assert "rows.txt (read it into a variable, outside find)" in capsys.readouterr().out


@pytest.mark.parametrize("step", ["masks", "infill"])
def test_an_error_names_the_photo_and_a_rerun_resumes(photos, tmp_path, capsys, step):
    broken = tmp_path / "broken"
    broken.touch()

    def fragile(photo, other):
        if photo[0, 0, 1] == 103 and broken.exists():
            raise ZeroDivisionError
        return red(photo, other) if step == "masks" else fill(photo, other)

    functions = {"masks": tmp_path / "masks", step: fragile}
    with pytest.raises(ZeroDivisionError, match="fragile, on the photo bee/1.png") as caught:
        build_store(photos, tmp_path / "store", **functions)
    assert traceback.extract_tb(caught.tb)[-1].name == "fragile"
    broken.unlink()
    build_store(photos, tmp_path / "store", **functions)
    assert last_line(capsys) == "Store store: 3 scenes reused; 1 new"


def test_other_forms_of_the_same_result_are_accepted(photos):
    tensor = torch.tensor(MASK)
    for mask in [MASK * 1, MASK * np.uint8(255), MASK[..., None], Image.fromarray(MASK), tensor[None].bfloat16()]:
        assert np.array_equal(traced(photos, lambda *_, mask=mask: mask).separation.mask, MASK)
    assert np.array_equal(traced(photos, lambda *_: MASK + 2, mask_value=3).separation.mask, MASK)
    photo = np.array(photos[1][0])
    planes = torch.tensor(photo).permute(2, 0, 1)
    for picture in [photo * 1.0, photo / 255, photo.astype(int), Image.fromarray(photo), planes, planes[None] / 255]:
        background = traced(photos, infill=lambda *_, picture=picture: picture).separation.background
        assert background.dtype == np.uint8 and np.array_equal(background, photo)


@pytest.mark.parametrize(
    ("step", "result", "cause"),
    [
        ("masks", MASK.T, r"the shape \(32, 24\)"),
        ("masks", MASK * 0.7, "values from 0 to 0.7"),
        ("masks", np.where(MASK, np.nan, 0), "values from nan"),
        ("masks", (MASK, 0.9), "a tuple"),
        ("masks", MASK.astype(str), "the dtype <U5"),
        ("infill", None, "None"),
        ("infill", np.zeros((24, 32, 4), np.uint8), r"the shape \(24, 32, 4\)"),
        ("infill", np.ones((24, 32, 3), bool), "the dtype bool"),
        ("infill", np.full((24, 32, 3), 256), "values from 256"),
        ("infill", np.full((24, 32, 3), 1.1), "values from 1.1"),
        ("infill", np.full((24, 32, 3), -0.5), "values from -0.5"),
        ("infill", np.full((24, 32, 3), np.nan), "values from nan"),
    ],
)
def test_a_wrong_result_names_the_function_the_photo_and_the_cause(photos, step, result, cause):
    def mine(photo, other):
        return result

    with pytest.raises(InputError, match=f"For the photo ant/0.png, the .* mine returned {cause}"):
        traced(photos, **{step: mine})


def test_each_function_has_its_own_variant(photos, tmp_path, capsys):
    store = build_store(photos, tmp_path / "store", masks=red, infill=fill)
    assert vary_store(store, photos) is store and vary_store(store, photos, infill=fill) is store
    variants = [vary_store(store, photos, infill=partial(fill, colour=colour)) for colour in (100, 200)]
    variants.append(vary_store(store, photos, infill="grey"))
    greys = [np.asarray(SceneStore(variant.path)[0].background)[8, 16].mean() for variant in variants]
    assert greys == pytest.approx([100, 200, 128], abs=8)
    assert vary_store(store, photos, infill=partial(fill, colour=100)).path == variants[0].path
    assert last_line(capsys).endswith("4 scenes reused; nothing to do")
    with pytest.raises(InputError, match="Give it again"):
        vary_store(store, photos, hole_growth=0.2)
    assert np.asarray(vary_store(store, photos, hole_growth=0.2, infill=fill)[0].background)[1, 16].max() < 20
