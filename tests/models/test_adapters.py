"""Networks that take or give something else than RGB and logits answer like the plain one, or are refused."""

from collections import namedtuple
from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from torch import nn
from torchvision.transforms.functional import rgb_to_grayscale

from nbsupport import LLB, InputError, audit, load_classifier
from nbsupport.models.checkpoints import save_checkpoint
from nbsupport.models.classifier import match_outputs
from nbsupport.models.timm_models import with_head
from nbsupport.plumbing.identity import identify

IMAGES = torch.rand(3, 3, 16, 16, generator=torch.Generator().manual_seed(0))
Pair = namedtuple("Pair", "features scores")


class Net(nn.Module):
    def __init__(self, then=lambda scores: scores, channels=3, outputs=2):
        super().__init__()
        torch.manual_seed(0)
        self.convolution, self.head, self.then = nn.Conv2d(channels, 4, 4, 4), nn.Linear(64, outputs), then

    def forward(self, images):
        return self.then(self.head(self.convolution(images).flatten(1)))


def load(network, **changes):
    return load_classifier(network, **{"classes": ["a", "b"], "size": 16, "mean": 0.4, "std": 0.2} | changes)


def assert_answers(model, logits, within=1e-5):
    torch.testing.assert_close(model(IMAGES).softmax(1), logits.softmax(1), atol=within, rtol=0)
    torch.testing.assert_close(model(IMAGES[:1]).softmax(1), logits[:1].softmax(1), atol=within, rtol=0)


ENDINGS = {
    "tuple": lambda x: (x, x.repeat(1, 3)),
    "features first": lambda x: Pair(x.repeat(1, 3), x),
    "list with labels": lambda x: [x.argmax(1), x, None],
    "dictionary": lambda x: {"embedding": x.repeat(1, 3), "out": x},
    "logits among others": lambda x: {"aux": -x, "logits": x},
    "object": lambda x: SimpleNamespace(scores=x),
    "softmax": lambda x: x.softmax(1),
    "softmax in a tuple": lambda x: (x.softmax(1),),
    "log_softmax": lambda x: x.log_softmax(1),
    "sigmoids": torch.sigmoid,
    "squeezed": torch.squeeze,
    "map of one pixel": lambda x: x[..., None, None],
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_any_ending_gives_the_same_probabilities_also_from_a_checkpoint(tmp_path, ending):
    model, logits = load(Net(ENDINGS[ending])), Net()((IMAGES - 0.4) / 0.2)
    assert_answers(model, logits)
    save_checkpoint(model, tmp_path / "model.safetensors", {})
    assert_answers(load_classifier(tmp_path, network=Net(ENDINGS[ending])), logits)


@pytest.mark.parametrize(
    "then", [lambda x: x, torch.squeeze, torch.sigmoid, lambda x: x.sigmoid()[:, 0], lambda x: x / 100 + 0.5]
)
def test_one_output_is_the_second_class(then):
    score = Net(then, outputs=1)((IMAGES - 0.4) / 0.2).view(3, 1)
    is_probability = then(torch.full((2, 1), 500.0)).max() == 1
    logit = score.logit() if is_probability else score
    assert_answers(load(Net(then, outputs=1)), torch.cat([0 * logit, logit], 1))


def test_outputs_that_leave_a_doubt_are_named():
    with pytest.raises(InputError, match=r"several entries .* \[0, 1\]. Wrap it"):
        load(Net(lambda x: (x, -x)))
    with pytest.raises(InputError, match=r"should give 2 scores per picture.* boxes: \[3, 4\]"):
        load(Net(lambda x: {"boxes": x.repeat(1, 2)}))
    with pytest.raises(InputError, match="Net cannot classify pictures of 32 x 32 px"):
        load(Net(), size=32)


def test_one_channel_is_the_photos_grey():
    assert_answers(load(Net(channels=1), mean=[0.4]), Net(channels=1)((rgb_to_grayscale(IMAGES) - 0.4) / 0.2), 1e-3)
    with pytest.raises(InputError, match="takes one channel"):
        load(Net(channels=1), mean=(0.4, 0.5, 0.6))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_a_network_keeps_its_own_precision(dtype):
    model = load(Net(ENDINGS["softmax"]).to(dtype))
    assert_answers(model, Net()((IMAGES - 0.4) / 0.2), 0.02)
    assert model.network.head.weight.dtype == dtype


def test_the_probe_leaves_no_trace_and_only_an_adapter_enters_the_identity():
    network = Net()
    network.register_forward_hook(lambda layer, inputs, output: setattr(layer, "latest", output))
    state = torch.get_rng_state()
    assert "adapter" not in load(network).identity_parts()
    assert not hasattr(network, "latest") and torch.equal(state, torch.get_rng_state())
    adapted = load(Net(ENDINGS["softmax"]))
    unadapted = deepcopy(adapted)
    del unadapted.adapter
    assert identify("model", model=adapted).digest != identify("model", model=unadapted).digest


def test_a_wrapped_classifier_and_one_loaded_in_inference_mode_can_be_differentiated():
    network = Net()
    with torch.inference_mode():
        model = load(network)
    model(IMAGES.clone().requires_grad_()).sum().backward()
    assert (
        load_classifier(torch.compile(model, backend="eager")) is model
        and load_classifier(nn.DataParallel(model)) is model
    )


@pytest.mark.parametrize(
    ("mean", "std", "pixels"),
    [
        (np.array([102, 102, 102]), torch.full((3, 1, 1), 51), (IMAGES - 0.4) / 0.2),
        (0, 255, IMAGES),
        (102, 1, 255 * IMAGES - 102),
    ],
)
def test_a_normalisation_on_the_scale_of_255_is_converted(mean, std, pixels):
    torch.testing.assert_close(load(Net(), mean=mean, std=std).normalise(IMAGES), pixels, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mean": 102}, "on one scale"),
        ({"std": 51}, "on one scale"),
        ({"mean": (0.5, 0.5)}, "one number or three"),
        ({"size": (16, 24)}, "square"),
        ({"classes": {"a", "b"}}, "no order"),
        ({"classes": {"a": 1, "b": 2}}, "number the outputs from 0"),
    ],
)
def test_an_unclear_description_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        load(Net(), **changes)


