"""A user's model keeps its answers, keys and class order through a repair."""

import pytest
import torch

from nbsupport import InputError, load_classifier
from nbsupport.models import in_order, knows_classes, with_keys_of
from nbsupport.models.repairs import with_last_layer
from nbsupport.train.photo_cache import final_features

IMAGES = torch.rand(3, 3, 8, 8)


def network(outputs):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 5), torch.nn.Linear(5, outputs))


def classifier(classes, outputs=None):
    return load_classifier(network(outputs or len(classes)), classes=classes, size=8, mean=0, std=1)


@pytest.mark.parametrize(("classes", "outputs"), [(["c", "a", "b"], 3), (["b", "a"], 1)])
def test_another_order_gives_the_same_answers_and_can_be_undone(classes, outputs):
    model = classifier(classes, outputs)
    ordered = in_order(model, sorted(classes))
    torch.testing.assert_close(ordered(IMAGES), model(IMAGES)[:, [classes.index(name) for name in sorted(classes)]])
    torch.testing.assert_close(in_order(ordered, classes).state_dict(), model.state_dict())


@pytest.mark.parametrize("outputs", [1, 2])
def test_a_new_last_layer_keeps_the_shape_of_the_old(outputs):
    model, weight, bias = classifier(["a", "b"], outputs), torch.randn(2, 5), torch.randn(2)
    repaired = with_last_layer(model, weight, bias)
    expected = final_features(model, IMAGES) @ weight.T + bias
    torch.testing.assert_close(repaired(IMAGES).softmax(1), expected.softmax(1))
    assert repaired.network[2].out_features == outputs


def test_classes_that_nearly_match_are_refused_if_the_user_named_them():
    assert knows_classes(classifier(["Wood Duck", "fox"]), ["fox", "wood_duck"])
    assert not knows_classes(classifier(["cat", "fox", "owl"]), ["fox", "owl"])
    assert not knows_classes(classifier(["cat", "dog", "hen"]), ["fox", "owl"], was_told=True)
    for classes in (["cat", "fox", "owl"], ["foxes", "owls"]):
        with pytest.raises(InputError, match="Name the classes as the folders"):
            knows_classes(classifier(classes), ["fox", "owl"], was_told=True)


def test_the_state_dict_has_the_files_keys_and_types(tmp_path):
    theirs = {f"module._orig_mod.{name}": tensor.half() for name, tensor in network(2).state_dict().items()}
    torch.save({"ema": network(2).state_dict(), "model": theirs}, tmp_path / "mine.pth")
    repaired = network(2)
    expected = dict(zip(theirs, (tensor.half() for tensor in repaired.state_dict().values()), strict=True))
    torch.testing.assert_close(with_keys_of(tmp_path / "mine.pth", repaired), expected)


def test_our_small_cnn_has_a_linear_head_too():
    model = load_classifier("small_cnn", pretrained=False, classes=["b", "a"], size=8)
    torch.testing.assert_close(in_order(model, ["a", "b"])(IMAGES), model(IMAGES).flip(1))
