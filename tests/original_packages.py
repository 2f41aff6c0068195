"""``groundingdino-py`` and ``simple-lama-inpainting``, with random weights. ``make test-original`` runs this file."""

from importlib.resources import files

import numpy as np
import pytest
import torch
from groundingdino.datasets.transforms import Compose, Normalize, RandomResize, ToTensor
from groundingdino.util import inference
from PIL import Image
from scenes import save
from skimage import data
from test_segment import CPU, FakeLama, rectangle
from torchvision.ops import box_convert

from nbsupport import InputError, RecombinedDataset, build_store, open_photos
from nbsupport.segment.infills import Lama, OriginalLama
from nbsupport.segment.networks import OriginalDino
from nbsupport.segment.settings import resolve

PHOTO = data.coffee()[::4, ::4].copy()
CONFIG = str(files("groundingdino.config") / "GroundingDINO_SwinT_OGC.py")


@pytest.fixture(scope="module")
def dino(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "dino.pth"
    torch.manual_seed(0)
    config = inference.SLConfig.fromfile(CONFIG)
    config.device = "cpu"
    torch.save({"model": {f"module.{k}": v for k, v in inference.build_model(config).state_dict().items()}}, path)
    return {"detector": "groundingdino_py", "detector_weights": str(path), "detector_size": 224}


@pytest.fixture
def lama(tmp_path, monkeypatch):
    torch.jit.script(FakeLama()).save(tmp_path / "lama.pt")
    monkeypatch.setenv("LAMA_MODEL", str(tmp_path / "lama.pt"))


@torch.no_grad()
def test_the_boxes_are_those_of_the_packages_own_functions(dino):
    ((ours,),) = OriginalDino(resolve("lama", dino), CPU)([PHOTO], [["a cup."]])
    steps = [RandomResize([224], 373), ToTensor(), Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
    model, image = (
        inference.load_model(CONFIG, dino["detector_weights"], "cpu"),
        Compose(steps)(Image.fromarray(PHOTO), None)[0],
    )
    boxes, scores, _ = inference.predict(model, image, "a cup.", 0.3, 0.25, "cpu")
    theirs = box_convert(boxes, "cxcywh", "xyxy").clamp(0, 1) * torch.tensor([150, 100] * 2)
    assert len(ours.boxes) > 0
    np.testing.assert_allclose(ours.boxes, theirs[scores.argsort(descending=True, stable=True)], atol=0.01)


def test_an_incomplete_checkpoint_is_refused(dino, tmp_path):
    state = torch.load(dino["detector_weights"])["model"]
    torch.save({"model": {name: state[name] for name in state if ".backbone." in name}}, tmp_path / "part.pth")
    with pytest.raises(InputError, match="part.pth.*lacks"):
        OriginalDino(resolve("lama", dino | {"detector_weights": str(tmp_path / "part.pth")}), CPU)


def test_simple_lama_paints_as_our_own_back_end_does(lama):
    photo, hole = data.coffee()[:37, :99], rectangle(30, 60)[:37, :99]
    assert np.array_equal(OriginalLama(CPU)(photo, hole), Lama(CPU)(photo, hole))


def test_a_store_is_built_and_recombined_with_these_older_libraries(dino, lama, tmp_path):
    save(tmp_path / "photos/cup/1.png", PHOTO)
    photos = open_photos(tmp_path / "photos", None)
    store = build_store(photos, tmp_path / "store", infill="simple_lama", boxes="main", **dino)
    assert np.asarray(store[0].background)[store[0].mask].mean() == pytest.approx(51, abs=3)
    assert RecombinedDataset(store, size=32)[0][0].shape == (3, 32, 32)
