"""The cases whose libraries take long to import."""

import numpy as np
import pytest
from cases import cup, on_both  # noqa: F401
from test_attentive_eraser import MASK, PHOTO
from test_attentive_eraser import weights as tiny_sdxl  # noqa: F401
from test_lama_preset import tiny  # noqa: F401

from nbsupport import build_store
from nbsupport.plumbing import devices
from nbsupport.segment import infills
from nbsupport.segment.settings import resolve

pytestmark = pytest.mark.slow


def test_the_lama_preset_with_a_judge(on_both, cup, tiny, monkeypatch):  # noqa: F811
    monkeypatch.setenv("LAMA_MODEL", tiny["detector_weights"].removesuffix("dino") + "lama.pt")
    settings = {"preset": "lama", "judges": ["resnet18.a1_in1k"], **tiny}
    found, expected = on_both(lambda device, folder: build_store(cup, folder, device=device, **settings)[0])
    assert expected.mask.any() and (found.mask != expected.mask).mean() < 0.02
    assert np.abs(np.asarray(found.background, float) - expected.background).mean() < 2


def test_attentive_eraser_paints_in_half_precision(tiny_sdxl, monkeypatch):  # noqa: F811
    monkeypatch.setattr(infills, "STEPS", 3)
    eraser = infills.AttentiveEraser(resolve("paper", {"infill_weights": tiny_sdxl}), devices.pick_device())
    background = eraser(PHOTO, MASK, MASK)
    assert eraser.pipeline.device.type == "pretend" and eraser.pipeline.unet.dtype.itemsize == 2
    assert background[MASK].std() > 1 and (background != PHOTO)[MASK].mean() > 0.9
    assert np.array_equal(background[:5], PHOTO[:5])
