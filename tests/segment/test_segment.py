from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import numpy as np
import pytest
import torch
from PIL import Image
from scenes import save
from skimage import data
from torchvision.datasets.utils import calculate_md5

from nbsupport import InputError, build_store, open_photos
from nbsupport.segment import infills, trace_photos, vary_store
from nbsupport.segment.candidates import Candidate, Judges, candidate_score, grow, iou, make_candidates, solid
from nbsupport.segment.infills import PLAIN_INFILLS
from nbsupport.segment.networks import Detection, Sam2
from nbsupport.segment.prompts import class_prompts
from nbsupport.segment.settings import resolve

CPU = torch.device("cpu")


def rectangle(left, right, top=0, bottom=20):
    mask = np.zeros((40, 100), bool)
    mask[top:bottom, left:right] = True
    return mask


def test_wordnet_prompts():
    general = ["a sorrel, a type of horse.", "a horse, a type of equine.", "an equine, a type of odd-toed ungulate."]
    assert class_prompts(["n02389026"], "general", 3) == [general]
    assert class_prompts(["n02389026"], "specific", 3) == [["a sorrel.", "a horse.", "an equine."]]
    assert class_prompts(["n02099601", "Old_Boot"], "specific", 1) == [["a golden retriever."], ["an old boot."]]


@pytest.mark.parametrize(
    ("folder", "prompt"),
    [
        ("roses", "roses."),
        ("bus", "a bus."),
        ("001.Black_footed_Albatross", "a black footed albatross."),
        ("002.american-flag", "an american flag."),
        ("car_side", "a car."),
        ("GoldenRetriever_photos", "a golden retriever."),
        ("n02389026-Sorrel", "a sorrel, a type of horse."),
        ("n02389026", "a sorrel, a type of horse."),
        ("Boeing 747", "a boeing 747."),
        ("side", "a side."),
    ],
)
def test_tidy_prompts_from_folder_names(folder, prompt):
    assert class_prompts([folder], "general", 1, tidy=True) == [[prompt]]
    if folder == "car_side":
        assert class_prompts([folder], "general", 1, {folder: "vehicle"}, tidy=True) == [["a car, a type of vehicle."]]


@pytest.mark.parametrize(
    "text",
    [
        "class,parent\nMaine_Coon,cat\n",
        "\ufeffMy pets\r\n\r\nParent ; Class;\r\ncat; maine coon;\r\n;;\r\n",
        'class\tname\tparent\n"Maine_Coon"\t\tcat',
    ],
)
def test_own_prompt_table(tmp_path, text):
    (tmp_path / "p.csv").write_bytes(text.encode())
    for table in (tmp_path / "p.csv", {"Maine_Coon": "cat"}):
        found = class_prompts(["Maine_Coon", "pug"], "general", 3, table)
        assert found == [["a maine coon, a type of cat.", "a cat."], ["a pug."]]


def test_a_prompt_table_may_have_lost_a_classes_zeros(tmp_path):
    (tmp_path / "p.csv").write_text("class,name\n7,spy")
    assert class_prompts(["007"], "general", 1, tmp_path / "p.csv") == [["a spy."]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"class,parent\npgu,dog", "lack: pgu"),
        (b"class,parnet\npug,dog", "Did you mean 'parent'"),
        (b"pug,dog", "no header"),
        (b"class,parent\npug,dog\npug,cat", "two different rows"),
        (b"class,parent\npug,dog,small", "line 2 has more cells"),
        (b'class,parent\npug,"dog\nbeagle,dog', "quote unclosed"),
    ],
)
def test_faulty_prompt_table(tmp_path, text, message):
    (tmp_path / "p.csv").write_bytes(text)
    with pytest.raises(InputError, match=message) as caught:
        class_prompts(["pug"], "general", 1, tmp_path / "p.csv")
    assert "p.csv" in str(caught.value)


