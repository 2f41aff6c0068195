"""Inference in 16 bits is used only where the outputs hold."""

import pytest
import torch
from torch import nn

from nbsupport import InputError, load_classifier, open_photos
from nbsupport.models.fast_passes import FastPasses, with_norms_folded
from nbsupport.plumbing.devices import PRECISION
from nbsupport.plumbing.seeds import seeded
from nbsupport.segment import trace_photos
from nbsupport.segment.candidates import iou

IMAGES = torch.rand(6, 3, 8, 8, generator=torch.Generator().manual_seed(0))


class Network(nn.Module):
    def __init__(self, after=lambda outputs: outputs, width=16_000):
        super().__init__()
        with seeded("network"):
            self.linear = nn.Linear(192, width)
        self.after = after

    def forward(self, images):
        return self.after(self.linear(images.flatten(1)))


@pytest.fixture(autouse=True)
def in_sixteen_bits(monkeypatch):
    monkeypatch.setenv(PRECISION, "bfloat16")


@torch.no_grad()
def test_a_large_model_runs_in_sixteen_bits_unless_that_is_turned_off(monkeypatch):
    network = Network()
    fast = FastPasses(network)(IMAGES)
    assert fast.dtype == torch.float32 and 0 < (fast - network(IMAGES)).abs().max() < 0.02
    monkeypatch.setenv(PRECISION, "float32")
    assert torch.equal(FastPasses(network)(IMAGES), network(IMAGES))
    monkeypatch.setenv(PRECISION, "float23")
    with pytest.raises(InputError, match=PRECISION):
        FastPasses(network)(IMAGES)


@pytest.mark.parametrize(
    "kind",
    [
        {"width": 10},
        {"after": lambda outputs: outputs + 1000},
        {"after": lambda outputs: torch.from_numpy(outputs.numpy())},
    ],
    ids=["small", "rounded away", "without a 16-bit form"],
)
@torch.no_grad()
def test_any_other_stays_exact(kind):
    network = Network(**kind)
    assert torch.equal(FastPasses(network)(IMAGES), network(IMAGES))


@pytest.mark.slow
@torch.no_grad()
def test_real_answers_and_masks_hold(shared, monkeypatch):
    photos = open_photos(shared / "imagenette-224", "test").at_most(40)
    model = load_classifier("resnet18.a1_in1k")
    images = torch.stack([model.preprocessing(photo) for photo, _ in photos]) / 255
    fast, exact = FastPasses(model)(images), model(images)
    assert not torch.equal(fast, exact) and (fast.argmax(1) != exact.argmax(1)).sum() <= 1

    pets = open_photos(shared / "oxford-iiit-pet").at_most(6)
    masks = {}
    for precision in ("bfloat16", "float32"):
        monkeypatch.setenv(PRECISION, precision)
        masks[precision] = [trace.separation.mask for trace in trace_photos(pets, range(len(pets)))]
    assert 0.97 < min(map(iou, *masks.values())) < 1


@torch.no_grad()
def test_folding_keeps_the_outputs_and_leaves_an_edited_model_alone():
    with seeded("model"):
        model = load_classifier("resnet10t", pretrained=False, size=32).train()
        images = torch.rand(4, 3, 32, 32)
    model(images)  # so that the norms have statistics
    folded = with_norms_folded(model.eval())
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in folded.modules())
    assert torch.allclose(folded(images), model(images), atol=1e-5) and isinstance(model.network.bn1, nn.BatchNorm2d)
    model.network.bn1.register_forward_hook(lambda module, inputs, output: -output)
    assert with_norms_folded(model) is model
