"""Muting objects, and what each counts for an answer."""

import numpy as np
import pytest
import torch
import vits
from PIL import Image
from torch import nn
from vits import explorable

from nbsupport import InputError
from nbsupport.llb import Branch
from nbsupport.llb.branch import mix
from nbsupport.measure import ObjectIndex
from nbsupport.measure.objects import Explanation
from nbsupport.plumbing.row_cache import cached_rows
from nbsupport.show import explanation_figure


def by_hand(model, photo, muted):
    """The branch's logits in plain PyTorch, from only the patches whose object is not muted."""
    weights = model.branch.state_dict()
    tokens = model.tokens(model.preprocessing(photo)[None] / 255)
    _, assignment = vits.branch(tokens, weights, heads=2, blocks=3)
    x = torch.cat([weights["cls_token"], assignment @ weights["table"]], 1) + weights.get("positions", 0)
    x = x[:, [True] + [number not in muted for number in assignment[0].argmax(-1).tolist()]]
    for name in ("blocks.0", "blocks.1"):
        x = vits.block(x, weights, name, heads=2)
    return vits.linear(vits.norm(x, weights, "norm")[0, 0], weights, "head")


def odds(logits, label):
    return float(logits.double().softmax(0)[label].logit())


class Unchanged(Branch):
    pass


@pytest.mark.parametrize("settings", [{}, {"positions": True}, {"branch": Unchanged}])
def test_muting_changes_the_logits_by_the_stated_effect(world_val, settings):
    model, photo = explorable(world_val.classes, **settings), world_val[3][0]
    images = model.preprocessing(photo)[None] / 255
    untouched = model(images)
    explanation = Explanation(model, photo)
    effects = explanation.effects(label=2, measure=16)
    assert effects.measured.all() and effects.patches.sum() == 16 and effects.effect.abs().is_monotonic_decreasing
    for number, effect in effects.effect.items():
        fall = odds(by_hand(model, photo, []), 2) - odds(by_hand(model, photo, [number]), 2)
        assert effect == pytest.approx(fall, abs=1e-4)
    for muted in (effects.index[:2].tolist(), effects.index.tolist()):
        found = explanation.muted(muted)
        torch.testing.assert_close(found.branch_logits, by_hand(model, photo, muted), atol=1e-4, rtol=0)
        assert torch.equal(found.visual_logits, explanation.map.visual_logits)
    assert effects.effect.abs().max() > 0.05 and torch.equal(model(images), untouched)
    assert all(weight.grad is None for weight in model.parameters())


def test_an_estimate_is_near_its_measurement(world_val):
    model = vits.LLB(vits.tiny_vit(world_val.classes, patch_size=4), objects=2048, blocks=3)
    vits.shaken(model.branch)
    explanation = Explanation(model, world_val[0][0])
    estimated = explanation.effects()
    measured = explanation.effects(measure=64).effect[estimated.index]
    assert not estimated.measured.any()
    is_small = estimated.patches <= 10
    assert is_small.sum() > 10 and np.array_equal(estimated.effect > 0, measured > 0)
    np.testing.assert_allclose(estimated.effect[is_small], measured[is_small], rtol=0.1)


class Scaled(Branch):
    def forward(self, tokens):
        return super().forward(2 * tokens)


class OtherBlocks(Branch):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.blocks = nn.TransformerEncoderLayer(24, 2, 8, batch_first=True)


class Indexing(Branch):
    def forward(self, tokens):
        output = super().forward(tokens)
        output.logits[:] = self.head(self.blocks[1](self.blocks[0](tokens))[:, 0])
        return output


