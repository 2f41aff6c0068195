"""Inference in 16 bits is used only where the outputs hold."""

import pandas as pd
import pytest
import torch
from torch import nn

from nbsupport import InputError, audit, load_classifier, open_photos
from nbsupport.models.fast_passes import FastPasses, quick_copies
from nbsupport.models.timm_models import heads_of, with_head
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
    (folded,) = quick_copies([model.eval()])
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in folded.modules())
    assert torch.allclose(folded(images), model(images), atol=1e-5) and isinstance(model.network.bn1, nn.BatchNorm2d)
    model.network.bn1.register_forward_hook(lambda module, inputs, output: -output)
    assert quick_copies([model])[0] is model


def with_other_heads(name, count):
    with seeded("heads"):
        first = load_classifier(name, pretrained=False, size=32)
        width = heads_of(first.network)[0].in_features
        heads = [{"weight": torch.randn(n, width), "bias": torch.randn(n)} for n in range(2, 2 + count)]
    return [with_head(first, list("abcd")[: len(head["bias"])], [head]).eval() for head in heads]


@pytest.mark.parametrize("name", ["resnet10t", "vit_tiny_patch16_224"])
@torch.no_grad()
def test_heads_on_one_backbone_share_its_pass_and_keep_their_outputs(name):
    models = with_other_heads(name, 3)
    next(models[2].network.parameters()).add_(0.01)  # as after fine-tuning
    quick = quick_copies(models)
    passes = []
    quick[0].network[0].network.register_forward_hook(lambda *_: passes.append(1))
    for images in torch.rand(2, 3, 3, 32, 32, generator=torch.Generator().manual_seed(0)):
        for copy, model in zip(quick, models, strict=True):
            torch.testing.assert_close(copy(images), model(images), atol=1e-3, rtol=1e-3)
    assert len(passes) == 2 and quick[1].network[0] is quick[0].network[0]


@torch.no_grad()
def test_equal_weights_that_are_pooled_another_way_are_not_shared():
    with seeded("model"):
        models = [load_classifier("resnet10t", pretrained=False, size=64, global_pool=pool) for pool in ("avg", "max")]
        images = torch.rand(2, 3, 64, 64)
    models[1].load_state_dict(models[0].state_dict())
    assert not models[1].edits()
    for copy, model in zip(quick_copies(models), models, strict=True):
        torch.testing.assert_close(copy(images), model(images), atol=1e-4, rtol=1e-3)


@pytest.mark.filterwarnings("ignore:.*(means little|near chance)")
def test_an_audit_of_two_heads_gives_each_its_own_results(world_store, monkeypatch):
    monkeypatch.setenv(PRECISION, "float32")
    with seeded("heads"):
        backbone = load_classifier("resnet10t", pretrained=False, size=32)
        heads = {name: {"weight": torch.randn(6, 512), "bias": torch.zeros(6)} for name in "ab"}
    models = {name: with_head(backbone, world_store.classes, [head]) for name, head in heads.items()}
    asked = {"studies": ["size", "focus"], "size_factors": [1], "max_photos": 6, "steps": 2, "resamples": 100}
    together, alone = (audit(some, world_store, **asked) for some in (models, {"b": models["b"]}))
    for table in ("predictions", "focus"):
        of_b = getattr(together, table).query("model == 'b'").reset_index(drop=True)
        pd.testing.assert_frame_equal(of_b, getattr(alone, table), rtol=1e-3)