def test_an_object_is_a_prompt_table_with_one_name(tmp_path, monkeypatch):
    asked = []

    def finder(settings, prompts, device):
        def find(traces):
            for trace in traces:
                asked.append(prompts[trace.label])
                trace.candidates = [Candidate(rectangle(30, 60))]

        return find

    monkeypatch.setattr("nbsupport.segment.build.Finder", finder)
    for name in ("land_bird", "n02389026"):
        save(tmp_path / "photos" / name / "0.png", data.coffee()[:40, len(name) : len(name) + 100])
    photos = open_photos(tmp_path / "photos", None)
    (tmp_path / "p.csv").write_text("class,name\nland_bird,bird\nn02389026,bird\n")
    build_store(photos, tmp_path / "store", prompts=tmp_path / "p.csv", candidates=3)
    for typed in ("bird", "a bird", " Bird ", "bird.", "The  bird."):
        store = build_store(photos, tmp_path / "store", object=typed, candidates=3)
    assert asked == [["a bird."]] * 2
    vary_store(store, photos, threshold=0.5)
    list(trace_photos(photos, [0], object="an Owl"))
    assert asked[2:] == [["a bird."], ["a bird."], ["an owl."]]
    for wrong in ({"prompts": {}}, {"masks": tmp_path}, {"object": " . "}, {"object": 3}):
        with pytest.raises(InputError, match="object"):
            build_store(photos, tmp_path / "other", **{"object": "bird", **wrong})


def test_a_swapped_part_brings_its_own_defaults():
    settings = resolve("lama", {"detector": "owlvit", "threshold": "0.05"})
    assert (settings.detector_weights, settings.threshold, settings.segmenter) == (
        "google/owlvit-base-patch32",
        0.05,
        "sam",
    )
    with pytest.raises(InputError, match="Did you mean 'infill'"):
        resolve("fast", {"infil": "grey"})


def test_solid_drops_islands_and_closes_holes():
    assert np.array_equal(solid(rectangle(0, 30) & ~rectangle(5, 9, 5, 9) | rectangle(50, 55)), rectangle(0, 30))


def test_candidates_are_united_ordered_and_merged():
    def found(prompt, *scores):
        return Detection(prompt, np.zeros((len(scores), 4)), np.array(scores))

    detections = [found("low", 0.4), found("none"), found("two", 0.6, 0.5), found("high", 0.9), found("empty", 0.99)]
    masks = [rectangle(1, 51), rectangle(60, 70), rectangle(80, 90), rectangle(0, 50), rectangle(0, 0)]
    first, second = make_candidates(detections, np.array(masks))
    assert (first.prompt, second.prompt) == ("high", "two")
    assert np.array_equal(first.mask, rectangle(0, 51)) and np.array_equal(second.mask, masks[1] | masks[2])


@pytest.mark.parametrize(("side", "pixels"), [(512, 18), (64, 2)])
def test_the_hole_grows_with_the_image(side, pixels):
    mask = np.zeros((side, side), bool)
    mask[:, :10] = True
    assert grow(mask, 18 / 512)[0].sum() == 10 + pixels


@pytest.mark.parametrize("name", PLAIN_INFILLS)
def test_an_infill_neither_reads_the_hole_nor_touches_the_rest(name):
    photo, hole = data.coffee()[:40, :100], rectangle(30, 60, 10, 30)
    filled = PLAIN_INFILLS[name](photo, hole)
    assert np.array_equal(filled, PLAIN_INFILLS[name](np.where(hole[..., None], 255 - photo, photo), hole))
    assert np.array_equal(filled[~hole], photo[~hole])
    assert (PLAIN_INFILLS[name](photo, hole | True) == 128).all()


class FakeLama(torch.nn.Module):
    """big-lama's contract: sides that divide by 8, RGB in [0, 1] that is black in the hole, and a 0/1 mask."""

    def forward(self, image, mask):
        assert image.shape[2] % 8 == 0 and image.shape[3] % 8 == 0 and mask.shape[1] == 1
        assert image.max() <= 1 and (image * mask).max() == 0 and mask.max() == 1
        return torch.full_like(image, 0.2)


def test_lama_from_a_file(tmp_path, monkeypatch):
    torch.jit.script(FakeLama()).save(tmp_path / "lama.pt")
    monkeypatch.setenv("LAMA_MODEL", str(tmp_path / "lama.pt"))
    photo, hole = data.coffee()[:37, :99], rectangle(30, 60)[:37, :99]
    assert np.array_equal(infills.Lama(CPU)(photo, hole), np.where(hole[..., None], 51, photo))


