"""The LLB model: its size, its forward pass, its loss, and the properties that the method promises."""

import math

import pytest
import torch
import vits
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close
from vits import BRANCH, shaken, tiny_vit

from nbsupport import LLB, InputError, load_classifier
from nbsupport.llb import get_branches
from nbsupport.llb.branch import mix, usage_entropy

IMAGES = torch.rand(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))
LABELS = torch.tensor([0, 1, 2, 3])


@pytest.fixture
def model():
    model = LLB(tiny_vit(), **BRANCH)
    shaken(model.branch)
    return model


def tokens_of(model):
    return model.network.tokens(model.normalise(IMAGES))


@pytest.mark.parametrize(("size", "count", "tap"), [("base", 46_446_312, 11), ("large", 80_801_768, 23)])
def test_trainable_parameters(size, count, tap):
    with torch.device("meta"):
        model = LLB(load_classifier(f"vit_{size}_patch16_224", pretrained=False))
    assert sum(p.numel() for p in model.parameters() if p.requires_grad) == count
    assert model.branch.settings.tap == tap


def test_forward_pass_and_loss_follow_the_method(model):
    vit, seen = model.network.backbone, []
    with vit.blocks[1].register_forward_hook(lambda module, inputs, output: seen.append(output)):
        visual = model.backbone(IMAGES)
    logits, assignment = vits.branch(seen[0], model.branch.state_dict(), heads=2, blocks=3)
    assert_close(model(IMAGES).exp(), 0.8 * visual.softmax(1) + 0.2 * logits.softmax(1))
    assert_close(model.train()(IMAGES), logits)
    usage = assignment.mean((0, 1))
    assert_close(model.loss(IMAGES, LABELS), F.cross_entropy(logits, LABELS) + 0.5 * (usage * usage.log()).sum())


def test_first_weights():
    branch = LLB(tiny_vit(embed_dim=96), blocks=2).branch
    assert branch.table.std().item() == pytest.approx(math.sqrt(2 / (2048 + 96)), rel=0.02)
    assert not branch.cls_token.any()
    for layer in (branch.scorer, branch.entry[0].attn.qkv, branch.blocks[0].mlp.fc2):
        assert layer.weight.std().item() == pytest.approx(0.02, rel=0.03) and not layer.bias.any()


def test_alpha_one_is_the_backbone(model):
    model.alpha = 1
    assert_close(model(IMAGES), model.backbone(IMAGES).log_softmax(1))


@pytest.mark.parametrize(("positions", "same"), [(False, True), (True, False)])
def test_the_order_of_patches_matters_only_with_positions(positions, same):
    model = LLB(tiny_vit(), positions=positions, **BRANCH)
    branch, tokens = shaken(model.branch), tokens_of(model)
    shuffled = tokens[:, [0, *(1 + torch.randperm(16)).tolist()]]
    assert torch.allclose(branch(tokens).logits, branch(shuffled).logits, atol=1e-5) == same


def test_an_image_does_not_depend_on_its_batch(model):
    for mode in (True, False):
        assert_close(model.train(mode)(IMAGES)[2:3], model(IMAGES[2:3]))


def test_cross_entropy_alone_reaches_the_whole_branch_and_no_backbone_weight_changes(model):
    before = {name: tensor.clone() for name, tensor in model.backbone.state_dict().items()}
    optimizer = torch.optim.Adam(model.parameters(), 0.1, weight_decay=0.1)
    F.cross_entropy(model.train()(IMAGES), LABELS).backward()
    optimizer.step()
    assert all(parameter.grad.any() for parameter in model.branch.parameters())
    assert not model.network.backbone.training
    assert all(torch.equal(before[name], tensor) for name, tensor in model.backbone.state_dict().items())


@given(st.lists(st.floats(-8, 8), min_size=6, max_size=6))
def test_a_lead_above_a_quarter_is_never_overturned(numbers):
    visual, blind = torch.tensor(numbers).view(2, 3)
    (first, second), order = visual.softmax(0).topk(2)
    assert first - second <= 0.2501 or mix(visual, 9 * blind, 0.8).argmax() == order[0]


def test_a_lead_just_below_a_quarter_can_be():
    assert mix(torch.tensor([0.62, 0.38]).log(), torch.tensor([-20.0, 0]), 0.8).argmax() == 1


def test_computing_only_the_last_class_token_changes_neither_logits_nor_gradients(model):
    found = []
    for with_patches in (False, True):
        logits = model.branch(tokens_of(model), with_patches).logits
        found.append([logits, *torch.autograd.grad(F.cross_entropy(logits, LABELS), model.branch.parameters())])
    assert_close(*found)


def test_training_stops_the_backbone_at_the_tap(model):
    calls = []
    for index, block in enumerate(model.network.backbone.blocks):
        block.register_forward_hook(lambda *_, index=index: calls.append(index))
    model.loss(IMAGES, LABELS)
    assert calls == [0, 1]


def test_the_entropy_is_of_each_groups_mean():
    assignment = torch.eye(4)[:, None]
    assert [usage_entropy(assignment, group).exp().item() for group in (1, 2, 4)] == pytest.approx([1, 2, 4])


def test_ablations():
    named = get_branches(["no_disconnection", "no_diversity"], {"objects": [12, 20]}, **BRANCH)
    assert list(named) == ["llb", "no_disconnection", "no_diversity", "objects_20"]
    for changes in ({"disconnect": False}, {"diversity": 0}):
        model = LLB(tiny_vit(), **BRANCH | changes).train()
        assert_close(model.loss(IMAGES, LABELS), F.cross_entropy(model(IMAGES), LABELS))
    straight = LLB(tiny_vit(), disconnect=False, entry_blocks=0, **BRANCH)
    assert torch.equal(straight.branch(tokens_of(straight)).disconnected, tokens_of(straight)[:, 1:])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tap": 4}, "only 3 blocks"),
        ({"blocks": 1}, "Raise blocks"),
        ({"alpha": 80}, "alpha is 80"),
        ({"object": 5}, "Did you mean 'objects'"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        LLB(tiny_vit(), **settings)
