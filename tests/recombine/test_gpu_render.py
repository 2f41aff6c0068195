"""The GPU renderer against the CPU's. Without a GPU, its kernels run in Triton's interpreter."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scenes import ellipse, store_of
from test_render import CASES

from nbsupport import InputError, Recombination, RecombinedDataset, open_photos
from nbsupport.recombine import gpu_render
from nbsupport.recombine.gpu_colour import Colour
from nbsupport.recombine.gpu_render import pack, render_batch, rendered_batches
from nbsupport.segment.candidates import iou
from nbsupport.train import Execution, get_recipe, new_classifier, train_classifier, training_data

pytest.importorskip("triton", reason="PyTorch brings Triton on Linux only")
pytestmark = pytest.mark.gpu
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.mark.parametrize(("which", "case"), [*(("store", case) for case in CASES), ("real_store", "simple crop")])
def test_it_matches_the_cpu_renderer(request, which, case):
    store, (settings, framing) = request.getfixturevalue(which), CASES[case]
    data = RecombinedDataset(store, Recombination(**{"originals": 0} | settings), **framing)
    samples = [data.sample(index) for index in np.linspace(0, len(data) - 1, 64 if DEVICE.type == "cuda" else 3)]
    images, masks = render_batch(pack(store, [sample.plan for sample in samples], 0.5, with_masks=True), DEVICE)
    differences, overlaps = [], []
    for sample, image, mask in zip(samples, images.cpu(), masks.cpu(), strict=True):
        differences.append((image.float() - sample.image).abs().mean().item())
        if sample.mask is None:
            assert not mask.any()
        elif sample.mask.float().mean() > 0.01:
            overlaps.append(iou(mask.numpy(), sample.mask.numpy()))
    print(f"{case}: mean {np.mean(differences):.2f}, worst {max(differences):.2f}, IoU {np.mean(overlaps):.3f}")
    assert np.mean(differences) <= 4 and max(differences) <= 8 and np.mean(overlaps) >= 0.97


def test_the_edge_fades_as_on_the_cpu(tmp_path):
    """A white disc on black. A mean over real photos would hardly notice a wrong fade."""
    disc = ellipse((160, 120), 0.6)
    store = store_of(tmp_path, {"a/1": (np.full((120, 160, 3), 255, np.uint8), disc)}, infill="grey", hole_growth=0.5)
    for sigma in (0, 8):
        data = RecombinedDataset(store, Recombination(originals=0, sigma_max=sigma), size=96)
        samples = [data.sample(0, draw) for draw in range(3)]
        images = render_batch(pack(store, [sample.plan for sample in samples]), DEVICE)[0].cpu().float()
        assert images.std() > 30 and (images - torch.stack([sample.image for sample in samples])).abs().max() < 16


def test_a_gpus_blocks_give_the_same_pixels_as_one(store, monkeypatch):
    data = RecombinedDataset(store, Recombination(originals=0), size=70, crop="simple")
    packed, found = pack(store, [data.plan(0)], with_masks=True), []
    for blocks in [(64, 64), (32, 128)]:
        monkeypatch.setitem(gpu_render.BLOCKS, DEVICE.type, blocks)
        found.append([tensor.int() for tensor in render_batch(packed, DEVICE)])
    torch.testing.assert_close(*found, atol=1, rtol=0)


@pytest.mark.parametrize(("period", "size"), [(2, 224), (3, 100), (5, 64)])
def test_shrinking_does_not_alias(tmp_path, period, size):
    wave = 127.5 + 120 * np.cos(2 * np.pi * np.arange(512) / period)
    stripes = np.broadcast_to(((wave[None] + wave[:, None]) / 2)[..., None], (512, 512, 3)).astype(np.uint8)
    store = store_of(tmp_path, {"a/1": (stripes, ellipse((512, 512), 0.9))}, quality=100, infill="grey")
    plan = RecombinedDataset(store, Recombination(originals=1), size=size, crop="centre").plan(0)
    assert render_batch(pack(store, [plan]), DEVICE)[0].float().std() < 0.15 * stripes.std()


@pytest.mark.parametrize("label", ["background", "mixed"])
def test_batches_have_each_samples_own_colour_and_target(store, label):
    recipe = get_recipe("three_augment", size=64)
    data = training_data(store, Recombination(originals=0.2, label=label), recipe)
    requests = [[(index, draw, 3) for index in range(0, 18, 4)] for draw in range(1 + (label == "background"))]
    batches = list(
        rendered_batches(data, requests, Colour(recipe.photometric == "three_augment", recipe.jitter), DEVICE, 1, 0.5)
    )
    for (images, targets), batch in zip(batches, requests, strict=True):
        expected = torch.utils.data.default_collate([data.image_and_label(*request) for request in batch])
        # The median, since solarising turns a difference of 1 at 128 into none or into a large one.
        assert (images.cpu().float() - expected[0]).abs().flatten(1).median(1).values.max() <= 3
        torch.testing.assert_close(targets.cpu(), expected[1], atol=0.01, rtol=0)


@pytest.fixture
def train(world, world_store, world_val, tmp_path):
    photos = open_photos(world / "photos")

    def train(renderer, recipe="small", **execution):
        settings = get_recipe(recipe, epochs=2, size=32, batch_size=6, warmup_epochs=1)
        model = new_classifier("small_vit", world_store.classes, settings, depth=1)
        how = Execution(**{"device": DEVICE.type, "precision": "float32", "renderer": renderer} | execution)
        arguments = model, world_store, world_val, Recombination(), settings, tmp_path / renderer
        return train_classifier(*arguments, execution=how, held_out=photos.subset(range(6, len(photos))))

    return train


def test_training_on_the_hybrid_renderer_follows_training_on_the_cpu_renderer(train):
    cpu, hybrid = train("cpu", "deit"), train("hybrid", "deit")
    assert hybrid.environments[0]["renderer"] == "hybrid" and cpu.folder.name == hybrid.folder.name.replace(
        "hybrid", "cpu"
    )
    assert abs(hybrid.history.loss - cpu.history.loss).max() < 0.02


def test_training_on_it_follows_training_on_the_cpu_renderer(train):
    cpu, gpu = train("cpu"), train("gpu")
    assert gpu.environments[0]["renderer"] == "gpu" and cpu.folder.name[-8:] == gpu.folder.name[-8:]
    assert 0 < abs(gpu.history.loss - cpu.history.loss).max() < 0.02


@pytest.mark.parametrize("renderer", ["gpu", "hybrid"])
def test_torchvisions_randaugment_stays_on_the_cpu_renderer(train, renderer):
    with pytest.warns(UserWarning, match="uses the CPU's"):
        assert train(renderer, "llb").environments[0]["renderer"] == "cpu"


def test_a_renderer_that_differs_stops_the_run(train, monkeypatch):
    monkeypatch.setattr(gpu_render, "render_batch", lambda *given: (render_batch(*given)[0].flip(1), None))
    with pytest.raises(InputError, match="differs from the CPU's.*Set renderer to cpu"):
        train("gpu")


def test_it_needs_cuda(train, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(InputError, match="needs CUDA"):
        train("gpu", device="cpu")


def test_nvjpeg_starts_only_when_the_stream_is_drained(monkeypatch):
    calls = []
    stream = SimpleNamespace(synchronize=lambda: calls.append("wait"))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: stream)
    monkeypatch.setattr("torchvision.io.decode_jpeg", lambda *_: calls.append("decode"))
    gpu_render._decode([], torch.device("cuda"))
    assert calls == ["wait", "decode"]


def test_without_torchvisions_decoder_the_workers_can_decode(store, monkeypatch):
    monkeypatch.delattr("torchvision.io.decode_jpeg")
    plans = [RecombinedDataset(store, size=16).plan(0)]
    with pytest.raises(InputError, match="Set host_decoding to 1"):
        render_batch(pack(store, plans, host_decoding=0), DEVICE)
    assert render_batch(pack(store, plans, host_decoding=1), DEVICE)[0].any()


@pytest.mark.slow
def test_the_kernels_compile_for_a100_and_h100(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = Path(__file__).with_name("compile_kernels.py")
    built = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert built.stdout.split() == ["sm_80"] * 6 + ["sm_90a"] * 6, built.stderr