@pytest.mark.parametrize(("branch", "can_mute"), [(Scaled, True), (OtherBlocks, True), (Indexing, False)])
def test_a_subclass_is_muted_through_its_own_forward_or_says_that_it_cannot_be(world_val, branch, can_mute):
    model, photo = explorable(world_val.classes, branch=branch), world_val[0][0]
    explanation = Explanation(model, photo)
    expected = model(model.preprocessing(photo)[None] / 255)[0].exp()
    torch.testing.assert_close(explanation.map.probabilities(model.alpha), expected)
    assert explanation.can_mute == can_mute and explanation.effects().effect.isna().all()
    if can_mute:
        assert explanation.effects(measure=16).effect.abs().min() > 0
    else:
        with pytest.raises(InputError, match="Indexing cannot mute objects"):
            explanation.effects(measure=1)


def test_the_share_that_is_seen_is_that_of_the_crop(world_val):
    model = explorable(world_val.classes)
    ramp = Image.fromarray(np.tile(np.arange(256, dtype=np.uint8), (100, 1))).convert("RGB")
    explanation = Explanation(model, ramp)
    assert np.ptp(np.asarray(explanation.map.image)) / 255 == pytest.approx(explanation.seen[0], abs=0.02)
    with pytest.raises(InputError, match="100000 x 1 pixels is too narrow"):
        Explanation(model, Image.new("RGB", (100_000, 1)))


def test_the_indexs_answers_follow_alpha(world_val, tmp_path):
    model = explorable(world_val.classes)
    index = ObjectIndex(model, world_val, tmp_path)
    for model.alpha in (0.4, 0, 1):
        maps = [index[row] for row in range(len(index))]
        expected = [int(mix(each.visual_logits, each.branch_logits, model.alpha).argmax()) for each in maps]
        assert index.predictions.mixture.tolist() == expected
        assert index.outcomes().wrong.tolist() == (index.labels != expected).tolist()
    assert not index.outcomes().fixed.any() and index.outcomes(alpha=0).fixed.any()


def test_the_indexs_answers_are_the_mixtures_with_ties_and_where_a_third_class_wins(world_val, tmp_path):
    index = ObjectIndex(explorable(world_val.classes), world_val, tmp_path)
    visual, branch = torch.randn(2, len(index), 6, generator=torch.Generator().manual_seed(0))
    visual[0] = torch.tensor([0, 2, 2, 0, 0, 0])
    branch[0] = torch.tensor([0, 0, 1, 0, 3, 3])
    visual[1] = torch.tensor([3, 2.7, 0, 0, 0, 0])
    branch[1] = torch.tensor([0, 2.7, 3, 0, 0, 0])
    rows = {"index": np.arange(len(index)), "visual_logits": visual.numpy(), "branch_logits": branch.numpy()}
    index._rows = cached_rows(tmp_path / "rows", len(index), lambda _: [rows], "Writing rows")
    for index.model.alpha in (0, 0.01, 0.2, 0.45, 0.8, 0.99, 1):
        assert index.predictions.mixture.tolist() == mix(visual, branch, index.model.alpha).argmax(1).tolist()
    assert mix(visual, branch, 0.45)[1].argmax() == 1


def test_typical_objects_cover_half_of_a_class_however_many_that_takes(world_val, tmp_path):
    index = ObjectIndex(explorable(world_val.classes), world_val, tmp_path)
    index.counts = np.zeros((6, 2048), int)
    index.counts[0, :1000] = 1
    index.counts[1, [5, 2000, 2001]] = 30, 40, 30
    typical = index.typical_objects([0, 1])
    assert [number for number, label in typical.items() if label == 1] == [2000, 5]
    assert list(typical.values()).count(0) in (500, 501)


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
@pytest.mark.parametrize("part", ["branch", "backbone"])
def test_logits_that_are_not_finite_are_refused(world_val, part, value):
    model = explorable(world_val.classes)
    getattr(model.network, part).head.bias.data[0] = value
    with pytest.raises(InputError, match="not finite"):
        Explanation(model, world_val[0][0])


def test_the_figure_ends_if_only_muted_logits_are_not_finite(world_val, monkeypatch):
    explanation = Explanation(explorable(world_val.classes), world_val[0][0])
    monkeypatch.setattr(explanation._pass, "logits_without", lambda muted: explanation.map.branch_logits * torch.nan)
    assert explanation_figure(explanation).axes