@pytest.mark.parametrize("classes", [{"7": 1, "007": 0}, {1: "7", 0: "007"}, {"1": "7", "0": "007"}, ("007", 7)])
def test_classes_may_be_numbered_in_a_dictionary(classes):
    assert load(Net(), classes=classes, size=(16, 16)).classes == ["007", "7"]


def test_a_name_that_is_not_one_outputs_alone_is_refused():
    assert match_outputs(["dog"], ["crane", "dog", "crane"], "net") == [1]
    with pytest.raises(InputError, match="or several, for the classes crane"):
        match_outputs(["crane", "dog"], ["crane", "dog", "crane"], "net")
    with pytest.raises(InputError, match="one output for several of the classes Dog, dog"):
        match_outputs(["Dog", "dog"], ["cat", "dog"], "net")


def test_a_new_head_is_refused_until_it_is_trained(tmp_path, store):
    torch.save(timm.create_model("test_vit").state_dict(), tmp_path / "published.pth")
    download = {"pretrained_cfg_overlay": {"file": str(tmp_path / "published.pth")}, "size": 32}
    published = load_classifier("test_vit", **download)
    published.check_trained()
    named = load_classifier("test_vit", classes=store.classes, **download)
    save_checkpoint(named, tmp_path / "model.safetensors", {})
    replaced = with_head(published, store.classes)
    for model in (named, tmp_path, replaced, deepcopy(named).half(), LLB(deepcopy(named), objects=4, blocks=2)):
        with pytest.raises(InputError, match="new, untrained head for its 3 classes"):
            audit(model, store, ["background"])
    named(torch.rand(1, 3, 32, 32))[0, 0].backward()
    torch.optim.SGD(named.parameters(), 0.01).step()
    named.check_trained()