@pytest.fixture
def server(tmp_path):
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as served:
        Thread(target=served.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{served.server_port}"
        served.shutdown()


def test_lama_download_checks_its_checksum(tmp_path, monkeypatch, server):
    torch.jit.script(FakeLama()).save(tmp_path / "served.pt")
    monkeypatch.delenv("LAMA_MODEL", raising=False)
    monkeypatch.setattr(torch.hub, "get_dir", lambda: tmp_path)
    monkeypatch.setattr(infills, "LAMA_URL", f"{server}/served.pt")
    with pytest.raises(InputError, match="corrupted.*LAMA_MODEL"):
        infills.Lama(CPU)
    monkeypatch.setattr(infills, "LAMA_MD5", calculate_md5(tmp_path / "served.pt"))
    assert infills.Lama(CPU).model.original_name == "FakeLama"


def test_missing_weights_say_what_to_do_and_block_no_retry(world, tmp_path):
    photos = open_photos(world / "photos")
    with pytest.raises(InputError, match="Cannot load the weights.*detector_weights"):
        build_store(photos, tmp_path / "store", detector_weights=str(tmp_path / "nowhere"))
    assert len(build_store(photos, tmp_path / "store", masks=world / "masks")) == len(photos)


def test_the_methods_test_vector():
    assert candidate_score(0.3, 1, 3, p_cutout=0.8, p_background=0.1) == pytest.approx(-0.8153, abs=1e-4)
    assert np.isfinite(candidate_score(1.0, 0, 2, p_cutout=0, p_background=1))


def test_judges_find_the_class_by_name_and_see_the_whole_cutout():
    photo = data.coffee()
    cup, table = np.zeros((2, *photo.shape[:2]), bool)
    cup[10:300, 160:420], table[:, 500:] = True, True
    with pytest.warns(UserWarning, match="No judge knows gizmo.*size and rank"):
        judges = Judges(["resnet18.a1_in1k"], ["gizmo", "n07920052"], CPU)
    (right, gone), (wrong, left) = (judges.evidence(photo, m, PLAIN_INFILLS["grey"](photo, m), 1) for m in (cup, table))
    assert right > 10 * wrong and left > 2 * gone
    assert judges.evidence(photo, cup, photo, 0) == (1, 0)
    assert judges._on_greys(photo, cup).shape == (31, 3, 290, 260)


@pytest.fixture
def pictures(tmp_path):
    save(tmp_path / "photos/espresso/coffee.png", data.coffee())
    save(tmp_path / "photos/person/astronaut.png", data.astronaut())
    return open_photos(tmp_path / "photos", None)


def test_fast_preset_on_real_weights_embeds_each_photo_once(pictures, tmp_path, monkeypatch):
    embedded, embed = [], Sam2._embed
    monkeypatch.setattr(Sam2, "_embed", lambda self, pixels: embedded.append(len(pixels)) or embed(self, pixels))
    lineages = {"espresso": ["cup", "object"], "person": ["human", "object"]}
    with pytest.warns(UserWarning, match="No judge"):
        store = build_store(pictures, tmp_path / "store", prompts=lineages, candidates=3)
    assert sum(embedded) == 2
    cup, person = store[0].mask, store[1].mask
    assert cup[170, 250] and not cup[20, 20] and not cup[320, 490]
    assert person[130, 220] and person[350, 150] and not person[100, 430]
    with pytest.raises(InputError, match="prompts.espresso"):
        build_store(pictures, tmp_path / "store", prompts=lineages | {"espresso": "mug"}, candidates=3)


@pytest.mark.slow
def test_fast_preset_finds_pets(shared, tmp_path, monkeypatch):
    monkeypatch.setenv("NBSUPPORT_PRECISION", "float32")  # so that a near tie ends alike on every CPU
    pets = shared / "pets-mixed-breeds"
    paths = sorted((pets / "images").glob("*.jpg"))[::13]
    for path in paths:
        save(tmp_path / path.stem.rpartition("_")[0] / f"{path.stem}.png", Image.open(path))
    scores = []
    for trace in trace_photos(open_photos(tmp_path, None), range(len(paths))):
        truth = np.asarray(Image.open(pets / "annotations/trimaps" / trace.key.partition("/")[2]))
        scores.append(iou(trace.separation.mask & (truth != 3), truth == 1))
    assert len(scores) == 6 and np.mean(scores) > 0.85
