"""An audit in 16 bits gives the answers of one in 32, whatever the model makes of them."""

import sys

import pandas as pd
import pytest
import torch
from planted import classifier, planted_store
from torch import nn

from nbsupport import audit
from nbsupport.measure.bias.answers import fast_logits, subjects_of
from nbsupport.plumbing.devices import PRECISION

pytestmark = pytest.mark.filterwarnings("ignore:.*(means little|near chance)")


def in_16_bits():
    return torch.is_autocast_enabled("cpu")


class Colours(nn.Module):
    """Votes by the mean colour. It has enough weights to be run in 16 bits, and counts the pictures that were."""

    def __init__(self):
        super().__init__()
        self.unused = nn.Parameter(torch.zeros(3_000_000), requires_grad=False)
        self.colours = nn.Conv2d(3, 4, 1, bias=False)
        self.colours.weight.data = 8 * torch.eye(4, 3).view(4, 3, 1, 1)
        self.fast_pictures = 0

    def forward(self, images):
        self.fast_pictures += in_16_bits() * len(images)
        return self.spoil(self.colours(images).mean((2, 3)))

    def spoil(self, logits):
        return logits


class Refuses(Colours):
    def spoil(self, logits):
        assert logits.dtype == torch.float32
        return logits


class LeavesForNumpy(Colours):
    def spoil(self, logits):
        return logits - float(logits.detach().numpy().min())


class LosesItsDigits(Colours):
    def spoil(self, logits):
        return logits + 3000 - 3000


class OverflowsLater(Colours):
    def spoil(self, logits):
        return logits * torch.inf if in_16_bits() and self.fast_pictures > 4 else logits


class GivesProbabilities(Colours):
    def spoil(self, logits):
        return logits.softmax(1)


class FailsOnTheWayBack(Colours):
    def spoil(self, logits):
        if logits.requires_grad:
            logits.register_hook(lambda gradient: torch.tensor(gradient.numpy()))
        return logits


class LosesItsGradient(Colours):
    def spoil(self, logits):
        if logits.requires_grad and in_16_bits():
            logits.register_hook(torch.zeros_like)
        return logits


class RoundsItsRivalsApart(Colours):
    """As in real networks, rounding moves the highest logits more than the rest."""

    def spoil(self, logits):
        return logits + in_16_bits() * torch.tensor([0.1, -0.1, 0, 0])


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return planted_store(tmp_path_factory.mktemp("planted"), each=2)


@pytest.fixture
def audited(planted, monkeypatch):
    def run(network, precision, studies=("background", "focus"), **options):
        monkeypatch.setenv(PRECISION, precision)
        return audit(classifier(network, size=16), planted, studies, steps=2, resamples=100, device="cpu", **options)

    return run


def test_16_bits_change_no_answer_and_no_cam_and_float32_can_be_asked_for(audited):
    exact = audited(asked := Colours(), "float32")
    fast = audited(rounded := Colours(), "bfloat16")
    assert asked.fast_pictures == 0
    # The check; the first look; five conditions; and for the focus, the answer and two steps.
    assert rounded.fast_pictures == 4 + 6 + 5 * 6 + 6 * (1 + 2) + 6 * 10  # and the verdict
    assert fast.predictions.prediction.equals(exact.predictions.prediction)
    is_cam = exact.focus.method != "integrated_gradients"
    pd.testing.assert_frame_equal(fast.focus[is_cam], exact.focus[is_cam], check_exact=True)
    pd.testing.assert_frame_equal(fast.focus, exact.focus, rtol=0.01)
    assert not torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed()


@pytest.mark.parametrize("kind", [Refuses, LeavesForNumpy, LosesItsDigits, OverflowsLater, GivesProbabilities])
def test_a_model_that_16_bits_do_not_suit_gets_its_exact_results(audited, kind):
    exact, fast = (audited(kind(), each, ["size", "focus"], size_factors=[1]) for each in ("float32", "bfloat16"))
    pd.testing.assert_frame_equal(fast.predictions, exact.predictions, check_exact=True)
    pd.testing.assert_frame_equal(fast.focus, exact.focus, check_exact=True)


@pytest.mark.parametrize("kind", [FailsOnTheWayBack, LosesItsGradient])
def test_so_does_one_whose_gradients_alone_suffer(audited, kind):
    exact, fast = audited(kind(), "float32", ["focus"]), audited(kind(), "bfloat16", ["focus"])
    assert not exact.focus.empty_map.any()
    pd.testing.assert_frame_equal(fast.focus, exact.focus, check_exact=True)


@pytest.mark.parametrize(("restrict", "answers"), [(False, [2, 1, 2]), (True, [1, 1, 1])])
def test_a_close_call_is_made_again_exactly(monkeypatch, restrict, answers):
    monkeypatch.setenv(PRECISION, "bfloat16")
    colours = torch.tensor([[0.1, 0.3, 0.9], [0.5, 0.5001, 0.1], [0.5, 0.5001, 0.9]])  # 0.5001 rounds to 0.5
    model = classifier(Colours(), size=16)
    (subject,) = subjects_of({"close": model}, model.classes[:2])
    logits = fast_logits(subject, colours[..., None, None].expand(-1, -1, 16, 16), restrict)
    assert subject.predict(logits, restrict).tolist() == answers
    assert logits[0, 0] == logits[0, 0].bfloat16()  # a clear call stays as it was rounded


def test_so_is_one_that_leads_by_more_than_twice_the_usual_error(monkeypatch):
    monkeypatch.setenv(PRECISION, "bfloat16")
    images = torch.tensor([0.5, 0.502, 0.1]).view(1, 3, 1, 1).expand(-1, -1, 16, 16)
    model = classifier(RoundsItsRivalsApart(), size=16)
    (subject,) = subjects_of({"close": model}, model.classes)
    assert subject.is_fast(images) and subject.fast(images).argmax() == 0
    assert fast_logits(subject, images, restrict=False).argmax() == 1


def test_the_probes_are_exact(audited):
    exact, fast = (audited(Colours(), precision, ["size_probe"]) for precision in ("float32", "bfloat16"))
    pd.testing.assert_frame_equal(fast.predictions, exact.predictions, check_exact=True)


def test_another_precision_orphans_no_answer(audited, tmp_path, capsys):
    audited(Colours(), "bfloat16", folder=tmp_path)
    audited(Colours(), "float32", folder=tmp_path)
    assert "Reusing all 36 answers" in capsys.readouterr().out


def test_the_pictures_are_rounded_as_those_of_stored_answers_were(planted, monkeypatch):
    report = audit(classifier(Colours(), size=128), planted, ["background"], max_photos=1, resamples=100)
    key = report.predictions.key[0]
    shown, _ = report.picture("Colours", "all", key)
    monkeypatch.setattr(sys.modules["nbsupport.recombine.render"], "COMPILED_FROM", sys.maxsize)
    assert torch.equal(shown, report.picture("Colours", "all", key)[0])
