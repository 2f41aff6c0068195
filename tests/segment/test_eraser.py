"""What the eraser does when LaMa fails, and in which threads it runs."""

import threading

import numpy as np
import pytest
import torch
from scenes import ellipse, store_of
from torch.nn import functional as F

from nbsupport import open_photos
from nbsupport.segment import separator, vary_store
from nbsupport.segment.separator import Eraser
from nbsupport.segment.settings import resolve

MPS = torch.device("mps")


class FussyLama(torch.nn.Module):
    """Reflects at an eighth of the size, as big-lama does, and has three widths that it cannot paint."""

    def __init__(self, broken: bool = False):
        super().__init__()
        self.broken = broken

    def forward(self, image, mask):
        F.pad(image[:, :, ::8, ::8], [1, 1, 1, 1], mode="reflect")
        if self.broken or image.shape[3] == 40:
            raise RuntimeError("cuFFT error")
        if image.shape[3] == 56:
            raise RuntimeError("CUDA out of memory")
        return torch.full_like(image, 0.2) / (0 if image.shape[3] == 48 else 1)


@pytest.fixture
def build(tmp_path, monkeypatch):
    def build(widths, broken=False, infill="lama"):
        torch.jit.script(FussyLama(broken)).save(tmp_path / "lama.pt")
        monkeypatch.setenv("LAMA_MODEL", str(tmp_path / "lama.pt"))
        scenes = {
            f"a/{width:02}": (np.full((32, width, 3), 200, np.uint8), ellipse((width, 32), 0.5)) for width in widths
        }
        return store_of(tmp_path, scenes, infill=infill, device="cpu")

    return build


def test_a_photo_on_which_lama_fails_is_a_miss_and_the_build_goes_on(build):
    with pytest.warns(UserWarning, match=r"a/4[08].png is a miss"):
        narrow, refused, not_finite, usual = build([6, 40, 48, 64])
    assert narrow.miss is None and usual.miss is None
    assert "LaMa failed on it" in refused.miss and "cuFFT error" in refused.miss and "not finite" in not_finite.miss


@pytest.mark.parametrize(("width", "broken", "message"), [(32, True, "cuFFT"), (56, False, "out of memory")])
def test_a_fault_of_the_machine_makes_no_miss(build, width, broken, message):
    with pytest.raises(torch.jit.Error, match=message):
        build([width], broken)


@pytest.fixture
def threads_on_mps(monkeypatch):
    """The eraser is told that it runs on MPS. The set gets each thread that paints."""
    threads = set()
    monkeypatch.setattr("nbsupport.segment.build.pick_device", lambda name: MPS)
    monkeypatch.setattr(separator, "numbered", lambda device: device)
    monkeypatch.setattr(
        separator, "painter", lambda *_: lambda photo, hole: threads.add(threading.get_ident()) or photo
    )
    return threads


def test_on_mps_one_thread_paints_and_repaints(build, threads_on_mps, tmp_path):
    store = build([24, 32])
    assert threads_on_mps == {threading.get_ident()}
    threads_on_mps.clear()
    vary_store(store, open_photos(tmp_path / "photos", None), hole_growth=0.2)
    assert threads_on_mps == {threading.get_ident()}


def test_on_mps_only_work_that_stays_off_the_device_is_shared(threads_on_mps):
    settings = resolve("fast", {"judges": ()})
    assert Eraser(settings, [], choosing=True, device=MPS).needs_one_thread
    assert not Eraser(settings, [], choosing=False, device=MPS).needs_one_thread
    assert not Eraser(settings, [], choosing=True, device=torch.device("cuda")).needs_one_thread
